"""What training minimises.

An estimator's settings can hold an objective, so this module loads without JAX, and imports the
guide only where it is used.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ppl_shrinkage.inference.observations import (
    is_subsampled_plate,
    observed_sites,
    weighted_log_likelihood,
)
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.inference.svi.output_estimators import (
    Drawing,
    LocalReparametrization,
    OutputEstimator,
    WeightSampling,
)
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from ppl_shrinkage.support.checks import check_count, check_instance, check_positive
from ppl_shrinkage.support.lazy import Array, jax, jnp

if TYPE_CHECKING:
    from ppl_shrinkage.inference.svi.guide import EMGuide
    from ppl_shrinkage.inference.svi.guided_run import GuidedRun
    from ppl_shrinkage.inference.trace import Model


class Terms(NamedTuple):
    """The loss is fit + kl_weight × kl, in nats for the whole data set."""

    fit: Array
    kl: Array


class Step(NamedTuple):
    """All that one evaluation of an objective reads."""

    guide: EMGuide
    call_model: Callable[[], Any]
    params: Mapping[str, Array]
    key_data: Array
    kl_weight: Array | float
    #: They include a batch's N / B. None suits a likelihood that does not split into rows.
    row_weights: Array | None = None

    def run(self, stream: RandomStream, drawing: Drawing) -> GuidedRun:
        return self.guide.run(self.call_model, self.params, stream, drawing)


@dataclass(frozen=True)
class Objective(ABC):
    """Base class of the losses that `fit_svi` and `numpyro.infer.SVI` take.

    Args:
        draws: Monte Carlo draws a step.
        kl_weight: Multiplies the KL and the log hyperprior together. Only 1 gives a true bound.
        warmup_steps: Steps over which the weight rises linearly to `kl_weight`. It needs
            `fit_svi`, because stock SVI does not tell a loss which step it is.
    """

    draws: int = 1
    kl_weight: float = field(default=1.0, kw_only=True)
    warmup_steps: int = field(default=0, kw_only=True)

    # Stock SVI reads this. The guide refuses the discrete sites that it cannot handle.
    can_infer_discrete: ClassVar[bool] = True
    needs_full_batch: ClassVar[bool] = False
    takes_point_estimates: ClassVar[bool] = False
    #: Whether it trains a guide of its own, all of whose first parameters the trainer is given.
    has_own_guide: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_count("draws", self.draws)
        check_positive("kl_weight", self.kl_weight)
        check_count("warmup_steps", self.warmup_steps, minimum=0)

    @abstractmethod
    def terms(self, step: Step) -> Terms:
        """For the engine: estimate both terms."""

    def default_guide(self, model: Model) -> EMGuide:
        """The guide that `fit_svi` uses unless given another."""
        from ppl_shrinkage.inference.svi.guide import EMGuide

        return EMGuide(model, point_estimates=self.takes_point_estimates)

    @property
    def draws_each_use(self) -> bool:
        """Whether a weight that one observation uses several times gets a draw for each."""
        return False

    @property
    def can_collapse(self) -> bool:
        """Whether its terms allow for a layer that the guide integrates out."""
        return False

    @property
    def proposals(self) -> int:
        """How many of the guide's draws compete, by their importance weights, to be one draw."""
        return 1

    def kl_weight_at(self, step: int | np.ndarray) -> np.ndarray:
        """The KL's weight at a step, or at an array of steps, counted from 0."""
        return self.kl_weight * np.minimum((step + 1) / max(1, self.warmup_steps), 1.0)

    def loss(
        self,
        rng_key: Array,
        param_map: Mapping[str, Array],
        model: Model,
        guide: EMGuide,
        *args: Any,
        **kwargs: Any,
    ) -> Array:
        """The loss, with the signature that `numpyro.infer.SVI` calls."""
        if self.warmup_steps:
            raise ValueError(
                "warmup_steps needs the step count, which numpyro.infer.SVI does not give a loss. "
                "Train with fit_svi, or leave warmup_steps at 0."
            )
        self.check_guide(guide)
        call_model = partial(model, *args, **kwargs)
        fit, kl = self.terms(
            Step(guide, call_model, param_map, as_key_data(rng_key), self.kl_weight)
        )
        return fit + self.kl_weight * kl

    def check_guide(self, guide: EMGuide) -> None:
        from ppl_shrinkage.inference.svi.guide import EMGuide

        if not isinstance(guide, EMGuide):
            raise TypeError(
                f"{type(self).__name__} needs an EMGuide, but got {type(guide).__name__}. "
                "With any other guide, use one of NumPyro's ELBOs, such as Trace_ELBO()."
            )
        if guide.family.point_estimates and not self.takes_point_estimates:
            raise ValueError(
                f"{type(self).__name__} is for Gaussian weights, but the guide has point "
                "estimates. Use EMGuide(model), or the objective MonteCarloBound."
            )
        if guide.family.collapse is not None and not self.can_collapse:
            raise ValueError(
                "With collapse, the objective must be a bound for which all rows share one draw of "
                "the weights. Use ShrinkageELBO with WeightSampling(), or ImportanceWeightedELBO."
            )

    def departure(self, guide: EMGuide) -> Departure | None:
        """Say why a fit by this objective does not approximate the posterior, if it does not."""
        if guide.family.point_estimates:
            return Departure.POINT_ESTIMATES
        return None if self.kl_weight == 1 else Departure.TEMPERED

    def check_steps(self, steps: int) -> None:
        if self.warmup_steps > steps:
            raise ValueError(
                f"warmup_steps ({self.warmup_steps}) exceeds steps ({steps}), so the KL would "
                "never reach its weight. Shorten the warm-up, or train for longer."
            )

    def check_batches(self, are_minibatches: bool) -> None:
        if are_minibatches and self.needs_full_batch:
            raise ValueError(
                f"{type(self).__name__} weights each draw by the whole data set's likelihood, so a "
                "minibatch would bias it. Train on the full batch, or use ShrinkageELBO."
            )

    def _for_each_draw(self, key_data: Array, function: Callable[[RandomStream], Any]) -> Any:
        """Stack `function` over the draws. What no draw changes, the M-step, is computed once."""
        if self.draws == 1:
            return jax.tree.map(lambda leaf: leaf[None], function(RandomStream(key_data)))
        return jax.vmap(lambda draw: function(RandomStream(key_data, draw)))(jnp.arange(self.draws))


