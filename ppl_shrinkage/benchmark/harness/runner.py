"""Running the tasks that have no record yet, on local cores or on a Dask cluster."""

import json
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import NamedTuple

import joblib

from ppl_shrinkage.benchmark.harness.jobs import Record, SplitRun, batched, run_job
from ppl_shrinkage.runtime.parallel import share_the_gpu
from ppl_shrinkage.runtime.progress import progress_bar
from ppl_shrinkage.support.files import atomic_writer

_CONNECTION_SECONDS = 15
_LOST_WORKER = "A worker died, perhaps for want of memory. Run the command again to resume."


class _Outcome(NamedTuple):
    #: Each with the name of its file.
    records: list[tuple[str, Record]]
    failures: list[str]


def run_tasks(
    tasks: list[SplitRun], folder: Path, workers: int, scheduler: str | None, batch: int
) -> list[Record]:
    """Each task's record, in order. Each is saved as it arrives, so a killed run loses little."""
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


def _attempt(job: list[SplitRun]) -> _Outcome:
    """Seeds are fixed, so a failure that stopped the run would stop every rerun too."""
    share_the_gpu()
    try:
        return _Outcome(run_job(job), [])
    except (ArithmeticError, ValueError) as error:
        return _Outcome([], [f"{task}: {error}" for task in job])


def _on_cores(jobs: list[list[SplitRun]], workers: int) -> Iterator[_Outcome]:
    count = max(1, min(workers, len(jobs)))
    parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
    try:
        yield from parallel(map(joblib.delayed(_attempt), jobs))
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
        futures = as_completed(client.map(_attempt, jobs, pure=False), loop=client.loop)
        try:
            yield from (future.result() for future in futures)
        except KilledWorker as error:
            raise OSError(_LOST_WORKER) from error
