"""Climbing to a mode by L-BFGS (Nocedal, 1980), preconditioned with a Gauss-Newton covariance.

A factorisation costs as much as dozens of gradients, so each one serves several steps.
"""

from collections.abc import Callable

import numpy as np

#: From weights to the log posterior and its gradient.
LogPosterior = Callable[[np.ndarray], tuple[float, np.ndarray]]

_LEAST_GAIN_IN_NATS = 0.05
_MOST_TRIES, _BACKTRACKING, _SUFFICIENT_SHARE = 12, 0.4, 1e-3


def ascend(
    log_posterior: LogPosterior,
    weights: np.ndarray,
    covariance_times: Callable[[np.ndarray], np.ndarray],
    steps: int,
) -> np.ndarray:
    """Return the weights after at most that many steps, none of which goes downhill."""
    value, gradient = log_posterior(weights)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    trust = 1.0
    for _ in range(steps):
        direction = _direction(gradient, history, covariance_times, trust)
        if not (promised := gradient @ direction) > _LEAST_GAIN_IN_NATS:
            break
        for length in _BACKTRACKING ** np.arange(_MOST_TRIES):
            new_value, new_gradient = log_posterior(weights + length * direction)
            if new_value > value + _SUFFICIENT_SHARE * length * promised:
                break
        else:
            break
        move, change = length * direction, gradient - new_gradient
        if move @ change > 0:
            history.append((move, change))
        weights, value, gradient = weights + move, new_value, new_gradient
        trust *= max(length, _BACKTRACKING)
    return weights


def _direction(
    gradient: np.ndarray,
    history: list[tuple[np.ndarray, np.ndarray]],
    covariance_times: Callable[[np.ndarray], np.ndarray],
    trust: float,
) -> np.ndarray:
    """Run the two-loop recursion over the earlier moves, and the changes of gradient at each."""
    shares = []
    for move, change in reversed(history):
        shares.append(move @ gradient / (move @ change))
        gradient = gradient - shares[-1] * change
    direction = trust * covariance_times(gradient).astype(float)
    for (move, change), share in zip(history, reversed(shares), strict=True):
        direction += move * (share - change @ direction / (move @ change))
    return direction
