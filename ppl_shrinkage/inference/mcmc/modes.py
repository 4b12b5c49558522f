"""Chains that disagree: whether each has settled in a mode, and how to weight those that have.

The number of chains in a mode says little of its mass. So they are weighted by how well they
predict rows that are left out (stacking; Yao, Vehtari and Gelman, 2022).
"""

from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import gelman_rubin
from scipy import special

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.outcomes import NoForecastError, Outcomes
from ppl_shrinkage.inference.posterior import Posterior, row_densities

MOST_ROWS, _MOST_ROWS_FOR_MIXING = 1024, 256
#: A range within this many units of a value's last place is rounding, and no movement.
ROUNDING = 32
_FEWEST_DRAWS, _MOST_DRAWS = 100, 500
# Chance gives whole chains a quarter of the excess R-hat that it gives their quarters. So chains
# that exceed this limit, while the quarters of each keep it, differ by more than slow mixing.
_MOST_R_HAT, _PARTS = 1.1, 4
_STACKING_STEPS = 1000


def responses(fit: Posterior, inputs: Inputs, most_draws: int | None = None) -> np.ndarray:
    """Give some rows' means and noise scales, or probabilities, as (chains, draws, numbers)."""
    names, positions = fit.structure.outcomes, fit.source.by_chain(fit.stacked_params, most_draws)
    read = fit.map_draws(lambda draw: Outcomes(draw.run(), names).response().ravel(), positions)
    return read(inputs.at_most(_MOST_ROWS_FOR_MIXING))


class Settling(NamedTuple):
    """Each chain is judged by itself, from its quarters (Sommer et al., 2024)."""

    #: The chains whose quarters disagree on some prediction, or that do not move.
    unsettled: list[int]
    are_apart: bool

    @property
    def has_separate_modes(self) -> bool:
        return self.are_apart and not self.unsettled

    @classmethod
    def of(cls, fit: Posterior, inputs: Inputs) -> "Settling | None":
        """Judge the fit's chains, or give None if they are too short for that."""
        if (fit.log.chain_length or 0) < _FEWEST_DRAWS:
            return None
        return cls.of_draws(responses(fit, inputs, _MOST_DRAWS))

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> "Settling":
        """Judge draws of shape (chains, draws, numbers)."""
        chains, length, numbers = draws.shape
        quarters = draws[:, length % _PARTS :].reshape(chains, _PARTS, -1, numbers)
        unsettled = [chain for chain in range(chains) if not _agree(quarters[chain])]
        return cls(unsettled, chains > 1 and not _agree(draws))


def chain_weights(fit: Posterior) -> list[float] | None:
    """Stack chains that have settled in different modes. None is for equal weights."""
    structure, positions = fit.structure, fit.source.by_chain(fit.stacked_params)
    can_leave_rows_out = structure.takes_any_rows and structure.has_row_densities
    if len(positions) == 1 or not can_leave_rows_out or structure.is_tempered:
        return None
    inputs = fit.inputs.at_most(MOST_ROWS)
    try:
        settling = Settling.of(fit, inputs)
    except NoForecastError:
        return None
    if settling is None or not settling.has_separate_modes:
        return None
    return stacking_weights(fit.map_draws(row_densities, positions)(inputs)).tolist()


def stacking_weights(log_likelihoods: np.ndarray) -> np.ndarray:
    """Find the best mixture by EM, from log-likelihoods of shape (chains, draws, rows).

    Importance sampling leaves each row out. It flatters a chain that overfits, so each chain is
    credited with one more row, and none is dropped.
    """
    left_out = -special.logsumexp(-log_likelihoods.astype(float), axis=1)
    weights = np.full(len(left_out), 1 / len(left_out))
    for _ in range(_STACKING_STEPS):
        rows = special.softmax(left_out + np.log(weights)[:, None], axis=0).sum(axis=1) + 1
        weights = rows / rows.sum()
    return weights


def _agree(runs: np.ndarray) -> bool:
    """Say whether runs of shape (runs, draws, numbers) move at all, and about the same values."""
    rounding = ROUNDING * np.finfo(runs.dtype).eps * np.abs(runs).max(axis=(0, 1))
    moving = runs[..., np.ptp(runs, axis=(0, 1)) > rounding].astype(float)
    return moving.size > 0 and bool(np.all(gelman_rubin(moving) <= _MOST_R_HAT))
