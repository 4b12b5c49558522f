"""What a Laplace ensemble says of itself: relevance, its diagnosis and its explanations."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.estimators import assessment
from ppl_shrinkage.estimators.assessment import assess
from ppl_shrinkage.estimators.column_swaps import ColumnSwaps
from ppl_shrinkage.estimators.holdout import GroupHoldout, Holdout, TimeHoldout
from ppl_shrinkage.predict.outputs import prediction_table
from tests import handmade

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)), columns=["level", "spread", "junk"])
NOISE = pd.Series(RNG.normal(size=400))
AMOUNT = np.exp(5 + 0.7 * X["level"] + 0.8 * NOISE)
TARGETS = {
    "noisy": (X["level"] + np.exp(X["spread"]) * NOISE / 2, {"likelihood": "gaussian"}),
    "logarithm": (AMOUNT, {"positive": True}),
    "count": (pd.Series(RNG.poisson(AMOUNT / 50)), {"likelihood": "negative-binomial"}),
    "hurdle": (AMOUNT * (RNG.uniform(size=400) < 0.6), {"likelihood": "hurdle"}),
}


def laplace(**settings):
    return ps.ShrinkageRegressor(inference="laplace", random_state=0, **settings)


@cache
def fitted(kind):
    y, settings = TARGETS[kind]
    return laplace(**settings).fit(X, y)


@pytest.mark.parametrize("kind", TARGETS)
def test_relevance_is_how_far_shuffling_moves_the_predicted_mean(kind):
    model, rng = fitted(kind), np.random.default_rng(1)
    shuffled = [X.assign(level=rng.permutation(X["level"].to_numpy())) for _ in range(8)]
    changes = [model.predict(table) - model.predict(X) for table in shuffled]
    expected = np.sqrt(np.mean(np.square(changes)) / 2) / TARGETS[kind][0].std()
    assert model.relevance()["relevance"]["level"] == pytest.approx(expected, rel=0.08)


def test_a_column_that_moves_only_the_noise_is_selected_with_little_relevance():
    table = fitted("noisy").relevance()
    assert table["selected"].tolist() == [True, True, False]
    assert table["relevance"]["spread"] < 0.3 * table["relevance"]["level"]


def test_a_swap_is_a_whole_pass_through_the_network_and_its_skip():
    fit = fitted("noisy").table_fit_
    assert fit.model.network.network.skip
    x, swaps = fit.rows.x.copy(), ColumnSwaps(fit.model, fit.rows.x)
    features = swaps.features_of(0)
    x[:, features] = x[::-1, features]
    found = swaps.with_values(features, x[:, features])["mean"]
    expected = fit.model.network.parameters(x)["mean"].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_given_rows_take_the_place_of_the_left_out_ones_also_in_a_pickle():
    model, y = fitted("hurdle"), TARGETS["hurdle"][0]
    again = pickle.loads(pickle.dumps(model))
    assert ps.diagnose(again) == ps.diagnose(model)
    assert "400 left-out rows" in str(ps.diagnose(again))
    assert "totals" not in ps.diagnose(again).problems
    tripled = ps.diagnose(again, X, 3 * y)
    assert "totals" in tripled.problems and "left-out" not in str(tripled)


def test_scores_on_noise_are_not_flattered_and_need_no_second_fit(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = pd.DataFrame(rng.normal(size=(100, 150))), pd.Series(rng.normal(size=100))
    model = laplace().fit(x, y)
    monkeypatch.setattr(assessment, "clone", None)
    found = assess(model, x, y, 0.2, seed=0)
    assert found.is_of_members and (found.scores.loc["r2"] < 0.02).all()
    assert "skill" in found.diagnosis.problems and not model.relevance()["selected"].any()
    assert assess(model, x, y, 0, seed=0).scores is None


@pytest.mark.parametrize(
    ("members", "holdout"),
    [
        (1, Holdout()),
        (8, Holdout()),
        (8, TimeHoldout("day", np.arange(200))),
        (8, GroupHoldout("shop", np.arange(200) % 20)),
    ],
)
def test_a_second_fit_never_sees_a_copy_of_a_row_that_it_is_scored_on(members, holdout):
    x, y = pd.concat([X[:100]] * 2), pd.concat([NOISE[:100]] * 2)
    keywords = holdout.fit_arguments(np.arange(200))[1]
    problem = ps.ShrinkageRegressor(members=members).prepare(x, y, **keywords)
    split = assessment._split(problem, 0.2, 0, holdout)
    seen, held = (set(problem.rows.positions[rows] % 100) for rows in split)
    assert (len(seen), len(held), seen & held) == (80, 20, set())


def test_the_baseline_is_the_mean_prediction_even_with_a_rare_flag(tmp_path):
    x = X[["level"]].assign(flag=1 * (np.arange(400) % 100 == 0))
    model = laplace(likelihood="gaussian").fit(x, x["level"] + 100 * x["flag"] + NOISE / 3)
    model.save(tmp_path / "model")
    shares = ps.load(tmp_path / "model").explain(x)
    np.testing.assert_allclose(shares["baseline"], model.predict(x).mean(), atol=1e-3)
    np.testing.assert_allclose(shares["flag"][:2], [99, -1], rtol=0.05)
    np.testing.assert_allclose(shares.sum(axis=1), model.predict(x), atol=1e-4)


def test_an_ordered_target_orders_the_outputs_but_not_the_classes():
    y = pd.cut(X["level"], 3, labels=["low", "medium", "high"])
    model = handmade.classifier(X, y)
    assert model.classes_.tolist() == ["high", "low", "medium"]
    table = prediction_table(model.table_fit_.model, X[:5], 0.9)
    assert list(table)[1:] == ["probability_low", "probability_medium", "probability_high"]
    np.testing.assert_array_equal(table.iloc[:, 1:], model.predict_proba(X[:5])[:, [1, 2, 0]])
    shares = model.explain(X[:5])
    assert shares.columns.unique(0).tolist() == ["low", "medium", "high"]
    odds = table["probability_low"] / (1 - table["probability_low"])
    np.testing.assert_allclose(shares["low"].sum(axis=1), np.log(odds), atol=1e-5)
    axes = ps.plot_predictions(model, X, y).axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["low", "medium", "high"]
    assert axes.images[0].get_array().sum(axis=0).tolist() == y.value_counts(sort=False).tolist()


@pytest.mark.parametrize(("rows", "draws"), [(1, 10**7), (2000, 10**5)])
def test_too_many_function_draws_are_refused(rows, draws):
    with pytest.raises(ValueError, match="over the limit"):
        fitted("noisy").sample_functions(X.sample(rows, replace=True, random_state=0), draws)


@pytest.mark.slow
def test_a_hurdle_is_exported_in_the_user_s_units_and_can_be_pruned():
    y = TARGETS["hurdle"][0]
    model = laplace(members=1, hidden=(), likelihood=ps.HurdleLikelihood()).fit(X, y)
    sites = model.to_arviz(draws=20)["posterior"]
    np.testing.assert_allclose(sites["size"] * sites["probability"], sites["mean"], rtol=1e-4)
    np.testing.assert_allclose(
        sites["size"] * sites["noise"].values[..., :1], sites["size_scale"], rtol=1e-4
    )
    assert float(sites["mean"].mean()) == pytest.approx(model.predict(X).mean(), rel=0.05)
    assert ps.prune(model).predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
