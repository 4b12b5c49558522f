"""Tables on which a default could be confidently wrong. No test here tells it anything."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import load_concrete
from ppl_shrinkage.tables.repeats import copy_numbers
from ppl_shrinkage.tables.tails import wild_values
from tests.helpers import rmse

pytestmark = pytest.mark.filterwarnings("ignore:Column")


@pytest.fixture(params=["laplace", pytest.param("svi", marks=pytest.mark.slow)])
def fit(request):
    return lambda x, y, **keywords: ps.ShrinkageRegressor(
        inference=request.param, random_state=0
    ).fit(x, y, **keywords)


def coverage(model, x, y):
    lower, upper = model.predict_interval(x).T
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize(("chance", "spread"), [(0.3, 1.5), (0.2, 2.2), (1.0, 1.5)])
def test_amounts_add_up_and_get_no_negative_interval(fit, chance, spread):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(700, 2)), rng.uniform(0.2, 2, 700)
    y = np.exp(6 + 0.5 * x[:, 0] + spread * rng.normal(size=700)) * (rng.uniform(size=700) < chance)
    model = fit(x, y, sample_weight=weights)
    assert isinstance(model.likelihood_, ps.HurdleLikelihood) == (chance < 1)
    assert weights @ model.predict(x) == pytest.approx(weights @ y, rel=0.02)
    assert model.predict_interval(x).min() >= 0
    np.testing.assert_allclose(
        model.sample_functions(x[:20], 400).mean(axis=0), model.predict(x[:20]), rtol=0.1
    )


def test_predictions_add_up_when_the_user_asks_for_the_logarithm():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    y = np.exp(x[:, 0] + rng.exponential(0.8, 400))
    model = ps.ShrinkageRegressor(positive=True, inference="laplace", random_state=0).fit(x, y)
    assert model.predict(x).sum() == pytest.approx(y.sum(), rel=0.02)


def test_each_of_several_targets_keeps_its_range(fit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    counts, shares = rng.poisson(np.exp(x[:, 1] - 1)), rng.beta(0.5, 0.5, 200)
    ends = fit(x, np.c_[x[:, 0] + rng.normal(size=200), counts, shares]).predict_interval(x)
    assert ends[:, 0].min() < 0 == ends[:, 1:].min()
    assert ends[:, 1].max() > 1 == ends[:, 2].max()


def test_a_mistyped_target_is_named_and_left_out_but_an_explained_one_is_kept():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=400), np.arange(400) % 100 == 0]
    y = 50 + 5 * x[:, 0] + rng.normal(size=400)
    with pytest.warns(UserWarning, match="in row 7. The fit leaves"):
        model = ps.ShrinkageRegressor(members=2).fit(x, np.where(np.arange(400) == 7, 100 * y, y))
    assert rmse(model.predict(x), y) < 1.1
    assert len(ps.ShrinkageRegressor().prepare(x, y + 500 * x[:, 1]).rows) == 400


def test_the_end_of_a_long_tail_is_hardly_ever_wild():
    tails = np.random.default_rng(0).lognormal(0, 2.2, (100, 1000))
    assert sum(wild_values(values).any() for values in tails) <= 1


@pytest.mark.parametrize("copies", [2, 3])
def test_repeated_rows_are_no_new_evidence(fit, copies):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2200, 4))
    y = np.sin(x[:, 0]) + x[:, 1] + 0.7 * rng.normal(size=2200)
    model = fit(np.tile(x[:200], (copies, 1)), np.tile(y[:200], copies))
    assert len(model.table_fit_.rows) == 200
    assert 0.85 < coverage(model, x[200:], y[200:]) < 0.95


def test_rows_that_coincide_by_chance_all_count():
    rng = np.random.default_rng(0)
    independent = rng.integers(4, size=(5, 2000))
    # Each column mostly follows the first, so rows coincide far more than independent ones would.
    correlated = np.where(
        rng.uniform(size=(10, 2000)) < 0.1, rng.integers(4, size=(10, 2000)), independent[0]
    )
    for columns in (independent, correlated):
        assert len(np.unique(columns, axis=1).T) < 1000
        assert len(set(copy_numbers(list(columns)))) == 2000


@pytest.mark.parametrize("spell", ["c{}".format, int])
def test_an_id_is_a_random_effect(fit, spell):
    """The variance of 60 customers' effects is itself uncertain, so seeds are averaged."""
    covered, customer = [], np.repeat(np.arange(460), 10)
    for rng in map(np.random.default_rng, range(3)):
        x = pd.DataFrame(rng.normal(size=(460, 2))[customer], columns=["size", "age"])
        x["id"] = [spell(1000 + number) for number in customer]
        x["spend"] = rng.normal(size=4600)
        mean = x["size"] + 0.5 * x["spend"] + rng.normal(size=460)[customer]
        y = mean + 0.5 * rng.normal(size=4600)
        model = fit(x[:600], y[:600])
        covered.append(coverage(model, x[600:], y[600:]))
        assert rmse(model.predict(x[:600]), mean[:600]) < 0.25
    assert 0.85 < np.mean(covered) < 0.95


