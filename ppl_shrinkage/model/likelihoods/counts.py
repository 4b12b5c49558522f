"""The likelihood of counts."""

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
from ppl_shrinkage.model.likelihoods.numbers import MEAN, NOISE_SCALE, NumberLikelihood, as_targets
from ppl_shrinkage.support.arrays import namespace
from ppl_shrinkage.support.checks import check_positive
from ppl_shrinkage.support.lazy import Array, dist, numpyro


@dataclass(frozen=True)
class NegativeBinomialLikelihood(NumberLikelihood):
    """Counts: Poisson, at a rate that is gamma with mean μ and standard deviation s μ.

    So the variance is μ + (s μ)², with μ = `typical` × exp(output). It records μ as `mean`, and
    s μ as `noise_scale`.

    Args:
        noise: It sets s, which is relative: `FixedNoise(0.5)` lets the rate vary by half.
        typical: The mean at an output of 0. For large counts, give about their mean.
        linear_from: Past about this L, μ grows only linearly: L log(1 + μ / L) takes its place.
            Otherwise a network's small error on an unusual row can make a huge prediction.
    """

    noise: ObservationNoise = field(default_factory=LearnedNoise)
    typical: float = 1.0
    linear_from: float | None = None

    def __post_init__(self) -> None:
        check_noise(self.noise)
        check_positive("NegativeBinomialLikelihood's typical", self.typical)
        if self.linear_from is not None:
            check_positive("NegativeBinomialLikelihood's linear_from", self.linear_from)

    def outputs(self, targets: int) -> int:
        return targets * self.noise.outputs_per_target

    def latent_shapes(self, targets: int) -> dict[str, tuple[int, ...]]:
        return self.noise.latent_shapes(targets)

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        log_mean, spread = self._log_mean_and_spread(outputs, targets, latent)
        mean = namespace(log_mean).exp(log_mean)
        return {MEAN: mean, NOISE_SCALE: spread * mean}

    def response(self, parameters: Mapping[str, Array]) -> list[Array]:
        return [parameters[MEAN], (parameters[MEAN] + parameters[NOISE_SCALE] ** 2) ** 0.5]

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        from ppl_shrinkage.model.likelihoods.distributions import NegativeBinomial

        latent = self.noise.sample_latent(targets)
        log_mean, spread = map(as_targets, self._log_mean_and_spread(outputs, targets, latent))
        counts = NegativeBinomial(log_mean, spread**-2)
        numpyro.deterministic(MEAN, counts.mean)
        numpyro.deterministic(NOISE_SCALE, spread * counts.mean)
        return counts.to_event(log_mean.ndim - 1)

    def _log_mean_and_spread(
        self, outputs: Array, targets: int, latent: Latent
    ) -> tuple[Array, Array]:
        output, spread = self.noise.split(outputs, targets, latent)
        return log_mean_of(output, self.typical, self.linear_from), spread
