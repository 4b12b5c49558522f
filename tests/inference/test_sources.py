"""Another way of fitting is one new `Source`, and gets every analysis."""

import numpy as np
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Source
from ppl_shrinkage.inference.trace import ReplayedRun
from ppl_shrinkage.model.factors import Gaussian
from tests.helpers import exact_posterior, line

X, Y = line(40)
MEAN, COVARIANCE = exact_posterior(X, Y)
LIKELIHOOD = ps.GaussianLikelihood(ps.FixedNoise(0.5))
NETWORK = ps.Network(hidden=(), prior=ps.FixedScale(), likelihood=LIKELIHOOD)


def by_site(vector):
    return {"output_weight": vector[:2, None], "output_bias": vector[2:]}


class FullCovariance(Source):
    name = "full"

    def run(self, draw):
        vector = draw.params["centre"][0] + draw.params["root"][0] @ draw.stream.normal((3,))
        return ReplayedRun(by_site(vector), draw.stream).through(draw.inputs.bind(draw.model))

    def moments(self, params, member):
        log_std = by_site(0.5 * np.log(np.sum(params["root"][0] ** 2, axis=1)))
        return {k: Gaussian(mean, log_std[k]) for k, mean in by_site(params["centre"][0]).items()}


def posterior(source, params):
    stacked = {name: np.asarray(value, np.float32)[None] for name, value in params.items()}
    return ps.Posterior(NETWORK, source, stacked, Inputs.of((X, Y)), Record({}, 0.0, len(X)))


def full_covariance():
    return posterior(FullCovariance(), {"centre": MEAN, "root": np.linalg.cholesky(COVARIANCE)})


@pytest.mark.slow
def test_a_new_source_predicts_and_is_analysed():
    fit, row = full_covariance(), np.array([1.0, -2.0, 1.0])
    means = fit.predict(row[None, :2], key=0, draws=4000)["mean"]
    assert means.mean() == pytest.approx(row @ MEAN, abs=0.03)
    assert means.std() == pytest.approx(np.sqrt(row @ COVARIANCE @ row), rel=0.1)
    assert ps.relevance(fit).selected.tolist() == [True, False]
    assert list(ps.diagnose(fit).measures) == ["signal", "missed_signal", "pareto_k"]
    assert ps.to_arviz(fit, draws=5)["posterior"].attrs["inference_method"] == fit.inference


def test_a_source_with_moments_can_be_pruned():
    assert ps.prune(full_covariance(), tolerance=0.1).pruned.inputs == [1]
