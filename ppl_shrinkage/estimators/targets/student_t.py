"""The predictive distribution of a number, in standardised units, and its calibration."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special, stats
from scipy.optimize.elementwise import find_root

from ppl_shrinkage.estimators.targets.base import Calibration, Draws, LeftOut

_AS_GOOD_AS_GAUSSIAN = 1e9
# A density, unlike a draw, must be Gaussian far out in the tails too.
_FINITE_DF = 1e100
# The search is over log(df - 2) and the logs of the three factors. Weak normal priors on them
# matter only where there are a few dozen rows.
_PRIOR_MEAN = np.array([2.0, 0.0, 0.0, -2.0])
_PRIOR_STD = np.array([1.5, 2.0, 1.0, 2.0])
_BOUNDS = [(0.0, 5.0), (-12.0, 12.0), (-12.0, 12.0), (-12.0, 12.0)]
_CAUTION, _MOST_LUCK_IN_A_ROW = 0.6, 3.0
#: Of a member's variance, averaging is trusted to remove no more than this share.
MOST_LUCK = 0.6
_NEARLY_EVERY_ROW = 0.9


@dataclass(frozen=True)
class Mixture:
    """An equal mixture of Student-t components; with infinite `df`, of Gaussians.

    `location` and `scale` have shape (components, rows, targets), `df` has shape (targets,), and
    the two variances, which add up to the mixture's, have shape (rows, targets).
    """

    location: np.ndarray
    scale: np.ndarray
    df: np.ndarray
    epistemic_variance: np.ndarray
    aleatoric_variance: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.location.mean(axis=0)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (draws, rows, targets)."""
        component = rng.integers(len(self.location), size=draws)
        shape = (draws, *self.location.shape[1:])
        noise = rng.standard_t(np.minimum(self.df, _AS_GOOD_AS_GAUSSIAN), shape)
        return self.location[component] + self.scale[component] * noise

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Of all of a row's targets together: shape (rows,)."""
        # A fit calls this thousands of times, and SciPy's checks would take most of its time.
        squares, df = ((y - self.location) / self.scale) ** 2, np.minimum(self.df, _FINITE_DF)
        constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df))
        by_target = constant - (df + 1) / 2 * np.log1p(squares / df) - np.log(self.scale)
        return np.logaddexp.reduce(by_target.sum(axis=-1)) - np.log(len(by_target))

    def below(self, y: np.ndarray) -> np.ndarray:
        """The distribution function of each target: shape (rows, targets)."""
        return stats.t.cdf(y, self.df, self.location, self.scale).mean(axis=0)

    def quantile(self, probability: float) -> np.ndarray:
        """Of each target: shape (rows, targets)."""
        by_component = self.location + self.scale * stats.t.ppf(probability, self.df)
        if len(by_component) == 1:
            return by_component[0]

        def excess(value: np.ndarray, row: np.ndarray, target: np.ndarray) -> np.ndarray:
            standard = (value - self.location[:, row, target]) / self.scale[:, row, target]
            gaussian = np.isinf(self.df).all()
            below = special.ndtr(standard) if gaussian else special.stdtr(self.df[target], standard)
            return below.mean(axis=0) - probability

        # The mixture's quantile lies between its components'; the margin allows for rounding.
        margin = 1e-3 * self.scale.max(axis=0)
        bracket = (by_component.min(axis=0) - margin, by_component.max(axis=0) + margin)
        cells = tuple(np.indices(margin.shape))
        return find_root(excess, bracket, args=cells, tolerances={"xrtol": 1e-9}).x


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

    def predictive(self, draws: Draws) -> Mixture:
        location, scale = (values.reshape(-1, *values.shape[2:]) for values in draws)
        dfs = np.full(location.shape[-1], self.df)
        noise_variance = np.mean(scale**2, axis=0) * _variance_per_squared_scale(dfs)
        return Mixture(location, scale, dfs, location.var(axis=0), noise_variance)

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
    def fit(cls, left_out: LeftOut, gaussian: bool = False) -> Self:
        """Maximise single members' weighted density. `gaussian` holds df at infinity."""
        summary, y, weights, _ = left_out
        by_target = [
            _fit_target(Moments(*(m[:, [i]] for m in summary)), y[:, [i]], weights, gaussian, least)
            for i, least in enumerate(_rounding_variances(left_out))
        ]
        return cls(*np.hstack(by_target))

    def luck(self, left_out: LeftOut, most: float = _MOST_LUCK_IN_A_ROW) -> np.ndarray:
        """The share of a member's variance that averaging removes, for each target."""
        single = self.around(Moments(*left_out.summary))
        shares = left_out.luck / (single.aleatoric_variance + single.epistemic_variance)
        return left_out.mean(shares.clip(max=most))

    def for_the_mean(self, left_out: LeftOut) -> "VarianceCalibration":
        """Narrowed to suit the members' mean.

        Their luck is taken out once because `disagreement` puts it back row by row, and again, with
        some caution, because averaging removes it. A row's share is capped lower than in a trial: a
        row that every member would miss looks lucky, and would narrow all the others.
        """
        kept = 1 - np.minimum((1 + _CAUTION) * self.luck(left_out, MOST_LUCK), MOST_LUCK)
        rounding = _rounding_variances(left_out)
        factors = kept * self.noise_factor, kept * self.weight_factor
        return VarianceCalibration(self.df, *factors, rounding + kept * (self.floor - rounding))

    def predictive(self, draws: Draws) -> Mixture:
        return self.around(Moments.of(draws))

    def functions(self, draws: Draws, usual: Draws) -> Draws:
        # It rescales the spread within a member, and not that between members.
        centres = usual[0].mean(axis=1, keepdims=True)
        location = centres + np.sqrt(self.weight_factor) * (draws[0] - centres)
        return location, np.broadcast_to(self.predictive(usual).aleatoric_variance, location.shape)

    def around(self, moments: Moments) -> Mixture:
        aleatoric = self.noise_factor * moments.noise_variance + self.floor
        epistemic = self.weight_factor * moments.weight_variance + moments.disagreement
        scale = np.sqrt((aleatoric + epistemic) / _variance_per_squared_scale(self.df))
        return Mixture(moments.mean[None], scale[None], self.df, epistemic, aleatoric)


