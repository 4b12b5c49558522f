"""A fit's values, put back into the module that `shrink` was given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.inference.source import Key
from ppl_shrinkage.inference.trace import LayerWatcher
from ppl_shrinkage.model.factors import Correlated, Factor, Point
from ppl_shrinkage.model.layers.layer import BIAS, START, TENSORS, WEIGHT, Layer
from ppl_shrinkage.model.modules.shrink import MODULE
from ppl_shrinkage.model.priors.base import BLOCK
from ppl_shrinkage.model.priors.parametrizations import Expanded
from ppl_shrinkage.model.priors.per_weight import PRUNING_LOG_ALPHA, PerWeight
from ppl_shrinkage.runtime.parallel import tracing
from ppl_shrinkage.runtime.randomness import as_key_data

if TYPE_CHECKING:
    from ppl_shrinkage.inference.posterior import Posterior

_DRAWS_TO_PICK_FROM = 1000


def fitted_module(fit: Posterior, name: str | None, key: Key | None) -> Any:
    """See `Posterior.module`."""
    if key is not None and fit.is_linearised:
        raise ValueError(
            "A draw of fit_laplace is a linearised function, which no module's weights can hold. "
            "Leave out the key for the module of means, or use as_function."
        )
    if key is None:
        fit.moments("A module of means, which a call without a key asks for,")
        fit, position, key_data = fit.member(0), 0, np.zeros(2, np.uint32)
    else:
        rng = np.random.default_rng(key_data := np.asarray(as_key_data(key)))
        fit = fit.member(int(rng.integers(fit.members)))
        position = rng.choice(fit.source.spread(fit.stacked_params, _DRAWS_TO_PICK_FROM, key_data))
    values = jax.tree.map(lambda draws: draws[0], fit.latent_values(np.array([position]), key_data))
    elsewhere = jax.tree.map(jnp.asarray, values)  # The rest of the model runs on this draw.
    if fit.has_moments:
        moments = fit.moments("module")
        if key is None:
            values |= _means(moments, fit.structure.given.layers)
        for layer_name, layer in fit.structure.given.layers.items():
            for part, is_off in switched_off(moments, layer_name, layer).items():
                values[f"{layer_name}_{part}"] = values[f"{layer_name}_{part}"] * ~is_off
    inputs = fit.inputs.at_most(2) if fit.structure.takes_any_rows else fit.inputs
    filler = _Fill(values)
    with (
        tracing,
        # A blank row may be outside a likelihood's support, which no module depends on.
        numpyro.validation_enabled(False),
        handlers.block(),
        handlers.seed(rng_seed=0),
        filler,
        handlers.substitute(data=elsewhere),
    ):
        inputs.bind(fit.model)()
    return filler.module(name)


def switched_off(moments: Mapping[str, Factor], name: str, layer: Layer) -> dict[str, np.ndarray]:
    """Masks, by part, of the groups or single weights whose means are lost in their variances."""
    factors = {part: moments[f"{name}_{part}"] for part in layer.grouped_parts}
    is_single = isinstance(layer.prior, PerWeight)
    # Correlated weights can matter a great deal together, however wide each one's marginal is.
    has_no_say = isinstance(factors[WEIGHT], Point | Correlated)
    if has_no_say or not (is_single or layer.prior.learned_groups()):
        return {}
    excesses = {}
    for part, factor in factors.items():
        excess = np.exp(PRUNING_LOG_ALPHA) * np.square(factor.mean) - np.asarray(factor.variance)
        axes = None if part == BIAS else () if is_single else layer.axes_within_a_unit
        excesses[part] = excess.sum(axes, keepdims=True)
    if layer.prior.scale_priors().keys() == {BLOCK}:
        excesses = dict.fromkeys(excesses, sum(excess.sum() for excess in excesses.values()))
    return {part: np.asarray(excess <= 0) for part, excess in excesses.items()}


def _means(moments: Mapping[str, Factor], layers: Mapping[str, Layer]) -> dict[str, np.ndarray]:
    """Give the means on the real line, where all of a module's sites lie."""
    means = {site: np.asarray(factor.mean) for site, factor in moments.items()}
    for name, layer in layers.items():
        if (noise := layer.prior.drawn_noise()) and layer.prior.parametrization == Expanded():
            if not np.isfinite(noise.mean):
                raise ValueError(f"{noise!r} has no mean, nor have the weights. Pass a key.")
            for site in (f"{name}_{part}" for part in layer.grouped_parts):
                means[site] = means[site] * noise.mean ** len(layer.prior.scale_priors())
    return means


class _Fill(LayerWatcher):
    def __init__(self, values: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self._values = values
        self._modules: dict[str, Any] = {}

    def process_message(self, msg: Site) -> None:
        super().process_message(msg)
        if msg["type"] == TENSORS:
            sites = (f"{self.layer_name}_{part}" for part in msg["layer"].parts)
            msg["value"] = [jnp.asarray(self._values[site]) for site in sites]
        elif msg["type"] == "sample" and START in msg["infer"]:
            msg["value"] = jnp.asarray(self._values[msg["name"]])

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] == MODULE:
            scope = self.layer_name.rpartition("/")[0]
            self._modules[f"{scope}/{msg['module_name']}".lstrip("/")] = msg["value"]

    def module(self, name: str | None) -> Any:
        if not self._modules:
            raise ValueError("The model never calls shrink, so it has no module. Use sample().")
        if name is None and len(self._modules) == 1:
            (name,) = self._modules
        if name not in self._modules:
            raise ValueError(f"Name one of the model's modules, {[*self._modules]}, not {name!r}.")
        return self._modules[name]
