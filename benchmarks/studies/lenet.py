"""LeNet-5 on Fashion-MNIST: dense, then made sparse by `SparseVD`; and afresh under `ARD`."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax import Array

import ppl_shrinkage as ps
from benchmarks.fashion_mnist import load_fashion
from ppl_shrinkage.inference.fitted_module import switched_off
from ppl_shrinkage.inference.svi.optimizer import cosine_adam
from ppl_shrinkage.inference.svi.output_estimators import LayerCall, OutputEstimator
from ppl_shrinkage.model.factors import at_centres, mean_name
from ppl_shrinkage.model.layers.layer import WEIGHT
from ppl_shrinkage.model.likelihoods.classes import LOGITS
from ppl_shrinkage.model.priors.per_weight import PRUNING_LOG_ALPHA
from ppl_shrinkage.runtime.randomness import RandomStream

_BATCH_SIZE, _ROWS_AT_A_TIME, _ROWS_FOR_RELEVANCE = 100, 500, 32
_TIMES_FEWER_WEIGHTS = 50

#: For each layer, which of its weights count.
Masks = dict[str, np.ndarray]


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
class LocalInDenseLayers(OutputEstimator):
    """In a convolution, local draws would double the cost, and would not follow the bound."""

    def draw(self, call: LayerCall, stream: RandomStream) -> Array:
        is_dense = len(call.layer.weight_shape) == 2
        return (ps.LocalReparametrization() if is_dense else ps.WeightSampling()).draw(call, stream)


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
        ps.SparseVD(), 0.75, 0.003, ps.ShrinkageELBO(estimator=LocalInDenseLayers(), kl_weight=0.7)
    ),
    "ard": Schedule(ps.ARD(), 0.3, 0.004, ps.ShrinkageELBO()),
}
_RETRAINING = replace(SCHEDULES["dense"], share=0.25)


def measure(
    folder: Path, priors: Collection[str], epochs: int, seed: int
) -> Iterator[dict[str, Any]]:
    x, y, x_test, y_test = load_fashion(folder)
    train = partial(trained, x=x[..., None], y=y, epochs=epochs, seed=seed)
    score = partial(scores, x=x_test[..., None], y=y_test)
    if "dense" in priors or "sparse-vd" in priors:
        dense = train(SCHEDULES["dense"])
        yield {"prior": "dense", **score(dense, switched_on(dense))}
    if "sparse-vd" in priors:
        sparse = train(SCHEDULES["sparse-vd"], init=dense)
        yield {"prior": "sparse-vd", **score(sparse, switched_on(sparse))}
        kept = surest(sparse, _TIMES_FEWER_WEIGHTS)
        yield {"prior": "sparse-vd, cut", **score(sparse, kept)}
        cut = replace(sparse, stacked_params=masked(sparse.stacked_params, kept))
        retrained = train(_RETRAINING, init=cut, kept=kept)
        yield {"prior": "sparse-vd, cut and retrained", **score(retrained, switched_on(retrained))}
    if "ard" in priors:
        ard = train(SCHEDULES["ard"])
        yield {"prior": "ard", **score(ard, switched_on(ard))}


def trained(
    schedule: Schedule,
    x: np.ndarray,
    y: np.ndarray,
    epochs: float,
    seed: int,
    init: ps.Posterior | None = None,
    kept: Masks | None = None,
) -> ps.Posterior:
    """Train every weight, or only those that are `kept`."""
    steps = math.ceil(schedule.share * epochs * len(x) / _BATCH_SIZE)
    only_kept = optax.stateless(lambda updates, _: masked(updates, kept or {}))
    options: dict[str, Any] = {
        "objective": replace(schedule.objective, warmup_steps=steps // 10),
        "optimizer": optax.chain(cosine_adam(schedule.learning_rate), only_kept),
        "batch_size": _BATCH_SIZE,
    }
    return ps.fit_svi(LeNet5(schedule.prior), x, y, key=seed, steps=steps, init=init, **options)


def switched_on(fit: ps.Posterior) -> Masks:
    """Mark the weights that are neither exactly 0 nor lost in their variances."""
    moments, masks = fit.moments("Scoring"), {}
    for name, layer in fit.structure.given.layers.items():
        is_off = switched_off(moments, name, layer).get(WEIGHT, np.False_)
        masks[name] = ~is_off & (np.asarray(moments[f"{name}_{WEIGHT}"].mean) != 0)
    return masks


def surest(fit: ps.Posterior, times_fewer: int) -> Masks:
    """Mark one weight in `times_fewer`: those with the least log α, in whatever layer."""
    moments: Any = fit.moments("Cutting")
    log_alphas = {
        name: np.asarray(moments[f"{name}_{WEIGHT}"].log_alpha)
        for name in fit.structure.given.layers
    }
    ordered = np.sort(np.concatenate([values.ravel() for values in log_alphas.values()]))
    limit = min(ordered[len(ordered) // times_fewer], PRUNING_LOG_ALPHA)
    return {name: values < limit for name, values in log_alphas.items()}


def masked(params: Any, kept: Masks) -> dict[str, Any]:
    """Set the means of the other weights to 0."""
    masks = {mean_name(f"{name}_{WEIGHT}"): mask for name, mask in kept.items()}
    return params | {mean: params[mean] * mask for mean, mask in masks.items()}


def scores(fit: ps.Posterior, kept: Masks, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Score the network at the means of the weights that are `kept`, with the others at 0."""
    params = masked(at_centres(fit.stacked_params), kept)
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
