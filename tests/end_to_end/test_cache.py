"""A second fit finds its compiled programs on disk."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ppl_shrinkage.cli import cache
from tests.compiling import UNOPTIMISED_PROCESS


@pytest.fixture
def environment(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(cache, "os", SimpleNamespace(environ={}, access=os.access, W_OK=os.W_OK))
    return cache.os.environ


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache by XDG_CACHE_HOME")
def test_a_second_run_compiles_nothing_and_answers_the_same(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{i},{2 * i}\n" for i in range(20)))
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_EXPLAIN_CACHE_MISSES": "1"}
    environment |= UNOPTIMISED_PROCESS
    del environment["JAX_COMPILATION_CACHE_DIR"]
    del environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"]
    arguments = "fit t.csv --target y --out m --members 1 --steps 50 --holdout 0".split()
    command = [sys.executable, "-m", "ppl_shrinkage", *arguments]
    first, second = (
        subprocess.run(
            command, capture_output=True, text=True, check=True, env=environment, cwd=tmp_path
        )
        for _ in range(2)
    )
    assert "COMPILATION CACHE MISS" in first.stderr
    assert "COMPILATION CACHE MISS" not in second.stderr
    assert first.stdout == second.stdout
