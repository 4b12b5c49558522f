import hashlib
import json
import os
import signal
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

from ppl_shrinkage.benchmark import uci
from ppl_shrinkage.benchmark.datasets import standard_splits
from ppl_shrinkage.benchmark.harness import results, runner
from ppl_shrinkage.benchmark.harness.catalogue import METHODS
from ppl_shrinkage.benchmark.harness.methods import Budget
from ppl_shrinkage.benchmark.harness.paper import protocol_steps
from ppl_shrinkage.benchmark.harness.runner import SplitRun

pytestmark = pytest.mark.filterwarnings("ignore:.*differs from the standard file")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 6))
TABLE = np.column_stack([X, 50 + 10 * X[:, 0] + RNG.normal(size=100)])
DATASET = uci.Dataset("yacht", X, TABLE[:, -1], "made up")


@pytest.fixture
def benchmark(run):
    np.savetxt("yacht.txt", TABLE)

    def benchmark(options):
        status, out, err = run(
            "benchmark", *f"--dataset yacht --data-dir . --json {options}".split()
        )
        assert status == 0, err
        return json.loads(out)

    return benchmark


def records(folder="benchmark-results"):
    return {p.name: json.loads(p.read_text()) for p in sorted(Path(folder).glob("records/*"))}


def test_scores_are_those_of_the_mixture_in_original_units():
    split = SplitRun(DATASET, "ard", 0, 0, Budget()).split
    centre, unit = split.y.mean(), split.y.std()
    means = split.y_test + np.array([[1.0], [-3.0]])
    scores = split.score((means - centre) / unit, np.array(2 / unit))
    density = np.log(stats.norm(0, 2).pdf([1, 3]).mean())
    assert scores == pytest.approx(
        {"rmse": 1, "log_likelihood": density, "coverage_90": 1, "draw_mae": 2}
    )


def test_the_paper_s_epochs_are_capped_unless_asked():
    split = SplitRun(DATASET, "ard", 0, 0, Budget()).split
    assert protocol_steps(split, Budget()) == 4500 * 3
    large = replace(split, x=np.zeros((927, 8)))
    assert [protocol_steps(large, Budget(step_cap=c)) for c in (40_000, None)] == [40_000, 130_500]


@pytest.mark.parametrize("name", sorted(METHODS))
def test_a_method_declares_the_options_that_change_its_settings(name):
    split, method = SplitRun(DATASET, name, 0, 0, Budget()).split, METHODS[name]
    changes = {"steps": 7, "step_cap": 7, "hyperprior": "half-cauchy:1"}
    usual = method.settings(split, Budget())
    changing = {k for k, v in changes.items() if method.settings(split, Budget(**{k: v})) != usual}
    assert changing == set(method.obeys)


@pytest.mark.parametrize("option", ["--full", "--steps 5"])
def test_an_option_that_changes_nothing_is_named(run, option):
    np.savetxt("yacht.txt", TABLE)
    options = f"--dataset yacht --data-dir . --method gp --splits 1 {option}"
    status, _, err = run("benchmark", *options.split())
    assert status == 0
    assert f"{option.split()[0]} changes only --method" in err


def test_structures_are_compared_on_the_splits_that_both_have():
    def record(method, split, score):
        scores = dict.fromkeys(["rmse", "log_likelihood", "draw_mae"], score)
        return {"dataset": "yacht", "method": method, "split": split, **scores}

    ard = [record("ard", split, score) for split, score in enumerate([10.0, 20.0, 40.0, 99.0])]
    add = [record("add", split, score) for split, score in enumerate([11.0, 22.0, 46.0])]
    (row,) = results.paired_differences([*ard, *reversed(add), record("gp", 0, 1.0)])
    assert (row["difference"], row["splits"]) == ("add − ard", 3)
    assert (row["rmse"], row["rmse_se"]) == pytest.approx((3, stats.sem([1, 2, 6])))


