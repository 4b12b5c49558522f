"""A program's `numpyro.param` sites, held as plain arrays on the real line for an optimiser."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to

from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.runtime.randomness import RandomStream

#: Marks a `numpyro.param` that is held on the real line.
UNCONSTRAINED = ".unconstrained"
#: Between the name of one that is a pytree and the number of each of its arrays.
LEAF = "#"
#: NumPyro's wrappers of neural networks end their parameters' names with this.
MODULE_PARAMS = "$params"


def unconstrained_arrays(site: Site) -> dict[str, Array]:
    """Give the site's arrays on the real line, by the names that they are held under."""
    leaves = _leaves(site["name"], site["value"])
    return {name: _transform(site).inv(leaf) for name, leaf in leaves.items()}


def fitted_value(
    site: Site, params: Mapping[str, Array], stream: RandomStream, first: Any = None
) -> Any:
    """Give the site's value under these parameters. If they lack it, it keeps the one it has.

    `first` stands in for the program's first value, where the site is looked up without one.
    """
    name, transform = site["name"], _transform(site)
    if name in params:
        return params[name]
    if name + UNCONSTRAINED in params:
        return transform(params[name + UNCONSTRAINED])
    if not any(key.startswith(name + LEAF) for key in params):
        return site["value"]
    # Only the program's first value tells the pytree's structure.
    first = site["args"][0] if first is None else first
    first = first(stream[name].key()) if callable(first) else first
    fitted = iter([transform(params[key]) for key in _leaves(name, first)])
    return jax.tree.map(lambda old: next(fitted) if _is_real(old) else old, first)


def _leaves(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Array | np.ndarray | np.generic | float | int):
        return {name + UNCONSTRAINED: value}
    leaves = filter(_is_real, jax.tree.leaves(value))
    return {f"{name}{LEAF}{number}{UNCONSTRAINED}": leaf for number, leaf in enumerate(leaves)}


def _is_real(leaf: Any) -> bool:
    is_array = isinstance(leaf, Array | np.ndarray | np.generic)
    return jnp.issubdtype(leaf.dtype, jnp.floating) if is_array else isinstance(leaf, float)


def _transform(site: Site) -> Transform:
    return biject_to(site["kwargs"].get("constraint", constraints.real))
