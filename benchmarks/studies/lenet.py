"""LeNet-5 on Fashion-MNIST: dense, under `SparseVD`, and under `ARD`."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

import ppl_shrinkage as ps
from benchmarks.fashion_mnist import load_fashion
from ppl_shrinkage.inference.fitted_module import switched_off
from ppl_shrinkage.inference.svi.optimizer import cosine_adam
from ppl_shrinkage.model.factors import at_centres, mean_name
from ppl_shrinkage.model.layers.layer import WEIGHT
from ppl_shrinkage.model.likelihoods.classes import LOGITS

_BATCH_SIZE, _ROWS_AT_A_TIME, _ROWS_FOR_RELEVANCE = 100, 500, 32


@dataclass(frozen=True)
class LeNet5:
    """Caffe's LeNet has 20 and 50 channels and 500 units: 430,500 weights on 28 × 28 images."""

    prior: ps.Prior

    def __call__(self, x: Array, y: Array | None = None) -> None:
        for name, channels in (("conv1", 20), ("conv2", 50)):
            x = pooled(ps.conv(name, x, channels, 5, prior=self.prior, padding="valid"))
        hidden = jax.nn.relu(ps.dense("hidden", x.reshape(len(x), -1), 500, prior=self.prior))
        logits = ps.dense("output", hidden, 10, prior=self.prior)
        predictive = ps.CategoricalLikelihood(10).predictive(logits, 1)
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", predictive, obs=y)


def pooled(x: Array) -> Array:
    """Apply 2 × 2 max pooling, and then a ReLU."""
    x = jnp.maximum(x[:, ::2], x[:, 1::2])
    return jax.nn.relu(jnp.maximum(x[:, :, ::2], x[:, :, 1::2]))


@dataclass(frozen=True)
class Schedule:
    prior: ps.Prior
    #: The share of the requested epochs that this prior trains for.
    share: float
    learning_rate: float
    objective: Any


SCHEDULES = {
    "dense": Schedule(ps.FixedScale(), 0.6, 0.002, ps.MonteCarloBound()),
    "sparse-vd": Schedule(
        ps.SparseVD(),
        1.0,
        0.004,
        ps.ShrinkageELBO(estimator=ps.LocalReparametrization(), kl_weight=1.3),
    ),
    "ard": Schedule(ps.ARD(), 0.3, 0.004, ps.ShrinkageELBO()),
}


def measure(
    folder: Path, priors: Collection[str], epochs: int, seed: int
) -> Iterator[dict[str, Any]]:
    x, y, x_test, y_test = load_fashion(folder)
    for name in priors:
        yield {
            "prior": name,
            **scores(
                trained(SCHEDULES[name], x[..., None], y, epochs, seed), x_test[..., None], y_test
            ),
        }


def trained(
    schedule: Schedule, x: np.ndarray, y: np.ndarray, epochs: float, seed: int
) -> ps.Posterior:
    steps = math.ceil(schedule.share * epochs * len(x) / _BATCH_SIZE)
    options: dict[str, Any] = {
        "objective": replace(schedule.objective, warmup_steps=steps // 10),
        "optimizer": cosine_adam(schedule.learning_rate),
    }
    return ps.fit_svi(
        LeNet5(schedule.prior), x, y, key=seed, steps=steps, batch_size=_BATCH_SIZE, **options
    )


def scores(fit: ps.Posterior, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Score the network at its mean weights, with those that are switched off set to 0."""
    params, kept = at_centres(fit.stacked_params), {}
    for name, layer in fit.structure.given.layers.items():
        is_off = switched_off(fit.moments("Scoring"), name, layer).get(WEIGHT, np.False_)
        kept[name] = ~np.broadcast_to(is_off, layer.weight_shape)
        mean = mean_name(f"{name}_{WEIGHT}")
        params[mean] = params[mean] * kept[name]
    logits = fit.map_draws(lambda draw: draw.run().sites[LOGITS]["value"], 1)
    blocks = np.array_split(x, -(-len(x) // _ROWS_AT_A_TIME))
    test_logits = np.concatenate(
        [logits(fit.new_inputs((block,)), params=params)[0] for block in blocks]
    )
    count, total = (sum(map(measure, kept.values())) for measure in (np.count_nonzero, np.size))
    row: dict[str, Any] = {
        "test error": float(np.mean(test_logits.argmax(axis=1) != y)),
        "weights": int(count),
        "times fewer": float(total / max(1, count)),
        "seconds": fit.record.seconds,
    }
    if isinstance(fit.model.prior, ps.ARD):
        units = ps.relevance(fit, x[:_ROWS_FOR_RELEVANCE], of="units", layer="conv2")
        is_on, sizes = kept["conv2"].any(axis=(0, 1, 3)), units["relevance"].to_numpy(float)
        row["channels off"] = np.flatnonzero(~is_on).tolist()
        row["their most relevance"] = float(sizes[~is_on].max(initial=0))
        row["the others' least"] = float(sizes[is_on].min(initial=np.inf))
    return row
