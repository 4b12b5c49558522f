"""CI runs this file on ArviZ 0.23 and on 1.x."""

import arviz as az
import matplotlib
import numpy as np
import numpyro
import pandas as pd
import pytest
from scipy import signal, stats

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.checks import Mixing
from tests.helpers import classifier, exact_posterior, line, plain_linear_model, regressor

matplotlib.use("agg")
IS_OLD = az.__version__.startswith("0.")
X, Y = line(40, noise=0.5)
TABLE = pd.DataFrame(X, columns=["signal", "junk"])
# ArviZ 0.23 plots in a way that Matplotlib has deprecated.
pytestmark = [
    pytest.mark.newest,
    pytest.mark.filterwarnings("ignore:Passing a dict or None as alias_mapping"),
]
# Of only 40 rows, some sway a variational fit or a short chain enough for ArviZ to say so.
MAY_HAVE_A_HIGH_PARETO_K = pytest.mark.filterwarnings(
    "ignore:Estimated shape parameter of Pareto distribution:UserWarning"
)


def groups(export):
    return set(export.groups() if IS_OLD else export.children)


def elpd(export):
    result = az.loo(export)
    return result.elpd_loo if IS_OLD else result.elpd


def assert_survives_netcdf(export, path):
    export.to_netcdf(str(path))
    again = az.from_netcdf(str(path))
    assert groups(again) == groups(export)
    assert all(again[group].equals(export[group]) for group in groups(export))
    assert again["posterior"].attrs["approximate"] == export["posterior"].attrs["approximate"]


@pytest.fixture(scope="module")
def exports():
    methods = {"nuts": ps.fit_nuts, "svi": ps.fit_svi}
    return {k: ps.to_arviz(f(plain_linear_model, TABLE, Y, key=0)) for k, f in methods.items()}


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_every_group_is_there_with_names_and_arviz_works_on_it(exports, method, tmp_path):
    export = exports[method]
    assert groups(export) == {
        *("posterior", "prior", "posterior_predictive", "prior_predictive", "log_likelihood"),
        *("observed_data", "constant_data", "sample_stats", "log_prior"),
    }
    weights = export["posterior"]["linear_weight"]
    assert weights.dims == ("chain", "draw", "column", "linear_output")
    assert float(weights.sel(column="signal").mean()) == pytest.approx(2, abs=0.2)
    assert float(export["prior"]["linear_weight"].std()) == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(export["observed_data"]["y"], Y)

    statistics = export["sample_stats"]
    assert {values.shape for values in statistics.data_vars.values()} == {weights.shape[:2]}
    assert {values.dims for values in statistics.data_vars.values()} == {("chain", "draw")}
    drawn = np.append(weights[0, 0], export["posterior"]["linear_bias"][0, 0])
    log_joint = stats.norm(X @ drawn[:2] + drawn[2], 0.5).logpdf(Y).sum()
    log_joint += stats.norm.logpdf(drawn).sum()
    assert float(statistics["lp"][0, 0]) == pytest.approx(log_joint, abs=1e-3)
    log_prior = sum(float(values[0, 0]) for values in export["log_prior"].data_vars.values())
    assert log_prior == pytest.approx(stats.norm.logpdf(drawn).sum(), abs=1e-4)
    assert method == "nuts" or statistics["loss"].shape == (4000,)

    summary = az.summary(export, var_names=["linear_weight"], round_to=3)
    assert "signal" in summary.index[0]
    assert summary["r_hat"].astype(float).isna().all() == (method == "svi")
    assert export["posterior"].attrs["approximate"] == {"svi": "yes", "nuts": "no"}[method]
    az.plot_trace(export, var_names=["linear_bias"])
    az.plot_ppc(export, num_pp_samples=5) if IS_OLD else az.plot_ppc_dist(export, num_samples=5)
    assert_survives_netcdf(export, tmp_path / "fit.nc")


@pytest.mark.slow
@MAY_HAVE_A_HIGH_PARETO_K
# ArviZ 0.23's `compare` sorts in a way that pandas has deprecated.
@pytest.mark.filterwarnings("ignore:The inplace keyword in DataFrame.sort_values")
def test_loo_is_the_exact_leave_one_out_density(exports):
    exact = 0.0
    for row in range(40):
        mean, covariance = exact_posterior(np.delete(X, row, 0), np.delete(Y, row))
        x = np.array([*X[row], 1], float)
        exact += stats.norm(x @ mean, np.sqrt(0.25 + x @ covariance @ x)).logpdf(Y[row])
    assert elpd(exports["nuts"]) == pytest.approx(exact, abs=0.3)
    blind = ps.to_arviz(ps.fit_svi(plain_linear_model, X[::-1], Y, key=0))
    assert az.compare({"blind": blind, **exports}).index[-1] == "blind"


# ArviZ 1.x reads its groups in a way that xarray has deprecated.
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_power_scaling_finds_that_the_data_outweigh_the_prior(exports):
    def sensitivity(part):
        if IS_OLD:
            return az.psens(exports["nuts"], component=part, var_names="linear_bias")
        return az.psense_summary(exports["nuts"], var_names="linear_bias")[part]

    assert 0 < np.max(sensitivity("prior")) < 0.05 < np.min(sensitivity("likelihood"))


