"""Chains that disagree: telling modes from drift, and stacking the modes."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import gelman_rubin
from scipy import optimize, signal, stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.mcmc import fit as fitting
from ppl_shrinkage.inference.mcmc.modes import Settling, stacking_weights
from ppl_shrinkage.runtime.randomness import weighted_order
from tests.helpers import line, regressor

LEVELS = np.random.default_rng(1).normal(size=(4, 402))


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        (lambda chain: chain, ([], False)),
        (lambda chain: chain + np.float32([0, 3]), ([], True)),
        (lambda chain: chain + np.linspace(0, 6, 402)[:, None], ([2], True)),
        (lambda chain: 3 + 1e-7 * chain, ([2], True)),
    ],
    ids=["agrees", "another mode", "drifts", "frozen"],
)
def test_a_chain_in_another_mode_is_told_from_one_that_drifts(change, wanted):
    draws = np.random.default_rng(0).normal(size=(4, 402, 2)).astype(np.float32)
    draws[2] = change(draws[2])
    assert Settling.of_draws(np.dstack([draws, np.ones_like(draws)]), LEVELS) == wanted


def wandering(memory, numbers, seed=0):
    """Stationary chains of variance 1, with this correlation from one draw to the next."""
    steps = np.random.default_rng(seed).normal(size=(4, 2402, numbers)) * (1 - memory**2) ** 0.5
    return signal.lfilter([1], [1, -memory], steps, axis=1)[:, -402:]


def test_a_few_slow_predictions_are_no_drift_but_a_rising_log_likelihood_is():
    draws = np.dstack([wandering(0.5, 200), wandering(0.98, 56)])
    draws[2] += 1
    assert Settling.of_draws(draws, LEVELS) == ([], True)
    rising = LEVELS + np.outer([0, 1, 0, 0], np.linspace(0, 2, 402))
    assert Settling.of_draws(draws, rising) == ([1], True)


@pytest.mark.parametrize("memory", [0.9, 0.95, 0.99])
def test_slow_mixing_is_not_taken_for_separate_modes(memory):
    draws = wandering(memory, 256)
    assert gelman_rubin(draws).max() > 1.1
    assert not Settling.of_draws(draws, LEVELS).are_apart


def test_a_chain_that_overfits_gains_no_weight_from_rows_that_it_cannot_leave_out():
    rng = np.random.default_rng(0)
    y = rng.normal(size=50)
    # With a flat prior on each row's own mean, a row that is left out has a density of 0.
    own_means = stats.norm.logpdf(y, rng.normal(y, 0.01, size=(1000, 50)), 0.01)
    one_mean = stats.norm.logpdf(y, rng.normal(y.mean(), 50**-0.5, size=(1000, 1)))
    assert stacking_weights(np.array([own_means, one_mean]))[0] < 0.6


def test_stacking_finds_the_best_mixture_of_exact_leave_one_out_densities():
    rng = np.random.default_rng(0)
    y = rng.normal(size=12) * np.repeat([0.7, 3], [8, 4])
    log_likelihoods, left_out = [], []
    for noise in (1.5, 3.0):  # Two models of an unknown mean, each with a flat prior.
        means = rng.normal(y.mean(), noise / 12**0.5, size=(50_000, 1))
        log_likelihoods.append(stats.norm.logpdf(y, means, noise))
        left_out.append(stats.norm.pdf(y, (y.sum() - y) / 11, noise * (12 / 11) ** 0.5))

    def loss(w):
        return -np.log(np.dot([w, 1 - w], left_out)).sum() - np.log(w * (1 - w))

    best = optimize.minimize_scalar(loss, bounds=(0, 1)).x
    found = stacking_weights(np.array(log_likelihoods))
    np.testing.assert_allclose(found, [best, 1 - best], atol=0.005)


def test_any_first_draws_follow_the_weights_and_repeat_as_late_as_they_can():
    weights = [0.7, 0.05, 0.25]
    order = weighted_order(weights, 100, 140)
    assert len(set(order)) == 140
    np.testing.assert_array_equal(order[:20], weighted_order(weights, 100, 20))
    np.testing.assert_allclose(np.bincount(order[:20] // 100), 20 * np.array(weights), atol=1)
    firsts = [weighted_order(weights, 100, 1, np.random.default_rng(i))[0] for i in range(1000)]
    np.testing.assert_allclose(np.bincount(np.array(firsts) // 100) / 1000, weights, atol=0.04)


@pytest.mark.slow
def test_a_fit_in_two_modes_predicts_by_the_better_one_and_says_so(tmp_path):
    def model(x, y=None):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(slope**2 * x[:, 0] + slope * x[:, 1], 0.3), obs=y)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 2)) * [1, 0.3]
    y = 4 * x[:, 0] + 2 * x[:, 1] + 0.3 * rng.normal(size=100)
    starts = ps.Posterior.from_draws(model, {"slope": np.array([[2.0, -2, -2, -2]])}, x, y)
    fit = ps.fit_mcmc(model, x, y, key=0, init=starts, draws=300)
    assert np.mean(fit.params["slope"] > 0) == 0.25
    assert np.mean(fit.sample(key=0)["slope"] > 0) > 0.9
    diagnosis = ps.diagnose(fit)
    assert "in different modes" in diagnosis.problems["r_hat"]
    assert "effective_draws" not in diagnosis.problems
    fit.save(tmp_path / "fit")
    loaded = ps.load(tmp_path / "fit", model)
    np.testing.assert_equal(loaded.sample(key=0), fit.sample(key=0))
    assert all("leave-one-out stacking" in str(d) for d in (diagnosis, ps.diagnose(loaded)))

    drifting = {"slope": fit.params["slope"] + np.outer([0, 1, 0, 0], np.linspace(0, 1, 300))}
    diagnosis = ps.diagnose(ps.Posterior.from_draws(model, drifting, x, y))
    assert "chain(s) 1 still drift" in diagnosis.problems["r_hat"]
    assert "stacking" not in str(diagnosis)


@pytest.mark.slow
def test_an_estimator_keeps_the_weights_of_its_chains(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "chain_weights", lambda fit: [0.0, 0.0, 1.0, 0.0])
    x, y = line(100)  # The shapes of test_mcmc.py's regressor, whose compiled chain it shares.
    model = regressor(inference="mcmc", steps=20).fit(x, y)
    model.save(tmp_path / "model")
    loaded = ps.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    assert "stacking: 0.00, 0.00, 1.00, 0.00" in str(ps.diagnose(loaded))
