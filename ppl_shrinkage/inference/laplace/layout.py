"""Named arrays as one vector."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from ppl_shrinkage.runtime.randomness import Shape
from ppl_shrinkage.support.arrays import namespace
from ppl_shrinkage.support.lazy import Array

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Layout(Generic[Name]):
    """The order and the shapes of the arrays. Leading axes are kept, and the vector's is last."""

    shapes: dict[Name, Shape]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def split(self, vector: Array) -> dict[Name, Array]:
        arrays, start = {}, 0
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            arrays[name] = vector[..., start:stop].reshape(vector.shape[:-1] + shape)
            start = stop
        return arrays

    def join(self, arrays: Mapping[Name, Array], leading: Shape = ()) -> Array:
        parts = [arrays[k].reshape(*leading, math.prod(shape)) for k, shape in self.shapes.items()]
        xp = namespace(*parts)
        return xp.concatenate(parts, axis=-1) if parts else xp.zeros((*leading, 0))
