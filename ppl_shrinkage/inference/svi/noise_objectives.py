"""Objectives for training point-estimate weights under `Dropout`, observation by observation.

Noise is drawn afresh for each observation, as dropout does, which makes minibatches valid. So
the bounds are on Σ_n log E_ξ p(y_n | ξ), and not on log E_ξ Π_n p(y_n | ξ), where one ξ serves
all observations, as it does when the model runs under no handler.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ppl_shrinkage.inference.observations import log_likelihood, observed_sites, sum_by_row
from ppl_shrinkage.inference.svi.objectives import Objective, Step, Terms
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.model.priors.parametrizations import Hierarchical
from ppl_shrinkage.runtime.randomness import RandomStream
from ppl_shrinkage.support.lazy import Array, jax, jnp, lax

if TYPE_CHECKING:
    from ppl_shrinkage.inference.svi.guide import EMGuide
    from ppl_shrinkage.inference.svi.guided_run import GuidedRun


@dataclass(frozen=True)
class _PerObservation(Objective):
    #: Only a mean may also average over draws that all observations share.
    is_mean: ClassVar[bool] = False
    takes_point_estimates: ClassVar[bool] = True

    @abstractmethod
    def reduce(self, log_likelihoods: Array) -> Array:
        """Reduce an array of shape (draws, rows) to each observation's value."""

    def check_guide(self, guide: EMGuide) -> None:
        super().check_guide(guide)
        if not (self.is_mean or guide.family.point_estimates):
            raise ValueError(
                f"{type(self).__name__} weights each observation's draws apart, which has no "
                "meaning for Gaussian weights that all observations share. Use EMGuide(model, "
                "point_estimates=True), or the objective ImportanceWeightedELBO."
            )

    def terms(self, step: Step) -> Terms:
        def one_draw(stream: RandomStream) -> tuple[Array, Array, Array]:
            run = step.run(stream, Drawing(noise_per_row=True))
            self._check_noise_is_in_the_likelihood(run)
            return *self._row_log_likelihoods(run), run.kl

        log_likelihoods, scales, kl = self._for_each_draw(step.key_data, one_draw)
        # Scales and weights count observations, so they stay outside the reduction.
        weights = scales[0] * (1.0 if step.row_weights is None else step.row_weights)
        return Terms(-jnp.sum(weights * self.reduce(log_likelihoods)), kl.mean())

    def _row_log_likelihoods(self, run: GuidedRun) -> tuple[Array, Array]:
        sites = observed_sites(run.sites)
        scales = [1.0 if site["scale"] is None else site["scale"] for site in sites.values()]
        if not sites or np.ndim(scales[0]) or any(not _same(s, scales[0]) for s in scales):
            raise ValueError(
                f"{type(self).__name__} needs observed sites, all scaled by one number. "
                "To weight rows, pass weights to fit_svi."
            )
        densities = {name: log_likelihood(site, scaled=False) for name, site in sites.items()}
        rows = max(len(jnp.atleast_1d(density)) for density in densities.values())
        by_row = sum(sum_by_row(name, density, rows) for name, density in densities.items())
        return jnp.asarray(by_row), jnp.asarray(scales[0])

    def _check_noise_is_in_the_likelihood(self, run: GuidedRun) -> None:
        priors = [layer.prior for layer in run.layers.values() if layer.prior.drawn_noise()]
        in_prior = any(isinstance(prior.parametrization, Hierarchical) for prior in priors)
        if not self.is_mean and (in_prior or not priors):
            cause = (
                "Hierarchical noise never reaches the likelihood"
                if priors
                else "No layer has noise"
            )
            raise ValueError(
                f"{cause}, so {type(self).__name__} has nothing to weight. Use Dropout in the "
                "Expanded() parametrization, or MonteCarloBound."
            )


@dataclass(frozen=True)
class MonteCarloBound(_PerObservation):
    """Ordinary dropout training: each observation's mean log-likelihood, (1 / S) Σ ℓ_s.

    The weights are point estimates, and the history's `kl` is their negative log prior. In the
    hierarchical parametrization the objective is log p(y | W) + mean_s log p(W | ξ_s).
    `draws` is S; `kl_weight` and `warmup_steps` are as for `ShrinkageELBO`.

    NumPyro's own `SVI` needs `EMGuide(model, point_estimates=True)` for this objective, as it does
    for `ImportanceWeightedBound` and `TailAdaptive`. Since each observation gets its own noise,
    this is a bound on Σ_n log E_ξ p(y_n | ξ). The plain NumPyro program shares one ξ among all
    observations.
    """

    is_mean: ClassVar[bool] = True

    def reduce(self, log_likelihoods: Array) -> Array:
        return log_likelihoods.mean(axis=0)


@dataclass(frozen=True)
class ImportanceWeightedBound(_PerObservation):
    """Each observation's log mean likelihood, logsumexp(ℓ) - log S, with point-estimate weights.

    It is never below `MonteCarloBound`, and rises to log E_ξ p(y_n | ξ) with `draws`.
    """

    draws: int = 10

    def reduce(self, log_likelihoods: Array) -> Array:
        return jax.nn.logsumexp(log_likelihoods, axis=0) - math.log(len(log_likelihoods))


@dataclass(frozen=True)
class TailAdaptive(_PerObservation):
    """Each observation's Σ w_s ℓ_s, with w_s ∝ 1 / rank_s held constant, rank 1 being the best.

    Ranks keep one extreme draw from taking all the weight (Wang, Liu and Liu, 2018). It is a
    surrogate, not a bound. The weights of the network are point estimates.
    """

    draws: int = 10

    def reduce(self, log_likelihoods: Array) -> Array:
        # Stable sorts break ties by position, so that the weights always sum to 1.
        order = jnp.argsort(-lax.stop_gradient(log_likelihoods), axis=0, stable=True)
        best_first = jnp.take_along_axis(log_likelihoods, order, axis=0)
        inverse_ranks = 1 / np.arange(1, len(order) + 1)
        return jnp.asarray(inverse_ranks / inverse_ranks.sum()) @ best_first


def _same(scale: Array | float, other: Array | float) -> bool:
    return scale is other or (np.isscalar(scale) and np.isscalar(other) and scale == other)
