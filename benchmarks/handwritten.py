"""The baseline for speed: the timed models in plain JAX, with nothing general about it.

It has every optimisation that the engine has: the same generator, shuffling on the host, one
compiled loop, an M-step shared by all draws, and the same convolution. The tests check that its
loss is the engine's.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from benchmarks.studies.lenet import pooled
from ppl_shrinkage.benchmark.harness.stock_numpyro import CONCENTRATION, RATE
from ppl_shrinkage.inference.svi.batches import BatchStream
from ppl_shrinkage.model.layers.conv import Convolution
from ppl_shrinkage.runtime.randomness import RandomStream

Params = dict[str, Array]
#: (params, x, y, key data, N / B) → loss
Loss = Callable[[Params, Array, Array, Array, float], Array]

DROPOUT_RATE, NOISE_STD = 0.05, 0.3
_LAYERS = ("hidden0", "block0", "output")
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def trainer(
    loss: Loss, optimizer: optax.GradientTransformation, x: Array, y: Array, batch_size: int
) -> Callable[[Params, int], Any]:
    """Return a function that trains from given parameters for a given number of steps."""

    @jax.jit
    def scan(params: Params, x: Array, y: Array, rows: Array, key_data: Array) -> Any:
        def step(state: Any, plan: tuple[Array, Array]) -> tuple[Any, Array]:
            params, optimizer_state = state
            batch = [array.at[plan[0]].get(mode="promise_in_bounds") for array in (x, y)]
            value, gradient = jax.value_and_grad(loss)(params, *batch, plan[1], len(x) / batch_size)
            updates, optimizer_state = optimizer.update(gradient, optimizer_state)
            return (optax.apply_updates(params, updates), optimizer_state), value

        return lax.scan(step, (params, optimizer.init(params)), (rows, key_data))

    def train(params: Params, steps: int) -> Any:
        rng = np.random.default_rng(0)
        rows = BatchStream(np.ones(len(x)), batch_size, rng).take(steps)
        return scan(params, x, y, rows, rng.integers(2**32, size=(steps, 2), dtype=np.uint32))

    return train


def ard_add_loss(estimator: str, draws: int) -> Loss:
    """Build the loss of a residual network with inverse gamma scales and a learned noise."""

    def loss(params: Params, x: Array, y: Array, key_data: Array, scale: float) -> Array:
        def one_draw(draw: Array | int) -> Array:
            stream = RandomStream(key_data, draw)
            layer = partial(_layer, params, estimator, stream)
            hidden = jax.nn.relu(layer("hidden0", x))
            hidden += jax.nn.relu(layer("block0", hidden))
            errors = layer("output", hidden)[:, 0] - y
            standard = stream["noise"].normal((1,))
            log_noise = params["noise.mean"] + jnp.exp(params["noise.log_std"]) * standard
            noise = jnp.exp(log_noise)
            fit = jnp.sum(0.5 * (errors / noise) ** 2 + log_noise + _HALF_LOG_TWO_PI)
            log_q = -0.5 * standard**2 - params["noise.log_std"] - _HALF_LOG_TWO_PI - log_noise
            return scale * fit + jnp.sum(log_q + jnp.log1p(noise**2) + math.log(math.pi / 2))

        fit = one_draw(0) if draws == 1 else jax.vmap(one_draw)(jnp.arange(draws)).mean()
        return fit + sum(_layer_kl(params, name) for name in _LAYERS)

    return loss


def tail_adaptive_loss(draws: int) -> Loss:
    """Build the loss of one hidden layer with Bernoulli dropout, point weights and fixed noise."""
    inverse_ranks = 1 / np.arange(1, draws + 1)

    def loss(params: Params, x: Array, y: Array, key_data: Array, scale: float) -> Array:
        def log_likelihood(draw: Array) -> Array:
            def layer(name: str, inputs: Array) -> Array:
                uniform = RandomStream(key_data, draw)[name]["per row"]["unit"].uniform(
                    inputs.shape
                )
                kept = inputs * (uniform > DROPOUT_RATE)
                return kept @ params[f"{name}_weight.mean"] + params[f"{name}_bias.mean"]

            errors = layer("output", jax.nn.relu(layer("hidden0", x)))[:, 0] - y
            return -0.5 * (errors / NOISE_STD) ** 2 - math.log(NOISE_STD) - _HALF_LOG_TWO_PI

        by_draw = jax.vmap(log_likelihood)(jnp.arange(draws))
        order = jnp.argsort(-lax.stop_gradient(by_draw), axis=0)
        fit = jnp.asarray(inverse_ranks / inverse_ranks.sum()) @ jnp.take_along_axis(
            by_draw, order, 0
        )
        prior = sum(jnp.sum(0.5 * value**2 + _HALF_LOG_TWO_PI) for value in params.values())
        return prior - scale * fit.sum()

    return loss


def lenet_loss(estimator: str) -> Loss:
    """Build the loss of LeNet-5, with an inverse gamma scale for each input."""

    def loss(params: Params, x: Array, y: Array, key_data: Array, scale: float) -> Array:
        layer = partial(_layer, params, estimator, RandomStream(key_data))
        for name in ("conv1", "conv2"):
            x = pooled(layer(name, x, Convolution((1, 1), ((0, 0), (0, 0)))))
        logits = layer("output", jax.nn.relu(layer("hidden", x.reshape(len(x), -1))))
        fit = -jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 10))
        return scale * fit + sum(
            _layer_kl(params, n) for n in ("conv1", "conv2", "hidden", "output")
        )

    return loss


def _layer(
    params: Params,
    estimator: str,
    stream: RandomStream,
    name: str,
    x: Array,
    apply: Any = jnp.matmul,
) -> Array:
    weight, bias = params[f"{name}_weight.mean"], params[f"{name}_bias.mean"]
    weight_log_std, bias_log_std = params[f"{name}_weight.log_std"], params[f"{name}_bias.log_std"]
    stream = stream[name]
    if estimator == "local-reparametrization":
        variance = apply(x**2, jnp.exp(weight_log_std) ** 2) + jnp.exp(bias_log_std) ** 2
        noise = stream["output"].normal(variance.shape)
        return apply(x, weight) + bias + jnp.sqrt(variance + 1e-16) * noise
    weight_change = jnp.exp(weight_log_std) * stream["weight"].normal(weight.shape)
    bias_change = jnp.exp(bias_log_std) * stream["bias"].normal(bias.shape)
    if estimator == "weight-sampling":
        return apply(x, weight + weight_change) + (bias + bias_change)
    change = (x * stream["signs in"].signs(x.shape)) @ weight_change + bias_change
    return x @ weight + bias + change * stream["signs out"].signs(change.shape)


def _layer_kl(params: Params, name: str) -> Array:
    weight, bias = params[f"{name}_weight.mean"], params[f"{name}_bias.mean"]
    weight_log_std, bias_log_std = params[f"{name}_weight.log_std"], params[f"{name}_bias.log_std"]
    width = weight.size // weight.shape[-2]
    moments = jnp.sum(weight**2 + jnp.exp(weight_log_std) ** 2, (*range(weight.ndim - 2), -1))
    bias_moment = jnp.sum(bias**2 + jnp.exp(bias_log_std) ** 2)
    kl = -weight_log_std.sum() - bias_log_std.sum() - 0.5 * (weight.size + bias.size)
    tau = jnp.ones(())
    if name == "block0":
        moments = jnp.append(moments, bias_moment)
        tau = _block_variance(lax.stop_gradient(moments), width)
        kl -= _log_inverse_gamma(tau)
    else:
        kl += 0.5 * bias_moment
    unit = (lax.stop_gradient(moments) / tau + 2 * RATE) / (width + 2 * CONCENTRATION + 2)
    variance = unit * tau
    return kl + jnp.sum(
        0.5 * (width * jnp.log(variance) + moments / variance) - _log_inverse_gamma(unit)
    )


def _block_variance(moments: Array, width: int) -> Array:
    """Solve the block's M-step by Newton's method in log τ, under the inverse gamma."""

    def newton(search: tuple[Array, Array]) -> tuple[Array, Array]:
        precision = jnp.exp(-search[0])
        share = 2 * RATE / (moments * precision + 2 * RATE)
        pull = 0.5 * (width + 2 * CONCENTRATION + 2) * share
        value = pull.sum() - (len(moments) - 1) * (CONCENTRATION + 1) - RATE * precision
        step = jnp.clip(value / (jnp.sum(pull * (1 - share)) + RATE * precision), -2, 2)
        return search[0] - step, step

    start = (jnp.zeros(()), jnp.ones(()))
    return jnp.exp(lax.while_loop(lambda search: jnp.abs(search[1]) > 1e-3, newton, start)[0])


def _log_inverse_gamma(variance: Array) -> Array:
    constant = CONCENTRATION * math.log(RATE) - math.lgamma(CONCENTRATION)
    return constant - (CONCENTRATION + 1) * jnp.log(variance) - RATE / variance
