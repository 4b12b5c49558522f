"""`shrink`, and parameters that are pytrees."""

from functools import cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from flax import nnx
from numpyro import handlers
from numpyro.contrib.module import nnx_module

import ppl_shrinkage as ps
from tests.helpers import initial_params, line, rmse, terms

KEY, PRIOR = jax.random.key(0), ps.ARD()
RNG = np.random.default_rng(0)
CODES, Y = RNG.integers(6, size=(8, 5)), RNG.normal(size=8)


class Flax(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.words = nnx.Embed(6, 3, rngs=rngs)
        self.conv = nnx.Conv(3, 4, (2,), padding="VALID", rngs=rngs)
        self.out = nnx.Linear(4, 2, rngs=rngs)

    def __call__(self, codes):
        return self.out(jnp.tanh(self.conv(self.words(codes))).mean(axis=1))[:, 0]


class Equinox(eqx.Module):
    words: eqx.nn.Embedding = eqx.nn.Embedding(6, 3, key=KEY)
    conv: eqx.nn.Conv1d = eqx.nn.Conv1d(3, 4, 2, key=KEY)
    out: eqx.nn.Linear = eqx.nn.Linear(4, 2, key=KEY)

    def __call__(self, codes):
        def one(codes):
            return self.out(jnp.tanh(self.conv(jax.vmap(self.words)(codes).T)).mean(axis=1))[0]

        return jax.vmap(one)(codes)


def twin(codes, prior):
    hidden = ps.conv(
        "net.conv",
        ps.embed("net.words", codes, 6, 3, prior=prior),
        4,
        2,
        prior=prior,
        padding="valid",
    )
    return ps.dense("net.out", jnp.tanh(hidden).mean(axis=1), 2, prior=prior)[:, 0]


def program(mean_of):
    def model(x, y=None):
        mean = numpyro.deterministic("mean", mean_of(x))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(mean, 0.3), obs=y)

    return model


@pytest.mark.parametrize("prior", [ps.ARDADD(fan_in=True), ps.Horseshoe(0.1, 2.0), ps.SparseVD()])
@pytest.mark.parametrize("kind", [Flax, Equinox])
def test_a_module_has_the_bound_of_its_twin(kind, prior):
    module = kind()
    guides = [
        ps.EMGuide(program(mean_of), init_std=0.3)
        for mean_of in (
            lambda x: twin(x, prior),
            lambda x: ps.shrink("net", module, prior=prior)(x),
        )
    ]
    params = initial_params(guides[0], CODES, Y)
    wanted, found = (
        jax.jit(lambda g=g: terms(ps.ShrinkageELBO(), g, params, CODES, Y))() for g in guides
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


RNGS = nnx.Rngs(0)
READERS = {
    "grouped": (nnx.Conv(4, 6, (2,), feature_group_count=2, rngs=RNGS), lambda m, x: m(x)),
    "transposed": (
        nnx.ConvTranspose(4, 6, (2,), transpose_kernel=True, rngs=RNGS),
        lambda m, x: m(x),
    ),
    "general": (nnx.LinearGeneral(4, (2, 3), rngs=RNGS), lambda m, x: m(x)),
    "eqx grouped": (eqx.nn.Conv1d(4, 6, 2, groups=2, key=KEY), lambda m, x: m(x.T)),
    "eqx transposed": (eqx.nn.ConvTranspose1d(4, 6, 2, key=KEY), lambda m, x: m(x.T)),
    "eqx cell": (eqx.nn.GRUCell(4, 3, key=KEY), lambda m, x: m(x[0], jnp.ones(3))),
}


@pytest.mark.parametrize("name", READERS)
def test_a_scale_of_0_hides_exactly_its_input_however_the_weights_are_stored(name):
    (module, apply), x = READERS[name], RNG.normal(size=(3, 4))
    scales = dict.fromkeys(["net_unit_std", "net.input_unit_std"], np.array([1.0, 1, 0, 1]))
    drawn = handlers.seed(handlers.substitute(ps.shrink, scales), 0)("net", module, prior=PRIOR)
    slopes = jax.grad(lambda x: jnp.sum(jnp.sin(apply(drawn, x))))(x)
    assert np.any(slopes, axis=0).tolist() == [True, True, False, True]

    guide = ps.EMGuide(lambda: ps.shrink("net", module, prior=PRIOR))
    start = {k.removesuffix(".mean"): v for k, v in initial_params(guide).items()}
    same = handlers.substitute(ps.shrink, start)("net", module, prior=ps.FixedScale())
    np.testing.assert_allclose(apply(same, x), apply(module, x), atol=1e-6)


def small(library):
    if library == "flax":
        rngs = nnx.Rngs(0)
        return nnx.Sequential(nnx.Linear(2, 4, rngs=rngs), jnp.tanh, nnx.Linear(4, 1, rngs=rngs))
    return eqx.nn.MLP(2, 1, 4, 1, jnp.tanh, key=KEY)


@cache
def fitted(library, fit=ps.fit_svi):
    module, (x, y) = small(library), line(200)
    model = program(lambda x: jax.vmap(ps.shrink("net", module, prior=PRIOR))(x)[:, 0])
    short = {} if fit is ps.fit_svi else {"warmup": 150, "draws": 150, "chains": 2}
    return fit(model, x, y / 2, key=0, **short)


@pytest.mark.parametrize("library", ["flax", "equinox"])
def test_a_fit_gives_the_module_back_with_the_useless_input_at_0(library, tmp_path):
    (x, y), fit = line(200, seed=1), fitted(library)
    fit.save(tmp_path / "fit.zip")
    fit = ps.load(tmp_path / "fit.zip", fit.model)
    modules = fit.module(), fit.module("net", key=1), fit.module(key=2)
    outputs = [jax.vmap(module)(x)[:, 0] for module in modules]
    for module, output in zip(modules, outputs, strict=True):
        assert type(module) is type(small(library)) and rmse(output, y / 2) < 0.25
        assert np.array_equal(jax.vmap(module)(x * np.float32([1, 0]))[:, 0], output)
    assert not np.allclose(*outputs[1:])
    assert ps.relevance(fit, x, y)["selected"].tolist() == [True, False]
    assert ps.relevance(fit, x, y, of="units", layer="net.layers.0")["selected"].tolist() == [
        True,
        False,
    ]


def test_a_module_of_means_comes_from_a_model_that_has_a_positive_site_too():
    module = nnx.Sequential(nnx.LayerNorm(2, rngs=nnx.Rngs(0)), nnx.Linear(2, 1, rngs=nnx.Rngs(0)))

    def model(x, y):
        mean = ps.shrink("net", module, prior=PRIOR)(x)[:, 0]
        noise = numpyro.sample("noise", dist.Uniform(2, 3))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(mean, noise - 2), obs=y)

    fit = ps.fit_svi(model, *line(20), key=0, steps=5)
    scale = fit.module().layers[0].scale[...]
    np.testing.assert_array_equal(scale, fit.params["net.layers.0.scale.mean"])


