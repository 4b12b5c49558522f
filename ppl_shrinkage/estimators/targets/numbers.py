"""A target that is any number. The network sees it standardised."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from ppl_shrinkage.analysis.export import Export
from ppl_shrinkage.analysis.forecasts import INTERVAL_LEVELS, NumberForecast
from ppl_shrinkage.estimators.targets.base import (
    Blocks,
    Calibration,
    Draws,
    LeftOut,
    Summary,
    Target,
    in_order,
)
from ppl_shrinkage.estimators.targets.student_t import StudentTMixture
from ppl_shrinkage.estimators.targets.variances import (
    MOST_LUCK,
    EveryDraw,
    Moments,
    VarianceCalibration,
    rounding_variances,
)
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.model.likelihoods.location_scale import FixedNoise
from ppl_shrinkage.model.likelihoods.numbers import MEAN, NOISE_SCALE
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.kinds import Kind
from ppl_shrinkage.tables.parser import Parser
from ppl_shrinkage.tables.reading import Origin, Reading
from ppl_shrinkage.tables.scaling import Standardiser

_ORIGIN = Origin("y", remedy="Correct it; to predict classes, use ShrinkageClassifier.")
_NATS_FOR_THE_IMPOSSIBLE = 7.0
_MOST_LUCK_IN_A_ROW = 3.0


def read_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Float64 of shape (rows, targets)."""
    parser = Parser(_ORIGIN, Reading())
    parsed = parser.parse(parser.cells(frame), dict.fromkeys(frame.columns, Kind.NUMBER))
    for _, column in parsed.values():
        cells.refuse_missing(column, "y")
    return np.column_stack([column.to_numpy(float) for _, column in parsed.values()])


def with_noise_times(likelihood: Any, factors: np.ndarray) -> Any:
    """Only a `FixedNoise` has units."""
    if not isinstance(likelihood.noise, FixedNoise):
        return likelihood
    scales = likelihood.noise.per_target(len(factors)) * factors
    return replace(likelihood, noise=FixedNoise(tuple(scales) if len(scales) > 1 else scales[0]))


