"""Left alone, XLA's compiler would take half of the tests' time."""

import os
from contextlib import contextmanager
from pathlib import Path

import jax

from ppl_shrinkage.inference.mcmc.chains import Chains
from ppl_shrinkage.inference.svi.steps import TeamSteps
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.parallel import tracing

_UNOPTIMISED = "jax_disable_most_optimizations"
_LOOPS = (TeamSteps.advance, Chains._advance_team)
_ON_DISK = {
    "jax_compilation_cache_dir": str(Path.home() / ".cache" / "ppl-shrinkage-tests"),
    "jax_persistent_cache_min_compile_time_secs": 0.0,
}


def economise():
    """Keep programs on disk, and optimise only those that run long enough to repay it."""
    for name, value in _ON_DISK.items():
        os.environ[name.upper()] = str(value)  # for subprocesses
        jax.config.update(name, value)
    if jax.__version__.startswith("0.10."):  # A flag that XLA does not know is fatal.
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ.setdefault("XLA_FLAGS", flags)
    jax.config.update(_UNOPTIMISED, True)
    Compiled._compile = _optimising_loops(Compiled._compile)


@contextmanager
def optimising():
    before = jax.config.read(_UNOPTIMISED)
    jax.config.update(_UNOPTIMISED, False)
    try:
        yield
    finally:
        jax.config.update(_UNOPTIMISED, before)


def _optimising_loops(compile_):
    def compile_at_its_level(self, *arguments):
        if getattr(self._function, "__func__", None) not in _LOOPS:
            return compile_(self, *arguments)
        with tracing, optimising():
            return compile_(self, *arguments)

    return compile_at_its_level
