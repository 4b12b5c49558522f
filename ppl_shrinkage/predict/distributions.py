"""Predictive distributions, in the units that the network sees.

Those of numbers have `mean`, `epistemic_variance`, `aleatoric_variance`, `sample`, `log_density`,
`at_most` (the distribution function), `pit` (the probability integral transform) and `quantiles`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from ppl_shrinkage.model.likelihoods.clipping import clipped_moments
from ppl_shrinkage.support.arrays import log_softmax

#: Float32 holds every whole number up to here.
LARGEST_COUNT = 2**24
_AS_GOOD_AS_GAUSSIAN = 1e9
# A density, unlike a draw, must be Gaussian far out in the tails too.
_FINITE_DF = 1e100
_LEAST_MEAN, _CONCENTRATIONS = 1e-12, (1e-6, 1e9)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# A Newton step this short, in units of the narrowest component, leaves an error of its square.
_LAST_STEP, _MOST_STEPS = 1e-5, 200
# Gauss-Hermite quadrature of a standard normal: the nodes, and then their weights.
_QUADRATURE = np.array([[-(3**0.5), 0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]])


@dataclass(frozen=True)
class StudentTMixture:
    """A mixture of Student-t components; with infinite `df`, of Gaussians.

    `location` and `scale` have shape (components, rows, targets), `df` has shape (targets,), and
    the two variances, which add up to the mixture's, have shape (rows, targets).
    """

    location: np.ndarray
    scale: np.ndarray
    df: np.ndarray
    epistemic_variance: np.ndarray
    aleatoric_variance: np.ndarray
    #: They broadcast to shape (components, rows, 1), or are None if they are equal.
    weights: np.ndarray | None = None
    #: The part of the epistemic variance, and of each component's, that is due to a far row.
    distance_variance: Any = 0.0

    @classmethod
    def gaussian(cls, location: np.ndarray, variance: Any) -> Self:
        """One Gaussian for each entry of `location`, whose variance is all noise."""
        variance = np.broadcast_to(variance, location.shape)
        df = np.full(location.shape[-1], np.inf)
        return cls(location[None], np.sqrt(variance)[None], df, 0 * variance, variance)

    @property
    def mean(self) -> np.ndarray:
        return self.average(self.location)

    @property
    def epistemic_variance_within(self) -> np.ndarray:
        """The part of the epistemic variance that a calibration has put inside the components."""
        between = self.average((self.location - self.mean) ** 2)
        return np.maximum(self.epistemic_variance - between, 0)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Average over the components, which lie along the first axis."""
        if self.weights is None:
            return ordered_mean(values)
        return ordered_sum(self.weights * values)

    def log_average(self, logs: np.ndarray) -> np.ndarray:
        """Return the log of the average of exp(logs), which has shape (components, rows)."""
        if self.weights is None:
            return np.logaddexp.reduce(logs) - np.log(len(logs))
        return np.logaddexp.reduce(logs + np.log(self.weights[..., 0] + np.finfo(float).tiny))

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Return shape (draws, rows, targets)."""
        components, rows, targets = self.location.shape
        if self.weights is None:
            chosen = rng.integers(components, size=(draws, 1, 1))
        else:
            chances = rng.uniform(size=(draws, rows, 1))
            chosen = np.zeros(chances.shape, int)
            for below in self.weights.cumsum(axis=0)[:-1]:
                chosen += chances > below
        noise = rng.standard_t(np.minimum(self.df, _AS_GOOD_AS_GAUSSIAN), (draws, rows, targets))
        location, scale = (np.take_along_axis(a, chosen, 0) for a in (self.location, self.scale))
        return location + scale * noise

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Return the log density of all of a row's targets together: shape (rows,)."""
        standard = (y - self.location) / self.scale
        return self.log_average((_log_t(self.df, standard) - np.log(self.scale)).sum(axis=-1))

    def log_above(self, y: np.ndarray) -> np.ndarray:
        """Return the log probability that the one target lies above `y`: shape (rows,)."""
        standard = (self.location - y) / self.scale
        if np.isinf(self.df).all():
            return self.log_average(special.log_ndtr(standard)[..., 0])
        return self.log_average(np.log(_t_cdf(self.df, standard)[..., 0] + np.finfo(float).tiny))

    def at_most(self, y: np.ndarray) -> np.ndarray:
        """Return each target's probability of a value up to `y`: shape (rows, targets)."""
        return self.average(_t_cdf(self.df, (y - self.location) / self.scale))

    def pit(self, y: np.ndarray) -> np.ndarray:
        return self.at_most(y)

    def times(self, factors: np.ndarray) -> Self:
        """Multiply the components by factors that broadcast to the shape of `location`."""
        location = factors * self.location
        squares = ordered_mean(np.broadcast_to(factors**2, location.shape))
        epistemic = ordered_variance(location) + squares * self.epistemic_variance_within
        return replace(
            self,
            location=location,
            scale=factors * self.scale,
            epistemic_variance=epistemic,
            aleatoric_variance=squares * self.aleatoric_variance,
        )

    def without_tails(self) -> Self:
        """Make each component a Gaussian of the same variance."""
        scale = self.scale * np.sqrt(variance_per_squared_scale(self.df))
        return replace(self, scale=scale, df=np.full_like(self.df, np.inf))

    def with_tails_of(self, df: np.ndarray) -> Self:
        """Split one Gaussian into three, whose variances vary as those within a Student-t do.

        Unlike a Student-t, they have a closed mean when clipped, and a finite one when
        exponentiated. A far row's own variance stays as it is.
        """
        if np.isinf(df).all():
            return self
        nodes, weights = _QUADRATURE.reshape(2, -1, *[1] * (self.scale.ndim - 1))
        factors = np.exp(nodes * np.sqrt(special.polygamma(1, df / 2)))
        changes = factors / np.sum(weights * factors, axis=0) - 1
        scale = np.sqrt(self.scale**2 + changes * (self.scale**2 - self.distance_variance))
        return replace(self, location=self.location + 0 * changes, scale=scale, weights=weights)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return shape (levels, rows, targets)."""
        finite_df, levels = np.minimum(self.df, _AS_GOOD_AS_GAUSSIAN), levels[:, None, None]
        is_gaussian = np.isinf(self.df)
        standard = np.where(is_gaussian, special.ndtri(levels), special.stdtrit(finite_df, levels))
        by_component = self.location[:, None] + self.scale[:, None] * standard
        return by_component[0] if len(by_component) == 1 else self._solve(levels, by_component)

    def _solve(self, levels: np.ndarray, by_component: np.ndarray) -> np.ndarray:
        """Find a mixture's quantiles, which lie between its components', by Newton's method.

        A step that leaves the bracket, or that fails to halve the last, is replaced by bisection.
        """
        weights = 1 / len(self.location) if self.weights is None else self.weights[:, None]
        shape = by_component.shape
        location, scale, weights, df, levels = (
            np.broadcast_to(values, shape).reshape(shape[0], -1)
            for values in (self.location[:, None], self.scale[:, None], weights, self.df, levels)
        )
        by_component = by_component.reshape(shape[0], -1)
        low, high = by_component.min(axis=0), by_component.max(axis=0)
        value, last_step = ordered_sum(weights * by_component).clip(low, high), 2 * (high - low)
        df, levels, tolerance = df[0], levels[0], _LAST_STEP * scale.min(axis=0)
        solved, unsolved = np.empty(len(value)), np.arange(len(value))
        for _ in range(_MOST_STEPS):
            standard = (value - location) / scale
            excess = ordered_sum(weights * _t_cdf(df, standard)) - levels
            slope = ordered_sum(weights / scale * np.exp(_log_t(df, standard)))
            low, high = np.where(excess < 0, value, low), np.where(excess > 0, value, high)
            newton = value - excess / np.maximum(slope, 1e-300)
            is_safe = (low <= newton) & (newton <= high) & (2 * abs(newton - value) <= last_step)
            following = np.where(is_safe, newton, (low + high) / 2)
            value, last_step = following, abs(following - value)
            solved[unsolved] = value
            goes_on = last_step > np.where(is_safe, tolerance, _LAST_STEP * tolerance)
            if not goes_on.any():
                break
            if not goes_on.all():
                location, scale, weights = (a[:, goes_on] for a in (location, scale, weights))
                unsolved, value, last_step, low, high, df, levels, tolerance = (
                    a[goes_on]
                    for a in (unsolved, value, last_step, low, high, df, levels, tolerance)
                )
        return solved.reshape(shape[1:])


@dataclass(frozen=True)
class NegativeBinomialMixture:
    """Poisson counts, at gamma rates with the means and spreads of the components of `rates`."""

    rates: StudentTMixture

    @property
    def mean(self) -> np.ndarray:
        return self.rates.mean.clip(min=0)

    @property
    def epistemic_variance(self) -> np.ndarray:
        return self.rates.epistemic_variance

    @property
    def aleatoric_variance(self) -> np.ndarray:
        return self.rates.aleatoric_variance + self.mean

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.integers(len(self.rates.location), size=draws)
        return rng.negative_binomial(*(values[chosen] for values in self._parameters))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        r, p = self._parameters
        logs = r * np.log(p) + special.xlog1py(y, -p) - np.log(r + y) - special.betaln(r, y + 1)
        return self.rates.log_average(logs[..., 0])

    def pit(self, y: np.ndarray) -> np.ndarray:
        return spread_over_ties(self.at_most(y - 1), self.at_most(y))

    def exposed(self, exposure: np.ndarray) -> Self:
        """Return the counts over so many units of exposure, which has shape (rows, 1)."""
        return type(self)(self.rates.times(exposure))

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Bisect between the bounds that Cantelli's inequality gives the components."""
        r, p = (values[:, None] for values in self._parameters)
        mean, levels = r * (1 - p) / p, levels[:, None, None]
        std, root_odds = np.sqrt(mean / p), np.sqrt(levels / (1 - levels))
        low = np.floor((mean - std / root_odds).min(axis=0).clip(min=0))
        high = np.ceil((mean + std * root_odds).max(axis=0))
        # Past 2**53 a float cannot count in ones, and the search would never close.
        high = np.minimum(high, 2.0**52)
        while np.any(is_open := low < high):
            middle = (low + high) // 2
            is_enough = ordered_mean(special.betainc(r, middle + 1, p)) >= levels
            low = np.where(is_open & ~is_enough, middle + 1, low)
            high = np.where(is_open & is_enough, middle, high)
        return high

    def at_most(self, y: np.ndarray) -> np.ndarray:
        r, p = self._parameters
        return ordered_mean(special.betainc(r, np.maximum(y, 0) + 1, p)) * (y >= 0)

    @cached_property
    def _parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """NumPy's n and p. The concentration n is limited, or p would round to 1."""
        mean = self.rates.location.clip(_LEAST_MEAN, LARGEST_COUNT**2)
        concentration = np.clip((mean / (self.rates.scale + _LEAST_MEAN)) ** 2, *_CONCENTRATIONS)
        concentration = np.minimum(concentration, mean / _LEAST_MEAN)
        return concentration, concentration / (concentration + mean)


