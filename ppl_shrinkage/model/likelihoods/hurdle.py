"""The likelihood of amounts that are often 0, and otherwise have a long tail."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ppl_shrinkage.model.likelihoods.base import Latent
from ppl_shrinkage.model.likelihoods.location_scale import (
    LearnedNoise,
    ObservationNoise,
    check_noise,
)
from ppl_shrinkage.model.likelihoods.log_link import log_mean_of
from ppl_shrinkage.model.likelihoods.numbers import (
    MEAN,
    NOISE_SCALE,
    NumberLikelihood,
    as_targets,
    recorded,
)
from ppl_shrinkage.support.arrays import namespace, sigmoid
from ppl_shrinkage.support.checks import check_positive
from ppl_shrinkage.support.lazy import Array, dist

SIZE, SIZE_SCALE, PROBABILITY = "size", "size_scale", "probability"


@dataclass(frozen=True)
class HurdleLikelihood(NumberLikelihood):
    """Amounts: 0, or with probability π a gamma with mean μ and standard deviation s μ.

    The network gives log μ, and in its last outputs the log odds of π (Cragg, 1971). A gamma's
    fitted mean stays right when the true tail has another shape, so the predictions add up. It
    records μ as `size`, s μ as `size_scale`, π as `probability`, and the amount's own mean and
    standard deviation as `mean` and `noise_scale`.

    Args:
        noise: It sets s, which is relative.
        typical: μ at an output of 0. Give about the mean of the amounts above 0.
        linear_from: As for `NegativeBinomialLikelihood`.
    """

    noise: ObservationNoise = field(default_factory=LearnedNoise)
    typical: float = 1.0
    linear_from: float | None = None

    def __post_init__(self) -> None:
        check_noise(self.noise)
        check_positive("HurdleLikelihood's typical", self.typical)
        if self.linear_from is not None:
            check_positive("HurdleLikelihood's linear_from", self.linear_from)

    def outputs(self, targets: int) -> int:
        return targets * (self.noise.outputs_per_target + 1)

    def latent_shapes(self, targets: int) -> dict[str, tuple[int, ...]]:
        return self.noise.latent_shapes(targets)

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        log_size, spread, logit = self._split(outputs, targets, latent)
        size = namespace(log_size).exp(log_size)
        return {SIZE: size, SIZE_SCALE: spread * size, PROBABILITY: sigmoid(logit)}

    def response(self, parameters: Mapping[str, Array]) -> list[Array]:
        size, scale, chance = (parameters[name] for name in (SIZE, SIZE_SCALE, PROBABILITY))
        return [chance * size, (chance * (scale**2 + (1 - chance) * size**2)) ** 0.5]

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        from ppl_shrinkage.model.likelihoods.distributions import HurdleGamma

        latent = self.noise.sample_latent(targets)
        parameters = self.parameters(outputs, targets, latent)
        moments = zip((MEAN, NOISE_SCALE), self.response(parameters), strict=True)
        for name, values in (*parameters.items(), *moments):
            recorded(name, values)
        log_size, spread, logit = map(as_targets, self._split(outputs, targets, latent))
        return HurdleGamma(log_size, spread**-2, logit).to_event(log_size.ndim - 1)

    def _split(self, outputs: Array, targets: int, latent: Latent) -> tuple[Array, Array, Array]:
        """Give log μ, s and the log odds of π."""
        output, spread = self.noise.split(outputs[..., :-targets], targets, latent)
        return log_mean_of(output, self.typical, self.linear_from), spread, outputs[..., -targets:]
