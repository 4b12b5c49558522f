"""LeNet-300-100 on Fashion-MNIST: dense, and under each per-weight prior after pruning."""

import tempfile
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import ppl_shrinkage as ps
from benchmarks.fashion_mnist import load_fashion
from ppl_shrinkage.analysis.pruning.surgery import Member
from ppl_shrinkage.estimators.posterior import fitted_network
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.inference.svi.optimizer import cosine_adam
from ppl_shrinkage.predict.calibration.temperature import MixtureOfLogits

_BATCH_SIZE, _LEARNING_RATE, _DENSE_LEARNING_RATE = 200, 0.004, 0.001
_PRIORS = {"sparse-vd": ps.SparseVD(), "weight-ard": ps.WeightARD()}
# The true bound, at 1, keeps too many weights for the goal.
_KL_WEIGHT, _TIMES_FEWER_WEIGHTS = 1.7, 50
_TOLERANCES = (0.001, 0.003, 0.006, 0.01, 0.02)
_ROWS_AT_A_TIME = 1024


def measure(folder: Path, epochs: int, seed: int) -> Iterator[dict[str, Any]]:
    x, y, x_test, y_test = load_fashion(folder)
    x, x_test = x.reshape(len(x), -1), x_test.reshape(len(x_test), -1)
    steps = epochs * -(-len(x) // _BATCH_SIZE)

    def trained(prior: ps.Prior, objective: Objective, rate: float) -> ps.Posterior:
        network = ps.Network(
            hidden=(300, 100), prior=prior, likelihood=ps.CategoricalLikelihood(10)
        )
        options: dict[str, Any] = {"objective": objective, "optimizer": cosine_adam(rate)}
        return ps.fit_svi(network, x, y, key=seed, steps=steps, batch_size=_BATCH_SIZE, **options)

    dense = trained(ps.FixedScale(), ps.MonteCarloBound(), _DENSE_LEARNING_RATE)
    yield (reference := _row("dense", dense, x_test, y_test))
    for name, prior in _PRIORS.items():
        estimator = ps.LocalReparametrization()
        objective = ps.ShrinkageELBO(
            estimator=estimator, kl_weight=_KL_WEIGHT, warmup_steps=steps // 10
        )
        fit = trained(prior, objective, _LEARNING_RATE)
        # Take the smallest tolerance that removes enough weights, which needs no test label.
        for tolerance in _TOLERANCES:
            pruned = ps.prune(fit, tolerance=tolerance)
            if reference["weights"] >= _TIMES_FEWER_WEIGHTS * pruned.pruned.weights_after:
                break
        row = _row(name, pruned, x_test, y_test)
        yield row | {
            "tolerance": tolerance,
            "times fewer weights": reference["weights"] / max(1, row["weights"]),
            "times smaller file": reference["file bytes"] / row["file bytes"],
        }


def _row(name: str, fit: ps.Posterior, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Score and time the model after saving it and loading it again."""
    # A pruned fit keeps no training history, so the dense one's would flatter it.
    fit = replace(fit, record=replace(fit.record, history={}))
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "model.zip")
        fit, size = ps.load(path), path.stat().st_size
    network: Any = fit.model
    columns, key_data = list(network.columns or range(x.shape[1])), np.zeros(2, np.uint32)
    # As an estimator serves it: Gaussian weights pass on their moments, and need no draws.
    served = fitted_network(fit, key_data, 1, propagates=not fit.has_point_estimates)

    def predict() -> np.ndarray:
        blocks = np.array_split(x, -(-len(x) // _ROWS_AT_A_TIME))
        by_block = (served.parameters(block.take(columns, axis=1)) for block in blocks)
        classes = MixtureOfLogits().distribution
        return np.concatenate([classes(block).mean.argmax(axis=1) for block in by_block])

    matrices = map(Member.each_of(fit)[0].weights, network.layer_names)
    return {
        "prior": name,
        "test error": float(np.mean(predict() != y)),
        "weights": fit.pruned.weights_after if fit.pruned else sum(m.size for m in matrices),
        "widths": "-".join(map(str, [len(columns), *network.hidden])),
        "file bytes": size,
        "ms to predict": 1000 * min(timeit.repeat(predict, number=1, repeat=5)),
    }
