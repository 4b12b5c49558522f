"""The layer that `EMGuide(collapse=...)` integrates out (Ober and Aitchison, 2021).

Given a draw of everything else, a linear layer under a Gaussian likelihood has a Gaussian
posterior. Using that as its factor keeps its dependence on the layers before it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ppl_shrinkage.inference.observations import (
    Site,
    is_factor,
    observed_sites,
    weighted_log_likelihood,
)
from ppl_shrinkage.inference.svi.guided_layer import GuidedLayer
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.model.factors import Factor, Family, Point
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT, Layer
from ppl_shrinkage.model.priors.parametrizations import Scale
from ppl_shrinkage.runtime.randomness import RandomStream

# In roundings of the Gram matrix's diagonal. Collinear units would otherwise break its Cholesky
# factorisation. Any Gaussian gives a true bound, so this can only loosen it.
_JITTER = 8.0


class Conditional(NamedTuple):
    """The weights' Gaussian, given the rest of one run. A bias is the last unit.

    Attributes:
        mean: Shape (width, units). The layer's outputs are independent of each other.
        root: Shape (width, units, units). The covariance is rootᵀ root.
        target: The observed site, with the mean output taken off its value.
        spread: What the weights' variance adds to the expected negative log-likelihood.
        kl: From this Gaussian to the weights' prior.
    """

    mean: Array
    root: Array
    target: Site
    spread: Array
    kl: Array


class MarginalisedLayer(GuidedLayer):
    """It applies the draw that `params` hold under its sites' names, and otherwise gives 0.

    Its weights have no moments for an M-step, so its scales take gradient steps.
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
        super().__init__(layer, name, params, replace(family, refine_scales=True), drawing, stream)
        self._weight_site = name + layer.site_suffix(WEIGHT)
        self._prior_variances: dict[str, Array] = {}

    def output(self, inputs: Array) -> Array:
        self._inputs, self.outputs = inputs, cast(Array, super().output(inputs))
        return self.outputs

    def target_among(self, sites: Mapping[str, Site]) -> Site | None:
        """Find the first site that is observed after this layer."""
        later = list(sites)[list(sites).index(self._weight_site) :]
        observed = observed_sites({name: sites[name] for name in later}).values()
        return next((site for site in observed if not is_factor(site)), None)

    def conditional(
        self, sites: Mapping[str, Site], row_weights: Array | None, kl_weight: Array | float
    ) -> Conditional:
        """Give the factor that is best for a run in which this layer gave 0.

        Being the best, it needs no gradient of its own.
        """
        target, width = cast(Site, self.target_among(sites)), self.layer.width
        design = self._inputs.reshape(math.prod(self._inputs.shape[:-1]), self.layer.inputs)
        if self.layer.has_bias:
            design = jnp.column_stack([design, jnp.ones(len(design))])
        prior_std = jnp.sqrt(jnp.vstack([self._prior_variances[p] for p in self.layer.parts])).T

        # It is quadratic, so its derivatives hold the noise and every mask, scale and weight.
        slope = jax.grad(lambda out: weighted_log_likelihood(shifted(target, out.T), row_weights))
        zeros = jnp.zeros((width, len(design)))
        _, precisions = jax.jvp(slope, (zeros,), (zeros - 1,))

        # A GPU's default keeps ten bits of a product, too few for a Cholesky factor.
        with jax.default_matmul_precision("highest"):
            held_std = lax.stop_gradient(prior_std)
            whitened = lax.stop_gradient(design) * held_std[:, None, :]
            root = jax.vmap(_inverse_root)(whitened, lax.stop_gradient(precisions / kl_weight))
            mean = jnp.zeros_like(held_std)
            for _ in range(2):  # The second Newton step undoes the jitter's pull on the mean.
                gradient = slope((held_std * mean) @ design.T) @ design * held_std / kl_weight
                step = jnp.einsum(
                    "wji,wj->wi", root, jnp.einsum("wij,wj->wi", root, gradient - mean)
                )
                mean = lax.stop_gradient(mean + step)

            ratio = held_std / prior_std
            second_moments = ratio**2 * (mean**2 + jnp.sum(root**2, axis=1))
            log_stds = jnp.log(ratio * jnp.diagonal(root, axis1=1, axis2=2))
            mean, root = mean * held_std, root * held_std[:, None, :]
            variances = jnp.sum(jnp.einsum("ru,wku->wrk", design, root) ** 2, axis=-1)
            return Conditional(
                mean,
                root,
                shifted(target, design @ mean.T),
                spread=jnp.sum(precisions * variances) / 2,
                kl=jnp.sum((second_moments - 1) / 2 - log_stds),
            )

    def draw(self, conditional: Conditional, stream: RandomStream) -> dict[str, Array]:
        """Draw each part."""
        standard = stream.normal(conditional.mean.shape)
        units = (conditional.mean + jnp.einsum("wku,wk->wu", conditional.root, standard)).T
        parts = {WEIGHT: units[: self.layer.inputs], BIAS: units[-1]}
        return {part: parts[part] for part in self.layer.parts}

    def _factor(self, site: str, part: str, params: Mapping[str, Array], family: Family) -> Factor:
        return Point(params.get(site, jnp.zeros(self.layer.shape(part))))

    def _second_moments(self) -> dict[str, Array]:
        """The scales start from the M-step of a new layer's weights."""
        typical = 1 / (self.layer.fan_in + 1)
        return {part: jnp.full(self.layer.shape(part), typical) for part in self.layer.parts}

    def _kl(self, part: str, prior_variance: Scale) -> Array:
        """Keep the variance for `conditional`, which has the KL of both parts together."""
        self._prior_variances[part] = jnp.broadcast_to(prior_variance, self.layer.shape(part))
        return jnp.zeros(())


def shifted(target: Site, outputs: Array) -> Site:
    """Taking outputs off a normal site's value gives the density of adding them to its mean."""
    return target | {"value": target["value"] - outputs.reshape(jnp.shape(target["value"]))}


def _inverse_root(whitened: Array, precisions: Array) -> Array:
    """Give L⁻¹, where L Lᵀ is the posterior precision of weights whose prior is N(0, 1)."""
    gram = (whitened.T * precisions) @ whitened
    identity = jnp.eye(len(gram))
    jitter = _JITTER * math.sqrt(len(gram)) * jnp.finfo(gram.dtype).eps
    factor = jnp.linalg.cholesky(identity + gram + jitter * identity * gram)
    return solve_triangular(factor, identity, lower=True)
