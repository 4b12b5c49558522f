"""Bayesian neural networks with structured shrinkage priors, as NumPyro programs."""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppl_shrinkage._exports import *  # noqa: F403


@cache
def _modules() -> dict[str, str]:
    """Return each public name's module. Importing `_exports` to find out would import them all."""
    statements = ast.parse(Path(__file__).with_name("_exports.py").read_text("utf-8")).body
    imports = (statement for statement in statements if isinstance(statement, ast.ImportFrom))
    return {alias.name: str(line.module) for line in imports for alias in line.names}


def __getattr__(name: str) -> Any:
    # A name imports only what it needs, so that a saved model can be served without JAX.
    if name == "__all__":
        return sorted(_modules())
    if name not in _modules():
        raise AttributeError(f"module 'ppl_shrinkage' has no attribute {name!r}")
    return getattr(import_module(_modules()[name]), name)


def __dir__() -> list[str]:
    return sorted(_modules())
