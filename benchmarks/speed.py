"""Time a training step: ours, a hand-written JAX loop, and stock NumPyro."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from numpyro.infer import SVI

import ppl_shrinkage as ps
from benchmarks import handwritten
from benchmarks.studies.lenet import LeNet5
from ppl_shrinkage.benchmark.datasets import load_concrete
from ppl_shrinkage.benchmark.harness.stock_numpyro import CONCENTRATION, RATE, build_svi
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi.loop import TrainingLoop
from ppl_shrinkage.inference.svi.objectives import Objective

WIDTH, WIDE, BATCH_SIZE = 50, 512, 32
_ROW = "{:<14}{:>6}  {:<24}{:>7}{:>7}{:>7}{:>11}{:>12}   {}"
_ESTIMATORS = {
    "weight-sampling": ps.WeightSampling(),
    "local-reparametrization": ps.LocalReparametrization(),
    "flipout": ps.Flipout(),
}


@dataclass(frozen=True)
class Case:
    name: str
    estimator: str
    network: Any
    objective: Objective
    hand_loss: handwritten.Loss
    #: A slow case is timed on the requested number of steps divided by this.
    step_divisor: int = 1

    @property
    def has_stock_counterpart(self) -> bool:
        return self.name == "ard-add" and self.estimator == "weight-sampling"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.network, LeNet5):
            rng = np.random.default_rng(0)
            return rng.normal(size=(512, 28, 28, 1)).astype("f4"), rng.integers(10, size=512)
        x, y = (((a - a.mean()) / a.std()).to_numpy(np.float32) for a in load_concrete())
        return x, y


def cases() -> Iterator[Case]:
    prior = ps.ARDADD(ps.InverseGamma(CONCENTRATION, RATE))
    network = ps.Network(hidden=(WIDTH,), blocks=1, prior=prior)
    for draws in (1, 10):
        for name, estimator in _ESTIMATORS.items():
            objective = ps.ShrinkageELBO(draws, estimator=estimator)
            yield Case(
                "ard-add",
                name,
                network,
                objective,
                handwritten.ard_add_loss(name, draws),
                4 if draws > 1 else 1,
            )
    network = ps.Network(
        hidden=(WIDTH,),
        prior=ps.Dropout(ps.BernoulliNoise(handwritten.DROPOUT_RATE)),
        likelihood=ps.GaussianLikelihood(ps.FixedNoise(handwritten.NOISE_STD)),
    )
    hand_loss = handwritten.tail_adaptive_loss(10)
    yield Case("dropout-tail", "tail-adaptive", network, ps.TailAdaptive(10), hand_loss, 4)
    name = "local-reparametrization"
    network = ps.Network(hidden=(WIDE,), blocks=1, prior=prior)
    objective = ps.ShrinkageELBO(estimator=_ESTIMATORS[name])
    yield Case("ard-add-wide", name, network, objective, handwritten.ard_add_loss(name, 1), 16)
    lenet = LeNet5(ps.ARD(prior.hyperprior))
    for name in ("weight-sampling", "local-reparametrization"):
        objective = ps.ShrinkageELBO(estimator=_ESTIMATORS[name])
        yield Case("lenet-5", name, lenet, objective, handwritten.lenet_loss(name), 64)


def time_case(case: Case, steps: int, repeats: int) -> dict[str, Any]:
    """Measure the median microseconds a step over `repeats` runs, and the seconds to compile."""
    steps, (x, y) = max(1, steps // case.step_divisor), case.data()
    optimizer, key_data = optax.adam(1e-3), np.zeros(2, np.uint32)
    guide = case.objective.default_guide(case.network)
    # It times the loop beneath `train`, which would trace an Optax optimiser again at each call.
    loop = TrainingLoop(guide, case.objective, optimizer, Inputs.of((x, y)), None, BATCH_SIZE)
    runs: dict[str, Callable[[], Any]] = {"ours": partial(loop.run, key_data, steps, False)}
    first = {"ours": _seconds(runs["ours"])}

    x, y, start = jax.device_put(
        (x, y, {name: value[0] for name, value in loop.run(key_data, 1, False).params.items()})
    )
    by_hand = handwritten.trainer(case.hand_loss, optimizer, x, y, BATCH_SIZE)
    runs["hand"] = partial(by_hand, start, steps)
    first["hand"] = _seconds(runs["hand"])
    if case.has_stock_counterpart:
        began = time.perf_counter()
        svi = build_svi(optimizer, case.network.hidden[0], BATCH_SIZE, case.objective.draws)
        runs["stock"] = _stock_trainer(svi, x, y, steps)
        first["stock"] = time.perf_counter() - began + _seconds(runs["stock"])

    # Taking turns spreads any drift in the machine's speed over all of them.
    rounds = [{name: _seconds(run) for name, run in runs.items()} for _ in range(repeats)]
    steady = {name: statistics.median(times[name] for times in rounds) for name in runs}
    record = {"case": case.name, "draws": case.objective.draws, "estimator": case.estimator}
    for name in ("ours", "hand", "stock"):
        timed = name in runs
        record[f"{name}_us"] = round(1e6 * steady[name] / steps, 1) if timed else None
        record[f"{name}_compile_s"] = round(first[name] - steady[name], 2) if timed else None
    return {**record, "device": jax.devices()[0].device_kind}


def _stock_trainer(svi: SVI, x: Array, y: Array, steps: int) -> Callable[[], Any]:
    """Return a function that calls `svi.run` without its progress bar.

    On its own it compiles at every call. Under `jit` it compiles once, so that its steps can be
    timed apart from that.
    """
    key = jax.random.key(0)
    start = svi.init(key, x, y)

    @jax.jit
    def run(state: Any, x: Array, y: Array) -> Any:
        return svi.run(key, steps, x, y, progress_bar=False, init_state=state)

    return lambda: run(start, x, y)


def _seconds(run: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - began


def as_table(records: list[dict[str, Any]]) -> str:
    """Format the records of `time_case` as a text table."""
    title = f"Microseconds a step on {records[0]['device']}, with compile time apart"
    headings = ("ours", "hand", "stock", "ours/hand", "stock/ours", "compile s (ours/hand/stock)")
    header = _ROW.format("case", "draws", "estimator", *headings)
    return "\n".join([title, header, *map(_format_row, records)])


def _format_row(record: dict[str, Any]) -> str:
    names = ("ours", "hand", "stock")
    ours, hand, stock = times = [record[f"{name}_us"] for name in names]
    return _ROW.format(
        *(record[key] for key in ("case", "draws", "estimator")),
        *(_number(time, 0) for time in times),
        _number(ours / hand, 2),
        _number(stock and stock / ours, 2),
        " / ".join(_number(record[f"{name}_compile_s"], 1) for name in names),
    )


def _number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"
