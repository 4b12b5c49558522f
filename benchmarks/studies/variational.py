"""`fit_svi` on Concrete: what its defaults gain, and what integrating the output layer out does."""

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
    """Fit the README's model by each of the settings."""
    splits = _splits(seed)
    for name, settings in _SETTINGS.items():
        yield _mean_scores(name, splits, [_fit(model, split, **settings) for split in splits])


def measure_collapse(seed: int) -> Iterator[dict[str, Any]]:
    """Fit 50 ReLU units with and without their output layer integrated out."""
    network, splits = ps.Network(hidden=(50,)), _splits(seed)
    collapsed = {"guide": ps.EMGuide(network, collapse="output")}
    # Each has its settings, and the name of any fit that it goes on from.
    plan: dict[str, tuple[dict[str, Any], str | None]] = {
        "the defaults": ({}, None),
        "long training": (_SETTINGS["long training"], None),
        "collapse": (collapsed, None),
        "collapse, then more": ({}, "collapse"),
        "collapse, members=2": (collapsed | {"members": 2}, None),
    }
    fits: dict[str, list[ps.Posterior]] = {}
    for name, (settings, earlier) in plan.items():
        fits[name] = [
            _fit(network, split, init=fits[earlier][index] if earlier else None, **settings)
            for index, split in enumerate(splits)
        ]
        yield _mean_scores(name, splits, fits[name])


def _splits(seed: int) -> list[Split]:
    x, y = (part.to_numpy() for part in load_concrete())
    parts = standard_splits(len(y), _SPLITS)
    return [Split("concrete", x[a], y[a], x[b], y[b], seed) for a, b in parts]


def _fit(model: Any, split: Split, **settings: Any) -> ps.Posterior:
    x, y, _ = split.standardised()
    return ps.fit_svi(model, x, y, key=split.seed, progress=False, **settings)


def _mean_scores(name: str, splits: list[Split], fits: list[ps.Posterior]) -> dict[str, Any]:
    return {"settings": name, **pd.DataFrame(map(_scores, splits, fits)).mean().to_dict()}


def _scores(split: Split, fit: ps.Posterior) -> dict[str, Any]:
    _, _, test = split.standardised()
    means = np.asarray(fit.as_function(key=0, draws=512)(test)["y"])
    scores = split.score(means, fit.sample(key=0, draws=512)["noise"].reshape(-1, 1))
    bound = fit.bound(key=0)
    return {name: scores[name] for name in ("rmse", "log_likelihood", "coverage_90")} | {
        "bound": bound.value,
        "log_hyperprior": bound.log_hyperprior,
        "share of units on": np.divide(*units_on(fit)),
    }
