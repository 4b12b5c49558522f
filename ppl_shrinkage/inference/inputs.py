"""A model's arguments: those with one entry for each row, and those shared by all rows."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from ppl_shrinkage.model.modules.shrink import holding_fixed

_ROWS_AT_A_TIME = 4096


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class _Constant:
    """A keyword argument's leaf that stays a Python value: it may be a width or a plate's size."""

    value: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Inputs:
    """It is a pytree, so that data reaches compiled code as arguments and never as constants."""

    rows: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    #: The parameters that `shrink` must leave at their given values: see `module_constants`.
    constants: tuple[str, ...] = field(default=(), metadata={"static": True})

    @classmethod
    def of(
        cls,
        rows: Sequence[Any],
        shared: Mapping[str, Any] | None = None,
        constants: Sequence[str] = (),
    ) -> Self:
        def held(leaf: Any) -> Any:
            is_array = hasattr(leaf, "__array__") and np.ndim(leaf) > 0
            return np.array(leaf) if is_array else _Constant(leaf)

        keywords = jax.tree.map(held, dict(shared or {}))
        return cls(_row_arrays(tuple(rows)), keywords, tuple(constants))

    @property
    def row_count(self) -> int:
        return jax.tree.leaves(self.rows)[0].shape[0]

    @property
    def shared(self) -> dict[str, Any]:
        return jax.tree.map(
            lambda leaf: leaf.value if isinstance(leaf, _Constant) else leaf,
            self.keywords,
            is_leaf=lambda node: isinstance(node, _Constant),
        )

    def digest(self) -> str:
        """Hash all the arguments together. Equal values give equal hashes, whatever their types."""
        digest = hashlib.sha256()
        for path, leaf in jax.tree.leaves_with_path((self.rows, self.shared)):
            digest.update(f"{jax.tree_util.keystr(path)} {np.shape(leaf)}".encode())
            if np.asarray(leaf).dtype.kind in "biuf":
                array = np.atleast_1d(leaf)
                for first in range(0, len(array), _ROWS_AT_A_TIME):
                    # Adding 0 turns -0 into 0, and NaN has several bit patterns too.
                    values = array[first : first + _ROWS_AT_A_TIME].astype(float) + 0.0
                    digest.update(np.where(np.isnan(values), np.nan, values).tobytes())
            else:
                digest.update(repr(np.asarray(leaf).tolist()).encode())
        return digest.hexdigest()

    def map_rows(self, function: Callable[[Any], Any]) -> "Inputs":
        return replace(self, rows=jax.tree.map(function, self.rows))

    def at_most(self, count: int, seed: int | np.random.Generator = 0) -> "Inputs":
        """Choose rows at random, and keep them in their order."""
        chosen = np.sort(np.random.default_rng(seed).permutation(self.row_count)[:count])
        return self.map_rows(lambda array: array[chosen])

    def blank_row(self) -> "Inputs":
        """Give one row of zeros, which keeps the shapes and none of the data."""
        return self.map_rows(lambda array: np.zeros_like(array[:1]))

    def with_row_count(self, count: int) -> "Inputs":
        """Shapes without values, for `jax.eval_shape`."""
        dtype = jax.dtypes.canonicalize_dtype
        return self.map_rows(lambda a: jax.ShapeDtypeStruct((count, *a.shape[1:]), dtype(a.dtype)))

    def bind(self, model: Callable[..., Any]) -> Callable[[], Any]:
        return partial(self._call, model)  # Unlike a closure, it can be pickled.

    def _call(self, model: Callable[..., Any]) -> Any:
        with holding_fixed(self.constants):
            return model(*self.rows, **self.shared)

    def first_non_finite(self) -> str | None:
        """Say where the rows first hold NaN or infinity."""
        for path, array in jax.tree.leaves_with_path(self.rows):
            bad = np.argwhere(~np.isfinite(array))
            if len(bad):
                return f"{argument_name(path)} holds {array[tuple(bad[0])]} in row {bad[0][0]}"
        return None


def _row_arrays(rows: tuple[Any, ...]) -> tuple[Any, ...]:
    # Copies, so that a fit does not change when the caller reuses a buffer.
    rows = jax.tree.map(np.array, rows)
    arrays = {argument_name(path): array for path, array in jax.tree.leaves_with_path(rows)}
    if not arrays:
        raise ValueError("No data was given. Pass the model's arrays as positional arguments.")
    for name, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(
                f"Positional arguments must be arrays with one entry for each row, but {name} is "
                f"{array.item()!r}. Make lists into arrays, and pass the rest in model_kwargs."
            )
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} has dtype {array.dtype}. Encode it as numbers.")
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(
            f"Positional arguments must have the same number of rows, but {counts}. "
            "Pass whatever is not aligned with the rows in model_kwargs."
        )
    if 0 in lengths.values():
        raise ValueError("The data has no rows.")
    return rows


def argument_name(path: jax.tree_util.KeyPath) -> str:
    return f"argument {path[0].idx + 1}{jax.tree_util.keystr(path[1:])}"
