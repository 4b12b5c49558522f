"""Effective draws a CPU-second of the default sampler and of NUTS, on small models."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

import ppl_shrinkage as ps
from benchmarks.studies.horseshoe import regression, sparse_line
from ppl_shrinkage.analysis.checks import Mixing

#: The standard errors and the estimates of Rubin's (1981) eight schools.
SCHOOLS = np.array([[15.0, 10, 16, 11, 9, 11, 10, 18], [28.0, 8, -3, 7, -1, 1, 18, 12]])


def eight_schools(errors: Array, y: Array | None = None) -> None:
    mean = numpyro.sample("mean", dist.Normal(0, 5))
    spread = numpyro.sample("spread", dist.HalfCauchy(5))
    with numpyro.plate("schools", len(errors)):
        effects = mean + spread * numpyro.sample("standard", dist.Normal())
        numpyro.sample("y", dist.Normal(effects, errors), obs=y)


def measure(seed: int) -> Iterator[dict[str, Any]]:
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
