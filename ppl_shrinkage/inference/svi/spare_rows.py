"""Rows of weight 0 after a full batch, so that a table can grow without being compiled again."""

import math
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import log_likelihood, observed_sites, sum_by_row
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.guided_run import GuidedRun
from ppl_shrinkage.storage.codec import is_ours

_FEWEST_SPARE_ROWS = 32


def capacity_for(rows: int, earlier: int = 0) -> int:
    """An `earlier` fit's while that serves. It adds at most an eighth to a large table."""
    step = max(_FEWEST_SPARE_ROWS, 1 << max(0, rows.bit_length() - 5))
    capacity = step * (math.ceil(rows / step) + 1)
    return earlier if rows < earlier <= capacity else capacity


def with_spare_rows(inputs: Inputs, capacity: int, filler: int = -1) -> Inputs:
    """They repeat a real row, on which the model is sure to be defined."""
    order = np.r_[: inputs.row_count, np.full(capacity - inputs.row_count, filler)]
    return inputs.map_rows(lambda array: array[order])


def may_have_spare_rows(structure: ModelStructure) -> bool:
    try:
        structure.check_rows_are_separable()
    except ValueError:
        return False
    return True


def ignored_spare_rows(fit: Posterior, capacity: int) -> bool:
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

    tables = with_spare_rows(fit.inputs, capacity), with_spare_rows(fit.inputs, 2 * capacity, 0)
    found = fit.map_draws(under_both, 2 * fit.members)(*tables)
    short, long = (values[:, : 1 + fit.inputs.row_count] for values in found)
    return np.allclose(short, long, rtol=1e-4, atol=1e-3)
