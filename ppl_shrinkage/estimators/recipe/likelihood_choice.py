"""Whether a number needs a mixture, which only gradient steps fit."""

from typing import Any

import numpy as np
from scipy import special

from ppl_shrinkage.estimators.recipe.rounds import Scored
from ppl_shrinkage.predict.targets.numbers import gap_between_ties

_LEVELS = (np.arange(20) + 0.5) / 20
_STRATA, _BINS = 4, 10
# The misfit is in nats a row, and errors of the right shape show so much with that chance.
_LEAST_MISFIT, _FALSE_ALARM = 0.04, 1e-5


def is_clearly_better(rival: Scored, best: Scored) -> bool:
    """Whether its CRPS on the left-out rows is lower by a standard error."""
    shares = best.out_of_fold.weights / best.out_of_fold.weights.sum()
    rises = _crps(rival) - _crps(best)
    mean = rises @ shares
    return bool(mean < -np.sqrt((rises - mean) ** 2 @ shares**2))


def is_misshapen(scored: Scored) -> bool:
    """Whether the targets fall unevenly within their predictives, by quarters of the prediction."""
    y, predictive = scored.out_of_fold.y, _predictive(scored).encoded
    # Under a density, ties alone would look like modes.
    spread = y + gap_between_ties(y) * np.random.default_rng(0).uniform(-0.5, 0.5, y.shape)
    strata = np.argsort(np.argsort(predictive.mean[:, 0])) * _STRATA // len(y)
    bins = np.minimum(predictive.pit(spread)[:, 0] * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(strata * _BINS + bins, minlength=_STRATA * _BINS)
    statistic, freedom = 2 * special.rel_entr(counts, counts.mean()).sum(), _STRATA * (_BINS - 1)
    misfit = (statistic - freedom) / (2 * len(y))
    return bool(misfit > _LEAST_MISFIT and special.chdtrc(freedom, statistic) < _FALSE_ALARM)


def _crps(scored: Scored) -> np.ndarray:
    """Return each row's, in the user's units: twice the pinball loss, averaged over the levels."""
    target, rows = scored.fit.model.target, scored.out_of_fold
    misses = target.decode(rows.y) - _predictive(scored).quantiles(_LEVELS)[:, 0]
    return 2 * np.mean(misses * (_LEVELS - (misses < 0)), axis=1)


def _predictive(scored: Scored) -> Any:
    return scored.fit.model.target.predictive(scored.calibration.around(scored.out_of_fold.summary))
