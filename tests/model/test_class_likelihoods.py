import numpy as np
import pytest
from scipy import special, stats

import ppl_shrinkage as ps

LOGITS = np.array([[0.5, -1.0, 2.0], [-30.0, 0.0, 1.0]], np.float32)


def test_densities_match_scipy_and_other_labels_get_none():
    categorical = ps.CategoricalLikelihood(3).predictive(LOGITS, 1)
    expected = special.log_softmax(LOGITS, axis=1)[[0, 1], [2, 0]]
    np.testing.assert_allclose(categorical.log_prob(np.array([2, 0])), expected, rtol=1e-5)
    assert np.isneginf(categorical.log_prob(np.array([-1, 3]))).all()

    bernoulli = ps.BernoulliLikelihood().predictive(LOGITS[:, :1], 1)
    expected = stats.bernoulli(special.expit(LOGITS[:, 0].astype(float))).logpmf([0, 1])
    np.testing.assert_allclose(bernoulli.log_prob(np.array([0, 1])), expected, rtol=1e-5)
    assert np.isneginf(bernoulli.log_prob(np.array([-1, 2]))).all()


def test_dummies_as_targets_are_refused():
    with pytest.raises(ValueError, match="class numbers"):
        ps.Network(likelihood=ps.CategoricalLikelihood(3), targets=3)