@dataclass(frozen=True)
class ShrinkageELBO(Objective):
    """The negative bound of variational EM, with the weights' KL in closed form:

        -E_q log p(y | x, W) + kl_weight × (KL[q(W) ‖ p(W | λ, τ)] - log p(λ) - log p(τ))

    `Dropout` noise is drawn for each row, so with it the model must treat rows apart.

    Args:
        draws: Monte Carlo draws a step.
        estimator: How layer outputs are drawn. `WeightSampling()` is right for any program.
            `LocalReparametrization()` and `Flipout()` give less noisy gradients where the model
            treats rows apart, as `Network` does.
        kl_weight: Only 1 gives the true bound.
        warmup_steps: Steps over which the weight rises linearly to `kl_weight`, in `fit_svi`.
    """

    estimator: OutputEstimator = field(default_factory=WeightSampling, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        examples = "WeightSampling(), LocalReparametrization() or Flipout()"
        check_instance("estimator", self.estimator, OutputEstimator, examples)

    @property
    def draws_each_use(self) -> bool:
        return isinstance(self.estimator, LocalReparametrization)

    @property
    def can_collapse(self) -> bool:
        return isinstance(self.estimator, WeightSampling)

    def terms(self, step: Step) -> Terms:
        def one_draw(stream: RandomStream) -> Terms:
            run = step.run(stream, Drawing(self.estimator, noise_per_row=True))
            return whole_terms(run, step.row_weights, step.kl_weight)

        return jax.tree.map(jnp.mean, self._for_each_draw(step.key_data, one_draw))


@dataclass(frozen=True)
class ImportanceWeightedELBO(Objective):
    """The negative of log (1 / S) Σ_s p(y, W_s) / q(W_s), for Gaussian weights.

    It is NumPyro's `RenyiELBO` at α = 0 (Burda, Grosse and Salakhutdinov, 2016). Each of the
    `draws` has one importance weight, over the whole data set, so it needs the full batch. Any
    `Dropout` noise is shared by all observations. The history's `fit` is the importance-weighted
    mean of the negative log-likelihood, and its `kl` is the rest of the loss.

    The fitted guide only proposes. Each of the fit's draws is one of `draws`, chosen by its weight,
    and it repeats them past 4,000. `guide`, `params`, the plots of weights and `prune` describe the
    proposal.
    """

    draws: int = 10
    needs_full_batch: ClassVar[bool] = True

    @property
    def can_collapse(self) -> bool:
        return True

    @property
    def proposals(self) -> int:
        return int(self.draws)

    def default_guide(self, model: Model) -> EMGuide:
        from ppl_shrinkage.inference.svi.guide import EMGuide

        return EMGuide(model, refine_scales=True)

    def terms(self, step: Step) -> Terms:
        def one_draw(stream: RandomStream) -> Terms:
            run = step.run(stream, Drawing(sampled_kl=True))
            self.check_batches(any(map(is_subsampled_plate, run.sites.values())))
            return whole_terms(run, step.row_weights, step.kl_weight)

        fits, kls = self._for_each_draw(step.key_data, one_draw)
        log_weights = -(fits + step.kl_weight * kls)
        loss = math.log(self.draws) - jax.nn.logsumexp(log_weights)
        fit = jax.lax.stop_gradient(jax.nn.softmax(log_weights)) @ fits
        return Terms(fit, (loss - fit) / step.kl_weight)


def whole_terms(run: GuidedRun, row_weights: Array | None, kl_weight: Array | float) -> Terms:
    """Give one run's terms. Only a layer that is integrated out needs to know the KL's weight."""
    fit, kl, sites = jnp.zeros(()), run.kl, observed_sites(run.sites)
    if run.marginalised is not None:
        conditional = run.marginalised.conditional(run.sites, row_weights, kl_weight)
        fit, kl = conditional.spread, kl + conditional.kl
        sites[conditional.target["name"]] = conditional.target
    for site in sites.values():
        fit -= weighted_log_likelihood(site, row_weights)
    return Terms(fit, kl)
