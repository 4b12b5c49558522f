"""Chains that disagree: whether they are in different modes, whether each has settled, and weights.

The number of chains in a mode says little of its mass. So they are weighted by how well they
predict rows that are left out (stacking; Yao, Vehtari and Gelman, 2022).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.diagnostics import gelman_rubin
from scipy import special

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import site_log_likelihoods
from ppl_shrinkage.inference.outcomes import NoForecastError, Outcomes
from ppl_shrinkage.inference.posterior import Posterior, row_densities
from ppl_shrinkage.inference.source import Draw

MOST_ROWS, _MOST_ROWS_FOR_MIXING = 1024, 256
#: A range within this many units of a value's last place is rounding, and no movement.
ROUNDING = 32
#: Importance weights with a heavier tail give no usable mean.
MOST_PARETO_K = 0.7
_FEWEST_DRAWS, _MOST_DRAWS = 100, 500
_MOST_R_HAT, _PARTS = 1.1, 4
_STACKING_STEPS = 1000


def responses(fit: Posterior, inputs: Inputs, most_draws: int | None = None) -> np.ndarray:
    """Give some rows' means and noise scales, or probabilities, as (chains, draws, numbers)."""
    names, positions = fit.structure.outcomes, fit.source.by_chain(fit.stacked_params, most_draws)
    read = fit.map_draws(lambda draw: Outcomes(draw.run(), names).response().ravel(), positions)
    return read(inputs.at_most(_MOST_ROWS_FOR_MIXING))


class Settling(NamedTuple):
    """Each chain is judged by itself, from its quarters (Sommer et al., 2024).

    The worst of hundreds of predictions always mixes slowly, so that is not taken for drift.
    """

    #: The chains whose quarters differ in log-likelihood or on most predictions, or do not move.
    unsettled: list[int]
    are_apart: bool

    @property
    def has_separate_modes(self) -> bool:
        return self.are_apart and not self.unsettled

    @classmethod
    def of(cls, fit: Posterior, inputs: Inputs) -> "Settling | None":
        """Judge the fit's chains, or give None if they are too short for that."""
        if not _is_long_enough(fit):
            return None
        levels = fit.map_draws(_level, fit.source.by_chain(fit.stacked_params, _MOST_DRAWS))
        return cls.of_draws(responses(fit, inputs, _MOST_DRAWS), levels(inputs))

    @classmethod
    def of_draws(cls, draws: np.ndarray, levels: np.ndarray) -> "Settling":
        """Judge predictions of shape (chains, draws, numbers), and each draw's log-likelihood."""
        by_chain = zip(_quarters(_distinct(draws)), _quarters(levels[..., None]), strict=True)
        unsettled = [chain for chain, quarters in enumerate(by_chain) if not _is_settled(*quarters)]
        return cls(unsettled, are_apart(draws))


def are_apart(draws: np.ndarray) -> bool:
    """Say whether chains of shape (chains, draws, numbers) differ by more than slow mixing.

    That would give whole chains a quarter of the excess R-hat that it gives one chain's quarters.
    """
    if len(draws) == 1:
        return False
    draws = _distinct(draws)
    between = _r_hats(draws)
    if not np.any(between > _MOST_R_HAT):
        return False
    within = [r_hats.mean() if r_hats.size else 1.0 for r_hats in map(_r_hats, _quarters(draws))]
    return bool(between.mean() > np.median(within))


def chain_weights(fit: Posterior) -> list[float] | None:
    """Stack chains that are apart, whether or not they have settled. None is for equal weights."""
    structure, positions = fit.structure, fit.source.by_chain(fit.stacked_params)
    can_leave_rows_out = structure.takes_any_rows and structure.has_row_densities
    has_chains_to_compare = len(positions) > 1 and _is_long_enough(fit)
    if not has_chains_to_compare or not can_leave_rows_out or structure.is_tempered:
        return None
    inputs = fit.inputs.at_most(MOST_ROWS)
    try:
        draws = responses(fit, inputs, _MOST_DRAWS)
    except NoForecastError:
        return None
    if not are_apart(draws):
        return None
    return stacking_weights(fit.map_draws(row_densities, positions)(inputs)).tolist()


def stacking_weights(log_likelihoods: np.ndarray) -> np.ndarray:
    """Find the best mixture by EM, from log-likelihoods of shape (chains, draws, rows).

    Importance sampling leaves each row out. Where its weights have a heavy tail it flatters the
    chain, and most of all one that overfits. So what a chain wins of such a row is shared equally.
    Each chain is also credited with one more row, so that none is dropped.
    """
    log_ratios = -log_likelihoods.astype(float)
    left_out = -special.logsumexp(log_ratios, axis=1)
    is_reliable = _tail_shapes(log_ratios) <= MOST_PARETO_K
    chains = len(left_out)
    weights = np.full(chains, 1 / chains)
    for _ in range(_STACKING_STEPS):
        shares = special.softmax(left_out + np.log(weights)[:, None], axis=0)
        rows = shares.sum(axis=1, where=is_reliable) + shares[~is_reliable].sum() / chains + 1
        weights = rows / rows.sum()
    return weights


def _tail_shapes(log_ratios: np.ndarray) -> np.ndarray:
    """Give Hill's estimate of each Pareto k: the mean excess of the largest logarithms."""
    draws = log_ratios.shape[1]
    tail = int(min(draws / 5, 3 * draws**0.5))
    largest = np.partition(log_ratios, -tail - 1, axis=1)[:, -tail - 1 :]
    return largest[:, 1:].mean(axis=1) - largest[:, 0]


def _is_long_enough(fit: Posterior) -> bool:
    return (fit.log.chain_length or 0) >= _FEWEST_DRAWS


def _level(draw: Draw) -> Array:
    return jnp.asarray(sum(map(jnp.sum, site_log_likelihoods(draw.run().sites).values())), float)


def _is_settled(predictions: np.ndarray, levels: np.ndarray) -> bool:
    """Judge one chain's quarters."""
    r_hats = _r_hats(predictions)
    if r_hats.size == 0:
        return False
    return bool(np.median(r_hats) <= _MOST_R_HAT and np.all(_r_hats(levels) <= _MOST_R_HAT))


def _distinct(draws: np.ndarray) -> np.ndarray:
    """A noise that all the rows share counts once."""
    return np.unique(draws, axis=-1)


def _quarters(draws: np.ndarray) -> np.ndarray:
    chains, length, numbers = draws.shape
    return draws[:, length % _PARTS :].reshape(chains, _PARTS, -1, numbers)


def _r_hats(runs: np.ndarray) -> np.ndarray:
    """Give the R-hat of each number that moves, in runs of shape (runs, draws, numbers)."""
    rounding = ROUNDING * np.finfo(runs.dtype).eps * np.abs(runs).max(axis=(0, 1))
    return gelman_rubin(runs[..., np.ptp(runs, axis=(0, 1)) > rounding].astype(float))
