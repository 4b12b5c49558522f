import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.infer import SVI, RenyiELBO
from scipy import special, stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from tests.helpers import initial_params, line, linear_model, terms

OBJECTIVES = [ps.MonteCarloBound, ps.ImportanceWeightedBound, ps.TailAdaptive]
KNOWN_NOISE = ps.GaussianLikelihood(ps.FixedNoise(1.5))
X, Y = line(6)
RATE = 0.3
TINY = ps.Network(hidden=(3,), prior=ps.Dropout(ps.BernoulliNoise(RATE)), likelihood=KNOWN_NOISE)
POINTS = ps.EMGuide(TINY, point_estimates=True)
KEYS = jax.random.split(jax.random.key(0), 4000)


@pytest.fixture(scope="module")
def params():
    return {name: 2 * value for name, value in initial_params(POINTS, X, Y).items()}


def over_keys(function, keys=KEYS):
    """The mean over keys, and its standard error."""
    values = np.asarray(jax.jit(jax.vmap(function))(keys), float)
    return values.mean(), values.std() / np.sqrt(len(values))


def weights_of(params, layer):
    return params[f"{layer}_weight.mean"], params[f"{layer}_bias.mean"]


def test_the_three_objectives_match_the_oracle(oracle):
    case = oracle["objectives"]
    values = jnp.array(case["log_likelihoods"])[:, None]
    found = [float(objective().reduce(values)[0]) for objective in OBJECTIVES]
    expected = [case[name] for name in ("mean", "importance_weighted", "tail_adaptive")]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(
        tail_gradient(values)[:, 0], case["tail_adaptive_weights"], rtol=1e-6
    )


tail_gradient = jax.jit(jax.grad(lambda values: ps.TailAdaptive().reduce(values).sum()))


@given(st.lists(st.sampled_from([-1e6, -3.0, 0.0, 0.5]), min_size=5, max_size=5))
def test_tail_weights_are_constants_that_sum_to_one_even_with_ties(values):
    column = jnp.array(values)[:, None]
    inverse_ranks = 1 / stats.rankdata(np.negative(values), method="ordinal")
    np.testing.assert_allclose(tail_gradient(column)[:, 0], inverse_ranks / (137 / 60), rtol=1e-6)
    for objective in OBJECTIVES:
        value, gradient = jax.value_and_grad(lambda c: objective().reduce(c)[0])(column)  # noqa: B023
        assert np.isfinite(value)
        assert float(gradient.sum()) == pytest.approx(1, abs=1e-5)


