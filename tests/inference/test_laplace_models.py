"""What `fit_laplace` takes: layers, priors, likelihoods and a user's sites. And what it refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import optimize, special, stats

import ppl_shrinkage as ps
from tests.helpers import line

X, Y = line(60)
GROUPS = np.arange(120) % 30
BY_GROUP = np.random.default_rng(0).normal(size=30)[GROUPS] * 0.4 + 1
TARGETS = BY_GROUP + 0.5 * np.random.default_rng(1).normal(size=120)


def grouped_evidence(scale, noise):
    covariance = 4 + scale**2 * (GROUPS[:, None] == GROUPS) + noise**2 * np.eye(120)
    return stats.multivariate_normal(cov=covariance).logpdf(TARGETS)


@pytest.mark.slow
@pytest.mark.parametrize("is_centred", [True, False])
def test_a_scale_of_group_effects_maximises_the_evidence(is_centred):
    def model(group, y=None, groups=30):
        centre = numpyro.sample("centre", dist.Normal(0.0, 2.0))
        scale = numpyro.sample("scale", dist.HalfNormal(1.0))
        noise = numpyro.sample("noise", dist.HalfNormal(1.0))
        with numpyro.plate("groups", groups):
            if is_centred:
                effect = numpyro.sample("effect", dist.Normal(centre, scale))
            else:
                effect = centre + scale * numpyro.sample("standard", dist.Normal())
        numpyro.sample("y", dist.Normal(effect[group], noise), obs=y)

    def loss(logs):
        return -grouped_evidence(*np.exp(logs)) + np.sum(np.exp(2 * logs) / 2 - logs)

    fit = ps.fit_laplace(model, GROUPS, TARGETS, key=0, model_kwargs={"groups": 30})
    found = np.array([fit.params["scale.mean"], fit.params["noise.mean"]])
    np.testing.assert_allclose(found, optimize.minimize(loss, np.zeros(2)).x, atol=0.03)
    if is_centred:
        assert fit.evidence().value == pytest.approx(grouped_evidence(*np.exp(found)), abs=0.01)
    means = fit.predict(np.array([0, 30]), key=0, draws=2000, model_kwargs={"groups": 31})["y"]
    scale, noise = np.exp(found)
    assert means[:, 1].std() == pytest.approx(np.hypot(scale, noise), rel=0.1)
    assert means[:, 0].std() < means[:, 1].std()


@pytest.mark.slow
def test_a_correlated_prior_and_a_scalar_factor_are_exact():
    def model(group, y=None):
        walk = numpyro.sample("walk", dist.GaussianRandomWalk(0.3, 30))
        numpyro.factor("near_30", -0.5 * (walk.sum() - 30) ** 2)
        numpyro.sample("y", dist.Normal(walk[group], 0.5), obs=y)

    design, differences = np.eye(30)[GROUPS], np.eye(30) - np.eye(30, k=-1)
    covariance = np.linalg.inv(differences.T @ differences / 0.09 + 1 + design.T @ design / 0.25)
    fit = ps.fit_laplace(model, GROUPS, TARGETS, key=0)
    mean = covariance @ (design.T @ TARGETS / 0.25 + 30)
    np.testing.assert_allclose(fit.params["walk.mean"], mean, atol=1e-3)
    np.testing.assert_allclose(np.exp(2 * fit.params["walk.log_std"]), covariance.diagonal(), 1e-3)
    np.testing.assert_allclose(
        np.cov(fit.sample(key=0, draws=8000)["walk"].T), covariance, atol=0.004
    )


@pytest.mark.slow
def test_two_observed_sites_share_weights_and_a_drawn_one_feeds_the_next():
    def model(x, first=None, second=None):
        mean = x @ ps.weights("slopes", 2, prior=ps.FixedScale())
        first = numpyro.sample("first", dist.Normal(mean, 0.5), obs=first)
        numpyro.sample("second", dist.Normal(mean + first, 0.01), obs=second)

    second = 2 * X[:, 0] + Y
    fit = ps.fit_laplace(model, X, Y, second, key=0)
    covariance = np.linalg.inv(np.eye(2) + X.T @ X * (4 + 1e4))
    mean = covariance @ X.T @ (4 * Y + 1e4 * (second - Y))
    np.testing.assert_allclose(fit.params["slopes_weight.mean"], mean, atol=1e-4)
    np.testing.assert_allclose(
        np.exp(2 * fit.params["slopes_weight.log_std"]), np.diag(covariance), 1e-3
    )
    drawn = fit.predict(X[:3], key=0)
    assert np.std(drawn["second"] - drawn["first"], axis=0).max() < 0.02


@pytest.mark.slow
def test_links_come_after_the_linearisation_in_a_network_of_bare_weights():
    def model(x, y=None):
        hidden = jnp.tanh(x @ ps.weights("first", (2, 6), prior=ps.ARD()))
        logits = numpyro.deterministic("logits", hidden @ ps.weights("last", 6, prior=ps.ARD()))
        numpyro.deterministic("odds", jnp.exp(logits))
        numpyro.deterministic("both", jax.nn.softmax(jnp.stack([0 * logits, logits], axis=-1)))
        chance = numpyro.deterministic("chance", jax.nn.sigmoid(logits))
        numpyro.sample("y", dist.Bernoulli(chance), obs=y)

    labels = (X[:, 0] + np.random.default_rng(1).normal(size=60) > 0).astype(int)
    found = ps.fit_laplace(model, X, labels, key=0).as_function(key=0, draws=2000)(X[:8])
    logits = np.asarray(found["logits"])
    assert np.abs(stats.skew(logits)).max() < 0.3 < logits.std(axis=0).max()
    for chance in (found["y"], found["chance"], found["both"][..., 1]):
        np.testing.assert_allclose(chance, special.expit(logits), atol=1e-3)
    np.testing.assert_allclose(found["odds"], np.exp(logits), rtol=1e-3)


GENERALISED = {
    "gamma": lambda link, shape: dist.Gamma(shape, shape / jnp.exp(link)),
    "negative binomial": lambda link, shape: dist.NegativeBinomial2(5 * jnp.exp(link), shape),
    "ordered": lambda link, gap: dist.OrderedLogistic(link, jnp.array([0.0, 1.0]) * gap),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERALISED)
def test_a_regression_with_a_shape_agrees_with_nuts_and_can_be_saved(name, tmp_path):
    def model(x, y=None):
        link = x @ numpyro.sample("slopes", dist.Normal().expand([2]).to_event())
        shape = numpyro.sample("shape", dist.LogNormal(1.0, 1.0))
        numpyro.sample("y", GENERALISED[name](link, shape), obs=y)

    x = line(300)[0]
    y = GENERALISED[name](x[:, 0], 2.0).sample(jax.random.key(0))
    ps.fit_laplace(model, x, y, key=0).save(tmp_path / "fit.zip")
    fit = ps.load(tmp_path / "fit.zip", model)
    sampled = ps.fit_nuts(model, x, y, key=0, chains=1, warmup=200, draws=2000)
    ours, exact = (f.sample(key=0, draws=2000) for f in (fit, sampled))
    for site in ("slopes", "shape"):
        assert np.abs((ours[site].mean(0) - exact[site].mean(0)) / exact[site].std(0)).max() < 0.3
        np.testing.assert_allclose(ours[site].std(0), exact[site].std(0), rtol=0.15)
    densities = [f.log_predictive_density(x, y, key=0).mean() for f in (fit, sampled)]
    assert densities[0] == pytest.approx(densities[1], abs=0.005)


def simulate(name, signal, rng):
    noise = rng.normal(size=len(signal))
    return {
        "Student-t": lambda: signal + 0.3 * rng.standard_t(4, len(signal)),
        "changing noise": lambda: signal + 0.3 * np.exp(signal / 2) * noise,
        "censored": lambda: np.maximum(signal + 0.3 * noise, 0),
        "mixture": lambda: signal + 0.2 * noise + rng.choice([-1, 1], len(signal)),
        "counts": lambda: rng.poisson(5 * np.exp(signal) * rng.gamma(4, 1 / 4, len(signal))),
        "yes or no": lambda: (3 * signal + rng.logistic(size=len(signal)) > 0).astype(int),
        "classes": lambda: np.digitize(signal + 0.3 * noise, [-0.5, 0.5]),
        "two targets": lambda: np.c_[signal + 0.1 * noise, -signal + rng.normal(size=len(signal))],
    }[name]()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "likelihood"),
    {
        "Student-t": ps.StudentTLikelihood(),
        "changing noise": ps.GaussianLikelihood(ps.InputDependentNoise()),
        "censored": ps.CensoredLikelihood(),
        "mixture": ps.MixtureLikelihood(2),
        "counts": ps.NegativeBinomialLikelihood(typical=5.0),
        "yes or no": ps.BernoulliLikelihood(),
        "classes": ps.CategoricalLikelihood(3),
        "two targets": ps.GaussianLikelihood(),
    }.items(),
)
def test_each_likelihood_predicts_about_as_well_as_it_says(name, likelihood):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1300, 2))
    y = simulate(name, np.sin(2 * x[:, 0]), rng)
    network = ps.Network(hidden=(8,), activation="tanh", likelihood=likelihood, targets=y.ndim)
    fit = ps.fit_laplace(network, x[:300], y[:300], key=0)
    held_out = fit.log_predictive_density(x[300:], y[300:], key=0).mean()
    shuffled = fit.log_predictive_density(x[300:], y[:299:-1], key=0).mean()
    assert held_out > shuffled + 0.5
    assert held_out == pytest.approx(fit.leave_one_out().log_likelihood, abs=0.2)
    far = fit.predict(10 * x[:20], key=0, draws=50)
    assert far.get("noise_scale", far.get("probabilities")).min() >= 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        ps.ARDADD(parametrization=ps.Hierarchical()),
        ps.ADD(ps.LogUniform(), fan_in=True),
        ps.Horseshoe(0.3, slab_scale=2.0),
        ps.ARD(ps.Flat()),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_each_prior_finds_the_real_input(prior):
    x, y = line(200)
    fit = ps.fit_laplace(ps.Network(hidden=(4,), blocks=1, prior=prior), x, (y - 1) / 2, key=0)
    real, idle = fit.params["hidden0_unit.variance"]
    assert idle < real / 100
    assert ps.relevance(fit).selected.tolist() == [True, False]
    assert np.exp(fit.params["noise.mean"]) == pytest.approx(0.15, rel=0.15)
    draws = fit.sample(key=0, draws=2000)["block0_weight"]
    np.testing.assert_allclose(draws.std(axis=0), np.exp(fit.params["block0_weight.log_std"]), 0.15)


@pytest.mark.slow
def test_a_convolution_and_an_embedding_are_exact_where_they_are_linear():
    def model(x, codes, y=None):
        mean = ps.conv("filter", x, 1, 2, prior=ps.FixedScale(), padding="valid").sum(axis=(1, 2))
        with handlers.scope(prefix="shop"):
            mean += ps.embed("effect", codes, 4, 1, prior=ps.FixedScale())[:, 0]
        numpyro.sample("y", dist.Normal(mean, 0.5), obs=y)

    x, codes = np.random.default_rng(0).normal(size=(60, 4, 1)), np.arange(60) % 3
    design = np.c_[x[:, :-1].sum(1), x[:, 1:].sum(1), np.full(60, 3), np.eye(4)[codes]]
    fit = ps.fit_laplace(model, x, codes, Y, key=0)
    evidence = stats.multivariate_normal(cov=design @ design.T + 0.25 * np.eye(60)).logpdf(Y)
    assert fit.evidence().value == pytest.approx(evidence, abs=0.01)
    # A label that no row had keeps its prior.
    assert fit.params["shop/effect_weight.log_std"][3, 0] == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_a_module_is_fitted_and_gives_its_means_back():
    equinox = pytest.importorskip("equinox")
    module = equinox.nn.MLP(2, "scalar", 8, 1, jnp.tanh, key=jax.random.key(0))

    def model(x, y=None):
        mean = jax.vmap(ps.shrink("net", module, prior=ps.ARD()))(x)
        numpyro.sample("y", dist.Normal(mean, numpyro.sample("noise", dist.HalfNormal())), obs=y)

    fit = ps.fit_laplace(model, X, Y, key=0)
    means = fit.as_function(key=0, draws=1000)(X)["y"].mean(axis=0)
    assert np.std(means - Y) < 0.4
    np.testing.assert_allclose(jax.vmap(fit.module())(X), means, atol=0.05)
    with pytest.raises(ValueError, match="linearised function"):
        fit.module(key=0)


@pytest.mark.slow
def test_masked_rows_change_neither_a_learned_noise_nor_the_scores(precision):
    def model(x, is_known, y=None):
        mean = ps.dense("linear", x, 1, prior=ps.ARD())[:, 0]
        noise = numpyro.sample("noise", dist.HalfNormal())
        numpyro.sample("y", dist.StudentT(4.0, mean, noise).mask(is_known), obs=y)

    is_known = np.arange(60) < 45
    masked = ps.fit_laplace(model, X, is_known, np.where(is_known, Y, np.nan), key=0)
    fewer = ps.fit_laplace(model, X[:45], is_known[:45], Y[:45], key=0)
    assert masked.params["noise.mean"] == pytest.approx(fewer.params["noise.mean"], abs=1e-3)
    assert masked.evidence().value == pytest.approx(fewer.evidence().value, abs=0.01)
    scores = (fit.leave_one_out().log_likelihood for fit in (masked, fewer))
    assert next(scores) == pytest.approx(next(scores), abs=1e-3)


def observing(observe, prior=None):
    def model(x, y=None):
        observe(ps.dense("linear", x, 1, prior=prior or ps.ARD())[:, 0], y)

    return model


def normal(mean, y):
    numpyro.sample("y", dist.Normal(mean, 1.0), obs=y)


def with_site(name, prior):
    return observing(lambda mean, y: normal(mean + numpyro.sample(name, prior(mean)), y))


REFUSED = {
    "'y', which is a Cauchy": observing(lambda m, y: numpyro.sample("y", dist.Cauchy(m), obs=y)),
    "'f', which is a numpyro.factor": observing(lambda m, y: numpyro.factor("f", -((m - y) ** 2))),
    "prior Dropout": observing(normal, ps.Dropout(ps.BernoulliNoise(0.1))),
    "prior SparseVD": observing(normal, ps.SparseVD()),
    "'shift' is a numpyro.param": observing(
        lambda m, y: normal(m + numpyro.param("shift", 0.0), y)
    ),
    "'own' has a value for each row": with_site("own", lambda m: dist.Normal(0 * m)),
    "'shift' has a kink": with_site("shift", lambda m: dist.Laplace()),
    "scale handler reaches": handlers.scale(observing(normal), 2.0),
}


def with_pooled_noises(mean, y):
    scale = numpyro.sample("pooling", dist.HalfNormal())
    log_noises = numpyro.sample("log_noises", dist.Normal(0.0, scale).expand([30]))
    numpyro.sample("y", dist.Normal(mean, 0.3 * jnp.exp(jnp.tile(log_noises, 2))), obs=y)


REFUSED_AFTER_A_TRIAL = {
    "no maximum in 'pooling'": observing(with_pooled_noises),
    "'shift' depends on a layer": with_site("shift", lambda m: dist.Normal(m.mean())),
    "degrees of freedom": observing(
        lambda m, y: numpyro.sample("y", dist.StudentT(2 + m**2), obs=y)
    ),
    "determine 'shift'": observing(
        lambda m, y: normal(
            m + numpyro.sample("shift", dist.Normal().expand([2]).mask(False))[0], y
        )
    ),
}


@pytest.mark.parametrize(
    "cause", [*REFUSED, *(pytest.param(k, marks=pytest.mark.slow) for k in REFUSED_AFTER_A_TRIAL)]
)
def test_what_it_cannot_fit_is_refused_by_name(cause):
    with pytest.raises(ValueError, match=cause):
        ps.fit_laplace((REFUSED | REFUSED_AFTER_A_TRIAL)[cause], X, Y, key=0)


def test_too_large_a_model_is_refused_before_anything_is_compiled(compilations):
    x, key = np.zeros((9000, 200)), np.zeros(2, np.uint32)
    with compilations() as made:
        with pytest.raises(ValueError, match=r"10,101 weights.* 9,000 observations.*fit_svi"):
            ps.fit_laplace(ps.Network(), x, x[:, 0], key=key)
        with pytest.raises(ValueError, match="at most 200,000 weights"):
            ps.fit_laplace(ps.Network(hidden=(1000,)), x[:9], x[:9, 0], key=key)
    assert not made


@pytest.mark.slow
def test_bad_data_is_named_and_a_noiseless_table_is_no_crash():
    network = ps.Network(hidden=())
    with pytest.raises(ps.DivergenceError, match="argument 2 holds nan in row 3"):
        ps.fit_laplace(network, X, np.where(np.arange(60) == 3, np.nan, Y), key=0)
    with pytest.raises(ps.DivergenceError, match="argument 1 holds nan in row 3"):
        ps.fit_laplace(network, np.where(np.arange(60)[:, None] == 3, np.nan, X), Y, key=0)
    for slope in (2.0, 3000.0):
        fit = ps.fit_laplace(network, X, slope * X[:, 0], key=0)
        np.testing.assert_allclose(fit.predict(X, key=0)["y"].mean(0) / slope, X[:, 0], atol=1e-3)
