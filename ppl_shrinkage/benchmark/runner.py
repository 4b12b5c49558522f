"""Running the tasks that have no record yet, on local cores or on a Dask cluster."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib

from ppl_shrinkage.benchmark.jobs import Record, Task, batched, run_job
from ppl_shrinkage.support.files import atomic_writer
from ppl_shrinkage.support.progress import progress_bar

_CONNECTION_SECONDS = 15


def run_tasks(
    tasks: list[Task], folder: Path, workers: int, scheduler: str | None, batch: int
) -> list[Record]:
    """Each task's record, in order. Each is saved as it arrives, so a killed run loses little."""
    paths = [folder / task.file_name() for task in tasks]
    missing = [task for task, path in zip(tasks, paths, strict=True) if _read(path) is None]
    jobs = list(batched(missing, batch))
    results = _on_cluster(jobs, scheduler) if scheduler and jobs else _on_cores(jobs, workers)
    with progress_bar(len(missing), "Benchmarking", "split", None) as bar:
        for result in results:
            for name, record in result:
                if folder / name not in paths:
                    raise ValueError("A worker has another release of ppl-shrinkage. Align them.")
                with atomic_writer(folder / name) as file:
                    file.write(json.dumps(record, indent=1).encode())
            bar.update(len(result))
    return [json.loads(path.read_bytes()) for path in paths]


def _read(path: Path) -> Record | None:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _on_cores(jobs: list[list[Task]], workers: int) -> Iterator[Any]:
    count = max(1, min(workers, len(jobs)))
    parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
    yield from parallel(map(joblib.delayed(run_job), jobs))


def _on_cluster(jobs: list[list[Task]], scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: pip install 'ppl-shrinkage[dask]'.") from error
    try:
        client = Client(scheduler, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except OSError as error:
        raise OSError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`."
        ) from error
    with client:
        # NumPyro keeps one stack of handlers for all the threads of a process.
        if max(client.nthreads().values(), default=1) > 1:
            raise ValueError("Each worker must have one thread. Start them with --nthreads 1.")
        futures = as_completed(client.map(run_job, jobs, pure=False), loop=client.loop)
        yield from (future.result() for future in futures)
