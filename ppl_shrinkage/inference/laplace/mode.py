"""Finding the mode of the weights and the hyperparameters, with the layers' scales held."""

import math
from collections.abc import Callable

import numpy as np

from ppl_shrinkage.inference.laplace.gaussian import LocalGaussian
from ppl_shrinkage.inference.laplace.program import Point, Program
from ppl_shrinkage.inference.laplace.scales import MOST_FACTOR

_MOVES = 8
#: In nats.
_LEAST_GAIN = 1e-3
# The model computes in float32, so a loss of this share of the objective is no loss.
_ROUNDING = 1e-6
#: In the logarithm of a standard deviation.
_LONGEST_STEP = math.log(MOST_FACTOR) / 2
# Where a model fits its targets exactly, the noise stops here, at float32's rounding.
_LEAST_LOG_SCALE = -16.0
#: A move, and the fall in the gradient along it.
_Pair = tuple[np.ndarray, np.ndarray]


def move_weights(
    program: Program, point: Point, precisions: np.ndarray, gaussian: LocalGaussian, damping: float
) -> tuple[Point, float]:
    """Take a damped Gauss-Newton step, and go on by L-BFGS with the same factorised matrix.

    A gradient costs far less than a factorisation, and it corrects for what the Gaussian misses:
    the network's own curvature, a ReLU's kinks, and scales that have moved since.

    Returns:
        The new point, and the damping for next time: less if the first step could be taken whole.
    """
    pairs, lengths = list[_Pair](), []
    _, value, gradient = program.line_search(
        point, precisions, np.zeros_like(precisions), np.array(-np.inf)
    )
    for _ in range(_MOVES):
        move = _direction(gradient, pairs, lambda vector: gaussian.solve(vector, damping))
        least = np.asarray(value - _ROUNDING * abs(value))
        length, new_value, new_gradient = program.line_search(point, precisions, move, least)
        lengths.append(length)
        if not (new_value >= least and np.isfinite(new_gradient).all()):
            break
        point = point._replace(weights=point.weights + length * move)
        if new_value < value + _LEAST_GAIN:
            break
        if move @ (gradient - new_gradient) > 0:
            pairs.append((length * move, gradient - new_gradient))
        value, gradient = new_value, new_gradient
    damping = max(1.0, damping / 3) if lengths[0] == 1 else damping * 2 / max(lengths[0], 0.25)
    return point, damping


def move_hyperparameters(program: Program, point: Point) -> Point:
    """Take Newton's step, but no longer than a layer's scale may take.

    A noise that outran the scales would explain the targets before they could.
    """
    step, _ = newton_step(program, point)
    step = step / max(1.0, np.abs(step).max(initial=0.0) / _LONGEST_STEP)
    floor = np.minimum(point.hyperparameters, _LEAST_LOG_SCALE)
    return point._replace(hyperparameters=np.maximum(point.hyperparameters + step, floor))


def newton_step(program: Program, point: Point) -> tuple[np.ndarray, np.ndarray]:
    """Give the hyperparameters' step, and R with R Rᵀ the inverse of their curvature."""
    if not point.hyperparameters.size:
        return np.zeros(0), np.zeros((0, 0))
    gradient, hessian = program.hyperparameter_slopes(point)
    if not np.isfinite(hessian).all():
        return np.full_like(gradient, np.nan), hessian
    values, vectors = np.linalg.eigh(hessian)
    # Where the objective curves upwards, the step must still go uphill.
    root = vectors / np.sqrt(np.maximum(np.abs(values), 1e-8))
    return root @ (root.T @ gradient), root


def _direction(
    gradient: np.ndarray, pairs: list[_Pair], solve: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """L-BFGS's two loops (Nocedal, 1980), as a recursion that ends in `solve`."""
    if not pairs:
        return solve(gradient)
    *earlier, (move, fall) = pairs
    along = move @ gradient / (move @ fall)
    direction = _direction(gradient - along * fall, earlier, solve)
    return direction + move * (along - fall @ direction / (move @ fall))
