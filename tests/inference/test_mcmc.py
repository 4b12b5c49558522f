from functools import partial
from operator import attrgetter

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc import chains
from ppl_shrinkage.inference.mcmc.sampler import LogDensity
from tests.helpers import exact_posterior, line, linear_model, plain_linear_model, regressor
from tests.inference.nuts_reference import (
    HANDLED,
    NETWORK_PRIORS,
    X,
    Y,
    draws_of_a_line,
    draws_of_a_network,
    handled,
    kept_summary,
    summary,
)
from tests.marks import slow_except

BRIEF = {"key": 0, "warmup": 100, "draws": 60}


@pytest.fixture(scope="module")
def fit():
    return ps.fit_mcmc(linear_model, X, Y, **BRIEF)


def assert_agree(draws, reference, most_error=0.03):
    """Draws of shape (chains, draws, quantities), and the `summary` of others."""
    found = summary(draws, reference["centre"])
    gap = found["moments"] - reference["moments"]
    error = np.hypot(found["errors"], reference["errors"])
    assert np.abs(gap / error).max() < 4
    assert error.max() < most_error


def test_the_defaults_match_the_exact_posterior_of_a_conjugate_model():
    fit = ps.fit_mcmc(plain_linear_model, X, Y, key=0)
    mean, covariance = exact_posterior(X, Y)
    draws = np.dstack([fit.params["linear_weight"][..., 0], fit.params["linear_bias"]])
    assert draws.shape == (4, 1000, 3)
    np.testing.assert_allclose(draws.mean(axis=(0, 1)), mean, atol=0.01)
    np.testing.assert_allclose(
        np.cov(draws.reshape(-1, 3).T), covariance, atol=0.1 * covariance.max()
    )
    assert fit.inference == "mcmc"
    assert ps.diagnose(fit).measures["divergences"] == 0
    assert fit.history["n_steps"].median() < 30
    assert fit.source.chain_weights is None


def test_the_warm_up_lengthens_trajectories_to_cross_a_narrow_ridge():
    x = np.float32(10 * (X[:, :1] + 0.001 * X))
    fit = ps.fit_mcmc(plain_linear_model, x, Y, key=0, draws=200)
    slopes = fit.params["linear_weight"][..., 0, 0]
    assert slopes.var() == pytest.approx(exact_posterior(x, Y)[1][0, 0], rel=0.25)
    assert effective_sample_size(slopes) > 300
    assert fit.history["n_steps"].min() > 100


def test_thinning_keeps_every_so_many_of_the_same_draws_and_bounds_memory(fit, monkeypatch):
    thinned = ps.fit_mcmc(linear_model, X, Y, thin=7, **BRIEF)
    np.testing.assert_equal(thinned.params, {k: v[:, 6::7] for k, v in fit.params.items()})
    monkeypatch.setattr(chains, "_MOST_BYTES_KEPT", 2000)
    bounded = ps.fit_mcmc(linear_model, X, Y, **BRIEF)
    assert 1000 < sum(draws.nbytes for draws in bounded.params.values()) <= 2000


def test_it_goes_on_from_a_saved_fit_with_its_tuning_and_its_draws(fit, tmp_path):
    fit.save(tmp_path / "fit")
    more, from_file = (
        ps.fit_mcmc(linear_model, X, Y, key=0, draws=40, init=init)
        for init in (fit, ps.load(tmp_path / "fit", linear_model))
    )
    np.testing.assert_equal(from_file.params, more.params)
    np.testing.assert_equal({k: v[:, :60] for k, v in more.params.items()}, fit.params)
    steps = more.history["step_size"].unstack().to_numpy()
    assert steps.shape == (4, 100)
    np.testing.assert_allclose(steps[:, 60:].max(axis=1), steps[:, :60].max(axis=1), rtol=0.1)
    assert not np.isin(steps[:, 60:], steps[:, :60]).any()


@pytest.mark.parametrize(("y", "options"), [(Y + 1, {}), (Y, {"warmup": 100}), (Y, {"chains": 2})])
def test_other_rows_or_settings_start_new_chains(fit, y, options):
    again = ps.fit_mcmc(linear_model, X, y, key=0, draws=10, init=fit, **options)
    assert again.params["noise"].shape == (options.get("chains", 4), 10)


@pytest.mark.slow
@pytest.mark.parametrize("approximate", [ps.fit_svi, ps.fit_laplace])
def test_chains_start_where_an_approximate_fit_predicts(approximate):
    class Still(ps.Sampler):
        def init(self, position, log_density, warmup):
            return position

        def step(self, key, state, log_density, warmup):
            return state, state, {}

    x = np.linspace(-2, 2, 100)[:, None]
    y = np.sin(2 * x[:, 0]) + 0.05 * np.random.default_rng(0).normal(size=100)
    network = ps.Network(hidden=(8,), activation="tanh")
    init = approximate(network, x, y, key=0)
    fit = ps.fit_mcmc(network, x, y, key=0, init=init, sampler=Still(), warmup=1, draws=1)
    wanted, found = (one.predict(x, key=0, draws=40)["mean"] for one in (init, fit))
    assert np.sqrt(np.mean((found - wanted.mean(axis=0)) ** 2)) < 0.1


@pytest.mark.slow
def test_chains_batched_as_on_an_accelerator_sample_the_same_posterior(monkeypatch):
    def weights():
        fit = ps.fit_mcmc(linear_model, X, Y, key=0, warmup=100, draws=600)
        return fit.params["linear_raw_weight"][..., 0] * fit.params["linear_unit_std"]

    alone = summary(weights())
    monkeypatch.setattr(chains, "chain_teams", lambda count: [np.arange(count)])
    assert_agree(weights(), alone)


