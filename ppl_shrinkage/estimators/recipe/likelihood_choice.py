"""Choosing among the ways to model a number, on left-out rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
from scipy import special, stats

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe.out_of_fold import single_member_predictive
from ppl_shrinkage.estimators.recipe.rounds import Trial
from ppl_shrinkage.inference.svi.divergence import DivergenceError
from ppl_shrinkage.predict.targets.base import RowOverflowError
from ppl_shrinkage.predict.targets.numbers import NumberTarget, gap_between_ties

_LEVELS = (np.arange(20) + 0.5) / 20
_STRATA, _BINS = 4, 10
# The misfit is in nats a row, and errors of the right shape show so much with that chance.
_LEAST_MISFIT, _FALSE_ALARM = 0.04, 1e-5


def best_by_crps(
    incumbent: tuple[Candidate, Trial], rivals: Sequence[tuple[Candidate, Callable[[], Trial]]]
) -> tuple[Candidate, Trial]:
    """Each rival comes with the way to try it. One that fails is out, as nobody asked for it."""
    if not rivals:
        return incumbent
    best, lowest, weights = incumbent, np.inf, incumbent[1].out_of_fold.weights
    shares, to_beat = weights / weights.sum(), _crps(incumbent[1])
    for candidate, attempt in rivals:
        with suppress(DivergenceError, RowOverflowError):
            rises = (_crps(trial := attempt()) - to_beat) / to_beat.mean()
            error = np.sqrt((rises - (mean := rises @ shares)) ** 2 @ shares**2)
            if mean < min(lowest, -candidate.margin * error):
                best, lowest = (candidate, trial), mean
    return best


def is_misshapen(trial: Trial) -> bool:
    """Whether the targets fall unevenly within their predictives, by quarters of the prediction."""
    target, y = cast(NumberTarget, trial.fit.model.target), trial.out_of_fold.y
    predictive = single_member_predictive(target, trial.out_of_fold).encoded
    # Under a density, ties alone would look like modes.
    gap = 0.0 if target.is_latent else gap_between_ties(y)
    spread = y + gap * np.random.default_rng(0).uniform(-0.5, 0.5, y.shape)
    strata = np.argsort(np.argsort(predictive.mean[:, 0])) * _STRATA // len(y)
    bins = np.minimum(predictive.pit(spread)[:, 0] * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(strata * _BINS + bins, minlength=_STRATA * _BINS)
    statistic, freedom = 2 * special.rel_entr(counts, counts.mean()).sum(), _STRATA * (_BINS - 1)
    misfit = (statistic - freedom) / (2 * len(y))
    return bool(misfit > _LEAST_MISFIT and stats.chi2.sf(statistic, freedom) < _FALSE_ALARM)


def _crps(trial: Trial) -> np.ndarray:
    """Return each row's, in the user's units: twice the pinball loss, averaged over the levels."""
    target, rows = trial.fit.model.target, trial.out_of_fold
    misses = target.decode(rows.y) - single_member_predictive(target, rows).quantiles(_LEVELS)[:, 0]
    return 2 * np.mean(misses * (_LEVELS - (misses < 0)), axis=1)
