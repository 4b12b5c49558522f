"""Which of its two methods the default uses, and that the evidence needs no JAX."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import ppl_shrinkage as ps
from ppl_shrinkage.estimators.posterior import posterior_of
from tests.helpers import line, rmse

WITHOUT_JAX = """
import sys
sys.modules["jax"] = None
import numpy as np, ppl_shrinkage as ps
rng = np.random.default_rng(0)
x = rng.normal(size=(150, 2))
counts = rng.poisson(np.exp(x[:, 0]))
amounts, several = counts * rng.lognormal(size=150), x + rng.normal(size=(150, 2))
for y in (several[:, 0], counts, amounts, several):
    assert ps.ShrinkageRegressor(members=2).fit(x, y).inference_ == "laplace"
assert ps.ShrinkageClassifier(members=2).fit(x, counts.clip(max=2)).inference_ == "laplace"
"""


def test_a_small_noisy_table_is_fitted_without_jax():
    subprocess.run([sys.executable, "-c", WITHOUT_JAX], check=True)


NEEDS_OF_GRADIENT_STEPS = [
    {"steps": 10},
    {"batch_size": 8},
    {"learning_rate": 0.1},
    {"objective": ps.ShrinkageELBO()},
    {"blocks": 1},
    {"hidden": (4, 4)},
    {"prior": "horseshoe"},
    {"activation": np.tanh},
    {"likelihood": "mixture"},
]


@pytest.mark.parametrize("settings", NEEDS_OF_GRADIENT_STEPS)
def test_an_argument_that_needs_gradient_steps_selects_them_or_is_refused(settings):
    assert ps.ShrinkageRegressor(**settings).prepare(*line(40)).settings.method == "svi"
    with pytest.raises(ValueError, match="needs gradient steps"):
        ps.ShrinkageRegressor(inference="laplace", **settings).fit(*line(40))


@pytest.mark.parametrize(
    "settings",
    [
        {"members": 1},
        {"hidden": ()},
        {"hidden": (3,), "activation": "tanh", "draws": 24},
        {"prior": "ard", "screen": False},
        {"likelihood": ps.StudentTLikelihood()},
        {"likelihood": ps.GaussianLikelihood(ps.FixedNoise(0.3))},
    ],
)
def test_the_evidence_follows_the_other_arguments(settings):
    model = ps.ShrinkageRegressor(inference="laplace", random_state=0, **settings).fit(*line(150))
    x, y = line(1000, seed=1)
    lower, upper = model.predict_interval(x).T
    assert model.inference_ == "laplace"
    assert rmse(model.predict(x), y) < 0.33
    assert 0.85 < np.mean((lower <= y) & (y <= upper)) < 0.96


def test_the_served_draws_are_those_of_the_network_s_linearisation():
    x, _ = line(120)
    y = np.sin(2 * x[:, 0]) * x[:, 1] + 0.3 * np.random.default_rng(1).normal(size=120)
    fit = ps.ShrinkageRegressor(inference="laplace", members=2, random_state=0).fit(x, y).table_fit_
    network, features = replace(fit.model.network, propagates=False), fit.rows.x[:5]
    served = replace(network, draws_per_member=3).parameters(features)
    posterior = posterior_of(fit)
    drawn = posterior.predict(features, key=network.key_data, draws=posterior.in_turn(6, 0))
    for name, values in served.items():
        in_turn = np.concatenate(values.swapaxes(0, 1))[..., 0]
        np.testing.assert_allclose(in_turn, drawn[name], atol=2e-4)


def spectra(seed, rows):
    """Nearly collinear columns, whose differences hold the target."""
    rng = np.random.default_rng(seed)
    bands = np.exp(-(((np.linspace(0, 1, 100) - rng.uniform(size=(8, 1))) / 0.15) ** 2))
    amounts = rng.normal(size=(rows, 8))
    x = amounts @ bands + 2 * rng.normal(size=(rows, 1)) + 0.02 * rng.normal(size=(rows, 100))
    return x, amounts[:, 0] + 0.3 * amounts[:, 1] ** 2 + 0.1 * rng.normal(size=rows)


@pytest.mark.filterwarnings("ignore:Column")
def test_spectra_are_fitted_better_than_by_ridge_and_covered():
    x, y = spectra(0, 1150)
    model, ridge = (
        each.fit(x[:150], y[:150])
        for each in (ps.ShrinkageRegressor(random_state=0), RidgeCV(np.logspace(-3, 4, 15)))
    )
    assert rmse(model.predict(x[150:]), y[150:]) < rmse(ridge.predict(x[150:]), y[150:])
    lower, upper = model.predict_interval(x[150:]).T
    assert 0.85 < np.mean((lower <= y[150:]) & (y[150:] <= upper)) < 0.97


def test_a_number_of_folds_is_stratified_for_classes():
    labels = np.repeat(["a", "b", "c"], 20)
    folds = ps.ShrinkageClassifier(cv=3).prepare(line(60)[0], labels).folds
    assert all(len(set(labels[seen])) == 3 for seen in folds.seen)
