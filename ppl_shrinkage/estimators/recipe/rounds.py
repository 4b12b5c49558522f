"""Training an ensemble afresh, ever longer under an ever weaker prior, while left-out rows gain.

Noisy tables want a strong prior and few steps, and clean ones a weak prior and many. Going on
from the last round would save time, but leaves the members too alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.targets.base import LeftOut
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.tables.features import Features


class Round(NamedTuple):
    kl_weight: float
    #: Factors on the first round's steps and learning rate.
    length: int = 1
    pace: float = 1.0
    #: What the round before must have gained, in nats a row. A small loss may be luck.
    price: float = -0.01
    #: Whether a few dropped inputs return. The screen's strong prior hides small effects.
    readmits: bool = False


ROUNDS = (
    Round(0.3),
    Round(0.1, 2, 0.7),
    Round(0.03, 4, 0.5, price=-0.02, readmits=True),
    Round(0.01, 8, 0.35),
    Round(0.01, 16, 0.35, price=0.15),
)
# Larger steps would lose the line at once.
_FROM_LINES = Round(0.3, pace=0.01)
# In nats over all the scored rows, so that luck cannot pick a later round or more inputs. Doubtful
# columns passed the screen on those very rows.
_ROUND_HANDICAP, _RAMP_HANDICAP, _DOUBT_HANDICAP = 1.0, 3.0, 3.0
_LEAST_SHARE_IN_DOUBT = 0.05
# So few useless inputs cost less than the loss of a useful one.
_ROWS_PER_READMITTED_INPUT, _MOST_READMITTED = 250, 16


class Trial(NamedTuple):
    #: In nats a row, with the handicap.
    cost: float
    features: Features
    handicap: float
    round: Round
    #: Any parameters that it started from.
    start: Arrays | None
    predictor: Predictor
    left_out: LeftOut


_cost_of = attrgetter("cost")


@dataclass(frozen=True)
class Rounds:
    #: Given any parameters to start from, it gives members, and the rows that they left out.
    train: Callable[[Features, Round, Arrays | None], tuple[Predictor, LeftOut]]
    every_input: Features

    def opening(self, plain: Features, with_ramps: Features | None) -> Trial:
        if with_ramps is None:
            return self._trial(plain, _DOUBT_HANDICAP, ROUNDS[0])
        return self._trial(with_ramps, _DOUBT_HANDICAP + _RAMP_HANDICAP, ROUNDS[0])

    def repeat(self, other: Trial) -> Trial:
        """A trial of another kind of target, with this one."""
        return self._trial(other.features, other.handicap, other.round)

    def best(self, opening: Trial, plain: Features, sure: np.ndarray) -> Trial:
        """`sure` holds the positions of the inputs that are not in doubt."""
        leader, *rivals = self._first_trials(opening, plain, sure)
        best, gain = leader, 0.0
        for round_ in ROUNDS[1:]:
            if gain < round_.price:
                break
            trials = [self._again(leader, round_)]
            gain = best.cost - trials[0].cost
            # The best inputs under a strong prior need not be the best under a weak one.
            if rivals and rivals[0].cost - leader.cost < gain / 2:
                trials.append(self._again(rivals[0], round_))
            leader, *rivals = sorted(trials, key=_cost_of)
            best = min(best, leader, key=_cost_of)
        return best

    def or_from_lines(self, best: Trial, start: Arrays) -> Trial:
        return min(best, self._trial(self.every_input, 0.0, _FROM_LINES, start), key=_cost_of)

    def _first_trials(self, opening: Trial, plain: Features, sure: np.ndarray) -> list[Trial]:
        """The best first."""
        trials = [opening] + ([] if opening.features is plain else [self.opening(plain, None)])
        leader, *rivals = sorted(trials, key=_cost_of)
        if 0 < len(sure) < (1 - _LEAST_SHARE_IN_DOUBT) * len(plain.sources):
            fewer = leader.features.take(np.flatnonzero(np.isin(leader.features.sources, sure)))
            rivals.append(self._trial(fewer, leader.handicap - _DOUBT_HANDICAP, ROUNDS[0]))
        return sorted([leader, *rivals], key=_cost_of)

    def _again(self, last: Trial, round_: Round) -> Trial:
        features, every = last.features, self.every_input
        dropped = np.flatnonzero(~np.isin(every.sources, features.sources))
        room = min(len(last.left_out.y) // _ROWS_PER_READMITTED_INPUT, _MOST_READMITTED)
        handicap = last.handicap + _ROUND_HANDICAP
        if round_.readmits and 0 < len(dropped) <= room:
            features = Features.joined([features, every.take(dropped)])
            handicap += _DOUBT_HANDICAP
        return self._trial(features, handicap, round_)

    def _trial(
        self, features: Features, handicap: float, round_: Round, start: Arrays | None = None
    ) -> Trial:
        predictor, scored = self.train(features, round_, start)
        cost = predictor.target.trial_cost(scored) + handicap / len(scored.y)
        return Trial(cost, features, handicap, round_, start, predictor, scored)
