import json
from itertools import islice

import jax
import numpy as np
import pytest

import ppl_shrinkage as ps
from benchmarks import speed
from ppl_shrinkage.runtime.randomness import as_key_data
from tests.helpers import initial_params, terms
from tests.marks import slow_except

CASES = {
    f"{case.name} {case.estimator}": case
    for case in speed.cases()
    if case.objective.draws > 1 or case.name == "lenet-5"
}


@pytest.mark.parametrize("name", slow_except(CASES, "ard-add weight-sampling"))
def test_the_hand_written_loop_computes_the_engine_s_loss_and_gradient(name):
    case = CASES[name]
    x, y = (values[:32] for values in case.data())
    guide = ps.EMGuide(case.network, init_std=0.1, point_estimates=case.name == "dropout-tail")

    def ours(params):
        return sum(terms(case.objective, guide, params, x, y, row_weights=np.full(32, 5.0)))

    def by_hand(params):
        return case.hand_loss(params, x, y, as_key_data(0), 5.0)

    params = initial_params(guide, x, y)
    results = [jax.tree.leaves(jax.jit(jax.value_and_grad(f))(params)) for f in (ours, by_hand)]
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.slow
def test_speed_reports_each_case(run, monkeypatch):
    # One case with stock NumPyro, which takes long to compile, on a narrow network.
    monkeypatch.setattr(speed, "WIDTH", 2)
    first = list(islice(speed.cases(), 1))
    monkeypatch.setattr(speed, "cases", lambda: first)
    status, out, _ = run("speed", "--json", "--steps", 5, "--repeats", 1)
    (record,) = json.loads(out)
    assert (status, record["case"], record["draws"]) == (0, "ard-add", 1)
    assert min(record[name] for name in ("ours_us", "hand_us", "stock_us")) > 0

    record |= {"ours_us": 30, "hand_us": 20, "stock_us": None}
    monkeypatch.setattr(speed, "time_case", lambda *_: record)
    assert run("speed")[1].splitlines()[2].split()[3:8] == ["30", "20", "-", "1.50", "-"]
