"""The likelihood of a target that piles up on a bound."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ppl_shrinkage.model.likelihoods.base import Latent
from ppl_shrinkage.model.likelihoods.clipping import clipped_moments
from ppl_shrinkage.model.likelihoods.location_scale import (
    LearnedNoise,
    ObservationNoise,
    check_noise,
)
from ppl_shrinkage.model.likelihoods.numbers import (
    MEAN,
    NOISE_SCALE,
    SMALLEST_NOISE,
    NumberLikelihood,
    recorded,
)
from ppl_shrinkage.support.checks import is_number
from ppl_shrinkage.support.lazy import Array, dist, numpyro

LOCATION = "location"


@dataclass(frozen=True)
class CensoredLikelihood(NumberLikelihood):
    """y = clip(output + Gaussian noise, low, high): the Tobit model (Tobin, 1958).

    A target on a bound has a probability, and one between them a density. It records the output as
    `location`, the noise's standard deviation as `noise_scale`, and the mean of y as `mean`.

    Args:
        low: The lower bound, or None.
        high: The upper bound, or None.
        noise: As for `GaussianLikelihood`.
    """

    low: float | None = 0.0
    high: float | None = None
    noise: ObservationNoise = field(default_factory=LearnedNoise)

    def __post_init__(self) -> None:
        check_noise(self.noise)
        given = [bound for bound in (self.low, self.high) if bound is not None]
        if not (given and all(map(is_number, given)) and self.bounds[0] < self.bounds[1]):
            raise ValueError(
                "CensoredLikelihood needs a finite low, a finite high, or both with low below "
                f"high, but has low={self.low!r} and high={self.high!r}. Use None for no bound."
            )

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.low, self.high
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)

    @property
    def predicts_noise(self) -> bool:
        return self.noise.outputs_per_target > 1

    def outputs(self, targets: int) -> int:
        return targets * self.noise.outputs_per_target

    def latent_shapes(self, targets: int) -> dict[str, tuple[int, ...]]:
        return self.noise.latent_shapes(targets)

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        location, scale = self.noise.split(outputs, targets, latent)
        return {LOCATION: location, NOISE_SCALE: scale}

    def response(self, parameters: Mapping[str, Array]) -> list[Array]:
        location, scale = parameters[LOCATION], parameters[NOISE_SCALE]
        mean, variance, _ = clipped_moments(location, scale, *self.bounds)
        return [mean, (variance + SMALLEST_NOISE**2) ** 0.5]

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        from ppl_shrinkage.model.likelihoods.distributions import ClippedNormal

        parameters = self.parameters(outputs, targets, self.noise.sample_latent(targets))
        location, scale = (recorded(name, parameters[name]) for name in (LOCATION, NOISE_SCALE))
        clipped = ClippedNormal(location, scale, *self.bounds)
        numpyro.deterministic(MEAN, clipped.mean)
        return clipped.to_event(location.ndim - 1)
