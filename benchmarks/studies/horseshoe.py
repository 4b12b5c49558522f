"""`Horseshoe` and `fit_mcmc` against the same model in plain NumPyro, sampled by its NUTS."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer import MCMC, NUTS
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.arviz_versions import pareto_k
from ppl_shrinkage.inference.mcmc.modes import MOST_PARETO_K

_ROWS, _COLUMNS, _GLOBAL_SCALE, _CHAINS = 100, 200, 0.01, 2
_SLOPES = (2.0, -1.5, 1.0, -0.8, 0.6)


def measure(seed: int, draws: int) -> Iterator[dict[str, Any]]:
    return (compare(slab, seed, draws) for slab in (None, 2.0))


def sparse_line(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(_ROWS, _COLUMNS))
    return x, x[:, : len(_SLOPES)] @ _SLOPES + rng.normal(size=_ROWS)


def regression(slab: float | None) -> ps.Network:
    return ps.Network(hidden=(), prior=ps.Horseshoe(_GLOBAL_SCALE, slab))


def compare(slab: float | None, seed: int, draws: int) -> dict[str, Any]:
    x, y = sparse_line(seed)

    def plain(x: Array, y: Array) -> None:
        tau = numpyro.sample("tau", dist.HalfCauchy(_GLOBAL_SCALE))
        with numpyro.plate("columns", _COLUMNS):
            local = numpyro.sample("local", dist.HalfCauchy(1.0))
            raw = numpyro.sample("raw", dist.Normal())
        square = (tau * local) ** 2
        variance = square if slab is None else slab**2 * square / (slab**2 + square)
        slopes = numpyro.deterministic("slopes", raw * jnp.sqrt(variance))
        mean = numpyro.deterministic("mean", x @ slopes + numpyro.sample("bias", dist.Normal()))
        noise = numpyro.sample("noise", dist.HalfCauchy(1.0))
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)

    options = {"num_chains": _CHAINS, "chain_method": "sequential", "progress_bar": False}
    # With longer steps, a chain can stick in the funnel of a large slope, and keep diverging.
    nuts = MCMC(NUTS(plain, target_accept_prob=0.99), num_warmup=500, num_samples=draws, **options)
    nuts.run(jax.random.key(seed), x, y)
    theirs = jax.device_get(nuts.get_samples())
    fit = ps.fit_mcmc(regression(slab), x, y, key=seed, chains=_CHAINS, draws=draws)
    ours = fit.sample(key=seed, draws=_CHAINS * draws)
    our_slopes, nuts_slopes = ours["output_weight"][..., 0], theirs["slopes"]
    differences = np.abs(our_slopes.mean(axis=0) - nuts_slopes.mean(axis=0)) / nuts_slopes.std(
        axis=0
    )
    largest = np.argsort(-np.abs(our_slopes.mean(axis=0)))[: len(_SLOPES)]
    diagnosis = ps.diagnose(fit)
    densities = stats.norm.logpdf(y, theirs["mean"], theirs["noise"][:, None])
    their_k = pareto_k(densities.reshape(_CHAINS, draws, _ROWS))
    return {
        "slab_scale": slab,
        "largest difference of means, in stds": float(differences.max()),
        "median ratio of stds": float(np.median(our_slopes.std(axis=0) / nuts_slopes.std(axis=0))),
        "median τ": float(np.median(ours["output_global_std"])),
        "theirs": float(np.median(theirs["tau"])),
        "the five largest are real": bool(largest.max() < len(_SLOPES)),
        "divergences": int(fit.history["diverging"].sum()),
        "their divergences": int(nuts.get_extra_fields()["diverging"].sum()),
        "failed checks": list(diagnosis.problems),
        "share of rows with a high Pareto k": diagnosis.measures.get("pareto_k"),
        "their share": float(np.mean(their_k > MOST_PARETO_K)),
    }
