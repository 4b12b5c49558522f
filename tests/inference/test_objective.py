import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import Trace_ELBO
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.svi.output_estimators import LayerCall
from ppl_shrinkage.model.factors import Gaussian
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from tests.helpers import initial_params, line, terms
from tests.marks import slow_except

ESTIMATORS = [ps.WeightSampling(), ps.LocalReparametrization(), ps.Flipout()]
KNOWN_NOISE = ps.GaussianLikelihood(ps.FixedNoise(1.0))
X, Y = line(100)
SMALL = ps.EMGuide(ps.Network(hidden=(4,), blocks=1, prior=ps.ARDADD()), init_std=0.3)


@pytest.fixture(scope="module")
def params():
    return initial_params(SMALL, X, Y)


def test_the_kl_matches_the_oracle(oracle, precision):
    for case in oracle["gaussian_kl"]:
        factor = Gaussian(jnp.array([case["mu"]]), jnp.log(jnp.array([case["sigma"]])))
        found = factor.kl(case["prior_variance"])
        assert float(found) == pytest.approx(case["kl"], rel=precision)


def test_the_kl_is_summed_over_weights():
    def kl(width):
        def model():
            ps.dense("a", X, width, prior=ps.FixedScale(2.0), bias=False)

        shape = (2, width)
        params = {"a_weight.mean": np.full(shape, 0.3), "a_weight.log_std": np.full(shape, -1.0)}
        return terms(ps.ShrinkageELBO(), ps.EMGuide(model), params).kl

    per_weight = stats.norm(0.3, np.exp(-1)).expect(lambda w: -stats.norm.logpdf(w, 0, 2))
    per_weight -= stats.norm(0.3, np.exp(-1)).entropy()
    np.testing.assert_allclose([kl(2), kl(4)], [4 * per_weight, 8 * per_weight], rtol=1e-5)


@pytest.mark.parametrize(
    "hyperprior", [ps.InverseGamma(), ps.HalfCauchy(), ps.LogUniform()], ids=str
)
@pytest.mark.parametrize("structure", slow_except([ps.ARD, ps.ADD, ps.ARDADD], ps.ARDADD))
def test_the_bound_is_numpyro_s_and_the_same_in_both_parametrizations(structure, hyperprior):
    def guide_for(form):
        with warnings.catch_warnings(action="ignore"):
            prior = structure(hyperprior, parametrization=form, base_std=0.7)

        def model(x, y):
            hidden = x + jax.nn.relu(ps.dense("block", x, 2, prior=prior))
            numpyro.sample("y", dist.Normal(hidden.sum(axis=1), 3.0), obs=y)

        return ps.EMGuide(model)

    rng = np.random.default_rng(0)
    shapes = {"block_weight": (2, 2), "block_bias": (2,)}
    params = {f"{name}.mean": rng.normal(size=shape) for name, shape in shapes.items()}
    params |= {f"{name}.log_std": rng.normal(-1.5, 0.3, shape) for name, shape in shapes.items()}
    guides = [guide_for(form) for form in (ps.Hierarchical(), ps.Expanded())]

    @jax.jit
    def losses(params):
        return [
            objective.loss(jax.random.key(0), params, guide.model, guide, X[:5], Y[:5])
            for objective in (ps.ShrinkageELBO(40_000), Trace_ELBO(40_000))
            for guide in guides
        ]

    centred, expanded, *sampled = map(float, losses(params))
    assert centred == pytest.approx(expanded, rel=1e-6)
    np.testing.assert_allclose(sampled, centred, atol=0.04)


@pytest.mark.parametrize("structure", [ps.ARD, ps.ADD, ps.ARDADD])
def test_the_guide_s_scales_maximise_the_model_s_own_density(structure):
    prior = structure(ps.HalfCauchy(0.5), parametrization=ps.Hierarchical(), base_std=0.3)
    guide = ps.EMGuide(lambda: ps.dense("a", X, 3, prior=prior), init_std=1e-6)
    params = initial_params(guide)

    @jax.jit
    def slopes():
        values = numpyro.handlers.substitute(numpyro.handlers.seed(guide, 0), params)()

        def density(log_scales):
            moved = {name: values[name] * jnp.exp(shift) for name, shift in log_scales.items()}
            return numpyro.infer.util.log_density(guide.model, (), {}, values | moved)[0]

        return jax.grad(density)({k: 0 * v for k, v in values.items() if k.endswith("_std")})

    found = slopes()
    assert len(found) == len(prior.scale_priors())
    for slope in found.values():
        np.testing.assert_allclose(slope, 0, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [10, 32, 100])
