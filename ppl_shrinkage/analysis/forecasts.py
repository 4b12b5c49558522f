"""What a fit predicts for rows whose targets are known, in the targets' own units."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from ppl_shrinkage.analysis.survival import concordance
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.observations import (
    Site,
    observed_sites,
    row_log_likelihood,
    rows_with_targets,
)
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.lazy import Array, dist, jnp

if TYPE_CHECKING:
    from ppl_shrinkage.inference.posterior import Posterior
    from ppl_shrinkage.inference.source import Draw, Key

COVERAGE = 0.9
INTERVAL_LEVELS = ((1 - COVERAGE) / 2, (1 + COVERAGE) / 2)
_DRAWS = 1000
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class NumberForecast:
    """Arrays have shape (rows, targets), unless they say otherwise."""

    names: list[str]
    observed: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    #: Shape (rows,).
    log_density: np.ndarray
    #: Shape (rows, targets, 2).
    interval: np.ndarray
    #: The predictive probability of a value below the observed one.
    below: np.ndarray
    #: The step that each target is rounded to, where the predictive takes no account of that.
    steps: np.ndarray | float = 0.0
    #: Shape (rows,), if the means are proportional to one.
    exposure: np.ndarray | None = None

    def constant(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return what the mean alone predicts, or under an exposure the mean rate."""
        mean = np.average(self.observed, 0, weights)
        if self.exposure is None or not self.exposure.any():
            return mean
        return mean * self.exposure[:, None] / np.average(self.exposure, 0, weights)

    @property
    def actual(self) -> np.ndarray:
        """What `mean` estimates."""
        return self.observed

    def coverage(self, level: float = COVERAGE) -> float:
        return float(np.mean(np.abs(self.below - 0.5) <= level / 2))

    def scores(self) -> dict[str, float]:
        return {
            "rmse": float(np.sqrt(np.mean((self.observed - self.mean) ** 2))),
            "log_likelihood": float(self.log_density.mean()),
            "coverage_90": self.coverage(),
        }

    def claim(self, level: float = COVERAGE) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's stated probability of an event, and whether that came true."""
        inside = np.mean(np.abs(self.below - 0.5) <= level / 2, axis=1)
        return np.full(len(inside), level), inside


@dataclass(frozen=True, kw_only=True)
class CensoredForecast(NumberForecast):
    """Some of the one target's values are only lower bounds, so its errors and totals are unknown.

    Its `log_density` and `below` allow for that, and so its coverage does.
    """

    #: Shape (rows,).
    is_censored: np.ndarray
    #: Unlike the mean, it does not rest on the tail past the last event.
    median: np.ndarray

    def concordance(self, weights: np.ndarray | None = None) -> float:
        return concordance(self.observed[:, 0], self.is_censored, self.median[:, 0], weights)

    def scores(self) -> dict[str, float]:
        scores = {name: score for name, score in super().scores().items() if name != "rmse"}
        return {"concordance": self.concordance(), **scores}


@dataclass(frozen=True)
class ClassForecast:
    names: list[str]
    #: Class numbers, of shape (rows,).
    observed: np.ndarray
    #: Probabilities, of shape (rows, classes).
    mean: np.ndarray
    log_density: np.ndarray
    #: The class numbers in the order in which to show them, if that is not their own.
    order: list[int] | None = None

    @property
    def shown_order(self) -> list[int]:
        return self.order or list(range(len(self.names)))

    @property
    def actual(self) -> np.ndarray:
        return 1.0 * (self.observed[:, None] == np.arange(len(self.names)))

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.mean * (1 - self.mean).clip(min=0))

    @property
    def is_right(self) -> np.ndarray:
        return self.mean.argmax(axis=1) == self.observed

    def constant(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the share of each class."""
        return np.average(self.actual, 0, weights)

    def scores(self) -> dict[str, float]:
        log_likelihood = float(self.log_density.mean())
        return {"accuracy": float(self.is_right.mean()), "log_likelihood": log_likelihood}

    def claim(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean.max(axis=1), self.is_right


Forecast = NumberForecast | ClassForecast


def forecast(fit: Fit, *data: Any, key: Key = 0) -> Forecast:
    """Give what a fit predicts for rows with their targets."""
    return view_of(fit).forecast(data, key)


def forecast_of(fit: Posterior, data: tuple[Any, ...], key: Key) -> Forecast:
    """Forecast at most 20,000 of the rows in `data`, which holds their targets too."""
    # An estimator makes its forecasts without JAX, which this import would load.
    from ppl_shrinkage.inference.outcomes import Outcomes, as_columns, refuse_nan

    if not data:
        raise ValueError("This needs rows to judge by. Pass held-out inputs and their targets.")
    rng = np.random.default_rng(np.asarray(as_key_data(key)))
    inputs = fit.new_inputs(data).at_most(_MOST_ROWS)
    rows, names = inputs.row_count, list[str]()

    def read(draw: Draw) -> dict[str, Array]:
        run = draw.run()
        outcomes = Outcomes(run, observed_sites(run.sites))
        sites = outcomes.observed_by_row(rows)
        values = {"log_density": row_log_likelihood(run.sites, rows)}
        values["has_targets"] = rows_with_targets(run.sites, rows)
        values["observed"] = as_columns(site["value"] for site in sites.values()).astype(float)
        if (probabilities := outcomes.class_probabilities(rows)) is not None:
            return values | {"probabilities": probabilities}
        names[:] = [label for name, site in sites.items() for label in _labels(name, site)]
        replicas = outcomes.replicas(rows)
        means = (_mean_or(site["fn"], replicas[name]) for name, site in sites.items())
        values["mean"] = as_columns(means).astype(float)
        return values | {"replica": as_columns(replicas[name] for name in sites).astype(float)}

    draws = fit.map_draws(read, _DRAWS, key)(inputs)
    has_targets = draws.pop("has_targets")[0]
    if not has_targets.any():
        raise ValueError("A mask hides a target of every row. Pass some rows that have them all.")
    draws = {name: values[:, has_targets] for name, values in draws.items()}
    refuse_nan(draws, inputs)
    observed = draws["observed"][0]
    log_density = special.logsumexp(draws["log_density"], axis=0) - np.log(_DRAWS)
    if "probabilities" in draws:
        mean = draws["probabilities"].mean(axis=0, dtype=float)
        labels = [str(number) for number in range(mean.shape[1])]
        return ClassForecast(labels, observed[:, 0].astype(int), mean, log_density)
    replica = draws["replica"]
    # Splitting ties at random keeps this uniform for counts too.
    ties = rng.uniform(size=observed.shape) * np.mean(replica == observed, axis=0)
    below = np.mean(replica < observed, axis=0) + ties
    interval = np.moveaxis(np.quantile(replica, INTERVAL_LEVELS, axis=0), 0, -1)
    mean, std = draws["mean"].mean(axis=0, dtype=float), replica.std(axis=0, dtype=float)
    return NumberForecast(names, observed, mean, std, log_density, interval, below)


def _mean_or(distribution: dist.Distribution, replica: Array) -> Array:
    try:
        mean = jnp.broadcast_to(distribution.mean, replica.shape)
    except NotImplementedError:
        return replica
    return jnp.where(jnp.isfinite(mean), mean, replica)


def _labels(name: str, site: Site) -> list[str]:
    count = site["value"][0].size
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]
