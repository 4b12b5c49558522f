"""A likelihood from outside the package, with its target, against the true beta distribution."""

import pickle
from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import ppl_shrinkage as ps


@dataclass(frozen=True)
class BetaLikelihood(ps.NumberLikelihood):
    def outputs(self, targets):
        return 2

    def parameters(self, outputs, targets, latent):
        squashed = 1 / (1 + np.e**-outputs)
        mean, spread = squashed[..., :1], squashed[..., 1:]
        return {"mean": mean, "noise_scale": spread * (mean * (1 - mean)) ** 0.5}

    def predictive(self, outputs, targets):
        parameters = self.parameters(outputs, targets, {}).items()
        mean, std = (numpyro.deterministic(name, values[:, 0]) for name, values in parameters)
        return dist.BetaProportion(mean, mean * (1 - mean) / std**2 - 1)


class ShareTarget(ps.MomentTarget):
    support = (0, 1)

    def distribution(self, mean, std):
        size = (mean * (1 - mean) / std**2 - 1).clip(min=0.1)
        return stats.beta(mean * size, (1 - mean) * size)


ps.register_target(BetaLikelihood, ShareTarget)


def shares(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.5, 1.5, (rows, 2))
    truth = stats.beta(2 * np.exp(x[:, 0]), 6)
    return x, truth.rvs(random_state=rng), truth


@pytest.mark.parametrize(
    "settings",
    [
        {"inference": "laplace"},
        pytest.param({"inference": "laplace", "members": 1}, marks=pytest.mark.slow),
        pytest.param({"steps": 400}, marks=pytest.mark.slow),
    ],
)
def test_it_is_fitted_calibrated_and_pickled(settings):
    model = ps.ShrinkageRegressor(likelihood=BetaLikelihood(), random_state=0, **settings)
    model = pickle.loads(pickle.dumps(model.fit(*shares(350, 0)[:2])))
    x, y, truth = shares(600, 1)
    assert -0.05 < np.mean(model.log_predictive_density(x, y) - truth.logpdf(y)) < 0.01
    lower, upper = model.predict_interval(x).T
    assert 0 < lower.min() < upper.max() < 1
    assert np.mean(truth.cdf(upper) - truth.cdf(lower)) == pytest.approx(0.9, abs=0.035)
    np.testing.assert_allclose(model.predict_cdf(x[:1], [-1, upper[0], 2]), [[0, 0.95, 1]], 1e-6)
    np.testing.assert_allclose(model.sample_functions(x[:9]).mean(0), model.predict(x[:9]), 0.1)
    assert model.relevance()["selected"].tolist() == [True, False]


def test_a_value_outside_the_support_and_a_likelihood_without_a_target_are_refused():
    @dataclass(frozen=True)
    class Unregistered(BetaLikelihood):
        def predictive(self, outputs, targets):
            return dist.Uniform()

    x, y, _ = shares(40, 0)
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        ps.ShrinkageRegressor(likelihood=BetaLikelihood()).prepare(x, np.r_[1.0, y[1:]])
    with pytest.raises(ValueError, match="register_target"):
        ps.ShrinkageRegressor(likelihood=Unregistered()).prepare(x, y)
