"""One split of a benchmark table, and the scores of a method on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import Dataset
from ppl_shrinkage.estimators.forecasts import forecast_of_blocks
from ppl_shrinkage.model.likelihoods.numbers import MEAN, NOISE_SCALE
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.tables.scaling import Standardiser

Scores = dict[str, float | None]


@dataclass(frozen=True)
class Split:
    dataset: str
    #: An array, or for a real table a DataFrame.
    x: Any
    y: np.ndarray
    x_test: Any
    y_test: np.ndarray
    seed: int

    @classmethod
    def of(cls, data: Dataset, number: int, seed: int) -> "Split":
        train, test = data.rows_of_split(number)
        x, x_test = data.x.take(train, axis=0), data.x.take(test, axis=0)
        return cls(data.name, x, data.y[train], x_test, data.y[test], seed)

    @property
    def has_classes(self) -> bool:
        return self.y.dtype.kind == "U"

    @cached_property
    def scale(self) -> NumberTarget:
        return NumberTarget(["y"], ps.GaussianLikelihood(), Standardiser.of(self.y[:, None]))

    def standardised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Standardise the training inputs, training targets and test inputs, in that order."""
        inputs = Standardiser.of(self.x)
        return inputs.apply(self.x), self.scale.scaling.apply(self.y), inputs.apply(self.x_test)

    def score(self, location: np.ndarray, noise: np.ndarray, *, are_draws: bool = True) -> Scores:
        """Score a predictive distribution that is an equal mixture of Gaussians.

        The components' means and standard deviations are in standardised units, with the shape
        (components, test rows). `are_draws` says whether the means are posterior draws.
        """
        mean, scale = (
            a.astype(float)[None, ..., None] for a in np.broadcast_arrays(location, noise)
        )
        mixture = self.scale.uncalibrated().distribution({MEAN: mean, NOISE_SCALE: scale})
        blocks = [(np.arange(len(self.y_test)), self.scale.predictive(mixture))]
        forecast = forecast_of_blocks(self.scale, blocks, Observations.of(self.y_test[:, None]))
        draw_mae = self.draw_mae(self.scale.decode(location)) if are_draws else None
        return {**forecast.scores(), "draw_mae": draw_mae}

    def draw_mae(self, functions: np.ndarray) -> float:
        """Return the mean absolute error of single draws, which the paper's code calls RMSE."""
        return float(np.abs(functions - self.y_test).mean())
