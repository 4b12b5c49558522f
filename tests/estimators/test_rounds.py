from dataclasses import dataclass, replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from ppl_shrinkage import BernoulliLikelihood, GaussianLikelihood
from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe.out_of_fold import scored
from ppl_shrinkage.estimators.recipe.rounds import ROUNDS, best_round
from ppl_shrinkage.estimators.splits import Folds, deal
from ppl_shrinkage.estimators.table_fit import MOST_ROWS_KEPT, Rows, TableFit
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.tables.features import Features

NUMBERS = NumberTarget(["y"], GaussianLikelihood(), None)
PLAIN = Features.plain(np.zeros(2, int))
WITH_RAMPS = Features.plain(np.zeros(4, int))


@dataclass
class Predictions:
    """Stands in for an ensemble whose members have these outputs, of shape (members, rows)."""

    outputs: np.ndarray
    y: np.ndarray
    target: object = NUMBERS
    features: Features = PLAIN

    @property
    def network(self):
        return SimpleNamespace(members=len(self.outputs))

    @property
    def encoder(self):
        return SimpleNamespace(features=self.features)

    def parameters(self, x):
        for rows in np.array_split(np.arange(len(x)), 2):
            outputs = self.outputs[:, None, rows, None]
            numbers = {"mean": outputs, "noise_scale": np.ones_like(outputs)}
            yield rows, numbers if self.target is NUMBERS else {"logits": outputs}


def left_out(predictions):
    positions, y = np.arange(len(predictions.y)), predictions.y[:, None]
    scorers = positions % len(predictions.outputs)
    rows = Rows(np.zeros(y.shape, np.float32), y, np.ones(len(y)), scorers, positions, positions)
    fit, candidate = TableFit(predictions, None), Candidate(predictions.target, y)
    folds = Folds(scorers != np.arange(len(predictions.outputs))[:, None], scorers)
    return scored(fit, SimpleNamespace(rows=rows), candidate, folds, finder=None)


def ensemble(shared, own, members=8, rows=8000):
    """With these variances of the error that all members share, and of each one's own."""
    rng = np.random.default_rng(0)
    y, errors = rng.normal(size=rows), rng.normal(size=(1 + members, rows))
    return Predictions(y + shared**0.5 * errors[0] + own**0.5 * errors[1:], y)


def test_each_row_is_summarised_by_the_member_that_left_it_out():
    outputs = np.arange(9.0).reshape(3, 3)
    summary = left_out(Predictions(outputs, np.zeros(3))).out_of_fold.summary
    assert summary[0].tolist() == [[0], [4], [8]]


def test_an_ensemble_costs_what_its_mean_would_as_one_member():
    members = ensemble(0.7, 0.8)
    mean = Predictions(np.tile(members.outputs.mean(axis=0), (8, 1)), members.y)
    found, wanted = (left_out(p).cost for p in (members, mean))
    assert found == pytest.approx(wanted, abs=0.06)  # One member costs 0.63 more.


def test_so_does_an_ensemble_of_classifiers():
    rng = np.random.default_rng(0)
    target = ClassTarget(["y"], BernoulliLikelihood(), np.arange(2))
    truth = 1.5 * rng.normal(size=40_000)
    y = (rng.uniform(size=len(truth)) < special.expit(truth)).astype(int)
    logits = truth + 0.6 * rng.normal(size=(8, len(y)))
    found, wanted, alone = (
        left_out(Predictions(np.broadcast_to(outputs, logits.shape), y, target)).cost
        for outputs in (logits, logits.mean(axis=0), logits[0])
    )
    assert abs(found - wanted) < 0.25 * (alone - wanted)


def race(errors, members=8, **rival):
    """The trials and the best, given each round's errors by the number of features."""
    made = []

    def train(features, round_):
        number = ROUNDS.index(round_)
        made.append((len(features), number))
        predictions = replace(ensemble(*errors[len(features)][number], members), features=features)
        return left_out(predictions)._replace(round=round_)

    best = best_round(
        train, [each for each in (PLAIN, WITH_RAMPS) if len(each) in errors], ROUNDS, **rival
    )
    return made, (len(best.features), ROUNDS.index(best.round))


@pytest.mark.parametrize(("members", "winner"), [(2, 1), (8, 2)])
def test_the_choice_suits_the_size_of_the_ensemble(members, winner):
    errors = {2: [(2.0, 0.0), (1.0, 0.0), (0.75, 0.8), (2.0, 2.0)]}
    made, best = race(errors, members)
    assert best == (2, winner)
    assert made[-1] == (2, winner + 1)


def test_rounds_that_cannot_catch_up_with_a_rival_stop_early():
    steady = {2: [(1.05**-n, 0.0) for n in range(5)]}
    near, far = (left_out(ensemble(error, 0.0, 8)).cost for error in (0.9, 0.5))
    assert [race(steady, cost_to_beat=cost)[0][-1] for cost in (near, far)] == [(2, 3), (2, 1)]


def test_the_last_round_must_be_earned():
    steady, steep = ([(factor**-n, 0.0) for n in range(5)] for factor in (1.05, 2.0))
    assert [race({2: errors})[1] for errors in (steady, steep)] == [(2, 3), (2, 4)]


@pytest.mark.parametrize(("error_of_plain", "winner"), [(0.9, 2), (1.1, 4)])
def test_the_first_round_chooses_the_features(error_of_plain, winner):
    later = [(0.5, 0.0), (0.6, 0.0)]
    made, best = race({2: [(error_of_plain, 0.0), *later], 4: [(1.0, 0.0), *later]})
    assert (made, best) == ([(2, 0), (4, 0), (winner, 1), (winner, 2)], (winner, 1))


def test_members_of_a_large_table_leave_out_only_the_rows_that_are_scored():
    zeros = np.zeros(100_000)
    seen = (folds := Folds.dealt(zeros, 8, np.random.default_rng(0))).seen
    assert np.array_equal(~seen, folds.scorers == np.arange(8)[:, None])
    assert 0.95 * MOST_ROWS_KEPT < np.sum(~seen) <= MOST_ROWS_KEPT


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40), st.integers(2, 9))
def test_folds_leave_each_row_out_once_and_share_each_class_evenly(labels, count):
    labels = np.array(labels)
    folds = Folds.dealt(labels, count, np.random.default_rng(0))
    seen, unseen = folds.seen, folds.scorers == np.arange(count)[:, None]
    assert (unseen.sum(axis=0) == 1).all()
    assert (seen != unseen).all()
    assert all(np.ptp(unseen[:, labels == label].sum(axis=1)) <= 1 for label in labels)


def test_a_share_of_the_rows_is_unseen_exactly():
    labels = np.arange(100) % 4 == 0
    (held,) = deal(labels, 1, Fraction(8, 25), np.random.default_rng(0))
    assert (held.sum(), held[labels].sum()) == (32, 8)
