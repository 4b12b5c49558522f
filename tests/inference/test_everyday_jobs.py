"""Comparing, continuing and differentiating variational fits, against exact answers."""

import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import ppl_shrinkage as ps
from benchmarks.studies import variational
from tests.helpers import exact_posterior, line, linear_model, plain_linear_model, rmse

X, Y = line(30, noise=0.5)
X[:, 1] = X[:, 0] + 0.4 * X[:, 1]
DESIGN = np.column_stack([X, np.ones(30)])


def weights_and_bias(fit, key=0):
    draws = fit.sample(key=key, draws=4000)
    return np.hstack([draws["linear_weight"][..., 0], draws["linear_bias"]])


@pytest.fixture(scope="module")
def by_draws():
    objectives = {1: None, 8: ps.ImportanceWeightedELBO(8), 200: ps.ImportanceWeightedELBO(200)}
    return {
        k: ps.fit_svi(plain_linear_model, X, Y, key=0, objective=o) for k, o in objectives.items()
    }


@pytest.mark.slow
def test_importance_weighted_draws_approach_the_exact_covariance(by_draws):
    exact = exact_posterior(X, Y)[1]
    misses = [np.abs(np.cov(weights_and_bias(f).T) - exact).max() for f in by_draws.values()]
    assert misses == sorted(misses, reverse=True)
    assert misses[0] > 0.8 * exact.max() > 0.08 * exact.max() > misses[-1]


def test_the_bound_approaches_the_exact_evidence_from_below(by_draws):
    evidence = stats.multivariate_normal(cov=DESIGN @ DESIGN.T + 0.25 * np.eye(30)).logpdf(Y)
    bounds = [fit.bound(key=0) for fit in by_draws.values()]
    gaps = [evidence - bound.value for bound in bounds]
    precision = np.linalg.inv(exact_posterior(X, Y)[1])
    mean_field_gap = 0.5 * (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1])
    assert gaps[0] == pytest.approx(mean_field_gap, abs=4 * bounds[0].standard_error)
    assert gaps[0] > gaps[1] > gaps[2] > -3 * bounds[2].standard_error
    assert gaps[2] < gaps[0] / 10
    assert {bound.log_hyperprior for bound in bounds} == {0}


@pytest.mark.slow
def test_the_kept_draws_are_the_same_everywhere_and_need_no_rows(tmp_path):
    network, objective = ps.Network(hidden=()), ps.ImportanceWeightedELBO(4)
    fit = ps.fit_svi(network, X, Y, key=0, steps=300, objective=objective, members=2)
    fit.save(tmp_path / "fit")
    draws, predicted = (
        fit.sample(key=1, draws=6),
        ps.load(tmp_path / "fit").predict(X, key=1, draws=6),
    )
    expected = (X @ draws["output_weight"])[..., 0] + draws["output_bias"]
    np.testing.assert_allclose(predicted["mean"], expected, atol=1e-5)
    assert not np.isin(fit.sample(key=2, draws=6)["noise"], draws["noise"]).any()


@pytest.mark.slow
def test_the_bound_keeps_the_point_scales_density_apart():
    fit = ps.fit_svi(linear_model, X, Y, key=0)
    bound, scales = fit.bound(key=0), fit.sample(key=0, draws=1)["linear_unit_std"]
    assert bound.log_hyperprior == pytest.approx(stats.halfcauchy.logpdf(scales).sum(), abs=1e-4)
    last = fit.history.loss.tail(200)
    assert bound.value + bound.log_hyperprior == pytest.approx(-last.mean(), abs=4 * last.sem())


def test_members_are_separate_fits_mixed_evenly():
    def model(y):
        root = numpyro.sample("root", dist.Normal(0.0, 3.0))
        numpyro.sample("y", dist.Normal(root**2, 0.5).expand((len(y),)).to_event(), obs=y)

    fit = ps.fit_svi(model, np.full(20, 4.0), key=0, steps=1500, members=8)
    means = fit.params["root.mean"]
    assert set(means.round()) == {-2, 2}
    turns = fit.sample(key=0, draws=16)["root"].reshape(2, 8)
    np.testing.assert_allclose(np.sort(turns), [np.sort(means)] * 2, atol=0.15)


