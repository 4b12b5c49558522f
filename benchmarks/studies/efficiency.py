"""Effective draws a CPU-second of the default sampler and of NUTS, on small models and networks."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

import ppl_shrinkage as ps
from benchmarks.studies.horseshoe import regression, sparse_line
from ppl_shrinkage.analysis.checks import Mixing
from ppl_shrinkage.benchmark.harness.methods import mixing_scores
from ppl_shrinkage.benchmark.harness.splits import Split
from ppl_shrinkage.benchmark.uci import load_dataset
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.nuts import NUTS
from ppl_shrinkage.inference.mcmc.sampler import chain_lengths

#: The standard errors and the estimates of Rubin's (1981) eight schools.
SCHOOLS = np.array([[15.0, 10, 16, 11, 9, 11, 10, 18], [28.0, 8, -3, 7, -1, 1, 18, 12]])
#: Each table's chains, as a share of the samplers' default lengths.
_LENGTHS = {"boston": 1.0, "concrete": 0.4}


def eight_schools(errors: Array, y: Array | None = None) -> None:
    mean = numpyro.sample("mean", dist.Normal(0, 5))
    spread = numpyro.sample("spread", dist.HalfCauchy(5))
    with numpyro.plate("schools", len(errors)):
        effects = mean + spread * numpyro.sample("standard", dist.Normal())
        numpyro.sample("y", dist.Normal(effects, errors), obs=y)


def measure(seed: int, data_dir: Path | None = None) -> Iterator[dict[str, Any]]:
    yield from small_models(seed)
    for table in _LENGTHS:
        yield from network(table, seed, data_dir)


def small_models(seed: int) -> Iterator[dict[str, Any]]:
    """Fit each model twice, since only the first fit compiles."""
    cases: dict[str, tuple[Any, ...]] = {
        "eight schools": (eight_schools, *SCHOOLS),
        "horseshoe": (regression(None), *sparse_line(seed)),
    }
    for name, arguments in cases.items():
        for sample in (ps.fit_mcmc, ps.fit_nuts):
            seconds, effective = [], []
            for key in (2 * seed, 2 * seed + 1):
                began = time.process_time()
                fit = sample(*arguments, key=key, progress=False)
                seconds.append(time.process_time() - began)
                effective.append(Mixing.of(fit, fit.inputs).effective_draws)
            yield {
                "model": name,
                "sampler": sample.__name__,
                "gradients a draw": float(fit.history["n_steps"].mean()),
                "divergences": int(fit.history["diverging"].sum()),
                "least effective draws a second, first fit": effective[0] / seconds[0],
                "second fit": effective[1] / seconds[1],
            }


def network(table: str, seed: int, data_dir: Path | None) -> Iterator[dict[str, Any]]:
    """Sample 50 ReLU units on the table's first split. The seconds include compilation."""
    split = Split.of(load_dataset(table, data_dir), 0, seed)
    x, y, x_test = split.standardised()
    for sample, sampler in ((ps.fit_mcmc, ps.GibbsHMC()), (ps.fit_nuts, NUTS())):
        usual = chain_lengths(sampler, None)
        lengths: Any = {name: round(_LENGTHS[table] * count) for name, count in usual.items()}
        began = time.process_time()
        fit = sample(ps.Network(hidden=(50,)), x, y, key=seed, progress=False, **lengths)
        seconds = time.process_time() - began
        # Stacking would hide how well each sampler's own draws predict.
        unstacked = ps.Posterior.from_draws(fit.model, fit.params, x, y)
        draws = unstacked.predict(x_test, key=0, draws=2000)
        scores = split.score(draws["mean"], draws["noise_scale"])
        mixing: Any = mixing_scores(fit, Inputs.of((x_test,)))
        # Those rates are by the clock, which a busy machine slows.
        effective = mixing["median_effective_draws_per_second"] * fit.record.seconds
        yield {
            "model": table,
            "sampler": sample.__name__,
            "gradients a draw": float(fit.history["n_steps"].mean()),
            **{name: scores[name] for name in ("rmse", "log_likelihood")},
            **{name: mixing[name] for name in ("divergences", "median_r_hat", "r_hat_95")},
            "CPU seconds": seconds,
            "median effective draws a second": effective / seconds,
        }
