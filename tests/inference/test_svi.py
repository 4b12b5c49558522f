import _thread
import io
import signal
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_shrinkage as ps
from ppl_shrinkage.inference.svi import loop
from ppl_shrinkage.inference.svi.batches import BatchStream
from ppl_shrinkage.inference.svi.optimizer import cosine_adam
from ppl_shrinkage.runtime import progress
from tests.helpers import line, linear_model, plain_linear_model
from tests.marks import slow_except

X, Y = line(60)
KNOWN_NOISE = ps.GaussianLikelihood(ps.FixedNoise(0.8))


def quick_fit(x=X, y=Y, **options):
    return ps.fit_svi(linear_model, x, y, **{"key": 0, "steps": 300, "batch_size": 10, **options})


@pytest.mark.parametrize(
    ("estimator", "batch_size", "weighted"),
    [
        (ps.WeightSampling(), None, False),
        (ps.LocalReparametrization(), 16, True),
        (ps.Flipout(), None, True),
        (ps.Flipout(), 16, False),
    ],
    ids=str,
)
def test_a_linear_model_reaches_the_exact_posterior_mean(estimator, batch_size, weighted):
    x = X @ np.array([[1, 0.7], [0, 0.7]], np.float32)
    weights = np.arange(60) % 3 if weighted else np.ones(60)
    # The prior is tight, so that a wrong balance between it and the data would show.
    network = ps.Network(hidden=(), prior=ps.FixedScale(0.15), likelihood=KNOWN_NOISE)
    objective = ps.ShrinkageELBO(4, estimator=estimator)
    options = {"batch_size": batch_size, "weights": weights if weighted else None}
    params = ps.fit_svi(network, x, Y, key=0, objective=objective, **options).params

    design = np.column_stack([x, np.ones(60)])
    precision = design.T * weights @ design / 0.8**2 + np.diag([0.15**-2, 0.15**-2, 1])
    exact = np.linalg.solve(precision, design.T @ (weights * Y) / 0.8**2)
    mean, log_std = (
        np.append(params[f"output_weight.{name}"], params[f"output_bias.{name}"])
        for name in ("mean", "log_std")
    )
    np.testing.assert_allclose(mean, exact, atol=0.01)
    np.testing.assert_allclose(np.exp(log_std), np.diag(precision) ** -0.5, rtol=0.06)


@pytest.mark.parametrize(
    "hyperprior", slow_except([ps.HalfCauchy(), ps.LogUniform()], ps.HalfCauchy()), ids=str
)
def test_ard_switches_an_irrelevant_input_off(hyperprior):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=300)
    network = ps.Network(hidden=(16,), prior=ps.ARD(hyperprior), activation="tanh")
    objective = ps.ShrinkageELBO(estimator=ps.LocalReparametrization(), warmup_steps=1000)
    fit = ps.fit_svi(network, x, y, key=0, batch_size=64, objective=objective, steps=8000)
    used, unused = np.sqrt(np.mean(fit.sample(key=0)["hidden0_weight"] ** 2, axis=(0, 2)))
    assert unused < used / 30
    assert fit.log_predictive_density(x, y, key=0).mean() > 0.5


def test_each_target_learns_its_own_noise():
    x, clean = line(500, noise=0)
    y = clean[:, None] + [0.1, 5] * np.random.default_rng(1).normal(size=(500, 2))
    fit = ps.fit_svi(ps.Network(hidden=(), targets=2), x, y, key=0)
    np.testing.assert_allclose(fit.sample(key=0)["noise"].mean(axis=0), [0.1, 5], rtol=0.1)


def test_the_history_holds_fit_and_kl_apart_and_shows_the_warm_up():
    history = quick_fit(objective=ps.ShrinkageELBO(kl_weight=0.5, warmup_steps=100)).history
    np.testing.assert_allclose(history.loss, history.fit + history.kl_weight * history.kl)
    np.testing.assert_allclose(history.kl_weight[[1, 50, 100, 300]], [0.005, 0.25, 0.5, 0.5])
    assert history.fit.tail(20).mean() < history.fit.head(20).mean()


