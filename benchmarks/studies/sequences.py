"""A recurrent cell on sequences in which 3 channels of 20 matter."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

import ppl_shrinkage as ps

_ROWS, _LENGTH, _CHANNELS, _REAL, _UNITS, _NOISE = 400, 10, 20, 3, 12, 0.1


def recurrent_model(x: Array, y: Array | None = None) -> None:
    driven = ps.weights("input", (x.shape[-1], _UNITS), prior=ps.ARD())
    recurrent = ps.weights("state", (_UNITS, _UNITS), prior=ps.ARD())

    def cell(state: Array, inputs: Array) -> tuple[Array, None]:
        return jnp.tanh(inputs @ driven + state @ recurrent), None

    state, _ = jax.lax.scan(cell, jnp.zeros((len(x), _UNITS)), x.swapaxes(0, 1))
    mean = ps.dense("output", state, 1, prior=ps.ARD())[:, 0]
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def sequences(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs, the targets, and the real channels.

    The target is a saturating memory of two channels, plus the third, two steps from the end.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(_ROWS, _LENGTH, _CHANNELS)).astype(np.float32)
    real, state = rng.choice(_CHANNELS, _REAL, replace=False), np.zeros(_ROWS)
    for step in x.swapaxes(0, 1):
        state = np.tanh(0.7 * state + 0.6 * step[:, real[0]] - 0.4 * step[:, real[1]])
    y = state + 0.5 * x[:, -3, real[2]] + _NOISE * rng.normal(size=_ROWS)
    return x, y / y.std(), np.sort(real)


def measure(seeds: range) -> Iterator[dict[str, Any]]:
    for seed in seeds:
        x, y, real = sequences(seed)
        fit = ps.fit_svi(recurrent_model, x, y, key=seed, batch_size=64)
        relevance = ps.relevance(fit)
        selected = np.flatnonzero(relevance["selected"])
        yield {
            "real": real.tolist(),
            "selected": selected.tolist(),
            "exact": np.array_equal(real, selected),
            "least real relevance": float(relevance["relevance"][real].min()),
            "most other": float(relevance["relevance"].drop(real).max()),
        }
