from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import integrate, stats

import ppl_shrinkage as ps
from ppl_shrinkage.estimators.assessment import assess
from ppl_shrinkage.tables.features import Features, Shape
from tests.helpers import line, regressor, rmse

pytestmark = pytest.mark.slow


def messy(rows, seed):
    """Each of the first six columns adds about 1 to the spread of the target."""
    rng = np.random.default_rng(seed)
    town = rng.choice(["Bern", "Köln", "Oslo", None], rows)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D")
    size, income, rooms = rng.normal(size=rows), rng.normal(size=rows), rng.integers(4, size=rows)
    is_new, is_gap = rng.uniform(size=(2, rows)) < [[0.5], [0.2]]
    table = pd.DataFrame(
        {
            "town": town,
            "is_new": is_new,
            "day": day,
            "size": np.where(is_gap, np.nan, size),
            "income": np.exp(2.5 * income),
            "rooms": pd.array(rooms, "Int64"),
            "colour": pd.Categorical(rng.choice([1, 2, 3], rows)),
            "constant": 7,
            "empty": np.nan,
            "customer_id": seed * rows + np.arange(rows),
            "email": [f"{seed}-{row}@example.org" for row in range(rows)],
        }
    )
    y = 2.0 * (town == "Köln") + 2 * is_new + day.day_of_year / 90 + np.where(is_gap, 2, size)
    return table, np.asarray(y + np.maximum(income, 0) * 2 + rooms + 0.3 * rng.normal(size=rows))


@pytest.fixture(scope="module")
def model():
    with pytest.warns(UserWarning, match="identifier") as notices:
        model = regressor().fit(*messy(1000, 0))
    assert [str(notice.message).split("'")[1] for notice in notices] == ["customer_id", "email"]
    return model


def test_a_data_frame_goes_in_as_it_is_and_relevance_goes_by_its_columns(model, tmp_path):
    table, y = messy(500, 1)
    assert rmse(model.predict(table), y) < 0.45
    assert model.relevance().index.tolist() == list(table)
    assert model.relevance().selected.tolist() == [True] * 6 + [False] * 5
    assert model.feature_importances_.sum() == pytest.approx(1)
    model.save(tmp_path / "model")
    again = ps.load(tmp_path / "model")
    np.testing.assert_array_equal(again.predict(table), model.predict(table))
    assert again.relevance().equals(model.relevance())


def test_a_new_category_is_an_average_one_with_a_warning(model):
    rows = messy(1, 1)[0].loc[[0, 0, 0]].assign(town=["Bern", "Paris", "Köln"])
    with pytest.warns(UserWarning, match="'town' has categories not seen .* 'Paris'"):
        bern, paris, cologne = model.predict(rows)
    assert bern < paris < cologne


def test_more_columns_than_rows_and_ten_rows():
    x = np.random.default_rng(0).normal(size=(560, 100))
    wide = regressor().fit(x[:60], 3 * x[:60, 5])
    assert rmse(wide.predict(x[60:]), 3 * x[60:, 5]) < 0.6
    lower, upper = regressor().fit(*line(10)).predict_interval((new := line(500, seed=1))[0]).T
    assert np.mean((lower < new[1]) & (new[1] < upper)) > 0.75


def test_scores_on_many_columns_of_noise_are_not_flattered():
    rng = np.random.default_rng(0)
    x, y = pd.DataFrame(rng.normal(size=(500, 200))), pd.Series(rng.normal(size=500))
    model = regressor(inference="laplace").fit(x, y)
    assessment = assess(model, x, y, 0.2, seed=0)
    assert assessment.scores.model.r2 <= 0.02
    assert not model.relevance().selected.any()


def test_sample_weights_say_how_much_each_row_counts():
    x, y = line(800)
    is_shifted = np.arange(800) % 2
    model = regressor().fit(x, y + is_shifted, sample_weight=1 + 3 * is_shifted)
    assert np.mean(model.predict(x) - y) == pytest.approx(0.8, abs=0.06)
    kept = regressor().fit(x[::2], y[::2]).predict(x)
    np.testing.assert_array_equal(regressor().fit(x, y, 5 - 5 * is_shifted).predict(x), kept)


def test_function_draws_are_joint_and_spread_as_the_epistemic_std():
    model, x = regressor().fit(*line(40, noise=1)), np.array([[0, 0], [0.01, 0], [3, 0]])
    draws = model.sample_functions(x, 2000)
    np.testing.assert_allclose(
        draws.std(axis=0), model.predict_uncertainty(x).epistemic_std, rtol=0.15
    )
    np.testing.assert_allclose(draws.mean(axis=0), model.predict(x), atol=0.1)
    assert np.corrcoef(draws.T)[0, 1] > 0.99
    np.testing.assert_allclose(model.sample_functions(x[2:], 2000)[:, 0], draws[:, 2], atol=1e-5)


