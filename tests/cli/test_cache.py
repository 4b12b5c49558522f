import os
from types import SimpleNamespace

import pytest

from ppl_shrinkage.cli import cache


@pytest.fixture
def environment(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(cache, "os", SimpleNamespace(environ={}, access=os.access, W_OK=os.W_OK))
    return cache.os.environ


def test_the_user_s_own_cache_is_left_alone(environment):
    environment["JAX_COMPILATION_CACHE_DIR"] = "mine"
    cache.keep_compiled_programs()
    assert environment == {"JAX_COMPILATION_CACHE_DIR": "mine"}


def test_a_cache_that_cannot_be_made_is_done_without(environment, tmp_path):
    (tmp_path / "ppl-shrinkage").touch()
    cache.keep_compiled_programs()
    assert environment == {}
