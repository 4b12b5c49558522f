"""How a network's last layer explains the targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.support.checks import check_instance, check_positive

#: The names of the sites that a likelihood declares.
MEAN, NOISE_SCALE, TARGET = "mean", "noise_scale", "y"
# Keeps the density of a perfectly fitted row finite.
_SMALLEST_NOISE = 1e-5


class ObservationNoise(ABC):
    """Base class of the ways to set a likelihood's scale."""

    #: The network outputs needed for each target, its mean included.
    outputs_per_target: ClassVar[int] = 1

    @abstractmethod
    def scale_for(self, extra_outputs: Array, targets: int) -> Array:
        """A scale that broadcasts to (rows, targets), given the outputs after the means."""


@dataclass(frozen=True)
class FixedNoise(ObservationNoise):
    """A known noise scale, in the target's units: one number, or one for each target."""

    scale: float | Sequence[float]

    def __post_init__(self) -> None:
        scales = tuple(np.ravel(self.scale).tolist())
        for scale in scales or (self.scale,):
            check_positive("FixedNoise's scale", scale)
        object.__setattr__(self, "scale", scales if np.ndim(self.scale) else scales[0])

    def per_target(self, targets: int) -> np.ndarray:
        if np.size(self.scale) not in (1, targets):
            raise ValueError(
                f"FixedNoise has {np.size(self.scale)} scales for {targets} target(s). "
                "Give one scale, or one for each target."
            )
        return np.broadcast_to(np.asarray(self.scale, float), (targets,))

    def scale_for(self, extra_outputs: Array, targets: int) -> Array:
        return jnp.asarray(self.per_target(targets))


@dataclass(frozen=True)
class LearnedNoise(ObservationNoise):
    """One noise scale for each target: the site `noise`, half-Cauchy with scale `prior_scale`."""

    prior_scale: float = 1.0

    def __post_init__(self) -> None:
        check_positive("LearnedNoise's prior_scale", self.prior_scale)

    def scale_for(self, extra_outputs: Array, targets: int) -> Array:
        prior = dist.HalfCauchy(float(self.prior_scale)).expand((targets,)).to_event()
        return numpyro.sample("noise", prior)


@dataclass(frozen=True)
class InputDependentNoise(ObservationNoise):
    """A noise scale for each row and target: the softplus of one more network output."""

    outputs_per_target: ClassVar[int] = 2

    def scale_for(self, extra_outputs: Array, targets: int) -> Array:
        return jax.nn.softplus(extra_outputs) + _SMALLEST_NOISE


class Likelihood(ABC):
    """Base class of the likelihoods that a `Network` ends in."""

    #: The deterministic sites that fix a row's predictive distribution.
    parameter_sites: ClassVar[tuple[str, ...]]

    @abstractmethod
    def outputs(self, targets: int) -> int:
        """The width of the network's last layer."""

    @abstractmethod
    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        """The distribution of the targets: batch shape (rows,), with an event axis if several."""


@dataclass(frozen=True)
class LocationScale(Likelihood):
    """A likelihood centred on the network's output. It records `mean` and `noise_scale`."""

    noise: ObservationNoise = field(default_factory=LearnedNoise)
    parameter_sites: ClassVar[tuple[str, ...]] = (MEAN, NOISE_SCALE)

    def __post_init__(self) -> None:
        examples = "FixedNoise(scale), LearnedNoise() or InputDependentNoise()"
        check_instance("A likelihood's noise", self.noise, ObservationNoise, examples)

    @property
    @abstractmethod
    def degrees_of_freedom(self) -> float:
        """Of the Student-t that this likelihood is; infinite for a Gaussian."""

    @abstractmethod
    def distribution(self, mean: Array, scale: Array) -> dist.Distribution: ...

    def outputs(self, targets: int) -> int:
        return targets * self.noise.outputs_per_target

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        mean = outputs[:, :targets]
        scale = jnp.broadcast_to(self.noise.scale_for(outputs[:, targets:], targets), mean.shape)
        if targets == 1:
            mean, scale = mean[:, 0], scale[:, 0]
        numpyro.deterministic(MEAN, mean)
        numpyro.deterministic(NOISE_SCALE, scale)
        return self.distribution(mean, scale).to_event(mean.ndim - 1)


@dataclass(frozen=True)
class GaussianLikelihood(LocationScale):
    """Gaussian errors, whose standard deviation `noise` sets."""

    @property
    def degrees_of_freedom(self) -> float:
        return np.inf

    def distribution(self, mean: Array, scale: Array) -> dist.Distribution:
        return dist.Normal(mean, scale)


@dataclass(frozen=True)
class StudentTLikelihood(LocationScale):
    """Student-t errors with `df` degrees of freedom, which outliers pull on less.

    `noise` sets the scale; the standard deviation is √(df / (df - 2)) times that.
    """

    df: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("StudentTLikelihood's df", self.df)

    @property
    def degrees_of_freedom(self) -> float:
        return float(self.df)

    def distribution(self, mean: Array, scale: Array) -> dist.Distribution:
        return dist.StudentT(float(self.df), mean, scale)
