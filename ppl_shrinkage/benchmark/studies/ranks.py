"""Simulation-based calibration of NUTS on a tiny ARD network (Talts et al., 2018).

Draw a network from the prior and targets from the network. If the sampler is right, the true value
of anything has a uniform rank among its posterior draws.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer import Predictive
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.chains import Chains
from ppl_shrinkage.inference.mcmc.fit import random_start
from ppl_shrinkage.inference.mcmc.nuts import NUTS
from ppl_shrinkage.inference.trace import Model

_ROWS, _KEPT, _THINNING, _BINS = 12, 49, 6, 5
_QUANTITIES = ("noise", "prediction")


def tiny_network(x: Array, y: Array | None = None, typical_noise: float = 0.5) -> None:
    prior = ps.ARD(ps.InverseGamma(3.0, 2.0))
    # The last row is a new one, with no target.
    hidden = jnp.tanh(ps.dense("hidden", jnp.vstack([x, jnp.ones(2)]), 3, prior=prior))
    mean = ps.dense("output", hidden, 1, prior=prior)[:, 0]
    numpyro.deterministic("prediction", mean[-1])
    noise = numpyro.sample("noise", dist.LogNormal(np.log(typical_noise), 0.4))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean[:-1], noise), obs=y)


def measure(simulations: int, seed: int, truth: Model = tiny_network) -> Iterator[dict[str, Any]]:
    """`truth` makes the data. Any other than the fitted model should fail."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(_ROWS, 2)).astype(np.float32)
    simulate = jax.jit(Predictive(truth, num_samples=simulations))
    worlds = jax.device_get(simulate(jax.random.key(seed), x))
    chains, start = Chains(tiny_network, NUTS(), 200, _KEPT * _THINNING), random_start(tiny_network)
    ranks: dict[str, list[int]] = {name: [] for name in _QUANTITIES}
    for index, y in enumerate(worlds["y"]):
        keys, inputs = rng.integers(2**32, size=(2, 2), dtype=np.uint32), Inputs.of((x, y))
        latent, _ = chains.run(keys[:1], [start(keys[1], inputs)], inputs, progress=False)
        draws = _with_prediction({k: v[0, ::_THINNING] for k, v in latent.items()}, x)
        for name in _QUANTITIES:
            ranks[name].append(int(np.sum(np.asarray(draws[name]) < worlds[name][index])))
    for name, found in ranks.items():
        counts = np.bincount(np.array(found) * _BINS // (_KEPT + 1), minlength=_BINS)
        yield {
            "quantity": name,
            "ranks in each fifth": " ".join(map(str, counts)),
            "p-value of uniformity": float(stats.chisquare(counts).pvalue),
        }


@jax.jit
def _with_prediction(latent: dict[str, Array], x: Array) -> dict[str, Array]:
    return Predictive(tiny_network, latent, return_sites=_QUANTITIES)(jax.random.key(0), x)
