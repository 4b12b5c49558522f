"""EMGuide under stock NumPyro, and with a user's own sites and handlers."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.reparam import LocScaleReparam

import ppl_shrinkage as ps
from tests.helpers import initial_params, line, linear_model, terms

X, Y = line(200)
KEY = jax.random.key(0)
ADAM = optax.adam(optax.cosine_decay_schedule(0.05, 1500))


def run_stock_svi(model, guide, loss):
    return SVI(model, guide, ADAM, loss).run(KEY, 1500, X, Y, progress_bar=False).params


@pytest.mark.parametrize("loss", [ps.ShrinkageELBO(), Trace_ELBO()], ids=lambda o: type(o).__name__)
def test_stock_svi_and_predictive_drive_the_guide(loss):
    guide = ps.EMGuide(linear_model)
    params = run_stock_svi(linear_model, guide, loss)
    np.testing.assert_allclose(params["linear_weight.mean"], [[2], [0]], atol=0.05)
    predictive = Predictive(linear_model, guide=guide, params=params, num_samples=400)
    residuals = predictive(KEY, X[:50])["y"] - (2 * X[:50, 0] + 1)
    assert residuals.std() == pytest.approx(0.3, abs=0.04)


def test_plate_subsampling_under_stock_svi_keeps_the_full_data_s_certainty():
    def model(x, y):
        rows = numpyro.plate("rows", len(x), subsample_size=20)
        with rows as batch:
            x, y = jnp.asarray(x)[batch], jnp.asarray(y)[batch]
        mean = ps.dense("linear", x, 1, prior=ps.FixedScale())[:, 0]
        with rows:
            numpyro.sample("y", dist.Normal(mean, 0.3), obs=y)

    objective = ps.ShrinkageELBO(estimator=ps.LocalReparametrization())
    params = run_stock_svi(model, ps.EMGuide(model), objective)
    assert np.exp(params["linear_bias.log_std"]) == pytest.approx(0.3 / np.sqrt(200), rel=0.2)


def test_a_guide_can_be_reused_across_jit_calls():
    guide = ps.EMGuide(linear_model)
    with jax.checking_leaks():
        for rows in (5, 7):
            draw = jax.jit(lambda x, y: handlers.seed(guide, 0)(x, y))(X[:rows], Y[:rows])
    assert draw["noise"] > 0


def test_user_sites_reach_their_conjugate_posteriors():
    counts = np.random.default_rng(0).poisson(4.0, 200)

    def model(y, counts):
        level = numpyro.sample("level", dist.Normal(100.0, 0.5))
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
        # Nothing depends on these, so their posterior is their prior; the name is a near clash.
        numpyro.sample("rate_mean", dist.LogNormal(1.0, 0.5).expand((2,)).to_event())
        numpyro.sample("y", dist.Normal(level, 5.0), obs=y)
        numpyro.sample("counts", dist.Poisson(rate), obs=counts)

    fit = ps.fit_svi(model, Y + 100, counts, key=0, objective=ps.ShrinkageELBO(8))
    draws = fit.sample(key=0, draws=4000)
    precision = 1 / 0.25 + 200 / 25
    assert draws["level"].mean() == pytest.approx(100 + Y.sum() / 25 / precision, abs=0.02)
    assert draws["level"].std() == pytest.approx(precision**-0.5, rel=0.06)
    assert draws["rate"].mean() == pytest.approx((2 + counts.sum()) / 201, rel=0.005)
    assert draws["rate"].std() == pytest.approx(np.sqrt(2 + counts.sum()) / 201, rel=0.06)
    np.testing.assert_allclose(np.log(draws["rate_mean"]).mean(axis=0), 1, atol=0.04)


@pytest.mark.slow
def test_moving_supports_simplexes_masks_and_params_are_handled():
    def model(y):
        top = numpyro.sample("top", dist.LogNormal())
        numpyro.sample("below", dist.Uniform(0.0, top))
        numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
        numpyro.sample("masked", dist.Normal(jnp.zeros(2)).mask(jnp.array([True, False])))
        spread = numpyro.param("spread", 1.0, constraint=dist.constraints.positive)
        numpyro.sample("y", dist.Normal(0.0, spread), obs=y)

    fit = ps.fit_svi(model, Y, key=0)
    draws = fit.sample(key=0)
    assert np.all(draws["below"] < draws["top"])
    np.testing.assert_allclose(draws["shares"].mean(axis=0), 1 / 3, atol=0.06)
    np.testing.assert_allclose(draws["masked"].std(axis=0), [1, 0.01], rtol=0.15)
    assert fit.params["spread"] == pytest.approx(np.sqrt(np.mean(Y**2)), rel=1e-3)


@pytest.mark.parametrize("key", range(4))
def test_vague_priors_do_not_start_a_fit_out_of_reach(key):
    def model(y):
        level = numpyro.sample("level", dist.Normal(0.0, 1000.0))
        precision = numpyro.sample("precision", dist.Gamma(0.01, 0.01))
        numpyro.sample("y", dist.Normal(level, precision**-0.5), obs=y)

    params = ps.fit_svi(model, Y, key=key).params
    assert params["level.mean"] == pytest.approx(Y.mean(), abs=0.05)
    assert np.exp(-0.5 * params["precision.mean"]) == pytest.approx(Y.std(), rel=0.05)


def test_scope_and_scale_handlers_are_honoured():
    def loss(model, params):
        return jax.jit(lambda: terms(ps.ShrinkageELBO(), ps.EMGuide(model), params, X, Y))()

    params = initial_params(ps.EMGuide(linear_model, init_std=1e-6), X, Y)
    scoped = initial_params(ps.EMGuide(handlers.scope(linear_model, "a", ".")), X, Y)
    assert scoped.keys() == {f"a.{name}" for name in params}
    halved = loss(handlers.scale(linear_model, 0.5), params)
    np.testing.assert_allclose(2 * np.array(halved), loss(linear_model, params), rtol=1e-6)


def with_coin(x, y):
    numpyro.sample("coin", dist.Bernoulli(0.5))
    linear_model(x, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_coin, "'coin' is discrete"),
        (handlers.condition(linear_model, {"linear_unit_std": np.ones(2)}), "FixedScale"),
        (handlers.block(linear_model, hide=["linear_bias"]), "hides"),
        (handlers.reparam(linear_model, {"linear_bias": LocScaleReparam(0)}), "reparametrizes"),
    ],
)
def test_what_the_guide_cannot_fit_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        ps.fit_svi(model, X, Y, key=0)


def test_what_stock_svi_cannot_do_is_refused():
    arguments = (KEY, {}, linear_model)
    with pytest.raises(ValueError, match="Train with fit_svi"):
        ps.ShrinkageELBO(warmup_steps=5).loss(*arguments, ps.EMGuide(linear_model), X, Y)
    with pytest.raises(TypeError, match="needs an EMGuide"):
        ps.ShrinkageELBO().loss(*arguments, AutoNormal(linear_model), X, Y)
