"""The README's model on Concrete: what `fit_svi`'s defaults gain, and their cost in the bound."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import load_concrete, standard_splits
from ppl_shrinkage.benchmark.harness.splits import Split
from ppl_shrinkage.inference.svi.collapse import units_on
from ppl_shrinkage.inference.svi.optimizer import cosine_adam

_SPLITS = 5
_SETTINGS: dict[str, dict[str, Any]] = {
    "the defaults": {},
    "members=8": {"members": 8},
    "no warm-up": {"objective": ps.ShrinkageELBO()},
    "long training": {
        "steps": 30_000,
        "objective": ps.ShrinkageELBO(warmup_steps=6000),
        "optimizer": cosine_adam(0.03),
    },
}


def model(x: Array, y: Array | None = None) -> None:
    hidden = jax.nn.relu(ps.dense("input", x, 20, prior=ps.ARD()))
    hidden += jax.nn.relu(ps.dense("block", hidden, 20, prior=ps.ARDADD()))
    mean = ps.dense("output", hidden, 1, prior=ps.ARD())[..., 0]
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def measure(seed: int) -> Iterator[dict[str, Any]]:
    x, y = (part.to_numpy() for part in load_concrete())
    parts = standard_splits(len(y), _SPLITS)
    splits = [Split("concrete", x[a], y[a], x[b], y[b], seed) for a, b in parts]
    for name, settings in _SETTINGS.items():
        scores = pd.DataFrame([_scores(split, settings) for split in splits])
        yield {"settings": name, **scores.mean().to_dict()}


def _scores(split: Split, settings: dict[str, Any]) -> dict[str, Any]:
    x, y, test = split.standardised()
    fit = ps.fit_svi(model, x, y, key=split.seed, progress=False, **settings)
    means = np.asarray(fit.as_function(key=0, draws=512)(test)["y"])
    scores = split.score(means, fit.sample(key=0, draws=512)["noise"][:, None])
    bound = fit.bound(key=0)
    return {name: scores[name] for name in ("rmse", "log_likelihood", "coverage_90")} | {
        "bound": bound.value,
        "log_hyperprior": bound.log_hyperprior,
        "share of units on": np.divide(*units_on(fit)),
    }
