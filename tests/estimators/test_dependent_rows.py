"""Groups, later periods, and rows unlike the training rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import model_selection as selection
from sklearn.pipeline import make_pipeline

import ppl_shrinkage as ps
from ppl_shrinkage.estimators.recipe.column_effects import NoveltyFinder
from ppl_shrinkage.estimators.recipe.laplace import learn_by_evidence
from ppl_shrinkage.estimators.recipe.out_of_fold import (
    _as_new_rows,
    _between_member_variance,
    scored,
)
from ppl_shrinkage.estimators.splits import Folds
from ppl_shrinkage.tables.features import Shape
from ppl_shrinkage.tables.serial_numbers import are_serial_numbers
from tests.helpers import classifier, line, regressor, rmse

pytestmark = pytest.mark.filterwarnings("ignore:Column")


def animals(count, seed, each=12):
    """Each has its own level, which its constant birth weight gives away but does not predict."""
    rng = np.random.default_rng(seed)
    level, birth = rng.normal(size=(2, count)).repeat(each, axis=1)
    x = pd.DataFrame({"age": rng.normal(size=len(level)), "birth": birth})
    x["animal"] = 1000 * seed + np.arange(count).repeat(each)
    return x, x["age"] + level + 0.2 * rng.normal(size=len(x))


def coverage(model, x, y):
    lower, upper = model.predict_interval(x).T
    return np.mean((lower <= y) & (y <= upper))


def width(model, x):
    return np.ptp(model.predict_interval(x), axis=1)


@cache
def by_animal():
    x, y = animals(60, 0)
    return regressor().fit(x, y, groups=x["animal"])


def test_intervals_hold_on_new_groups():
    (x, y), new = animals(60, 0), animals(400, 1, each=2)
    assert 0.84 < coverage(by_animal(), *new) < 0.96
    untold = regressor().fit(x.astype({"animal": "category"}), y)
    assert 0.84 < coverage(untold, *new) < 0.96
    assert by_animal().relevance()["selected"][:2].tolist() == [True, False]
    assert "birth" not in " ".join(
        n for n in by_animal().table_fit_.model.encoder.feature_names if "=" in n
    )


def test_a_known_group_keeps_its_own_level_and_a_narrower_interval():
    x, y = animals(60, 0)
    assert rmse(by_animal().predict(x), y) < 0.5
    assert np.median(width(by_animal(), x) / width(by_animal(), x.assign(animal=-1))) < 0.9


def test_a_later_period_is_covered_and_the_final_members_still_learn_from_the_latest(tmp_path):
    rng, time = np.random.default_rng(0), np.linspace(0, 1.15, 690)
    x = np.c_[time, rng.normal(size=690)]
    y = x[:, 1] + 3 * np.sin(14 * time) + 0.2 * rng.normal(size=690)
    (x, x_later), (y, y_later) = np.split(x, [600]), np.split(y, [600])
    timed = regressor(cv=selection.TimeSeriesSplit(), inference="laplace").fit(x, y)
    assert coverage(timed, x_later, y_later) > 0.85
    assert np.median(width(timed, x_later)) > 3 * np.median(width(timed, x))
    assert np.array_equal(timed.table_fit_.rows.positions, np.arange(600))
    assert rmse(timed.predict(x[-60:]), y[-60:]) < 0.6 * y.std()
    timed.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match=r"TimeSeriesSplit.* set_params"):
        ps.load(tmp_path / "model.zip").fit(x, y)


def test_a_time_split_scores_later_rows_as_a_fit_to_the_earlier_ones_would():
    """Ramps that only later rows climb are untrained, and would make the errors wild."""
    x = np.arange(200.0)[:, None]
    problem = ps.ShrinkageRegressor(cv=selection.TimeSeriesSplit(2)).prepare(x, np.sin(x[:, 0] / 9))
    learned = learn_by_evidence(problem, problem.folds.seen[:2], np.random.default_rng(0))
    model, folds = learned.fit.model, problem.folds
    finder = NoveltyFinder.of(problem, model.encoder.features, learned.effects)
    rows = scored(learned.fit, problem, learned.candidate, folds, finder).fit.rows
    read, novelty = _as_new_rows(model, rows, problem, folds, finder)
    is_ramp = model.encoder.features.shapes == Shape.RAMP
    for member in (0, 1):
        last_seen = model.encoder.features.of(problem.rows.x[folds.seen[member]][-1:])
        assert np.all(read[rows.folds == member][:, is_ramp] == last_seen[:, is_ramp])
        assert np.all(np.diff(novelty[rows.folds == member, 0]) >= 0)
    assert not np.array_equal(read[:, is_ramp], rows.x[:, is_ramp])


def test_members_that_share_a_split_show_the_variance_that_averaging_removes():
    rows, rng = np.arange(5000), np.random.default_rng(0)
    folds = Folds.of_splitter(selection.TimeSeriesSplit(4), (rows, rows, None), rows, 8, False)
    # Each split's members have a bias of their own, which must not count.
    outputs = rng.normal(0, 0.5, (8, 4000, 1)) + 10 * np.resize(np.arange(4), 8)[:, None, None]
    variance = _between_member_variance(outputs, folds, rows[1000:])
    assert variance.mean() == pytest.approx(0.25 * 7 / 8, rel=0.07)


def test_a_serial_number_is_read_only_if_it_has_an_effect():
    rng, number = np.random.default_rng(0), np.arange(60)
    x = pd.DataFrame({"ticket": 500 + number, "size": rng.normal(size=60)})
    x["age"], y = rng.integers(20, 70, 60), x["size"] + rng.normal(size=60)
    assert are_serial_numbers(x.to_numpy().T).tolist() == [True, False, False]
    model = ps.ShrinkageRegressor(random_state=0).fit(x, y)
    assert np.array_equal(width(model, x), width(model, x.assign(ticket=9000)))
    assert np.all(width(model, x.assign(age=9000)) > 2 * width(model, x))
    drifting = ps.ShrinkageRegressor(random_state=0).fit(x, y + number / 10)
    assert np.all(width(drifting, x.assign(ticket=9000)) > 2 * width(drifting, x))


def test_groups_are_routed():
    x, y = animals(60, 0)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(regressor().set_fit_request(groups=True))
        pipeline.fit(x, y, groups=x["animal"])
    assert np.array_equal(pipeline.predict(x), by_animal().predict(x))


@pytest.mark.filterwarnings("ignore:The groups parameter")
@pytest.mark.parametrize(
    ("cv", "tested", "refits"),
    [
        (None, 120, False),
        (5, 120, False),
        (selection.LeaveOneGroupOut(), 120, False),
        # The 8 splits that are kept, of these 100, test every group between them.
        (selection.GroupShuffleSplit(100, test_size=0.25, random_state=0), 120, True),
        (selection.TimeSeriesSplit(3), 90, True),
        (selection.TimeSeriesSplit(19), 114, True),
        ([(np.arange(90), np.arange(90, 120))], 30, True),
    ],
)
def test_no_member_is_scored_on_a_group_that_it_saw(cv, tested, refits):
    rows, groups = np.arange(120), np.arange(120) // 6
    split = Folds.of_splitter(cv, (rows[:, None], rows, groups), rows, 8, has_classes=False)
    for member, seen in enumerate(split.seen):
        assert seen.any() and not np.isin(groups[split.scorers == member], groups[seen]).any()
    assert (np.sum(split.scorers < 8), split.wastes_rows) == (tested, refits)


@pytest.mark.parametrize(
    ("settings", "groups", "message"),
    [
        ({}, np.zeros(20), "one group"),
        ({}, np.arange(19), r"shape \(20,\)"),
        ({}, ["a"] * 19 + [None], "missing value in row 19"),
        ({"members": 1}, np.arange(20), "one network sees them all"),
        ({"cv": [(np.arange(20), np.arange(5))]}, None, "own training rows"),
        ({"cv": [(np.arange(20), np.arange(0))]}, None, "no test rows"),
    ],
)
def test_refusals(settings, groups, message):
    with pytest.raises(ValueError, match=message):
        regressor(**settings).fit(*line(20), groups=groups)


@cache
def shops():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"size": rng.normal(size=800), "town": rng.choice(list("abcd"), 800)})
    signal = 2 * x["size"] + x["town"].map({"a": -3, "b": -1, "c": 1, "d": 3}).astype(float)
    return x, signal + 0.3 * rng.normal(size=800)


@pytest.mark.parametrize("settings", [{}, {"members": 1, "steps": 3000}])
def test_an_unknown_value_adds_the_variance_that_its_column_explains(settings):
    model = regressor(**settings).fit(*shops())
    x = pd.DataFrame({"size": [0, 0, np.nan, np.nan, 0], "town": ["b", "new", "b", "new", "b"]})
    with pytest.warns(UserWarning, match="adds to the uncertainty"):
        mean, std = model.predict(x, return_std=True)
    np.testing.assert_allclose(mean, [-1, 0, -1, 0, -1], atol=0.35)
    np.testing.assert_allclose(std, np.sqrt(0.09 + np.array([0, 5, 4, 9, 0])), rtol=0.1)
    np.testing.assert_allclose(model.sample_functions(x, 256).std(axis=0)[1:4], std[1:4], rtol=0.1)
    alone = [model.predict_interval(x[row : row + 1])[0] for row in range(5)]
    np.testing.assert_allclose(model.predict_interval(x), alone, rtol=1e-8)


def test_an_unknown_value_averages_a_classifier_s_probabilities():
    x, y = shops()
    model = classifier().fit(x, y > 0)
    towns = pd.DataFrame({"size": 1.0, "town": [*"abcd", "new"]})
    *known, new = model.predict_proba(towns)[:, 1]
    assert new == pytest.approx(np.mean(known), abs=0.04)
