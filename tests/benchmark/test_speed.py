import jax
import numpy as np
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.timing.speed import cases
from ppl_shrinkage.runtime.randomness import as_key_data
from tests.helpers import initial_params, terms


@pytest.mark.parametrize(
    "case",
    [case for case in cases() if case.objective.draws > 1 or case.name == "lenet-5"],
    ids=lambda case: f"{case.name} {case.estimator}",
)
def test_the_hand_written_loop_computes_the_engine_s_loss_and_gradient(case):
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
