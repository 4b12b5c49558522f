"""`conv`, `embed` and `weights`, each against `dense`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import handlers
from numpyro.contrib.control_flow import scan

import ppl_shrinkage as ps
from benchmarks.studies import sequences
from ppl_shrinkage.model.layers import conv
from tests.helpers import initial_params, terms

RNG = np.random.default_rng(0)
CODES, Y = RNG.integers(5, size=16), RNG.normal(size=16)
ONE_HOT = np.eye(5)[CODES]
NOISE = ps.GaussianNoise(0.5)
PRIORS = [
    ps.ARD(parametrization=ps.Hierarchical(), fan_in=True),
    ps.ARDADD(),
    ps.Horseshoe(0.3, 1.0),
    ps.SparseVD(),
    ps.Dropout(NOISE),
    ps.Dropout(NOISE, structure=ps.WeightARD),
]
ESTIMATORS = [ps.WeightSampling(), ps.LocalReparametrization(), ps.Flipout()]


def program(layer):
    def model(x, y=None):
        mean = numpyro.deterministic("mean", jnp.tanh(layer(x)).reshape(len(x), -1).sum(axis=1))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(mean, 0.5), obs=y)

    return model


def mean_terms(layer, x, estimator, draws=1):
    guide = ps.EMGuide(program(layer), init_std=0.5)
    objective = ps.ShrinkageELBO(draws, estimator=estimator)
    return jax.jit(lambda p: terms(objective, guide, p, x, Y))(initial_params(guide, x, Y))


@pytest.mark.parametrize(("prior", "estimator"), list(zip(PRIORS, ESTIMATORS * 2, strict=True)))
def test_a_one_by_one_convolution_has_the_dense_layer_s_bound(prior, estimator):
    found = mean_terms(
        lambda x: ps.conv("a", x, 3, 1, prior=prior), ONE_HOT[:, None, None], estimator
    )
    wanted = mean_terms(lambda x: ps.dense("a", x, 3, prior=prior), ONE_HOT, estimator)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "estimator"), list(zip(PRIORS, ESTIMATORS[::-1] * 2, strict=True))
)
def test_an_embedding_has_the_bound_of_dense_on_one_hot_rows(prior, estimator):
    found = mean_terms(lambda x: ps.embed("a", x, 5, 3, prior=prior), CODES, estimator, 4000)
    wanted = mean_terms(
        lambda x: ps.dense("a", x, 3, prior=prior, bias=False), ONE_HOT, estimator, 4000
    )
    np.testing.assert_allclose(found.kl, wanted.kl, rtol=1e-5)
    np.testing.assert_allclose(found.fit, wanted.fit, rtol=0.02)


def test_a_code_that_repeats_in_a_row_takes_one_draw():
    def difference(x):
        vectors = ps.embed("a", x, 5, 3, prior=ps.Dropout(NOISE))
        return vectors[:, 0] - vectors[:, 2]

    codes = np.c_[CODES, 4 - CODES, CODES]
    found = float(mean_terms(difference, codes, ps.Flipout()).fit)
    assert found == pytest.approx(-float(dist.Normal(0, 0.5).log_prob(Y).sum()), rel=1e-5)


@pytest.mark.parametrize("prior", PRIORS[:4])
def test_a_bare_tensor_has_the_dense_layer_s_bound(prior):
    found = mean_terms(lambda x: x @ ps.weights("a", (5, 3), prior=prior), ONE_HOT, ESTIMATORS[0])
    wanted = mean_terms(
        lambda x: ps.dense("a", x, 3, prior=prior, bias=False), ONE_HOT, ESTIMATORS[0]
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_a_group_is_a_place_on_the_group_axis():
    scales = np.array([1.0, 0.0, 2.0])
    model = handlers.seed(handlers.substitute(ps.weights, {"a_unit_std": scales}), 0)
    drawn = model("a", (400, 3, 5), prior=ps.ARD(), group_axis=-2)
    np.testing.assert_allclose(drawn.std(axis=(0, 2)), scales, rtol=0.06)


def test_noise_on_single_weights_drops_each_apart():
    prior = ps.Dropout(ps.BernoulliNoise(0.3), structure=ps.WeightARD)
    is_dropped = np.asarray(handlers.seed(ps.weights, 0)("a", (50, 50), prior=prior)) == 0
    assert is_dropped.mean() == pytest.approx(0.3, abs=0.03) and not is_dropped.all(axis=1).any()


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize(
    ("shape", "window", "stride", "padding", "ends"),
    [
        ((2, 9, 3), (4,), (2,), "same", "SAME"),
        ((2, 7, 8, 3), (3, 2), (1, 3), "VALID", "VALID"),
        ((2, 7, 8, 3), (3, 5), (2, 1), (0, 2), [(0, 0), (2, 2)]),
    ],
)
def test_the_convolution_is_xla_s(shape, window, stride, padding, ends, on_cpu, monkeypatch):
    monkeypatch.setattr(conv, "is_on_cpu", lambda: on_cpu)
    x = RNG.normal(size=shape).astype(np.float32)
    with handlers.seed(rng_seed=0), handlers.trace() as sites:
        found = ps.conv("a", x, 4, window, prior=ps.FixedScale(), stride=stride, padding=padding)
    weight = np.moveaxis(sites["a_weight"]["value"], (-1, -2), (0, 1))
    wanted = lax.conv_general_dilated(np.moveaxis(x, -1, 1), weight, stride, ends)
    np.testing.assert_allclose(
        found, np.moveaxis(wanted, 1, -1) + sites["a_bias"]["value"], atol=1e-4
    )


def channels(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6, 3))
    return x, np.tanh(x[:, 1:, 1] - x[:, :-1, 1]).sum(axis=1) + 0.5 * rng.normal(size=rows)


CONVOLVED = program(lambda x: ps.conv("a", x, 1, 2, prior=ps.ARD(), padding="valid"))


@pytest.mark.slow
@pytest.mark.parametrize("fit", [ps.fit_svi, ps.fit_mcmc])
def test_a_convolution_finds_its_channel(fit):
    found = fit(
        CONVOLVED, *channels(), key=0, **({} if fit is ps.fit_svi else {"sampler": ps.GibbsHMC(30)})
    )
    np.testing.assert_allclose(
        found.sample(key=0)["a_weight"].mean(0)[..., 0], [[0, -1, 0], [0, 1, 0]], atol=0.15
    )
    assert ps.relevance(found)["selected"].tolist() == [False, True, False]
    assert ps.to_arviz(found, draws=20).posterior["a_weight"].dims[-2:] == ("a_input", "a_output")
    on_new_rows = ps.diagnose(found, *channels(seed=1))
    assert "calibration" in on_new_rows.measures.keys() - on_new_rows.problems.keys()


def test_local_reparametrization_of_shared_weights_is_labelled():
    objective = ps.ShrinkageELBO(estimator=ps.LocalReparametrization())
    fit = ps.fit_svi(CONVOLVED, *channels(), key=0, steps=5, objective=objective)
    assert "afresh for each of its uses" in fit.explain_departure()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_relevance_names_the_categories_that_matter_and_a_wrong_code_is_refused():
    codes = np.arange(300) % 5
    y = np.tanh(1.0 * (codes == 2)) + 0.1 * RNG.normal(size=300)
    fit = ps.fit_svi(program(lambda x: ps.embed("a", x, 5, 1, prior=ps.ARD())), codes, y, key=0)
    assert ps.relevance(fit, of="units")["selected"].tolist() == [0, 0, 1, 0, 0]
    for code in (5, -1):
        with pytest.raises(ValueError, match="a code that embed lacks"):
            fit.predict(np.array([code]), key=0)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int16, np.uint32])
def test_codes_of_any_width_find_their_rows(kind):
    table = np.arange(70_000.0)[:, None]
    embed = handlers.substitute(ps.embed, {"a_weight": table})
    found = embed("a", np.array([0, 5, 127], kind), len(table), 1, prior=ps.FixedScale())
    np.testing.assert_array_equal(found[:, 0], [0, 5, 127])


def autoregression(x, y=None, inside=None):
    slope = ps.weights("slope", 2, prior=ps.ARD())

    def step(last, observed):
        if inside:
            inside()
        now = numpyro.sample("y", dist.Normal(slope[0] * last + slope[1], 0.1), obs=observed)
        return now, None

    scan(step, x[0], y, length=len(x))


def test_weights_work_in_numpyro_s_scan():
    y = np.zeros(200)
    for at, noise in enumerate(np.random.default_rng(0).normal(size=199)):
        y[at + 1] = 0.7 * y[at] + 0.1 * noise
    fit = ps.fit_svi(autoregression, y[:-1], y[1:], key=0)
    wanted = np.polyfit(y[:-1], y[1:], 1)[0]
    assert fit.params["slope_weight.mean"][0] == pytest.approx(wanted, abs=0.02)
    assert fit.predict(y[:50], key=0, draws=3)["y"].shape == (3, 50)


def in_a_jax_scan(x, y):
    def step(total, row):
        return total + ps.weights("a", 1, prior=ps.ARD())[0], None

    numpyro.sample("y", dist.Normal(lax.scan(step, 0.0, x)[0]), obs=y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            lambda x, y: autoregression(x, y, lambda: numpyro.sample("z", dist.Normal())),
            "inside a scan",
        ),
        (in_a_jax_scan, "inside a scan"),
        (program(lambda x: ps.conv("a", x[:, None], 1, 2, prior=ps.ARD())), r"x\[..., None\]"),
        (
            program(lambda x: ps.conv("a", x[:, None, None], 1, (2, 2), prior=ps.ARD())),
            "need 1 number",
        ),
        (
            program(lambda x: ps.conv("a", x[:, None, None], 1, 2, prior=ps.ARD(), padding=0)),
            "larger",
        ),
        (program(lambda x: ps.embed("a", x, 2, 1, prior=ps.ARD())), "integer codes"),
        (program(lambda x: ps.weights("a", (2, 3), prior=ps.ARD(), group_axis=2)), "has 2 axes"),
    ],
)
def test_refusals(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.fit_svi(model, Y, Y, key=0)


@pytest.mark.slow
@pytest.mark.usefixtures("fully_optimised")
def test_a_recurrent_cell_finds_its_channels():
    (row,) = sequences.measure(range(100, 101))
    assert row["selected"] == row["real"]
