"""The regularised horseshoe (Piironen and Vehtari, 2017)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ppl_shrinkage.model.priors.base import GLOBAL, UNIT, Prior
from ppl_shrinkage.model.priors.hyperparameters import (
    Hyperparameter,
    check_hyperparameter,
    is_sampled,
)
from ppl_shrinkage.model.priors.hyperpriors import HalfCauchy, ScalePrior
from ppl_shrinkage.model.priors.parametrizations import Scale
from ppl_shrinkage.support.arrays import (
    namespace,
)
from ppl_shrinkage.support.lazy import Array, jnp, lax

_NEWTON_STEPS = 12


@dataclass(frozen=True)
class Horseshoe(Prior):
    """A local scale λ_i for each input unit, and a global τ that pulls the whole layer to 0.

        W_ij ~ N(0, σ₀² v_i),  1 / v_i = 1 / c² + 1 / (τ λ_i)²,
        λ_i ~ half-Cauchy(1),  τ ~ half-Cauchy(global_scale)

    The samplers draw τ. `fit_svi` and `fit_laplace` hold it at `global_scale`, since a point
    estimate would all but ignore its prior. If a hyperparameter is sampled, `fit_svi` fits
    distributions to τ and λ instead. The bias is N(0, 1), and no skip connection is needed.

    Args:
        global_scale: Smaller expects fewer units to matter.
        slab_scale: c, the scale that a unit tends to once it escapes. None is the plain horseshoe.
    """

    global_scale: Hyperparameter = 1.0
    slab_scale: Hyperparameter | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hyperparameter("Horseshoe's global_scale", self.global_scale)
        if not is_sampled(self.slab_scale) and self.slab_scale == math.inf:
            object.__setattr__(self, "slab_scale", None)
        if self.slab_scale is not None:
            check_hyperparameter("Horseshoe's slab_scale", self.slab_scale)

    def scale_priors(self) -> dict[str, ScalePrior]:
        return {UNIT: HalfCauchy(1.0), GLOBAL: HalfCauchy(self.global_scale)}

    def learned_groups(self) -> tuple[str, ...]:
        return (UNIT,)

    def regularised(self, scale: Scale) -> Scale:
        if self.slab_scale is None:
            return scale
        return scale / namespace(scale, self.slab_scale).hypot(1.0, scale / self.slab_scale)

    @property
    def is_regularised(self) -> bool:
        return self.slab_scale is not None

    def m_step(self, moments: Array, counts: Any) -> dict[str, Array]:
        product = HalfCauchy(self.global_scale).m_step(moments, counts)
        if self.slab_scale is not None:
            product = self._under_the_slab(product, moments, counts, self.slab_scale**2)
        square = self.global_scale**2
        return {UNIT: product / square, GLOBAL: jnp.full((), square, moments.dtype)}

    def _under_the_slab(self, plain: Array, moments: Array, counts: Any, slab: float) -> Array:
        """s = (τ λ)² solves D s / (1 + s / c²) + 2 s² / (τ² + s) = M, whose left side rises.

        Newton's steps in log s start from the plain horseshoe's root, which lies below. Where the
        slab flattens that side they would overshoot, so each keeps within the middle of a bracket.
        """
        square, moments = self.global_scale**2, jnp.maximum(moments, 1e-30)

        def step(_: Array, search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            log_s, low, high = search
            s = jnp.exp(log_s)
            kept, share = 1 / (1 + s / slab), s / (square + s)
            total, slope = counts * kept + 2 * share, counts * kept**2 + 2 * share * (2 - share)
            excess = log_s + jnp.log(total / moments)
            low, high = jnp.where(excess < 0, log_s, low), jnp.where(excess > 0, log_s, high)
            newton = log_s - excess * total / slope
            is_inside = (low <= newton) & (newton <= high)
            return jnp.where(is_inside, newton, (low + high) / 2), low, high

        low = jnp.log(jnp.maximum(plain, 1e-35))
        high = jnp.log(moments / 2 + jnp.sqrt(square * moments / 2))
        return jnp.exp(lax.fori_loop(0, _NEWTON_STEPS, step, (low, low, high))[0])
