"""What every prior on a tensor of weights provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, cast

from ppl_shrinkage.model.priors.hyperpriors import Hyperprior, ScalePrior
from ppl_shrinkage.model.priors.noise import Noise
from ppl_shrinkage.model.priors.parametrizations import Expanded, Parametrization, Scale
from ppl_shrinkage.support.arrays import namespace
from ppl_shrinkage.support.checks import check_instance, check_positive
from ppl_shrinkage.support.lazy import Array, dist

#: One scale for each place along the group axis: for a matrix, each row, or input unit.
UNIT = "unit"
#: One scale for the whole tensor and its bias.
BLOCK = "block"
#: One scale for the whole tensor, but not its bias.
GLOBAL = "global"
#: One scale for each weight.
ENTRY = "entry"


@dataclass(frozen=True, kw_only=True)
class Prior(ABC):
    """Base class of the priors on a weight matrix: W_ij ~ N(0, σ₀² × its groups' variances).

    A subclass is a frozen dataclass that gives `scale_priors`, and `weight_distribution` if the
    weights are not Gaussian. Every prior takes these keywords.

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
        """The `Hyperprior` or `Noise` of each kind of group: unit, block, global or entry."""

    def weight_distribution(self, std: Scale) -> dist.Distribution:
        """The prior of the weights, given their scales: that of std × a standard weight."""
        return dist.Normal(0.0, std)

    @property
    def is_gaussian(self) -> bool:
        """Whether the weights' KL has the closed form. Otherwise it is sampled."""
        return type(self).weight_distribution is Prior.weight_distribution

    def regularised(self, scale: Scale) -> Scale:
        """The factor on a weight, given the product of its groups' scales."""
        return scale

    @property
    def is_regularised(self) -> bool:
        """Whether `regularised` changes anything."""
        return type(self).regularised is not Prior.regularised

    def learned_groups(self) -> tuple[str, ...]:
        """The groups whose variance a fit is free to move."""
        return tuple(g for g, prior in self.scale_priors().items() if isinstance(prior, Hyperprior))

    def drawn_noise(self) -> Noise | None:
        """The noise that the scales are, if they are drawn and not learned."""
        priors = list(self.scale_priors().values())
        noise = next((prior for prior in priors if isinstance(prior, Noise)), None)
        if noise is not None and any(prior != noise for prior in priors):
            raise ValueError(f"{self!r} mixes a noise with another prior. Give all groups one.")
        return noise

    def m_step(self, moments: Array, counts: Any) -> dict[str, Array]:
        """The best variances, given Σ E[(w / σ₀)²] and the number of weights in each unit or entry.

        This suits one kind of group. A prior with several needs their joint optimum.
        """
        (group, hyperprior), *others = self.scale_priors().items()
        if others:
            raise ValueError(f"{self!r} has several kinds of group, so give it its own m_step.")
        if group in (BLOCK, GLOBAL):
            counts = namespace(counts).broadcast_to(counts, moments.shape).sum()
            moments = moments.sum()
        return {group: cast(Hyperprior, hyperprior).m_step(moments, counts)}

    def outside_blocks(self) -> Prior:
        """The prior for a network's layers that have no skip connection."""
        return self

    def base_std_for(self, fan_in: int) -> float:
        return self.base_std / math.sqrt(fan_in) if self.fan_in else float(self.base_std)

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Prior.__dataclass_fields__}


def check_prior(name: str, prior: Any) -> None:
    check_instance(name, prior, Prior, "a prior on weights, such as ARD(HalfCauchy(1.0))")
