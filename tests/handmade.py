"""Fitted models with hand-made weights, for tests that have no need to train."""

import numpy as np
import pandas as pd

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.estimators.table_fit import TableFit
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.model.factors import Family, Gaussian
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.network import FittedNetwork
from ppl_shrinkage.predict.weights import FactorWeights

KEY = np.array([7, 11], np.uint32)
MEAN_FIELD = Family(0.01, point_estimates=False, refine_scales=False)


def random_weights(network, inputs, members=2, seed=0):
    """Gaussian factors with means and standard deviations drawn at random."""
    rng, shapes = np.random.default_rng(seed), network.likelihood.latent_shapes(network.targets)
    for name, layer in network.layers(inputs).items():
        shapes |= {f"{name}_{part}": layer.shape(part) for part in layer.parts}
    params = {}
    for site, shape in shapes.items():
        mean, log_std = rng.normal(size=(2, members, *shape)).astype(np.float32)
        params |= Gaussian(0.4 * mean, 0.3 * log_std - 3).params(site)
    return FactorWeights(params, MEAN_FIELD)


def posterior(network, x, y):
    """A variational fit of one member, with such factors."""
    params, record = random_weights(network, x.shape[1], members=1).params, Record({}, 0.0, len(x))
    return ps.Posterior(network, VariationalMembers(MEAN_FIELD), params, Inputs.of((x, y)), record)


def fit_table(problem, seed=0, propagates=False):
    """Stands in for the recipe. The encoder and the target are real, and the weights are not."""
    network, target = problem.settings.network, problem.candidates[0].target
    inputs, columns = problem.rows.x.shape[1], len(problem.encoder.names)
    fitted = FittedNetwork(network, random_weights(network, inputs), inputs, KEY, 8, propagates)
    model = FittedModel(problem.encoder, fitted, target.uncalibrated(), target)
    relevance = {"relevance": np.ones(columns), "selected": np.ones(columns, bool)}
    record = Record({}, 0.0, len(problem.rows))
    return TableFit(model, record, problem.rows, relevance, Diagnosis({}, {}, []))


def with_random_weights(estimator, X, y, propagates=False):
    estimator.table_fit_ = fit_table(estimator.prepare(X, y), propagates=propagates).without_rows()
    return estimator


def mixed_table(rows=60, seed=0):
    """Numbers with gaps, labels and dates; and a positive target."""
    rng = np.random.default_rng(seed)
    size = np.where(rng.uniform(size=rows) < 0.1, np.nan, rng.normal(size=rows))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=rows), "D")
    table = pd.DataFrame(
        {"size": size, "town": rng.choice(["Bern", "Linz", "Oslo"], rows), "day": days}
    )
    return table, rng.lognormal(size=rows)


def regressor(X, y, propagates=False, **settings):
    return with_random_weights(ps.ShrinkageRegressor(hidden=(5,), **settings), X, y, propagates)


def classifier(X, y, propagates=False, **settings):
    return with_random_weights(ps.ShrinkageClassifier(hidden=(5,), **settings), X, y, propagates)
