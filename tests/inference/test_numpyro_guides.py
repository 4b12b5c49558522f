"""`fit_svi` with NumPyro's guides and ELBOs, against conjugate posteriors."""

import pickle

import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.distributions import constraints
from numpyro.infer import RenyiELBO, Trace_ELBO, TraceMeanField_ELBO, autoguide
from numpyro.infer.autoguide import AutoDelta, AutoMultivariateNormal, AutoNormal
from scipy import stats

import ppl_shrinkage as ps
from tests.helpers import exact_posterior, line, plain_linear_model

X, Y = line(40)
# Correlated columns, so that a guide without correlations is measurably wrong.
X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
MEAN, COVARIANCE = exact_posterior(X, Y)
MODEL = plain_linear_model
VALUES = np.linspace(0, 2, 12, dtype=np.float32)


def vectors(fit, draws=4000):
    sample = fit.sample(key=0, draws=draws)
    return np.column_stack([sample["linear_weight"][..., 0], sample["linear_bias"]])


def assert_matches(fit, mean=MEAN, covariance=COVARIANCE, tolerance=0.15):
    """After whitening by the exact posterior, the draws must be standard normal."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (vectors(fit) - mean).T)
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=tolerance)


def location_model(y):
    location = numpyro.sample("location", dist.Normal(0.0, 1.0))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(location, 1.0), obs=y)


def location_guide(y):
    """It reads its rows, so a batch or a spare row that reached it would show."""
    shift = numpyro.param("shift", 0.0)
    std = numpyro.param("std", 1.0, constraint=constraints.positive)
    numpyro.sample("location", dist.Normal(y.sum() / (len(y) + 1) + shift, std))


@pytest.fixture(scope="module")
def fit():
    guide = AutoMultivariateNormal(MODEL)
    return ps.fit_svi(MODEL, X, Y, key=0, guide=guide, objective=Trace_ELBO(8))


def test_a_full_covariance_guide_finds_the_conjugate_posterior_and_its_evidence(fit):
    assert_matches(fit)
    design = np.column_stack([X, np.ones(len(X))])
    evidence = stats.multivariate_normal(cov=design @ design.T + 0.25 * np.eye(len(X))).logpdf(Y)
    assert list(fit.history) == ["loss"]
    assert -fit.history.loss[-200:].mean() == pytest.approx(evidence, abs=0.05)
    np.testing.assert_allclose(fit.guide.median(fit.params)["linear_bias"], MEAN[2], atol=0.02)


def test_it_is_labelled_approximate_and_is_saved_without_its_guide_or_rows(fit, tmp_path):
    assert fit.log.attributes()["approximate"] == "yes"
    fit.save(tmp_path / "fit.zip")
    loaded = ps.load(tmp_path / "fit.zip", MODEL)
    assert not loaded.record.has_rows
    np.testing.assert_equal(loaded.predict(X, key=3, draws=5), fit.predict(X, key=3, draws=5))
    with pytest.raises(ValueError, match="a file keeps only its draws"):
        ps.fit_svi(MODEL, X, Y, key=0, init=loaded)
    with pytest.raises(ValueError, match="not the model that was saved"):
        ps.load(tmp_path / "fit.zip", ps.Network(hidden=()))


@pytest.mark.slow
def test_it_gets_every_analysis(fit):
    assert ps.relevance(fit).selected.tolist() == [True, False]
    diagnosis = ps.diagnose(fit)
    assert list(diagnosis.measures) == ["bound", "signal", "missed_signal", "pareto_k"]
    assert diagnosis.ok
    export = ps.to_arviz(fit, draws=5000)
    assert export["posterior"].attrs["approximate"] == "yes"
    assert export["log_likelihood"]["y"].shape == (1, 4000, len(X))
    means = fit.as_function(key=1, draws=3)(X)["y"]
    np.testing.assert_allclose(means, fit.predict(X, key=1, draws=3)["mean"], atol=1e-5)
    assert len(ps.plot_history(fit).axes) == 1
    with pytest.raises(ValueError, match="needs a variational fit by an EMGuide"):
        fit.bound(key=0)
    assert ps.compare(fit, pickle.loads(pickle.dumps(fit)), X, Y).mean_distance == 0


@pytest.mark.parametrize("batch_size", [pytest.param(None, marks=pytest.mark.slow), 4])
def test_a_hand_written_guide_sees_the_real_rows_and_the_model_their_weights(batch_size):
    weights = np.arange(12) % 4
    options = {"weights": weights, "batch_size": batch_size, "objective": TraceMeanField_ELBO(8)}
    fit = ps.fit_svi(location_model, VALUES, key=0, guide=location_guide, **options)
    mean, std = weights @ VALUES / (weights.sum() + 1), (weights.sum() + 1) ** -0.5
    draws = fit.sample(key=0, draws=4000)["location"]
    assert (draws.mean(), draws.std()) == pytest.approx((mean, std), abs=0.02)
    assert fit.params["shift"] == pytest.approx(mean - VALUES.sum() / 13, abs=0.02)
    assert fit.explain_departure() == "its rows are weighted"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guide", "tolerance"),
    [(autoguide.AutoLowRankMultivariateNormal, 0.15), (autoguide.AutoBNAFNormal, 0.25)],
)
def test_so_do_a_low_rank_guide_and_a_flow(guide, tolerance):
    fit = ps.fit_svi(MODEL, X, Y, key=0, guide=guide(MODEL), objective=Trace_ELBO(8), steps=8000)
    assert_matches(fit, tolerance=tolerance)


@pytest.mark.slow
def test_a_mean_field_guide_has_the_known_variances_and_importance_weights_mend_them():
    fit = ps.fit_svi(MODEL, X, Y, key=0, guide=AutoNormal(MODEL), objective=Trace_ELBO(8))
    assert_matches(fit, covariance=np.diag(1 / np.diag(np.linalg.inv(COVARIANCE))))
    assert_matches(ps.fit_svi(MODEL, X, Y, key=1, init=fit, objective=RenyiELBO(0, 50)))


@pytest.mark.slow
def test_a_point_guide_finds_the_mode_and_is_called_no_posterior():
    fit = ps.fit_svi(MODEL, X, Y, key=0, guide=AutoDelta(MODEL))
    np.testing.assert_allclose(vectors(fit, 3), [MEAN] * 3, atol=1e-3)
    assert "point estimates" in str(ps.diagnose(fit))
    assert "log_likelihood" not in ps.to_arviz(fit)


@pytest.mark.slow
def test_members_start_apart_and_init_goes_on_from_each():
    frozen = {"steps": 1, "optimizer": optax.sgd(0.0)}
    guide = AutoNormal(location_model)
    fit = ps.fit_svi(location_model, VALUES, key=0, guide=guide, members=3, **frozen)
    starts = fit.params["location_auto_loc"]
    assert len(set(starts)) == 3
    assert guide.prototype_trace is None
    means = [fit.member(i).sample(key=0)["location"].mean() for i in range(3)]
    np.testing.assert_allclose(means, starts, atol=0.02)
    later = ps.fit_svi(location_model, VALUES[:5], key=1, init=fit, **frozen)
    np.testing.assert_equal(later.params, fit.params)
    with pytest.raises(ValueError, match="init does not have this guide's parameters"):
        ps.fit_svi(location_model, VALUES, key=0, init=fit, guide=location_guide)


@pytest.mark.slow
def test_a_used_autoguide_forgets_its_rows_and_the_model_s_params_are_fitted(tmp_path):
    def model(y, *, noise):
        centre = numpyro.param("centre", {"value": 1.0}, constraint=constraints.positive)["value"]
        with numpyro.plate("rows", len(y)):
            effect = numpyro.sample("effect", dist.Normal(centre, 1.0))
            numpyro.sample("y", dist.Normal(effect, noise), obs=y)

    guide, y = AutoNormal(model), VALUES + 2
    numpyro.handlers.seed(guide, 0)(y[:3], noise=5.0)
    options = {"guide": guide, "model_kwargs": {"noise": 1.0}, "objective": Trace_ELBO(8)}
    ps.fit_svi(model, y, key=0, **options).save(tmp_path / "fit.zip", compact=False)
    sample = ps.load(tmp_path / "fit.zip", model).sample(key=0, draws=4000)
    np.testing.assert_allclose(sample["centre"]["value"], y.mean(), atol=0.05)
    np.testing.assert_allclose(sample["effect"].mean(axis=0), (y + y.mean()) / 2, atol=0.08)
    with pytest.raises(ValueError, match="one value for each row"):
        ps.fit_svi(model, y, key=0, batch_size=4, **options)


@pytest.mark.slow
def test_a_network_with_learned_scales_is_fitted_and_loads_without_a_model(tmp_path):
    network = ps.Network(hidden=(4,), activation="tanh")
    x, y = line(200)
    fit = ps.fit_svi(network, x, y / 2, key=0, guide=AutoNormal(network), batch_size=50)
    fit.save(tmp_path / "fit.zip")
    means = ps.load(tmp_path / "fit.zip").predict(x, key=0)["mean"].mean(axis=0)
    assert np.sqrt(np.mean((means - x[:, 0] - 0.5) ** 2)) < 0.15


def guide_of(name, distribution):
    return lambda y: numpyro.sample(name, distribution(numpyro.param("centre", 0.5)))


def scale_model(y):
    numpyro.sample("y", dist.Normal(0.0, numpyro.sample("scale", dist.HalfNormal())), obs=y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": ps.ShrinkageELBO()}, "must be one of NumPyro's ELBOs"),
        ({"guide": None, "objective": Trace_ELBO()}, "needs a guide other than EMGuide"),
        ({"objective": RenyiELBO(), "batch_size": 4}, "a minibatch would bias it"),
        ({"guide": AutoNormal}, r"such as AutoNormal\(model\)"),
        ({"guide": AutoNormal(scale_model)}, "built for another model"),
        ({"guide": autoguide.AutoLaplaceApproximation(location_model)}, "draws only the mode"),
        ({"guide": guide_of("place", dist.Normal)}, "'location' is absent in the guide"),
        ({"guide": guide_of("location", lambda c: dist.Poisson(c))}, "have no gradient"),
        ({"guide": lambda y: numpyro.sample("location", dist.Normal())}, "nothing to fit"),
    ],
)
def test_what_would_be_wrong_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.fit_svi(location_model, VALUES, key=0, **{"guide": location_guide, **options})


def test_a_normal_for_a_positive_site_is_refused():
    with pytest.raises(ValueError, match="draws 'scale' from a normal"):
        ps.fit_svi(
            scale_model, VALUES, key=0, guide=guide_of("scale", lambda c: dist.Normal(c, 0.01))
        )


@pytest.mark.parametrize(
    ("prior", "message"),
    [(ps.ARD(ps.LogUniform()), "is improper"), (ps.Dropout(ps.BernoulliNoise(0.5)), "is discrete")],
)
def test_priors_that_no_guide_suits_are_refused(prior, message):
    network = ps.Network(hidden=(2,), prior=prior)
    with pytest.raises(ValueError, match=message):
        ps.fit_svi(network, X, Y, key=0, guide=AutoNormal(network))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Out-of-support")
def test_data_that_keep_an_autoguide_from_starting_are_named():
    with pytest.raises(ps.DivergenceError, match="holds nan in row 1"):
        ps.fit_svi(location_model, np.array([0, np.nan]), key=0, guide=AutoNormal(location_model))