def test_a_rerun_resumes_and_never_mixes_settings(benchmark):
    (row,) = benchmark("--method gp --splits 3 --jobs 1")
    first = records()
    errors = [record["rmse"] for record in first.values()]
    assert (row["rmse"], row["rmse_se"]) == pytest.approx((np.mean(errors), stats.sem(errors)))
    assert {"settings", "seed", "versions", "device"} <= next(iter(first.values())).keys()
    assert (
        f"| yacht | gp | 3 | {row['rmse']:.1f}"[:-1]
        in Path("benchmark-results/results.md").read_text()
    )

    lost, *kept = first
    Path("benchmark-results/records", lost).unlink()
    assert benchmark("--method gp --splits 3 --jobs 1")[0]["rmse"] == row["rmse"]
    assert all(records()[name] == first[name] for name in kept)
    assert benchmark("--method gp --splits 2 --jobs 1 --seed 1")[0]["splits"] == 2
    assert len(records()) == 5


@pytest.mark.parametrize("method", ["ard-add", "dropout-iw"])
@pytest.mark.slow
def test_batched_splits_score_as_they_do_alone(method):
    splits = [SplitRun(DATASET, method, number, 0, Budget()).split for number in range(2)]
    together = METHODS[method].run(splits, Budget(steps=300))
    assert METHODS[method].run(splits[1:], Budget(steps=300))[0] == pytest.approx(
        together[1], rel=0.01
    )
    assert together[0]["rmse"] != pytest.approx(together[1]["rmse"], rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(METHODS))
def test_every_method_learns_a_line(benchmark, method, request):
    if method == "ngboost":
        pytest.importorskip("ngboost", reason="needs the bench extra")
    if method == "numpyro-stock":
        request.getfixturevalue("fully_optimised")
    is_sampler = "nuts" in method or "mcmc" in method
    steps = 60 if is_sampler else 400 if method in ("default", "ngboost") else 3000
    (row,) = benchmark(f"--method {method} --splits 1 --steps {steps}")
    assert row["rmse"] < 3
    assert -5 < row["log_likelihood"] < -1


@pytest.mark.slow
@pytest.mark.usefixtures("fully_optimised")
def test_local_processes_and_a_cluster_that_loses_a_worker_match_a_serial_run(benchmark):
    from distributed import Client, LocalCluster

    options = "--method dropout --splits 6 --steps 300"
    benchmark(f"{options} --jobs 1 --out serial")
    benchmark(f"{options} --jobs 2 --out local")
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        workers, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            deadline = time.monotonic() + 60
            while not killed and time.monotonic() < deadline:
                busy = [address for address, jobs in client.processing().items() if jobs]
                for address in busy[:1]:
                    os.kill(workers[address], signal.SIGKILL)
                    killed.append(address)
                time.sleep(0.05)

        threading.Thread(target=kill_a_busy_worker).start()
        benchmark(f"{options} --scheduler {cluster.scheduler_address} --out cluster")
    assert killed
    serial, local, clustered = (
        {name: record | {"seconds": 0} for name, record in records(folder).items()}
        for folder in ("serial", "local", "cluster")
    )
    assert len(serial) == 6
    assert serial == local == clustered


def test_an_interrupted_run_keeps_what_it_finished(tmp_path, monkeypatch):
    tasks, run_job = [SplitRun(DATASET, "gp", n, 0, Budget()) for n in range(2)], runner.run_job

    def interrupted(job):
        if job[0].number == 1:
            raise KeyboardInterrupt
        return run_job(job)

    monkeypatch.setattr(runner, "run_job", interrupted)
    with pytest.raises(KeyboardInterrupt):
        runner.run_tasks(tasks, tmp_path, 1, None, 1)
    assert [path.name for path in tmp_path.iterdir()] == [tasks[0].file_name()]


