"""The timed model as someone would write and fit it with NumPyro alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from jax import Array
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

from ppl_shrinkage.benchmark.timing.handwritten import CONCENTRATION, RATE


def build_svi(
    optimizer: optax.GradientTransformation, width: int, batch_size: int, draws: int
) -> SVI:
    def model(x: Array, y: Array | None = None) -> None:
        size = None if y is None else min(batch_size, len(x))
        rows = numpyro.plate("rows", len(x), subsample_size=size)
        if y is not None:
            with rows as batch:
                x, y = x[batch], y[batch]
        hidden = jax.nn.relu(_layer("hidden", x, width))
        hidden += jax.nn.relu(_layer("block", hidden, width, residual=True))
        mean = numpyro.deterministic("mean", _layer("output", hidden, 1)[:, 0])
        noise = numpyro.sample("noise", dist.HalfCauchy(1.0))
        with rows:
            numpyro.sample("y", dist.Normal(mean, noise), obs=y)

    guide = AutoNormal(model, init_loc_fn=numpyro.infer.init_to_feasible, init_scale=0.01)
    return SVI(model, guide, optimizer, Trace_ELBO(num_particles=draws))


def trainer(svi: SVI, x: Array, y: Array, steps: int) -> Callable[[], Any]:
    """`svi.run` without its progress bar.

    On its own it compiles at every call. Under `jit` it compiles once, so that its steps can be
    timed apart from that.
    """
    key = jax.random.key(0)
    start = svi.init(key, x, y)

    @jax.jit
    def run(state: Any, x: Array, y: Array) -> Any:
        return svi.run(key, steps, x, y, progress_bar=False, init_state=state)

    return lambda: run(start, x, y)


def _layer(name: str, inputs: Array, width: int, residual: bool = False) -> Array:
    hyperprior = dist.InverseGamma(CONCENTRATION, RATE)
    features = inputs.shape[1]
    variance = numpyro.sample(f"{name}_unit", hyperprior.expand((features + residual,)).to_event())
    if residual:
        variance *= numpyro.sample(f"{name}_block", hyperprior)
    std = jnp.sqrt(variance)
    weight_prior = dist.Normal(0.0, std[:features, None]).expand((features, width))
    bias_prior = dist.Normal(0.0, std[-1] if residual else 1.0).expand((width,))
    weight = numpyro.sample(f"{name}_weight", weight_prior.to_event())
    return inputs @ weight + numpyro.sample(f"{name}_bias", bias_prior.to_event())
