"""Running compiled computations side by side, in threads unless joblib is set to another backend.

XLA releases Python's lock while they run.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import jax
import joblib

Result = TypeVar("Result")
#: A job calls it with the work done since the last call. It raises if the job should give up.
Report = Callable[[int], None]
#: Held while a model runs in Python, since all threads share NumPyro's stack of handlers.
tracing = threading.RLock()
# Older releases of JAX keep it elsewhere.
enable_x64 = import_module("jax" if hasattr(jax, "enable_x64") else "jax.experimental").enable_x64


def side_by_side(jobs: Sequence[Callable[[Report], Result]], bar: Any) -> list[Result]:
    """Each job's result. After an error or Ctrl-C, the others give up at their next report.

    Trace the jobs' programs first: other threads see only a few of the caller's JAX settings.
    """
    if len(jobs) == 1:
        return [jobs[0](bar.update)]
    workers = workers_asked_for() or max(jax.local_device_count(), joblib.cpu_count())
    parallel = joblib.Parallel(min(workers, len(jobs)), prefer="threads", batch_size=1)
    precisions = _Precisions(jax.config.read("jax_enable_x64"), jax.default_matmul_precision.value)
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    if isinstance(backend, joblib.parallel.MultiprocessingBackend):
        raise ValueError(
            'joblib\'s "multiprocessing" backend forks, and JAX hangs in a forked process. '
            'Use backend="loky", or leave it out for threads.'
        )
    if getattr(backend, "supports_sharedmem", False):
        return _in_threads(parallel, jobs, precisions, bar)
    # Pickled here, since the Dask backend waits for ever on a job that it cannot pickle.
    pickled = [cloudpickle.dumps(job) for job in jobs]
    return parallel(joblib.delayed(_in_another_process)(job, precisions) for job in pickled)


def workers_asked_for() -> int | None:
    """The `n_jobs` of `joblib.parallel_config`. Below 0, it counts back from this host's cores."""
    _, n_jobs = joblib.parallel.get_active_backend()
    return n_jobs if n_jobs is None or n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs)


def share_the_gpu() -> None:
    """Call it in a worker before JAX starts, or JAX would claim most of the GPU's memory."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class _Precisions(NamedTuple):
    is_double: bool
    of_products: str | None

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with enable_x64(self.is_double), jax.default_matmul_precision(self.of_products):
            yield


def _in_threads(
    parallel: Any, jobs: Sequence[Callable[[Report], Result]], precisions: _Precisions, bar: Any
) -> list[Result]:
    device, stop = jax.default_device.value, threading.Event()
    locks = [threading.Lock() for _ in jobs]

    def report(done: int) -> None:
        if stop.is_set():
            raise CancelledError
        bar.update(done)

    def run(job: Callable[[Report], Result], running: Any) -> Result:
        with running, precisions.in_force(), jax.default_device(device):
            report(0)
            return job(report)

    try:
        return parallel(map(joblib.delayed(run), jobs, locks))
    finally:
        stop.set()
        # joblib would leave its threads running, and Python can crash if it exits under XLA.
        for running in locks:
            with running:
                pass


def _in_another_process(job: bytes, precisions: _Precisions) -> Any:
    # Opening the job's arrays starts JAX, and casts them to the precision in force.
    share_the_gpu()
    with precisions.in_force():
        return cloudpickle.loads(job)(lambda done: None)
