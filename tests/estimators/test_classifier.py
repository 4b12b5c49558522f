import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.model_selection import cross_val_score

import ppl_shrinkage as ps
from tests.helpers import classifier, line


def coin_flips(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    chance = special.expit(2 * x[:, 0] - 1)
    return x, rng.uniform(size=rows) < chance, chance


X, IS_YES, _ = coin_flips(1000, 0)
X_NEW, NEW_IS_YES, CHANCE = coin_flips(2000, 1)


@pytest.mark.parametrize("labels", [("no", "yes"), (7, 3), (False, True), (1.0, 0.0)])
def test_probabilities_are_the_true_ones_in_the_order_of_classes(labels, tmp_path):
    classifier().fit(X, np.array(labels)[IS_YES * 1]).save(tmp_path / "model")
    model = ps.load(tmp_path / "model")
    assert repr(model.classes_.tolist()) == repr(sorted(labels))
    probability = model.predict_proba(X_NEW)[:, sorted(labels).index(labels[1])]
    assert np.abs(probability - CHANCE).mean() < 0.025
    assert model.predict([[3, 0], [-3, 0]]).tolist() == [labels[1], labels[0]]
    assert model.relevance().selected.tolist() == [True, False]


@pytest.mark.slow
def test_cross_validated_auc_works_on_text_labels():
    labels = pd.Series(np.where(IS_YES, "yes", "no"), dtype="category")
    assert cross_val_score(classifier(), X, labels, cv=2, scoring="roc_auc").min() > 0.8


def test_a_wrong_confidence_is_diagnosed():
    model = classifier().fit(X, IS_YES)
    assert ps.diagnose(model, X_NEW, NEW_IS_YES).ok
    assert "overconfident" in ps.diagnose(model, X_NEW, NEW_IS_YES[::-1]).problems["calibration"]


@pytest.mark.slow
def test_several_classes_with_one_seen_once():
    labels = np.array(["low", "mid", "high"], object)[np.digitize(X[:300, 0], [-0.5, 0.5])]
    labels[0] = "odd"
    model = classifier().fit(X[:300], labels)
    assert model.predict([[-2, 0], [0, 0], [2, 0]]).tolist() == ["low", "mid", "high"]
    np.testing.assert_allclose(model.predict_proba(X_NEW).sum(axis=1), 1)
    with pytest.raises(ValueError, match="'new', which is none of the classes"):
        model.log_predictive_density(X[:1], ["new"])


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["mcmc", "nuts"])
def test_a_sampler_gives_the_true_probabilities_and_saves(tmp_path, inference):
    classifier(inference=inference, hidden=(3,), steps=200).fit(X, IS_YES).save(tmp_path / "model")
    assert np.abs(ps.load(tmp_path / "model").predict_proba(X_NEW)[:, 1] - CHANCE).mean() < 0.025


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 4, "only one class, 'a'"),
        (["a", None, "b", "a"], "missing value .* row 1"),
        ([0.5, 1, 2, 3], "ShrinkageRegressor"),
        (["a", 1, "b", 2], "mixes text"),
        (np.eye(4), "one label a row"),
    ],
)
def test_bad_labels_are_refused_with_the_reason(labels, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X[:4], labels)


@pytest.mark.slow
def test_bins_as_labels_survive_saving(tmp_path):
    x, y = line(100)
    model = classifier().fit(x, bins := pd.qcut(y, 2))
    model.save(tmp_path / "model")
    assert list(ps.load(tmp_path / "model").classes_) == list(bins.categories)
