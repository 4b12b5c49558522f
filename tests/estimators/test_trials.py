from dataclasses import dataclass

import numpy as np
import pytest

from ppl_shrinkage import GaussianLikelihood
from ppl_shrinkage.estimators.calibration import Moments
from ppl_shrinkage.estimators.fit import left_out_summaries
from ppl_shrinkage.estimators.recipe.rows import Rows
from ppl_shrinkage.estimators.recipe.trials import Trials
from ppl_shrinkage.estimators.tasks import task_for
from ppl_shrinkage.tables.features import Features

TASK = task_for(GaussianLikelihood())


@dataclass
class Predictions:
    """Stands in for an ensemble whose members have these means, of shape (members, rows)."""

    means: np.ndarray

    def draws_by_block(self, x):
        for rows in np.array_split(np.arange(len(x)), 2):
            means = self.means[:, None, rows, None]
            yield rows, (means, np.ones_like(means))


def test_each_row_is_summarised_by_its_own_team():
    ensemble = Predictions(np.array([[0.0, 0.0], [2.0, 2.0], [10.0, 10.0]]))
    teams = np.array([[2, 0]]), np.array([[2, 0], [1, 1]])
    alone, pair = (
        Moments(*s) for s in left_out_summaries(ensemble, TASK, np.zeros((2, 1)), *teams)
    )
    assert (alone.mean.tolist(), alone.disagreement.tolist()) == ([[10], [0]], [[0], [0]])
    assert (pair.mean.tolist(), pair.disagreement.tolist()) == ([[6], [1]], [[16], [1]])


@pytest.mark.parametrize(("members", "winner"), [(2, 0.1), (8, 0.03)])
def test_the_choice_suits_the_ensemble_and_ignores_rows_that_a_member_saw(members, winner):
    rng, count = np.random.default_rng(0), 8000
    y, folds = rng.normal(size=count), np.arange(count) % 4
    # The variance of the error that all members share, and of each one's own.
    errors = {0.3: (2.0, 0.0), 0.1: (1.0, 0.0), 0.03: (0.7, 0.8), 0.01: (2.0, 2.0)}

    def train(features, left_out, kl_weights):
        shared, own = np.sqrt([errors[weight] for weight in kl_weights[:, 0]]).T[..., None]
        miss = shared * rng.normal(size=count) + own * rng.normal(size=(len(own), count))
        is_unseen = (folds == left_out[..., None]).any(axis=1)
        return Predictions(y + miss * np.where(is_unseen, 1, 100 * kl_weights))

    rows = Rows(np.zeros((count, 1)), y[:, None], np.ones(count), folds, np.arange(count))
    trial = Trials(train, TASK, rows, 4, members).best(Features.plain(np.arange(1)), None, [0])
    assert trial.kl_weight == winner
    assert np.var(trial.summary[0] - rows.y) == pytest.approx(sum(errors[winner]), rel=0.05)
