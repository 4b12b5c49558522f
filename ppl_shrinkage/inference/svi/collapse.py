"""Whether the prior has won over the data: units that are off, and signal that is called noise."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, rows_with_targets
from ppl_shrinkage.inference.outcomes import (
    NoForecastError,
    is_categorical,
    response,
    row_sites,
    site_mean,
)
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Check, Draw
from ppl_shrinkage.model.layers.layer import WEIGHT

_DRAWS, _MOST_ROWS, _TREES, _MOST_COLUMNS_A_SPLIT = 100, 1024, 60, 10
#: Of the targets' spread.
_LEAST_SIGNAL = 0.05
#: Of the targets' variance: what `diagnose` calls a problem, and what a fit warns of unasked.
_MOST_MISSED, _MOST_MISSED_UNASKED = 0.05, 0.15
_ENOUGH_EVIDENCE = 3.0


class Explained(NamedTuple):
    #: The spread of the predictions over the rows, as a share of the targets'.
    signal: float
    #: The share of the targets' variance that the fit leaves, and trees on its residuals find.
    missed: float

    @classmethod
    def of(cls, fit: Posterior, inputs: Inputs, rows: int, key: Any) -> Self:
        """On the first `rows` of `inputs`."""
        outcomes = fit.structure.outcomes

        def read(draw: Draw) -> Any:
            run = draw.run()
            sites = row_sites(run, inputs.row_count).values()
            by_row = map(jnp.hstack, zip(*map(_observed_and_mean, sites), strict=True))
            return response(run, outcomes), *by_row, rows_with_targets(run.sites, inputs.row_count)

        *arrays, has_targets = fit.map_draws(read, _DRAWS, key)(inputs)
        kept = np.flatnonzero(has_targets[0, :rows])
        responses, observed, means = (array[:, kept].astype(float) for array in arrays)
        if len(kept) == 0 or not np.isfinite(responses).all():
            raise NoForecastError("They are not finite, or a mask hides a target of every row.")
        spread = max(observed[0].var(axis=0).sum(), 1e-30)
        # A response follows the noise too, but may be on another scale than the targets.
        variance = np.nanmax([0.0, _variance_over_rows(responses), _variance_over_rows(means)])
        first = jax.tree.leaves(inputs.rows[0])
        x = np.hstack([array[kept].reshape(len(kept), -1) for array in first])
        is_target = np.isclose(x, observed[0, :, :1]).all(axis=0)
        found = _predictable_variance(x[:, ~is_target], observed[0] - means.mean(axis=0))
        return cls(math.sqrt(variance / spread), found / spread)

    def checks(self, remedy: str, most_missed: float = _MOST_MISSED) -> Iterator[Check]:
        yield Check.of(
            "signal",
            self.signal,
            self.signal < _LEAST_SIGNAL,
            "The network has shrunk to nothing: it predicts about the same for every row. Either "
            f"the inputs say nothing about the target, or the prior has won. {remedy}",
        )
        yield Check.of(
            "missed_signal",
            self.missed,
            self.missed > most_missed and self.signal >= _LEAST_SIGNAL,
            f"Signal is called noise: the inputs predict {self.missed:.0%} more of the target's "
            f"variance than the fit does. {remedy}",
        )


def units_on(fit: Posterior) -> tuple[float, int]:
    """Of the units that the layers after the first read: a member's mean count, and their number.

    A unit is on if one of its outgoing weights lies over two standard deviations from 0.
    """
    on, total = 0.0, 0
    for name, layer in list(fit.structure.given.layers.items())[1:]:
        params, site = fit.stacked_params, f"{name}_{WEIGHT}"
        if f"{site}.log_alpha" in params:
            is_sure = params[f"{site}.log_alpha"] < -math.log(4)
        else:
            std = np.exp(params.get(f"{site}.log_std", -np.inf))
            is_sure = np.abs(params[f"{site}.mean"]) > 2 * std
        on += is_sure.any(axis=tuple(1 + a for a in layer.axes_within_a_unit)).sum() / fit.members
        total += layer.inputs
    return on, total


def remedies(fit: Posterior) -> str:
    """Those that apply to this fit of `fit_svi`."""
    arrays = [a for a in jax.tree.leaves(fit.inputs.rows) if a.dtype.kind == "f"]
    sizes = np.hstack([[], *(np.sqrt(np.nanmean(a**2, axis=0)).ravel() for a in arrays)])
    found = []
    if np.any((sizes > 10) | ((sizes > 0) & (sizes < 0.03))):
        found.append("standardise the data")
    layers = fit.structure.given.layers.values()
    if len(layers) < 2:
        found.append("give the model a hidden layer, if the target is not linear in the inputs")
    elif any(layer.prior.drawn_noise() for layer in layers):
        found.append("use a milder dropout")
    if (len(layers) > 1 or fit.record.kl_weight > 1) and not fit.guide.family.point_estimates:
        weight = 1 if fit.record.kl_weight > 1 else fit.record.kl_weight / 30
        found.append(f"pass objective=ps.ShrinkageELBO(kl_weight={weight:.1g})")
    return f"To fit more, {', or '.join(found or ['train for more steps'])}."


def warn_if_collapsed(fit: Posterior, table: Inputs) -> None:
    """`table` holds the training rows and any spare ones. It is run only if most units are off."""
    on, units = units_on(fit)
    if on >= units / 2:
        return
    rows = min(fit.inputs.row_count, _MOST_ROWS)
    if table.row_count > _MOST_ROWS and fit.structure.takes_any_rows:
        order = np.random.default_rng(0).permutation(fit.inputs.row_count)
        table = table.map_rows(lambda array: array[np.resize(order, _MOST_ROWS)])
    with suppress(NoForecastError, NotImplementedError):  # It must not cost a finished fit.
        for check in Explained.of(fit, table, rows, 0).checks(remedies(fit), _MOST_MISSED_UNASKED):
            if check.problem:
                warnings.warn(check.problem, stacklevel=4)


def _variance_over_rows(draws: np.ndarray) -> float:
    """Of their mean. The covariance of two independent halves is free of the draws' own noise."""
    with np.errstate(invalid="ignore"):
        first, second = (half.mean(0) - half.mean((0, 1)) for half in np.array_split(draws, 2))
        return np.mean(first * second, axis=0).sum()


