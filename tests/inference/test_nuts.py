import numpy as np
import pytest
from numpyro.diagnostics import effective_sample_size

import ppl_shrinkage as ps
from tests.helpers import exact_posterior, line, plain_linear_model

X, Y = line(20, noise=0.5)
X[:, 1] += X[:, 0]  # which a mean-field fit could not follow
# With so many in each chain, the tolerance on the means is nearly four standard errors.
DRAWS = 10_000


@pytest.fixture(scope="module")
def fit():
    return ps.fit_nuts(plain_linear_model, X, Y, key=0, draws=DRAWS)


def weights_and_bias(draws):
    return np.hstack([draws["linear_weight"][..., 0], draws["linear_bias"]])


def test_it_matches_the_exact_posterior_of_a_conjugate_model(fit):
    mean, covariance = exact_posterior(X, Y)
    draws = weights_and_bias(fit.sample(key=0, draws=4 * DRAWS))
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.01)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.08 * covariance.max())


def test_draws_are_distinct_spread_over_the_chains_and_the_same_in_predictions(fit):
    draws = fit.sample(key=0, draws=40)
    chains = fit.params["linear_bias"][..., 0]
    assert chains.shape == (4, DRAWS)
    assert all(np.isin(draws["linear_bias"], chain).sum() >= 8 for chain in chains)
    expected = weights_and_bias(draws) @ np.column_stack([X, np.ones(20)]).T
    np.testing.assert_allclose(fit.predict(X, key=0, draws=40)["mean"], expected, atol=1e-5)


def test_it_repeats_saves_and_loads(fit, tmp_path):
    ps.fit_nuts(plain_linear_model, X, Y, key=0, draws=DRAWS).save(tmp_path / "fit")
    again = ps.load(tmp_path / "fit", plain_linear_model)
    np.testing.assert_equal(again.params, fit.params)
    assert again.inference == "nuts"
    assert again.history.equals(fit.history)


def test_it_starts_from_a_variational_fit():
    far = 40 * Y
    start = ps.fit_svi(plain_linear_model, X, far, key=0, steps=20_000)
    brief = {"key": 0, "warmup": 1, "draws": 1, "max_tree_depth": 1}
    cold, warm = (ps.fit_nuts(plain_linear_model, X, far, init=i, **brief) for i in (None, start))
    assert warm.history["lp"].min() > cold.history["lp"].max() + 1000


@pytest.mark.slow
def test_the_parametrizations_agree_within_monte_carlo_error():
    def predictions(form):
        prior = ps.ARD(ps.InverseGamma(3, 2), parametrization=form)
        network = ps.Network(hidden=(3,), prior=prior, activation="tanh")
        fit = ps.fit_nuts(network, X, Y / 2, key=1, warmup=300, draws=600)
        export = ps.to_arviz(fit)["posterior"]
        scales = np.log(export["hidden0_unit_variance"].values)
        draws = np.dstack([export["mean"].values[..., :5], export["noise"].values, scales])
        return draws.mean(axis=(0, 1)), draws.var(axis=(0, 1)) / effective_sample_size(draws)

    (one, error), (other, other_error) = map(predictions, (ps.Expanded(), ps.Hierarchical()))
    assert np.all(np.abs(one - other) < 4 * np.sqrt(error + other_error))
    assert np.sqrt(error).max() < 0.03


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        (ps.ARD(ps.LogUniform()), {}, "improper"),
        (ps.ARD(ps.Flat()), {}, "improper"),
        (ps.WeightARD(), {}, "improper"),
        (ps.SparseVD(), {}, "improper"),
        (ps.Dropout(ps.BernoulliNoise(0.1)), {}, "discrete"),
        (ps.ARD(), {"batch_size": 10}, "needs every row"),
        (ps.ARD(), {"target_accept": 90}, "between 0 and 1"),
    ],
)
def test_what_has_no_posterior_to_sample_is_refused(prior, options, message):
    with pytest.raises(ValueError, match=message):
        ps.fit_nuts(ps.Network(hidden=(2,), prior=prior), X, Y, key=0, **options)
