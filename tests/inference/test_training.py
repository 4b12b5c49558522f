"""The one trainer, as the estimators and the benchmarks call it."""

import jax
import numpy as np
import optax
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.inference.svi import padding
from ppl_shrinkage.inference.svi.optimizer import Adam
from ppl_shrinkage.inference.svi.training import train
from ppl_shrinkage.runtime.compilation import Compiled
from tests.helpers import exact_posterior, line, plain_linear_model

X, Y = line(40)
KEY = np.array([1, 2], np.uint32)
FOLDS = (np.arange(40) % 2 == np.arange(2)[:, None]).astype(float)
NETWORK = ps.Network(hidden=(4,), likelihood=ps.GaussianLikelihood(ps.InputDependentNoise()))


def ensemble(x=X, **options):
    options = {"steps": 30, "beta_nll": True, "pads_columns": True, **options}
    fixed = {"objective": ps.ShrinkageELBO(), "weights": FOLDS, "batch_size": 8}
    return train(NETWORK, Inputs((x, Y)), key_data=KEY, **fixed, **options)


def test_a_new_rate_kl_weight_or_width_traces_nothing(monkeypatch):
    first = ensemble()
    monkeypatch.setattr(Compiled, "_compile", lambda *_: pytest.fail("It traced again."))
    second = ensemble(np.hstack([X, X]), learning_rate=0.002, kl_weight=0.25, steps=40)
    assert first.params["hidden0_weight.mean"].shape == (2, 2, 4)
    assert second.params["hidden0_weight.mean"].shape == (2, 4, 4)
    assert second.inputs.rows[0].shape == (40, 4) and second.model is NETWORK
    assert (second.record.kl_weight, second.record.departure) == (0.25, Departure.ENSEMBLE)
    assert set(second.history["kl_weight"]) == {0.25}


@pytest.mark.slow
def test_beta_nll_changes_the_training():
    plain, weighted = (ensemble(beta_nll=flag).history["fit"] for flag in (False, True))
    assert not np.allclose(plain, weighted, rtol=1e-3)


def test_each_member_fits_its_rows_at_the_kl_weight():
    options = {"objective": ps.ShrinkageELBO(4), "weights": FOLDS, "kl_weight": 20.0}
    fit = train(plain_linear_model, Inputs((X, Y)), key_data=KEY, steps=3000, **options)
    for member, rows in enumerate(FOLDS > 0):
        design = np.column_stack([X[rows], np.ones(20)])
        exact = np.linalg.solve(
            20 * np.eye(3) + design.T @ design / 0.25, design.T @ Y[rows] / 0.25
        )
        means = [fit.params[f"linear_{part}.mean"][member].ravel() for part in ("weight", "bias")]
        np.testing.assert_allclose(np.concatenate(means), exact, atol=0.04)
        assert abs(exact[0] - exact_posterior(X[rows], Y[rows])[0][0]) > 0.2


def test_the_run_time_rate_is_adam_s_learning_rate():
    def params(**options):
        options |= {"key_data": KEY, "steps": 20, "objective": ps.ShrinkageELBO(), "batch_size": 8}
        return train(plain_linear_model, Inputs((X, Y)), **options).params

    ours = params(optimizer=Adam(plain=True, flat=True), learning_rate=0.03)
    close = jax.tree.map(np.allclose, ours, params(optimizer=optax.adam(0.03)))
    assert all(close.values())


def test_features_are_held_once_with_their_padding():
    narrow, wide = padding.with_columns(NETWORK, Inputs((X, Y)), 2, lambda x: x[:, :1] * 2, True)
    assert wide.rows[0].shape == (40, 32) and not wide.rows[0][:, 1:].any()
    np.testing.assert_array_equal(narrow.rows[0], X[:, :1] * 2)
    assert np.shares_memory(narrow.rows[0], wide.rows[0])
