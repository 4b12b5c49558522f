"""The predictive distribution of a block of rows, in standardised units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.optimize.elementwise import find_root


class Draws(NamedTuple):
    """The networks' outputs, each of shape (members, draws, rows, targets)."""

    mean: np.ndarray
    noise_scale: np.ndarray


@dataclass(frozen=True)
class Predictive:
    """An equal mixture of Student-t components; with infinite `df`, of Gaussians.

    `location` and `scale` have shape (components, rows, targets), `df` has shape (targets,), and
    the two variances, which add up to the mixture's, have shape (rows, targets).
    """

    location: np.ndarray
    scale: np.ndarray
    df: np.ndarray
    epistemic_variance: np.ndarray
    aleatoric_variance: np.ndarray

    @classmethod
    def of_draws(cls, draws: Draws, df: float) -> "Predictive":
        """The posterior predictive itself: one component for each draw."""
        location, scale = (values.reshape(-1, *values.shape[2:]) for values in draws)
        dfs = np.full(location.shape[-1], df)
        noise_variance = np.mean(scale**2, axis=0) * variance_per_squared_scale(dfs)
        return cls(location, scale, dfs, location.var(axis=0), noise_variance)

    @property
    def mean(self) -> np.ndarray:
        return self.location.mean(axis=0)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Of all of a row's targets together: shape (rows,)."""
        by_component = stats.t.logpdf(y, self.df, self.location, self.scale).sum(axis=-1)
        return special.logsumexp(by_component, axis=0) - np.log(len(by_component))

    def quantile(self, probability: float) -> np.ndarray:
        """Of each target: shape (rows, targets)."""
        by_component = self.location + self.scale * stats.t.ppf(probability, self.df)
        if len(by_component) == 1:
            return by_component[0]

        def excess(value: np.ndarray, row: np.ndarray, target: np.ndarray) -> np.ndarray:
            standard = (value - self.location[:, row, target]) / self.scale[:, row, target]
            gaussian = np.isinf(self.df).all()
            below = special.ndtr(standard) if gaussian else special.stdtr(self.df[target], standard)
            return below.mean(axis=0) - probability

        # The mixture's quantile lies between its components'; the margin allows for rounding.
        margin = 1e-3 * self.scale.max(axis=0)
        bracket = (by_component.min(axis=0) - margin, by_component.max(axis=0) + margin)
        cells = tuple(np.indices(margin.shape))
        return find_root(excess, bracket, args=cells, tolerances={"xrtol": 1e-9}).x


def variance_per_squared_scale(df: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 1 + 2 / np.maximum(df - 2, 0)
