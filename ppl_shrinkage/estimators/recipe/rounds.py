"""Training an ensemble afresh, ever longer under an ever weaker prior, while left-out rows gain.

Noisy tables want a strong prior and few steps, and clean ones a weak prior and many. Going on
from the last round would save time, but leaves the members too alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.estimators.recipe.out_of_fold import cost_of
from ppl_shrinkage.estimators.table_fit import TableFit
from ppl_shrinkage.predict.calibration.base import OutOfFold
from ppl_shrinkage.predict.weights import Arrays
from ppl_shrinkage.tables.features import Features


class Round(NamedTuple):
    #: None for that of the user's objective.
    kl_weight: float | None
    #: These multiply the first round's steps and learning rate.
    steps_factor: int = 1
    rate_factor: float = 1.0
    #: What the round before must have gained, in nats a row. A small loss may be chance.
    least_gain: float = -0.01
    #: Whether a few dropped inputs return. The screen's strong prior hides small effects.
    readmits: bool = False


ROUNDS = (
    Round(0.3),
    Round(0.1, 2, 0.7),
    Round(0.03, 4, 0.5, least_gain=-0.02, readmits=True),
    Round(0.01, 8, 0.35),
    Round(0.01, 16, 0.35, least_gain=0.15),
)
# Larger steps would lose the line at once.
_FROM_LINES = Round(0.3, rate_factor=0.01)
# These are in nats over all the scored rows, so that chance cannot pick a later round or more
# inputs. Marginal columns, which only just passed the screen, passed it on those very rows.
_ROUND_PENALTY, _RAMP_PENALTY, _MARGINAL_PENALTY = 1.0, 3.0, 3.0
_LEAST_SHARE_MARGINAL = 0.05
# So few useless inputs cost less than the loss of a useful one.
_ROWS_PER_READMITTED_INPUT, _MOST_READMITTED = 250, 16


class Trial(NamedTuple):
    #: The out-of-fold cost in nats a row, with the penalty.
    cost: float
    features: Features
    penalty: float
    round: Round
    #: Any parameters that it started from.
    start: Arrays | None
    fit: TableFit
    out_of_fold: OutOfFold


_by_cost = attrgetter("cost")


@dataclass(frozen=True)
class Rounds:
    #: It trains the members, from any parameters that it is given, and predicts out of fold.
    train: Callable[[Features, Round, Arrays | None], tuple[TableFit, OutOfFold]]
    every_input: Features

    def opening(self, plain: Features, with_ramps: Features | None) -> Trial:
        if with_ramps is None:
            return self._trial(plain, _MARGINAL_PENALTY, ROUNDS[0])
        return self._trial(with_ramps, _MARGINAL_PENALTY + _RAMP_PENALTY, ROUNDS[0])

    def repeat(self, other: Trial) -> Trial:
        """Repeat, with this kind of target, a trial that was made with another."""
        return self._trial(other.features, other.penalty, other.round)

    def best(self, opening: Trial, plain: Features, sure: np.ndarray) -> Trial:
        """`sure` holds the positions of the inputs that surely help."""
        leader, *rivals = self._first_trials(opening, plain, sure)
        best, gain = leader, 0.0
        for round_ in ROUNDS[1:]:
            if gain < round_.least_gain:
                break
            trials = [self._again(leader, round_)]
            gain = best.cost - trials[0].cost
            # The best inputs under a strong prior need not be the best under a weak one.
            if rivals and rivals[0].cost - leader.cost < gain / 2:
                trials.append(self._again(rivals[0], round_))
            leader, *rivals = sorted(trials, key=_by_cost)
            best = min(best, leader, key=_by_cost)
        return best

    def or_from_lines(self, best: Trial, start: Arrays) -> Trial:
        return min(best, self._trial(self.every_input, 0.0, _FROM_LINES, start), key=_by_cost)

    def _first_trials(self, opening: Trial, plain: Features, sure: np.ndarray) -> list[Trial]:
        """Return the first round's trials, with the best first."""
        trials = [opening] + ([] if opening.features is plain else [self.opening(plain, None)])
        leader, *rivals = sorted(trials, key=_by_cost)
        if 0 < len(sure) < (1 - _LEAST_SHARE_MARGINAL) * len(plain.sources):
            fewer = leader.features.take(np.flatnonzero(np.isin(leader.features.sources, sure)))
            rivals.append(self._trial(fewer, leader.penalty - _MARGINAL_PENALTY, ROUNDS[0]))
        return sorted([leader, *rivals], key=_by_cost)

    def _again(self, last: Trial, round_: Round) -> Trial:
        features, every = last.features, self.every_input
        dropped = np.flatnonzero(~np.isin(every.sources, features.sources))
        room = min(len(last.out_of_fold.y) // _ROWS_PER_READMITTED_INPUT, _MOST_READMITTED)
        penalty = last.penalty + _ROUND_PENALTY
        if round_.readmits and 0 < len(dropped) <= room:
            features = Features.joined([features, every.take(dropped)])
            penalty += _MARGINAL_PENALTY
        return self._trial(features, penalty, round_)

    def _trial(
        self, features: Features, penalty: float, round_: Round, start: Arrays | None = None
    ) -> Trial:
        fit, scored = self.train(features, round_, start)
        cost = cost_of(fit.model.target, scored) + penalty / len(scored.y)
        return Trial(cost, features, penalty, round_, start, fit, scored)