def _rounding_variances(left_out: LeftOut) -> np.ndarray:
    return np.array(list(map(_rounding_variance, left_out.y.T, left_out.summary[0].T)))


def _rounding_variance(y: np.ndarray, predicted: np.ndarray) -> float:
    """What rounding a target to its steps adds. Without it, spikes on the steps would pay.

    Where the fit tells nearly every row's step, the steps are exact levels, and nothing is added.
    """
    step = float(min(np.diff(np.unique(y)), default=0))
    is_told = np.abs(y - predicted) <= step / 2
    return 0.0 if is_told.mean() >= _NEARLY_EVERY_ROW else step**2 / 12


def _fit_target(
    moments: Moments, y: np.ndarray, weights: np.ndarray, gaussian: bool, rounding: float
) -> np.ndarray:
    # Centring the priors on the overall miss leaves them to speak of shape alone.
    ratios = (y - moments.mean) ** 2 / (moments.noise_variance + moments.weight_variance)
    miss = max(np.median(ratios) / stats.chi2.median(1), 1e-6)
    units = np.array([1, miss, miss, miss * np.median(moments.noise_variance)])

    def parameters(point: np.ndarray) -> np.ndarray:
        return (np.exp(point) * units + [np.inf if gaussian else 2, 0, 0, rounding])[:, None]

    def cost(point: np.ndarray) -> float:
        log_density = VarianceCalibration(*parameters(point)).around(moments).log_density(y)
        penalty = 0.5 * np.sum(((point - _PRIOR_MEAN) / _PRIOR_STD) ** 2)
        return penalty / len(y) - np.average(log_density, weights=weights)

    return parameters(optimize.minimize(cost, _PRIOR_MEAN, bounds=_BOUNDS).x)


def _variance_per_squared_scale(df: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 1 + 2 / np.maximum(df - 2, 0)
