"""What there is to run, and how one piece of it becomes records."""

import hashlib
import json
import math
import platform
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from typing import Any

import jax

from ppl_shrinkage.benchmark.datasets import Dataset
from ppl_shrinkage.benchmark.harness.catalogue import methods_for
from ppl_shrinkage.benchmark.harness.methods import Budget, Method
from ppl_shrinkage.benchmark.harness.splits import Split

Record = dict[str, Any]
_PACKAGES = ("ppl-shrinkage", "jax", "numpyro", "numpy", "scikit-learn", "ngboost", "catboost")
_HEADLINE_SCORES = ("rmse", "log_likelihood", "coverage_90", "crps", "log_loss")


@dataclass(frozen=True)
class SplitRun:
    """One method on one split. It carries its data, as a cluster's workers may see no files."""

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
        """All that decides the result. Records that differ in any of it are never mixed."""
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
    """A method that cannot run on a table is skipped with a warning, unless none can."""
    tasks, refusals = [], []
    for dataset, method in product(datasets, methods):
        own = [SplitRun(dataset, method, n, seed, budget) for n in range(dataset.splits)[:splits]]
        known = methods_for(dataset)
        reason: str | None = f"that table takes {', '.join(known)}"
        if method not in known or (reason := known[method].refusal(own[0].split)):
            refusals.append(f"Cannot run {method} on {dataset.name}: {reason}.")
        else:
            tasks += own
    if not tasks:
        raise ValueError(refusals[0])
    for refusal in refusals:
        warnings.warn(refusal, stacklevel=2)
    return tasks


def batched(tasks: list[SplitRun], most: int) -> Iterator[list[SplitRun]]:
    """Jobs of up to `most` splits of one table, where the method can train them together."""
    groups: dict[tuple[str, str], list[SplitRun]] = {}
    for task in tasks:
        groups.setdefault((task.dataset.name, task.method), []).append(task)
    for group in groups.values():
        size = most if group[0].fitter.batches_splits else 1
        yield from (group[start : start + size] for start in range(0, len(group), size))


def run_job(tasks: list[SplitRun]) -> list[tuple[str, Record]]:
    """Each task's file name and record. `seconds` covers compiling, fitting and predicting."""
    first, splits = tasks[0], [task.split for task in tasks]
    method = first.fitter
    method.prepare()
    began = time.perf_counter()
    scores = method.run(splits, first.budget)
    if not all(math.isfinite(own.get(name) or 0) for own in scores for name in _HEADLINE_SCORES):
        raise FloatingPointError("Its scores are not finite.")
    context = {
        "seconds": (time.perf_counter() - began) / len(tasks),
        "versions": versions(),
        "device": jax.devices()[0].device_kind,
    }
    pairs = zip(tasks, scores, strict=True)
    return [(task.file_name(), task.identity() | own | context) for task, own in pairs]


@cache
def _code_digest() -> str:
    """The recipes live in the code, which can change while the release's number does not."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