@dataclass(frozen=True)
class ClippedMixture:
    """One target, which is a mixture of Gaussians, `latent`, clipped to two bounds."""

    latent: StudentTMixture
    low: float
    high: float

    @property
    def mean(self) -> np.ndarray:
        return self.latent.average(self._by_component[0])

    @property
    def epistemic_variance(self) -> np.ndarray:
        """The mean's slope in the location is the probability between the bounds."""
        latent, (means, _, slopes) = self.latent, self._by_component
        if latent.weights is not None:  # The components are then one calibrated noise's tails.
            return latent.average(slopes) ** 2 * latent.epistemic_variance
        return ordered_variance(means) + ordered_mean(slopes**2) * latent.epistemic_variance_within

    @property
    def aleatoric_variance(self) -> np.ndarray:
        means, variances, _ = self._by_component
        total = self.latent.average(variances + (means - self.mean) ** 2)
        return np.maximum(total - self.epistemic_variance, 0)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self.latent.sample(draws, rng).clip(self.low, self.high)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        z = (y - self.latent.location) / self.latent.scale
        beyond = special.log_ndtr(np.where(y <= self.low, z, -z))[..., 0]
        is_inside = (self.low < y) & (y < self.high)
        return np.where(
            is_inside[:, 0], self.latent.log_density(y), self.latent.log_average(beyond)
        )

    def at_most(self, y: np.ndarray) -> np.ndarray:
        return np.where(y >= self.high, 1, self.latent.at_most(y) * (y >= self.low))

    def pit(self, y: np.ndarray) -> np.ndarray:
        below = self.latent.pit(y)
        return spread_over_ties(
            np.where(y <= self.low, 0, below), np.where(y >= self.high, 1, below)
        )

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self.latent.quantiles(levels).clip(self.low, self.high)

    @cached_property
    def _by_component(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return clipped_moments(self.latent.location, self.latent.scale, self.low, self.high)


NumberDistribution = StudentTMixture | NegativeBinomialMixture | ClippedMixture


@dataclass(frozen=True)
class Categorical:
    #: They have shape (rows, classes).
    log_probabilities: np.ndarray

    @classmethod
    def mixing(cls, logits: np.ndarray) -> Self:
        """Mix components evenly, given their logits in shape (components, rows, classes)."""
        logs = log_softmax(logits)
        largest = logs.max(axis=0)
        return cls(largest + np.log(ordered_mean(np.exp(logs - largest))))

    @property
    def mean(self) -> np.ndarray:
        return np.exp(self.log_probabilities)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Return class numbers, of shape (draws, rows, 1)."""
        below = self.mean.cumsum(axis=1)[:, :-1]
        return np.sum(rng.uniform(size=(draws, len(below), 1)) > below, axis=-1, keepdims=True)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.log_probabilities, y, axis=1)[:, 0]


def ordered_sum(values: np.ndarray) -> np.ndarray:
    """Add along the first axis, in order.

    NumPy's `sum` adds pairwise where that axis is the only one, so a row on its own would round
    otherwise than in a table.
    """
    is_one_number = values.size == len(values)
    return values.cumsum(axis=0)[-1] if is_one_number else np.ascontiguousarray(values).sum(axis=0)


def ordered_mean(values: np.ndarray) -> np.ndarray:
    return ordered_sum(values) / len(values)


def ordered_variance(values: np.ndarray) -> np.ndarray:
    return ordered_mean((values - ordered_mean(values)) ** 2)


def variance_per_squared_scale(df: np.ndarray) -> np.ndarray:
    """Return that of a Student-t, which is infinite up to 2 degrees of freedom."""
    with np.errstate(divide="ignore"):
        return 1 + 2 / np.maximum(df - 2, 0)


def _log_t(df: np.ndarray, standard: np.ndarray) -> np.ndarray:
    df = np.minimum(df, _FINITE_DF)
    constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df))
    return constant - (df + 1) / 2 * np.log1p(standard**2 / df)


def _t_cdf(df: np.ndarray, standard: np.ndarray) -> np.ndarray:
    if np.isinf(df).all():
        return special.ndtr(standard)
    return special.stdtr(np.minimum(df, _AS_GOOD_AS_GAUSSIAN), standard)


def spread_over_ties(under: np.ndarray, at_most: np.ndarray) -> np.ndarray:
    """Spread the rows evenly between the two, so that a right predictive gives uniform values."""
    return under + (at_most - under) * (np.arange(1, len(under) + 1)[:, None] * _GOLDEN_RATIO % 1)