@dataclass(frozen=True)
class NumberTarget(Target):
    likelihood: Any
    scaling: Standardiser
    #: Whether the default chose it, so that a value that it cannot produce is no fault of the user.
    is_chosen: bool = field(default=False, kw_only=True)
    #: Whether a calibration may give the predictive heavy tails.
    has_heavy_tails: ClassVar[bool] = True
    #: Whether the likelihood's location and scale are those of a number that the target hides.
    is_latent: ClassVar[bool] = False
    #: The sites in the target's units.
    location_sites: ClassVar[tuple[str, ...]] = (MEAN,)
    scale_sites: ClassVar[tuple[str, ...]] = (NOISE_SCALE, "noise")

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, numbers: np.ndarray, weights: np.ndarray
    ) -> Self:
        """`likelihood` and `numbers` are in the user's units."""
        scaling = Standardiser.of(numbers, weights)
        return cls(names, with_noise_times(likelihood, 1 / scaling.unit), scaling)

    def chosen(self, numbers: np.ndarray) -> Self:
        return replace(self, is_chosen=True)

    @classmethod
    def impossible(cls, likelihood: Any, numbers: np.ndarray) -> tuple[np.ndarray, str]:
        """Which of them it cannot produce, and the remedy."""
        return np.zeros(numbers.shape, bool), ""

    @classmethod
    def refuse_impossible(cls, likelihood: Any, frame: pd.DataFrame, numbers: np.ndarray) -> None:
        is_impossible, remedy = cls.impossible(likelihood, numbers)
        for (_, column), is_bad in zip(frame.items(), is_impossible.T, strict=True):
            cells.refuse(column, "y", is_bad, "{!r}", remedy)

    def nearest_possible(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def observed(self, frame: pd.DataFrame) -> np.ndarray:
        numbers = read_numbers(frame)
        if not self.is_chosen:
            self.refuse_impossible(self.users_likelihood, frame, numbers)
        return numbers

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        """Unlike inputs, never clipped or zeroed: a far target must get its low density."""
        return (numbers - self.scaling.center) / self.scaling.unit

    def for_training(self, numbers: np.ndarray) -> np.ndarray:
        return self.scaling.apply(numbers)

    @property
    def users_likelihood(self) -> Any:
        return with_noise_times(self.likelihood, self.scaling.unit)

    def uncalibrated(self) -> Calibration:
        return EveryDraw(np.inf if self.is_latent else self.likelihood.degrees_of_freedom)

    @property
    def can_be_calibrated(self) -> bool:
        return not isinstance(self.likelihood.noise, FixedNoise)

    def summarise(self, draws: Draws) -> Summary:
        return Moments.of(draws)

    def least_variance(self, left_out: LeftOut) -> Any:
        return rounding_variances(left_out)

    def calibrate(self, left_out: LeftOut) -> Calibration:
        if not self.can_be_calibrated:
            return self.uncalibrated()
        return self._for_one_member(left_out).for_the_mean(left_out, self.least_variance(left_out))

    def left_out_predictive(self, left_out: LeftOut) -> Any:
        """Of single members, calibrated."""
        return self.outcome(self._for_one_member(left_out).around(Moments(*left_out.summary)))

    def trial_cost(self, left_out: LeftOut) -> float:
        """The log RMSE less the log-likelihood."""
        single, moments = self._for_one_member(left_out), Moments(*left_out.summary)
        luckier = moments._replace(disagreement=moments.disagreement + left_out.luck)
        found, wider = (self.outcome(single.around(own)) for own in (moments, luckier))
        return cost_of(found, left_out, wider.epistemic_variance - found.epistemic_variance)

    def _for_one_member(self, left_out: LeftOut) -> VarianceCalibration:
        least, outcome = self.least_variance(left_out), self.outcome if self.is_latent else None
        return VarianceCalibration.fit(left_out, not self.has_heavy_tails, least, outcome)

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

    def restore(self, y: np.ndarray) -> np.ndarray:
        return self.scaling.restore(y)

    def restore_draws(self, standard: np.ndarray) -> np.ndarray:
        """Of an export's, which may be as wild as a horseshoe prior makes them."""
        return self.restore(standard)

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        """What each row's log density loses on the way to the user's units."""
        return np.full(len(y), np.log(self.scaling.unit).sum())

    def expected(self, *functions: np.ndarray) -> np.ndarray:
        """Given the network's locations, and the variances around them."""
        return self.restore(functions[0])

    def expected_labels(self) -> tuple[str, list[str]]:
        return "Average", self.names

    def mean(self, predictive: StudentTMixture) -> np.ndarray:
        return self.restore(predictive.mean)

    def explained(self, predictive: StudentTMixture) -> np.ndarray:
        return self.mean(predictive)

    def moments(self, predictive: StudentTMixture) -> np.ndarray:
        """The mean, and the epistemic and aleatoric stds: shape (rows, 3, targets)."""
        variances = [predictive.epistemic_variance, predictive.aleatoric_variance]
        return np.stack([self.mean(predictive), *self.scaling.unit * np.sqrt(variances)], axis=1)

    def quantiles(self, predictive: StudentTMixture, levels: Iterable[float]) -> np.ndarray:
        """Shape (rows, targets, levels)."""
        return np.stack([self.restore(predictive.quantile(level)) for level in levels], axis=-1)

    def log_density(self, predictive: StudentTMixture, observed: np.ndarray) -> np.ndarray:
        """An impossible value scores as the nearest possible one, less a growing penalty."""
        nearest = self.nearest_possible(observed)
        y, distances = self.encode(nearest), np.abs(observed - nearest)
        penalties = np.where(distances > 0, _NATS_FOR_THE_IMPOSSIBLE + np.log1p(distances), 0)
        return predictive.log_density(y) - self.log_stretch(y) - penalties.sum(axis=1)

    def prediction_table(self, predictive: StudentTMixture, coverage: float) -> pd.DataFrame:
        ends = self.quantiles(predictive, [(1 - coverage) / 2, (1 + coverage) / 2])
        values = np.dstack([self.mean(predictive), ends]).reshape(len(ends), -1)
        parts = ["prediction", "lower", "upper"]
        names = [f"{name}_{part}" for name in self.names for part in parts]
        return pd.DataFrame(values, columns=names if self.names[1:] else parts)

    def forecast(self, blocks: Blocks, observed: np.ndarray) -> NumberForecast:
        def arrays(rows: np.ndarray, predictive: StudentTMixture) -> tuple[np.ndarray, ...]:
            mean, epistemic, aleatoric = self.moments(predictive).swapaxes(0, 1)
            return (
                mean,
                np.hypot(epistemic, aleatoric),
                self.log_density(predictive, observed[rows]),
                self.quantiles(predictive, INTERVAL_LEVELS),
                predictive.below(self.encode(self.nearest_possible(observed[rows]))),
            )

        return NumberForecast(self.names, observed, *in_order(blocks, arrays))

    def translate(self, export: Export, y: np.ndarray) -> None:
        for group, arrays in export.groups.items():
            if group == "log_likelihood":
                arrays[TARGET] = arrays[TARGET] - self.log_stretch(y)
            elif TARGET in arrays:
                arrays[TARGET] = self.restore_draws(arrays[TARGET])
            for name in arrays.keys() & self.location_sites:
                arrays[name] = self.scaling.restore(arrays[name])
            for name in arrays.keys() & self.scale_sites:
                arrays[name] = self.scaling.unit * arrays[name]


def cost_of(single: Any, left_out: LeftOut, luck: np.ndarray) -> float:
    """`Target.trial_cost`, from single members' predictive and the luck in its mean."""
    squared_error = left_out.mean((left_out.y - single.mean) ** 2) + 1e-30
    shares = luck / (single.aleatoric_variance + single.epistemic_variance + 1e-30)
    lucky = [
        left_out.mean(luck) / squared_error,
        left_out.mean(shares.clip(max=_MOST_LUCK_IN_A_ROW)),
    ]
    averaging = np.log1p(-np.minimum(lucky, MOST_LUCK)).sum()
    log_density = left_out.mean(single.log_density(left_out.y))
    return 0.5 * (np.log(squared_error).sum() + averaging) - log_density
