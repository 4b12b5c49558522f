"""LeNet-300-100 on Fashion-MNIST: dense, and under each per-weight prior after pruning."""

import gzip
import math
import tempfile
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.pruning.surgery import Member
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.inference.svi.optimizer import cosine_adam
from ppl_shrinkage.model.likelihoods.classes import PROBABILITIES

_BATCH_SIZE, _LEARNING_RATE, _DENSE_LEARNING_RATE, _DRAWS = 200, 0.004, 0.001, 16
_PRIORS = {"sparse-vd": ps.SparseVD(), "weight-ard": ps.WeightARD()}
# The true bound, at 1, keeps too many weights for the goal.
_KL_WEIGHT, _TIMES_FEWER_WEIGHTS = 1.7, 50
_TOLERANCES = (0.001, 0.003, 0.006, 0.01, 0.02)
_ROWS_AT_A_TIME = 256
_UNSIGNED_BYTES = b"\0\0\x08"


def measure(folder: Path, epochs: int, seed: int) -> Iterator[dict[str, Any]]:
    (x, y), (x_test, y_test) = (_read_part(folder, part) for part in ("train", "t10k"))
    centre = x.mean(axis=0)
    unit = (x - centre).std()
    x, x_test = (x - centre) / unit, (x_test - centre) / unit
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
        # The least that meets the goal: a choice that reads no label.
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
    """Of the model as it comes back from its file."""
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "model.zip", compact=True)
        fit, size = ps.load(path), path.stat().st_size
    network: Any = fit.model
    draws = 1 if fit.guide.family.point_estimates else _DRAWS
    columns, params = list(network.columns or range(x.shape[1])), jax.device_put(fit.stacked_params)
    narrow = replace(fit, model=replace(network, columns=None))
    probabilities = narrow.map_draws(lambda draw: draw.run().sites[PROBABILITIES]["value"], draws)

    def predict() -> np.ndarray:
        blocks = np.array_split(x.take(columns, axis=1), -(-len(x) // _ROWS_AT_A_TIME))
        by_block = [probabilities(Inputs((block,)), params=params).mean(axis=0) for block in blocks]
        return np.concatenate(by_block).argmax(axis=1)

    matrices = map(Member.of(network, fit.params).weights, network.layer_names)
    return {
        "prior": name,
        "test error": float(np.mean(predict() != y)),
        "weights": fit.pruned.weights_after if fit.pruned else sum(m.size for m in matrices),
        "widths": "-".join(map(str, [len(columns), *network.hidden])),
        "file bytes": size,
        "draws": draws,
        "ms to predict": 1000 * min(timeit.repeat(predict, number=1, repeat=5)),
    }


def _read_part(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        read_idx(folder / f"{part}-{kind}-ubyte") for kind in ("images-idx3", "labels-idx1")
    )
    if labels.shape != images.shape[:1] or labels.max(initial=0) > 9 or len(labels) == 0:
        raise ValueError(f"The {part} files in {folder} need one label from 0 to 9 for each image.")
    return images.reshape(len(images), -1).astype(np.float32), labels.astype(np.int32)


def read_idx(path: Path) -> np.ndarray:
    """An IDX file of bytes, or the same with .gz after its name."""
    packed = path.with_name(f"{path.name}.gz")
    if not (path.is_file() or packed.is_file()):
        raise FileNotFoundError(
            f"{path.parent} holds no {path.name} or {packed.name}. Name the folder of the four "
            "Fashion-MNIST files, such as that of Debian's dataset-fashion-mnist."
        )
    try:
        content = path.read_bytes() if path.is_file() else gzip.decompress(packed.read_bytes())
        shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
        if not content.startswith(_UNSIGNED_BYTES) or values.size != math.prod(shape):
            raise ValueError("its header does not match its length")
    except (EOFError, IndexError, OSError, ValueError) as error:
        raise ValueError(f"{path} is no whole IDX file of bytes ({error}).") from error
    return values.reshape(shape)
