"""From a fit's draws of a location and a scale to a Student-t predictive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize, stats

from ppl_shrinkage.estimators.targets.base import Calibration, Draws, LeftOut
from ppl_shrinkage.estimators.targets.student_t import StudentTMixture, variance_per_squared_scale

# The search is over log(df - 2) and the logs of the three factors. Weak normal priors on them
# matter only where there are a few dozen rows.
_PRIOR_MEAN = np.array([2.0, 0.0, 0.0, -2.0])
_PRIOR_STD = np.array([1.5, 2.0, 1.0, 2.0])
_BOUNDS = [(0.0, 5.0), (-12.0, 12.0), (-12.0, 12.0), (-12.0, 12.0)]
_CAUTION = 0.6
#: Of a member's variance, averaging is trusted to remove no more than this share.
MOST_LUCK = 0.6
_NEARLY_EVERY_ROW = 0.9
#: From the predictive of a hidden number to that of the target, such as a count.
Outcome = Callable[[StudentTMixture], Any]


class Moments(NamedTuple):
    """What an ensemble says of each row and target, before calibration."""

    mean: np.ndarray
    noise_variance: np.ndarray
    #: The variance of a member's mean over its draws of the weights.
    weight_variance: np.ndarray
    #: The variance of the members' means.
    disagreement: np.ndarray

    @classmethod
    def of(cls, draws: Draws) -> "Moments":
        mean, noise_scale = draws
        means, weight_variances = mean.mean(axis=1), mean.var(axis=1)
        # The geometric mean keeps one member's wild guess from widening the interval.
        noise_variance = np.exp(np.log(np.mean(noise_scale**2, axis=1)).mean(axis=0))
        return cls(means.mean(0), noise_variance, weight_variances.mean(0), means.var(0))


@dataclass(frozen=True)
class EveryDraw(Calibration):
    """The posterior predictive itself: one component for each draw."""

    df: float

    def predictive(self, draws: Draws) -> StudentTMixture:
        location, scale = (values.reshape(-1, *values.shape[2:]) for values in draws)
        dfs = np.full(location.shape[-1], self.df)
        noise_variance = np.mean(scale**2, axis=0) * variance_per_squared_scale(dfs)
        return StudentTMixture(location, scale, dfs, location.var(axis=0), noise_variance)

    def functions(self, draws: Draws, usual: Draws) -> Draws:
        return draws[0], draws[1] ** 2


@dataclass(frozen=True)
class VarianceCalibration(Calibration):
    """One Student-t for each row and target, centred on the mean. Each field has shape (targets,).

    Its aleatoric variance is noise_factor × noise_variance + floor, and its epistemic variance
    is weight_factor × weight_variance + disagreement.
    """

    df: np.ndarray
    noise_factor: np.ndarray
    weight_factor: np.ndarray
    floor: np.ndarray

    @classmethod
    def fit(
        cls,
        left_out: LeftOut,
        gaussian: bool = False,
        least: Any = 0.0,
        outcome: Outcome | None = None,
    ) -> Self:
        """Maximise single members' weighted density.

        `gaussian` holds df at infinity, and `least` is the lowest floor.
        """
        floors = enumerate(np.broadcast_to(least, left_out.y.shape[1]))
        by_target = [_fit_target(left_out, i, gaussian, own, outcome) for i, own in floors]
        return cls(*np.hstack(by_target))

    def luck(self, left_out: LeftOut) -> np.ndarray:
        """The share of a member's variance that averaging removes, for each target."""
        single = self.around(Moments(*left_out.summary))
        shares = left_out.luck / (single.aleatoric_variance + single.epistemic_variance)
        return left_out.mean(shares.clip(max=MOST_LUCK))

    def for_the_mean(self, left_out: LeftOut, least: Any = 0.0) -> "VarianceCalibration":
        """Narrowed to suit the members' mean.

        Their luck is taken out once because `disagreement` puts it back row by row, and again, with
        some caution, because averaging removes it. A row's share is capped lower than in a trial: a
        row that every member would miss looks lucky, and would narrow all the others.
        """
        kept = 1 - np.minimum((1 + _CAUTION) * self.luck(left_out), MOST_LUCK)
        factors = kept * self.noise_factor, kept * self.weight_factor
        return VarianceCalibration(self.df, *factors, least + kept * (self.floor - least))

    def predictive(self, draws: Draws) -> StudentTMixture:
        return self.around(Moments.of(draws))

    def functions(self, draws: Draws, usual: Draws) -> Draws:
        # It rescales the spread within a member, and not that between members.
        centres = usual[0].mean(axis=1, keepdims=True)
        location = centres + np.sqrt(self.weight_factor) * (draws[0] - centres)
        return location, np.broadcast_to(self.predictive(usual).aleatoric_variance, location.shape)

    def around(self, moments: Moments) -> StudentTMixture:
        aleatoric = self.noise_factor * moments.noise_variance + self.floor
        epistemic = self.weight_factor * moments.weight_variance + moments.disagreement
        scale = np.sqrt((aleatoric + epistemic) / variance_per_squared_scale(self.df))
        return StudentTMixture(moments.mean[None], scale[None], self.df, epistemic, aleatoric)


def rounding_variances(left_out: LeftOut) -> np.ndarray:
    return np.array(list(map(_rounding_variance, left_out.y.T, left_out.summary[0].T)))


def _rounding_variance(y: np.ndarray, predicted: np.ndarray) -> float:
    """What rounding a target to its steps adds. Without it, spikes on the steps would pay.

    Where the fit tells nearly every row's step, the steps are exact levels, and nothing is added.
    """
    step = float(min(np.diff(np.unique(y)), default=0))
    is_told = np.abs(y - predicted) <= step / 2
    return 0.0 if is_told.mean() >= _NEARLY_EVERY_ROW else step**2 / 12


def _fit_target(
    left_out: LeftOut, target: int, gaussian: bool, least: float, outcome: Outcome | None
) -> np.ndarray:
    moments = Moments(*(own[:, [target]] for own in left_out.summary))
    y = left_out.y[:, [target]]
    # Centring the priors on the overall miss, where that shows, leaves them only the shape.
    ratios = (y - moments.mean) ** 2 / (moments.noise_variance + moments.weight_variance)
    miss = 1.0 if outcome else max(np.median(ratios) / stats.chi2.median(1), 1e-6)
    units = np.array([1, miss, miss, miss * np.median(moments.noise_variance)])

    def parameters(point: np.ndarray) -> np.ndarray:
        return (np.exp(point) * units + [np.inf if gaussian else 2, 0, 0, least])[:, None]

    def cost(point: np.ndarray) -> float:
        latent = VarianceCalibration(*parameters(point)).around(moments)
        log_density = (outcome(latent) if outcome else latent).log_density(y)
        penalty = 0.5 * np.sum(((point - _PRIOR_MEAN) / _PRIOR_STD) ** 2)
        return penalty / len(y) - left_out.mean(log_density)

    lowest, highest = np.transpose(_BOUNDS)
    highest[2] = np.clip(np.log(left_out.most_weight_factor / miss), lowest[2], highest[2])
    bounds = optimize.Bounds(lowest, highest)
    return parameters(optimize.minimize(cost, _PRIOR_MEAN, bounds=bounds).x)
