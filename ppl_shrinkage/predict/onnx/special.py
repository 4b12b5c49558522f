"""The distribution functions that `predict` takes from SciPy, from operators that ONNX has."""

from typing import Any

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from ppl_shrinkage.predict.onnx.tensor import as_tensor, implements

# A tail is tabulated at steps of asinh(z), until it falls to this probability.
_STEP, _LEAST_TAIL, _FARTHEST = 1 / 64, 1e-20, 1e40
_AS_GOOD_AS_GAUSSIAN = 1e12
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
# A beta with so large a second parameter is a gamma.
_AS_GOOD_AS_GAMMA = 1e18


def t_cdf(df: float, z: Any) -> Any:
    """Student's distribution function, from a spline through the logarithm of its tail."""
    df = min(df, _AS_GOOD_AS_GAUSSIAN)
    knots = np.arange(0, np.arcsinh(_FARTHEST), _STEP)
    tails = special.stdtr(df, -np.sinh(knots))
    logs = np.log(tails[tails > _LEAST_TAIL])
    cubics, last = CubicSpline(np.arange(len(logs)), logs).c, len(logs) - 1

    place = np.arcsinh(abs(z)) / _STEP
    is_tabulated = place < last
    place = np.where(is_tabulated, place, 0)
    piece = np.floor(place)
    a, b, c, d = (as_tensor(z.graph, each)[piece.astype(np.int64)] for each in cubics)
    offset = place - piece
    tail = np.where(is_tabulated, np.exp(((a * offset + b) * offset + c) * offset + d), 0)
    return np.where(z < 0, tail, 1 - tail)


@implements
def _ndtr(z: Any) -> Any:
    return t_cdf(np.inf, z)


def gamma_cdf(concentration: Any, x: Any) -> Any:
    """That of a gamma with a rate of 1, at x above 0."""
    return beta_cdf(concentration, _AS_GOOD_AS_GAMMA, x / _AS_GOOD_AS_GAMMA)


def beta_cdf(a: Any, b: Any, odds: Any) -> Any:
    """The incomplete beta function I(a, b) at x = odds / (1 + odds), for b of at least 1.

    It integrates the density of the log odds on either side of x, which takes the same work for any
    parameters, unlike a continued fraction. A small a would give that density a very long tail, so
    it uses I(a, b) = I(a + 1, b) + density(a + 1, b) / (x (a + b)).
    """
    raised, b, odds = (each[..., None] for each in (a + 1, np.zeros_like(a) + b, odds))
    std = np.sqrt(1 / raised + 1 / b)

    def log_density(from_mode: Any) -> Any:
        total = raised + b
        return raised * from_mode - total * np.log1p(raised / total * np.expm1(from_mode))

    def integral(start: Any, stop: Any) -> Any:
        """The variable is asinh(from_mode / std), which spreads the nodes out along the tails."""
        growth = np.exp(start + (stop - start) * ((1 + _NODES) / 2))
        sinh, cosh = (growth - 1 / growth) / 2, (growth + 1 / growth) / 2
        heights = np.exp(log_density(std * sinh)) * cosh
        return std * (stop - start) * (heights @ (_WEIGHTS[:, None] / 2))

    # Each tail is Gaussian at first, and then exponential at the rate of its own parameter.
    first, last = -np.arcsinh(6 + 25 / (raised * std)), np.arcsinh(6 + 25 / (b * std))
    from_mode = np.log(odds * b / raised)
    split = np.arcsinh(from_mode / std).clip(first, last)
    below, above = integral(first, split), integral(split, last)
    lowering = np.exp(log_density(from_mode)) * (1 + 1 / odds) / (a[..., None] + b)
    return ((below + lowering) / (below + above))[..., 0]
