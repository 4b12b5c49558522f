"""Likelihoods for numbers around the network's output, and the ways to set their noise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ppl_shrinkage.model.likelihoods.base import Latent
from ppl_shrinkage.model.likelihoods.numbers import (
    MEAN,
    NOISE_SCALE,
    SMALLEST_NOISE,
    NumberLikelihood,
    recorded,
)
from ppl_shrinkage.support.arrays import (
    namespace,
    softplus,
)
from ppl_shrinkage.support.checks import check_instance, check_positive
from ppl_shrinkage.support.lazy import Array, dist, numpyro

#: The name of the site of a `LearnedNoise`.
NOISE = "noise"


class ObservationNoise(ABC):
    """Base class of the ways to set a likelihood's scale."""

    #: The network outputs needed for each target, its mean included.
    outputs_per_target: ClassVar[int] = 1

    def latent_shapes(self, targets: int) -> dict[str, tuple[int, ...]]:
        return {}

    def sample_latent(self, targets: int) -> Latent:
        """Declare any sample sites, and return their values."""
        return {}

    @abstractmethod
    def scale_for(self, extra_outputs: Array, targets: int, latent: Latent) -> Array:
        """A scale that broadcasts to (rows, targets), given the outputs after the means."""

    def split(self, outputs: Array, targets: int, latent: Latent) -> tuple[Array, Array]:
        """Each target's own output, and its scale: both of shape (..., rows, targets)."""
        first, scale = (
            outputs[..., :targets],
            self.scale_for(outputs[..., targets:], targets, latent),
        )
        return first, namespace(first).broadcast_to(scale, first.shape)


def check_noise(noise: ObservationNoise) -> None:
    examples = "FixedNoise(scale), LearnedNoise() or InputDependentNoise()"
    check_instance("A likelihood's noise", noise, ObservationNoise, examples)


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

    def scale_for(self, extra_outputs: Array, targets: int, latent: Latent) -> Array:
        return namespace(extra_outputs).asarray(self.per_target(targets))


@dataclass(frozen=True)
class LearnedNoise(ObservationNoise):
    """One noise scale for each target: the site `noise`, half-Cauchy with scale `prior_scale`."""

    prior_scale: float = 1.0

    def __post_init__(self) -> None:
        check_positive("LearnedNoise's prior_scale", self.prior_scale)

    def latent_shapes(self, targets: int) -> dict[str, tuple[int, ...]]:
        return {NOISE: (targets,)}

    def sample_latent(self, targets: int) -> Latent:
        prior = dist.HalfCauchy(float(self.prior_scale)).expand((targets,)).to_event()
        return {NOISE: numpyro.sample(NOISE, prior)}

    def scale_for(self, extra_outputs: Array, targets: int, latent: Latent) -> Array:
        return latent[NOISE]


@dataclass(frozen=True)
class InputDependentNoise(ObservationNoise):
    """A noise scale for each row and target: the softplus of one more network output."""

    outputs_per_target: ClassVar[int] = 2

    def scale_for(self, extra_outputs: Array, targets: int, latent: Latent) -> Array:
        return softplus(extra_outputs) + SMALLEST_NOISE


@dataclass(frozen=True)
class LocationScale(NumberLikelihood):
    """A likelihood centred on the network's output. It records `mean` and `noise_scale`."""

    noise: ObservationNoise = field(default_factory=LearnedNoise)

    def __post_init__(self) -> None:
        check_noise(self.noise)

    @property
    @abstractmethod
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of its Student-t, which are infinite for a Gaussian."""

    @abstractmethod
    def distribution(self, mean: Array, scale: Array) -> dist.Distribution: ...

    @property
    def predicts_noise(self) -> bool:
        return isinstance(self.noise, InputDependentNoise)

    def outputs(self, targets: int) -> int:
        return targets * self.noise.outputs_per_target

    def latent_shapes(self, targets: int) -> dict[str, tuple[int, ...]]:
        return self.noise.latent_shapes(targets)

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        mean, scale = self.noise.split(outputs, targets, latent)
        return {MEAN: mean, NOISE_SCALE: scale}

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        parameters = self.parameters(outputs, targets, self.noise.sample_latent(targets))
        mean, scale = (recorded(name, parameters[name]) for name in (MEAN, NOISE_SCALE))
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
