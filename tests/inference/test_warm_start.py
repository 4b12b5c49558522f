"""`fit_svi(init=...)` from a fit whose layers have other priors."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer.autoguide import AutoNormal

import ppl_shrinkage as ps
from tests.helpers import line

X, Y = line(60)
STILL = {"key": 1, "steps": 1, "optimizer": optax.sgd(0.0)}
POINTS = {"objective": ps.MonteCarloBound()}


def network(prior, hidden=4):
    return ps.Network(hidden=(hidden,), prior=prior)


@pytest.fixture(scope="module")
def dense():
    return ps.fit_svi(network(ps.FixedScale()), X, Y, key=0, steps=1000, **POINTS)


def test_a_sparse_fit_starts_at_the_dense_one_s_weights_and_noise(dense):
    start = ps.fit_svi(
        network(ps.SparseVD()), X, Y, init=dense, objective=ps.ShrinkageELBO(), **STILL
    )
    assert {"hidden0_weight.mean", "output_bias.mean", "noise.mean"} <= dense.params.keys()
    for name, value in dense.params.items():
        np.testing.assert_array_equal(start.params[name], value)
    np.testing.assert_allclose(np.exp(start.params["hidden0_weight.log_std"]), 0.01, rtol=1e-5)


@pytest.mark.slow
def test_the_mean_function_is_kept_into_dropout_and_out_of_it():
    def linear(prior):
        return ps.Network(hidden=(), prior=prior)

    def mean(fit):
        return fit.predict(X[:5], key=0, draws=4000)["mean"].mean(axis=0)

    fit = ps.fit_svi(linear(ps.ARD()), X, Y, key=0, steps=1000)
    halved = linear(ps.Dropout(ps.BernoulliNoise(0.5)))
    dropout = ps.fit_svi(halved, X, Y, init=fit, **POINTS, **STILL)
    back = ps.fit_svi(linear(ps.R2D2()), X, Y, init=dropout, **STILL)
    assert np.ptp(mean(fit)) > 2
    np.testing.assert_allclose(mean(dropout), mean(fit), atol=0.15)
    np.testing.assert_allclose(mean(back), mean(fit), atol=0.02)


def test_other_sites_and_other_kinds_of_fit_are_refused(dense):
    sparse = network(ps.ARD())
    with pytest.raises(ValueError, match=r"'hidden0_bias' is of shape \(4,\) there and .*\(5,\)"):
        ps.fit_svi(network(ps.ARD(), hidden=5), X, Y, key=0, init=dense)
    with pytest.raises(ValueError, match="another model"):
        ps.fit_svi(sparse, X, Y, key=0, init=dense, guide=AutoNormal(sparse))
    for fit in (ps.fit_laplace, ps.fit_mcmc):
        with pytest.raises(ValueError, match="another model"):
            fit(sparse, X, Y, key=0, init=dense)


def test_a_model_with_no_layer_takes_only_its_own_fit():
    def model_with(noise):
        return lambda y: numpyro.sample(
            "y", dist.Normal(numpyro.sample("mean", dist.Normal()), noise), obs=y
        )

    fit = ps.fit_svi(model_with(1.0), Y, **STILL)
    with pytest.raises(ValueError, match="has no layer"):
        ps.fit_svi(model_with(2.0), Y, key=0, init=fit)
