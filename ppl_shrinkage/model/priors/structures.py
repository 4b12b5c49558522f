"""Priors on a weight matrix: which of its weights share a scale."""

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.model.priors.hyperpriors import HalfCauchy, Hyperprior, ScalePrior
from ppl_shrinkage.model.priors.joint_m_step import joint_m_step
from ppl_shrinkage.model.priors.parametrizations import Expanded, Parametrization, Scale
from ppl_shrinkage.support.checks import check_instance, check_positive

#: One scale for each row of the matrix, that is, for each input unit.
UNIT = "unit"
#: One scale for the whole matrix and its bias.
BLOCK = "block"
#: One scale for each weight.
ENTRY = "entry"


@dataclass(frozen=True, kw_only=True)
class Prior(ABC):
    """Base class of the priors on a weight matrix: W_ij ~ N(0, σ₀² × its groups' variances).

    Every prior takes these keywords.

    Args:
        parametrization: `Expanded()` or `Hierarchical()`. The prior over functions is the same.
        base_std: σ₀, in the units of a weight.
        fan_in: Whether to divide σ₀ by the square root of the number of inputs.
    """

    parametrization: Parametrization = field(default_factory=Expanded)
    base_std: float = 1.0
    fan_in: bool = False

    def __post_init__(self) -> None:
        examples = "Expanded() or Hierarchical()"
        check_instance("parametrization", self.parametrization, Parametrization, examples)
        check_positive("base_std", self.base_std)
        check_instance("fan_in", self.fan_in, bool, "True or False")

    @abstractmethod
    def scale_priors(self) -> dict[str, ScalePrior]:
        """The prior of each kind of group that this prior has, such as `UNIT` and `BLOCK`."""

    def weight_distribution(self, std: Scale) -> dist.Distribution:
        """The prior of the weights, given their scales."""
        return dist.Normal(0.0, std)

    def pool(self, second_moments: Array) -> Array:
        """What `m_step` reads of the weights' second moments: each row's sum."""
        return second_moments.sum(-1)

    def learned_groups(self) -> tuple[str, ...]:
        """The groups whose variance a fit is free to move."""
        return ()

    def m_step(self, row_moments: Array, columns: int) -> dict[str, Array]:
        """The best variance of each learned group, given each row's Σ E[(w / σ₀)²]."""
        return {}

    def outside_blocks(self) -> "Prior":
        """The prior for a network's layers that have no skip connection."""
        return self

    def base_std_for(self, inputs: int) -> float:
        return self.base_std / math.sqrt(inputs) if self.fan_in else float(self.base_std)

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Prior.__dataclass_fields__}


@dataclass(frozen=True)
class FixedScale(Prior):
    """A plain Gaussian prior that learns no scale: W_ij ~ N(0, base_std²)."""

    base_std: float = 1.0

    def scale_priors(self) -> dict[str, ScalePrior]:
        return {}


@dataclass(frozen=True)
class _LearnedScales(Prior):
    hyperprior: Hyperprior = field(default_factory=HalfCauchy)
    groups: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        super().__post_init__()
        examples = "HalfCauchy(), InverseGamma(), LogUniform() or Flat()"
        check_instance("hyperprior", self.hyperprior, Hyperprior, examples)

    def scale_priors(self) -> dict[str, ScalePrior]:
        return dict.fromkeys(self.groups, self.hyperprior)

    def learned_groups(self) -> tuple[str, ...]:
        return self.groups

    def outside_blocks(self) -> Prior:
        return ARD(self.hyperprior, **self._keywords())


@dataclass(frozen=True)
class ARD(_LearnedScales):
    """Automatic relevance determination: a variance λ_i for each input unit's outgoing weights.

    It selects input columns and hidden units. The bias is N(0, 1), outside every group.
    """

    groups: ClassVar[tuple[str, ...]] = (UNIT,)

    def m_step(self, row_moments: Array, columns: int) -> dict[str, Array]:
        return {UNIT: self.hyperprior.m_step(row_moments, columns)}


@dataclass(frozen=True)
class ADD(_LearnedScales):
    """Automatic depth determination: one variance τ for a residual block, bias included.

    It selects layers, so it needs a skip connection: `h + f(dense(name, h, ...))`.
    """

    groups: ClassVar[tuple[str, ...]] = (BLOCK,)

    def m_step(self, row_moments: Array, columns: int) -> dict[str, Array]:
        return {BLOCK: self.hyperprior.m_step(row_moments.sum(), row_moments.size * columns)}


@dataclass(frozen=True)
class ARDADD(_LearnedScales):
    """ARD and ADD together, for a residual block: row i has the variance λ_i τ.

    The bias is one more row, the last. Both scales have the same hyperprior.
    """

    groups: ClassVar[tuple[str, ...]] = (UNIT, BLOCK)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hyperprior.scale_free:
            warnings.warn(
                f"Under {self.hyperprior!r} only the product of the unit and block variances is "
                "identified, so the block variance is held at 1 and ARDADD acts as plain ARD. "
                "Use HalfCauchy or InverseGamma to learn the depth.",
                stacklevel=3,
            )

    def learned_groups(self) -> tuple[str, ...]:
        return (UNIT,) if self.hyperprior.scale_free else self.groups

    def m_step(self, row_moments: Array, columns: int) -> dict[str, Array]:
        unit, block = joint_m_step(self.hyperprior, row_moments, columns)
        return {UNIT: unit, BLOCK: block}


def check_prior(name: str, prior: Any) -> None:
    check_instance(name, prior, Prior, "a prior on weights, such as ARD(HalfCauchy(1.0))")
