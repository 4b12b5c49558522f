"""What every prior on a tensor of weights provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, cast

from ppl_shrinkage.model.priors.hyperparameters import (
    Hyperparameter,
    as_float,
    check_hyperparameter,
    holds_a_sampled_value,
    is_sampled,
)
from ppl_shrinkage.model.priors.hyperpriors import Hyperprior, JointHyperprior, ScalePrior
from ppl_shrinkage.model.priors.joint_m_step import joint_m_step
from ppl_shrinkage.model.priors.noise import Noise
from ppl_shrinkage.model.priors.parametrizations import Expanded, Parametrization, Scale
from ppl_shrinkage.support.arrays import namespace
from ppl_shrinkage.support.checks import check_instance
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
        base_std: σ₀, in the units of a weight. It may be a sample site's value.
        fan_in: Whether to divide σ₀ by the square root of the number of inputs.

    Notes:
        `scale_priors` maps "unit", "entry", "block" or "global" to a hyperprior, and a weight's
        variance is the product over its groups. The default `m_step` covers any one of those, or
        one of the first two with one of the last two. It takes the weights to be Gaussian, so under
        another `weight_distribution` the bound is valid, but the scales are not at its optimum.

        The parametrization does not change the bound of `EMGuide`, but it matters to NUTS and to
        other guides. An improper prior cannot take a sampled `base_std`.
    """

    parametrization: Parametrization = field(default_factory=Expanded)
    base_std: Hyperparameter = 1.0
    fan_in: bool = False

    def __post_init__(self) -> None:
        examples = "Expanded() or Hierarchical()"
        check_instance("parametrization", self.parametrization, Parametrization, examples)
        check_hyperparameter("base_std", self.base_std)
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

    @property
    def has_sampled_hyperparameters(self) -> bool:
        """Whether it or a hyperprior holds a JAX array, which may follow a sample site."""
        hyperpriors = [p for p in self.scale_priors().values() if isinstance(p, Hyperprior)]
        return holds_a_sampled_value([vars(self), *map(vars, hyperpriors)])

    @property
    def allows_point_scales(self) -> bool:
        """Whether a fit may hold the scales at the point that `m_step` gives.

        Not if they share a parent, sampled or inside a joint hyperprior. Their density then grows
        without limit as they and that parent go to 0 together, and so would the bound.
        """
        is_joint = any(isinstance(p, JointHyperprior) for p in self.scale_priors().values())
        return not (is_joint or self.has_sampled_hyperparameters)

    def drawn_noise(self) -> Noise | None:
        """The noise that the scales are, if they are drawn and not learned."""
        priors = list(self.scale_priors().values())
        noise = next((prior for prior in priors if isinstance(prior, Noise)), None)
        if noise is not None and any(prior != noise for prior in priors):
            raise ValueError(f"{self!r} mixes a noise with another prior. Give all groups one.")
        return noise

    def m_step(self, moments: Array, counts: Any) -> dict[str, Array]:
        """The best variances, given Σ E[(w / σ₀)²] and the number of weights in each unit or entry.

        This suits one kind of group, or units or entries together with one scale that they share.
        """
        priors = cast(dict[str, Hyperprior], self.scale_priors())
        match (
            [g for g in priors if g in (UNIT, ENTRY)],
            [g for g in priors if g in (BLOCK, GLOBAL)],
        ):
            case [local], []:
                return {local: priors[local].m_step(moments, counts)}
            case [], [shared]:
                count = namespace(counts).broadcast_to(counts, moments.shape).sum()
                return {shared: priors[shared].m_step(moments.sum(), count)}
            case [local], [shared]:
                variances = joint_m_step(priors[local], priors[shared], moments, counts)
                return dict(zip((local, shared), variances, strict=True))
        raise ValueError(
            f"No M-step covers the groups {[*priors]}, so give {self!r} its own m_step."
        )

    def outside_blocks(self) -> Prior:
        """The prior for a network's layers that have no skip connection."""
        return self

    def base_std_for(self, fan_in: int) -> Scale:
        return self.base_std / math.sqrt(fan_in) if self.fan_in else as_float(self.base_std)

    def _refuse_sampled_base_std(self, reason: str) -> None:
        if is_sampled(self.base_std):
            raise ValueError(
                f"This {type(self).__name__} cannot take a sampled base_std, as {reason}. Give it "
                "a Python number, or use a prior such as ARD(HalfCauchy())."
            )

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Prior.__dataclass_fields__}


def check_prior(name: str, prior: Any) -> None:
    check_instance(name, prior, Prior, "a prior on weights, such as ARD(HalfCauchy(1.0))")
