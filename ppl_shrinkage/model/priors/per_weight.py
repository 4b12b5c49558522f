"""Priors that switch off single weights. Their KL depends only on α = σ² / μ²."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from ppl_shrinkage.model.priors.base import ENTRY, Prior
from ppl_shrinkage.model.priors.hyperpriors import Flat, ScalePrior
from ppl_shrinkage.model.priors.parametrizations import Hierarchical, Parametrization, Scale
from ppl_shrinkage.support.checks import check_instance
from ppl_shrinkage.support.lazy import Array, dist, jax

#: From this log α, a weight is mostly noise, and `prune` removes it.
PRUNING_LOG_ALPHA = 3.0
_K1, _K2, _K3 = 0.63576, 1.87320, 1.48695


@dataclass(frozen=True, kw_only=True)
class PerWeight(Prior):
    """Both priors are improper and prefer no scale, so `base_std` and `fan_in` change nothing."""

    parametrization: Parametrization = field(default_factory=Hierarchical)
    multiplicative: bool = False

    def __post_init__(self) -> None:
        if self.parametrization in ("additive", "multiplicative"):
            raise TypeError("Choose the multiplicative parametrization with multiplicative=True.")
        super().__post_init__()
        self._refuse_sampled_base_std("it prefers no scale")
        check_instance("multiplicative", self.multiplicative, bool, "True or False")

    def learned_groups(self) -> tuple[str, ...]:
        return ()  # the KL has each weight's variance at its optimum already

    @abstractmethod
    def kl(self, log_alpha: Array) -> Array:
        """Each weight's KL from its Gaussian factor to this prior, in nats."""


@dataclass(frozen=True, kw_only=True)
class WeightARD(PerWeight):
    """A variance for each weight, set to maximise the evidence: KL = ½ log(1 + 1 / α).

    It is improper, so it can be fitted but not sampled. The bias is N(0, 1).

    The KL depends only on α = σ² / μ², a weight's posterior variance over its squared mean. Train
    with `LocalReparametrization()` and a warm-up. A `kl_weight` above 1 lets `prune` remove more.

    Args:
        multiplicative: Learn (μ, log α) for w = μ (1 + √α ε), and not (μ, log σ) for w = μ + σ ε.
            The bound is the same, but the gradient gets noisy where a weight is being dropped.
    """

    groups: ClassVar[tuple[str, ...]] = (ENTRY,)

    def scale_priors(self) -> dict[str, ScalePrior]:
        return {ENTRY: Flat()}

    def kl(self, log_alpha: Array) -> Array:
        return 0.5 * jax.nn.softplus(-log_alpha)


@dataclass(frozen=True, kw_only=True)
class SparseVD(PerWeight):
    """Sparse variational dropout: p(w) ∝ 1 / |w| (Molchanov, Ashukha and Vetrov, 2017).

    Its KL is their approximation, within 0.01 nats a weight. It is improper, so it can be fitted
    but not sampled. The bias is N(0, 1).

    The KL depends only on α = σ² / μ², a weight's posterior variance over its squared mean. Train
    with `LocalReparametrization()` and a warm-up. A `kl_weight` above 1 lets `prune` remove more.

    Args:
        multiplicative: As for `WeightARD`.
    """

    def scale_priors(self) -> dict[str, ScalePrior]:
        return {}

    def weight_distribution(self, std: Scale) -> dist.Distribution:
        from ppl_shrinkage.model.priors.improper import LogUniformWeight

        return LogUniformWeight()

    def kl(self, log_alpha: Array) -> Array:
        return _K1 * jax.nn.sigmoid(-_K2 - _K3 * log_alpha) + 0.5 * jax.nn.softplus(-log_alpha)
