"""Hyperpriors: what is believed about the prior variance that a group of weights shares."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from ppl_shrinkage.runtime.randomness import RandomStream
from ppl_shrinkage.support.arrays import (
    namespace,
)
from ppl_shrinkage.support.checks import check_positive
from ppl_shrinkage.support.lazy import Array, dist, jax, jnp


class ScalePrior(ABC):
    """The distribution of a group's scale site: a `Hyperprior`, or a `Noise`."""

    #: What the site holds. It ends the site's name.
    quantity: ClassVar[str]

    @abstractmethod
    def distribution(self) -> dist.Distribution:
        """The scalar distribution of `quantity`."""

    @abstractmethod
    def to_scale(self, value: Array) -> Array:
        """The factor on the weights when the sample site has this value."""


class Hyperprior(ScalePrior, ABC):
    """Base class of the priors on a group's scale.

    A subclass gives `distribution` and `m_step`. If its density is on the standard deviation and
    not the variance, it sets `quantity = "std"`. Its log density must be concave in log variance
    for `ARDADD` to find the joint optimum.
    """

    quantity: ClassVar[str] = "variance"
    #: Whether the density is a power of the variance, and so prefers no scale to any other.
    scale_free: ClassVar[bool] = False

    @abstractmethod
    def m_step(self, moment: Array, count: int) -> Array:
        """The variance v that maximises log p(v) - (count log v + moment / v) / 2, elementwise.

        `moment` is the sum of E[w²] over the `count` weights of a group.
        """

    def gibbs_step(
        self, stream: RandomStream, variance: Array, moment: Array, count: Array
    ) -> Array:
        """The next variances of a chain that is reversible for their conditional.

        `moment` is the sum of w² over the `count` weights of a group. Without this, `fit_mcmc`
        moves the scales by gradients.
        """
        raise NotImplementedError

    @property
    def has_conditional(self) -> bool:
        """An inherited `gibbs_step` does not count: the subclass may have another density."""
        return "gibbs_step" in vars(type(self))

    def from_variance(self, variance: Array) -> Array:
        """The value of the sample site at this variance."""
        return namespace(variance).sqrt(variance) if self.quantity == "std" else variance

    def to_scale(self, value: Array) -> Array:
        return value if self.quantity == "std" else namespace(value).sqrt(value)

    def log_density(self, variance: Array) -> Array:
        """The hyperprior's term in the bound: the density of `quantity`, with no Jacobian."""
        return self.distribution().log_prob(self.from_variance(variance))

    def log_slope(self, variance: Array) -> Array:
        """d log_density / d log variance. A closed form here only makes `ARDADD` faster."""
        return jax.jvp(self.log_density, (variance,), (variance,))[1]


@dataclass(frozen=True)
class InverseGamma(Hyperprior):
    """Inverse gamma on the variance, which makes weights Student-t.

    Its M-step never falls below 2 rate / (count + 2 concentration + 2), so it shrinks a group
    but never switches it off.
    """

    concentration: float = 3.0
    rate: float = 3.0

    def __post_init__(self) -> None:
        check_positive("InverseGamma's concentration", self.concentration)
        check_positive("InverseGamma's rate", self.rate)

    def distribution(self) -> dist.Distribution:
        return dist.InverseGamma(float(self.concentration), float(self.rate))

    def m_step(self, moment: Array, count: int) -> Array:
        return (moment + 2 * self.rate) / (count + 2 * self.concentration + 2)

    def gibbs_step(
        self, stream: RandomStream, variance: Array, moment: Array, count: Array
    ) -> Array:
        return (self.rate + moment / 2) / stream.gamma(self.concentration + count / 2)

    def log_density(self, variance: Array) -> Array:
        # NumPyro's goes through a power transform, which is slow in the training loop.
        constant = self.concentration * math.log(self.rate) - math.lgamma(self.concentration)
        return constant - (self.concentration + 1) * jnp.log(variance) - self.rate / variance

    def log_slope(self, variance: Array) -> Array:
        return self.rate / variance - (self.concentration + 1)


@dataclass(frozen=True)
class HalfCauchy(Hyperprior):
    """Half-Cauchy on the standard deviation: the horseshoe. It can switch a group off."""

    scale: float = 1.0
    quantity: ClassVar[str] = "std"

    def __post_init__(self) -> None:
        check_positive("HalfCauchy's scale", self.scale)

    def distribution(self) -> dist.Distribution:
        return dist.HalfCauchy(float(self.scale))

    def m_step(self, moment: Array, count: int) -> Array:
        # The positive root of (count + 2) v² - linear v - scale² moment. Each branch adds
        # numbers of one sign; the textbook formula cancels to 0 once a group is switched off.
        xp, linear = namespace(moment, count), moment - count * self.scale**2
        total = xp.abs(linear) + xp.hypot(linear, 2 * self.scale * xp.sqrt((count + 2) * moment))
        return xp.where(linear >= 0, total / (2 * (count + 2)), 2 * moment * self.scale**2 / total)

    def gibbs_step(
        self, stream: RandomStream, variance: Array, moment: Array, count: Array
    ) -> Array:
        # The variance is inverse gamma given an auxiliary rate (Makalic and Schmidt, 2016).
        exponential = -jnp.log(stream["rate"].uniform(variance.shape))
        rate = exponential / (self.scale**-2 + 1 / variance)
        return (rate + moment / 2) / stream.gamma((count + 1) / 2)

    def log_slope(self, variance: Array) -> Array:
        return -variance / (self.scale**2 + variance)


@dataclass(frozen=True)
class LogUniform(Hyperprior):
    """The improper density 1 / v on the variance. It can be fitted, but not sampled."""

    scale_free: ClassVar[bool] = True

    def distribution(self) -> dist.Distribution:
        from ppl_shrinkage.model.priors.improper import ImproperPower

        return ImproperPower(-1.0)

    def m_step(self, moment: Array, count: int) -> Array:
        return moment / (count + 2)


@dataclass(frozen=True)
class Flat(Hyperprior):
    """No hyperprior: type-II maximum likelihood. It can be fitted, but not sampled."""

    scale_free: ClassVar[bool] = True

    def distribution(self) -> dist.Distribution:
        from ppl_shrinkage.model.priors.improper import ImproperPower

        return ImproperPower(0.0)

    def m_step(self, moment: Array, count: int) -> Array:
        return moment / count
