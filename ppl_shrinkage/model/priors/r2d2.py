"""The R2-D2 prior (Zhang, Naughton, Bondell and Reich, 2022)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ppl_shrinkage.model.priors.base import UNIT, Prior
from ppl_shrinkage.model.priors.hyperparameters import (
    Hyperparameter,
    as_float,
    check_hyperparameter,
)
from ppl_shrinkage.model.priors.hyperpriors import JointHyperprior, ScalePrior
from ppl_shrinkage.support.lazy import dist


@dataclass(frozen=True)
class R2D2(Prior):
    """A prior on the share R² of variance that a layer explains, which its inputs compete for.

        W_ij ~ N(0, σ₀² φ_i R² / (1 - R²)),  φ ~ Dirichlet(concentration),
        R² ~ Beta(mean × precision, (1 - mean) × precision)

    In a linear model on standardised inputs, R² has its usual meaning if `base_std` is the noise's
    scale, which may be a sample site. The weights are Gaussian, where the paper's are Laplace.

    The site `unit_std` holds s_i = √(φ_i R² / (1 - R²)). With ω = Σ s_i², R² is ω / (1 + ω), and
    φ_i is s_i² / ω. The bias is N(0, 1). `fit_laplace` refuses this prior.

    Args:
        mean: The prior mean of R², between 0 and 1.
        precision: Higher holds R² closer to that mean. The defaults make it uniform.
        concentration: Smaller expects fewer inputs to take most of the variance.
    """

    mean: Hyperparameter = 0.5
    precision: Hyperparameter = 2.0
    concentration: Hyperparameter = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hyperparameter("R2D2's mean", self.mean, below=1)
        check_hyperparameter("R2D2's precision", self.precision)
        check_hyperparameter("R2D2's concentration", self.concentration)

    def scale_priors(self) -> dict[str, ScalePrior]:
        return {UNIT: _SharesOfVariance(self.mean, self.precision, self.concentration)}


@dataclass(frozen=True)
class _SharesOfVariance(JointHyperprior):
    mean: Hyperparameter
    precision: Hyperparameter
    concentration: Hyperparameter
    quantity: ClassVar[str] = "std"

    def joint_distribution(self, units: int) -> dist.Distribution:
        from ppl_shrinkage.model.priors.r2d2_scales import R2D2Scales

        mean, precision = as_float(self.mean), as_float(self.precision)
        explained, unexplained = mean * precision, (1 - mean) * precision
        return R2D2Scales(explained, unexplained, as_float(self.concentration), units)
