from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import ppl_shrinkage as ps
from tests.helpers import line, linear_model

pytestmark = pytest.mark.filterwarnings("ignore:Var.* is infinite")
X, Y = np.ones((1, 1)), np.array([0.5])
WEIGHT = {"unit_weight": np.array([[1.5]])}


def one_unit(noise, likelihood=dist.Normal, **options):
    def model(x, y):
        mean = ps.dense("unit", x, 1, prior=ps.Dropout(noise, **options), bias=False)[:, 0]
        numpyro.sample("y", likelihood(mean), obs=y)

    return model


def gap(model, x=X, y=Y, **options):
    return ps.jensen_gap(model, x, y, **{"key": 0, "values": WEIGHT, **options})


def test_the_expanded_gap_matches_the_oracle(oracle):
    for case in oracle["expanded_jensen_gap"]["cases"]:
        found = gap(one_unit(ps.GaussianNoise(case["width"])), draws=100_000)
        assert found.estimate == pytest.approx(case["gap"], abs=3.5 * found.standard_error)
        assert found.standard_error < 0.01 * case["gap"]
        assert found.first_order == pytest.approx(0.5 * case["width"] ** 2 * 1.5**2, rel=1e-5)


@pytest.mark.slow
def test_the_standard_error_is_the_spread_of_repeated_estimates():
    model = one_unit(ps.GaussianNoise(0.5))
    repeats = [gap(model, np.ones((3, 1)), Y.repeat(3), key=key, draws=250) for key in range(40)]
    spread = np.std([found.estimate for found in repeats], ddof=1)
    assert np.mean([found.standard_error for found in repeats]) == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize("shared", [False, True])
def test_the_bernoulli_gap_matches_enumeration(shared):
    y = np.array([0.5, 2.0, 1.0])
    by_mask = stats.norm.logpdf(y, [[0.0], [1.5 / 0.8]])
    by_mask = by_mask.sum(axis=1) if shared else by_mask
    exact = np.sum(np.log([0.2, 0.8] @ np.exp(by_mask)) - [0.2, 0.8] @ by_mask)
    model = one_unit(ps.BernoulliNoise(0.2, rescale=True))
    found = gap(model, np.ones((3, 1)), y, shared_noise=shared, draws=50_000)
    assert found.estimate == pytest.approx(exact, abs=3.5 * found.standard_error)


@pytest.mark.parametrize("structure", [ps.ARD, ps.ADD])
def test_the_hierarchical_gap_matches_the_student_t_marginal(structure):
    a, b, weights = 30.0, 20.0, np.array([[1.5], [-0.2]])
    noise = ps.InverseNakagamiNoise(a, b)
    model = one_unit(noise, structure=structure, parametrization=ps.Hierarchical())
    found = gap(model, np.ones((1, 2)), values={"unit_weight": weights}, draws=50_000)

    groups = list(weights) if structure is ps.ARD else [weights[:, 0]]
    precision, exact, first_order = stats.gamma(a, scale=1 / b), 0, 0
    for w in groups:
        exact += stats.multivariate_t(shape=b / a * np.eye(len(w)), df=2 * a).logpdf(w)
        exact -= precision.expect(lambda p, w=w: stats.norm.logpdf(w, 0, p**-0.5).sum())
        first_order += 0.5 * precision.var() * (len(w) / (2 * a / b) - w @ w / 2) ** 2
    assert found.parametrization == ps.Hierarchical()
    assert found.estimate == pytest.approx(exact, abs=3.5 * found.standard_error)
    assert found.first_order == pytest.approx(first_order, rel=1e-4)


@pytest.mark.parametrize(
    "noise",
    [ps.BernoulliNoise(0.1), ps.GaussianNoise(0.1), ps.RayleighNoise(), ps.HalfCauchyNoise()],
    ids=str,
)
def test_an_infinite_hierarchical_gap_is_called_so(noise):
    found = gap(one_unit(noise), parametrization=ps.Hierarchical())
    assert (found.estimate, found.standard_error) == (np.inf, None)
    assert "hierarchical Jensen gap is infinite" in str(found)


