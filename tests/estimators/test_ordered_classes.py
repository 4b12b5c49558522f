"""Classes that have an order, and how unsure the classifier says it is."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import ppl_shrinkage as ps

ORDER = ["none", "low", "mid", "high", "all"]


def ratings(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 6))
    ranks = np.digitize(rng.logistic(X @ [1.5, -1, 0.7, 0.5, 0, 0]), [-2.5, -0.5, 0.5, 2.0])
    return X, np.array(ORDER)[ranks]


def classifier(**settings):
    return ps.ShrinkageClassifier(random_state=0, **settings)


def test_constant_gaps_give_the_ordered_logistic_under_any_order_of_the_labels():
    cutpoints, order, f = np.array([-1.0, 0.2, 3.0]), [2, 0, 3, 1], np.linspace(-9, 9, 7)
    outputs = np.pad(1.5 * f[:, None], [(0, 0), (0, 3)])
    logs = ps.OrdinalLikelihood(4, order, cutpoints, 0.5).parameters(outputs, 1, {})["logits"]
    wanted = dist.OrderedLogistic(f, cutpoints).probs
    np.testing.assert_allclose(np.exp(logs[:, order]), wanted, atol=1e-5)


def test_any_outputs_give_finite_log_probabilities_that_add_up():
    outputs = np.random.default_rng(0).normal(size=(200, 5)) * np.logspace(-1, 3, 200)[:, None]
    logs = ps.OrdinalLikelihood(5).parameters(outputs, 1, {})["logits"]
    assert np.isfinite(logs).all()
    np.testing.assert_allclose(special.logsumexp(logs, axis=1), 0, atol=1e-9)


@pytest.mark.parametrize("inference", ["laplace", pytest.param("svi", marks=pytest.mark.slow)])
def test_an_order_predicts_better_from_few_rows_and_the_classes_stay_sorted(inference, tmp_path):
    (X, y), new = ratings(150, 0), ratings(3000, 1)
    settings = {"steps": 250} if inference == "svi" else {"inference": inference}
    plain = classifier(**settings).fit(X, y)
    classifier(**settings, order=ORDER).fit(X, y).save(tmp_path / "model.zip")
    ordered = ps.load(tmp_path / "model.zip")
    assert isinstance(ordered.likelihood_, ps.OrdinalLikelihood)
    assert ordered.classes_.tolist() == sorted(ORDER)
    gain = ordered.log_predictive_density(*new) - plain.log_predictive_density(*new)
    assert gain.mean() > 0.01
    assert ordered.predict([[2, -2, 2, 2, 0, 0], [-2, 2, -2, -2, 0, 0]]).tolist() == ["all", "none"]


@pytest.mark.slow
def test_an_ordered_categorical_needs_no_argument_and_an_absent_class_is_left_out():
    X, y = ratings(80, 0)
    order = [*ORDER[:2], "absent", *ORDER[2:]]
    given = classifier(order=order).fit(X, y)
    declared = classifier().fit(X, pd.Series(pd.Categorical(y, order, ordered=True)))
    assert given.likelihood_.classes == 5
    np.testing.assert_array_equal(given.predict_proba(X), declared.predict_proba(X))


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (ORDER[1:], "the class 'none', which is not in the order"),
        ([*ORDER, "low"], "each class once"),
        ("low,mid", "each class once"),
    ],
)
def test_a_wrong_order_is_refused_before_training(order, message):
    with pytest.raises(ValueError, match=message):
        classifier(order=order).prepare(*ratings(80, 0))


def test_the_epistemic_entropy_is_large_only_where_there_were_no_rows():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (600, 1))
    model = classifier().fit(X, rng.logistic(2 * X[:, 0]) > 0)
    with pytest.warns(UserWarning, match="far outside"):
        entropies = model.predict_uncertainty(new := [[0.0], [1.5], [30.0]])
        probabilities = model.predict_proba(new)
    epistemic, aleatoric, total = entropies.to_numpy().T
    np.testing.assert_allclose(total, stats.entropy(probabilities, axis=1))
    np.testing.assert_allclose(epistemic + aleatoric, total)
    np.testing.assert_allclose(aleatoric[:2], stats.bernoulli(special.expit([0, 3])).entropy(), 0.3)
    assert 0 < epistemic[0] < 0.03 < 0.2 < epistemic[2]
