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
#: The environment for another process whose programs all run briefly.
UNOPTIMISED_PROCESS = {_UNOPTIMISED.upper(): "1"}
#: A linear model this small takes thousands of steps in less time than XLA would spend optimising.
_FEW_PARAMETERS, _FEW_DRAWN_ROWS = 24, 1024
_ON_DISK = {
    "jax_compilation_cache_dir": str(Path.home() / ".cache" / "ppl-shrinkage-tests"),
    "jax_persistent_cache_min_compile_time_secs": 0.0,
}
#: The compiler is several times as quick with these, and a loop's code hardly slower.
_QUICK_COMPILER = (
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_backend_extra_options="
    "-fast-isel,xla_cpu_disable_slp_vectorizer,xla_cpu_disable_loop_unrolling",
)
# Other versions refuse some of them.
XLA_FLAGS = " ".join(_QUICK_COMPILER) if jax.__version__.startswith("0.10.") else ""


def economise():
    """Keep programs on disk, and optimise only those that run long enough to repay it."""
    for name, value in _ON_DISK.items():
        os.environ[name.upper()] = str(value)  # for subprocesses
        jax.config.update(name, value)
    os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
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
    def compile_at_its_level(self, leaves, structure, types):
        if not _runs_long(self._function, jax.tree.unflatten(structure, leaves)):
            return compile_(self, leaves, structure, types)
        with tracing, optimising():
            return compile_(self, leaves, structure, types)

    return compile_at_its_level


def _runs_long(function, arguments):
    """It goes by the program alone, so that no result depends on which test compiled it first."""
    method = getattr(function, "__func__", None)
    if method is not TeamSteps.advance:
        return method is Chains._advance_team
    steps, ((params, _), table, *_) = function.__self__, arguments
    parameters = sum(leaf.size for leaf in jax.tree.leaves(params))
    drawn_rows = (steps.batch_size or table.row_count) * steps.objective.draws
    return parameters > _FEW_PARAMETERS or drawn_rows > _FEW_DRAWN_ROWS
