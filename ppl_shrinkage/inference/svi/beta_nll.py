"""The β-NLL correction to the fit of a network that also predicts its own noise."""

import jax.numpy as jnp
from jax import lax
from numpyro.primitives import Messenger

from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.model.likelihoods.numbers import NOISE_SCALE


class WeightRowsByNoise(Messenger):
    """Weight each row's log-likelihood by its predicted noise scale, held constant.

    Left alone, the network calls hard rows noisy and stops fitting them, which costs accuracy
    (β-NLL with β = ½: Seitzer et al., 2022). The weights average 1 over a batch, so the balance
    with the KL stays. The result is no longer a bound.
    """

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "deterministic" and msg["name"] == NOISE_SCALE:
            scales = lax.stop_gradient(msg["value"]).reshape(len(msg["value"]), -1)
            self._weights = jnp.mean(scales / scales.mean(axis=0), axis=1)
        elif msg["type"] == "sample" and msg["name"] == TARGET:
            # A tracer that stayed here could not be pickled for a worker.
            msg["scale"] = self._weights
            del self._weights
