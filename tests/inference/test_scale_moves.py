"""Each update of the scales against something independent: quadrature, or the prior itself."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from scipy import integrate, stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc import scale_moves
from ppl_shrinkage.inference.mcmc.sampler import LogDensity
from ppl_shrinkage.inference.mcmc.scaled_layer import scaled_layers
from ppl_shrinkage.inference.mcmc.starts import random_start
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data

COPIES = 4000
X = np.ones((1, 2), np.float32)


def stream(draw=0):
    return RandomStream(as_key_data(0), draw)


@pytest.mark.parametrize("concentration", [0.2, 1.0, 25.5, 5000.0])
def test_gamma_draws_have_the_gamma_distribution(concentration):
    draws = jax.jit(lambda a: stream().gamma(a))(jnp.full(50_000, concentration))
    assert stats.kstest(draws, stats.gamma(concentration).cdf).pvalue > 0.01


@pytest.mark.parametrize(("moment", "count"), [(0.01, 1.0), (30.0, 7.0)])
@pytest.mark.parametrize(
    ("hyperprior", "density"),
    [
        (ps.InverseGamma(0.3, 2.0), stats.invgamma(0.3, scale=2.0).pdf),
        (ps.HalfCauchy(0.4), lambda v: stats.halfcauchy(scale=0.4).pdf(v**0.5) / v**0.5),
    ],
)
def test_gibbs_steps_reach_the_conditional_by_quadrature(hyperprior, density, moment, count):
    def step(draw, variance):
        return hyperprior.gibbs_step(stream(draw), variance, moment, jnp.full(COPIES, count))

    draws = jax.lax.fori_loop(0, 40, step, jnp.ones(COPIES))
    grid = np.exp(logs := np.linspace(-20, 25, 20_000))
    heights = density(grid) * grid ** (1 - count / 2) * np.exp(-moment / 2 / grid)
    cdf = integrate.cumulative_trapezoid(heights, logs, initial=0)
    assert stats.kstest(np.log(draws), lambda at: np.interp(at, logs, cdf / cdf[-1])).pvalue > 0.01


@pytest.mark.parametrize(
    ("hyperprior", "form"),
    [
        (ps.HalfCauchy(0.5), ps.Hierarchical()),
        pytest.param(ps.InverseGamma(2, 1), ps.Expanded(), marks=pytest.mark.slow),
    ],
)
def test_the_moves_keep_the_prior_and_conditional_draws_need_no_rejection(hyperprior, form):
    prior = ps.ARDADD(hyperprior, parametrization=form, base_std=3.0, fan_in=True)

    def model(x):
        ps.dense("a", x, 2, prior=prior)

    density = LogDensity(model, Inputs((X,)))

    def from_the_prior(key):
        sites = handlers.trace(handlers.seed(model, key)).get_trace(X).items()
        values = {name: site["value"] for name, site in sites if site["type"] == "sample"}
        return {n: v if n.endswith(("weight", "bias")) else jnp.log(v) for n, v in values.items()}

    def moved(key):
        start, own = from_the_prior(key), RandomStream(as_key_data(jax.random.fold_in(key, 1)))
        layers = scaled_layers(density, start)
        proposal, correction = scale_moves.draw_given_weights(layers[0], "unit", own, start)

        def sweep(draw, position):
            at = RandomStream(own.key_data, draw)
            return scale_moves.update_scales(at, layers, position, density)

        log_ratio = density(proposal) - density(start) + correction
        return start, jax.lax.fori_loop(0, 20, sweep, start), log_ratio

    start, end, log_ratio = jax.jit(jax.vmap(moved))(jax.random.split(jax.random.key(0), COPIES))
    assert np.abs(log_ratio).max() < 0.01
    block = next(name for name in start if "block" in name)
    assert np.corrcoef(start[block], end[block])[0, 1] < 0.2
    for name in start:
        before, after = (np.reshape(p[name], (COPIES, -1))[:, -1] for p in (start, end))
        assert stats.ks_2samp(before, after).pvalue > 0.003, name


@pytest.mark.parametrize("form", [ps.Expanded(), ps.Hierarchical()])
def test_stretching_the_small_scales_undoes_itself_and_reports_its_jacobian(form):
    class Given(dict):
        def uniform(self, shape):
            return self["value"]

        normal = uniform

    def model(x):
        ps.dense("a", x, 2, prior=ps.Horseshoe(0.1, parametrization=form))

    def measured():
        inputs = Inputs((np.ones((1, 6), np.float32),))
        start = random_start(model, as_key_data(0), inputs)
        start |= {"a_unit_std": jnp.linspace(-6, 5, 6), "a_global_std": jnp.log(0.1)}
        (layer,), (flat, unravel) = (
            scaled_layers(LogDensity(model, inputs), start),
            ravel_pytree(start),
        )

        def move(flat, by):
            numbers = {"knee": Given(value=0.6), "by": Given(value=by)}
            proposal, correction = scale_moves.stretch_the_small(layer, numbers, unravel(flat))
            return ravel_pytree(proposal)[0], correction

        moved, correction = move(flat, 1.3)
        jacobian, _ = jax.jacfwd(move, has_aux=True)(flat, 1.3)
        return flat, moved, move(moved, -1.3)[0], correction, jacobian

    start, moved, back, correction, jacobian = jax.jit(measured)()
    assert np.abs(moved - start).max() > 0.6
    np.testing.assert_allclose(back, start, atol=1e-4)
    assert correction == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)


def test_a_proposal_whose_density_overflows_is_rejected():
    def model(x):
        ps.dense("a", x, 2, prior=ps.ARD(ps.InverseGamma()))

    def overflowing(position):
        return jnp.where(jnp.abs(position["a_unit_variance"]).max() > 0.1, jnp.inf, 0.0)

    start = {"a_unit_variance": jnp.zeros(2), "a_raw_weight": jnp.ones((2, 2)), "a_bias": X[0]}
    layers = scaled_layers(LogDensity(model, Inputs((X,))), start)
    assert overflowing(scale_moves.update_scales(stream(), layers, start, overflowing)) == 0


class Wider(ps.HalfCauchy):
    def distribution(self):
        return ps.HalfCauchy(10.0).distribution()


def two_layers(x, prior):
    ps.dense("b", ps.dense("a", x, 2, prior=prior), 1, prior=ps.ARD())


@pytest.mark.parametrize(
    ("handler", "prior", "exact"),
    [
        (partial(handlers.scope, prefix="in"), ps.ADD(), ["in/a", "in/b"]),
        (partial(handlers.scale, scale=0.5), ps.ARD(), []),
        (partial, ps.ARD(Wider()), ["b"]),
        (partial, ps.Dropout(ps.GaussianNoise(0.1)), ["b"]),
    ],
)
def test_only_layers_with_their_own_conditionals_are_updated_exactly(handler, prior, exact):
    model, inputs = handler(partial(two_layers, prior=prior)), Inputs((X,))
    found = []

    def look():
        position = random_start(model, as_key_data(0), inputs)
        found.extend(scaled_layers(LogDensity(model, inputs), position))

    jax.eval_shape(look)
    assert [scaled.name for scaled in found] == exact
