"""Padding, which lets tables of different sizes share compiled code. Only the trainer uses it.

There are three kinds: rows that no minibatch picks, spare rows of weight 0 after a full batch, and
columns of zeros for an ensemble of networks.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import log_likelihood, observed_sites, sum_by_row
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Arrays, Draw
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.guided_run import GuidedRun
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.layers.layer import WEIGHT
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.base import ENTRY, UNIT
from ppl_shrinkage.runtime.compilation import pad_rows, padded_size
from ppl_shrinkage.storage.codec import is_ours

_FEWEST_SPARE_ROWS = 32
_SMALLEST_PADDED_TABLE, _LARGEST_PADDED_TABLE = 2048, 65_536
_COLUMN_STEP, _BYTE_ALIGNMENT, _ROWS_AT_A_TIME = 32, 64, 4096
#: The parameters that have one entry for each of a `Network`'s columns start with these.
_BY_COLUMN = tuple(f"hidden0_{role}." for role in (WEIGHT, UNIT, ENTRY))


def with_columns(
    model: Model,
    inputs: Inputs,
    members: int,
    features: Callable[[np.ndarray], np.ndarray] | None,
    pads: bool,
) -> tuple[Inputs, Inputs]:
    """Give the model's inputs, and the same with any columns of zeros. They share their memory."""
    adds_columns = pads and _takes_zero_columns(model, members)
    if features is None and not adds_columns:
        return inputs, inputs
    x, *others = inputs.rows
    features = features or np.asarray
    first_row = features(x[:1])
    width = columns = first_row.shape[1]
    if adds_columns:
        width = _COLUMN_STEP * math.ceil(max(1, columns) / _COLUMN_STEP)
    table = _aligned_zeros(len(x), width, x.dtype if x.dtype.kind == "f" else first_row.dtype)
    for first in range(0, len(x), _ROWS_AT_A_TIME):
        rows = slice(first, first + _ROWS_AT_A_TIME)
        table[rows, :columns] = features(x[rows])
    wide = replace(inputs, rows=(table, *others))
    return wide if width == columns else replace(inputs, rows=(table[:, :columns], *others)), wide


def without_added_columns(params: Arrays, columns: int) -> Arrays:
    """Cut the members' parameters back to a network that reads this many columns."""
    return {
        name: value[:, :columns].copy() if name.startswith(_BY_COLUMN) else value
        for name, value in params.items()
    }


def _takes_zero_columns(model: Model, members: int) -> bool:
    """A single network is left as it is, so that its bound is exactly the model's."""
    if members == 1 or not isinstance(model, Network):
        return False
    # Under these priors, more columns would change the prior of the others.
    counts_columns = model.prior.fan_in or not model.prior.allows_point_scales
    return bool(model.hidden) and model.columns is None and not (model.skip or counts_columns)


def _aligned_zeros(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """JAX on a CPU uses an aligned array in place, where it would copy any other."""
    size = rows * columns * dtype.itemsize
    buffer = np.zeros(size + _BYTE_ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % _BYTE_ALIGNMENT :][:size].view(dtype).reshape(rows, columns)


def for_minibatches(inputs: Inputs, weights: np.ndarray) -> tuple[Inputs, np.ndarray]:
    """Add rows of zeros, which no batch picks. A large table is not worth copying for that."""
    size = padded_size(inputs.row_count, _SMALLEST_PADDED_TABLE)
    size = size if size <= _LARGEST_PADDED_TABLE else inputs.row_count
    return inputs.map_rows(lambda array: pad_rows(array, size)), pad_weights(weights, size)


def pad_weights(weights: np.ndarray, size: int) -> np.ndarray:
    """Extend weights of shape (members, rows) with zeros."""
    return pad_rows(weights.T, size).T


def capacity_for(rows: int, earlier: int = 0) -> int:
    """The size of a full batch with its spare rows, which add at most an eighth to a large table.

    The capacity of an `earlier` fit is kept for as long as the table fits in it.
    """
    step = max(_FEWEST_SPARE_ROWS, 1 << max(0, rows.bit_length() - 5))
    capacity = step * (math.ceil(rows / step) + 1)
    return earlier if rows < earlier <= capacity else capacity


def with_spare_rows(inputs: Inputs, capacity: int, filler: int = -1) -> Inputs:
    """Fill the table by repeating a real row, on which the model is sure to be defined."""
    if capacity == inputs.row_count:
        return inputs
    order = np.r_[: inputs.row_count, np.full(capacity - inputs.row_count, filler)]
    return inputs.map_rows(lambda array: array[order])


def may_have_spare_rows(structure: ModelStructure | None) -> bool:
    """Whether the model's shapes allow them. None stands for one of our own networks."""
    if structure is None:
        return True
    try:
        structure.check_rows_are_separable()
    except ValueError:
        return False
    return True


def ignores_spare_rows(fit: Posterior) -> bool:
    """Shapes do not show a model that pools or counts its rows, so two paddings are compared.

    That needs the fitted values: at the start, a wide noise or a 0 can hide any such term.
    """
    if is_ours(fit.model):
        return True

    def densities(draw: Draw) -> Array:
        run, rows = cast(GuidedRun, draw.run()), draw.inputs.row_count
        sites = observed_sites(run.sites).items()
        by_row = [sum_by_row(name, log_likelihood(site), rows) for name, site in sites]
        return jnp.append(run.kl, jnp.stack(by_row).sum(axis=0))

    def under_both(draw: Draw, other: Inputs) -> list[Array]:
        return [densities(draw), densities(draw._replace(inputs=other))]

    capacity = fit.record.row_capacity
    tables = with_spare_rows(fit.inputs, capacity), with_spare_rows(fit.inputs, 2 * capacity, 0)
    results = fit.map_draws(under_both, 2 * fit.members)(*tables)
    short, long = (values[:, : 1 + fit.inputs.row_count] for values in results)
    return np.allclose(short, long, rtol=1e-4, atol=1e-3)
