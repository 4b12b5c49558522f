"""How much an estimator uses each of its user's columns."""

from dataclasses import replace

import numpy as np

from ppl_shrinkage.analysis.effects import COLUMNS
from ppl_shrinkage.analysis.relevance import Part, fitted_scales, measure
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.screening import LeftOutProbe
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.model.priors.base import UNIT


def column_relevance(predictor: Predictor) -> dict[str, np.ndarray]:
    if predictor.known_relevance is not None:
        return predictor.known_relevance
    fit, owners, count = predictor.posterior, predictor.encoder.owners, len(predictor.encoder.names)
    if fit.record.departure is Departure.ENSEMBLE:
        tests = LeftOutProbe(predictor, owners, count).test(np.unique(owners))
        found = {
            "relevance": tests.relevance,
            "selected": tests.selected(),
            "evidence": tests.evidence,
        }
    else:
        parts = [Part(column, {COLUMNS: owners == column}, None) for column in range(count)]
        found = {name: v.to_numpy() for name, v in measure(fit, fit.inputs, parts, key=0).items()}
        found["relevance"] = found["relevance"] / predictor.target.response_unit
    variances = next(iter(fitted_scales(fit, UNIT).values())) ** 2
    features_each = np.maximum(np.bincount(owners, minlength=count), 1)
    found["scale"] = np.sqrt(np.bincount(owners, variances, count) / features_each)
    predictor.known_relevance = found
    return found


def without_rows(predictor: Predictor) -> Predictor:
    """The relevance is measured first, as that needs the rows."""
    column_relevance(predictor)
    details = [np.zeros_like(values[:1]) for values in predictor.row_details]
    return replace(predictor, posterior=predictor.posterior.without_rows(), row_details=details)
