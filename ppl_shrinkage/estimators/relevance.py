"""How much an estimator uses each of its user's columns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from ppl_shrinkage.analysis.swaps import draw_partners
from ppl_shrinkage.estimators.column_swaps import ColumnSwaps
from ppl_shrinkage.estimators.permutation_test import permutation_test
from ppl_shrinkage.estimators.table_fit import Rows, TableFit
from ppl_shrinkage.model.factors import variance_name
from ppl_shrinkage.model.priors.base import UNIT
from ppl_shrinkage.predict.linearised import LinearisedNetwork
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.privacy import safe_moments
from ppl_shrinkage.tables.scaling import weighted_moments

if TYPE_CHECKING:
    from ppl_shrinkage.estimators.recipe.problem import Problem
    from ppl_shrinkage.inference.posterior import Posterior

# The pairs of rows that a leading column is swapped between, and the rows for any other column.
_PAIRS, _MOST_SWAPS, _FEW_ROWS = 4096, 8, 128


def units_of(problem: "Problem") -> np.ndarray:
    """Return each target's standard deviation in the user's units, or 1 for a probability."""
    target, y = problem.candidates[0]
    if isinstance(target, ClassTarget):
        return np.ones(1)
    values, weights = target.decode(y.astype(float)), problem.total_weights
    by_target = zip(values.T, *weighted_moments(values, weights), strict=True)
    # Relevance moves the mean at one unit of exposure, and is told at about the average one.
    exposure = 2 ** np.log2(np.mean(problem.rows.qualifiers.mean_factor)).round()
    return np.array([safe_moments(*each)[1] or 1.0 for each in by_target]) / exposure


def column_relevance(fit: TableFit, posterior: Callable[[], "Posterior"]) -> dict[str, np.ndarray]:
    """Return the columns of `relevance`. A Laplace ensemble needs no `posterior`, and so no JAX."""
    model, rows = fit.model, cast(Rows, fit.rows)
    if not fit.is_ensemble:
        return _of_one_network(model, posterior()) | {"scale": _scales(model, posterior)}
    tests = permutation_test(model, rows)
    return {
        "relevance": tests.movement if fit.units is None else _on_the_mean(model, rows, fit.units),
        "selected": tests.selected,
        "evidence": tests.evidence,
        "scale": _scales(model, posterior),
    }


def _on_the_mean(model: FittedModel, rows: Rows, units: np.ndarray) -> np.ndarray:
    """Return how far swapping each column moves the whole ensemble's predicted mean, over √2."""
    rng = np.random.default_rng(model.network.key_data)
    many, few = (rows.at_most(count, rng) for count in (_PAIRS, _FEW_ROWS))
    swaps = ColumnSwaps(model, many.x)

    def mean(parameters: Parameters) -> np.ndarray:
        means = model.predictive(parameters).mean / units
        is_binary = isinstance(model.target, ClassTarget) and means.shape[1] == 2
        return means[:, int(is_binary) :]

    def measure(swaps: ColumnSwaps, some: Rows, count: int, columns: np.ndarray) -> np.ndarray:
        before, partners = mean(swaps.as_they_are()), draw_partners(len(some), count, rng)
        weights, squares = some.weights * some.weights[partners], np.zeros(len(columns))
        for column in np.flatnonzero(columns).tolist():
            features = swaps.features_of(column)
            values = some.x[:, features]
            after = np.stack([mean(swaps.with_values(features, values[at])) for at in partners])
            squares[column] = np.average(np.sum((after - before) ** 2, axis=-1), weights=weights)
        return squares / 2

    squares = measure(swaps, many, min(_PAIRS // len(many), _MOST_SWAPS), swaps.is_leading)
    if (is_lesser := (swaps.sizes > 0) & ~swaps.is_leading).any():
        squares += measure(ColumnSwaps(model, few.x), few, 1, is_lesser)
    return np.sqrt(squares)


def _of_one_network(model: FittedModel, posterior: "Posterior") -> dict[str, np.ndarray]:
    from ppl_shrinkage.analysis.effects import COLUMNS
    from ppl_shrinkage.analysis.relevance import Part, measure

    columns, count = model.encoder.feature_columns, len(model.encoder.names)
    parts = [Part(column, {COLUMNS: columns == column}, None) for column in range(count)]
    frame = measure(posterior, posterior.inputs, parts, key=0)
    table = {name: values.to_numpy() for name, values in frame.items()}
    return table | {"relevance": table["relevance"] / model.target.encoded_std}


def _scales(model: FittedModel, posterior: Callable[[], "Posterior"]) -> np.ndarray:
    """Return the root mean square of the fitted scales of each column's features."""
    network, columns = model.network, model.encoder.feature_columns
    if isinstance(network, LinearisedNetwork):  # The skip has the first layer's scales.
        first = network.network.layer_names[0]
        variances = network.weights.params[variance_name(f"{first}_{UNIT}")].mean(axis=0)
    else:
        from ppl_shrinkage.analysis.relevance import fitted_scales

        variances = next(iter(fitted_scales(posterior(), UNIT).values())) ** 2
    count = len(model.encoder.names)
    features_each = np.maximum(np.bincount(columns, minlength=count), 1)
    return np.sqrt(np.bincount(columns, variances, count) / features_each)
