"""A regressor's targets: from the user's units to the network's, and back."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.forecasts import INTERVAL_LEVELS
from ppl_shrinkage.estimators.predictive import Predictive
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.scaling import Standardiser


def read_targets(frame: pd.DataFrame, positive: bool = False) -> np.ndarray:
    """Float64 of shape (rows, targets); with `positive`, their logarithms."""
    columns = []
    for _, column in frame.items():
        cells.refuse_missing(column, "y")
        is_word = np.isnan(cells.numbers_or_nan(column)) & (column.dtype.kind not in "Mc")
        remedy = "Correct it; to predict classes, use ShrinkageClassifier."
        cells.refuse(column, "y", is_word, "{!r}, which is no number,", remedy)
        numbers = cells.read_numbers(column, "y")
        if positive:
            remedy = "A positive target must be above 0: add a constant, or drop the option."
            cells.refuse(column, "y", numbers <= 0, "{!r}", remedy)
        columns.append(np.log(numbers) if positive else numbers)
    return np.column_stack(columns)


@dataclass(frozen=True)
class TargetScale:
    """With `positive`, the network sees standardised logarithms, and its predictive is Gaussian."""

    scaling: Standardiser
    positive: bool

    def standardise(self, frame: pd.DataFrame) -> np.ndarray:
        """Unlike inputs, never clipped or zeroed: a far target must get its low density."""
        return (read_targets(frame, self.positive) - self.scaling.center) / self.scaling.unit

    def restore(self, standard: np.ndarray) -> np.ndarray:
        """Of values or quantiles, with the targets on the last axis."""
        values = self.scaling.restore(standard)
        return _exp(values) if self.positive else values

    def log_stretch(self, standard: np.ndarray) -> np.ndarray:
        """What a log density loses on the way to the user's units, for each row and target."""
        stretch = np.broadcast_to(np.log(self.scaling.unit), standard.shape)
        return stretch + self.scaling.restore(standard) if self.positive else stretch

    def expected(self, location: np.ndarray, noise_variance: np.ndarray) -> np.ndarray:
        """The mean target, given the network's location and the variance around it."""
        shift = 0.5 * noise_variance * self.scaling.unit if self.positive else 0.0
        return self.restore(location + shift)

    def mean(self, predictive: Predictive) -> np.ndarray:
        return self.expected(predictive.location, predictive.scale**2).mean(axis=0)

    def quantiles(self, predictive: Predictive, levels: Iterable[float]) -> np.ndarray:
        """Shape (rows, levels, targets)."""
        return self.restore(np.stack([predictive.quantile(level) for level in levels], axis=1))

    def forecast(self, predictive: Predictive, standard: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arrays of a `NumberForecast`, given the standardised targets."""
        mean, epistemic, aleatoric = self.moments(predictive).swapaxes(0, 1)
        return (
            self.restore(standard),
            mean,
            np.hypot(epistemic, aleatoric),
            predictive.log_density(standard) - self.log_stretch(standard).sum(axis=1),
            self.quantiles(predictive, INTERVAL_LEVELS).swapaxes(1, 2),
            predictive.below(standard),
        )

    def moments(self, predictive: Predictive) -> np.ndarray:
        """The mean, and the epistemic and aleatoric stds: shape (rows, 3, targets)."""
        unit = self.scaling.unit
        if not self.positive:
            stds = unit * np.sqrt([predictive.epistemic_variance, predictive.aleatoric_variance])
            return np.stack([self.mean(predictive), *stds], axis=1)
        means = self.expected(predictive.location, predictive.scale**2)
        mean = means.mean(axis=0)
        # A calibrated predictive is one log-normal, whose location is itself uncertain.
        doubt = unit**2 * np.maximum(predictive.epistemic_variance - predictive.location.var(0), 0)
        squares = (means / mean) ** 2
        epistemic = np.mean((means / mean - 1) ** 2 + squares * np.expm1(doubt), axis=0)
        aleatoric = np.mean(
            squares * (_exp((unit * predictive.scale) ** 2) - np.exp(doubt)), axis=0
        )
        return np.stack([mean, *mean * np.sqrt(np.maximum([epistemic, aleatoric], 0))], axis=1)


class _OverflowError(ValueError):
    pass


@contextmanager
def naming_overflows(rows: pd.Index, predictive: Predictive) -> Iterator[None]:
    try:
        yield
    except _OverflowError as error:
        worst = np.argmax((predictive.location + predictive.scale**2).max(axis=(0, 2)))
        raise ValueError(f"In {rows.name or 'row'} {rows[worst]}: {error}") from None


def _exp(values: np.ndarray) -> np.ndarray:
    if np.any(values > np.log(np.finfo(float).max)):
        raise _OverflowError(
            "A prediction overflows, as its row lies far outside the training data. "
            "Check the values and their units."
        )
    return np.exp(values)
