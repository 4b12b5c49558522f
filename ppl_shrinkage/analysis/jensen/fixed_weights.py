"""A model with `Dropout` layers as a function of its noise alone, in either parametrization."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, row_log_likelihood
from ppl_shrinkage.inference.svi.guided_layer import draw_noise
from ppl_shrinkage.inference.trace import LayerWatcher, Model
from ppl_shrinkage.model.layers.layer import LAYER_OUTPUT, TAG, TENSORS, WEIGHT, Layer
from ppl_shrinkage.model.priors.base import BLOCK, ENTRY
from ppl_shrinkage.model.priors.noise import Noise
from ppl_shrinkage.model.priors.parametrizations import Parametrization
from ppl_shrinkage.runtime.parallel import tracing
from ppl_shrinkage.runtime.randomness import RandomStream

#: The scales ξ, by layer and group.
NoiseValues = dict[str, dict[str, Array]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AtFixedWeights:
    """It is a pytree, so that data and weights reach compiled code as arguments."""

    inputs: Inputs
    values: dict[str, Array]
    model: Model = field(metadata={"static": True})
    #: Each `Dropout` layer's name, its facts, and the shape of its inputs.
    noisy_layers: tuple[tuple[str, Layer, tuple[int, ...]], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, model: Model, inputs: Inputs, values: Mapping[str, Any]) -> "AtFixedWeights":
        arrays = {name: jnp.asarray(value) for name, value in values.items()}
        handler = _Substitute(arrays, {})
        jax.eval_shape(lambda inputs: handler.log_likelihoods(model, inputs), inputs)
        if not handler.noisy_layers:
            raise ValueError("The model has no Dropout layer, so it has no noise and no gap.")
        if unused := sorted(arrays.keys() - handler.used):
            raise ValueError(f"values holds {unused}, which the model does not use. Remove them.")
        return cls(inputs, arrays, model, tuple(handler.noisy_layers))

    @property
    def layers(self) -> dict[str, Layer]:
        return {name: layer for name, layer, _ in self.noisy_layers}

    def noises(self) -> dict[str, Noise]:
        return {
            name: cast(Noise, layer.prior.drawn_noise()) for name, layer, _ in self.noisy_layers
        }

    def shared_parametrization(self) -> Parametrization:
        first, *others = {layer.prior.parametrization for layer in self.layers.values()}
        if others:
            raise ValueError("The layers differ in parametrization. Pass the one to measure.")
        return first

    def draw(self, stream: RandomStream, per_row: bool) -> NoiseValues:
        noises, scales = self.noises(), {}
        for name, layer, shape in self.noisy_layers:
            values = draw_noise(layer, stream[name], jnp.empty(shape) if per_row else None)
            scales[name] = jax.tree.map(noises[name].to_scale, values)
        return scales

    def log_likelihoods(self, noise: NoiseValues) -> Array:
        """Give each observation's log-likelihood, with the noise multiplying the layers' inputs."""
        return _Substitute(self.values, noise).log_likelihoods(self.model, self.inputs)

    def log_priors(self, noise: NoiseValues) -> Array:
        """Give the log prior of each row of weights, or each block, with the noise as its scale."""
        terms = []
        for name, layer in self.layers.items():
            by_unit = []
            for part in layer.grouped_parts:
                std = layer.base_std(part) * jnp.abs(layer.product(part, noise[name]))
                density = layer.part_distribution(part, std).log_prob(self.values[f"{name}_{part}"])
                by_unit.append(density.sum(layer.axes_within_a_unit if part == WEIGHT else None))
            by_row = jnp.hstack(by_unit)
            terms.append(by_row.sum(keepdims=True) if BLOCK in noise[name] else by_row)
        return jnp.concatenate(terms)


class _Substitute(LayerWatcher):
    def __init__(self, values: Mapping[str, Array], noise: NoiseValues) -> None:
        super().__init__()
        self._values, self._noise = values, noise
        self.noisy_layers: list[tuple[str, Layer, tuple[int, ...]]] = []
        self.used: set[str] = set()

    def log_likelihoods(self, model: Model, inputs: Inputs) -> Array:
        with tracing, handlers.block(), handlers.trace() as sites, self:
            inputs.bind(model)()
        return row_log_likelihood(sites, inputs.row_count)

    def process_message(self, msg: Site) -> None:
        super().process_message(msg)
        if msg["type"] == TENSORS:
            msg["value"] = self._parts(self.layer_name, msg["layer"], None)
        elif msg["type"] == LAYER_OUTPUT:
            msg["value"] = self._output(self.layer_name, msg["layer"], msg["args"][0])
        elif msg["type"] == "sample" and TAG in msg["infer"]:
            layer, role = msg["infer"][TAG]
            # The output is computed from `values` and `noise`, so these go unread.
            msg["value"] = jnp.ones(layer.shape(role))
        elif msg["type"] == "sample" and msg["value"] is None:
            msg["value"] = self._value(msg["name"], msg["fn"].shape(msg["kwargs"]["sample_shape"]))
        elif msg["type"] == "param" and msg["name"] in self._values:
            msg["value"] = self._value(msg["name"], self._values[msg["name"]].shape)

    def _value(self, name: str, shape: tuple[int, ...]) -> Array:
        if name not in self._values or self._values[name].shape != shape:
            raise ValueError(
                f"The site {name!r} needs a value of shape {shape}. Pass a Posterior and all the "
                "data that it was fitted to, targets included, or put the site in values."
            )
        self.used.add(name)
        return self._values[name]

    def _parts(self, name: str, layer: Layer, inputs: Any) -> list[Array]:
        has_units = isinstance(inputs, Array) and ENTRY not in layer.prior.scale_priors()
        if layer.prior.drawn_noise() and not has_units:
            raise ValueError(
                f"The gap is measured for noise on the inputs of dense and conv, but that of "
                f"{name!r} is on its weights. Give it another prior."
            )
        return [self._value(f"{name}_{part}", layer.shape(part)) for part in layer.parts]

    def _output(self, name: str, layer: Layer, inputs: Array) -> Array:
        parts = self._parts(name, layer, inputs)
        if layer.prior.drawn_noise():
            self.noisy_layers.append((name, layer, inputs.shape))
        inputs, bias_scale = layer.with_noise(inputs, self._noise.get(name, {}))
        return layer.affine(inputs, *parts, bias_scale=bias_scale)