def test_a_draw_has_only_products_of_the_highest_precision_and_no_callback(fit):
    position = {name: jnp.asarray(draws[0, 0]) for name, draws in fit.params.items()}
    density, sampler = LogDensity(linear_model, Inputs((X, Y))), ps.GibbsHMC()

    def draw(key):
        return sampler.step(key, sampler.init(position, density, 5), density, 5)

    with jax.default_matmul_precision("bfloat16"):
        text = jax.jit(draw).lower(jax.random.key(0)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("[HIGHEST, HIGHEST]" in line for line in products)
    assert "callback" not in text


@pytest.mark.parametrize("chain_method", slow_except(["sequential", "vectorized"], "sequential"))
def test_it_is_a_kernel_for_numpyro_s_mcmc(chain_method):
    lengths = {"num_warmup": 200, "num_samples": 1000, "num_chains": 2}
    kernel = ps.ShrinkageKernel(plain_linear_model)
    mcmc = numpyro.infer.MCMC(kernel, **lengths, chain_method=chain_method, progress_bar=False)
    fields = "accept_prob", "potential_energy", "adapt_state.step_size"
    mcmc.run(jax.random.key(0), X, y=Y, extra_fields=fields)
    assert len(np.unique(mcmc.get_extra_fields()["adapt_state.step_size"])) == 2
    draws, (mean, covariance) = mcmc.get_samples(), exact_posterior(X, Y)
    np.testing.assert_allclose(draws["linear_weight"].mean(axis=0)[:, 0], mean[:2], atol=0.02)
    assert draws["linear_bias"].var() == pytest.approx(covariance[2, 2], rel=0.2)
    assert az.from_numpyro(mcmc)["posterior"]["mean"].shape == (2, 1000, 20)


@pytest.mark.slow
def test_the_kernel_goes_on_under_other_targets_and_names_its_fields():
    (x, y), kernel = line(500, noise=0.5), ps.ShrinkageKernel(plain_linear_model)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=100, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y)
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(jax.random.key(1), x, y + 5)
    biases, (mean, covariance) = mcmc.get_samples()["linear_bias"], exact_posterior(x, y + 5)
    assert biases.mean() == pytest.approx(mean[2], abs=0.01)
    assert biases.std() == pytest.approx(covariance[2, 2] ** 0.5, rel=0.2)
    for field in ("i", "adapt_state.inverse_mass_matrix"):
        with pytest.raises(AttributeError, match=f"no field '{field}'.*accept_prob"):
            attrgetter(field)(mcmc.last_state)


@pytest.mark.slow
def test_the_regressor_samples_a_constant_noise_and_its_intervals_cover():
    x, y = line(1100)
    model = regressor(inference="mcmc", steps=200).fit(x[:100], y[:100])
    low, high = model.predict_interval(x[100:]).T
    assert 0.85 < np.mean((low < y[100:]) & (y[100:] < high)) < 0.95
    noise = model.predict_uncertainty(x[:5])["aleatoric_std"]
    np.testing.assert_allclose(noise, noise[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thin": 20, "draws": 10}, "none of 10 draws"),
        ({"thin": 0}, "thin"),
        ({"warmup": 0}, "warmup"),
        ({"sampler": "nuts"}, "GibbsHMC"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.fit_mcmc(linear_model, X, Y, key=0, **options)


@pytest.mark.parametrize("retries", [-1, 1.5, 6])
def test_a_bad_number_of_retries_is_refused(retries):
    with pytest.raises((ValueError, TypeError), match="retries"):
        ps.GibbsHMC(retries=retries)


def test_a_chain_that_diverges_or_sticks_is_a_problem():
    history = {"diverging": np.eye(2, 5, dtype=bool), "acceptance_rate": np.array([[0.7], [0.1]])}
    history |= {"step_size": np.array([[0.8], [1e-6]]), "n_steps": np.array([[3, 18], [7, 7]])}
    problems = ps.GibbsHMC().problems(history)
    assert "25% of the draws needed smaller steps" in problems["retries"][1]
    assert "frozen: its steps have shrunk to 1e-06" in problems["step_size"][1]
    assert "2 of 10" in problems["divergences"][1]
    assert "only 10%" in problems["acceptance"][1]


@pytest.mark.parametrize(
    "handler",
    [
        lambda: handlers.condition(data={"a_weight": np.ones((2, 1))}),
        lambda: handlers.substitute(data={"a_unit_variance": np.ones(2)}),
        lambda: handlers.mask(mask=False),
    ],
)
def test_a_handler_that_takes_over_a_layer_s_site_is_refused(handler):
    with pytest.raises(ValueError, match="must keep its own prior"):
        ps.fit_mcmc(handled(handler), X, Y, key=0)
    with pytest.raises(ValueError, match="must keep its own prior"):
        ps.ShrinkageKernel(handled(handler)).init(jax.random.key(0), 1, None, (X, Y), {})


@pytest.mark.slow
@pytest.mark.parametrize("case", HANDLED)
def test_it_agrees_with_nuts_where_the_conditionals_change(case):
    fit = partial(ps.fit_mcmc, sampler=ps.GibbsHMC(steps=20))
    assert_agree(draws_of_a_line(fit, HANDLED[case]), kept_summary(case))


@pytest.mark.slow
@pytest.mark.parametrize("case", NETWORK_PRIORS)
def test_it_agrees_with_long_nuts_runs_on_narrow_networks(case):
    fit = partial(ps.fit_mcmc, sampler=ps.GibbsHMC(steps=100))
    assert_agree(draws_of_a_network(fit, NETWORK_PRIORS[case]), kept_summary(case), 0.06)
