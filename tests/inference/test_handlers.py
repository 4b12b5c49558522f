"""Models that hold NumPyro's handlers: NumPyro's meaning, or a refusal."""

from functools import partial

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro import handlers
from numpyro.infer import Predictive, Trace_ELBO
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.forecasts import forecast
from tests.helpers import exact_posterior, line, plain_linear_model
from tests.marks import slow_except

X, Y = line(20, noise=0.5)
SEEN = np.arange(20) % 4 > 0


def model(x, y=None, seen=None, on_shift=lambda f: f, on_y=lambda f: f):
    def shift():
        return numpyro.sample("shift", dist.Normal(jnp.array([0.5, 0.0]), 0.1))

    def observe(mean):
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(mean, 3.0), obs=y, obs_mask=seen)

    on_y(observe)(ps.dense("a", x, 1, prior=ps.ARD())[:, 0] + on_shift(shift)().sum())


def varied(**options):
    return lambda x, y: model(x, y, **options)


FAR = {"shift": jnp.array([0.0, 0.5])}
HELD = {
    "substitute": handlers.substitute(model, FAR),
    "scaled substitute": handlers.scale(handlers.substitute(model, FAR), 0.3),
    "condition": handlers.condition(model, FAR),
    "mask on rows": varied(on_y=lambda f: handlers.mask(f, SEEN)),
    "mask on a latent": varied(on_shift=lambda f: handlers.mask(f, np.array([False, True]))),
    "scale": handlers.scale(model, 0.3),
    "scale on rows": varied(on_y=lambda f: handlers.scale(f, 1.0 + 4 * SEEN)),
    "scope": handlers.scope(model, "net"),
    "reparam": handlers.reparam(model, {"shift": LocScaleReparam(0)}),
    "block": handlers.block(model, hide=["shift"]),
    "obs_mask": varied(seen=SEEN),
}


@pytest.mark.filterwarnings("ignore:Found vars in model but not guide")
@pytest.mark.parametrize("name", slow_except(HELD, "condition", "mask on rows", "scale"))
def test_the_loss_is_numpyro_s_own(name):
    # With no learning, every step's loss is a draw of the same number.
    still = {"objective": ps.ShrinkageELBO(), "optimizer": optax.set_to_zero()}
    fit = ps.fit_svi(HELD[name], X, Y, key=0, steps=4000, **still)
    loss = partial(Trace_ELBO().loss, param_map=fit.params, model=fit.model, guide=fit.guide)
    keys = jax.random.split(jax.random.key(1), 4000)
    theirs = jax.jit(jax.vmap(lambda key: loss(key, x=X, y=Y)))(keys)
    error = np.hypot(fit.history.loss.sem(), stats.sem(theirs))
    assert error < 0.2
    assert fit.history.loss.mean() == pytest.approx(float(theirs.mean()), abs=4 * error)


@pytest.mark.parametrize(
    "held",
    [
        handlers.substitute(model, {"a_bias": np.ones(1)}),
        handlers.condition(model, {"a_bias": np.ones(1)}),
        handlers.mask(model, False),
        handlers.block(model, hide=["a_bias"]),
    ],
)
@pytest.mark.parametrize("fit", [ps.fit_svi, ps.fit_nuts])
def test_a_handler_on_a_layer_s_site_is_refused_for_what_it_is(fit, held):
    with pytest.raises(ValueError, match="a site of layer 'a', which must keep its own prior"):
        fit(held, X, Y, key=0)


def test_a_sampler_refuses_a_site_that_it_cannot_see():
    with pytest.raises(ValueError, match=r"no sampler can see, under handlers\.block"):
        ps.fit_nuts(HELD["block"], X, Y, key=0)


def with_gaps(x, y=None, seen=None):
    mean = ps.dense("linear", x, 1, prior=ps.FixedScale())[:, 0]
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, 0.5), obs=y, obs_mask=seen)


