"""Choosing among the ways to model a number, on left-out rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
from scipy import special, stats

from ppl_shrinkage.estimators.recipe.rounds import Trial
from ppl_shrinkage.estimators.targets.base import Candidate, RowOverflowError
from ppl_shrinkage.estimators.targets.numbers import NumberTarget
from ppl_shrinkage.estimators.targets.ties import gap_between_ties
from ppl_shrinkage.inference.svi.divergence import DivergenceError

_LEVELS = (np.arange(20) + 0.5) / 20
_STRATA, _BINS = 4, 10
#: In nats a row, and the chance of so much from errors of the right shape.
_LEAST_MISFIT, _FALSE_ALARM = 0.04, 1e-5


def best_by_crps(
    holder: tuple[Candidate, Trial], rivals: Sequence[tuple[Candidate, Callable[[], Trial]]]
) -> tuple[Candidate, Trial]:
    """Each rival comes with the way to try it. One that fails is out, as nobody asked for it."""
    if not rivals:
        return holder
    best, lowest, weights = holder, np.inf, holder[1].left_out.weights
    shares, to_beat = weights / weights.sum(), _crps(holder[1])
    for candidate, attempt in rivals:
        with suppress(DivergenceError, RowOverflowError):
            rises = (_crps(trial := attempt()) - to_beat) / to_beat.mean()
            error = np.sqrt((rises - (mean := rises @ shares)) ** 2 @ shares**2)
            if mean < min(lowest, -candidate.margin * error):
                best, lowest = (candidate, trial), mean
    return best


def is_misshapen(trial: Trial) -> bool:
    """Whether the targets fall unevenly within their predictives, by quarters of the prediction."""
    target, y = cast(NumberTarget, trial.predictor.target), trial.left_out.y
    predictive = target.left_out_predictive(trial.left_out)
    # Under a density, ties alone would look like modes.
    gap = 0.0 if target.is_latent else gap_between_ties(y)
    spread = y + gap * np.random.default_rng(0).uniform(-0.5, 0.5, y.shape)
    strata = np.argsort(np.argsort(predictive.mean[:, 0])) * _STRATA // len(y)
    bins = np.minimum(predictive.below(spread)[:, 0] * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(strata * _BINS + bins, minlength=_STRATA * _BINS)
    statistic, freedom = 2 * special.rel_entr(counts, counts.mean()).sum(), _STRATA * (_BINS - 1)
    misfit = (statistic - freedom) / (2 * len(y))
    return bool(misfit > _LEAST_MISFIT and stats.chi2.sf(statistic, freedom) < _FALSE_ALARM)


def _crps(trial: Trial) -> np.ndarray:
    """Of each row, in the user's units: twice the pinball loss, averaged over the levels."""
    target = cast(NumberTarget, trial.predictor.target)
    quantiles = target.quantiles(target.left_out_predictive(trial.left_out), _LEVELS)[:, 0]
    misses = target.restore(trial.left_out.y) - quantiles
    return 2 * np.mean(misses * (_LEVELS - (misses < 0)), axis=1)
