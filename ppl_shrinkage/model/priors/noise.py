"""Multiplicative noise ξ: its draws, its moments, and the prior on w = ξ w̃ that it implies."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ppl_shrinkage.model.priors.hyperpriors import ScalePrior
from ppl_shrinkage.runtime.randomness import RandomStream, Shape
from ppl_shrinkage.support.arrays import (
    namespace,
)
from ppl_shrinkage.support.checks import check_instance, check_positive, is_number
from ppl_shrinkage.support.lazy import Array, dist, integrate, stats

# A `RandomStream`'s normals lie inside this grid's ends.
_NORMAL_GRID = np.linspace(-6, 6, 2049)


class Noise(ScalePrior, ABC):
    """Base class of the noises that `Dropout` takes.

    A subclass gives `distribution` and `moment`, and `marginal_density` if it is to be plotted.
    Moments that do not exist are `inf`.
    """

    quantity: ClassVar[str] = "noise"

    @abstractmethod
    def moment(self, power: int) -> float:
        """E[ξ ** power], for the powers 1, 2, -2 and -4."""

    @property
    def tail_index(self) -> float:
        """The least p for which E[|ξ| ** p] is infinite."""
        return math.inf if math.isfinite(self.moment(2)) else 2.0

    @property
    def mean(self) -> float:
        """E[ξ]."""
        return self.moment(1)

    @property
    def variance(self) -> float:
        """Var[ξ], which drives the Jensen gap of the expanded parametrization."""
        return self._variance_of(1)

    @property
    def precision_variance(self) -> float:
        """Var[ξ⁻²], which drives the Jensen gap of the hierarchical parametrization."""
        return self._variance_of(-2)

    def marginal_density(self, weight: ArrayLike, base_std: float = 1.0) -> np.ndarray:
        """The prior density of a weight, with ξ integrated out and w̃ ~ N(0, base_std²)."""
        check_positive("base_std", base_std)
        return self._standard_marginal(np.asarray(weight, float) / base_std) / base_std

    def to_scale(self, value: Array) -> Array:
        return value

    def draw(self, stream: RandomStream, shape: Shape) -> Array:
        """For the engine: values of the sample site."""
        return self.distribution().sample(stream.key(), shape).astype(float)

    def _standard_marginal(self, weight: np.ndarray) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} does not define marginal_density.")

    def _variance_of(self, power: int) -> float:
        square = self.moment(2 * power)
        return max(square - self.moment(power) ** 2, 0.0) if math.isfinite(square) else math.inf


@dataclass(frozen=True)
class BernoulliNoise(Noise):
    """Ordinary dropout: ξ is 0 with probability `rate`, else 1. The prior is spike and slab.

    With `rescale`, survivors are divided by 1 - rate. `marginal_density` is the slab alone: the
    spike is a mass of `rate` at 0.
    """

    rate: float
    rescale: bool = False

    def __post_init__(self) -> None:
        check_rate(self.rate)
        check_instance("rescale", self.rescale, bool, "True or False")

    @property
    def _kept_value(self) -> float:
        return 1 / (1 - self.rate) if self.rescale else 1.0

    def distribution(self) -> dist.Distribution:
        return dist.Bernoulli(probs=1.0 - self.rate)

    def to_scale(self, value: Array) -> Array:
        return value * self._kept_value

    def moment(self, power: int) -> float:
        if power < 0 and self.rate > 0:
            return math.inf
        return (1 - self.rate) * self._kept_value**power

    def draw(self, stream: RandomStream, shape: Shape) -> Array:
        return (stream.uniform(shape) > self.rate).astype(float)

    def _standard_marginal(self, weight: np.ndarray) -> np.ndarray:
        return (1 - self.rate) * stats.norm.pdf(weight, scale=self._kept_value)


@dataclass(frozen=True)
class GaussianNoise(Noise):
    """Gaussian dropout: ξ ~ N(loc, std²). At loc = 0 the prior is generalised hyperbolic.

    std = √(rate / (1 - rate)) matches the variance of rescaled Bernoulli dropout.
    """

    std: float
    loc: float = 1.0

    def __post_init__(self) -> None:
        check_positive("GaussianNoise's std", self.std)
        if not is_number(self.loc):
            raise ValueError(f"GaussianNoise's loc must be a finite number, not {self.loc!r}.")

    def distribution(self) -> dist.Distribution:
        return dist.Normal(float(self.loc), float(self.std))

    def moment(self, power: int) -> float:
        return math.inf if power < 0 else float(stats.norm.moment(power, self.loc, self.std))

    def draw(self, stream: RandomStream, shape: Shape) -> Array:
        return self.loc + self.std * stream.normal(shape)

    def _standard_marginal(self, weight: np.ndarray) -> np.ndarray:
        return np.vectorize(self._marginal_by_quadrature, otypes=[float])(weight)

    def _marginal_by_quadrature(self, weight: float) -> float:
        if weight == 0 or not math.isfinite(weight):
            return math.inf if weight == 0 else math.exp(-abs(weight))

        def integrand(log_size: float) -> float:
            size = math.exp(log_size)
            squares = [
                ((xi - self.loc) / self.std) ** 2 + (weight / xi) ** 2 for xi in (size, -size)
            ]
            return sum(math.exp(-0.5 * square) for square in squares) / (2 * math.pi * self.std)

        # In log |ξ|, with a break at each of the noise's standard deviations, so none is missed.
        breaks = [abs(self.loc) + k * self.std for k in range(-8, 9)]
        inner = np.log([size for size in breaks if size > 0])
        ends = (min(math.log(abs(weight)), inner[0]) - 4, math.log(3 * breaks[-1] + abs(weight)))
        return integrate.quad(integrand, *ends, points=inner, limit=200)[0]


@dataclass(frozen=True)
class RayleighNoise(Noise):
    """Rayleigh ξ, with E[ξ²] = 2 scale². The prior is Laplace."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_positive("RayleighNoise's scale", self.scale)

    def distribution(self) -> dist.Distribution:
        return dist.Weibull(math.sqrt(2) * self.scale, 2.0)

    def moment(self, power: int) -> float:
        if power <= -2:
            return math.inf
        return (math.sqrt(2) * self.scale) ** power * math.gamma(1 + power / 2)

    def draw(self, stream: RandomStream, shape: Shape) -> Array:
        xp = namespace(uniform := stream.uniform(shape))
        return self.scale * xp.sqrt(-2 * xp.log(uniform))

    def _standard_marginal(self, weight: np.ndarray) -> np.ndarray:
        return stats.laplace.pdf(weight, scale=self.scale)


