"""`Network` defines the estimators' model, and NumPy's arithmetic must equal it."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.estimators.posterior import fitted_network
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.stored import StoredChains
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.svi.members import ResampledMembers, VariationalMembers
from ppl_shrinkage.model.activations import ACTIVATIONS
from ppl_shrinkage.predict import network as network_module
from ppl_shrinkage.predict.network import FittedNetwork
from tests.handmade import KEY, MEAN_FIELD, random_weights
from tests.marks import slow_except

X = np.random.default_rng(0).normal(size=(11, 3)).astype(np.float32)
NOISY = ps.InputDependentNoise()
NETWORKS = {
    "linear": ps.Network(hidden=()),
    "blocks alone": ps.Network(hidden=(), blocks=2, prior=ps.ARDADD(), activation="elu"),
    "two targets": ps.Network(hidden=(4, 3), likelihood=ps.StudentTLikelihood(NOISY), targets=2),
    "known noise": ps.Network(hidden=(4,), likelihood=ps.GaussianLikelihood(ps.FixedNoise(0.3))),
    "own activation": ps.Network(hidden=(4,), activation=lambda h: h.at[:, 0].multiply(2)),
    "counts": ps.Network(hidden=(4,), likelihood=ps.NegativeBinomialLikelihood(NOISY, 4.0, 8.0)),
    "censored": ps.Network(hidden=(4,), likelihood=ps.CensoredLikelihood(), activation="silu"),
    "mixture": ps.Network(hidden=(4,), likelihood=ps.MixtureLikelihood(), activation="tanh"),
    "classes": ps.Network(hidden=(4,), likelihood=ps.CategoricalLikelihood(3), activation="gelu"),
} | {
    f"{type(noise).__name__} on {structure.__name__}": ps.Network(
        hidden=(4,), blocks=1, prior=ps.Dropout(noise, structure=structure)
    )
    for noise, structure in [
        (ps.BernoulliNoise(0.3, rescale=True), ps.ARDADD),
        (ps.GaussianNoise(0.5), ps.WeightARD),
        (ps.RayleighNoise(), ps.ADD),
        (ps.InverseNakagamiNoise(), ps.ARD),
    ]
}


def posterior(network, source, params):
    y = np.zeros((len(X), network.targets), np.float32)
    return ps.Posterior(network, source, params, Inputs((X, y)), Record({}, 0.0, len(X)))


def assert_same_draws(fit, each=3):
    wanted = fit.predict(X, key=KEY, draws=fit.in_turn(each * fit.members, KEY))
    parameters = fitted_network(fit, KEY, each).parameters(X)
    assert parameters
    for name, values in parameters.items():
        in_turns = np.concatenate(values.swapaxes(0, 1)).reshape(wanted[name].shape)
        np.testing.assert_allclose(in_turns, wanted[name], rtol=2e-4, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    "name", slow_except(NETWORKS, "linear", "two targets", "classes", "BernoulliNoise on ARDADD")
)
def test_each_draw_is_the_numpyro_program_s(name):
    network = NETWORKS[name]
    params = random_weights(network, 3).params
    assert_same_draws(posterior(network, VariationalMembers(MEAN_FIELD), params))


def test_so_are_the_draws_that_importance_weights_chose():
    source = ResampledMembers(MEAN_FIELD, 5, np.arange(40, 48, dtype=np.int32).reshape(2, 4))
    network = NETWORKS["linear"]
    assert_same_draws(posterior(network, source, random_weights(network, 3).params), each=6)


@pytest.mark.parametrize(
    "prior",
    [
        ps.ARDADD(),
        ps.Horseshoe(0.5, 2.0),
        ps.ARD(ps.InverseGamma(), parametrization=ps.Hierarchical()),
    ],
)
def test_so_are_a_sampler_s(prior):
    network, rng = ps.Network(hidden=(4,), blocks=1, prior=prior), np.random.default_rng(0)
    sites = posterior(network, StoredChains("NUTS", None), {}).structure.given.latent_sites
    params = {
        name: rng.uniform(0.2, 1, (2, 5, *shape)).astype("f4") for name, shape in sites.items()
    }
    weights = [0.8, 0.2] if isinstance(prior, ps.ARDADD) else None
    assert_same_draws(posterior(network, StoredChains("NUTS", None, weights), params), each=12)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_is_jax_s(name):
    x = np.r_[np.linspace(-30, 30, 601), -1e6, 1e6].astype(np.float32)
    np.testing.assert_allclose(ACTIVATIONS[name](x), getattr(jax.nn, name)(x), rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("propagates", [False, True])
@pytest.mark.parametrize("hidden", [(7,), (300, 200)])
def test_a_row_has_the_same_bits_in_any_company(propagates, hidden):
    network = ps.Network(hidden=hidden, blocks=1, activation="gelu")
    fitted = FittedNetwork(network, random_weights(network, 3), 3, KEY, 2, propagates)
    crowd = np.tile(X, (70, 1))
    together = fitted.parameters(crowd)["mean"]
    for row in (0, 5, 63, 64, len(crowd) - 1):
        assert np.array_equal(fitted.parameters(crowd[[row]])["mean"], together[:, :, [row]])


def test_draws_that_are_too_many_to_keep_are_made_again_the_same(monkeypatch):
    network = NETWORKS["two targets"]
    fitted = FittedNetwork(network, random_weights(network, 3), 3, KEY, 40)
    kept = fitted.parameters(X)
    monkeypatch.setattr(network_module, "_MOST_WEIGHTS_KEPT", 0)
    np.testing.assert_equal(replace(fitted).parameters(X), kept)
