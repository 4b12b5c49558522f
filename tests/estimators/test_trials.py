from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl_shrinkage import GaussianLikelihood
from ppl_shrinkage.estimators.recipe.folds import DealtSplit, Folds, left_out_summaries
from ppl_shrinkage.estimators.recipe.trials import Trials
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.numbers import NumberTarget
from ppl_shrinkage.estimators.targets.student_t import Moments
from ppl_shrinkage.tables.features import Features

TARGET = NumberTarget(["y"], GaussianLikelihood(), None)


@dataclass
class Predictions:
    """Stands in for an ensemble whose members have these means, of shape (members, rows)."""

    means: np.ndarray
    target = TARGET

    def draws_by_block(self, x):
        for rows in np.array_split(np.arange(len(x)), 2):
            means = self.means[:, None, rows, None]
            yield rows, (means, np.ones_like(means))


def test_each_row_is_summarised_by_its_own_team():
    ensemble = Predictions(np.array([[0.0, 0.0], [2.0, 2.0], [10.0, 10.0]]))
    teams = np.array([[2, 0]]), np.array([[2, 0], [1, 1]])
    alone, pair = (Moments(*s) for s in left_out_summaries(ensemble, np.zeros((2, 1)), *teams))
    assert (alone.mean.tolist(), alone.disagreement.tolist()) == ([[10], [0]], [[0], [0]])
    assert (pair.mean.tolist(), pair.disagreement.tolist()) == ([[6], [1]], [[16], [1]])


@pytest.mark.parametrize(("members", "winner"), [(2, 0.1), (8, 0.03)])
def test_the_choice_suits_the_ensemble_and_ignores_rows_that_a_member_saw(members, winner):
    rng, count = np.random.default_rng(0), 8000
    y, folds = rng.normal(size=count), np.arange(count) % 4
    # The variance of the error that all members share, and of each one's own.
    errors = {0.3: (2.0, 0.0), 0.1: (1.0, 0.0), 0.03: (0.7, 0.8), 0.01: (2.0, 2.0)}

    def train(features, seen, kl_weights):
        shared, own = np.sqrt([errors[weight] for weight in kl_weights[:, 0]]).T[..., None]
        miss = shared * rng.normal(size=count) + own * rng.normal(size=(len(own), count))
        return Predictions(y + miss * np.where(seen, 100 * kl_weights, 1))

    rows = Rows(np.zeros((count, 1)), y[:, None], np.ones(count), folds, np.arange(count))
    trial = Trials(train, rows, folds != np.arange(4)[:, None], members).best(
        Features.plain(np.arange(1)), None, [0]
    )
    assert trial.kl_weight == winner
    assert np.var(trial.summary[0] - rows.y) == pytest.approx(sum(errors[winner]), rel=0.05)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40), st.integers(2, 9))
def test_folds_leave_each_row_out_once_and_share_each_class_evenly(labels, count):
    labels = np.array(labels)
    seen, left_out = Folds.of(DealtSplit(count, np.random.default_rng(0)), labels, labels)
    assert (left_out.sum(axis=0) == 1).all()
    assert (seen != left_out).all()
    assert all(np.ptp(left_out[:, labels == label].sum(axis=1)) <= 1 for label in labels)


def test_a_share_of_the_rows_is_left_out_exactly():
    labels = np.arange(100) % 4 == 0
    (held,) = Folds.of(DealtSplit(1, np.random.default_rng(0), Fraction(8, 25)), labels, labels)[1]
    assert (held.sum(), held[labels].sum()) == (32, 8)
