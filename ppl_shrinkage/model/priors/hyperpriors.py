"""Hyperpriors: what is believed about the prior variance that a group of weights shares."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ppl_shrinkage.model.priors.hyperparameters import (
    Hyperparameter,
    as_float,
    check_hyperparameter,
)
from ppl_shrinkage.model.priors.numerical_m_step import numerical_m_step
from ppl_shrinkage.runtime.randomness import RandomStream, Shape
from ppl_shrinkage.support.arrays import is_numpy, namespace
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

    def site_distribution(self, shape: Shape) -> dist.Distribution:
        """The distribution of a site that holds all the scales of one kind of group."""
        return self.distribution().expand(shape).to_event()


class Hyperprior(ScalePrior, ABC):
    """Base class of the priors on a group's scale.

    A subclass is a frozen dataclass that gives `distribution`. If that is on the standard deviation
    and not the variance, it sets `quantity = "std"`. A closed form for `m_step` only saves time.
    Its log density must be concave in log variance for `ARDADD` to find the joint optimum.

    The numerical M-step searches a grid over the site's support and then bisects, so the density
    may have several peaks or a bounded support. `ARDADD` refuses a bounded support. A field may
    hold a sample site's value.
    """

    quantity: ClassVar[str] = "variance"
    #: Whether the density is a power of the variance, and so prefers no scale to any other.
    scale_free: ClassVar[bool] = False

    def m_step(self, moment: Array, count: int) -> Array:
        """The variance v that maximises log p(v) - (count log v + moment / v) / 2, elementwise.

        `moment` is the sum of E[w²] over the `count` weights of a group. By default the maximum is
        found numerically, by JAX.
        """
        variance = numerical_m_step(self, moment, count)
        return np.asarray(variance) if is_numpy(moment, count) else variance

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


class JointHyperprior(Hyperprior, ABC):
    """Base class of the priors under which the scales of a layer's units depend on each other.

    A subclass is a frozen dataclass that gives `joint_distribution`, and goes in `ARD`. It has no
    M-step: `fit_svi` gives the scales a distribution of their own, and `fit_laplace` refuses it.
    """

    @abstractmethod
    def joint_distribution(self, units: int) -> dist.Distribution:
        """The distribution of every unit's `quantity`, with an event of shape (units,)."""

    def distribution(self) -> dist.Distribution:
        raise ValueError(
            f"{self!r} is joint over a layer's units, so one scale alone has no distribution and "
            "no M-step. Use it in ARD, and fit with fit_svi or fit_mcmc."
        )

    def site_distribution(self, shape: Shape) -> dist.Distribution:
        if len(shape) != 1:
            return super().site_distribution(shape)  # It refuses.
        distribution = self.joint_distribution(*shape)
        if distribution.event_shape != shape:
            raise ValueError(
                f"The joint_distribution of {self!r} must have the event shape {shape}, but has "
                f"{distribution.event_shape}."
            )
        return distribution


@dataclass(frozen=True)
class InverseGamma(Hyperprior):
    """Inverse gamma on the variance, which makes weights Student-t.

    Its M-step never falls below 2 rate / (count + 2 concentration + 2), so it shrinks a group
    but never switches it off.

    If M is the sum of E[(w / σ₀)²] over a group's `count` weights, the M-step's variance is
    (M + 2 rate) / (count + 2 concentration + 2).
    """

    concentration: Hyperparameter = 3.0
    rate: Hyperparameter = 3.0

    def __post_init__(self) -> None:
        check_hyperparameter("InverseGamma's concentration", self.concentration)
        check_hyperparameter("InverseGamma's rate", self.rate)

    def distribution(self) -> dist.Distribution:
        return dist.InverseGamma(as_float(self.concentration), as_float(self.rate))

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
    """Half-Cauchy on the standard deviation: the horseshoe. It can switch a group off.

    If M is the sum of E[(w / σ₀)²] over a group's D weights, the M-step's variance v is the
    positive root of (D + 2) v² − (M − D scale²) v − scale² M.
    """

    scale: Hyperparameter = 1.0
    quantity: ClassVar[str] = "std"

    def __post_init__(self) -> None:
        check_hyperparameter("HalfCauchy's scale", self.scale)

    def distribution(self) -> dist.Distribution:
        return dist.HalfCauchy(as_float(self.scale))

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
    """The improper density 1 / v on the variance. It can be fitted, but not sampled.

    Its M-step is M / (D + 2), where M is the sum of E[(w / σ₀)²] over a group's D weights.
    """

    scale_free: ClassVar[bool] = True

    def distribution(self) -> dist.Distribution:
        from ppl_shrinkage.model.priors.improper import ImproperPower

        return ImproperPower(-1.0)

    def m_step(self, moment: Array, count: int) -> Array:
        return moment / (count + 2)


@dataclass(frozen=True)
class Flat(Hyperprior):
    """No hyperprior: type-II maximum likelihood. It can be fitted, but not sampled.

    Its M-step is M / D, where M is the sum of E[(w / σ₀)²] over a group's D weights.
    """

    scale_free: ClassVar[bool] = True

    def distribution(self) -> dist.Distribution:
        from ppl_shrinkage.model.priors.improper import ImproperPower

        return ImproperPower(0.0)

    def m_step(self, moment: Array, count: int) -> Array:
        return moment / count
