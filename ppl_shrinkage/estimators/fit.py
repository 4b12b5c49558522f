"""What training leaves behind, in standardised units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.ensemble import Ensemble, InTurn
from ppl_shrinkage.estimators.features import Features
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.tasks import Task
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.run import Source


@dataclass(frozen=True)
class Fit:
    ensemble: Ensemble
    task: Task
    #: None leaves the predictive as the mixture of all draws.
    calibration: Any
    kl_weight: float
    features: Features
    #: Some training rows, as those features. In an ensemble, a member left each one out.
    rows: Rows
    record: Record

    def predictive_by_block(self, x: np.ndarray, first_row: int = 0) -> Iterator[tuple[slice, Any]]:
        """`x` holds the features."""
        for rows, draws in self.ensemble.draws_by_block(x, first_row):
            if self.calibration is None:
                yield rows, self.task.uncalibrated(draws)
            else:
                yield rows, self.calibration.predictive(self.task.summarise(draws))

    def left_out_by_block(self) -> Iterator[tuple[slice, Any]]:
        """The predictive of each kept row, by the member that never saw it."""
        for rows, draws in self.ensemble.draws_by_block(self.rows.x):
            member = self.rows.folds[rows]
            if self.calibration is None:
                own = (values[member, :, np.arange(len(member))] for values in draws)
                yield rows, self.task.uncalibrated(tuple(v.swapaxes(0, 1)[None] for v in own))
            else:
                yield rows, self.calibration.predictive(self.task.summarise(draws, member))

    def member(self, index: int) -> Posterior:
        """One network with the kept rows as its data, for the functions that analyse fits."""
        return self._posterior(self.ensemble.source, self.ensemble.member(index))

    def all_members(self) -> Posterior:
        return self._posterior(InTurn(self.ensemble.source), self.ensemble.params)

    def _posterior(self, source: Source, params: Mapping[str, np.ndarray]) -> Posterior:
        inputs = Inputs.of((self.rows.x, self.rows.y))
        return Posterior(source, params, inputs, self.record)


def left_out_summary(ensemble: Ensemble, task: Task, rows: Rows, first_member: int = 0) -> Any:
    """Of each row, by the member that left out its fold, counting from `first_member`."""
    member = first_member + rows.folds
    blocks = [task.summarise(draws, member[own]) for own, draws in ensemble.draws_by_block(rows.x)]
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))
