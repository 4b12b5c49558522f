import pickle
import warnings

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pyarrow as pa
import pytest
from numpyro.infer import Predictive
from scipy import special, stats

import ppl_shrinkage as ps
from tests.helpers import line, linear_model

X, Y = line(30)


@pytest.fixture(scope="module")
def fit():
    return ps.fit_svi(linear_model, X, Y, key=0, batch_size=10)


def test_predictions_are_fresh_in_order_and_use_the_sampled_weights(fit):
    draws = fit.sample(key=1, draws=50)
    for rows in (7, 30):
        x, _ = line(rows, seed=rows + 1)
        expected = (x @ draws["linear_weight"])[..., 0] + draws["linear_bias"]
        predictions = fit.predict(x, key=1, draws=50)
        assert predictions.keys() == {"mean", "y"}
        np.testing.assert_allclose(predictions["mean"], expected, atol=1e-5)


def test_predictions_ignore_targets_that_are_passed(fit):
    np.testing.assert_equal(*(fit.predict(X, y, key=1, draws=50) for y in (Y, Y + 100)))


def test_a_site_that_the_model_is_conditioned_on_keeps_its_value_in_predictions():
    model = numpyro.handlers.condition(linear_model, {"noise": 0.25})
    fit = ps.fit_svi(model, X, Y, key=0, steps=10)
    for data in ((X,), (X, Y)):
        predictions = fit.predict(*data, key=0)
        assert predictions.keys() == {"mean", "y"}
        assert np.std(predictions["y"] - predictions["mean"]) == pytest.approx(0.25, rel=0.03)


def test_the_density_is_the_log_of_the_mean_over_draws(fit):
    noise = fit.sample(key=1, draws=50)["noise"][:, None]
    by_draw = stats.norm.logpdf(Y, fit.predict(X, key=1, draws=50)["mean"], noise)
    expected = special.logsumexp(by_draw, axis=0) - np.log(50)
    np.testing.assert_allclose(
        fit.log_predictive_density(X, Y, key=1, draws=50), expected, atol=1e-4
    )


def test_bad_rows_are_refused_with_the_reason(fit):
    with pytest.raises(ValueError, match="same columns"):
        fit.predict(np.ones((3, 5)), key=0)
    with pytest.raises(ValueError, match="Pass the targets too"):
        fit.log_predictive_density(X, key=0)
    with pytest.raises(ValueError, match="argument 1 holds nan in row 0"):
        fit.predict(X * np.nan, key=1, draws=50)


def test_stock_predictive_works_from_the_params_with_any_guide_object(fit):
    for guide in (fit.guide, ps.EMGuide(linear_model)):
        predictive = Predictive(linear_model, guide=guide, params=fit.params, num_samples=300)
        means = jax.jit(predictive)(jax.random.key(0), X)["y"].mean(axis=0)
        expected = X @ fit.params["linear_weight.mean"][:, 0] + fit.params["linear_bias.mean"]
        np.testing.assert_allclose(means, expected, atol=0.08)


@pytest.mark.slow
def test_counts_with_an_obs_mask_are_predicted_and_broken_ones_refused():
    def model(x, y=None, seen=None):
        rate = jax.numpy.exp(ps.dense("a", x, 1, prior=ps.FixedScale())[:, 0])
        with numpyro.plate("rows", len(x)):
            numpyro.sample("count", dist.Poisson(rate), obs=None if y is None else 0 * y + 3)
            numpyro.sample("y", dist.Normal(rate), obs=y, obs_mask=seen)

    fit = ps.fit_svi(model, X, np.full(30, 3.0), np.arange(30) > 2, key=0, steps=1000)
    predictions = fit.predict(X[:4], key=0)
    assert predictions.keys() == {"count", "y"}
    assert predictions["count"].mean() == pytest.approx(3, abs=0.3)
    with pytest.raises(ValueError, match=r"density of count.*argument 1 holds nan in row 0"):
        fit.predict(X[:4] * np.nan, key=0)


