"""Rows of weight 0 after a full batch, so that a table can grow without being compiled again."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import log_likelihood, observed_sites, sum_by_row
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guided_run import UNCONSTRAINED
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.storage.codec import is_ours
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.randomness import RandomStream

_FEWEST_SPARE_ROWS = 32
# Wide enough that no latent site sits at 0, where it could hide a term.
_PROBE_STD = 0.3


def capacity_for(rows: int, earlier: int = 0) -> int:
    """An `earlier` fit's while that serves. It adds at most an eighth to a large table."""
    step = max(_FEWEST_SPARE_ROWS, 1 << max(0, rows.bit_length() - 5))
    capacity = step * (math.ceil(rows / step) + 1)
    return earlier if rows < earlier <= capacity else capacity


def with_spare_rows(inputs: Inputs, capacity: int, filler: int = -1) -> Inputs:
    """They repeat a real row, on which the model is sure to be defined."""
    order = np.r_[: inputs.row_count, np.full(capacity - inputs.row_count, filler)]
    return inputs.map_rows(lambda array: array[order])


def ignores_spare_rows(
    model: Model, structure: ModelStructure, inputs: Inputs, capacity: int
) -> bool:
    """Shapes do not show a model that pools or counts its rows, so two paddings are compared."""
    if is_ours(model):
        return True
    try:
        structure.check_rows_are_separable()
    except ValueError:
        return False
    if any(name.endswith(UNCONSTRAINED) for name in structure.given.params):
        return False  # A `numpyro.param` often starts at 0.

    def densities(table: Inputs) -> Array:
        guide, stream = EMGuide(model, init_std=_PROBE_STD), RandomStream(jnp.zeros(2, jnp.uint32))
        run = guide.run(table.bind(model), None, stream)
        sites = observed_sites(run.sites).items()
        by_row = [sum_by_row(name, log_likelihood(site), table.row_count) for name, site in sites]
        return jnp.append(run.kl, jnp.stack(by_row, axis=1))

    tables = with_spare_rows(inputs, capacity), with_spare_rows(inputs, 2 * capacity, filler=0)
    short, long = jax.device_get(Compiled(lambda tables: list(map(densities, tables)))(tables))
    real = 1 + inputs.row_count * len(structure.given.log_likelihoods)
    return np.allclose(short[:real], long[:real], rtol=1e-4, atol=1e-4)