def test_heavy_tailed_noise_makes_the_expanded_gap_infinite_only_under_a_light_likelihood():
    likelihood = ps.GaussianLikelihood(ps.InputDependentNoise())
    network = ps.Network(hidden=(), prior=ps.Dropout(ps.HalfCauchyNoise()), likelihood=likelihood)
    values = {"output_weight": np.eye(2), "output_bias": np.zeros(2)}
    assert gap(network, np.ones((1, 2)), values=values).estimate == np.inf
    for noise in (ps.HalfCauchyNoise(1e-4), ps.InverseNakagamiNoise(0.9, 1)):
        assert "expanded Jensen gap is infinite" in str(gap(one_unit(noise)))
    assert np.isfinite(gap(one_unit(ps.InverseNakagamiNoise(3, 3))).estimate)

    found = gap(one_unit(ps.HalfCauchyNoise(), lambda mean: dist.StudentT(3, mean)))
    marginal = stats.halfcauchy.expect(lambda xi: stats.t.pdf(0.5, 3, 1.5 * xi))
    exact = np.log(marginal) - stats.halfcauchy.expect(lambda xi: stats.t.logpdf(0.5, 3, 1.5 * xi))
    assert found.estimate == pytest.approx(exact, abs=3.5 * found.standard_error)
    assert found.first_order == np.inf
    assert "rare draws" in found.note


def test_an_estimate_that_rests_on_a_few_draws_says_so():
    model = one_unit(ps.GaussianNoise(0.5))
    assert "Raise draws" in str(gap(model, y=np.array([20.0]), draws=250))
    assert gap(model, draws=250).note == ""


@pytest.mark.slow
def test_a_posterior_is_taken_at_its_means():
    x, y = line(20)
    prior = ps.Dropout(ps.GaussianNoise(0.01), structure=ps.ARDADD)
    network = ps.Network(hidden=(3,), blocks=1, prior=prior, activation="tanh")
    fit = ps.fit_svi(network, x, y, key=0, steps=100)
    values = {k.removesuffix(".mean"): v for k, v in fit.params.items() if k.endswith(".mean")}
    values["noise"] = np.exp(values["noise"])
    found = ps.jensen_gap(fit, x, y, key=0)
    by_hand = ps.jensen_gap(network, x, y, key=0, values=values)
    assert found.estimate == pytest.approx(by_hand.estimate, rel=1e-3)
    assert found.estimate == pytest.approx(found.first_order, rel=0.05)


@pytest.mark.slow
def test_a_regressor_s_gap_does_not_depend_on_the_data_s_units():
    x, y = (values.astype(float) for values in line(20))
    settings = {"hidden": (), "blocks": 0, "steps": 300, "members": 1, "random_state": 0}
    model = ps.ShrinkageRegressor(prior=ps.Dropout(ps.GaussianNoise(0.002)), **settings)
    found, in_other_units = (
        ps.jensen_gap(model.fit(*data), *data, key=0) for data in ((x, y), (x + 100, 1000 * y))
    )
    assert found.estimate == pytest.approx(in_other_units.estimate, rel=0.01)
    assert found.estimate == pytest.approx(found.first_order, rel=0.05)
    ensemble = ps.load(Path(__file__).parents[1] / "saved" / "format1-ensemble.zip")
    with pytest.raises(ValueError, match="members=1"):
        ps.jensen_gap(ensemble, pd.DataFrame(x, columns=["signal", "junk"]), y, key=0)


def test_mistakes_are_refused_with_the_reason():
    model = one_unit(ps.GaussianNoise(0.5))
    with pytest.raises(ValueError, match="'unit_weight' needs a value of shape"):
        gap(model, values={})
    with pytest.raises(ValueError, match="does not use"):
        gap(model, values={**WEIGHT, "typo": 1.0})
    values = {"linear_weight": np.ones((1, 1)), "linear_bias": np.ones(1), "noise": 1.0}
    with pytest.raises(ValueError, match="no Dropout layer"):
        gap(linear_model, values=values)


def test_the_plot_draws_the_true_curves_and_names_the_infinite_ones():
    expanded, hierarchical = (
        {line.get_label(): line.get_xydata() for line in axes.lines}
        for axes in ps.plot_noise_variances().axes
    )
    x, y = expanded["Rayleigh"].T
    np.testing.assert_allclose(y, (1 - np.pi / 4) * x)
    x, y = hierarchical["inverse Nakagami (shape 3)"].T
    np.testing.assert_allclose(y, 3 / (2 * x) ** 2)
    assert "half-Cauchy: infinite" in expanded
    assert sum(label.endswith("infinite") for label in hierarchical) == 4
