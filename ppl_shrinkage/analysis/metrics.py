"""Scores of probabilistic predictions, in the target's own units."""

from typing import NamedTuple

import numpy as np


class Scores(NamedTuple):
    rmse: float
    log_likelihood: float
    coverage: float


def score(y: np.ndarray, mean: np.ndarray, log_density: np.ndarray, interval: np.ndarray) -> Scores:
    """RMSE of the predictive mean, mean log density, and the share of `y` inside `interval`."""
    inside = (interval[..., 0] <= y) & (y <= interval[..., 1])
    rmse = np.sqrt(np.mean((y - mean) ** 2))
    return Scores(float(rmse), float(log_density.mean()), float(inside.mean()))
