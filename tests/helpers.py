"""Small models and data that several test files use."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import ppl_shrinkage as ps
from ppl_shrinkage.inference.objectives import Step
from ppl_shrinkage.support.randomness import RandomStream, key_words


def line(rows, noise=0.3, seed=0):
    """Two inputs, of which only the first matters."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2)).astype(np.float32)
    return x, (2 * x[:, 0] + 1 + noise * rng.normal(size=rows)).astype(np.float32)


def linear_model(x, y=None):
    mean = ps.dense("linear", x, 1, prior=ps.ARD())[..., 0]
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    numpyro.deterministic("mean", mean)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def initial_params(guide, *data):
    def start():
        return guide.run(lambda: guide.model(*data), None, RandomStream(key_words(0))).params

    return jax.device_get(jax.jit(start)())


def terms(objective, guide, params, *data, key=0, row_weights=None):
    step = Step(guide, lambda: guide.model(*data), params, key_words(key), 1.0, row_weights)
    return objective.terms(step)
