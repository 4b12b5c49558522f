"""What training leaves behind, in standardised units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.ensemble import Ensemble, InTurn
from ppl_shrinkage.estimators.predictive import Draws
from ppl_shrinkage.estimators.recipe.rows import Rows
from ppl_shrinkage.estimators.tasks import Task
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.trace import Source
from ppl_shrinkage.tables.features import Features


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
            yield rows, self._predictive(draws)

    def left_out_by_block(self) -> Iterator[tuple[slice, Any]]:
        """The predictive of each kept row, by the member that never saw it."""
        for rows, draws in self.ensemble.draws_by_block(self.rows.x):
            yield rows, self._predictive(_own_draws(draws, self.rows.folds[None, rows]))

    def member(self, index: int) -> Posterior:
        """One network with the kept rows as its data, for the functions that analyse fits."""
        return self._posterior(self.ensemble.source, self.ensemble.member(index))

    def all_members(self) -> Posterior:
        return self._posterior(InTurn(self.ensemble.source), self.ensemble.params)

    def _predictive(self, draws: Draws) -> Any:
        if self.calibration is None:
            return self.task.uncalibrated(draws)
        return self.calibration.predictive(self.task.summarise(draws))

    def _posterior(self, source: Source, params: Mapping[str, np.ndarray]) -> Posterior:
        inputs = Inputs.of((self.rows.x, self.rows.y))
        return Posterior(source, params, inputs, self.record)


def left_out_summaries(
    ensemble: Ensemble, task: Task, x: np.ndarray, *teams: np.ndarray
) -> list[Any]:
    """One for each team, which names the members to ask of each row, in shape (members, rows)."""
    blocks = [
        [task.summarise(_own_draws(draws, team[:, rows])) for team in teams]
        for rows, draws in ensemble.draws_by_block(x)
    ]
    by_team = zip(*blocks, strict=True)
    return [tuple(map(np.concatenate, zip(*own, strict=True))) for own in by_team]


def _own_draws(draws: Draws, team: np.ndarray) -> Draws:
    return tuple(np.take_along_axis(values, team[:, None, :, None], axis=0) for values in draws)
