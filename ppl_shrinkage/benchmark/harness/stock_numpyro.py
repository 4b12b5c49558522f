"""The paper's ARD-ADD network, as someone would write and fit it with NumPyro alone."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from jax import Array
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

from ppl_shrinkage.benchmark.harness import paper
from ppl_shrinkage.benchmark.harness.methods import TEST_DRAWS, Budget, Method
from ppl_shrinkage.benchmark.harness.splits import Scores, Split

#: The parameters of the inverse gamma hyperprior on every variance.
CONCENTRATION, RATE = 3.0, 3.0


class StockNumPyro(Method):
    """Follows the paper's protocol with NumPyro's `AutoNormal` guide and `Trace_ELBO`."""

    obeys = paper.PaperMethod.obeys

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"steps": paper.protocol_steps(split, budget)}

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        steps, key = paper.protocol_steps(split, budget), jax.random.key(split.seed)
        means, noises = _fit_and_predict(steps, key, *split.standardised())
        return [split.score(np.asarray(means), np.asarray(noises)[:, None])]


@partial(jax.jit, static_argnames="steps")  # Or NumPyro would compile hundreds of small programs.
def _fit_and_predict(steps: int, key: Array, x: Array, y: Array, test: Array) -> tuple[Array, ...]:
    """Return draws of the test rows' means, and of the noise."""
    svi = build_svi(optax.adam(paper.LEARNING_RATE), paper.WIDTH, paper.BATCH_SIZE, paper.DRAWS)
    keys = jax.random.split(key, 3)
    fit = svi.run(keys[0], steps, x, y, progress_bar=False)
    latent = svi.guide.sample_posterior(keys[1], fit.params, x, y, sample_shape=(TEST_DRAWS,))
    latent.pop("mean", None)
    means = Predictive(svi.model, latent, return_sites=["mean"])(keys[2], test)["mean"]
    return means, latent["noise"]


def build_svi(
    optimizer: optax.GradientTransformation, width: int, batch_size: int, draws: int
) -> SVI:
    """Build the model and its guide. `draws` is the number of Monte Carlo draws in a step."""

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
