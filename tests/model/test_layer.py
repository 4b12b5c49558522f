"""A layer of another shape and map, which equals a dense one, gets the dense one's bound."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.model.layers.layer import Layer
from tests.helpers import initial_params, line, terms

X, Y = line(10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        ps.ARDADD(fan_in=True),
        ps.WeightARD(),
        ps.Dropout(ps.GaussianNoise(0.3), structure=ps.ARDADD),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_the_group_axis_need_not_be_the_first(prior):
    def model_of(layer):
        return lambda x, y: numpyro.sample("y", dist.Normal(layer(x).sum(axis=1)), obs=y)

    dense = ps.EMGuide(model_of(lambda x: ps.dense("a", x, 3, prior=prior)))
    tensor = ps.EMGuide(model_of(Layer("a", (1, 2, 3), 1, prior, lambda x, w: x @ w[0], True)))
    params = initial_params(dense, X, Y)
    stacked = {name: value[None] if "weight" in name else value for name, value in params.items()}
    objective = ps.ShrinkageELBO(estimator=ps.Flipout())
    found = jax.jit(lambda: terms(objective, tensor, stacked, X, Y))()
    np.testing.assert_allclose(
        found, jax.jit(lambda: terms(objective, dense, params, X, Y))(), 1e-5
    )


def test_a_block_s_m_step_counts_each_unit_s_weights_and_the_bias_s():
    layer = Layer("a", (5, 2, 3), 1, ps.ADD(ps.Flat()), jnp.matmul, has_bias=True)
    pooled = layer.pool({"weight": jnp.full((5, 2, 3), 2.0), "bias": jnp.full(3, 13.0)})
    assert layer.prior.m_step(*pooled)["block"] == pytest.approx((30 * 2 + 3 * 13) / 33)
