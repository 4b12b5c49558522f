import multiprocessing
import os
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial

import jax
import joblib
import numpy as np
import numpyro
import optax
import pytest
from tqdm.auto import tqdm

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi import loop
from ppl_shrinkage.runtime import parallel
from ppl_shrinkage.runtime.progress import progress_bar
from ppl_shrinkage.runtime.randomness import as_key_data
from tests.helpers import line, linear_model, plain_linear_model
from tests.marks import slow_except

X, Y = line(40)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, size=(8, 40))


def train(model=linear_model, weights=WEIGHTS):
    parts = ps.EMGuide(model), ps.ShrinkageELBO(), optax.adam(0.05), Inputs.of((X, Y))
    return loop.TrainingLoop(*parts, weights, 8).run(np.array([1, 2], np.uint32), 60)


@pytest.mark.parametrize(("n_jobs", "teams"), [(None, 2), (1, 2), (5, 4), (64, 8)])
def test_teams_train_as_one_group_does_and_only_the_caller_traces(monkeypatch, n_jobs, teams):
    tracers, job_counts = set(), set()

    def model(x, y=None):
        tracers.add(threading.current_thread())
        linear_model(x, y)

    def counted(jobs, bar):
        job_counts.add(len(jobs))
        return parallel.side_by_side(jobs, bar)

    monkeypatch.setattr(loop, "side_by_side", counted)
    with joblib.parallel_config(n_jobs=n_jobs):
        in_teams = train(model)
    assert (tracers, job_counts) == ({threading.current_thread()}, {teams})
    monkeypatch.setattr(loop, "team_count", lambda members: 1)
    for found, expected in zip(*map(jax.tree.leaves, (in_teams, train())), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_member_that_diverges_in_the_last_team_is_reported():
    with pytest.raises(ps.DivergenceError, match="step 1:"):
        train(weights=np.vstack([WEIGHTS[:7], np.full(40, np.inf)]))


@pytest.mark.slow
def test_chains_keep_a_precision_that_was_set_for_the_calling_thread_alone():
    with jax.enable_x64():
        fit = ps.fit_nuts(plain_linear_model, X, Y, key=0, warmup=50, draws=20, chains=2)
    assert fit.params["linear_bias"].dtype == np.float64
    assert fit.params["linear_bias"].mean() == pytest.approx(1, abs=0.2)


def test_a_failed_job_stops_the_others_and_waits_for_them():
    started, endings = threading.Event(), []

    def work(report):
        started.set()
        try:
            for _ in range(50):
                time.sleep(0.2)
                report(1)
        except CancelledError:
            endings.append("gave up")

    def fail(report):
        started.wait(10)
        raise KeyError

    with joblib.parallel_config(n_jobs=2), pytest.raises(KeyError):
        parallel.side_by_side([work, fail], progress_bar(1, "", "", False))
    assert endings == ["gave up"]


@pytest.mark.parametrize("inference", slow_except(["svi", "mcmc"], "svi"))
def test_n_jobs_sets_the_threads_that_work_but_not_the_result(monkeypatch, inference):
    update, working = tqdm.update, []

    def watched(bar, done=1):
        working[-1].add(threading.current_thread())
        time.sleep(0.02)  # or one thread might take every job
        update(bar, done)

    def predictions(n_jobs):
        working.append(set())
        settings = {"objective": ps.ShrinkageELBO(), "screen": False} if inference == "svi" else {}
        estimator = ps.ShrinkageRegressor(
            inference=inference, hidden=(), steps=200, random_state=0, n_jobs=n_jobs, **settings
        )
        return estimator.fit(X, Y).predict(X)

    monkeypatch.setattr(tqdm, "update", watched)
    np.testing.assert_array_equal(predictions(1), predictions(2))
    assert working[0] == {threading.current_thread()} and len(working[1] - working[0]) == 2


def test_a_backend_that_forks_is_refused():
    with (
        joblib.parallel_config(backend="multiprocessing"),
        pytest.raises(ValueError, match=r'"multiprocessing" backend forks.*"loky"'),
    ):
        parallel.side_by_side([print, print], progress_bar(1, "", "", False))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_in_a_fork_of_a_process_that_has_used_jax_is_refused():
    as_key_data(0)
    estimator = ps.ShrinkageRegressor(hidden=(2,), steps=10)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for fit in (estimator.fit, partial(ps.fit_mcmc, linear_model, key=0)):
            with pytest.raises(RuntimeError, match=r"forked.*loky"):
                pool.apply_async(fit, (X, Y)).get(timeout=120)


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_n_jobs_that_counts_no_workers_is_refused(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be a number of workers"):
        ps.ShrinkageRegressor(n_jobs=n_jobs).fit(X, Y)


@pytest.mark.slow
@pytest.mark.usefixtures("fully_optimised")
def test_a_cluster_fits_members_and_chains_as_threads_do(monkeypatch):
    from distributed import Client, LocalCluster

    def fits():
        estimator = ps.ShrinkageRegressor(hidden=(4,), steps=100, random_state=0, n_jobs=2)
        with jax.enable_x64():
            chains = ps.fit_mcmc(linear_model, X, Y, key=0, warmup=10, draws=10)
        return estimator.fit(X, Y).predict_interval(X), chains.params

    lock = threading.Lock()
    monkeypatch.delenv(preallocate := "XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            clustered = fits()
            with pytest.raises(ps.DivergenceError, match="step 1:"):
                train(weights=np.vstack([WEIGHTS[:7], np.full(40, np.inf)]))
            with pytest.raises(TypeError, match="cannot pickle"):
                train(lambda x, y=None: lock and linear_model(x, y))
        # Only a job's arrival sets it, so both workers had one.
        assert list(client.run(os.getenv, preallocate).values()) == ["false", "false"]
    np.testing.assert_equal(clustered, fits())


@pytest.mark.slow
def test_fits_in_a_user_s_threads_are_those_made_one_by_one():
    def fit(seed):
        def model(x, y=None):
            with numpyro.handlers.scope(prefix=str(seed)):
                time.sleep(0.05)  # which would let another thread's sites into this scope
                linear_model(x, y)

        return ps.fit_svi(model, X, Y, key=seed, steps=np.int64(30)).sample(key=0, draws=2)

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(list(pool.map(fit, range(2))), list(map(fit, range(2))))
