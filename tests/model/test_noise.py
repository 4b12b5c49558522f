import warnings

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from scipy import integrate, stats

import ppl_shrinkage as ps
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data

# Each continuous noise, with its law written independently.
LAWS = {
    ps.GaussianNoise(0.5): stats.norm(1, 0.5),
    ps.GaussianNoise(0.7, loc=0.0): stats.norm(0, 0.7),
    ps.GaussianNoise(0.01): stats.norm(1, 0.01),
    ps.RayleighNoise(0.6): stats.rayleigh(scale=0.6),
    ps.InverseNakagamiNoise(3, 2): stats.gengamma(3, -2, scale=np.sqrt(2)),
    ps.InverseNakagamiNoise(0.8, 1): stats.gengamma(0.8, -2),
    ps.HalfCauchyNoise(0.4): stats.halfcauchy(scale=0.4),
}
STREAM = RandomStream(as_key_data(0))


def sampled_weights(prior):
    def model():
        ps.dense("a", np.ones((1, 5000)), 1, prior=prior, bias=False)

    draws = jax.jit(Predictive(model, num_samples=1))(jax.random.key(0))
    return np.asarray(draws["a_weight"], float).ravel()


def test_marginal_densities_match_the_oracle(oracle):
    noises = {
        "rayleigh(scale=1)": ps.RayleighNoise(1),
        "inverse_nakagami: xi^2 ~ InverseGamma(3, 3)": ps.InverseNakagamiNoise(3, 3),
        "half_cauchy(scale=1)": ps.HalfCauchyNoise(1),
        "normal(loc=1, scale=0.5)": ps.GaussianNoise(0.5, loc=1),
    }
    for case in oracle["marginal_density"]:
        found = noises[case["noise"]].marginal_density([case["w"], -case["w"]])
        np.testing.assert_allclose(found, case["density"], rtol=1e-7)


@pytest.mark.parametrize("noise", LAWS, ids=str)
def test_sampled_weights_follow_the_marginal_in_both_parametrizations(noise):
    grid = np.exp(np.linspace(-14, 12, 700))
    half = integrate.cumulative_trapezoid(
        grid * noise.marginal_density(grid, base_std=2.0), np.log(grid), initial=0
    )
    assert half[-1] == pytest.approx(0.5, abs=1e-3)

    def cdf(weight):
        return 0.5 + np.sign(weight) * np.interp(np.abs(weight), grid, half)

    for form in (ps.Expanded(), ps.Hierarchical()):
        with warnings.catch_warnings(action="ignore"):
            prior = ps.Dropout(noise, parametrization=form, base_std=2.0)
        assert stats.kstest(sampled_weights(prior), cdf).pvalue > 0.001


@pytest.mark.parametrize(("rescale", "slab_std"), [(False, 1.0), (True, 1 / 0.7)])
def test_bernoulli_noise_is_a_spike_and_a_slab(rescale, slab_std):
    noise = ps.BernoulliNoise(0.3, rescale=rescale)
    weights = sampled_weights(ps.Dropout(noise))
    assert stats.binomtest(np.sum(weights == 0), len(weights), 0.3).pvalue > 0.001
    assert stats.kstest(weights[weights != 0], stats.norm(0, slab_std).cdf).pvalue > 0.001
    assert noise.marginal_density(0.4) == pytest.approx(0.7 * stats.norm.pdf(0.4, 0, slab_std))
    scales = np.asarray(noise.to_scale(noise.draw(STREAM, (200_000,))))
    assert (noise.mean, noise.variance) == pytest.approx((scales.mean(), scales.var()), rel=0.01)
    assert noise.precision_variance == np.inf


@pytest.mark.parametrize("noise", LAWS, ids=str)
def test_training_draws_follow_the_law(noise):
    draws = np.asarray(jax.jit(lambda: noise.draw(STREAM, (100_000,)))(), float)
    assert stats.kstest(draws, LAWS[noise].cdf).pvalue > 0.001


def test_finite_moments_match_quadrature():
    for noise in (ps.GaussianNoise(0.5), ps.RayleighNoise(0.6), ps.InverseNakagamiNoise(3, 2)):
        law = LAWS[noise]
        assert noise.mean == pytest.approx(law.expect(lambda xi: xi))
        assert noise.variance == pytest.approx(law.expect(lambda xi: xi**2) - noise.mean**2)
    assert noise.moment(-2) == pytest.approx(law.expect(lambda xi: xi**-2))
    assert noise.precision_variance == pytest.approx(law.expect(lambda xi: (xi**-2 - 1.5) ** 2))


def test_infinite_moments_are_inf():
    for noise in (ps.GaussianNoise(0.01), ps.RayleighNoise(), ps.HalfCauchyNoise()):
        assert noise.moment(-2) == noise.precision_variance == np.inf
    assert ps.HalfCauchyNoise().mean == ps.HalfCauchyNoise().variance == np.inf
    assert ps.InverseNakagamiNoise(0.8, 1).mean < ps.InverseNakagamiNoise(0.8, 1).variance == np.inf


def test_a_network_puts_each_structure_s_noise_where_it_belongs():
    def noise_sites(structure):
        prior = ps.Dropout(ps.BernoulliNoise(0.1), structure=structure)
        predictive = Predictive(ps.Network(hidden=(3,), blocks=1, prior=prior), num_samples=1)
        sites = jax.eval_shape(predictive, jax.random.key(0), np.ones((1, 2)))
        return {name.removesuffix("_noise") for name in sites if name.endswith("_noise")}

    units = {"hidden0_unit", "block0_unit", "output_unit"}
    assert noise_sites(ps.ARD) == units
    assert noise_sites(ps.ADD) == {"block0_block"}
    assert noise_sites(ps.ARDADD) == units | {"block0_block"}


def test_an_objective_of_minus_infinity_gets_a_warning():
    with pytest.warns(UserWarning, match=r"Var\[ξ\] is infinite"):
        ps.Dropout(ps.HalfCauchyNoise())
    with pytest.warns(UserWarning, match="expectation is -∞"):
        ps.Dropout(ps.RayleighNoise(), parametrization=ps.Hierarchical())
    with warnings.catch_warnings(action="error"):
        ps.Dropout(ps.InverseNakagamiNoise(), parametrization=ps.Hierarchical())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ps.BernoulliNoise(1.0), "below 1"),
        (lambda: ps.BernoulliNoise(-0.1), "at least 0"),
        (lambda: ps.BernoulliNoise(float("nan")), "at least 0"),
        (lambda: ps.GaussianNoise(0), "std must be a positive"),
        (lambda: ps.Dropout(0.1), r"BernoulliNoise\(0.1\)"),
        (lambda: ps.Dropout(ps.RayleighNoise(), structure=ps.ADD()), "without brackets"),
        (
            lambda: ps.Dropout(ps.BernoulliNoise(0.1), parametrization=ps.Hierarchical()),
            "no density",
        ),
        (lambda: ps.Network(prior=ps.Dropout(ps.RayleighNoise(), structure=ps.ADD)), "has none"),
        (lambda: ps.ARD(ps.RayleighNoise()), "hyperprior must be"),
        (lambda: ps.GaussianLikelihood(ps.GaussianNoise(1)), "FixedNoise"),
    ],
)
def test_what_has_no_meaning_is_refused_at_construction(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
