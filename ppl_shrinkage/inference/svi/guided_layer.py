"""One call of a layer under the guide: its M-step or its noise, its sites, and its output."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax

from ppl_shrinkage.inference.svi.output_estimators import (
    Drawing,
    LayerCall,
)
from ppl_shrinkage.model.factors import Factor, Family, Gaussian, Params, fitted, refinement_name
from ppl_shrinkage.model.layers.layer import WEIGHT, Layer
from ppl_shrinkage.model.layers.lookup import per_observation
from ppl_shrinkage.model.priors.base import ENTRY
from ppl_shrinkage.model.priors.hyperpriors import Hyperprior
from ppl_shrinkage.model.priors.noise import Noise
from ppl_shrinkage.model.priors.parametrizations import Expanded, Scale
from ppl_shrinkage.model.priors.per_weight import PerWeight
from ppl_shrinkage.runtime.randomness import RandomStream

#: Under an improper hyperprior the bound grows without limit as a variance goes to 0.
VARIANCE_FLOOR = 1e-12


class SiteDraw(NamedTuple):
    value: Array
    factor: dist.Distribution
    kl: Array | float


def initial_params(layer: Layer, name: str, family: Family, stream: RandomStream) -> Params:
    prior, params = layer.prior, Params()
    is_marginalised = name == family.collapse
    for part in () if is_marginalised else layer.parts:
        mean = stream["start"][part].normal(layer.shape(part)) / math.sqrt(layer.fan_in + 1)
        mean = jnp.asarray(layer.start.get(part, mean), float)
        multiplicative = part == WEIGHT and isinstance(prior, PerWeight) and prior.multiplicative
        params |= family.initial_params(f"{name}_{part}", mean, multiplicative)
    is_refined = (family.refine_scales or is_marginalised) and prior.allows_point_scales
    for group in prior.learned_groups() if is_refined else ():
        params[refinement_name(name, group)] = jnp.zeros(layer.shape(group))
    return params


class GuidedLayer:
    """Where scales are learned, the factors describe the weights that the layer applies, in either
    parametrization. Under `Dropout` they describe the sampled weights, before any noise.
    """

    def __init__(
        self,
        layer: Layer,
        name: str,
        params: Mapping[str, Array],
        family: Family,
        drawing: Drawing,
        stream: RandomStream,
    ) -> None:
        self.layer, self._drawing, self._stream = layer, drawing, stream
        self._factors = {p: self._factor(f"{name}_{p}", p, params, family) for p in layer.parts}
        self._variances: dict[str, Array] = {}
        self._noise = layer.prior.drawn_noise()
        if self._noise is not None:
            noise = self._noise.distribution()
            self._scales = {
                group: SiteDraw(value, noise.expand(value.shape).to_event(), 0.0)
                for group, value in draw_noise(layer, stream).items()
            }
        else:
            self._scales = self._learn_scales(name, params, family)

    def needs_a_draw_of(self, role: str) -> bool:
        """Whether it is a group whose scales have no point, and so need a factor of their own."""
        return role not in self._scales and role not in self.layer.parts

    def take_draw(self, group: str, draw: SiteDraw) -> None:
        self._scales[group] = draw
        self._variances[group] = self.layer.prior.scale_priors()[group].to_scale(draw.value) ** 2

    def site(self, role: str) -> SiteDraw:
        if role in self._scales:
            return self._scales[role]
        factor, stream = self._factors[role], self._stream[role]
        scale = self.layer.scale(role, {group: draw.value for group, draw in self._scales.items()})
        in_prior, afterwards = self.layer.prior.parametrization.split(scale)
        divisor = afterwards if self._noise is None else 1.0
        variance = self.layer.product(role, self._variances) if self._noise is None else in_prior**2
        if self.layer.prior.is_regularised:
            variance = scale**2
        kl = self._kl(role, variance * self.layer.base_std(role) ** 2)
        return SiteDraw(factor.sample(stream) / divisor, factor.divided_by(divisor), kl)

    def _factor(self, site: str, part: str, params: Mapping[str, Array], family: Family) -> Factor:
        return family.factor(params, site, self.layer.shape(part))

    def _second_moments(self) -> dict[str, Array]:
        return {part: factor.second_moment for part, factor in self._factors.items()}

    def _kl(self, part: str, prior_variance: Scale) -> Array:
        factor, layer, prior = self._factors[part], self.layer, self.layer.prior
        if part == WEIGHT and isinstance(prior, PerWeight):
            if self._drawing.sampled_kl:
                raise ValueError(
                    f"{type(prior).__name__} is improper, so an importance-weighted bound grows "
                    "without limit under it. Fit it with ShrinkageELBO."
                )
            return prior.kl(cast(Gaussian, factor).log_alpha).sum()
        if self._drawing.sampled_kl or (part == WEIGHT and not prior.is_gaussian):
            given_scales = layer.part_distribution(part, prior_variance**0.5)
            return factor.sampled_kl(given_scales, self._stream[part])
        return factor.kl(prior_variance)

    def output(self, inputs: Array) -> Array | None:
        """Draw the layer's output, or give None to have the layer apply its sites' values."""
        bias_scale: Scale = 1.0
        if self._noise is not None and isinstance(self.layer.prior.parametrization, Expanded):
            # Noise on each weight for each row would multiply the memory by the batch size.
            if not self._drawing.noise_per_row or ENTRY in self._scales:
                return None
            noise = draw_noise(self.layer, self._stream["per row"], inputs)
            scales = jax.tree.map(self._noise.to_scale, noise)
            inputs, bias_scale = self.layer.with_noise(inputs, scales)
        call = LayerCall(self.layer, inputs, self._factors, bias_scale)
        return self._drawing.estimator.draw(call, self._stream)

    def _learn_scales(
        self, name: str, params: Mapping[str, Array], family: Family
    ) -> dict[str, SiteDraw]:
        layer = self.layer
        has_scales = layer.prior.scale_priors() or layer.prior.has_sampled_hyperparameters
        if not (has_scales or isinstance(layer.prior, PerWeight)):
            return {}
        if family.point_estimates:
            raise ValueError(
                f"Layer {name!r} learns its scales, which needs Gaussian weights: with point "
                "estimates the scales would collapse. Give it the prior Dropout or FixedScale, "
                "with no sampled base_std, or fit with ShrinkageELBO."
            )
        if not layer.prior.allows_point_scales:
            return {}
        scales = {}
        for group, variance in self._m_step().items():
            if family.refine_scales and group in layer.prior.learned_groups():
                variance *= jnp.exp(fitted(params, refinement_name(name, group), variance.shape))
            variance = self._variances[group] = jnp.maximum(variance, VARIANCE_FLOOR)
            hyperprior = cast(Hyperprior, layer.prior.scale_priors()[group])
            value = hyperprior.from_variance(variance)
            point = dist.Delta(value, event_dim=value.ndim)
            scales[group] = SiteDraw(value, point, -hyperprior.log_density(variance))
        return scales

    def _m_step(self) -> dict[str, Array]:
        """The best variance of each group, as a constant for the gradient."""
        if not self.layer.prior.scale_priors():
            return {}
        return self.layer.prior.m_step(*self.layer.pool(lax.stop_gradient(self._second_moments())))


def draw_noise(layer: Layer, stream: RandomStream, inputs: Array | None = None) -> dict[str, Array]:
    """Values of a `Dropout` layer's noise sites; given `inputs`, one set for each observation."""
    noise, values = cast(Noise, layer.prior.drawn_noise()), {}
    for group in layer.prior.scale_priors():
        draw, shape = partial(noise.draw, stream[group]), layer.shape(group)
        values[group] = (
            draw(shape) if inputs is None else per_observation(inputs, math.prod(shape), draw)
        )
    return values
