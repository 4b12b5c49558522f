"""The predictive distribution of a number, in standardised units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.optimize.elementwise import find_root

_AS_GOOD_AS_GAUSSIAN = 1e9
# A density, unlike a draw, must be Gaussian far out in the tails too.
_FINITE_DF = 1e100


@dataclass(frozen=True)
class StudentTMixture:
    """A mixture of Student-t components; with infinite `df`, of Gaussians.

    `location` and `scale` have shape (components, rows, targets), `df` has shape (targets,), and
    the two variances, which add up to the mixture's, have shape (rows, targets).
    """

    location: np.ndarray
    scale: np.ndarray
    df: np.ndarray
    epistemic_variance: np.ndarray
    aleatoric_variance: np.ndarray
    #: Of shape (components, rows, 1), if they are not equal.
    weights: np.ndarray | None = None

    @property
    def mean(self) -> np.ndarray:
        return self.average(self.location)

    @property
    def doubt(self) -> np.ndarray:
        """The epistemic variance that a calibration has put within the components."""
        return np.maximum(self.epistemic_variance - self.location.var(axis=0), 0)

    def average(self, values: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Over the components, which lie along the first axis."""
        if self.weights is None:
            return values.mean(axis=0)
        return np.sum(self.weights[:, rows].reshape(values.shape) * values, axis=0)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (draws, rows, targets)."""
        components, rows, targets = self.location.shape
        if self.weights is None:
            chosen = rng.integers(components, size=(draws, 1, 1))
        else:
            chances = rng.uniform(size=(draws, rows, 1))
            chosen = np.zeros(chances.shape, int)
            for below in self.weights.cumsum(axis=0)[:-1]:
                chosen += chances > below
        noise = rng.standard_t(np.minimum(self.df, _AS_GOOD_AS_GAUSSIAN), (draws, rows, targets))
        location, scale = (np.take_along_axis(a, chosen, 0) for a in (self.location, self.scale))
        return location + scale * noise

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Of all of a row's targets together: shape (rows,)."""
        # A fit calls this thousands of times, and SciPy's checks would take most of its time.
        squares, df = ((y - self.location) / self.scale) ** 2, np.minimum(self.df, _FINITE_DF)
        constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df))
        by_target = constant - (df + 1) / 2 * np.log1p(squares / df) - np.log(self.scale)
        return self.log_average(by_target.sum(axis=-1))

    def log_average(self, logs: np.ndarray) -> np.ndarray:
        """Of shape (components, rows)."""
        if self.weights is None:
            return np.logaddexp.reduce(logs) - np.log(len(logs))
        return np.logaddexp.reduce(logs + np.log(self.weights[..., 0] + np.finfo(float).tiny))

    def below(self, y: np.ndarray) -> np.ndarray:
        """The distribution function of each target: shape (rows, targets)."""
        return self.average(stats.t.cdf(y, self.df, self.location, self.scale))

    def quantile(self, probability: float) -> np.ndarray:
        """Of each target: shape (rows, targets)."""
        by_component = self.location + self.scale * stats.t.ppf(probability, self.df)
        if len(by_component) == 1:
            return by_component[0]

        def excess(value: np.ndarray, row: np.ndarray, target: np.ndarray) -> np.ndarray:
            standard = (value - self.location[:, row, target]) / self.scale[:, row, target]
            gaussian = np.isinf(self.df).all()
            below = special.ndtr(standard) if gaussian else special.stdtr(self.df[target], standard)
            return self.average(below, row) - probability

        # The mixture's quantile lies between its components'; the margin allows for rounding.
        margin = 1e-3 * self.scale.max(axis=0)
        bracket = (by_component.min(axis=0) - margin, by_component.max(axis=0) + margin)
        cells = tuple(np.indices(margin.shape))
        return find_root(excess, bracket, args=cells, tolerances={"xrtol": 1e-9}).x


def variance_per_squared_scale(df: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 1 + 2 / np.maximum(df - 2, 0)
