import gc
import json
from collections import OrderedDict
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from ppl_shrinkage.cli.main import main
from ppl_shrinkage.runtime import compilation
from tests.compiling import economise, optimising

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

economise()

SHARED = Path(__file__).parents[2] / "shared"


def pytest_collection_finish():
    # Tracing makes much garbage, and each full collection would walk every library again.
    gc.freeze()
    gc.set_threshold(20_000)


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the reference file ../shared/{name}")
    return SHARED / name


@pytest.fixture(scope="session")
def oracle():
    """Reference values, found by 50-digit search and quadrature and not from closed forms."""
    return json.loads(Path(__file__).with_name("oracle.json").read_text("utf-8"))


@pytest.fixture
def uci_concrete():
    return shared_file("uci/concrete.txt")


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    """Runs a test in both precisions, and gives the relative tolerance due in each."""
    jax.config.update("jax_enable_x64", request.param == "float64")
    yield 1e-4 if request.param == "float32" else 1e-6
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def fully_optimised(monkeypatch):
    """For a test of very many draws, or one that expects another process's bits."""
    monkeypatch.setattr(compilation, "_programs", OrderedDict())
    with optimising():
        yield


_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **__: _compilations.append(event) if "backend_compile" in event else None
)


@pytest.fixture
def compilations():
    """`with compilations() as made:` fills `made` with one entry for each XLA compilation."""

    @contextmanager
    def counting():
        before, made = len(_compilations), []
        yield made
        made.extend(_compilations[before:])

    return counting


@pytest.fixture
def entry_point():
    return main


@pytest.fixture
def run(entry_point, capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            entry_point([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
