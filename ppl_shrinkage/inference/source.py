"""Where a fit's draws come from, which is all that differs between the ways of fitting."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.log import Log
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.trace import Model, Run
from ppl_shrinkage.model.factors import Factor
from ppl_shrinkage.runtime.randomness import RandomStream, Shape

Arrays = dict[str, np.ndarray]
Shapes = dict[str, Shape]
#: A JAX key, or an integer seed. The two words of a key's data are accepted too.
Key = int | Array | np.ndarray

_DRAWS_IN_A_CHAIN = 1000


class Draw(NamedTuple):
    """One function drawn from a fit, as `Posterior.map_draws` hands it out."""

    model: Model
    source: "Source"
    #: The parameters of all the members or chains.
    params: Mapping[str, Array]
    position: Array
    inputs: Inputs
    stream: RandomStream

    def run(self, model: Model | None = None) -> Run:
        """Run the fit's model, or one that wraps it, on the inputs."""
        return self.source.run(self._replace(model=model or self.model))


class Source(ABC):
    """It turns a `Posterior`'s parameters into draws of the model's functions.

    A new way of fitting writes `name` and `run`, and `moments` if it has them. The other methods
    have defaults, which suit independent draws from a single approximate fit.
    The parameters have a leading axis of members or chains. A *position* says what one draw is
    made from: a member, or one draw of one chain.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that `Posterior.inference` gives."""

    @abstractmethod
    def run(self, draw: Draw) -> Run:
        """Run the draw's model on its inputs, with the latent sites that its address selects."""

    def moments(self, params: Arrays, member: int) -> dict[str, Factor] | None:
        """Give each site's marginal mean and variance on the real line, if they mean anything.

        A layer's sites are the weights that it applies, before any dropout noise.
        """
        return None

    def log(self, params: Arrays, record: Record) -> Log:
        """Give the reader of this way of fitting's history."""
        return Log(record, self.name)

    def members(self, params: Arrays) -> int:
        """Count the separate fits, which take turns to draw. Chains are one fit."""
        return 1

    def of_member(self, index: int) -> Self:
        """Give the source of one member alone."""
        return self

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        """Give the positions of that many draws, so that any first few represent the fit.

        Draw n comes from member n % members, which the engine relies on.
        """
        return np.arange(draws) % self.members(params)

    def choose(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        """Give the positions of a user's draws: like `spread`'s, but the key may put any first.

        None comes twice until all have come once, and asking for more only adds to the end.
        """
        members = self.members(params)
        by_turn = self.spread(params, draws + -draws % members, key_data).reshape(-1, members)
        # The generator is spawned so that it is independent of any that `spread` makes of the key.
        (rng,) = np.random.default_rng(key_data).spawn(1)
        return by_turn[:, rng.permutation(members)].ravel()[:draws]

    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        """Choose positions of shape (chains, draws), in the order that ArviZ needs."""
        return self.spread(params, most or _DRAWS_IN_A_CHAIN, np.zeros(2, np.uint32))[None]

    def shapes(self, params: Arrays, model: Model, inputs: Inputs) -> tuple[Shapes, Shapes]:
        """Give the parameters' shapes, and those that a model needs, for `load` to compare."""
        return {}, {}

    def without_user_code(self) -> Self:
        """Give the source as a file can hold it."""
        return self
