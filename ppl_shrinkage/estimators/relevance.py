"""How much an estimator uses each of its user's columns."""

from typing import cast

import numpy as np

from ppl_shrinkage.analysis.effects import COLUMNS
from ppl_shrinkage.analysis.relevance import Part, fitted_scales, measure
from ppl_shrinkage.estimators.permutation_test import PermutationTest
from ppl_shrinkage.estimators.table_fit import Rows, TableFit
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.model.priors.base import UNIT


def column_relevance(fit: TableFit, posterior: Posterior) -> dict[str, np.ndarray]:
    """Return the columns of `relevance`. An ensemble measures them on its out-of-fold rows."""
    model = fit.model
    columns, count = model.encoder.feature_columns, len(model.encoder.names)
    if fit.record.departure is Departure.ENSEMBLE:
        tests = PermutationTest(model, cast(Rows, fit.rows), count).test(np.unique(columns))
        table = {
            "relevance": tests.relevance,
            "selected": tests.selected(),
            "evidence": tests.evidence,
        }
    else:
        parts = [Part(column, {COLUMNS: columns == column}, None) for column in range(count)]
        frame = measure(posterior, posterior.inputs, parts, key=0)
        table = {name: values.to_numpy() for name, values in frame.items()}
        table["relevance"] = table["relevance"] / model.target.encoded_std
    variances = next(iter(fitted_scales(posterior, UNIT).values())) ** 2
    features_each = np.maximum(np.bincount(columns, minlength=count), 1)
    return table | {"scale": np.sqrt(np.bincount(columns, variances, count) / features_each)}