def test_batch_losses_average_to_the_full_loss(params, batch_size):
    @jax.jit
    def loss(x, y):
        weights = jnp.full(len(x), len(X) / len(x))
        return sum(terms(ps.ShrinkageELBO(), SMALL, params, x, y, row_weights=weights))

    batches = [slice(start, start + batch_size) for start in range(0, 100, batch_size)]
    mean = sum(len(X[rows]) * loss(X[rows], Y[rows]) for rows in batches) / 100
    full = jax.jit(lambda: sum(terms(ps.ShrinkageELBO(), SMALL, params, X, Y)))()
    assert mean == pytest.approx(float(full), rel=1e-5)


def test_the_kl_weight_multiplies_only_the_kl(params):
    @jax.jit
    def both():
        tempered = ps.ShrinkageELBO(kl_weight=0.25)
        loss = tempered.loss(jax.random.key(0), params, SMALL.model, SMALL, X, Y)
        return loss, terms(ps.ShrinkageELBO(), SMALL, params, X, Y)

    loss, (fit, kl) = both()
    assert loss == pytest.approx(float(fit + 0.25 * kl), rel=1e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_layer_outputs_have_the_exact_mean_and_variance(estimator):
    rng = np.random.default_rng(0)
    weight = Gaussian(rng.normal(size=(2, 3)), rng.normal(-1, 0.3, (2, 3)))
    bias = Gaussian(rng.normal(size=3), rng.normal(-1, 0.3, 3))
    x = X[[0, 0, 1]]

    def draw(index):
        layer = Layer("a", (2, 3), 0, ps.ARD(), jnp.matmul, has_bias=True)
        call = LayerCall(layer, x, {"weight": weight, "bias": bias})
        return estimator.draw(call, RandomStream(as_key_data(0), index))

    outputs = np.asarray(jax.jit(jax.vmap(draw))(jnp.arange(100_000)))
    variance = x**2 @ np.exp(2 * weight.log_std) + np.exp(2 * bias.log_std)
    np.testing.assert_allclose(outputs.mean(axis=0), x @ weight.mean + bias.mean, atol=0.01)
    np.testing.assert_allclose(outputs.var(axis=0), variance, rtol=0.02)
    between_equal_rows = np.corrcoef(outputs[:, 0, 0], outputs[:, 1, 0])[0, 1]
    assert between_equal_rows == pytest.approx(float(estimator == ps.WeightSampling()), abs=0.02)


@pytest.mark.slow
def test_estimators_agree_in_mean_and_the_per_row_ones_lower_the_gradient_variance():
    guide = ps.EMGuide(ps.Network(hidden=(4,), likelihood=KNOWN_NOISE), init_std=0.3)
    params, count = initial_params(guide, X, Y), 4000

    def gradients(estimator):
        def one(key):
            objective = ps.ShrinkageELBO(estimator=estimator)
            gradient = jax.grad(objective.loss, 1)(key, params, guide.model, guide, X, Y)
            return jnp.concatenate([value.ravel() for value in gradient.values()])

        return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))

    shared, *per_row = map(gradients, ESTIMATORS)
    for other in per_row:
        error = np.sqrt((shared.var(axis=0) + other.var(axis=0)) / count)
        assert np.all(np.abs(shared.mean(axis=0) - other.mean(axis=0)) < 4.5 * error)
        assert other.var(axis=0).sum() < 0.25 * shared.var(axis=0).sum()


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_zero_rows_zero_means_and_dead_units_keep_gradients_finite(estimator):
    def model(x, y):
        hidden = jax.nn.relu(ps.dense("a", x, 2, prior=ps.ARDADD()))
        mean = ps.dense("b", hidden, 1, prior=ps.ARD(ps.LogUniform()), bias=False)
        numpyro.sample("y", dist.Normal(mean[:, 0], 1.0), obs=y)

    guide, x = ps.EMGuide(model), np.zeros((3, 2))
    params = {name: np.zeros_like(v) for name, v in initial_params(guide, x, Y[:3]).items()}
    params["a_bias.mean"] -= 50
    params["b_weight.log_std"] -= 60
    loss = jax.value_and_grad(ps.ShrinkageELBO(estimator=estimator).loss, 1)
    result = jax.jit(lambda p: loss(jax.random.key(0), p, model, guide, x, Y[:3]))(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


def test_inputs_with_more_axes_share_weights_within_an_observation():
    factors = {"weight": Gaussian(np.zeros((2, 3)), np.zeros((2, 3)))}
    x, stream = np.ones((4, 5, 2)), RandomStream(as_key_data(0))
    layer = Layer("a", factors["weight"].mean.shape, 0, ps.ARD(), jnp.matmul, has_bias=False)
    outputs = np.asarray(ps.Flipout().draw(LayerCall(layer, x, factors), stream))
    assert np.ptp(outputs, axis=1).max() == 0 < np.ptp(outputs, axis=0).max()
    afresh = ps.LocalReparametrization().draw(LayerCall(layer, x, factors), stream)
    assert np.ptp(afresh, axis=1).min() > 0  # Which is why such a fit is labelled.
