"""Choosing an ensemble's inputs and KL weight, by brief fits that are scored on left-out rows.

Clean tables want a weak prior and noisy ones a strong one; jagged ones want ramps.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.folds import left_out_summaries
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.base import Summary
from ppl_shrinkage.tables.features import Features

#: With two KL weights at a time, a trial shares the default ensemble's compiled loop.
TRIAL_FOLDS = 4
#: A trial's networks each leave out two folds, and need a row to train on.
FEWEST_TRIAL_ROWS = 3
# Handicaps, in nats over all the scored rows, so that a few rows cannot pick an extreme by luck.
_USUAL_KL_WEIGHTS, _EXTREME_KL_WEIGHTS = {0.1: 0.0, 0.03: 1.0}, {0.3: 1.0, 0.01: 4.0}
_RAMP_HANDICAP = 3.0
# Doubtful columns passed the screen on the very rows that score the trials.
_DOUBT_HANDICAP = 3.0


class Trial(NamedTuple):
    cost: float
    features: Features
    handicap: float
    kl_weight: float
    #: The rows that it was scored on, and single members' predictions of them.
    rows: Rows
    summary: Summary


@dataclass(frozen=True)
class Trials:
    #: From features, and each member's mask of rows and KL weight, to the fitted members.
    train: Callable[[Features, np.ndarray, np.ndarray], Predictor]
    #: Rows that those folds leave out.
    scored: Rows
    #: Masks of what the first few folds see.
    seen: np.ndarray
    #: The size of the ensemble that the choice is for.
    members: int

    def best(self, plain: Features, with_ramps: Features | None, sure: np.ndarray) -> Trial:
        """`sure` holds the positions of the inputs that are not in doubt."""
        choices = _choices(plain, with_ramps, sure)
        best = _cheapest(t for choice in choices for t in self._run(*choice, _USUAL_KL_WEIGHTS))
        return _cheapest([best, *self._run(best.features, best.handicap, _EXTREME_KL_WEIGHTS)])

    def _run(
        self, features: Features, handicap: float, kl_weights: dict[float, float]
    ) -> Iterator[Trial]:
        # Each member leaves out two neighbouring folds, so a pair of members predicts each row.
        folds, seen = len(self.seen), self.seen & np.roll(self.seen, -1, axis=0)
        each = np.repeat(list(kl_weights), folds)[:, None]
        tried = self.train(features, np.tile(seen, (len(kl_weights), 1)), each)
        rows = self.scored.as_features(features)
        for index, (kl_weight, nats) in enumerate(kl_weights.items()):
            pair = index * folds + (rows.folds - [[0], [1]]) % folds
            summaries = left_out_summaries(tried, rows.x, pair[:1], pair[1:], pair)
            costs = [
                tried.target.trial_cost(summary, rows.y, rows.weights) for summary in summaries
            ]
            cost = self._ensemble_cost(*costs) + (handicap + nats) / len(rows.x)
            yield Trial(cost, features, handicap, kl_weight, rows, summaries[0])

    def _ensemble_cost(self, first: float, second: float, pair: float) -> float:
        """Members' luck falls as 1 / their number. Scored alone, the varied ones would lose."""
        gain = (first + second) / 2 - pair
        return pair - gain * (1 - 2 / self.members)


def _choices(
    plain: Features, with_ramps: Features | None, sure: np.ndarray
) -> Iterator[tuple[Features, float]]:
    for features, handicap in ((plain, 0.0), (with_ramps, _RAMP_HANDICAP)):
        if features is not None:
            yield features, handicap + _DOUBT_HANDICAP
            if 0 < len(sure) < len(plain.sources):
                yield features.take(np.flatnonzero(np.isin(features.sources, sure))), handicap


def _cheapest(trials: Iterable[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.cost)