def test_intervals_widen_with_the_horizon(fit):
    """One future is one draw of the drift, so seeds are averaged."""
    covered, x = [], pd.DataFrame({"day": pd.date_range("2020-01-01", periods=760)})
    for rng in map(np.random.default_rng, range(5)):
        y = 0.005 * np.arange(760) + signal.lfilter([0.3], [1, -0.95], rng.normal(size=760))
        model = fit(x[:600], y[:600])
        widths = np.ptp(model.predict_interval(x[600::50]), axis=1)
        assert np.all(np.diff(widths) > 0)
        covered.append(coverage(model, x[600:], y[600:]))
    assert np.mean(covered) >= 0.8


def test_a_trend_stays_in_its_interval_and_the_mean_does_not_blow_up(fit):
    rng = np.random.default_rng(0)
    x, far = rng.uniform(0, 10, (300, 1)), np.array([[21.0], [30.0], [100.0], [1e9]])
    model = fit(x, 3 * x[:, 0] + rng.normal(size=300))
    assert coverage(model, far, 3 * far[:, 0]) == 1
    assert np.all(np.diff(np.ptp(model.predict_interval(far), axis=1)) > 0)
    assert model.predict(far).max() < 70
    stds = model.predict_uncertainty(far)["epistemic_std"]
    np.testing.assert_allclose(model.sample_functions(far, 200).std(axis=0), stds, rtol=0.1)


@pytest.mark.parametrize("rows", [100, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_gap_between_two_clusters_is_uncertain(fit, rows):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, -0.7, rows // 2), rng.uniform(0.5, 1, rows // 2)][:, None]
    model = fit(x, np.cos(4 * x[:, 0] + 0.8) + 0.1 * rng.normal(size=rows))
    assert model.predict_uncertainty([[-0.3], [-0.1], [0.1]])["epistemic_std"].min() > 0.25
    assert model.predict_uncertainty(x)["epistemic_std"].mean() < 0.05


def test_a_column_that_few_rows_cannot_rule_out_adds_uncertainty(fit):
    x, y = load_concrete()
    x, y = (each.sample(60, random_state=0) for each in (x, y))
    model, new = fit(x[:40], y[:40]), x[40:]
    with pytest.warns(UserWarning, match="'fly_ash'"):
        wide = model.predict_interval(new.assign(fly_ash=100 * x["fly_ash"].max()))
    assert np.all(np.ptp(wide, axis=1) > 2 * np.ptp(model.predict_interval(new), axis=1))


@pytest.mark.filterwarnings("error")
def test_rows_that_all_lie_outside_a_range_get_a_warning_however_near():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"rate": rng.uniform(0.5, 20, 100)})
    model = ps.ShrinkageRegressor(members=2).fit(x, x["rate"] + rng.normal(size=100))
    model.predict(x), model.predict(x[:9] / 100)
    with pytest.warns(UserWarning, match="'rate' has only values outside"):
        model.predict(x[:10] / 100)