def test_a_failed_fit_is_named_and_the_rest_are_kept(tmp_path, monkeypatch):
    tasks, gp = [SplitRun(DATASET, "gp", n, 0, Budget()) for n in range(3)], type(METHODS["gp"])
    scores = iter([1.0, np.nan, 2.0])
    fit = {"log_likelihood": -1.0, "coverage_90": 0.9}
    monkeypatch.setattr(gp, "run", lambda *_: [fit | {"rmse": next(scores)}])
    with pytest.raises(ValueError, match=r"1 of 3 .*\ngp on split 1 of yacht: .* not finite"):
        runner.run_tasks(tasks, tmp_path, 1, None, 1)
    assert {p.name for p in tmp_path.iterdir()} == {task.file_name() for task in tasks[::2]}


def test_records_of_other_code_or_precision_have_other_names(monkeypatch):
    task = SplitRun(DATASET, "default", 0, 0, Budget())
    names = {task.file_name()}
    with jax.enable_x64():
        names.add(task.file_name())
    monkeypatch.setattr(runner, "_code_digest", lambda: "edited")
    assert len(names | {task.file_name()}) == 3


@pytest.mark.slow
def test_the_hyperprior_reaches_the_fit(benchmark):
    options = "--method ard --splits 2 --steps 300 --batch 2 --jobs 1 --hyperprior"
    (tight,), (loose,) = (benchmark(f"{options} inverse-gamma:{p}") for p in ("1e3,1e-3", "3,3"))
    assert tight["rmse"] > 1.5 * loose["rmse"]
    assert len(records()) == 4


def test_the_gaussian_process_refuses_a_large_table():
    large = replace(DATASET, x=np.zeros((3000, 6)), y=np.zeros(3000))
    with pytest.raises(ValueError, match="up to 2,000 rows"):
        runner.plan_tasks([large], ["gp"], 1, 0, Budget())


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "message"), [(0, "has no workers"), (1, "--nthreads 1")])
def test_a_cluster_that_cannot_work_is_refused(tmp_path, monkeypatch, workers, message):
    from distributed import LocalCluster

    monkeypatch.setattr(runner, "_CONNECTION_SECONDS", 3)
    settings = {"n_workers": workers, "threads_per_worker": 2, "dashboard_address": None}
    tasks = [SplitRun(DATASET, "gp", 0, 0, Budget())]
    with (
        LocalCluster(host="127.0.0.1", **settings) as cluster,
        pytest.raises((OSError, ValueError), match=message),
    ):
        runner.run_tasks(tasks, tmp_path, 1, cluster.scheduler_address, 1)


@pytest.mark.parametrize(
    ("rows", "first"), [(506, [431, 115]), (308, [121, 115]), (45_730, [27_343, 33_875])]
)
def test_the_splits_begin_as_the_published_index_files_do(rows, first):
    ((_, test),) = standard_splits(rows, 1)
    assert test[:2].tolist() == first


def test_downloads_are_checked_and_cached_and_offline_says_what_to_do(tmp_path, monkeypatch):
    (served := tmp_path / "yacht/data/data.txt").parent.mkdir(parents=True)
    np.savetxt(served, TABLE)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(uci, "UPSTREAM", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    monkeypatch.delenv(uci.DATA_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(OSError, match="checksum is wrong"):
        uci.load_dataset("yacht", None)

    right = replace(uci.SOURCES["yacht"], sha256=hashlib.sha256(served.read_bytes()).hexdigest())
    monkeypatch.setitem(uci.SOURCES, "yacht", right)
    np.testing.assert_array_equal(uci.load_dataset("yacht", None).x, X)
    server.shutdown()
    server.server_close()
    np.testing.assert_array_equal(uci.load_dataset("yacht", None).x, X)
    with pytest.raises(OSError, match=r"as wine\.txt in a folder.*--data-dir"):
        uci.load_dataset("wine", None)


@pytest.mark.filterwarnings("error")
def test_the_standard_files_have_their_shapes_and_checksums(uci_concrete, monkeypatch):
    monkeypatch.setenv(uci.DATA_VARIABLE, str(uci_concrete.parent))
    tables = {name: uci.load_dataset(name, None) for name in uci.SOURCES}
    assert all(table.sha256 == uci.SOURCES[name].sha256 for name, table in tables.items())
    assert (tables["naval"].x.shape, tables["naval"].y.min()) == ((11_934, 16), 0.95)
