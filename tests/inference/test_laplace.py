"""`fit_laplace` against posteriors that are known, and the fit's everyday uses."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import optimize, stats

import ppl_shrinkage as ps
from benchmarks.studies import laplace as study
from ppl_shrinkage.inference.laplace import fit as fitting
from ppl_shrinkage.inference.laplace import gaussian
from tests.helpers import exact_posterior, line, plain_linear_model

X, Y = line(40)
NETWORK = ps.Network(hidden=(8,), activation="tanh")


@pytest.fixture(scope="module")
def curve():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    y = np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=400)
    return ps.fit_laplace(NETWORK, x[:200], y[:200], key=0, members=2), x, y


@pytest.mark.parametrize(("rows", "columns"), [(40, 3), (10, 30)])
def test_a_linear_gaussian_model_is_exact_in_both_forms(rows, columns):
    errors = study.errors_on_a_line(rows, columns)
    assert errors.pop("covariance of the draws") < 0.3
    assert max(errors.values()) < 1e-3


def test_the_noise_and_the_scales_maximise_the_evidence():
    x, y = line(20, noise=0.5)
    x[:, 1] += 0.1 * y
    fit = ps.fit_laplace(
        ps.Network(hidden=(), prior=ps.ARD(ps.InverseGamma(), base_std=0.5)), x, y, key=0
    )

    def log_evidence(logs):
        covariance = x * 0.25 * np.exp(logs[:2]) @ x.T + 1 + np.exp(2 * logs[2]) * np.eye(20)
        return stats.multivariate_normal(cov=covariance).logpdf(y)

    def log_hyperprior(logs):
        of_noise = stats.halfcauchy.logpdf(np.exp(logs[2])) + logs[2]
        return stats.invgamma(3, scale=3).logpdf(np.exp(logs[:2])).sum() + of_noise

    best = optimize.minimize(lambda logs: -log_evidence(logs) - log_hyperprior(logs), np.zeros(3)).x
    found = np.r_[np.log(fit.params["output_unit.variance"]), fit.params["noise.mean"]]
    np.testing.assert_allclose(found, best, atol=0.01)
    assert fit.evidence().value == pytest.approx(log_evidence(found), abs=1e-3)
    assert fit.evidence().log_hyperprior == pytest.approx(log_hyperprior(found), abs=1e-3)


def test_a_network_predicts_and_scores_itself_honestly(curve):
    fit, x, y = curve
    held_out = fit.log_predictive_density(x[200:], y[200:], key=0).mean()
    assert held_out > 0.7  # The truth has 0.88.
    assert fit.leave_one_out().log_likelihood == pytest.approx(held_out, abs=0.2)
    assert fit.inference == "laplace"
    with pytest.raises(ValueError, match="evidence"):
        fit.bound(key=0)


@pytest.mark.slow
def test_further_members_start_at_the_first_one_s_noise(curve, monkeypatch):
    _, x, y = curve
    noises, warm_up = [], fitting.warm_up

    def recording(program, start, adam):
        noises.append(start.point.hyperparameters.item())
        return warm_up(program, start, adam)

    monkeypatch.setattr(fitting, "warm_up", recording)
    fit = ps.fit_laplace(NETWORK, x[:200], y[:200], key=0, members=2)
    assert noises[0] > noises[1] == pytest.approx(fit.member(0).params["noise.mean"])
    # Constant targets drive the first member's noise to float32's rounding.
    exact = ps.fit_laplace(NETWORK, x[:200], np.ones(200), key=0, members=2)
    np.testing.assert_allclose(exact.predict(x[:200], key=0)["mean"], 1, atol=0.01)


def test_predictions_are_those_of_the_linearised_network(curve):
    fit, x = curve[0].member(0), 3 * curve[1][:5].astype(np.float32)
    sites = [f"{layer}_{part}" for layer in ("hidden0", "output") for part in ("weight", "bias")]
    draws, means = fit.sample(key=1, draws=3), {s: fit.params[f"{s}.mean"] for s in sites}

    def network(w):
        hidden = jax.numpy.tanh(x @ w["hidden0_weight"] + w["hidden0_bias"])
        return (hidden @ w["output_weight"] + w["output_bias"])[:, 0]

    changes = {site: draws[site] - means[site] for site in sites}
    wanted = jax.jit(jax.vmap(lambda change: sum(jax.jvp(network, (means,), (change,)))))(changes)
    np.testing.assert_allclose(fit.as_function(key=1, draws=3)(x)["y"], wanted, atol=1e-4)


def test_a_second_fit_compiles_nothing_and_changes_no_setting(curve, compilations):
    _, x, y = curve
    settings = dict(jax.config.values)
    with compilations() as made:
        ps.fit_laplace(NETWORK, x[200:], y[200:], key=1, steps=7)
    assert not made
    assert jax.config.values == settings


@pytest.mark.slow
def test_init_goes_on_from_a_fit_that_was_cut_short(curve):
    _, x, y = curve
    short = ps.fit_laplace(NETWORK, x[:200], y[:200], key=0, steps=2)
    assert [check.name for check in short.log.checks() if check.problem] == ["evidence"]
    longer = ps.fit_laplace(NETWORK, x[:200], y[:200], key=0, init=short)
    assert longer.history["fit"].iloc[0] == pytest.approx(short.history["fit"].iloc[-1], abs=0.01)
    assert longer.history["loss"].min() < short.history["loss"].min() - 1


@pytest.mark.slow
def test_init_on_new_rows_brings_back_units_that_were_off(curve, compilations):
    _, x, y = curve
    flat = ps.fit_laplace(NETWORK, x[:200], np.random.default_rng(0).normal(size=200), key=0)
    fit = ps.fit_laplace(NETWORK, x[:200], y[:200], key=0, init=flat)
    assert fit.leave_one_out().log_likelihood > 0.7
    with compilations() as made:
        grown = ps.fit_laplace(NETWORK, x[:203], y[:203], key=0, init=fit)
    assert not made
    assert len(grown.leave_one_out().by_row) == 203


def test_a_file_gives_the_same_answers_and_holds_nothing_of_a_row(curve, tmp_path):
    fit, x, _ = curve
    fit.save(tmp_path / "fit.zip")
    loaded = ps.load(tmp_path / "fit.zip")
    np.testing.assert_array_equal(*(f.predict(x[:3], key=0, draws=4)["y"] for f in (fit, loaded)))
    assert (loaded.evidence(), loaded.leave_one_out()) == (fit.evidence(), fit.leave_one_out())
    assert loaded.leave_one_out().by_row is None
    assert not any(200 in values.shape for values in loaded.stacked_params.values())


@pytest.mark.slow
def test_every_analysis_takes_the_fit(curve):
    fit, x, y = curve
    assert ps.relevance(fit).selected.tolist() == [True, False, False]
    assert len(ps.relevance(fit, of="units")) == 16
    assert ps.diagnose(fit, x[200:], y[200:]).ok
    attributes = ps.to_arviz(fit, draws=5)["posterior"].attrs
    assert (attributes["approximate"], attributes["inference_method"]) == (
        "yes",
        "linearised Laplace",
    )
    assert ps.plot_history(fit).axes
    variational = ps.fit_svi(NETWORK, x[:200], y[:200], key=0, init=fit, steps=300)
    comparison = ps.compare(fit, variational, x[200:], y[200:])
    assert comparison.scores["evidence"]["first"] == fit.evidence().value
    assert comparison.scores["leave_one_out"].isna().tolist() == [False, True]
    assert comparison.mean_distance < 1
    with pytest.raises(ValueError, match="needs a fit by fit_laplace"):
        variational.evidence()
    again = ps.fit_laplace(NETWORK, x[:200], y[:200], key=0, init=variational)
    assert again.leave_one_out().log_likelihood > 0.7


@pytest.mark.slow
def test_a_pruned_fit_keeps_its_uncertainty_and_can_be_saved(curve, tmp_path):
    fit = curve[0]
    ps.prune(fit, tolerance=0.03).save(tmp_path / "pruned.zip")
    pruned = ps.load(tmp_path / "pruned.zip")
    assert pruned.pruned.inputs == [1, 2]
    rows = np.array([[0.5, 0, 0], [4.0, 0, 0]])
    before, after = (f.predict(rows, key=0)["mean"].std(axis=0) for f in (fit, pruned))
    assert before[1] > 5 * before[0]
    np.testing.assert_allclose(after, before, rtol=0.4)
    with pytest.raises(ValueError, match="pruned"):
        pruned.evidence()


def test_weights_masks_and_scales_count_rows_as_repeating_them_would():
    def model(x, counts, y=None):
        mean = ps.dense("linear", x, 1, prior=ps.FixedScale())[:, 0]
        with handlers.mask(mask=counts > 0), handlers.scale(scale=counts + (counts == 0)):
            numpyro.sample("y", dist.Normal(mean, 0.5), obs=y)

    counts, weights = np.arange(40) % 3, np.arange(40) % 4
    fit = ps.fit_laplace(model, X, counts, np.where(counts, Y, np.nan), key=0, weights=weights)
    mean, covariance = exact_posterior(*(a.repeat(counts * weights, axis=0) for a in (X, Y)))
    np.testing.assert_allclose(study.flat(fit.params, "linear", "mean"), mean, atol=1e-4)
    variances = np.exp(2 * study.flat(fit.params, "linear", "log_std"))
    np.testing.assert_allclose(variances, covariance.diagonal(), rtol=1e-3)
    with pytest.raises(ValueError, match="rows are weighted"):
        fit.evidence()


@pytest.mark.slow
@pytest.mark.parametrize("rows", [40, 2])
def test_a_model_that_pools_its_rows_is_exact_too(rows):
    def model(x, y=None):
        plain_linear_model(jax.numpy.cumsum(x, axis=0), y)

    fit = ps.fit_laplace(model, X[:rows], Y[:rows], key=0)
    mean, covariance = exact_posterior(X[:rows].cumsum(axis=0), Y[:rows])
    np.testing.assert_allclose(study.flat(fit.params, "linear", "mean"), mean, atol=1e-3)
    variances = np.exp(2 * study.flat(fit.params, "linear", "log_std"))
    np.testing.assert_allclose(variances, covariance.diagonal(), rtol=1e-3)


@pytest.mark.slow
def test_the_algebra_on_jax_s_arrays_gives_the_same_fit(monkeypatch):
    on_numpy = ps.fit_laplace(plain_linear_model, X, Y, key=0)
    for module in (fitting, gaussian):
        monkeypatch.setattr(module, "is_on_cpu", lambda: False)
    on_jax = ps.fit_laplace(plain_linear_model, X, Y, key=0)
    for name, values in on_numpy.params.items():
        assert on_jax.params[name].dtype == np.float32
        np.testing.assert_allclose(on_jax.params[name], values, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["logistic", "Poisson"])
def test_a_generalised_linear_model_agrees_with_nuts(kind):
    found = study.against_nuts(kind)
    assert found["largest shift"] < 0.3
    assert 0.9 < found["least width"] <= found["most width"] < 1.1
    assert found["leave-one-out"] == pytest.approx(found["PSIS-LOO of NUTS"], abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh"])
def test_the_mean_is_unsure_between_two_clusters(activation):
    in_the_gap, at_the_data = study.gap_widths(activation, seed=0)
    assert in_the_gap > 10 * at_the_data


@pytest.mark.slow
def test_a_line_keeps_no_block():
    assert study.blocks_kept(study.simulated("linear", 0), "relu")["blocks after prune"] == 0