@pytest.mark.parametrize("method", slow_except([ps.fit_svi, ps.fit_nuts, ps.fit_mcmc], ps.fit_svi))
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # of a variational fit's draws
def test_masked_rows_are_predicted_and_left_out_of_every_score(method):
    y = np.where(SEEN, Y, np.nan)
    fit = method(with_gaps, X, y, SEEN, key=0)
    design, (mean, _) = np.column_stack([X, np.ones(20)]), exact_posterior(X[SEEN], Y[SEEN])
    predicted = fit.predict(X, y, SEEN, key=0, draws=2000)["y"]
    np.testing.assert_allclose(predicted.mean(axis=0), design @ mean, atol=0.1)
    assert predicted.std(axis=0).min() > 0.45
    assert np.abs(fit.sample(key=0)["y_unobserved"]).max() < 15

    complete = X[SEEN], Y[SEEN], SEEN[SEEN]
    masked, without = forecast(fit, X, y, SEEN), forecast(fit, *complete)
    np.testing.assert_array_equal(masked.observed, without.observed)
    np.testing.assert_allclose(masked.log_density, without.log_density, atol=1e-4)
    assert np.isfinite(list(ps.diagnose(fit, X, y, SEEN).measures.values())).all()

    export = ps.to_arviz(fit)
    np.testing.assert_array_equal(export["observed_data"]["y_observed"], Y[SEEN])
    assert export["posterior_predictive"]["y"].shape[2:] == (20,)
    assert np.isfinite(az.loo(export, pointwise=True).pareto_k).sum() == SEEN.sum()


@pytest.mark.slow
def test_a_likelihood_that_the_model_tempers_is_labelled():
    fit = ps.fit_svi(HELD["scale on rows"], X, Y, key=0, steps=20)
    export = ps.to_arviz(fit, draws=5)
    assert "log_likelihood" not in export
    assert "scales its likelihood" in export["posterior"].attrs["log_likelihood_note"]
    assert "no posterior" in str(ps.diagnose(fit))


@pytest.mark.slow
def test_stock_predictive_draws_a_discrete_target_beside_a_conditioned_site():
    def counts(x, y=None):
        offset = numpyro.sample("offset", dist.Normal(), obs=1.0)
        rate = jnp.exp(offset + ps.dense("a", x, 1, prior=ps.FixedScale())[:, 0])
        numpyro.sample("count", dist.Poisson(rate), obs=y)
        numpyro.sample("size", dist.Normal(rate), obs=None if y is None else y * 1.0)

    fit = ps.fit_svi(counts, X, np.full(20, 7), key=0, steps=2000)
    predictive = Predictive(counts, guide=fit.guide, params=fit.params, num_samples=200)
    draws = jax.jit(predictive)(jax.random.key(0), X)
    np.testing.assert_allclose([draws["count"].mean(), draws["size"].mean()], 7, atol=0.3)
    with pytest.raises(ValueError, match="'count' is discrete"):
        handlers.seed(ps.EMGuide(counts), 0)(X)


@pytest.mark.slow
def test_a_site_with_an_improper_prior_and_inputs_of_three_axes_are_exported():
    def flat(x, y):
        shift = numpyro.sample("shift", dist.ImproperUniform(dist.constraints.real, (), ()))
        plain_linear_model(x.sum(axis=1), y - shift)

    x = np.stack([X, X], axis=1)
    export = ps.to_arviz(ps.fit_svi(flat, x, Y, key=0, steps=20), draws=5)
    assert "prior" not in export
    assert "improper" in export["posterior"].attrs["prior_note"]
    np.testing.assert_array_equal(export["constant_data"]["x"], x)


@pytest.mark.slow
def test_a_sampler_takes_a_masked_prior_as_flat():
    def flat(y):
        level = numpyro.sample("level", dist.Normal().mask(False))
        numpyro.sample("y", dist.Normal(level, 3.0), obs=y)

    draws = ps.fit_nuts(flat, np.full(9, 8.0), key=0).params["level"]
    np.testing.assert_allclose([draws.mean(), draws.std()], [8, 1], atol=0.12)


def test_a_variational_fit_takes_a_masked_prior_as_flat_and_leaves_padding_alone():
    def flat(y):
        level = numpyro.sample("level", dist.Normal().mask(False))
        with handlers.mask(mask=False):
            rate = numpyro.sample("rate", dist.Exponential(50.0))
        some = numpyro.sample("some", dist.Normal(jnp.zeros(3)).mask(np.array([1, 0, 0], bool)))
        numpyro.sample("a", dist.Normal(level, 3.0), obs=y)
        numpyro.sample("b", dist.Poisson(rate), obs=y)
        numpyro.sample("c", dist.Normal(some[:2], 3.0), obs=jnp.c_[y, y])

    draws = ps.fit_svi(flat, np.full(9, 3), key=0).sample(key=0, draws=4000)
    found = np.column_stack([draws["level"], draws["rate"], draws["some"]])
    rate = stats.gamma(28, scale=1 / 9)
    np.testing.assert_allclose(found.mean(axis=0), [3, rate.mean(), 1.5, 3, 0], atol=0.12)
    np.testing.assert_allclose(found.std(axis=0), [1, rate.std(), 0.5**0.5, 1, 0.01], rtol=0.1)
