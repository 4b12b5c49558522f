"""The checks of `diagnose` on rows that the predictions did not see. They need no JAX."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from ppl_shrinkage.analysis.forecasts import (
    COVERAGE,
    CensoredForecast,
    ClassForecast,
    Forecast,
    NumberForecast,
)
from ppl_shrinkage.analysis.row_sample import RowSample
from ppl_shrinkage.analysis.survival import excess_events
from ppl_shrinkage.analysis.totals import Totals
from ppl_shrinkage.inference.log import Check

_OTHER_LEVELS = (0.2, 0.4, 0.6, 0.8)
_MOST_MISCALIBRATION, _CHANCE_OF_3_ERRORS = 0.04, 0.00135
_FEWEST_ROWS = 20
# A gap in coverage is put down to chance if a right interval shows one as large this often.
_CHANCE_OF_A_GAP = 0.01
# A gain over the mean is clear if it is this unlikely by chance, or this share of the variance.
_CHANCE_OF_A_GAIN, _CLEAR_GAIN = 0.025, 0.2
# Where the ranks agree, a loss to the mean of up to this share may be a long tail's doing.
_MOST_LUCKY_LOSS = 0.01
_MORE_SIGNAL = "It needs more rows, or columns that say more about the target."


@dataclass(frozen=True)
class HeldOut:
    """A forecast of rows that it was not fitted to."""

    forecast: Forecast
    sample: RowSample
    #: What the sentences call those rows.
    noun: str
    #: What to do if the predictions or their spread are off.
    remedy: str
    #: The fit's own training rows were a sample too, which raises the error of its totals so much.
    inflation: float = 1.0

    @classmethod
    def of_new_rows(cls, forecast: Forecast, training_rows: int, is_calibrated: bool) -> "HeldOut":
        rows, remedy = len(forecast.mean), "Check that those rows resemble the training rows."
        remedy += " The default estimators calibrate themselves." * (not is_calibrated)
        inflation = np.sqrt(1 + rows / max(training_rows, 1))
        return cls(forecast, RowSample.independent(rows), "held-out rows", remedy, inflation)

    @cached_property
    def totals(self) -> Totals | None:
        """Those of the target or class that is furthest off. Censored rows have none."""
        if isinstance(self.forecast, CensoredForecast):
            return None
        return max(self._all_totals, key=lambda each: max(each.overall.miss, each.worst_tenth))

    def checks(self) -> Iterator[Check]:
        yield self._calibration()
        if len(self.forecast.mean) < _FEWEST_ROWS:
            return
        if isinstance(self.forecast, CensoredForecast):
            yield from self._skill_in_ordering(self.forecast)
        else:
            yield from self._skill()
            yield from self._adding_up()

    def findings(self) -> Iterator[str]:
        """Say what was measured, whether or not it is a fault."""
        if isinstance(forecast := self.forecast, NumberForecast):
            levels = [*_OTHER_LEVELS, COVERAGE]
            held = [self.sample.mean(forecast.claim(level)[1]) for level in levels]
            yield (
                f"Intervals of {_percentages(levels)} hold {_percentages(held)} of {self._rows}."
                + self._why_no_fault(forecast, np.array(levels), np.array(held))
            )
        if isinstance(forecast, CensoredForecast):
            yield (
                f"{forecast.is_censored.sum():,} of those are censored. Each counts by its chance "
                "of lying inside, given how long it lasted, and there are no totals to check."
            )
        if len(forecast.mean) >= _FEWEST_ROWS and (totals := self.totals):
            overall = f"{totals.heading} of {totals.name}: {totals.spelt(totals.overall)}."
            tenths = ", ".join(map(totals.spelt, totals.tenths))
            by_tenth = f" By tenth, from the lowest predictions up: {tenths}." * bool(tenths)
            yield overall + by_tenth + totals.explain_dashes(totals.tenths)

    def _why_no_fault(self, forecast: NumberForecast, levels: np.ndarray, held: np.ndarray) -> str:
        """Explain a visible gap in coverage that the check lets pass.

        The check is more lenient than chance on independent rows, so not every such gap is chance.
        """
        gaps, luck = np.abs(held - levels), [_luck_of_rounding(forecast, each) for each in levels]
        if np.max(gaps - luck) <= _MOST_MISCALIBRATION or self._calibration().problem:
            return ""
        rows = len(forecast.mean)
        errors = np.sqrt(levels * (1 - levels)) * self.sample.stated_error(np.ones(rows))
        if np.all(gaps <= _z(1 - _CHANCE_OF_A_GAP) * errors + 0.5 / rows):
            return " So few rows can be that far off by chance."
        width = "wide" if (held > levels)[np.argmax(gaps / errors)] else "narrow"
        return f" Some look too {width}, but these rows are too few, or too alike, to be sure."

    @property
    def _rows(self) -> str:
        return f"{len(self.forecast.mean):,} {self.noun}"

    @cached_property
    def _all_totals(self) -> list[Totals]:
        return Totals.each_of(self.forecast, self.sample, self.inflation)

    def _calibration(self) -> Check:
        """Judge the usual level, and if that is right, the worst of the others."""
        usual = self._claim(*self.forecast.claim(), self.sample.errors_for(_CHANCE_OF_3_ERRORS))
        if usual.problem or isinstance(forecast := self.forecast, ClassForecast):
            return usual
        # These also feel the error of the fitted centre, which a wide interval hardly does.
        errors = self.inflation * self.sample.errors_for(_CHANCE_OF_3_ERRORS / len(_OTHER_LEVELS))
        others = (
            self._claim(*forecast.claim(level), errors, _luck_of_rounding(forecast, level))
            for level in _OTHER_LEVELS
        )
        return max([usual, *others], key=lambda check: abs(check.value) * bool(check.problem))

    def _claim(
        self, claimed: np.ndarray, came_true: np.ndarray, errors: float, luck: float = 0.0
    ) -> Check:
        sample = self.sample
        stated, found = sample.mean(claimed), sample.mean(came_true)
        error = max(sample.stated_error(claimed * (1 - claimed)), sample.error(came_true - claimed))
        # Half a row allows for counts being whole numbers.
        allowed = errors * error + luck + 0.5 / len(claimed)
        finding = f"Its {stated:.0%} intervals cover {found:.0%}"
        if isinstance(self.forecast, ClassForecast):
            finding = f"It is {stated:.0%} sure on average, and right on {found:.0%}"
        return Check.of(
            "calibration",
            found - stated,
            abs(found - stated) > max(_MOST_MISCALIBRATION, allowed),
            f"The fit is {'over' if found < stated else 'under'}confident. "
            f"{finding} of {self._rows}. {self.remedy}",
        )

    def _skill(self) -> Iterator[Check]:
        """Compare squared errors with those of the mean. Each of several targets counts alike."""
        actual, sample = self.forecast.actual, self.sample
        of_mean = (actual - self.forecast.constant(sample.weights)) ** 2
        if not (varies := np.ptp(actual, axis=0) > 0).any():
            return
        variances = np.average(of_mean, 0, sample.weights)[varies]
        is_classes = isinstance(self.forecast, ClassForecast)
        gains = (of_mean - (actual - self.forecast.mean) ** 2)[:, varies]
        gains = np.mean(gains / (variances.mean() if is_classes else variances), axis=1)
        # A long tail hides a real gain in the squared errors, but not in the ranks.
        ranked, constant = (actual, self.forecast.mean), "the mean"
        if is_classes:
            constant = "the share of each class"
        elif getattr(self.forecast, "exposure", None) is not None:
            # The exposure alone would make the ranks agree.
            at_mean_rate, constant = self.forecast.constant(sample.weights), "the mean rate"
            ranked = actual - at_mean_rate, self.forecast.mean / at_mean_rate.clip(min=1e-300)
        agreements = np.mean(_centred_ranks(ranked[0]) * _centred_ranks(ranked[1]), axis=1)
        errors, gain = sample.errors_for(_CHANCE_OF_A_GAIN), sample.mean(gains)
        ranks_agree = sample.mean(agreements) > errors * sample.error(agreements)
        by_chance = errors * sample.error(gains)
        subject, remedy = "The model is", _MORE_SIGNAL
        if ranks_agree:
            subject = "The model ranks the rows better than chance, but its predicted values are"
            remedy = self.remedy
        yield Check.of(
            "skill",
            gain,
            gain
            <= (max(-by_chance, -_MOST_LUCKY_LOSS) if ranks_agree else min(by_chance, _CLEAR_GAIN)),
            f"{subject} no better than always predicting {constant}, as far as {self._rows} can "
            f"show. {remedy}",
        )

    def _skill_in_ordering(self, forecast: CensoredForecast) -> Iterator[Check]:
        """A log-rank test of whether the rows that should last longer do."""
        sample, concordance = self.sample, forecast.concordance(self.sample.weights)
        if np.isnan(concordance):
            return
        excess = excess_events(forecast.observed[:, 0], forecast.is_censored, sample.weights)
        agreements = -excess * _centred_ranks(forecast.median)[:, 0]
        errors = sample.errors_for(_CHANCE_OF_A_GAIN)
        yield Check.of(
            "skill",
            concordance,
            sample.mean(agreements) <= errors * sample.error(agreements),
            f"The model is no better than chance at saying which rows last longer, as far as "
            f"{self._rows} can show. It needs more events, or columns that say more about them.",
        )

    def _adding_up(self) -> Iterator[Check]:
        worst = max(self._all_totals, key=lambda totals: totals.overall.miss)
        yield Check.of(
            "totals",
            worst.overall.miss,
            is_off := worst.overall.miss > 1,
            f"The predictions do not add up on {self._rows}. {worst.heading} of {worst.name}: "
            f"{worst.spelt(worst.overall)}, which chance does not explain. {self.remedy}",
        )
        if (worst := max(self._all_totals, key=lambda totals: totals.worst_tenth)).tenths:
            number, tenth = max(enumerate(worst.tenths, 1), key=lambda pair: pair[1].miss)
            yield Check.of(
                "totals_by_tenth",
                tenth.miss,
                tenth.miss > 1 and not is_off,
                f"The predictions of {worst.name} are too "
                f"{'high' if tenth.predicted > tenth.actual else 'low'} in tenth {number} of "
                f"{self._rows}, counted from the lowest predictions. {worst.heading} there: "
                f"{worst.spelt(tenth)}, which chance does not explain."
                f"{worst.explain_dashes([tenth])} {self.remedy}",
            )


def _luck_of_rounding(forecast: NumberForecast, level: float) -> float:
    """Return the share of the rows that rounding may move across the two ends of an interval."""
    stds = np.median(np.diff(forecast.interval)[..., 0], axis=0) / 2 / _z(COVERAGE)
    density = np.exp(-(_z(level) ** 2) / 2) / np.sqrt(2 * np.pi)
    return float(density * np.max(forecast.steps / np.maximum(stds, 1e-150)))


def _z(level: float) -> float:
    return special.ndtri((1 + level) / 2)


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).rank().to_numpy() - (len(values) + 1) / 2


def _percentages(shares: list[float]) -> str:
    *first, last = (f"{share:.0%}" for share in shares)
    return f"{', '.join(first)} and {last}" if first else last