def test_with_one_draw_the_three_objectives_are_equal(params):
    @jax.jit
    def results(params):
        losses = [jax.value_and_grad(objective(1).loss, 1) for objective in OBJECTIVES]
        return [loss(KEYS[0], params, TINY, POINTS, X, Y) for loss in losses]

    plain, *others = map(jax.tree.leaves, results(params))
    for other in others:
        for found, expected in zip(other, plain, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_the_importance_weighted_bound_rises_from_the_plain_one_to_the_exact_marginal(params):
    masks = np.array(list(itertools.product([0, 1], repeat=5)))
    probabilities = np.prod(np.where(masks, 1 - RATE, RATE), axis=1)
    (w0, b0), (w1, b1) = weights_of(params, "hidden0"), weights_of(params, "output")
    means = [((np.maximum((X * m[:2]) @ w0 + b0, 0) * m[2:]) @ w1 + b1)[:, 0] for m in masks]
    by_mask = stats.norm.logpdf(Y, means, 1.5)
    plain = probabilities @ by_mask.sum(axis=1)
    exact = special.logsumexp(by_mask, b=probabilities[:, None], axis=0).sum()

    def estimate(objective):
        return over_keys(lambda key: -terms(objective, POINTS, params, X, Y, key=key).fit)

    found, error = estimate(ps.MonteCarloBound(4))
    assert found == pytest.approx(plain, abs=4 * error)
    bounds, errors = np.transpose([estimate(ps.ImportanceWeightedBound(s)) for s in (2, 8, 64)])
    assert np.all(np.diff([plain, *bounds]) > 4 * errors)
    assert exact - 0.05 * (exact - plain) < bounds[-1] < exact


@pytest.mark.parametrize(
    ("objective", "guide"),
    [(ps.MonteCarloBound(), POINTS), (ps.ShrinkageELBO(), ps.EMGuide(TINY, init_std=1e-6))],
    ids=["point", "gaussian"],
)
def test_each_observation_gets_its_own_noise(objective, guide):
    params = initial_params(guide, X, Y)

    def error(copies):
        x, y = np.repeat(X[:1], copies, axis=0), np.repeat(Y[:1], copies)
        return over_keys(lambda key: terms(objective, guide, params, x, y, key=key).fit)[1]

    # Shared noise would make it 25.
    assert error(25) / error(1) == pytest.approx(5, rel=0.1)


def test_point_weights_are_under_their_gaussian_prior(params):
    kl = jax.jit(lambda: terms(ps.TailAdaptive(2), POINTS, params, X, Y).kl)()
    assert kl == pytest.approx(-sum(stats.norm.logpdf(p).sum() for p in params.values()), rel=1e-5)


def test_batch_scaling_stays_outside_the_importance_weights(params):
    def fit(model, weights):
        guide = ps.EMGuide(model, point_estimates=True)
        objective = ps.ImportanceWeightedBound(4)
        return terms(objective, guide, params, X, Y, row_weights=weights).fit

    plain, weighted, scaled = jax.jit(
        lambda: (fit(TINY, None), fit(TINY, jnp.full(6, 7.0)), fit(handlers.scale(TINY, 7.0), None))
    )()
    np.testing.assert_allclose([weighted, scaled], 7 * plain, rtol=1e-5)


def test_bernoulli_add_is_stochastic_depth_mask_for_mask():
    prior = ps.Dropout(ps.BernoulliNoise(0.4), structure=ps.ADD)
    network = ps.Network(hidden=(4,), blocks=3, prior=prior, likelihood=KNOWN_NOISE)
    guide = ps.EMGuide(network, point_estimates=True)
    params = {name: np.abs(value) for name, value in initial_params(guide, X, Y).items()}

    def stochastic_depth(x, keep):
        weight, bias = weights_of(params, "hidden0")
        hidden = np.maximum(x @ weight + bias, 0)
        for block in np.flatnonzero(keep):
            weight, bias = weights_of(params, f"block{block}")
            hidden = hidden + np.maximum(hidden @ weight + bias, 0)
        weight, bias = weights_of(params, "output")
        return (hidden @ weight + bias)[:, 0]

    masks = np.array(list(itertools.product([0, 1], repeat=3)))

    @jax.jit
    def as_a_plain_program(keep):
        values = {f"block{i}_block_noise": keep[i] for i in range(3)}
        for name, value in params.items():
            site = name.removesuffix(".mean")
            values[site.replace("_", "_raw_") if "block" in site else site] = value
        return handlers.trace(handlers.substitute(network, values)).get_trace(X, Y)["mean"]["value"]

    for keep in masks:
        np.testing.assert_allclose(as_a_plain_program(keep), stochastic_depth(X, keep), rtol=1e-5)

    # In training each observation has its own mask, drawn at the stated rate.
    x = np.repeat(X[:1], 4000, axis=0)
    stream, drawing = RandomStream(as_key_data(0)), Drawing(noise_per_row=True)
    run = jax.jit(
        lambda: guide.run(lambda: network(x), params, stream, drawing).sites["mean"]["value"]
    )
    by_mask = np.array([stochastic_depth(X[:1], keep)[0] for keep in masks])
    counts = np.isclose(np.asarray(run())[:, None], by_mask, rtol=1e-5).sum(axis=0)
    assert counts.sum() == 4000
    assert stats.chisquare(counts, 4000 * np.where(masks, 0.6, 0.4).prod(axis=1)).pvalue > 0.001


def linear_under(prior):
    return ps.Network(hidden=(), prior=prior, likelihood=KNOWN_NOISE)


@pytest.mark.parametrize(
    "guide_options", [{"point_estimates": True}, {}], ids=["point", "gaussian"]
)
def test_expanded_training_finds_the_ridge_that_dropout_implies(guide_options):
    x, y = line(100)
    model = linear_under(ps.Dropout(ps.BernoulliNoise(RATE, rescale=True)))
    objective = ps.MonteCarloBound(4) if guide_options else ps.ShrinkageELBO(4)
    guide = ps.EMGuide(model, **guide_options)
    fit = ps.fit_svi(model, x, y, key=0, batch_size=25, objective=objective, guide=guide)

    design = np.column_stack([x, np.ones(100)])
    penalty = np.diag([*(RATE / (1 - RATE) * np.sum(x**2, axis=0)), 0])
    exact = np.linalg.solve(design.T @ design + penalty + 1.5**2 * np.eye(3), design.T @ y)
    np.testing.assert_allclose(np.append(*weights_of(fit.params, "output")), exact, atol=0.02)

    # MC dropout: predictions vary with the mask, around the mean network.
    means = fit.predict(np.array([[1.0, 0.0]]), key=0, draws=4000)["mean"]
    assert means.mean() == pytest.approx(exact[0] + exact[2], abs=0.06)
    assert means.std() == pytest.approx(exact[0] * np.sqrt(RATE / (1 - RATE)), rel=0.08)


def test_hierarchical_training_finds_the_ridge_of_the_mean_precision_and_predicts_without_noise():
    x, y = line(100)
    model = linear_under(
        ps.Dropout(ps.InverseNakagamiNoise(4, 0.1), parametrization=ps.Hierarchical())
    )
    fit = ps.fit_svi(model, x, y, key=0, objective=ps.MonteCarloBound(4))
    design = np.column_stack([x, np.ones(100)])
    exact = np.linalg.solve(design.T @ design + 1.5**2 * np.diag([40, 40, 1]), design.T @ y)
    np.testing.assert_allclose(np.append(*weights_of(fit.params, "output")), exact, atol=0.01)
    assert np.ptp(fit.predict(x, key=0)["mean"], axis=0).max() == 0


@pytest.mark.slow
def test_a_noise_of_any_distribution_trains_under_stock_svi():
    @dataclass(frozen=True)
    class UniformNoise(ps.Noise):
        def distribution(self):
            return dist.Uniform(0.5, 1.5)

        def moment(self, power):
            return (1.5 ** (power + 1) - 0.5 ** (power + 1)) / (power + 1)

    def model(x, y):
        mean = ps.dense("a", x, 1, prior=ps.Dropout(UniformNoise()))[:, 0]
        noise = numpyro.sample("noise", dist.HalfNormal())
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)

    guide, objective = ps.EMGuide(model, point_estimates=True), ps.ImportanceWeightedBound()
    svi = SVI(model, guide, optax.adam(0.02), objective)
    params = svi.run(KEYS[0], 1000, *line(100), progress_bar=False).params
    assert params["a_weight.mean"][0, 0] == pytest.approx(2, abs=0.3)
    assert not any(name.endswith("log_std") for name in params)


