"""Where an `EMGuide` starts, given an earlier fit under the same priors or under others."""

import math

from ppl_shrinkage.inference.posterior import Posterior, check_layers_match
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.structure import SiteShapes
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import mean_name, means_among, site_of, stored_draws
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.model.priors.parametrizations import Expanded
from ppl_shrinkage.runtime.randomness import Shape


def warm_start(init: Posterior, model: Model, shapes: SiteShapes) -> Arrays:
    """Give the stacked parameters that `init` lends to `model`, whose sites have these shapes."""
    is_same_model = init.model == model
    if not is_same_model:
        _check_same_sites(init.structure.given, shapes)
    check_layers_match(init, shapes.layers)
    # Its draws start a layer that the fit integrated out, under a guide that does not.
    draws = stored_draws(init.stacked_params)
    params = init.stacked_params | {mean_name(site): v.mean(axis=1) for site, v in draws.items()}
    if not is_same_model:
        return _across_priors(params, init.structure.given, shapes)
    # A linearised fit's marginals are far too wide for a mean field.
    return means_among(params) if init.is_linearised else params


def _function_params(shapes: SiteShapes) -> dict[str, Shape]:
    """List what describes the function. Spreads and scales belong to the prior that made them."""
    layers = shapes.layers.items()
    scales = {f"{name}_{group}" for name, layer in layers for group in layer.prior.scale_priors()}
    means = {
        k: shape for k, shape in means_among(shapes.params).items() if site_of(k) not in scales
    }
    return means | shapes.model_params


def _check_same_sites(old: SiteShapes, new: SiteShapes) -> None:
    theirs, ours = _function_params(old), _function_params(new)
    if name := min((name for name, _ in theirs.items() ^ ours.items()), default=None):
        there, here = (f"of shape {s[name]}" if name in s else "absent" for s in (theirs, ours))
        cause = f"{site_of(name)!r} is {there} there and {here} here"
    elif not new.layers:
        cause = "this one has no layer"
    else:
        return
    raise ValueError(
        f"init was fitted to another model, and {cause}. Pass a fit of this one, or of one that "
        "differs only in its layers' priors."
    )


def _across_priors(params: Arrays, old: SiteShapes, new: SiteShapes) -> Arrays:
    start = {name: params[name] for name in params.keys() & _function_params(new)}
    for name, layer in new.layers.items():
        for part in layer.parts:
            mean = mean_name(f"{name}_{part}")
            start[mean] = (
                params[mean] * _mean_noise(old.layers[name], part) / _mean_noise(layer, part)
            )
    return start


def _mean_noise(layer: Layer, part: str) -> float:
    """Under `Dropout`, a factor describes the weights before the noise multiplies them."""
    noise = layer.prior.drawn_noise()
    if not (noise and layer.prior.parametrization == Expanded() and part in layer.grouped_parts):
        return 1.0
    mean = noise.mean ** len(layer.prior.scale_priors())
    return mean if math.isfinite(mean) and mean != 0 else 1.0