def _observed_and_mean(site: Site) -> tuple[Array, Array]:
    value = site["value"]
    try:
        mean = site_mean(site)
    except NoForecastError:
        mean = jnp.full((), jnp.nan)
    value = jax.nn.one_hot(value, mean.shape[-1]) if is_categorical(site) else value
    mean = jnp.broadcast_to(mean, value.shape)
    return value.reshape(len(value), -1), mean.reshape(len(value), -1)


def _predictable_variance(x: np.ndarray, residuals: np.ndarray) -> float:
    """What a forest finds in them, on the rows that its trees left out; 0 if chance explains it."""
    from sklearn.ensemble import ExtraTreesRegressor

    if len(x) < 10 or x.size == 0 or not (np.isfinite(x).all() and np.isfinite(residuals).all()):
        return 0.0
    residuals = residuals - residuals.mean(axis=0)
    columns = min(x.shape[1], _MOST_COLUMNS_A_SPLIT)
    forest = ExtraTreesRegressor(
        _TREES,
        min_samples_leaf=2,
        max_features=columns,
        bootstrap=True,
        oob_score=True,
        random_state=0,
    )
    guesses = forest.fit(x, residuals.squeeze()).oob_prediction_.reshape(residuals.shape)
    gains = np.sum(residuals**2 - (residuals - guesses) ** 2, axis=1)
    return float(gains.mean()) if gains.mean() > _ENOUGH_EVIDENCE * stats.sem(gains) else 0.0
