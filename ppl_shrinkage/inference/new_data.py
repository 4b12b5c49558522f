"""Checks of new data against the data that a fit was given."""

import inspect
import warnings
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

import jax
import numpy as np
import pandas as pd

from ppl_shrinkage.inference.inputs import Inputs, argument_name
from ppl_shrinkage.inference.trace import Model


def frame_columns(data: Sequence[Any], keywords: Mapping[str, Any] | None) -> dict[str, list[str]]:
    """The column names of each data frame among a model's arguments, by its place there."""
    leaves = jax.tree.leaves_with_path((tuple(data), dict(keywords or {})))
    return {jax.tree_util.keystr(path): names for path, leaf in leaves if (names := _names(leaf))}


def in_known_order(
    known: Mapping[str, list[str]], data: Sequence[Any], keywords: Mapping[str, Any] | None
) -> Any:
    """`data` and `keywords`, with each frame's columns as they were where the fit had a frame."""

    def ordered(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        wanted, given = known.get(jax.tree_util.keystr(path)), _names(leaf)
        if not wanted or not given or wanted == given:
            return leaf
        if all(given.count(name) == wanted.count(name) == 1 for name in wanted):
            positions = [given.index(name) for name in wanted]
            return (
                leaf.iloc[:, positions] if isinstance(leaf, pd.DataFrame) else leaf.select(wanted)
            )
        if _are_numbered(wanted) or _are_numbered(given):
            return leaf
        raise ValueError(
            f"A table has the columns {given}, but the fit's were {wanted}. Give it those, in any "
            "order, or pass an array with the columns in the order of the fit."
        )

    return jax.tree.map_with_path(ordered, (tuple(data), dict(keywords or {})))


def warn_of_new_columns(fitted: Inputs, new: Inputs, sizes: Collection[int]) -> None:
    """A plate over the columns would grow with them, and give the fitted members other columns."""
    before = dict(jax.tree.leaves_with_path(fitted.rows))
    for path, values in jax.tree.leaves_with_path(new.rows):
        old, now = np.shape(before.get(path, values))[1:], np.shape(values)[1:]
        if any(a in sizes and b > a for a, b in zip(old, now, strict=False)):
            warnings.warn(
                f"A row of {argument_name(path)} has shape {now}, but had {old} in the fit. A site "
                "in a plate of that size gets its last entries from its prior. Check the columns.",
                stacklevel=4,
            )


def index_bounds(inputs: Inputs, sizes: Collection[int]) -> dict[str, np.ndarray]:
    """Find, for each column of each argument, the least of these sizes that it could index.

    It is 0 for a column that could index none. So the result holds no value of any row.
    """
    bounds = {}
    for path, values in jax.tree.leaves_with_path(inputs.rows) if sizes else ():
        columns = values.reshape(len(values), -1)
        is_whole = np.all((columns >= 0) & (columns == np.round(columns)), axis=0)
        least = np.zeros(columns.shape[1], int)
        for size in sorted(sizes, reverse=True):
            least[is_whole & (columns.max(axis=0) < size)] = size
        if least.any():
            bounds[argument_name(path)] = least.reshape(values.shape[1:])
    return bounds


def warn_of_new_indices(
    model: Model,
    fitted: Inputs,
    bounds: Mapping[str, np.ndarray],
    new: Inputs,
    sizes: Collection[int],
) -> None:
    """Warn where whole numbers suited an axis of one of these sizes in training, and no longer do.

    `bounds` are the `index_bounds` of the training rows.
    """
    # A keyword that had such a size, as its value or its length, says what that has become.
    defaults = {name: each.default for name, each in inspect.signature(model).parameters.items()}
    pairs = ((fitted.shared.get(name, defaults.get(name)), now) for name, now in new.shared.items())
    grown = {_size(old): _size(now) for old, now in pairs if _size(old) != _size(now)}
    for path, values in jax.tree.leaves_with_path(new.rows):
        least = bounds.get(argument_name(path))
        if least is None or least.shape != values.shape[1:]:
            continue
        least, values = least.ravel(), values.reshape(len(values), -1)
        is_whole = (least > 0) & np.all(values == np.round(values), axis=0)
        for old_size in sizes:
            size = grown.get(old_size) or old_size
            is_new = ((values < 0) | (values >= size)) & is_whole & (least <= old_size)
            if is_new.any():
                warnings.warn(
                    f"In row {np.argwhere(is_new)[0, 0]}, {argument_name(path)} holds "
                    f"{values[is_new][0]}, outside its training range. If it indexes a site of "
                    f"size {size}, JAX quietly takes another entry. Enlarge that site's plate.",
                    stacklevel=4,
                )
                break


def _size(value: object) -> int | None:
    if isinstance(value, np.ndarray) and value.ndim:
        return len(value)
    return int(value) if isinstance(value, Integral) else None


def _names(table: Any) -> list[str] | None:
    """Give the column names of a pandas, polars or Arrow table."""
    if isinstance(table, pd.DataFrame | pd.Series):  # whose labels are attributes too
        return list(map(str, table.columns)) if table.ndim == 2 else None
    names = getattr(table, "column_names", getattr(table, "columns", None))
    return names if isinstance(names, list) and hasattr(table, "shape") else None


def _are_numbered(names: list[str]) -> bool:
    return names == list(map(str, range(len(names))))