def test_the_warm_up_reaches_the_gradient():
    def model(y):
        ps.dense("unused", y[:, None], 1, prior=ps.FixedScale(1.0), bias=False)
        numpyro.sample("y", dist.Normal(), obs=y)

    objective = ps.ShrinkageELBO(kl_weight=0.5, warmup_steps=4)
    fit = ps.fit_svi(model, Y, key=0, steps=6, objective=objective, optimizer=optax.sgd(0.1))
    # While σ is small, the KL's gradient in log σ is -1.
    climbed = 0.1 * 0.5 * (0.25 + 0.5 + 0.75 + 1 + 1 + 1)
    assert fit.params["unused_weight.log_std"] == pytest.approx(np.log(0.01) + climbed, abs=1e-3)


def test_a_column_of_targets_is_the_same_fit_or_an_error():
    network = ps.Network(hidden=())
    flat, column = (ps.fit_svi(network, X, y, key=0, steps=20) for y in (Y, Y[:, None]))
    np.testing.assert_allclose(flat.history, column.history, rtol=1e-6)
    with pytest.raises(ValueError, match=r"data of shape \(60, 1\).*shape \(60,\)"):
        ps.fit_svi(linear_model, X, Y[:, None], key=0)


def test_the_key_alone_decides_the_result(monkeypatch):
    first = quick_fit()
    monkeypatch.setattr(progress, "_SECONDS_PER_CHUNK", 0)
    np.testing.assert_equal(quick_fit().params, first.params)
    assert quick_fit(key=1).params["noise.mean"] != first.params["noise.mean"]


def test_refits_compile_nothing_even_with_a_new_optimiser_closure_or_row_count(compilations):
    def refit(rows, steps):
        options = {"steps": steps, "batch_size": 11, "optimizer": optax.adam(0.0123)}
        ps.fit_svi(lambda x, y: linear_model(x, y), *line(rows, seed=rows), key=rows, **options)

    with compilations() as first:
        refit(100, 10)
    with compilations() as later:
        refit(100, 10)
        refit(777, 5000)
    assert first
    assert not later


def test_optimisers_that_need_the_loss_work():
    plateau = optax.chain(optax.adam(0.05), optax.contrib.reduce_on_plateau(patience=500))
    params = quick_fit(optimizer=plateau).params
    assert params["linear_weight.mean"][0, 0] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("optimizer", [optax.sgd(10.0), optax.adam(30.0)], ids=["sgd", "adam"])
def test_divergence_names_the_step_and_a_remedy(optimizer):
    with pytest.raises(ps.DivergenceError, match=r"at step \d+.*Lower the learning rate"):
        quick_fit(optimizer=optimizer)


def test_a_finite_blow_up_is_divergence_too():
    network = ps.Network(hidden=(), prior=ps.FixedScale(), likelihood=KNOWN_NOISE)
    optimizer = optax.chain(optax.adam(0.05), optax.scale(-1.0))
    with pytest.raises(ps.DivergenceError, match="the loss went from"):
        ps.fit_svi(network, X, Y, key=0, steps=4000, optimizer=optimizer)


def test_nan_in_the_data_is_located():
    x = X.copy()
    x[17, 1] = np.nan
    with pytest.raises(ps.DivergenceError, match="argument 1 holds nan in row 17"):
        quick_fit(x)


def test_ctrl_c_stops_training_at_the_next_chunk(monkeypatch, request):
    # A shell's background jobs ignore Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    chunks = []

    def interrupt_in_the_third_chunk(finite, *_):
        chunks.append(len(finite))
        if len(chunks) == 3:
            _thread.interrupt_main()

    monkeypatch.setattr(loop, "check_finite", interrupt_in_the_third_chunk)
    with pytest.raises(KeyboardInterrupt):
        quick_fit(steps=10**7)
    assert sum(chunks) < 10_000


