"""Likelihoods for numbers around the network's output, and the ways to set their noise."""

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

from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.storage.codec import Saved
from ppl_shrinkage.support.checks import check_instance, check_positive

MEAN, NOISE_SCALE = "mean", "noise_scale"
# Keeps the density of a perfectly fitted row finite.
_SMALLEST_NOISE = 1e-5


class ObservationNoise(Saved, ABC):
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

    @property
    def predicts_noise(self) -> bool:
        return isinstance(self.noise, InputDependentNoise)

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        (mean, variance), (other_mean, other) = map(_gaussian_moments, (first, second))
        shifts = (mean - other_mean) ** 2
        # Rows of large variance would forgive a shift that the RMSE does not.
        shift = np.maximum((shifts / other).mean(axis=0), shifts.mean(0) / other.mean(0))
        return 0.5 * (np.log(other / variance) + variance / other - 1 + shift).sum(axis=1)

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


def _gaussian_moments(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    location, scale = np.split(responses, 2, axis=-1)
    return location.mean(axis=0), location.var(axis=0) + np.mean(scale**2, axis=0)