@pytest.mark.slow
def test_the_importance_weighted_elbo_is_numpyro_s_renyi_elbo():
    guide = ps.EMGuide(linear_model, init_std=0.3, refine_scales=True)
    params = initial_params(guide, X, Y) | {"linear_unit.log_refinement": np.array([0.5, -0.3])}

    def value_and_slope(objective):
        def one(key):
            value, slopes = jax.value_and_grad(objective.loss, 1)(
                key, params, linear_model, guide, X, Y
            )
            return jnp.array([value, slopes["linear_unit.log_refinement"][0], slopes["noise.mean"]])

        values = np.asarray(jax.jit(jax.vmap(one))(KEYS), float)
        return values.mean(axis=0), values.std(axis=0) / np.sqrt(len(KEYS))

    ours, error = value_and_slope(ps.ImportanceWeightedELBO(8))
    theirs, _ = value_and_slope(RenyiELBO(alpha=0, num_particles=8))
    plain, _ = value_and_slope(ps.ShrinkageELBO(8))
    assert np.all(np.abs(ours - theirs) < 6 * error)
    assert plain[0] - ours[0] > 30 * error[0]


@pytest.mark.slow
def test_the_importance_weighted_elbo_trains_refines_its_scales_and_is_restored(tmp_path):
    x, y = line(40)
    objective = ps.ImportanceWeightedELBO(warmup_steps=100)
    ps.fit_svi(linear_model, x, y, key=0, steps=2000, objective=objective).save(tmp_path / "fit")
    params = ps.load(tmp_path / "fit", linear_model).params
    assert params["linear_weight.mean"][0, 0] == pytest.approx(2, abs=0.15)
    assert np.all(params["linear_unit.log_refinement"] != 0)


HIERARCHICAL = linear_under(
    ps.Dropout(ps.InverseNakagamiNoise(), parametrization=ps.Hierarchical())
)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (TINY, {"objective": ps.TailAdaptive(), "guide": ps.EMGuide(TINY)}, "Gaussian weights"),
        (TINY, {"objective": ps.ImportanceWeightedBound(), "guide": ps.EMGuide(TINY)}, "Gaussian"),
        (TINY, {"guide": POINTS}, "has point estimates"),
        (TINY, {"objective": ps.ImportanceWeightedELBO(), "guide": POINTS}, "has point estimates"),
        (TINY, {"objective": ps.ImportanceWeightedELBO(), "batch_size": 2}, "full batch"),
        (HIERARCHICAL, {"objective": ps.TailAdaptive()}, "never reaches the likelihood"),
        (HIERARCHICAL, {"objective": ps.ImportanceWeightedBound()}, "never reaches"),
        (linear_under(ps.FixedScale()), {"objective": ps.TailAdaptive()}, "No layer has noise"),
        (linear_model, {"objective": ps.MonteCarloBound()}, "scales would collapse"),
    ],
)
def test_combinations_without_meaning_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        ps.fit_svi(model, X, Y, key=0, **options)


def test_the_importance_weighted_elbo_refuses_a_subsampled_plate():
    def model(y):
        with numpyro.plate("rows", 100, subsample_size=6):
            numpyro.sample("y", dist.Normal(), obs=y)

    with pytest.raises(ValueError, match="full batch"):
        jax.eval_shape(lambda: terms(ps.ImportanceWeightedELBO(), ps.EMGuide(model), {}, Y))