@pytest.mark.parametrize("on_a_terminal", [True, False])
def test_the_progress_bar_shows_only_on_a_terminal(monkeypatch, on_a_terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return on_a_terminal

    monkeypatch.setattr(sys, "stderr", Stream())
    quick_fit()
    assert ("/300" in sys.stderr.getvalue()) == on_a_terminal


@given(st.lists(st.booleans(), min_size=1, max_size=30).filter(any), st.integers(1, 40))
def test_batches_visit_every_used_row_once_an_epoch(used, batch_size):
    stream = BatchStream(np.array(used), batch_size, np.random.default_rng(0))
    taken = np.concatenate([stream.take(1), stream.take(sum(used) - 1)])
    for epoch in taken.reshape(batch_size, sum(used)):
        assert sorted(epoch) == np.flatnonzero(used).tolist()


def per_row_effect(x, y):
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(numpyro.sample("effect", dist.Normal())), obs=y)


def summed_likelihood(x, y):
    numpyro.sample("y", dist.Normal(x[:, 0]).to_event(), obs=y)


def scales_itself(x, y):
    numpyro.handlers.scale(linear_model, 60 / len(x))(x, y)


def sized_plate(**sizes):
    def model(x, y):
        with numpyro.plate("rows", 60, **sizes):
            numpyro.sample("y", dist.Normal(), obs=y)

    return model


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (per_row_effect, (X, Y), {"batch_size": 10}, "'effect' has one value for each row"),
        (summed_likelihood, (X, Y), {"batch_size": 10}, "one entry for each row"),
        (scales_itself, (X, Y), {"batch_size": 10}, "would count twice"),
        (sized_plate(), (X, Y), {"batch_size": 10}, r"Size its plate with len\(x\)"),
        (sized_plate(subsample_size=5), (X, Y), {}, "pass batch_size"),
        (linear_model, (X,), {}, "observes nothing"),
        (linear_model, (X, Y[:9]), {}, "argument 2 has 9"),
        (linear_model, (X, 3), {}, "model_kwargs"),
        (linear_model, (X[:0], Y[:0]), {}, "no rows"),
        (linear_model, (X, Y.astype(str)), {}, "Encode it as numbers"),
        (linear_model, (X, Y), {"steps": 0}, "steps must be"),
        (linear_model, (X, Y), {"batch_size": 0}, "batch_size must be"),
        (linear_model, (X, Y), {"weights": -np.ones(60)}, "no weight negative"),
        (linear_model, (X, Y), {"weights": np.ones(3)}, r"shape \(60,\)"),
        (linear_model, (X, Y), {"optimizer": numpyro.optim.Adam(0.1)}, "an Optax optimiser"),
        (linear_model, (X, Y), {"guide": ps.EMGuide(per_row_effect)}, "another model"),
        (linear_model, (X, Y), {"objective": ps.ShrinkageELBO(warmup_steps=10**6)}, "Shorten"),
    ],
)
def test_mistakes_are_refused_with_the_reason(model, data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.fit_svi(model, *data, key=0, **options)


def test_one_huge_gradient_does_not_stall_the_default_optimiser():
    optimizer = cosine_adam(0.01)

    def step(state, gradient):
        update, state = optimizer.update(gradient, state, done=0.0)
        return state, update

    _, updates = jax.lax.scan(step, optimizer.init(0.0), np.array([1e9] + [100.0] * 300))
    assert updates[-1] == pytest.approx(-0.01, rel=0.1)


@pytest.mark.parametrize(
    "optimizer", [optax.MultiSteps(optax.adam(0.03), 2), optax.lbfgs()], ids=["MultiSteps", "lbfgs"]
)
def test_optimisers_with_other_interfaces_find_the_line(optimizer):
    # A line search needs a loss without noise. On the ELBO, it ends wherever its last step lands.
    options = {"steps": 1000, "optimizer": optimizer, "objective": ps.MonteCarloBound()}
    fit = ps.fit_svi(plain_linear_model, X, Y, key=0, **options)
    np.testing.assert_allclose(fit.params["linear_weight.mean"][:, 0], [2, 0], atol=0.15)


def test_lookahead_is_refused_by_name():
    chained = optax.chain(optax.clip(1.0), optax.lookahead(optax.adam(0.01), 5, 0.5))
    with pytest.raises(ValueError, match=r"optax\.lookahead keeps"):
        ps.fit_svi(linear_model, X, Y, key=0, optimizer=chained)