def test_a_positive_target_gets_the_log_normal_that_made_it():
    x, logarithm = line(2000, noise=0.8)
    model, row = regressor(positive=True).fit(x, np.exp(logarithm)), [[0.5, 0.0]]
    truth, levels = stats.lognorm(0.8, scale=np.exp(2)), [0.05, 0.5, 0.95]
    np.testing.assert_allclose(
        model.predict_quantiles(row, levels)[0], truth.ppf(levels), rtol=0.15
    )
    grid = np.geomspace(1e-2, 1e4, 2000)
    density = np.exp(model.log_predictive_density(np.repeat(row, 2000, axis=0), grid))
    (mean,), (std,) = model.predict(row, return_std=True)
    moments = [integrate.trapezoid(density * grid**power, grid) for power in range(3)]
    np.testing.assert_allclose(moments, [1, mean, mean**2 + std**2], rtol=1e-3)
    with pytest.raises(ValueError, match=r"row 1\. A positive target"):
        model.fit(x[:3], [1, 0, 2])


def test_ramps_let_it_follow_a_staircase_and_are_left_out_for_a_line():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(3000, 2))
    steps = np.floor(8 * x[:, 0]) % 2 + np.floor(8 * x[:, 1]) % 3
    model = regressor(steps=1000).fit(x[:1000], steps[:1000] + 0.3 * rng.normal(size=1000))
    assert "x0 ramp 2" in model.table_fit_.model.encoder.feature_names
    assert rmse(model.predict(x[1000:]), steps[1000:]) < 0.55
    straight = regressor(steps=1000).fit(*line(500, noise=1))
    assert set(straight.table_fit_.model.encoder.features.shapes) == {Shape.PLAIN}


def test_tables_past_the_limits_are_refused_before_any_work():
    with pytest.raises(ValueError, match="limits are 20,000 columns"):
        regressor().fit(np.broadcast_to(0.0, (10**6, 2000)), np.zeros(10**6))
    labels = pd.DataFrame({"code": np.repeat(np.arange(100_001), 2)}, dtype="category")
    with pytest.raises(ValueError, match="'code' has 100,001 categories"):
        regressor().fit(labels, np.zeros(len(labels)))


def test_a_ramp_that_three_rows_climb_stays_small():
    ages = np.r_[1, 1, 1, np.resize([3, 7, 28, 90], 1000)].astype(np.float32)[:, None]
    ramps = Features.ramps(ages, 0, 8).of(ages)
    assert ramps.shape[1] == 4
    assert np.abs(ramps).max() <= 5


def test_a_u_is_found_and_the_noise_is_dropped():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 20))
    table = regressor().fit(x, x[:, 4] ** 2 + rng.normal(size=500)).relevance()
    assert np.flatnonzero(table.selected).tolist() == [4]
    assert np.count_nonzero(table.relevance) <= 3


def test_odd_columns_keep_their_names_and_the_useless_are_left_out():
    x, y = line(100)
    money = pd.array([Decimal(f"{v:.2f}") for v in x[:, 0]], pd.ArrowDtype(pa.decimal128(9, 2)))
    nothing = pd.array([None] * 100, pd.ArrowDtype(pa.null()))
    table = pd.DataFrame({2024: money, 0: nothing, 7: pd.Timestamp("2024-01-01")})
    model = regressor().fit(table, y)
    assert model.relevance().selected.to_dict() == {"2024": True, "0": False, "7": False}
    assert regressor(hidden=(), steps=100).fit(0 * x, y).predict(x).std() < 1e-6


def test_rows_of_tiny_weight_do_not_set_the_target_s_scale():
    x, y = line(200)
    is_bad = np.arange(200) % 2 == 0
    model = regressor().fit(x, y + 1000 * is_bad, sample_weight=np.where(is_bad, 1e-10, 1))
    assert rmse(model.predict(x), y) < 0.5


def test_an_overflowing_prediction_names_its_row():
    x, y = line(100)
    # One network, since an ensemble's inputs stop at their fences.
    model = regressor(positive=True, members=1).fit(x, np.exp(y))
    with (
        pytest.warns(UserWarning, match="far outside its range in training"),
        pytest.raises(ValueError, match="In row 1: A prediction overflows"),
    ):
        model.predict([[0, 0], [1e5, 0], [1, 1]])