@pytest.mark.slow
@pytest.mark.usefixtures("fully_optimised")
@pytest.mark.parametrize(("library", "fit"), [("flax", ps.fit_mcmc), ("equinox", ps.fit_nuts)])
def test_the_samplers_take_a_module(library, fit):
    (x, y), found = line(200, seed=1), fitted(library, fit)
    assert rmse(jax.vmap(found.module(key=0))(x)[:, 0], y / 2) < 0.25
    assert ps.to_arviz(found, draws=10).posterior["net.layers.0_weight"].shape == (2, 10, 2, 4)
    assert ps.diagnose(found).measures["r_hat"] < 1.2
    with pytest.raises(ValueError, match="without a key"):
        found.module()


def test_priors_go_by_path_and_other_parameters_keep_their_values():
    rngs = nnx.Rngs(0)
    module = nnx.Dict(
        body=small("flax"), norm=nnx.LayerNorm(3, rngs=rngs), out=nnx.Linear(3, 1, rngs=rngs)
    )
    before = jax.tree.map(np.array, nnx.state(module))
    with handlers.seed(rng_seed=0), handlers.trace() as sites:
        ps.shrink("net", module, prior={"body": PRIOR, "*": ps.FixedScale()})
    assert [name for name in sites if "unit" in name] == [
        f"net.body.layers.{i}_unit_std" for i in (0, 2)
    ]
    assert np.all(sites["net.norm.scale"]["fn"].mean == 1)
    assert jax.tree.all(jax.tree.map(np.array_equal, before, nnx.state(module)))


@pytest.mark.parametrize(
    ("module", "prior", "message"),
    [
        (nnx.BatchNorm(2, rngs=RNGS), PRIOR, r"running statistics.*eval\(\)"),
        (eqx.nn.BatchNorm(2, "rows", mode="batch"), PRIOR, "running statistics.*LayerNorm"),
        (nnx.Dropout(0.5, rngs=RNGS), PRIOR, "same mask"),
        (nnx.LayerNorm(2, rngs=RNGS), PRIOR, "no linear"),
        (Flax(), {"conv": PRIOR}, "No prior is given for 'out'"),
        (Flax(), {"cnov": PRIOR, "*": PRIOR}, "matches 'cnov'"),
        (Flax, PRIOR, "takes a flax"),
    ],
)
def test_refusals(module, prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.shrink("net", module, prior=prior)


def test_the_guide_fits_a_parameter_that_is_a_pytree(tmp_path):
    module, (x, y) = nnx.Linear(2, 1, rngs=nnx.Rngs(0)), line(200)
    model = program(lambda x: nnx_module("line", module)(x)[:, 0])
    ps.fit_svi(model, x, y, key=0).save(tmp_path / "fit.zip")
    found = ps.load(tmp_path / "fit.zip", model).params["line$params"]
    wanted = np.linalg.lstsq(np.c_[np.ones(200), x], y)[0]
    np.testing.assert_allclose(
        np.hstack(list(map(np.ravel, jax.tree.leaves(found)))), wanted, atol=1e-3
    )
