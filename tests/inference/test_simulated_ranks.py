from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.distributions import biject_to
from scipy import stats

import ppl_shrinkage as ps
from benchmarks.studies import ranks
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.sampler import LogDensity

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]
NETWORK = ranks.TinyNetwork(ps.ARDADD(ps.HalfCauchy(0.5), parametrization=ps.Hierarchical()))
# A batch of chains waits for any that retries, so the test of chains at the truth covers retries.
BATCHED = ps.GibbsHMC(steps=50, retries=0)


def p_values(rows):
    return {row["quantity"]: row["p-value of uniformity"] for row in rows}


def test_nuts_gives_uniform_ranks():
    assert min(p_values(ranks.measure("nuts", 50, seed=0)).values()) > 0.01


def test_the_default_sampler_gives_uniform_ranks_and_they_would_show_a_wrong_prior():
    x, noisier = ranks.random_inputs(0), replace(NETWORK, typical_noise=1.5)
    both = ranks.simulate(NETWORK, x, 400, seed=0), ranks.simulate(noisier, x, 25, seed=0)
    found = ranks.rank(BATCHED, NETWORK, x, jax.tree.map(lambda *a: jnp.concatenate(a), *both))
    right, wrong = (
        p_values(ranks.uniformity({name: values[part] for name, values in found.items()}))
        for part in (slice(400), slice(400, None))
    )
    assert len(right) == 5
    assert min(right.values()) > 0.01
    assert wrong["noise"] < 1e-3


def test_chains_that_start_at_the_truth_keep_the_prior():
    """Unlike the ranks, this holds however slowly an exact chain mixes (Geweke, 2004)."""
    x, sampler = np.random.default_rng(0).normal(size=(12, 2)), ps.GibbsHMC(steps=20)

    def before_and_after(world_key, chain_key):
        world = handlers.trace(handlers.seed(NETWORK, world_key)).get_trace(x)
        density = LogDensity(NETWORK, Inputs((x, world.pop("y")["value"])))
        truth = {
            name: biject_to(site["fn"].support).inv(site["value"])
            for name, site in world.items()
            if site["type"] == "sample"
        }
        state = sampler.init(truth, density, 0)
        # Masses taken from the start would tie the kernel to the truth.
        curvatures = jax.tree.map(lambda c: jnp.full_like(c, 20), state.curvatures)
        state, _ = jax.lax.scan(
            lambda state, key: sampler.step(key, state, density, 0)[:2],
            state._replace(curvatures=curvatures),
            jax.random.split(chain_key, 10),
        )
        return {name: jnp.stack([v, state.position[name]]) for name, v in truth.items()}

    keys = jax.random.split(jax.random.key(0), (2, 4000))
    for name, pairs in jax.lax.map(lambda pair: before_and_after(*pair), keys.T).items():
        first = pairs.reshape(4000, 2, -1)[..., 0]
        assert np.mean(first[:, 0] != first[:, 1]) > 0.8, name
        centred = stats.rankdata(first).reshape(first.shape) / first.size - 0.5
        for moment in (centred, np.abs(centred)):
            assert abs(stats.ttest_rel(*moment.T).statistic) < 4, name
