"""The M-step of a hyperprior that gives only its density."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_shrinkage.support.lazy import Array, dist, jax, jnp, lax

if TYPE_CHECKING:
    from ppl_shrinkage.model.priors.hyperpriors import Hyperprior

# On the site's unconstrained scale, so a positive site is sought between about 1e-12 and 1e12.
_SPACING = 0.5
_GRID = np.arange(-28, 28 + _SPACING, _SPACING)
_HALVINGS = 24


def numerical_m_step(hyperprior: Hyperprior, moment: Array, count: Any) -> Array:
    """Maximise log p(v) - (count log v + moment / v) / 2 over the hyperprior's support.

    A grid finds the highest of any several peaks, and bisection on the slope finds its top.
    The result can be differentiated by `moment`, which the joint M-step needs.
    """
    moment, count = jnp.broadcast_arrays(jnp.asarray(moment, float), jnp.asarray(count, float))
    transform = dist.biject_to(hyperprior.distribution().support)

    def variance_at(point: Array) -> Array:
        return hyperprior.to_scale(transform(point)) ** 2

    def objective(point: Array) -> Array:
        log_variance = jnp.log(variance := variance_at(point))
        misfit = count * log_variance + moment * jnp.exp(-log_variance)
        return hyperprior.log_density(variance) - misfit / 2

    def bisect(slope: Any, centre: Array) -> Array:
        def halve(turn: Array, point: Array) -> Array:
            return point + jnp.where(slope(point) > 0, _SPACING, -_SPACING) * 0.5 ** (turn + 1)

        return lax.fori_loop(0, _HALVINGS, halve, centre)

    def solve_linear(linearised: Any, target: Array) -> Array:
        return target / linearised(jnp.ones_like(target))  # The groups are independent.

    grid = jnp.asarray(_GRID, moment.dtype)
    heights = jax.vmap(objective)(grid)
    # A density can overflow far out, even to +∞.
    highest = grid[jnp.argmax(jnp.where(jnp.isfinite(heights), heights, -jnp.inf), axis=0)]
    slope = jax.grad(lambda point: objective(point).sum())
    return variance_at(lax.custom_root(slope, highest, bisect, solve_linear))
