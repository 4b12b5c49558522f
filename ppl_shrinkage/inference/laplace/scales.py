"""The layers' prior variances: what they are for each weight, and their M-step."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.evidence.pooled_scales import MOST_FACTOR
from ppl_shrinkage.inference.laplace.layout import Layout
from ppl_shrinkage.inference.laplace.point_run import Named, scale_sites
from ppl_shrinkage.inference.svi.guided_layer import VARIANCE_FLOOR
from ppl_shrinkage.model.layers.layer import WEIGHT, Layer
from ppl_shrinkage.model.priors.hyperpriors import Hyperprior

_LEAST_DETERMINED = 1e-12


class Scales(NamedTuple):
    #: The variance of each group, by `{layer}_{group}`.
    by_group: dict[str, Any]
    #: The prior variance of each of the layers' weights, in the fit's order.
    by_weight: Any
    log_hyperprior: Any


def is_growing(before: Scales, after: Scales) -> bool:
    """Whether a variance has risen by about as much as one M-step allows."""
    ratios = (after.by_group[group] / variances for group, variances in before.by_group.items())
    return any((ratio > 0.99 * MOST_FACTOR).any() for ratio in ratios)


def scales_of(layers: Mapping[str, Layer], layout: Layout[str], variances: Named) -> Scales:
    by_weight, log_hyperprior = {}, jnp.zeros(())
    for name, layer in layers.items():
        sites = scale_sites(layer, name, variances)
        for part in layer.parts:
            std = layer.base_std(part) * layer.scale(part, sites)
            by_weight[f"{name}_{part}"] = jnp.broadcast_to(std**2, layer.shape(part))
        for group, hyperprior in layer.prior.scale_priors().items():
            log_density = cast(Hyperprior, hyperprior).log_density(variances[f"{name}_{group}"])
            log_hyperprior += log_density.sum()
    in_order = [by_weight[name].ravel() for name in layout.shapes if name in by_weight]
    return Scales(dict(variances), jnp.concatenate([jnp.zeros(0), *in_order]), log_hyperprior)


def m_step(
    layers: Mapping[str, Layer],
    layout: Layout[str],
    squares: Array,
    determined: Array,
    before: Named | None,
) -> Scales:
    """Set the variances by MacKay's update, within a factor of those `before`, if any are given.

    That is each prior's own M-step, given ‖w‖² for E‖w‖², and for a group's number of weights the
    number that the data determine. It has the same fixed points, and reaches them far sooner.
    """
    variances = {}
    for name, layer in layers.items():
        if not layer.prior.scale_priors():
            continue
        counts = determined_by_unit(name, layer, layout, determined).clip(min=_LEAST_DETERMINED)
        best = layer.prior.m_step(_pooled(name, layer, layout, squares), counts)
        for group, variance in best.items():
            if before is not None:
                last = before[f"{name}_{group}"]
                variance = jnp.clip(variance, last / MOST_FACTOR, last * MOST_FACTOR)
            variances[f"{name}_{group}"] = jnp.maximum(variance, VARIANCE_FLOOR)
    return scales_of(layers, layout, variances)


def determined_by_unit(name: str, layer: Layer, layout: Layout[str], determined: Any) -> Any:
    """Count the weights that the data determine, among those of each of a layer's inputs."""
    # `pool` divides by σ₀², which a count does not need.
    return _pooled(name, layer, layout, determined) * layer.base_std(WEIGHT) ** 2


def _pooled(name: str, layer: Layer, layout: Layout[str], by_weight: Array) -> Array:
    by_site = layout.split(by_weight)
    return layer.pool({part: by_site[f"{name}_{part}"] for part in layer.parts})[0]
