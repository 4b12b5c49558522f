"""Planning the benchmark's fits, and running those that have no record yet.

A task is one method on one split. A job is a list of tasks that train together, on a local core
or on a Dask cluster. Each finished task is saved as one JSON record.
"""

import hashlib
import json
import math
import platform
import time
import warnings
import zlib
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib

from ppl_shrinkage.benchmark.datasets import Dataset
from ppl_shrinkage.benchmark.harness.catalogue import methods_for
from ppl_shrinkage.benchmark.harness.methods import Budget, Method
from ppl_shrinkage.benchmark.harness.splits import Split
from ppl_shrinkage.runtime.parallel import share_the_gpu
from ppl_shrinkage.runtime.progress import progress_bar
from ppl_shrinkage.support.files import atomic_writer

Record = dict[str, Any]
_PACKAGES = ("ppl-shrinkage", "jax", "numpyro", "numpy", "scikit-learn", "ngboost", "catboost")
_HEADLINE_SCORES = ("rmse", "log_likelihood", "coverage_90", "crps", "log_loss")
_CONNECTION_SECONDS = 15
_LOST_WORKER = "A worker died, perhaps for want of memory. Run the command again to resume."


@dataclass(frozen=True)
class SplitRun:
    """Names one method on one split, and carries the data to workers that share no files."""

    dataset: Dataset
    method: str
    number: int
    seed: int
    budget: Budget

    @property
    def split(self) -> Split:
        seed = zlib.crc32(f"{self.seed} {self.number}".encode())
        return Split.of(self.dataset, self.number, seed)

    @property
    def fitter(self) -> Method:
        return methods_for(self.dataset)[self.method]

    def identity(self) -> Record:
        """Return everything that decides the result, so that unlike records are never mixed."""
        return {
            "dataset": self.dataset.name,
            "method": self.method,
            "split": self.number,
            "seed": self.seed,
            "settings": self.fitter.settings(self.split, self.budget),
            "most_rows": self.dataset.most_rows,
            "data_sha256": self.dataset.sha256,
            "code_sha256": _code_digest(),
            "float64": bool(jax.config.read("jax_enable_x64")),
        }

    def __str__(self) -> str:
        return f"{self.method} on split {self.number} of {self.dataset.name}"

    def file_name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()
        return f"{self.dataset.name}_{self.method}_{self.number:02}_{digest[:12]}.json"


def plan_tasks(
    datasets: list[Dataset], methods: list[str], splits: int | None, seed: int, budget: Budget
) -> list[SplitRun]:
    """List the tasks. A method that does not suit a table is skipped there, with a warning."""
    tasks, refusals = [], []
    for dataset, method in product(datasets, methods):
        split_runs = [
            SplitRun(dataset, method, n, seed, budget) for n in range(dataset.splits)[:splits]
        ]
        known = methods_for(dataset)
        reason: str | None = f"that table takes {', '.join(known)}"
        if method not in known or (reason := known[method].refusal(split_runs[0].split)):
            refusals.append(f"Cannot run {method} on {dataset.name}: {reason}.")
        else:
            tasks += split_runs
    if not tasks:
        raise ValueError(refusals[0])
    for refusal in refusals:
        warnings.warn(refusal, stacklevel=2)
    return tasks


def batched(tasks: list[SplitRun], most: int) -> Iterator[list[SplitRun]]:
    """Group up to `most` splits of one table into a job, if the method trains them together."""
    groups: dict[tuple[str, str], list[SplitRun]] = {}
    for task in tasks:
        groups.setdefault((task.dataset.name, task.method), []).append(task)
    for group in groups.values():
        size = most if group[0].fitter.batches_splits else 1
        yield from (group[start : start + size] for start in range(0, len(group), size))


def run_job(tasks: list[SplitRun]) -> list[tuple[str, Record]]:
    """Return each task's file name and record, whose `seconds` include compiling and scoring."""
    first, splits = tasks[0], [task.split for task in tasks]
    method = first.fitter
    method.prepare()
    began = time.perf_counter()
    scores = method.run(splits, first.budget)
    if not all(
        math.isfinite(score.get(name) or 0) for score in scores for name in _HEADLINE_SCORES
    ):
        raise FloatingPointError("Its scores are not finite.")
    context = {
        "seconds": (time.perf_counter() - began) / len(tasks),
        "versions": versions(),
        "device": jax.devices()[0].device_kind,
    }
    pairs = zip(tasks, scores, strict=True)
    return [(task.file_name(), task.identity() | score | context) for task, score in pairs]


@cache
def _code_digest() -> str:
    """Hash the package's sources, which can change while its version number does not."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()


def versions() -> dict[str, str]:
    installed = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            installed[package] = version(package)
    return installed


class _Outcome(NamedTuple):
    #: Pairs of a file name and its record.
    records: list[tuple[str, Record]]
    failures: list[str]


def run_tasks(
    tasks: list[SplitRun], folder: Path, workers: int, scheduler: str | None, batch: int
) -> list[Record]:
    """Return the tasks' records in order. Each is saved on arrival, so that a run can resume."""
    paths = [folder / task.file_name() for task in tasks]
    missing = [task for task, path in zip(tasks, paths, strict=True) if _read(path) is None]
    jobs = list(batched(missing, batch))
    outcomes = _on_cluster(jobs, scheduler) if scheduler and jobs else _on_cores(jobs, workers)
    failures = []
    with progress_bar(len(missing), "Benchmarking", "split", None) as bar:
        for outcome in outcomes:
            for name, record in outcome.records:
                if folder / name not in paths:
                    raise ValueError("A worker has other code or another precision. Align them.")
                with atomic_writer(folder / name) as file:
                    file.write(json.dumps(record, indent=1).encode())
            failures += outcome.failures
            bar.update(len(outcome.records) + len(outcome.failures))
    if failures:
        advice = (
            "The rest are saved. Change or leave out what failed, and run again to get a table."
        )
        raise ValueError(
            "\n".join([f"{len(failures)} of {len(tasks)} fits failed.", *failures, advice])
        )
    return [json.loads(path.read_bytes()) for path in paths]


def _read(path: Path) -> Record | None:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _try_job(job: list[SplitRun]) -> _Outcome:
    """Run a job, and return its failure instead of raising it.

    Seeds are fixed, so a failure that stopped the run would stop every rerun too.
    """
    share_the_gpu()
    try:
        return _Outcome(run_job(job), [])
    except (ArithmeticError, ValueError) as error:
        return _Outcome([], [f"{task}: {error}" for task in job])


def _on_cores(jobs: list[list[SplitRun]], workers: int) -> Iterator[_Outcome]:
    count = max(1, min(workers, len(jobs)))
    parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
    try:
        yield from parallel(map(joblib.delayed(_try_job), jobs))
    except BrokenExecutor as error:
        raise OSError(_LOST_WORKER) from error


def _on_cluster(jobs: list[list[SplitRun]], scheduler: str) -> Iterator[_Outcome]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: pip install 'ppl-shrinkage[dask]'.") from error
    try:
        client = Client(scheduler, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except OSError as error:
        raise OSError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECTION_SECONDS)
        except TimeoutError as error:
            raise OSError(f"{scheduler} has no workers. Start some with `dask worker`.") from error
        # NumPyro keeps one stack of handlers for all the threads of a process.
        if max(client.nthreads().values(), default=1) > 1:
            raise ValueError("Each worker must have one thread. Start them with --nthreads 1.")
        futures = as_completed(client.map(_try_job, jobs, pure=False), loop=client.loop)
        try:
            yield from (future.result() for future in futures)
        except KilledWorker as error:
            raise OSError(_LOST_WORKER) from error
