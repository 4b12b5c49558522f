"""Bayesian neural networks with structured shrinkage priors, as NumPyro programs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppl_shrinkage._exports import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # JAX takes a second to import, and `ppl-shrinkage --help` should not wait for it.
    if name == "__all__" or not name.startswith("_"):
        exports = import_module("ppl_shrinkage._exports")
        if name == "__all__" or name in exports.__all__:
            return getattr(exports, name)
    raise AttributeError(f"module 'ppl_shrinkage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
