"""Simulation-based calibration of the samplers on tiny networks (Talts et al., 2018).

Draw a network from the prior and targets from the network. If the sampler is right, the true value
of anything has a uniform rank among its posterior draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from numpyro import handlers
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.nuts import NUTS
from ppl_shrinkage.inference.mcmc.sampler import LogDensity
from ppl_shrinkage.inference.mcmc.starts import random_start
from ppl_shrinkage.runtime.randomness import as_key_data

_ROWS, _WARMUP, _KEPT, _BINS = 12, 200, 49, 5
# Correlated draws pile the ranks at both ends, even from an exact sampler.
_THINNING = 12
_HYPERPRIORS = (ps.InverseGamma(3.0, 2.0), ps.HalfCauchy(0.5))


@dataclass(frozen=True)
class TinyNetwork:
    """Three tanh units, and a residual block if the prior scales one."""

    prior: ps.Prior
    typical_noise: float = 0.5

    def __call__(self, x: Array, y: Array | None = None) -> None:
        plain = self.prior.outside_blocks()
        # The last row is a new one, with no target.
        hidden = jnp.tanh(ps.dense("hidden", jnp.vstack([x, jnp.ones(2)]), 3, prior=plain))
        if plain != self.prior:
            hidden += jnp.tanh(ps.dense("block", hidden, 3, prior=self.prior))
        mean = ps.dense("output", hidden, 1, prior=plain)[:, 0]
        noise = numpyro.sample("noise", dist.LogNormal(np.log(self.typical_noise), 0.4))
        with numpyro.plate("rows", len(x)):
            y = numpyro.sample("y", dist.Normal(mean[:-1], noise), obs=y)
        numpyro.deterministic("prediction", mean[-1])
        numpyro.deterministic("log_likelihood", dist.Normal(mean[:-1], noise).log_prob(y).sum())


def measure(
    sampler: str, simulations: int, seed: int, horseshoe: bool = False
) -> Iterator[dict[str, Any]]:
    """Calibrate NUTS on one prior, the default sampler on twelve, or either on two horseshoes."""
    if horseshoe:
        for index, slab in enumerate((None, 1.5)):
            chosen = NUTS() if sampler == "nuts" else ps.GibbsHMC(steps=50)
            rows = calibrate(
                chosen, TinyNetwork(ps.Horseshoe(0.5, slab)), simulations, 2 * seed + index
            )
            yield from ({"slab_scale": slab, **row} for row in rows)
        return
    if sampler == "nuts":
        yield from calibrate(NUTS(), TinyNetwork(ps.ARD(_HYPERPRIORS[0])), simulations, seed)
        return
    forms = ps.Expanded(), ps.Hierarchical()
    choices = product((ps.ARD, ps.ADD, ps.ARDADD), _HYPERPRIORS, forms)
    for index, (structure, hyperprior, form) in enumerate(choices):
        name = f"{structure.__name__}, {type(hyperprior).__name__}, {type(form).__name__}"
        model = TinyNetwork(structure(hyperprior, parametrization=form))
        rows = calibrate(ps.GibbsHMC(steps=50), model, simulations, 12 * seed + index)
        yield from ({"prior": name, **row} for row in rows)


def calibrate(
    sampler: ps.Sampler, model: TinyNetwork, simulations: int, seed: int
) -> Iterator[dict[str, Any]]:
    x = random_inputs(seed)
    return uniformity(rank(sampler, model, x, simulate(model, x, simulations, seed)))


class World(NamedTuple):
    """A draw from the prior, and the keys with which to fit it."""

    y: Array
    truths: dict[str, Array]
    start_key: Array
    chain_key: Array


def random_inputs(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(_ROWS, 2)).astype(np.float32)


def simulate(model: TinyNetwork, x: np.ndarray, simulations: int, seed: int) -> World:
    """Draw worlds along a first axis."""

    def world(key: Array) -> World:
        prior_draw_key, start_key, chain_key = jax.random.split(key, 3)
        sites = handlers.trace(handlers.seed(model, prior_draw_key)).get_trace(x)
        return World(sites["y"]["value"], _quantities(sites), start_key, chain_key)

    return jax.jit(jax.vmap(world))(jax.random.split(jax.random.key(seed), simulations))


def rank(sampler: ps.Sampler, model: TinyNetwork, x: np.ndarray, worlds: World) -> dict[str, Array]:
    """Fit the model to each world, and count the draws that lie below each true value."""

    def ranks(world: World) -> dict[str, Array]:
        density = LogDensity(model, Inputs((x, world.y)))
        start = random_start(model, as_key_data(world.start_key), density.inputs)

        def draw(state: Any, key: Array) -> Any:
            state, position, _ = sampler.step(key, state, density, _WARMUP)
            return state, _quantities(density.sites(position))

        keys = jax.random.split(world.chain_key, _WARMUP + _KEPT * _THINNING)
        _, draws = lax.scan(draw, sampler.init(start, density, _WARMUP), keys)
        return {
            name: jnp.sum(draws[name][_WARMUP::_THINNING] < true)
            for name, true in world.truths.items()
        }

    return jax.jit(jax.vmap(ranks))(worlds)


def uniformity(ranks: dict[str, Array]) -> Iterator[dict[str, Any]]:
    for name, simulated_ranks in ranks.items():
        counts = np.bincount(np.asarray(simulated_ranks) * _BINS // (_KEPT + 1), minlength=_BINS)
        yield {
            "quantity": name,
            "ranks in each fifth": " ".join(map(str, counts)),
            "p-value of uniformity": float(stats.chisquare(counts).pvalue),
        }


def _quantities(sites: dict[str, Any]) -> dict[str, Array]:
    """Pick the quantities to rank, all of which are unchanged by permuting the hidden units."""
    names = ("noise", "prediction", "log_likelihood", "hidden_unit", "hidden_global", "block_block")
    return {
        name: site["value"].ravel()[0] for name, site in sites.items() if name.startswith(names)
    }
