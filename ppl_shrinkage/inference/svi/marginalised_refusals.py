"""The models whose layer `EMGuide(collapse=...)` cannot integrate out, each with its cause."""

import operator
from collections.abc import Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, base_distribution, log_likelihood
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guided_run import GuidedRun
from ppl_shrinkage.inference.svi.marginalised_layer import MarginalisedLayer, shifted
from ppl_shrinkage.model.layers.layer import WEIGHT, Layer
from ppl_shrinkage.model.priors.per_weight import PerWeight
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.randomness import RandomStream

#: The sizes of the trial weights. Only large ones show a clip, and only small ones a slight bend.
_SIZES = (0.1, 1.0, 1000.0)
# It moves the parameters off any start at which a factor is 1, or a term is 0.
_JITTER = 0.3
_ROUNDING = 1e-4


def check_can_be_marginalised(
    guide: EMGuide, layers: Mapping[str, Layer], inputs: Inputs, are_minibatches: bool
) -> None:
    name = cast(str, guide.family.collapse)
    if name not in layers:
        raise ValueError(
            f"collapse must name one of the model's layers, {[*layers]}, not {name!r}."
        )
    if cause := _cause_in_the_layers(name, layers):
        raise _refusal(name, cause)
    if are_minibatches:
        raise _refusal(name, "its posterior needs every row at each step", "Leave out batch_size")
    _check_is_conjugate(guide, name, inputs)


def _cause_in_the_layers(name: str, layers: Mapping[str, Layer]) -> str | None:
    prior = layers[name].prior
    if layers[name].linear_map is not operator.matmul:
        return "it is not a dense layer"
    if isinstance(prior, PerWeight) or not prior.is_gaussian:
        return f"its prior {type(prior).__name__} does not make its weights Gaussian in groups"
    for other, layer in layers.items():
        if layer.prior.drawn_noise():
            return f"all rows must share one draw, and layer {other!r} has Dropout noise for each"
    return None


def _check_is_conjugate(guide: EMGuide, name: str, inputs: Inputs) -> None:
    """Try some weights, which must do nothing but add the layer's output to the target's mean."""
    targets: list[str] = []

    def densities(inputs: Inputs, size: Array, number: Array) -> list[dict[str, Array]]:
        stream = RandomStream(jnp.zeros(2, jnp.uint32), number)
        call_model = inputs.bind(guide.model)
        start = guide.run(call_model, None, stream)
        params = {k: v + _JITTER * stream[k].normal(jnp.shape(v)) for k, v in start.params.items()}
        layer = start.layers[name]
        weights = {f"{name}_{p}": size * stream[p].normal(layer.shape(p)) for p in layer.parts}
        without, tried = (guide.run(call_model, params | w, stream) for w in ({}, weights))
        target = _checked_target(name, without)
        targets.append(target["name"])
        outputs = cast(MarginalisedLayer, tried.marginalised).outputs
        expected = without.sites | {target["name"]: shifted(target, outputs)}
        own = {name + layer.site_suffix(part) for part in layer.parts}
        return [_log_densities(sites, own) for sites in (expected, tried.sites)]

    def at_each_size(inputs: Inputs) -> list[dict[str, Array]]:
        trials = jnp.array(_SIZES), jnp.arange(len(_SIZES))
        return lax.map(lambda trial: densities(inputs, *trial), trials)

    expected, found = jax.device_get(Compiled(at_each_size)(inputs))
    for site in expected:
        if not all(map(_is_close, expected[site], found[site])):
            if site == targets[0]:
                raise _refusal(name, f"its output is not simply added to the mean of {site!r}")
            raise _refusal(name, f"the site {site!r} depends on its output too")


def _checked_target(name: str, run: GuidedRun) -> Site:
    marginalised = cast(MarginalisedLayer, run.marginalised)
    if run.sites[name + marginalised.layer.site_suffix(WEIGHT)]["scale"] is not None:
        raise _refusal(name, "a scale handler reaches its prior")
    if (target := marginalised.target_among(run.sites)) is None:
        raise _refusal(name, "no site is observed after it")
    site, kind = target["name"], type(base_distribution(target["fn"]))
    if kind is not dist.Normal:
        raise _refusal(name, f"the site {site!r} is a {kind.__name__}, and not a Normal")
    if marginalised.outputs.size != np.size(target["value"]):
        shapes = f"{marginalised.outputs.shape}, and {site!r} has {np.shape(target['value'])}"
        raise _refusal(name, f"it must give only the mean, but its output has shape {shapes}")
    return target


def _log_densities(sites: Mapping[str, Site], left_out: set[str]) -> dict[str, Array]:
    samples = {k: s for k, s in sites.items() if s["type"] == "sample" and k not in left_out}
    return {name: log_likelihood(site) for name, site in samples.items()}


def _is_close(expected: np.ndarray, found: np.ndarray) -> bool:
    largest = np.max(np.abs(expected), initial=1.0, where=np.isfinite(expected))
    return np.allclose(found, expected, rtol=0, atol=_ROUNDING * largest, equal_nan=True)


def _refusal(
    name: str,
    cause: str,
    remedy: str = "Name a Gaussian dense layer whose output is the mean of an observed Normal",
) -> ValueError:
    return ValueError(
        f"Layer {name!r} cannot be integrated out, as {cause}. {remedy}, or leave out collapse."
    )
