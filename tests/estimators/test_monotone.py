"""`monotonic_cst`: the prediction never moves the wrong way, whatever the data say."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ppl_shrinkage as ps

CONSTRAINTS = {"rising": 1, "falling": -1}
SWEEP = np.r_[-1e6, -50, -8, np.linspace(-4, 4, 41), 8, 50, 1e6]


def table(rows=300, seed=0):
    """Both effects have a stretch that goes the wrong way, and one acts with another column."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["rising", "falling", "free"])
    X["kind"] = rng.choice(list("abc"), rows)
    signal = X.rising + 0.8 * np.sin(3 * X.rising) + X.rising * X.free / 2 + np.cos(X.free)
    signal += X.falling**2 / 3 - X.falling + (X.kind == "a")
    X.loc[::17, "falling"] = np.nan
    return X, signal.to_numpy() / 2, rng


def noisy(signal, rng):
    return signal + 0.3 * np.exp(signal / 3) * rng.normal(size=len(signal))


TARGETS = {
    "gaussian": noisy,
    "negative-binomial": lambda signal, rng: rng.poisson(np.exp(signal)),
    "hurdle": lambda signal, rng: (
        np.exp(noisy(signal, rng)) * rng.binomial(1, special.expit(signal))
    ),
    "censored": lambda signal, rng: noisy(signal, rng).clip(min=0),
    "positive": lambda signal, rng: np.exp(noisy(signal, rng)),
    "classes": lambda signal, rng: np.where(rng.logistic(3 * signal) > 1, "yes", "no"),
}


def estimator(kind, **settings):
    settings = {"monotonic_cst": CONSTRAINTS, "random_state": 0} | settings
    if kind == "classes":
        return ps.ShrinkageClassifier(**settings)
    likelihood = None if kind == "positive" else kind
    return ps.ShrinkageRegressor(likelihood=likelihood, positive=kind == "positive", **settings)


def predicted(model, X):
    with warnings.catch_warnings(action="ignore"):  # of far rows, gaps and new labels
        return model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)


def worst_fall(model, column):
    """The largest step the wrong way, relative to the prediction, over usual and unusual rows."""
    rows = table(12, seed=1)[0]
    rows.loc[0, "free"], rows.loc[1, "free"], rows.loc[2, "kind"] = np.nan, 40.0, "new"
    swept = rows.loc[rows.index.repeat(len(SWEEP))].assign(**{column: np.tile(SWEEP, len(rows))})
    curves = predicted(model, swept).reshape(len(rows), -1)
    sizes = np.abs(curves).max(axis=1, keepdims=True)
    assert np.median(np.ptp(curves, axis=1) / sizes[:, 0]) > 0.2, "a flat curve proves nothing"
    return np.max(-CONSTRAINTS[column] * np.diff(curves) / sizes)


BY_ADAM = [
    pytest.param(kind, "svi", marks=pytest.mark.slow) for kind in ("positive", "hurdle", "classes")
]


@pytest.mark.parametrize(("kind", "inference"), [(k, "laplace") for k in TARGETS] + BY_ADAM)
def test_no_row_moves_the_wrong_way_even_from_a_file(kind, inference, tmp_path):
    X, signal, rng = table()
    model = estimator(kind, inference=inference).fit(X, TARGETS[kind](signal, rng))
    model.save(tmp_path / "model.zip")
    loaded = ps.load(tmp_path / "model.zip")
    assert max(worst_fall(loaded, column) for column in CONSTRAINTS) < 1e-6
    assert loaded.relevance()["selected"][list(CONSTRAINTS)].all()


def test_without_the_constraint_the_same_table_does_move_the_wrong_way():
    X, signal, rng = table()
    model = estimator("gaussian", monotonic_cst=None, inference="laplace")
    assert worst_fall(model.fit(X, noisy(signal, rng)), "rising") > 0.01


@pytest.mark.parametrize("hidden", [None, ()])
def test_a_true_constraint_costs_no_accuracy_and_a_false_one_leaves_the_column_flat(hidden):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (2400, 3))
    mean = X[:, 1] + (X[:, 0] if hidden == () else np.exp(X[:, 0]) + X[:, 2] ** 2)
    y, settings = mean + 0.5 * rng.normal(size=len(X)), {"hidden": hidden, "inference": "laplace"}
    model = estimator("gaussian", monotonic_cst=[1, 1, 0], **settings).fit(X[:400], y[:400])
    assert np.std(model.predict(X[400:]) - mean[400:]) < 0.15
    lower, upper = model.predict_interval(X[400:]).T
    assert 0.86 < np.mean((lower < y[400:]) & (y[400:] < upper)) < 0.94
    shares = model.explain(X[400:500])
    assert np.corrcoef(shares["x1"], X[400:500, 1])[0, 1] > 0.99

    against = estimator("gaussian", monotonic_cst={1: -1}, **settings).fit(X[:400], y[:400])
    np.testing.assert_array_equal(against.predict(X[:9]), against.predict(X[:9] * [1, -1, 1]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": {"kind": 1}}, "'kind' is no quantity"),
        ({"monotonic_cst": {"size": 1}}, "'size', which is no column"),
        ({"monotonic_cst": {"free": 2}}, "gives 2 for 'free'"),
        ({"monotonic_cst": [1, 0]}, "one entry for each of the 4 columns"),
        ({"members": 1}, "one network or a sampler"),
        ({"inference": "mcmc"}, "one network or a sampler"),
        ({"likelihood": "mixture"}, "a mixture"),
    ],
)
def test_what_cannot_be_constrained_is_refused_before_training(settings, message):
    X, signal, _ = table()
    with pytest.raises(ValueError, match=message):
        estimator("gaussian").set_params(**settings).prepare(X, signal)


def test_several_targets_and_three_classes_are_refused():
    X, signal, _ = table()
    with pytest.raises(ValueError, match="several targets"):
        estimator("gaussian").prepare(X, np.c_[signal, signal])
    with pytest.raises(ValueError, match="more than two classes"):
        estimator("classes").prepare(X, X["kind"])


@pytest.mark.slow
def test_the_export_follows_the_offsets_and_prune_refuses_them():
    X, signal, rng = table()
    model = estimator("gaussian", inference="laplace").fit(X, y := noisy(signal, rng))
    means = model.to_arviz(X, y)["posterior"]["mean"].mean(["chain", "draw"])
    assert np.std(means - model.predict(X)) < 0.05 * np.std(y)
    with pytest.raises(ValueError, match="offsets, as monotonic_cst makes"):
        ps.prune(model)
