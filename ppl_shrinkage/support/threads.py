"""Running compiled computations side by side. XLA releases Python's lock while they run."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TypeVar

import jax
import joblib

Result = TypeVar("Result")
#: Held while a model runs in Python, since all threads share NumPyro's stack of handlers.
tracing = threading.RLock()
# Older releases of JAX keep it elsewhere.
enable_x64 = import_module("jax" if hasattr(jax, "enable_x64") else "jax.experimental").enable_x64


def in_threads(
    jobs: Sequence[Callable[[], Result]], stop: threading.Event | None = None
) -> list[Result]:
    """Each job's result. `stop` is set on an error or Ctrl-C, so that long jobs can give up.

    Trace the jobs' programs first: other threads see only a few of the caller's JAX settings.
    """
    if len(jobs) == 1:
        return [jobs[0]()]
    is_double, device = jax.config.read("jax_enable_x64"), jax.default_device.value
    precision = jax.default_matmul_precision.value

    def with_the_caller_s_settings(job: Callable[[], Result]) -> Result:
        with (
            enable_x64(is_double),
            jax.default_device(device),
            jax.default_matmul_precision(precision),
        ):
            return job()

    with ThreadPoolExecutor(max(jax.local_device_count(), joblib.cpu_count())) as pool:
        try:
            return list(pool.map(with_the_caller_s_settings, jobs))
        finally:
            if stop is not None:
                stop.set()
