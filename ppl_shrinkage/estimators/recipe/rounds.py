"""Training an ensemble by Adam, ever longer under an ever weaker prior, while left-out rows gain.

Noisy tables want a strong prior and few steps, and clean ones a weak prior and many. Going on
from the last round would save time, but leaves the members too alike.
"""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from ppl_shrinkage.estimators.table_fit import TableFit
from ppl_shrinkage.predict.calibration.base import FittedCalibration, OutOfFold
from ppl_shrinkage.tables.features import Features


class Round(NamedTuple):
    #: None for that of the user's objective.
    kl_weight: float | None
    #: These multiply the first round's steps and learning rate.
    steps_factor: int = 1
    rate_factor: float = 1.0
    #: What the round before must have gained, in nats a row. A small loss may be chance.
    least_gain: float = -0.01


ROUNDS = (
    Round(0.3),
    Round(0.1, 2, 0.7),
    Round(0.03, 4, 0.5, least_gain=-0.02),
    Round(0.01, 8, 0.35),
    Round(0.01, 16, 0.35, least_gain=0.15),
)

# All the later rounds together gain at most about this many times what the last one did.
_GAINS_TO_COME = 2.0


class Scored(NamedTuple):
    """An uncalibrated ensemble, with what its members predict for the rows that they left out."""

    fit: TableFit
    out_of_fold: OutOfFold
    #: That of single members.
    calibration: FittedCalibration
    #: How badly it would predict once calibrated, in nats a row.
    cost: float
    #: The round that trained it, unless the evidence alone did.
    round: Round | None = None

    @property
    def features(self) -> Features:
        return self.fit.model.encoder.features


def best_round(
    train: Callable[[Features, Round], Scored],
    choices: list[Features],
    rounds: tuple[Round, ...],
    cost_to_beat: float = math.inf,
) -> Scored:
    """The first round chooses the features: ramps help a sharp function, and harm a smooth one."""
    best, gain = min((train(each, rounds[0]) for each in choices), key=attrgetter("cost")), 0.0
    for round_ in rounds[1:]:
        if gain < round_.least_gain:
            break
        scored = train(best.features, round_)
        gain = best.cost - scored.cost
        best = scored if gain > 0 else best
        if best.cost - _GAINS_TO_COME * max(gain, 0) > cost_to_beat:
            break
    return best
