"""`EMGuide(model, collapse=...)`, against the Gaussian algebra done in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import SVI
from scipy import optimize, stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.svi.training import train
from ppl_shrinkage.runtime.randomness import as_key_data
from tests.helpers import exact_posterior, initial_params, line, plain_linear_model, terms

X, Y = line(40, noise=0.5)


def collapsed_fit(model, *data, name="output", **options):
    return ps.fit_svi(model, *data, key=0, guide=ps.EMGuide(model, collapse=name), **options)


def log_evidence(design, y, prior_stds, noise):
    scaled = design.astype(float) * prior_stds
    covariance = scaled @ scaled.T + np.diag(np.broadcast_to(noise, y.shape) ** 2)
    return stats.multivariate_normal(cov=covariance).logpdf(y)


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def test_a_linear_model_gets_the_exact_evidence_and_posterior():
    x = X @ np.array([[1.0, 0.9], [0.0, 0.3]], np.float32)  # A mean field would lose a nat here.
    fit = collapsed_fit(plain_linear_model, x, Y, name="linear", steps=2, members=4)
    bound = fit.bound(key=0, draws=2)
    assert bound.value == pytest.approx(log_evidence(with_ones(x), Y, 1.0, 0.5), abs=1e-3)
    assert -fit.history.loss.iloc[-1] == pytest.approx(bound.value, abs=1e-3)

    draws, (mean, covariance) = fit.sample(key=0, draws=4000), exact_posterior(x, Y)
    weights = np.hstack([draws["linear_weight"][..., 0], draws["linear_bias"]])
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (weights - mean).T)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=0.08)


@pytest.mark.slow
def test_its_scales_maximise_the_evidence():
    likelihood = ps.GaussianLikelihood(ps.FixedNoise(0.5))
    network = ps.Network(hidden=(), prior=ps.ARD(ps.InverseGamma(2, 0.1)), likelihood=likelihood)

    def evidence(variances):
        return log_evidence(with_ones(X), Y, np.sqrt(np.append(variances, 1)), 0.5)

    def loss(logs):
        return -evidence(np.exp(logs)) - stats.invgamma(2, scale=0.1).logpdf(np.exp(logs)).sum()

    best = np.exp(optimize.minimize(loss, np.zeros(2)).x)
    fit = collapsed_fit(network, X, Y)
    np.testing.assert_allclose(fit.sample(key=0, draws=1)["output_unit_variance"][0], best, 1e-2)
    assert fit.bound(key=0, draws=2).value == pytest.approx(evidence(best), abs=1e-2)


def test_masks_weights_offsets_and_several_targets_are_exact():
    rng = np.random.default_rng(0)
    noise, weights = rng.uniform(0.3, 1, (40, 2)), rng.integers(0, 3, 40).astype(float)
    is_seen = rng.random((40, 2)) > 0.2
    y = np.where(is_seen, np.column_stack([Y, X[:, 1]]), np.nan)

    def model(x, y):
        mean = x + ps.dense("output", x, 2, prior=ps.FixedScale(0.7), bias=False)
        numpyro.sample("y", dist.Normal(mean, noise).mask(is_seen).to_event(1), obs=y)

    exact = 0.0
    for column in range(2):
        rows = np.repeat(np.arange(40), (weights * is_seen[:, column]).astype(int))
        exact += log_evidence(X[rows], (y - X)[rows, column], 0.7, noise[rows, column])
    guide = ps.EMGuide(model, collapse="output")
    for objective in (ps.ShrinkageELBO(), ps.ImportanceWeightedELBO(3)):
        loss = jax.jit(lambda: sum(terms(objective, guide, {}, X, y, row_weights=weights)))()  # noqa: B023
        assert -loss == pytest.approx(exact, abs=1e-3)


def one_unit(x, y=None):
    slope = numpyro.sample("slope", dist.Normal(1.0, 0.5))
    mean = ps.dense("output", jnp.tanh(slope * x[:, :1]), 1, prior=ps.FixedScale())[:, 0]
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, 0.5), obs=y)


def test_the_gradient_is_that_of_the_marginal_likelihood():
    guide, objective = ps.EMGuide(one_unit, collapse="output"), ps.ShrinkageELBO()
    params = initial_params(guide, X, Y) | {"slope.mean": 0.8, "slope.log_std": -15.0}
    gradient = jax.jit(jax.grad(lambda p: sum(terms(objective, guide, p, X, Y))))(params)
    low, high = (log_joint_of_slope(0.8 + step) for step in (-1e-4, 1e-4))
    assert -gradient["slope.mean"] == pytest.approx((high - low) / 2e-4, rel=1e-3)


def log_joint_of_slope(slope):
    design = with_ones(np.tanh(slope * X[:, :1].astype(float)))
    return log_evidence(design, Y, 1.0, 0.5) + stats.norm(1.0, 0.5).logpdf(slope)


@pytest.mark.slow
def test_both_bounds_reach_the_evidence_and_keep_the_dependence_between_layers():
    grid = np.linspace(-2, 3, 501)
    joint = np.exp([log_joint_of_slope(slope) for slope in grid])
    evidence, mean_slope = np.log(joint.sum() * 0.01), np.average(grid, weights=joint)
    plain = collapsed_fit(one_unit, X, Y)
    weighted = ps.fit_svi(one_unit, X, Y, key=0, init=plain, objective=ps.ImportanceWeightedELBO())
    mean_field = ps.fit_svi(one_unit, X, Y, key=0, init=plain, guide=ps.EMGuide(one_unit))
    gaps = [evidence - fit.bound(key=0, draws=4000).value for fit in (weighted, plain, mean_field)]
    assert -0.01 < gaps[0] < 0.03 and gaps[0] < gaps[1] < 0.2 and gaps[2] > 0.6
    for fit in (plain, weighted):
        draws = fit.sample(key=0, draws=4000)
        assert draws["slope"].mean() == pytest.approx(mean_slope, abs=0.02)
        assert np.corrcoef(draws["slope"], draws["output_weight"].ravel())[0, 1] < -0.8


@pytest.fixture(scope="module")
def network_fit():
    return collapsed_fit(ps.Network(hidden=(8,)), *line(100), steps=1500, members=2)


@pytest.mark.slow
def test_a_network_s_fit_is_saved_without_its_rows_and_analysed(network_fit, tmp_path):
    fit, (x, y) = network_fit, line(100)
    fit.save(tmp_path / "fit")
    again = ps.load(tmp_path / "fit")
    np.testing.assert_equal(again.predict(X, key=0), fit.predict(X, key=0))
    for member in range(2):
        means = again.member(member).predict(X, key=0)["mean"]
        assert np.sqrt(np.mean((means - 2 * X[:, 0] - 1) ** 2)) < 0.3
    assert again.bound(x, y, key=0) == fit.bound(key=0)
    assert ps.relevance(again, x).selected.tolist() == [True, False]
    assert ps.diagnose(again, x, y).measures["missed_signal"] == 0
    assert ps.to_arviz(again, x, y, draws=20)["log_likelihood"]["y"].shape == (1, 20, 100)
    with pytest.raises(ValueError, match="prune needs independent layers"):
        ps.prune(fit)


@pytest.mark.slow
def test_a_new_fit_of_a_network_goes_on_from_a_tempered_mean_field(network_fit):
    network = network_fit.model
    first = train(
        network,
        network_fit.inputs,
        key_data=np.asarray(as_key_data(0)),
        steps=1500,
        objective=ps.ShrinkageELBO(kl_weight=0.2, warmup_steps=1050),
        guide=ps.EMGuide(network, init_std=0.05),
        learning_rate=0.04,
        members=2,
    )
    by_hand = collapsed_fit(network, *line(100), steps=1500, init=first)
    np.testing.assert_equal(network_fit.stacked_params, by_hand.stacked_params)
    assert (network_fit.history.kl_weight == 1).all() and network_fit.record.departure is None


def test_collinear_units_and_hardly_any_noise_stay_finite():
    x = np.tile(X, 20)
    likelihood = ps.GaussianLikelihood(ps.FixedNoise(1e-3))
    guide = ps.EMGuide(
        ps.Network(hidden=(), prior=ps.FixedScale(), likelihood=likelihood), collapse="output"
    )
    fit, kl = jax.jit(lambda: terms(ps.ShrinkageELBO(), guide, {}, x, X[:, 0]))()
    assert np.isfinite(kl) and fit < 40 * (np.log(1e-3) + 1.5)


def ending(observe):
    def model(x, y):
        observe(ps.dense("output", x, 1, prior=ps.ARD())[:, 0], y)

    return model


def normal(mean, y, noise=1.0):
    numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def twice(mean, y):
    normal(mean, y)
    numpyro.factor("penalty", -jnp.sum(mean**2))


NOT_ADDED = "not simply added to the mean of 'y'"
REFUSED = {
    "StudentT, and not a Normal": ps.Network(likelihood=ps.StudentTLikelihood()),
    "only the mean": ps.Network(likelihood=ps.GaussianLikelihood(ps.InputDependentNoise())),
    "Dropout noise": ps.Network(prior=ps.Dropout(ps.BernoulliNoise(0.1))),
    "prior WeightARD": ps.Network(prior=ps.WeightARD()),
    r"one of the model's layers, \['linear'\]": plain_linear_model,
    "not a dense layer": lambda x, y: normal(x @ ps.weights("output", 2, prior=ps.ARD()), y),
    "a scale handler": lambda x, y: handlers.scale(ending(normal), 2.0)(x, y),
}
NOT_CONJUGATE = [
    (NOT_ADDED, lambda mean, y: normal(mean.clip(-50, 50), y)),
    (NOT_ADDED, lambda mean, y: normal(numpyro.param("gain", 1.0) * mean, y)),
    (NOT_ADDED, lambda mean, y: normal(mean, y, 1 + jnp.abs(mean))),
    ("'penalty' depends on its output", twice),
]


@pytest.mark.parametrize("cause", REFUSED)
def test_a_model_that_it_does_not_fit_is_refused_with_the_cause(cause):
    with pytest.raises(ValueError, match=cause):
        collapsed_fit(REFUSED[cause], X, Y)


@pytest.mark.parametrize(("cause", "observe"), NOT_CONJUGATE)
def test_an_output_that_is_not_just_the_mean_is_refused(cause, observe):
    with pytest.raises(ValueError, match=cause):
        collapsed_fit(ending(observe), X, Y)


def test_training_that_does_not_share_one_draw_among_all_rows_is_refused():
    model = ending(normal)
    with pytest.raises(ValueError, match="Leave out batch_size"):
        collapsed_fit(model, X, Y, batch_size=8)
    for objective in (ps.ShrinkageELBO(estimator=ps.Flipout()), ps.MonteCarloBound()):
        with pytest.raises(ValueError, match="all rows share one draw"):
            collapsed_fit(model, X, Y, objective=objective)
    svi = SVI(
        model, ps.EMGuide(model, collapse="output"), numpyro.optim.Adam(0.1), ps.ShrinkageELBO()
    )
    with pytest.raises(ValueError, match="NumPyro cannot call this guide"):
        svi.init(jax.random.key(0), X, Y)
