import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import optax
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi import training
from ppl_shrinkage.support import threads
from tests.helpers import line, linear_model, plain_linear_model

X, Y = line(40)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, size=(8, 40))


def train(model=linear_model, weights=WEIGHTS):
    parts = ps.EMGuide(model), ps.ShrinkageELBO(), optax.adam(0.05), Inputs.of((X, Y))
    return training.TrainingLoop(*parts, weights, 8).run(np.array([1, 2], np.uint32), 60)


def test_teams_train_as_one_group_does_and_only_the_caller_traces(monkeypatch):
    tracers, job_counts = set(), set()

    def model(x, y=None):
        tracers.add(threading.current_thread())
        linear_model(x, y)

    def counted(jobs):
        job_counts.add(len(jobs))
        return threads.in_threads(jobs)

    monkeypatch.setattr(training, "in_threads", counted)
    in_teams = train(model)
    assert (tracers, job_counts) == ({threading.current_thread()}, {2})
    monkeypatch.setattr(training, "team_count", lambda members: 1)
    for found, expected in zip(*map(jax.tree.leaves, (in_teams, train())), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_member_that_diverges_in_the_last_team_is_reported():
    with pytest.raises(ps.DivergenceError, match="step 1:"):
        train(weights=np.vstack([WEIGHTS[:7], np.full(40, np.inf)]))


def test_chains_keep_a_precision_that_was_set_for_the_calling_thread_alone():
    with jax.enable_x64():
        fit = ps.fit_nuts(plain_linear_model, X, Y, key=0, warmup=50, draws=20, chains=2)
    assert fit.params["linear_bias"].dtype == np.float64
    assert fit.params["linear_bias"].mean() == pytest.approx(1, abs=0.2)


def test_a_failed_job_tells_the_others_to_stop(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    stop, started, was_told = threading.Event(), threading.Event(), []

    def fail():
        started.wait(10)
        raise KeyError

    def work():
        started.set()
        was_told.append(stop.wait(10))

    with pytest.raises(KeyError):
        threads.in_threads([fail, work], stop)
    assert was_told == [True]


def test_fits_in_a_user_s_threads_are_those_made_one_by_one():
    def fit(seed):
        def model(x, y=None):
            with numpyro.handlers.scope(prefix=str(seed)):
                time.sleep(0.05)  # which would let another thread's sites into this scope
                linear_model(x, y)

        return ps.fit_svi(model, X, Y, key=seed, steps=np.int64(30)).sample(key=0, draws=2)

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(list(pool.map(fit, range(2))), list(map(fit, range(2))))
