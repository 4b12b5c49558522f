"""Dropout as a prior (Nalisnick, Hernández-Lobato and Smyth, ICML 2019)."""

import math
import warnings
from dataclasses import dataclass, field, replace

from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.model.priors.hyperpriors import ScalePrior
from ppl_shrinkage.model.priors.noise import Noise
from ppl_shrinkage.model.priors.parametrizations import Hierarchical
from ppl_shrinkage.model.priors.per_weight import WeightARD
from ppl_shrinkage.model.priors.structures import ADD, ARD, ARDADD, FixedScale
from ppl_shrinkage.support.checks import check_instance


@dataclass(frozen=True)
class Dropout(Prior):
    """A prior whose scales are noise: drawn and averaged over, where `ARD` would learn them.

    In the `Expanded()` parametrization the noise multiplies the layer's inputs, as in ordinary
    dropout. In the `Hierarchical()` one it is the weights' prior scale.

    With noise on blocks, a `Network`'s other layers get none under `ADD`, and noise on each unit
    under `ARDADD`. A block computes h + f(ξ (h W + b)). That is h + ξ f(h W + b) for a 0/1 mask and
    any f with f(0) = 0, which `Network` requires. For other positive noise it is so only with ReLU.

    Under `Hierarchical()`, point estimates of the weights predict with no noise, and are
    overconfident. Of this package's noises, only `InverseNakagamiNoise` has a finite objective
    there. `BernoulliNoise`, `ImportanceWeightedBound` and `TailAdaptive` are refused.

    Its `base_std` and its noise's parameters must be plain numbers, and not sampled values.

    Args:
        noise: Such as `BernoulliNoise(0.1)`. Subclass `Noise` for any other distribution.
        structure: The class `ARD` for noise on each input unit, `ADD` for one noise on a residual
            block and its bias, or `ARDADD` for both. Bernoulli `ADD` is stochastic depth.
            `WeightARD` puts noise on each weight (DropConnect), which a batch's rows then share.
    """

    noise: Noise
    structure: type[ARD | ADD | ARDADD | WeightARD] = field(default=ARD, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_sampled_base_std("training under noise takes its prior as fixed")
        check_instance("Dropout's noise", self.noise, Noise, "a noise such as BernoulliNoise(0.1)")
        if self.structure not in (ARD, ADD, ARDADD, WeightARD):
            raise ValueError(
                "structure must be one of the classes ARD, ADD, ARDADD and WeightARD, without "
                f"brackets, but it is {self.structure!r}."
            )
        if isinstance(self.parametrization, Hierarchical):
            self._check_hierarchical()
        elif math.isinf(self.noise.variance):
            warnings.warn(
                f"Var[ξ] is infinite for {self.noise!r}, so under a Gaussian likelihood only the "
                "importance-weighted bounds are finite, training may diverge, and a few draws "
                "dominate predictive means. To fit the horseshoe, use ARD(HalfCauchy()).",
                stacklevel=3,
            )

    def scale_priors(self) -> dict[str, ScalePrior]:
        return dict.fromkeys(self.structure.groups, self.noise)

    def outside_blocks(self) -> Prior:
        if self.structure is WeightARD:
            return self
        if self.structure is ADD:
            return FixedScale(**self._keywords())
        # Whoever built this prior has had its warning.
        with warnings.catch_warnings(action="ignore"):
            return replace(self, structure=ARD)

    def _check_hierarchical(self) -> None:
        if self.noise.distribution().support.is_discrete:
            raise ValueError(
                f"{self.noise!r} can be 0, and a Gaussian of scale 0 has no density, so it has no "
                "hierarchical parametrization. Use Expanded(), or a continuous noise."
            )
        if math.isinf(self.noise.moment(-2)):
            warnings.warn(
                f"E[ξ⁻²] is infinite for {self.noise!r}, so the hierarchical objective's "
                "expectation is -∞: training will be erratic, and will pull weights to 0. "
                "Use Expanded(), or InverseNakagamiNoise.",
                stacklevel=4,
            )
