"""From a network's output to a positive mean."""

from __future__ import annotations

import math

from ppl_shrinkage.support.arrays import namespace, softplus
from ppl_shrinkage.support.lazy import Array

_FAR_BELOW = -40.0


def log_mean_of(output: Array, typical: float, linear_from: float | None) -> Array:
    """Give log μ for μ = `typical` × exp(output), or for L log(1 + μ / L) if L is `linear_from`."""
    log_mean = output + math.log(typical)
    if linear_from is None:
        return log_mean
    log_bend = math.log(linear_from)
    return log_bend + _log_softplus(log_mean - log_bend)


def _log_softplus(z: Array) -> Array:
    """Far below 0 the softplus underflows, and is exp(z)."""
    xp = namespace(z)
    return xp.where(z < _FAR_BELOW, z, xp.log(softplus(xp.maximum(z, _FAR_BELOW - 1))))
