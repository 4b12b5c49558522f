"""Heavy libraries, imported when first used, so that a saved model opens quickly and without JAX.

A module that a model file can name takes them from here. It needs `from __future__ import
annotations` if it names their classes in its annotations.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

__all__ = [
    "Array",
    "ArrayLike",
    "dist",
    "integrate",
    "jax",
    "jnp",
    "lax",
    "numpyro",
    "optimize",
    "stats",
]

#: An array of NumPy's or of JAX's, and anything that can be made into one.
Array: TypeAlias = Any
ArrayLike: TypeAlias = Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        # Tools that inspect a module's globals look for such names, and must import nothing.
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax import lax
    from scipy import integrate, optimize, stats
else:
    jax, jnp, lax = map(_LazyModule, ("jax", "jax.numpy", "jax.lax"))
    numpyro, dist = map(_LazyModule, ("numpyro", "numpyro.distributions"))
    integrate, optimize, stats = (
        _LazyModule(f"scipy.{n}") for n in ("integrate", "optimize", "stats")
    )
