"""Gaussian priors, by which of a layer's weights share a scale."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import ClassVar

from ppl_shrinkage.model.priors.base import BLOCK, UNIT, Prior
from ppl_shrinkage.model.priors.hyperparameters import Hyperparameter
from ppl_shrinkage.model.priors.hyperpriors import HalfCauchy, Hyperprior, ScalePrior
from ppl_shrinkage.support.checks import check_instance


@dataclass(frozen=True)
class FixedScale(Prior):
    """A plain Gaussian prior that learns no scale: W_ij ~ N(0, base_std²)."""

    base_std: Hyperparameter = 1.0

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
        if self.hyperprior.scale_free:
            self._refuse_sampled_base_std(f"{self.hyperprior!r} prefers no scale")

    def scale_priors(self) -> dict[str, ScalePrior]:
        return dict.fromkeys(self.groups, self.hyperprior)

    def outside_blocks(self) -> Prior:
        return ARD(self.hyperprior, **self._keywords())


@dataclass(frozen=True)
class ARD(_LearnedScales):
    """Automatic relevance determination: a variance λ_i for each input unit's outgoing weights.

        W_ij ~ N(0, σ₀² λ_i),  λ_i ~ hyperprior

    It selects input columns and hidden units. The bias is N(0, 1), outside every group.
    """

    groups: ClassVar[tuple[str, ...]] = (UNIT,)


@dataclass(frozen=True)
class ADD(_LearnedScales):
    """Automatic depth determination: one variance τ for a residual block, bias included.

        W_ij, b_j ~ N(0, σ₀² τ),  τ ~ hyperprior

    It selects layers, so it needs a skip connection: `h + f(dense(name, h, ...))`.
    """

    groups: ClassVar[tuple[str, ...]] = (BLOCK,)


@dataclass(frozen=True)
class ARDADD(_LearnedScales):
    """ARD and ADD together, for a residual block: row i has the variance λ_i τ.

    The bias is one more row, the last. Both scales have the same hyperprior.

    Under `LogUniform` or `Flat` only the product λ_i τ is identified, so τ is held at 1.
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