@pytest.mark.slow
def test_rounds_that_add_a_row_compile_nothing_and_reach_a_fresh_bound(compilations, tmp_path):
    x, y = line(66)
    y = 5 * y  # which a brief fit from scratch cannot reach
    ps.fit_svi(linear_model, x[:63], y[:63], key=0).save(tmp_path / "fit")
    fit = ps.load(tmp_path / "fit", linear_model)
    with compilations() as made:
        for rows in (64, 65, 66):  # A fresh fit of over 64 rows has a larger table.
            fit = ps.fit_svi(linear_model, x[:rows], y[:rows], key=rows, steps=400, init=fit)
    assert not made
    fresh, brief = (ps.fit_svi(linear_model, x, y, key=0, steps=steps) for steps in (4000, 400))
    continued, fresh, brief = (one.bound(key=0).value for one in (fit, fresh, brief))
    assert continued > fresh - 0.2 > brief + 2


@pytest.mark.parametrize(
    "change", [lambda x: x - x.mean(axis=0), lambda x: x * len(x) / 30], ids=["pools", "counts"]
)
def test_spare_rows_never_reach_a_model_that_would_notice_them(change):
    fit = ps.fit_svi(lambda x, y: plain_linear_model(change(x), y), X + 2, Y, key=0)
    found = np.append(fit.params["linear_weight.mean"], fit.params["linear_bias.mean"])
    np.testing.assert_allclose(found, exact_posterior(change(X + 2), Y)[0], atol=0.03)


@pytest.mark.slow
def test_a_wide_noise_at_the_start_does_not_hide_that_a_model_pools_its_rows():
    def centred(x, y):
        level, slope = numpyro.sample("line", dist.Normal(0.0, 1000.0).expand((2,)))
        noise = numpyro.sample("noise", dist.HalfNormal(1000.0))
        numpyro.sample("y", dist.Normal(level + slope * (x - x.mean()), noise), obs=y)

    x = np.linspace(-2, 2, 30)
    fit = ps.fit_svi(centred, x, 3 + 2 * x + 0.1 * np.cos(40 * x), key=0)
    np.testing.assert_allclose(fit.params["line.mean"], [3, 2], atol=0.05)


@pytest.mark.slow
def test_keywords_and_columns_that_plates_go_by(tmp_path):
    def model(town, x, y=None, *, size, noise):
        with numpyro.plate("town", x.shape[1]):
            slopes = numpyro.sample("slopes", dist.Normal())
        numpyro.sample("y", dist.Normal(x @ slopes + size[town], noise), obs=y)

    town, keywords = np.arange(30) % 2, {"size": np.array([0.0, 10.0]), "noise": np.array(0.5)}
    ps.fit_svi(model, town, X, Y, key=0, steps=20, model_kwargs=keywords).save(tmp_path / "fit")
    fit = ps.load(tmp_path / "fit", model)
    np.testing.assert_allclose(fit.as_function(key=0)(town, 0 * X)["y"][0], 10 * town)
    with pytest.warns(UserWarning, match=r"argument 2 has shape \(3,\), but had \(2,\)"):
        fit.predict(town, DESIGN, key=0)
    export = ps.to_arviz(fit, town, X, Y, draws=5, coords={"town": ["a", "b"]})
    assert export["posterior"]["slopes"].sel(town="a").shape == (1, 5)
    assert set(export["constant_data"].data_vars) == {"town", "x", "size"}


@pytest.mark.slow
def test_a_good_fit_on_another_scale_than_its_target_has_signal():
    def model(x, y):
        location = 5 + ps.dense("a", x, 1, prior=ps.FixedScale())[:, 0]
        numpyro.sample("y", dist.LogNormal(location, 0.1), obs=y)

    assert ps.diagnose(ps.fit_svi(model, X, np.exp(5 + Y / 5), key=0)).measures["signal"] > 0.8


def test_what_cannot_be_continued_or_bounded_is_refused(by_draws):
    start = by_draws[1]
    for model, x, options, message in [
        (linear_model, X, {}, "another model"),
        (plain_linear_model, X[:, :1], {}, "same columns"),
        (plain_linear_model, X, {"members": 2}, "init has 1 member"),
    ]:
        with pytest.raises(ValueError, match=message):
            ps.fit_svi(model, x, Y, key=0, init=start, **options)
    points = ps.fit_svi(plain_linear_model, X, Y, key=0, steps=5, objective=ps.MonteCarloBound())
    with pytest.raises(ValueError, match="Point estimates bound no evidence"):
        points.bound(key=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ps.fit_svi, ps.fit_nuts])
