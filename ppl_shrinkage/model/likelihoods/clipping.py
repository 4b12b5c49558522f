"""A Gaussian that is clipped to two bounds: its moments, and which values lie on a bound."""

import math
from typing import Any

import numpy as np

from ppl_shrinkage.support.arrays import namespace, normal_cdf

# In standard deviations: no probability is left beyond.
_FAR = 30.0


def clipped_moments(location: Any, scale: Any, low: float, high: float) -> tuple[Any, Any, Any]:
    """Return the mean, the variance, and the probability between the bounds."""
    xp = namespace(location, scale)
    # An infinite bound would make the gradient NaN.
    a, b = (
        xp.clip((bound - location) / scale, -_FAR, _FAR)
        if math.isfinite(bound)
        else xp.full_like(location, math.copysign(_FAR, bound))
        for bound in (low, high)
    )
    under, over = normal_cdf(a), normal_cdf(-b)
    at_a, at_b = (xp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) for z in (a, b))
    inside, first = 1 - under - over, a * under + b * over + at_a - at_b
    second = a**2 * under + b**2 * over + inside + a * at_a - b * at_b
    mean = xp.clip(location + scale * first, low, high)
    return mean, scale**2 * xp.maximum(second - first**2, 0), inside


def onto_bounds(values: Any, low: float, high: float) -> Any:
    """Put back on its bound each value that is the bound rounded to float32, as 0.1 would be."""
    for bound in (low, high):
        values = namespace(values).where(values == float(np.float32(bound)), bound, values)
    return values