@pytest.mark.slow
def test_rows_that_every_draw_is_sure_of_are_scored():
    likelihood = ps.CensoredLikelihood(0, noise=ps.FixedNoise(0.1))
    network = ps.Network(hidden=(), prior=ps.FixedScale(), likelihood=likelihood)
    rng, x = np.random.default_rng(0), np.linspace(-3, 0, 40)[:, None]
    draws = {"output_weight": rng.normal(1, 0.01, (2, 500, 1, 1))}
    draws["output_bias"] = rng.normal(0, 0.01, (2, 500, 1))
    fit = ps.Posterior.from_draws(network, draws, x, np.zeros(40))
    assert elpd(ps.to_arviz(fit)) == pytest.approx(stats.norm.logcdf(-10 * x).sum(), abs=0.02)
    assert ps.diagnose(fit).measures["pareto_k"] == 0


def test_r_hat_and_effective_draws_are_those_of_an_autoregression_at_its_worst_number():
    def split_r_hat(chains):
        halves = chains.reshape(2 * len(chains), -1)
        between = halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean()
        return np.sqrt(1 - 1 / halves.shape[1] + between)

    independent, shocks = np.random.default_rng(0).normal(size=(2, 4, 10_000))
    slow = signal.lfilter([0.6], [1, -0.8], shocks)
    mixed = Mixing.of_draws(np.stack([independent, slow], axis=-1))
    assert mixed.effective_draws == pytest.approx(slow.size * (1 - 0.8) / (1 + 0.8), rel=0.1)
    assert mixed.r_hat == pytest.approx(split_r_hat(slow), abs=1e-3)

    apart = slow + np.array([0, 0, 0, 0.5])[:, None]
    found = Mixing.of_draws(np.stack([independent, apart], axis=-1)).r_hat
    assert found == pytest.approx(split_r_hat(apart), abs=1e-3) and found > 1.02
    # One chain is judged by its halves.
    assert Mixing.of_draws(apart[2:].reshape(1, -1, 1)).r_hat > 1.02


@pytest.mark.slow
def test_scoped_names_improper_priors_and_tempering(tmp_path):
    network = ps.Network(hidden=(2,), blocks=1, prior=ps.SparseVD())
    model, objective = numpyro.handlers.scope(network, "net"), ps.ShrinkageELBO(kl_weight=0.5)
    export = ps.to_arviz(ps.fit_svi(model, X, Y, key=0, steps=20, objective=objective), draws=10)
    assert not groups(export) & {"prior", "log_likelihood", "log_prior"}
    assert "improper" in export["posterior"].attrs["prior_note"]
    assert "KL weight is 0.5" in export["posterior"].attrs["log_likelihood_note"]
    assert_survives_netcdf(export, tmp_path / "fit.nc")


@pytest.mark.parametrize(
    "settings",
    [{"members": 1, "positive": True, "steps": 1000}, {"inference": "nuts", "steps": 100}],
)
@pytest.mark.slow
@MAY_HAVE_A_HIGH_PARETO_K
def test_a_single_estimator_exports_in_original_units(settings):
    y = 1000 + 100 * Y
    model = regressor(hidden=(3,), draws=200, **settings).fit(TABLE, y)
    export = model.to_arviz()
    np.testing.assert_allclose(export["observed_data"]["y"], y, rtol=1e-5)
    replicas = export["posterior_predictive"]["y"].mean(["chain", "draw"])
    np.testing.assert_allclose(replicas, model.predict(TABLE), atol=25)
    density = np.log(np.exp(export["log_likelihood"]["y"]).mean(["chain", "draw"]))
    assert float(density.mean()) == pytest.approx(
        model.log_predictive_density(TABLE, y).mean(), abs=0.05
    )
    assert export["posterior"]["column"].values.tolist() == ["signal", "junk"]
    assert np.isfinite(elpd(export))


@pytest.mark.slow
def test_an_ensemble_exports_out_of_fold_scores_and_says_why(tmp_path):
    weights = np.r_[0, np.ones(39)]
    export = regressor().fit(TABLE, 100 * Y, sample_weight=weights).to_arviz(draws=64)
    assert "log_likelihood" not in groups(export)
    assert "ensemble" in export["posterior"].attrs["log_likelihood_note"]
    scores = export["out_of_fold"]
    assert scores["row"].values.tolist() == list(range(1, 40))
    assert 35 < np.std(scores["prediction"].values - 100 * Y[1:]) < 75
    assert float(scores["log_density"].mean()) == pytest.approx(-np.log(50 * 4.13), abs=0.4)
    assert_survives_netcdf(export, tmp_path / "fit.nc")


@pytest.mark.slow
def test_a_classifier_exports_its_labels(tmp_path):
    labels = np.array(["low", "mid", "high"])[np.digitize(Y, [0, 2])]
    export = classifier().fit(TABLE, labels).to_arviz(draws=16)
    likeliest = export["out_of_fold"]["probability"].idxmax("class").values
    assert np.mean(likeliest == labels) > 0.7
    assert_survives_netcdf(export, tmp_path / "fit.nc")
