"""A target that is any number. The network sees it standardised."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from ppl_shrinkage.analysis.export import Export
from ppl_shrinkage.analysis.forecasts import INTERVAL_LEVELS, NumberForecast
from ppl_shrinkage.estimators.targets.base import Calibration, Draws, LeftOut, Target
from ppl_shrinkage.estimators.targets.student_t import (
    MOST_LUCK,
    EveryDraw,
    Mixture,
    Moments,
    VarianceCalibration,
)
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.model.likelihoods.location_scale import (
    MEAN,
    NOISE_SCALE,
    FixedNoise,
    GaussianLikelihood,
    LocationScale,
    ObservationNoise,
    StudentTLikelihood,
)
from ppl_shrinkage.support.checks import check_instance
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.doubts import warn_of_a_code
from ppl_shrinkage.tables.kinds import Kind
from ppl_shrinkage.tables.parser import Parser
from ppl_shrinkage.tables.reading import Origin, Reading
from ppl_shrinkage.tables.scaling import Standardiser, describe_wild_values

_ORIGIN = Origin("y", remedy="Correct it; to predict classes, use ShrinkageClassifier.")


@dataclass(frozen=True)
class NumberTarget(Target):
    likelihood: LocationScale
    scaling: Standardiser
    #: Whether a calibration may give the predictive heavy tails.
    has_heavy_tails: ClassVar[bool] = True
    #: What follows the names of an export's locations and scales.
    site_suffix: ClassVar[str] = ""

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        weights: np.ndarray,
        likelihood: LocationScale | None,
        default_noise: ObservationNoise,
    ) -> tuple[Self, np.ndarray]:
        """The target and its training values. A given `likelihood` is in the user's units."""
        names = cells.names_of_targets(frame)
        for name, column in zip(names, NumberTarget.read(frame).T, strict=True):
            warn_of_a_code(column, name)
        numbers = cls.read(frame)
        scaling = Standardiser.of(numbers, weights)
        likelihood = cls.choose_likelihood(likelihood, default_noise, numbers, names)
        examples = "GaussianLikelihood or StudentTLikelihood"
        check_instance("likelihood", likelihood, LocationScale, examples)
        if isinstance(likelihood.noise, FixedNoise):
            scales = likelihood.noise.per_target(len(names)) / scaling.unit
            likelihood = replace(likelihood, noise=FixedNoise(tuple(scales)))
        return cls(names, likelihood, scaling), scaling.apply(numbers)

    @staticmethod
    def read(frame: pd.DataFrame) -> np.ndarray:
        """Float64 of shape (rows, targets), before standardising."""
        parser = Parser(_ORIGIN, Reading())
        parsed = parser.parse(parser.cells(frame), dict.fromkeys(frame.columns, Kind.NUMBER))
        for _, column in parsed.values():
            cells.refuse_missing(column, "y")
        return np.column_stack([column.to_numpy(float) for _, column in parsed.values()])

    @staticmethod
    def choose_likelihood(
        given: LocationScale | None, noise: ObservationNoise, numbers: np.ndarray, names: list[str]
    ) -> LocationScale:
        if given or not (wild := describe_wild_values(numbers, names)):
            return given or GaussianLikelihood(noise)
        warnings.warn(
            f"{wild} The fit uses a Student-t likelihood, so its predictions discount them. "
            "Correct any errors; if the target is just skewed, use positive=True (--positive).",
            stacklevel=6,
        )
        return StudentTLikelihood(noise)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Unlike inputs, never clipped or zeroed: a far target must get its low density."""
        return (self.read(frame) - self.scaling.center) / self.scaling.unit

    def uncalibrated(self) -> EveryDraw:
        return EveryDraw(self.likelihood.degrees_of_freedom)

    @property
    def can_be_calibrated(self) -> bool:
        return not isinstance(self.likelihood.noise, FixedNoise)

    def summarise(self, draws: Draws) -> Moments:
        return Moments.of(draws)

    def calibrate(self, left_out: LeftOut) -> Calibration:
        if not self.can_be_calibrated:
            return self.uncalibrated()
        return VarianceCalibration.fit(left_out, not self.has_heavy_tails).for_the_mean(left_out)

    def trial_cost(self, left_out: LeftOut) -> float:
        """The log RMSE less the log-likelihood."""
        moments, single = Moments(*left_out.summary), VarianceCalibration.fit(left_out)
        squared_error = left_out.mean((left_out.y - moments.mean) ** 2) + 1e-30
        lucky = np.array([left_out.mean(left_out.luck) / squared_error, single.luck(left_out)])
        averaging = np.log1p(-lucky.clip(max=MOST_LUCK)).sum()
        log_density = left_out.mean(single.around(moments).log_density(left_out.y))
        return 0.5 * (np.log(squared_error).sum() + averaging) - log_density

    def row_loss(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score of a Gaussian."""
        location, scale = np.split(responses, 2, axis=-1)
        z = (y - location) / scale
        terms = z * special.erf(z / 2**0.5) + (2 / np.pi) ** 0.5 * np.exp(-(z**2) / 2) - np.pi**-0.5
        return np.sum(scale * terms, axis=-1)

    def design(self, y: np.ndarray) -> np.ndarray:
        return stats.rankdata(y, axis=0)

    def is_worse_than_a_constant(self, predicted: np.ndarray, y: np.ndarray) -> bool:
        # The worst few rows are capped: a wild input may rightly be given up on.
        errors = (y - predicted) ** 2
        capped = errors.clip(max=np.quantile(errors, 0.98, method="lower"))
        return bool(capped.mean() > 1.25 * max(np.mean(y.astype(float) ** 2), 1.0))

    def restore(self, standard: np.ndarray) -> np.ndarray:
        """Of values or quantiles, of shape (..., rows, targets)."""
        return self.scaling.restore(standard)

    def restore_draws(self, standard: np.ndarray) -> np.ndarray:
        """Of an export's, which may be as wild as a horseshoe prior makes them."""
        return self.scaling.restore(standard)

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        """What each row's log density loses on the way to the user's units."""
        return np.full(len(y), np.log(self.scaling.unit).sum())

    def expected(self, *functions: np.ndarray) -> np.ndarray:
        """Given the network's locations, and the variances around them."""
        return self.restore(functions[0])

    def expected_labels(self) -> tuple[str, list[str]]:
        return "Average", self.names

    def mean(self, predictive: Mixture) -> np.ndarray:
        return self.expected(predictive.location, predictive.scale**2).mean(axis=0)

    def moments(self, predictive: Mixture) -> np.ndarray:
        """The mean, and the epistemic and aleatoric stds: shape (rows, 3, targets)."""
        variances = [predictive.epistemic_variance, predictive.aleatoric_variance]
        return np.stack([self.mean(predictive), *self.scaling.unit * np.sqrt(variances)], axis=1)

    def quantiles(self, predictive: Mixture, levels: Iterable[float]) -> np.ndarray:
        """Shape (rows, targets, levels)."""
        return np.stack([self.restore(predictive.quantile(level)) for level in levels], axis=-1)

    def log_density(self, predictive: Mixture, y: np.ndarray) -> np.ndarray:
        return predictive.log_density(y) - self.log_stretch(y)

    def prediction_table(self, predictive: Mixture, coverage: float) -> pd.DataFrame:
        ends = self.quantiles(predictive, [(1 - coverage) / 2, (1 + coverage) / 2])
        values = np.dstack([self.mean(predictive), ends]).reshape(len(ends), -1)
        parts = ["prediction", "lower", "upper"]
        names = [f"{name}_{part}" for name in self.names for part in parts]
        return pd.DataFrame(values, columns=names if self.names[1:] else parts)

    def forecast(self, blocks: Iterable[tuple[slice, Any]], y: np.ndarray) -> NumberForecast:
        def arrays(rows: slice, predictive: Mixture) -> tuple[np.ndarray, ...]:
            mean, epistemic, aleatoric = self.moments(predictive).swapaxes(0, 1)
            return (
                self.restore(y[rows]),
                mean,
                np.hypot(epistemic, aleatoric),
                self.log_density(predictive, y[rows]),
                self.quantiles(predictive, INTERVAL_LEVELS),
                predictive.below(y[rows]),
            )

        parts = zip(*(arrays(*block) for block in blocks), strict=True)
        return NumberForecast(self.names, *map(np.concatenate, parts))

    def translate(self, export: Export, y: np.ndarray) -> None:
        mean, noise_scale = MEAN + self.site_suffix, NOISE_SCALE + self.site_suffix
        export.dims |= dict.fromkeys((mean, noise_scale), export.dims[MEAN])
        for group, arrays in export.groups.items():
            if group == "log_likelihood":
                arrays[TARGET] = arrays[TARGET] - self.log_stretch(y)
            elif TARGET in arrays:
                arrays[TARGET] = self.restore_draws(arrays[TARGET])
            elif MEAN in arrays:
                arrays[mean] = self.scaling.restore(arrays.pop(MEAN))
                arrays[noise_scale] = self.scaling.unit * arrays.pop(NOISE_SCALE)
            if "noise" in arrays:
                arrays["noise"] = self.scaling.unit * arrays["noise"]
