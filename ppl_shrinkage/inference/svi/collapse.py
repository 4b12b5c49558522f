"""Whether the prior has won over the data: units that are off, and signal that is called noise."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array
from scipy import stats

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.log import Check
from ppl_shrinkage.inference.observations import rows_with_targets
from ppl_shrinkage.inference.outcomes import NoForecastError, Outcomes
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw, Key
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.model.layers.layer import WEIGHT

_DRAWS, _MOST_ROWS, _TREES, _MOST_COLUMNS_A_SPLIT = 100, 1024, 60, 10
#: A share of the targets' spread.
_LEAST_SIGNAL = 0.05
#: The shares of the targets' variance at which `diagnose` complains, and a fit warns unasked.
_MOST_MISSED, _MOST_MISSED_UNASKED = 0.05, 0.15
_ENOUGH_EVIDENCE = 3.0


class ExplainedVariance(NamedTuple):
    """How much of the targets' variance a fit explains, and how much it could have."""

    #: The spread of the predictions over the rows, as a share of the targets'.
    signal: float
    #: The share of the targets' variance that the fit leaves, and trees on its residuals find.
    missed: float

    @classmethod
    def of(cls, fit: Posterior, inputs: Inputs, rows: int, key: Key) -> Self:
        """Measure a fit on the first `rows` of `inputs`."""
        names = fit.structure.outcomes

        def read(draw: Draw) -> tuple[Array, ...]:
            run = draw.run()
            outcomes = Outcomes(run, names)
            by_row = outcomes.targets_and_means(inputs.row_count)
            return outcomes.response(), *by_row, rows_with_targets(run.sites, inputs.row_count)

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
        missed = _predictable_variance(x[:, ~is_target], observed[0] - means.mean(axis=0))
        return cls(math.sqrt(variance / spread), missed / spread)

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
    """Count the hidden units that are on, averaged over the members, and all the hidden units.

    A unit is on if one of its outgoing weights lies over two standard deviations from 0.
    """
    layers = list(fit.structure.given.layers.items())[1:]
    on = 0
    for member in range(fit.members):
        moments = fit.moments("Counting the units that are on", member)
        for name, layer in layers:
            weights = moments[f"{name}_{WEIGHT}"]
            is_sure = np.square(weights.mean) > 4 * weights.variance
            on += int(is_sure.any(axis=layer.axes_within_a_unit).sum())
    return on / fit.members, sum(layer.inputs for _, layer in layers)


def remedies(fit: Posterior) -> str:
    """Say in a sentence what would make this fit of `fit_svi` explain more."""
    arrays = [a for a in jax.tree.leaves(fit.inputs.rows) if a.dtype.kind == "f"]
    sizes = np.hstack([[], *(np.sqrt(np.nanmean(a**2, axis=0)).ravel() for a in arrays)])
    advice = []
    if np.any((sizes > 10) | ((sizes > 0) & (sizes < 0.03))):
        advice.append("standardise the data")
    layers = fit.structure.given.layers.values()
    if len(layers) < 2:
        if any(layer.prior.learned_groups() for layer in layers):
            advice.append("use a prior that shrinks less")
        advice.append("give the model a hidden layer, if the target is not linear in the inputs")
    elif any(layer.prior.drawn_noise() for layer in layers):
        advice.append("use a milder dropout")
    has_kl_weight = isinstance(fit.source, VariationalMembers) and not fit.has_point_estimates
    if has_kl_weight and (len(layers) > 1 or fit.record.kl_weight > 1):
        weight = 1 if fit.record.kl_weight > 1 else fit.record.kl_weight / 30
        advice.append(f"pass objective=ps.ShrinkageELBO(kl_weight={weight:.1g})")
    return f"To fit more, {', or '.join(advice or ['train for more steps'])}."


def warn_if_collapsed(fit: Posterior, table: Inputs) -> None:
    """Check a fit whose units are mostly off. `table` holds its rows and any spare ones."""
    on, units = units_on(fit)
    if on >= units / 2:
        return
    rows = min(fit.inputs.row_count, _MOST_ROWS)
    if table.row_count > _MOST_ROWS and fit.structure.takes_any_rows:
        order = np.random.default_rng(0).permutation(fit.inputs.row_count)
        table = table.map_rows(lambda array: array[np.resize(order, _MOST_ROWS)])
    with suppress(NoForecastError, NotImplementedError):  # It must not cost a finished fit.
        for check in ExplainedVariance.of(fit, table, rows, 0).checks(
            remedies(fit), _MOST_MISSED_UNASKED
        ):
            if check.problem:
                warnings.warn(check.problem, stacklevel=4)


def _variance_over_rows(draws: np.ndarray) -> float:
    """Estimate the variance over the rows of the draws' mean.

    The covariance of two independent halves is free of Monte Carlo noise.
    """
    with np.errstate(invalid="ignore"):
        first, second = (half.mean(0) - half.mean((0, 1)) for half in np.array_split(draws, 2))
        return np.mean(first * second, axis=0).sum()


def _predictable_variance(x: np.ndarray, residuals: np.ndarray) -> float:
    """Give the residual variance that a forest predicts out of bag, or 0 if chance explains it."""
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
