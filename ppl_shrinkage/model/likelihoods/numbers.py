"""What the likelihoods of numbers share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.support.lazy import Array, numpyro

MEAN, NOISE_SCALE = "mean", "noise_scale"
# Keeps the density of a perfectly fitted row finite.
SMALLEST_NOISE = 1e-5


@dataclass(frozen=True)
class NumberLikelihood(Likelihood):
    """It records at least `mean` and `noise_scale`, each in the shape of the targets."""

    def response(self, parameters: Mapping[str, Array]) -> list[Array]:
        return [parameters[MEAN], parameters[NOISE_SCALE]]

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        (mean, variance), (other_mean, other) = map(_gaussian_moments, (first, second))
        shifts = (mean - other_mean) ** 2
        # Rows of large variance would forgive a shift that the RMSE does not.
        shift = np.maximum((shifts / other).mean(axis=0), shifts.mean(0) / other.mean(0))
        return 0.5 * (np.log(other / variance) + variance / other - 1 + shift).sum(axis=1)


def recorded(name: str, by_target: Array) -> Array:
    """A deterministic site, without the last axis if there is one target."""
    return numpyro.deterministic(name, as_targets(by_target))


def as_targets(by_target: Array) -> Array:
    return by_target[..., 0] if by_target.shape[-1] == 1 else by_target


def _gaussian_moments(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    location, scale = np.split(responses, 2, axis=-1)
    return location.mean(axis=0), location.var(axis=0) + np.mean(scale**2, axis=0)