@dataclass(frozen=True)
class InverseNakagamiNoise(Noise):
    """ξ² ~ InverseGamma(concentration, rate). The prior is Student-t.

    It is the one noise here whose hierarchical objective and Jensen gap are finite.
    """

    concentration: float = 3.0
    rate: float = 3.0

    def __post_init__(self) -> None:
        check_positive("InverseNakagamiNoise's concentration", self.concentration)
        check_positive("InverseNakagamiNoise's rate", self.rate)

    @property
    def tail_index(self) -> float:
        return 2.0 * self.concentration

    def distribution(self) -> dist.Distribution:
        precision = dist.Gamma(float(self.concentration), float(self.rate))
        return dist.TransformedDistribution(precision, dist.transforms.PowerTransform(-0.5))

    def moment(self, power: int) -> float:
        if power >= self.tail_index:
            return math.inf
        return self.rate ** (power / 2) * float(special.poch(self.concentration, -power / 2))

    def draw(self, stream: RandomStream, shape: Shape) -> Array:
        # JAX's gamma sampler loops over elements on a CPU, and would take far longer than a step.
        def log_quantile(normal: np.ndarray) -> np.ndarray:
            precision = special.gammaincinv(self.concentration, special.ndtr(-normal)) / self.rate
            return -0.5 * np.log(np.maximum(precision, 1e-70))

        normal = stream.normal(shape)
        return namespace(normal).exp(_interpolate(log_quantile, normal))

    def _standard_marginal(self, weight: np.ndarray) -> np.ndarray:
        scale = math.sqrt(self.rate / self.concentration)
        return stats.t.pdf(weight, 2 * self.concentration, scale=scale)


@dataclass(frozen=True)
class HalfCauchyNoise(Noise):
    """Half-Cauchy ξ, which has not even a mean. The prior is the horseshoe."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_positive("HalfCauchyNoise's scale", self.scale)

    @property
    def tail_index(self) -> float:
        return 1.0

    def distribution(self) -> dist.Distribution:
        return dist.HalfCauchy(float(self.scale))

    def moment(self, power: int) -> float:
        return math.inf

    def draw(self, stream: RandomStream, shape: Shape) -> Array:
        # The reciprocal has the same law, and its pole is where float32 is finest.
        angle = math.pi / 2 * stream.uniform(shape)
        return self.scale / namespace(angle).tan(angle)

    def _standard_marginal(self, weight: np.ndarray) -> np.ndarray:
        # exp(z) E₁(z), by its asymptotic series where exp(z) would overflow.
        z = 0.5 * (weight / self.scale) ** 2
        near, far = np.minimum(z, 500), np.maximum(z, 500)
        series = (1 - (1 - (2 - 6 / far) / far) / far) / far
        scaled_integral = np.where(z < 500, np.exp(near) * special.exp1(near), series)
        return scaled_integral / (math.sqrt(2 * math.pi**3) * self.scale)


def check_rate(rate: float) -> None:
    if not (is_number(rate) and 0 <= rate < 1):
        raise ValueError(
            f"rate is the probability of dropping a unit, so it must be at least 0 and below 1, "
            f"but it is {rate!r}."
        )


def _interpolate(function: Callable[[np.ndarray], np.ndarray], normal: Array) -> Array:
    xp = namespace(normal)
    table = xp.asarray(function(_NORMAL_GRID))
    position = (normal - _NORMAL_GRID[0]) / (_NORMAL_GRID[1] - _NORMAL_GRID[0])
    below = xp.floor(position).astype(int)
    return table[below] + (position - below) * (table[below + 1] - table[below])
