"""Whether predictions add up to the targets: overall, and within each tenth of the predictions."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ppl_shrinkage.analysis.forecasts import ClassForecast, Forecast
from ppl_shrinkage.analysis.row_sample import RowSample

_TENTHS, _FEWEST_ROWS_FOR_TENTHS = 10, 100
# The chance that right predictions fail, for all the overall totals and again for all the tenths.
_FALSE_ALARM = 0.002
# A smaller miss is no fault, however many rows show it. Each is a share of the target's standard
# deviation, or of an amount's mean if that is smaller.
_TOLERANCE, _TOLERANCE_IN_A_TENTH = 0.02, 0.1
# A zero that was standardised in float32 comes back within this share of the largest value.
_ROUNDING = 1e-6
_MOST_UNDERSTATED = 2.0
_NO_RATIO = "-"


class Total(NamedTuple):
    """The means over some rows, which stand for their totals."""

    predicted: float
    actual: float
    #: The largest difference between them that is no fault.
    allowed: float

    @property
    def miss(self) -> float:
        """The difference over what is allowed, so that above 1 is a fault."""
        return abs(self.predicted - self.actual) / max(self.allowed, np.finfo(float).tiny)


@dataclass(frozen=True)
class Totals:
    """Those of one target, or of one class."""

    name: str
    #: Whether ratios make sense, as they do if no target is negative and some are above 0.
    is_amount: bool
    overall: Total
    #: From the lowest predictions to the highest. Too few rows have none.
    tenths: list[Total]

    @classmethod
    def each_of(cls, forecast: Forecast, sample: RowSample, inflation: float = 1.0) -> list[Self]:
        """`inflation` multiplies every sampling error."""
        judged = _judged_outputs(forecast)
        chance = _FALSE_ALARM / 2 / len(judged)
        return [cls._of(forecast, output, sample, chance, inflation) for output in judged]

    @classmethod
    def _of(
        cls, forecast: Forecast, output: int, sample: RowSample, chance: float, inflation: float
    ) -> Self:
        actual, predicted = forecast.actual[:, output], forecast.mean[:, output]
        residuals, variances = actual - predicted, forecast.std[:, output] ** 2
        is_class, freedom = isinstance(forecast, ClassForecast), np.inf
        if not is_class:
            variances, freedom = _with_observed_tail(variances, residuals)
        is_amount = bool(actual.max() > 0 and actual.min() >= -_ROUNDING * actual.max())
        unit = min(actual.std(), actual.mean() if is_amount else np.inf)

        def total(rows: np.ndarray, chance: float, tolerance: float) -> Total:
            some = sample.take(rows)
            mean, actual_mean = some.mean(predicted[rows]), some.mean(actual[rows])
            # The first error allows for a huge value that came, the second for one that did not.
            error = max(some.error(residuals[rows]), some.stated_error(variances[rows]))
            allowed = inflation * some.errors_for(chance) * error
            if is_class:
                allowed += 2 / len(rows)  # A rare class's count is far from Gaussian.
            elif is_amount and mean > actual_mean:
                # A sample that falls short of a long tail understates its error too.
                shortfall = mean / max(actual_mean, mean / _MOST_UNDERSTATED)
                errors = inflation * some.errors_for(chance, freedom)
                allowed = max(allowed, errors * shortfall * some.error(residuals[rows]))
            return Total(mean, actual_mean, max(allowed, tolerance * unit))

        order = _ties_shuffled(predicted)
        has_tenths = len(order) >= _FEWEST_ROWS_FOR_TENTHS
        tenths = np.array_split(order, _TENTHS) if has_tenths else []
        by_tenth = [total(rows, chance / _TENTHS, _TOLERANCE_IN_A_TENTH) for rows in tenths]
        name = f"class {forecast.names[output]}" if is_class else forecast.names[output]
        return cls(name, is_amount, total(order, chance, _TOLERANCE), by_tenth)

    @property
    def worst_tenth(self) -> float:
        return max((tenth.miss for tenth in self.tenths), default=0.0)

    @property
    def heading(self) -> str:
        """What `spelt` gives."""
        return "Predicted over actual total" if self.is_amount else "Predicted less actual mean"

    def spelt(self, total: Total) -> str:
        if not self.is_amount:
            return f"{float(f'{total.predicted - total.actual:.2g}'):+,g}"
        has_any = total.actual > _ROUNDING * self.overall.actual
        return f"{total.predicted / total.actual:.2f}" if has_any else _NO_RATIO

    def explain_dashes(self, shown: list[Total]) -> str:
        """Return a sentence to follow those totals, if any of them has no ratio."""
        has_dash = _NO_RATIO in map(self.spelt, shown)
        return " A dash means that the actual total is 0, so there is no ratio." * has_dash


def _judged_outputs(forecast: Forecast) -> list[int]:
    """Of two classes, each one's total fixes the other's."""
    if not isinstance(forecast, ClassForecast):
        return list(range(len(forecast.names)))
    return forecast.shown_order[int(len(forecast.names) == 2) :]


def _ties_shuffled(values: np.ndarray) -> np.ndarray:
    """Return the sorting order. That of the rows must not break ties, as it may be the targets'."""
    return np.lexsort((np.random.default_rng(0).permutation(len(values)), values))


def _with_observed_tail(variances: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, float]:
    """Raise the stated variances to what all the rows show, since a tenth may miss a long tail.

    Also return the degrees of freedom of that estimate (Satterthwaite, 1946). They are few under
    a long tail, whose sample mostly falls short of both its mean and its variance.
    """
    if not np.isfinite(variances).all() or not np.ptp(residuals):
        return residuals**2, np.inf
    floor = max(np.median(variances) / 4, np.finfo(float).eps * np.mean(residuals**2))
    standard = residuals / np.sqrt(np.maximum(variances, floor))
    squares = (standard - standard.mean()) ** 2 + 1e-30
    return variances * max(1.0, squares.mean()), 3 * squares.sum() ** 2 / np.sum(squares**2)
