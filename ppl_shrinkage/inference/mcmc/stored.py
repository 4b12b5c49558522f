"""Running a model on the draws that a sampler stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.inference.trace import Model, Run
from ppl_shrinkage.model.layers.layer import TAG
from ppl_shrinkage.support.randomness import RandomStream

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Replay:
    """`params` hold each latent site's draws, of shape (chains, draws, ...).

    Unless `in_order`, they are visited so that any number of them is spread over every chain.
    """

    model: Model
    in_order: bool = False

    def run(
        self, call_model: Callable[[], Any], params: Mapping[str, Array], stream: RandomStream
    ) -> Run:
        values = {}
        for name, stored in params.items():
            chains, length = stored.shape[:2]
            order = np.arange(chains * length)
            if not self.in_order:
                order = np.argsort(np.argsort(order * _GOLDEN_RATIO % 1))
            index = jnp.asarray(order)[stream.draw % len(order)]
            values[name] = jnp.asarray(stored)[index // length, index % length]
        return _ReplayedRun(values, stream).through(call_model)


class _ReplayedRun(Run):
    def __init__(self, values: Mapping[str, Array], stream: RandomStream) -> None:
        super().__init__(stream)
        self._values = values

    def process_message(self, msg: Site) -> None:
        name = msg.get("name", "")
        if msg["type"] != "sample" or msg["value"] is not None or name not in self._values:
            return
        value, shape = self._values[name], msg["fn"].shape(msg["kwargs"]["sample_shape"])
        if value.shape != shape:
            raise ValueError(
                f"The site {name!r} needs shape {shape} here, but was sampled with {value.shape}. "
                "Use the model that was fitted, on inputs with the same columns."
            )
        if TAG in msg["infer"]:
            layer, role = msg["infer"][TAG]
            self.layers[layer.scoped_name(name, role)] = layer
        msg["value"] = value
        self.latent_sites.append(name)
