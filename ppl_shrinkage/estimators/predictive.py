"""The predictive distribution of a block of rows, in standardised units."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats
from scipy.optimize.elementwise import find_root

_AS_GOOD_AS_GAUSSIAN = 1e9
#: The likelihood's `parameter_sites`, each of shape (members, draws, rows, outputs).
Draws = tuple[np.ndarray, ...]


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

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (draws, rows, targets)."""
        component = rng.integers(len(self.location), size=draws)
        shape = (draws, *self.location.shape[1:])
        noise = rng.standard_t(np.minimum(self.df, _AS_GOOD_AS_GAUSSIAN), shape)
        return self.location[component] + self.scale[component] * noise

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Of all of a row's targets together: shape (rows,)."""
        by_component = stats.t.logpdf(y, self.df, self.location, self.scale).sum(axis=-1)
        return special.logsumexp(by_component, axis=0) - np.log(len(by_component))

    def below(self, y: np.ndarray) -> np.ndarray:
        """The distribution function of each target: shape (rows, targets)."""
        return stats.t.cdf(y, self.df, self.location, self.scale).mean(axis=0)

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


@dataclass(frozen=True)
class ClassPredictive:
    #: Shape (rows, classes).
    log_probabilities: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return np.exp(self.log_probabilities)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Class numbers, of shape (draws, rows, 1)."""
        below = self.mean.cumsum(axis=1)[:, :-1]
        return np.sum(rng.uniform(size=(draws, len(below), 1)) > below, axis=-1, keepdims=True)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.log_probabilities, y, axis=1)[:, 0]


def variance_per_squared_scale(df: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 1 + 2 / np.maximum(df - 2, 0)
