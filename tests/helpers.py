"""Small models and data that several test files use."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import ppl_shrinkage as ps
from ppl_shrinkage.inference.svi.objectives import Step
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data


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
        return guide.run(lambda: guide.model(*data), None, RandomStream(as_key_data(0))).params

    return jax.device_get(jax.jit(start)())


def terms(objective, guide, params, *data, key=0, row_weights=None):
    step = Step(guide, lambda: guide.model(*data), params, as_key_data(key), 1.0, row_weights)
    return objective.terms(step)


def plain_linear_model(x, y=None):
    """Conjugate: Gaussian weights and bias, and a known noise of 0.5."""
    mean = numpyro.deterministic("mean", ps.dense("linear", x, 1, prior=ps.FixedScale())[:, 0])
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, 0.5), obs=y)


def exact_posterior(x, y):
    """The mean and covariance of that model's weights, then bias."""
    design = np.column_stack([x, np.ones(len(x))])
    covariance = np.linalg.inv(np.eye(design.shape[1]) + design.T @ design / 0.25)
    return covariance @ design.T @ y / 0.25, covariance


def _small(settings):
    """The default fit with a small hidden layer, or a brief one if `settings` ask for steps."""
    takes_steps = (
        settings.keys() & {"prior", "objective", "blocks", "batch_size", "learning_rate"}
        or settings.get("members") == 1
        or settings.get("likelihood") == "mixture"
        or settings.get("inference") is not None
    ) and settings.get("inference") != "laplace"
    return {"hidden": (12,), "steps": 400 if takes_steps else None, "random_state": 0, **settings}


def regressor(**settings):
    return ps.ShrinkageRegressor(**_small(settings))


def classifier(**settings):
    return ps.ShrinkageClassifier(**_small(settings))


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))
