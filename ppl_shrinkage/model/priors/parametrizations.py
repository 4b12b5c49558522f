"""Two ways to write one prior (Nalisnick, Hernández-Lobato and Smyth, ICML 2019)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from ppl_shrinkage.support.lazy import Array

Scale = Array | float


class Parametrization(ABC):
    """Where a group's random scale ξ enters: the weights' prior, or the forward pass."""

    #: Marks a sample site whose value is not yet the weight that the layer applies.
    site_prefix: ClassVar[str]

    @abstractmethod
    def split(self, scale: Scale) -> tuple[Scale, Scale]:
        """The factor on the sampled weights' prior std, and the factor applied after sampling."""


@dataclass(frozen=True)
class Hierarchical(Parametrization):
    """Centred: W ~ N(0, σ₀² ξ²), and the layer computes h W."""

    site_prefix: ClassVar[str] = ""

    def split(self, scale: Scale) -> tuple[Scale, Scale]:
        return abs(scale), 1.0  # Gaussian noise can be negative


@dataclass(frozen=True)
class Expanded(Parametrization):
    """Non-centred, or multiplicative noise: W̃ ~ N(0, σ₀²), and the layer computes (h ⊙ ξ) W̃."""

    site_prefix: ClassVar[str] = "raw_"

    def split(self, scale: Scale) -> tuple[Scale, Scale]:
        return 1.0, scale