@pytest.mark.parametrize("built_in_size", [None, 30])
def test_per_row_effects_of_training_rows_do_not_leak_into_predictions(built_in_size):
    def model(x, y=None):
        with numpyro.plate("rows", built_in_size or len(x)):
            effect = numpyro.sample("effect", dist.Normal(0.0, 3.0))
            numpyro.sample("y", dist.Normal(effect, 0.1), obs=y)

    fit = ps.fit_svi(model, X, Y, key=0)
    np.testing.assert_allclose(fit.sample(key=0)["effect"].mean(axis=0), Y, atol=0.1)
    np.testing.assert_allclose(fit.predict(X, key=0, draws=2000)["y"].mean(axis=0), 0, atol=0.3)


def grouped(rows, y=None, *, groups, offsets):
    with numpyro.plate("groups", groups):
        effect = numpyro.sample("effect", dist.Normal(offsets, 3.0))
    mean = ps.dense("a", rows["x"], 1, prior=ps.ARD(), bias=False)[:, 0] + effect[rows["group"]]
    numpyro.sample("y", dist.Normal(mean, 0.3), obs=y)


def test_pytrees_and_keywords_are_batched_saved_and_restored(tmp_path):
    # There are as many groups as rows in a batch, which must not pass for a per-row site.
    rows = {"x": X, "group": np.arange(30) % 3}
    options = {"batch_size": 3, "model_kwargs": {"groups": 3, "offsets": np.zeros(3)}}
    fit = ps.fit_svi(grouped, rows, Y + rows["group"], key=0, **options)
    np.testing.assert_allclose(fit.sample(key=0)["effect"].mean(axis=0), [1, 2, 3], atol=0.25)

    fit.save(tmp_path / "fit")
    restored = ps.load(tmp_path / "fit", grouped)
    np.testing.assert_equal(restored.predict(rows, key=0), fit.predict(rows, key=0))
    np.testing.assert_equal(restored.sample(key=0), fit.sample(key=0))
    assert restored.history.equals(fit.history)


def test_restoring_needs_the_model_that_was_fitted(fit, tmp_path):
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match=r"load\(path, model\)"):
        ps.load(tmp_path / "fit")
    with pytest.raises(ValueError, match="not the model that was saved"):
        ps.load(tmp_path / "fit", ps.Network())


def test_a_frame_s_columns_are_found_by_name_in_any_argument(tmp_path):
    table, targets = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame({"u": Y, "v": -Y})
    ps.fit_svi(ps.Network(hidden=(), targets=2), table, targets, key=0, steps=50).save(
        tmp_path / "f"
    )
    fit = ps.load(tmp_path / "f")
    expected = fit.log_predictive_density(X, targets.to_numpy(), key=0, draws=5)
    for convert in (pd.DataFrame, pa.table):
        given = convert(table[["b", "a"]].assign(note="text")), convert(targets[["v", "u"]])
        np.testing.assert_array_equal(fit.log_predictive_density(*given, key=0, draws=5), expected)
    with pytest.raises(ValueError, match=r"has the columns \['a', 'c'\], but the fit's were"):
        fit.predict(table.rename(columns={"b": "c"}), key=0)


@pytest.mark.slow
def test_a_fit_with_keywords_pickles_and_an_index_past_its_plate_gets_a_warning():
    rows, keywords = {"x": X, "group": np.arange(30) % 3}, {"groups": 3, "offsets": np.zeros(3)}
    fit = ps.fit_svi(grouped, rows, Y, key=0, steps=20, model_kwargs=keywords)
    with warnings.catch_warnings(action="error"):
        again = pickle.loads(pickle.dumps(fit))
        np.testing.assert_equal(again.predict(rows, key=0), fit.predict(rows, key=0))
    for group in (3, -1):
        with pytest.warns(
            UserWarning, match=rf"row 1, argument 1\['group'\] holds {group}, outside"
        ):
            fit.predict({"x": X[:2], "group": np.array([0, group])}, key=0)


def test_fractions_are_no_indices_although_the_column_was_whole_in_training():
    rows, keywords = {"x": X, "group": np.arange(30) % 3}, {"groups": 3, "offsets": np.zeros(3)}
    fit = ps.fit_svi(grouped, rows | {"x": 0 * X}, Y, key=0, steps=20, model_kwargs=keywords)
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(fit.predict(rows, key=0)["y"]).all()
