"""`shrink`, and parameters that are pytrees."""

from functools import cache, partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from flax import linen, nnx
from jax.example_libraries import stax
from numpyro import handlers
from numpyro.contrib.module import flax_module, nnx_module
from numpyro.infer.autoguide import AutoNormal

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.module_constants import module_constants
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


@pytest.mark.parametrize(
    "prior",
    [
        pytest.param(ps.ARDADD(fan_in=True), marks=pytest.mark.newest),
        pytest.param(ps.Horseshoe(0.1, 2.0), marks=pytest.mark.slow),
        pytest.param(ps.SparseVD(), marks=pytest.mark.slow),
    ],
)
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
    "einsum": (nnx.Einsum("ti,hio->tho", (2, 4, 3), (2, 3), rngs=RNGS), lambda m, x: m(x)),
    "einsum by row": (nnx.Einsum("...i,o...i->...o", (2, 3, 4), rngs=RNGS), lambda m, x: m(x)),
    "lora": (
        nnx.LoRA(4, 2, 3, b_initializer=nnx.initializers.ones, rngs=RNGS),
        lambda m, x: m(x),
    ),
    "eqx grouped": (eqx.nn.Conv1d(4, 6, 2, groups=2, key=KEY), lambda m, x: m(x.T)),
    "eqx transposed": (eqx.nn.ConvTranspose1d(4, 6, 2, key=KEY), lambda m, x: m(x.T)),
    "eqx cell": (eqx.nn.GRUCell(4, 3, key=KEY), lambda m, x: m(x[0], jnp.ones(3))),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.newest
def test_a_scale_of_0_hides_exactly_its_input_however_the_weights_are_stored(name):
    (module, apply), x = READERS[name], RNG.normal(size=(3, 4))
    sites = "net_unit_std", "net.input_unit_std", "net.lora_a_unit_std"
    scales = dict.fromkeys(sites, np.array([1.0, 1, 0, 1]))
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


@pytest.mark.slow
@pytest.mark.parametrize("library", ["flax", "equinox"])
@pytest.mark.newest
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


@pytest.mark.slow
@pytest.mark.newest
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
@pytest.mark.parametrize(("library", "fit"), [("flax", ps.fit_mcmc), ("equinox", ps.fit_nuts)])
def test_the_samplers_take_a_module(library, fit):
    (x, y), found = line(200, seed=1), fitted(library, fit)
    assert rmse(jax.vmap(found.module(key=0))(x)[:, 0], y / 2) < 0.25
    assert ps.to_arviz(found, draws=10).posterior["net.layers.0_weight"].shape == (2, 10, 2, 4)
    assert ps.diagnose(found).measures["r_hat"] < 1.2
    with pytest.raises(ValueError, match="without a key"):
        found.module()