def test_the_function_is_the_prediction_and_its_gradient_that_of_finite_differences(method):
    network = ps.Network(hidden=(3,), activation="tanh")
    options = {"steps": 300} if method is ps.fit_svi else {"warmup": 20, "draws": 10, "chains": 2}
    fit = method(network, X, Y, key=0, **options)
    function, point = fit.as_function(key=3, draws=8), jnp.array([0.3, -0.2])
    np.testing.assert_allclose(function(X)["y"], fit.predict(X, key=3, draws=8)["mean"], atol=1e-5)

    def optimistic(point):
        means = function(point[None])["y"]
        return means.mean() + means.std()

    ahead, behind = (jax.vmap(optimistic)(point + step * jnp.eye(2)) for step in (0.01, -0.01))
    gradient = jax.jit(jax.grad(optimistic))(point)
    np.testing.assert_allclose(gradient, (ahead - behind) / 0.02, atol=2e-3)
    assert np.abs(gradient).max() > 0.1


def intercepts(group, y=None, *, groups):
    level = numpyro.sample("level", dist.Normal(0.0, 5.0))
    spread = numpyro.sample("spread", dist.HalfNormal(2.0))
    with numpyro.plate("towns", groups):
        effect = numpyro.sample("effect", dist.Normal(level, spread))
    with numpyro.plate("rows", len(group)):
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", effect[group]), 0.2), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ps.fit_svi, ps.fit_nuts])
def test_a_new_group_has_the_population_s_spread_and_the_export_its_plate(method):
    rng, group = np.random.default_rng(0), np.arange(240) % 40
    effects = 2 + 1.5 * rng.normal(size=40)
    y = effects[group] + 0.2 * rng.normal(size=240)
    fit = method(intercepts, group, y, key=0, model_kwargs={"groups": 40})
    with warnings.catch_warnings(action="error"):
        means = fit.predict(np.array([3, 40, 41]), key=0, draws=2000, model_kwargs={"groups": 42})
    old, new, other = means["mean"].T
    np.testing.assert_array_equal(old, fit.sample(key=0, draws=2000)["effect"][:, 3])
    assert new.mean() == pytest.approx(effects.mean(), abs=0.12)
    assert new.std() == pytest.approx(effects.std(ddof=1), rel=0.1)
    assert abs(np.corrcoef(new, other)[0, 1]) < 0.1

    names = [f"town {number}" for number in range(40)]
    export = ps.to_arviz(fit, draws=50, coords={"towns": names}, dims={"mean": ["visit"]})
    found = export["posterior"]["effect"].sel(towns="town 3").mean()
    assert float(found) == pytest.approx(effects[3], abs=0.25)
    assert export["posterior"]["mean"].dims[2:] == ("visit",)
    assert export["constant_data"]["x"].dtype.kind == "i"
    with pytest.raises(ValueError, match=r"A name in coords must be one of .*towns"):
        ps.to_arviz(fit, draws=50, coords={"town": names})


def short_curve(frequency):
    x = np.linspace(-2, 2, 30)[:, None]
    return x, np.sin(frequency * x[:, 0]) + 0.05 * np.random.default_rng(0).normal(size=30)


def miss_of_the_curve(fit, frequency):
    grid = np.linspace(-2, 2, 101)[:, None]
    return rmse(fit.as_function(key=0)(grid)["y"].mean(axis=0), np.sin(frequency * grid[:, 0]))


def test_the_defaults_follow_a_short_smooth_curve_without_a_warning():
    with warnings.catch_warnings(action="error", category=UserWarning):
        fit = ps.fit_svi(variational.model, *short_curve(2), key=0)
    assert miss_of_the_curve(fit, 2) < 0.15


@pytest.mark.slow
def test_on_a_quicker_curve_the_defaults_warn_and_name_settings_that_follow_it():
    with pytest.warns(UserWarning, match="shrunk to nothing") as said:
        fit = ps.fit_svi(variational.model, *short_curve(4), key=0)
    assert {"signal", "missed_signal"} & ps.diagnose(fit).problems.keys()
    assert "Most hidden units are off" in str(ps.diagnose(fit))
    advice = str(said.pop(UserWarning).message)
    (weight,) = re.findall(r"ShrinkageELBO\(kl_weight=([\d.]+)\)", advice)
    objective = ps.ShrinkageELBO(kl_weight=float(weight))
    fit = ps.fit_svi(variational.model, *short_curve(4), key=0, objective=objective)
    assert miss_of_the_curve(fit, 4) < 0.15


@pytest.mark.slow
def test_signal_that_a_line_calls_noise_gets_the_remedy_for_a_line():
    x, y = line(200)
    problem = ps.diagnose(ps.fit_svi(linear_model, x, y + x[:, 1] ** 2, key=0)).problems
    assert "hidden layer" in problem["missed_signal"]
    assert not re.search("kl_weight|standardise|dropout", problem["missed_signal"])