@pytest.mark.newest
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
        (nnx.Dropout(0.5), PRIOR, r"same mask.*eval\(\)"),
        (nnx.MultiHeadAttention(1, 2, dropout_rate=0.1, rngs=RNGS), PRIOR, "same mask"),
        (eqx.nn.Dropout(0.5), PRIOR, "same mask.*inference_mode"),
        (eqx.nn.MultiheadAttention(1, 2, dropout_p=0.1, key=KEY), PRIOR, "same mask"),
        (eqx.nn.Linear(2, 2, dtype=jnp.complex64, key=KEY), PRIOR, "'weight' is complex"),
        (nnx.LayerNorm(2, rngs=RNGS), PRIOR, "no linear"),
        (Flax(), {"conv": PRIOR}, "No prior is given for 'out'"),
        (Flax(), {"cnov": PRIOR, "*": PRIOR}, "matches 'cnov'"),
        (Flax, PRIOR, "takes a flax"),
    ],
)
@pytest.mark.newest
def test_refusals(module, prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.shrink("net", module, prior=prior)


def sites_of(module, **options):
    with handlers.seed(rng_seed=0), handlers.trace() as sites:
        drawn = ps.shrink("net", module, **{"prior": ps.FixedScale()} | options)
    return drawn, set(sites)


@pytest.mark.newest
def test_dropout_that_is_off_is_accepted():
    module = nnx.Sequential(nnx.Dropout(0.5), nnx.Linear(2, 1, rngs=RNGS))
    module.eval()
    layers = [eqx.nn.Dropout(0.5), eqx.nn.Linear(2, 1, key=KEY)]
    for off in (module, eqx.nn.inference_mode(eqx.nn.Sequential(layers))):
        assert sites_of(off)[1] == {"net.layers.1_weight", "net.layers.1_bias"}


@pytest.mark.newest
def test_adapters_get_the_prior_and_any_path_can_be_held_fixed():
    module = nnx.Dict(a=nnx.LoRALinear(2, 3, lora_rank=1, rngs=RNGS), b=nnx.Linear(3, 1, rngs=RNGS))
    drawn, sites = sites_of(module, prior={"a": ps.FixedScale()}, fixed=["b", "*.kernel"])
    assert sites == {"net.a.lora.lora_a_weight", "net.a.lora.lora_b_weight", "net.a.bias"}
    for layer in "ab":
        np.testing.assert_array_equal(drawn[layer].kernel[...], module[layer].kernel[...])
    assert sites_of(module["b"], fixed="bias")[1] == {"net_weight"}
    with pytest.raises(ValueError, match=r"No parameter's path matches 'c'.*'a\.bias'"):
        sites_of(module, fixed="c")


@pytest.mark.newest
def test_layers_within_a_subclass_of_a_layer_get_the_prior():
    class Adapted(eqx.nn.Linear):
        extra: eqx.nn.Linear

        def __init__(self):
            super().__init__(2, 1, use_bias=False, key=KEY)
            self.extra = eqx.nn.Linear(2, 1, use_bias=False, key=KEY)

    assert sites_of(Adapted())[1] == {"net_weight", "net.extra_weight"}


class Counting(nnx.Module):
    def __init__(self, store):
        self.linear, self.calls = nnx.Linear(2, 1, rngs=nnx.Rngs(0)), nnx.Variable(np.zeros(1, int))
        self.linear.kernel = store(np.ones((2, 1)))

    def __call__(self, x):
        self.calls[...] = self.calls[...] + 1
        return self.linear(x)[:, 0]


@pytest.mark.parametrize(
    "store",
    [
        nnx.Param,
        lambda values: nnx.Param(np.float32(values)),
        lambda values: nnx.Param(jnp.array(values), ref=True),
    ],
    ids=["float64", "float32", "reference"],
)
@pytest.mark.newest
def test_a_module_of_arrays_that_can_be_written_to_is_never_changed(store):
    module, (x, y) = Counting(store), line(20)
    drawn, _ = sites_of(module)
    assert not np.allclose(drawn(x), x.sum(axis=1))
    model = program(lambda x: ps.shrink("net", module, prior=ps.FixedScale())(x))
    ps.fit_svi(model, x, y, key=0, steps=5).module()
    assert np.all(module.linear.kernel[...] == 1) and module.calls[...] == 0


class Scaled(eqx.Module):
    """A line between a constant and a parameter, which are stored alike."""

    constant: np.ndarray
    linear: eqx.nn.Linear
    offset: jax.Array

    @eqx.filter_jit
    def __call__(self, row):
        return self.linear(row * jax.lax.stop_gradient(self.constant))[0] + self.offset


SCALED = Scaled(np.array([2.0, 0.5]), eqx.nn.Linear(2, 1, use_bias=False, key=KEY), jnp.zeros(()))
scaled = program(lambda x: jax.vmap(ps.shrink("net", SCALED, prior=ps.FixedScale()))(x))


@pytest.mark.parametrize(
    "fit",
    [
        pytest.param(ps.fit_svi, marks=pytest.mark.newest),
        *(
            pytest.param(fit, marks=pytest.mark.slow)
            for fit in (
                ps.fit_laplace,
                partial(ps.fit_mcmc, chains=1, draws=200, sampler=ps.GibbsHMC(steps=20)),
                partial(ps.fit_svi, guide=AutoNormal(scaled)),
            )
        ),
    ],
)
def test_an_array_under_stop_gradient_stays_as_it_was_given(fit, tmp_path):
    x, y = line(200)
    fit(scaled, x, y, key=0).save(tmp_path / "fit.zip")
    found = ps.load(tmp_path / "fit.zip", scaled)
    assert found.sample(key=0, draws=1).keys() == {"net.linear_weight", "net.offset"}
    for means in (found.predict(x, key=0)["mean"], found.as_function(key=0)(x)["y"]):
        assert rmse(means, 2 * x[:, 0] + 1) < 0.08
    module = found.module(key=None if found.has_moments else 0)
    np.testing.assert_array_equal(module.constant, SCALED.constant)
    with pytest.raises(ValueError, match=r"holds 'net\.constant' fixed"):
        _ = found.guide


@pytest.mark.newest
def test_a_frozen_part_is_found_but_not_one_that_is_unused_or_has_a_gradient_elsewhere():
    names = "frozen", "twice", "unused"
    module = nnx.Dict({name: nnx.Linear(2, 1, use_bias=False, rngs=RNGS) for name in names})

    def mean(x, freeze=jax.lax.stop_gradient):
        net = ps.shrink("net", module, prior=PRIOR)
        return (freeze(net["frozen"](x) + net["twice"](x)) + net["twice"](x))[:, 0]

    inputs = Inputs.of(line(20))
    assert module_constants(program(mean), inputs) == ("net.frozen.kernel",)
    two_scopes = program(lambda x: mean(x) + handlers.scope(mean, "other")(x, lambda h: h))
    with pytest.raises(ValueError, match="a gradient in one scope and none in another"):
        module_constants(two_scopes, inputs)


NNX_LINE = nnx.Linear(2, 1, rngs=nnx.Rngs(0))


def stax_line(x):
    return numpyro.module("line", stax.Dense(1), x.shape)(x)[:, 0]


def linen_line(x):
    return flax_module("line", linen.Dense(1), input_shape=x.shape)(x)[:, 0]


def nnx_line(x):
    return nnx_module("line", NNX_LINE)(x)[:, 0]


@pytest.mark.parametrize(
    "mean_of",
    [
        pytest.param(nnx_line, marks=pytest.mark.newest),
        stax_line,
        pytest.param(linen_line, marks=pytest.mark.slow),
    ],
)
def test_the_guide_fits_a_parameter_that_is_a_pytree(mean_of, tmp_path):
    model, (x, y) = program(mean_of), line(200)
    ps.fit_svi(model, x, y, key=0).save(tmp_path / "fit.zip")
    fit, design = ps.load(tmp_path / "fit.zip", model), np.c_[np.ones(200), x]
    found = np.hstack(list(map(np.ravel, jax.tree.leaves(fit.params["line$params"]))))
    wanted = np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(np.sort(found), np.sort(wanted), atol=1e-3)
    np.testing.assert_allclose(
        fit.predict(x, key=0, draws=1)["mean"][0], design @ wanted, atol=5e-3
    )
