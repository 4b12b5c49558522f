"""The default sampler as a kernel for NumPyro's own `MCMC`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn
from numpyro.util import is_prng_key

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.gibbs_hmc import GibbsHMC, State
from ppl_shrinkage.inference.mcmc.sampler import LogDensity, Position
from ppl_shrinkage.inference.mcmc.starts import random_start
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.checks import check_instance

#: In nats, and as a share of the energy. A larger change is not rounding's.
_SAME_ENERGY, _SAME_SHARE = 0.1, 1e-5


class AdaptState(NamedTuple):
    #: The longest step, as tuned. A trajectory takes between half of it and all.
    step_size: Array

    def __getattr__(self, name: str) -> Any:
        raise _no_such_field(f"adapt_state.{name}")


class KernelState(NamedTuple):
    """The fields have the names that NumPyro's kernels give them, for `extra_fields`."""

    z: Position
    rng_key: Array
    sampler_state: State
    potential_energy: Array
    energy: Array
    accept_prob: Array
    num_steps: Array
    diverging: Array

    @property
    def adapt_state(self) -> AdaptState:
        return AdaptState(self.sampler_state.step_size)

    def __getattr__(self, name: str) -> Any:
        raise _no_such_field(name)


class ShrinkageKernel(MCMCKernel):
    """The sampler of `fit_mcmc`, for `numpyro.infer.MCMC(ShrinkageKernel(model), ...)`.

    A chain that goes on from its `last_state` under other data warms up again before its first
    draw, since its old steps may all be rejected there.

    Its `extra_fields` are `potential_energy`, `energy`, `accept_prob`, `num_steps`, `diverging` and
    `adapt_state.step_size`.

    Args:
        model: As for `fit_mcmc`.
        sampler: By default `GibbsHMC()`.
    """

    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(self, model: Model, sampler: GibbsHMC | None = None) -> None:
        self.model, self._sampler = model, GibbsHMC() if sampler is None else sampler
        check_instance("sampler", self._sampler, GibbsHMC, "such as GibbsHMC(steps=100)")
        self._warmup = 0

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Position | None,
        model_args: tuple[Any, ...],
        model_kwargs: dict[str, Any],
    ) -> KernelState:
        self._warmup, log_density = num_warmup, self._log_density(model_args, model_kwargs)

        def first_state(key: Array, given: Position | None) -> KernelState:
            key, start_key = jax.random.split(key)
            start = random_start(self.model, as_key_data(start_key), log_density.inputs)
            position = {name: (given or {}).get(name, value) for name, value in start.items()}
            state = self._sampler.init(position, log_density, num_warmup)
            energy, counts = -log_density(position), (jnp.zeros((), t) for t in (float, int, bool))
            return KernelState(position, key, state, energy, energy, *counts)

        state = jax.jit(_for_each_chain(first_state, rng_key))(rng_key, init_params)
        is_known = not isinstance(state.energy, jax.core.Tracer)
        if is_known and not jnp.isfinite(state.energy).all():
            raise ValueError(
                "The chains cannot start, as the density is not finite. Check the data for NaN, "
                "and for targets outside the model's support."
            )
        return state

    def sample(
        self, state: KernelState, model_args: tuple[Any, ...], model_kwargs: dict[str, Any]
    ) -> KernelState:
        log_density = self._log_density(model_args, model_kwargs)

        def step(_: Array, state: KernelState) -> KernelState:
            key, step_key = jax.random.split(state.rng_key)
            before = state.sampler_state._replace(position=state.z)
            after, z, statistics = self._sampler.step(step_key, before, log_density, self._warmup)
            names = ("energy", "acceptance_rate", "n_steps", "diverging")
            return KernelState(z, key, after, -log_density(z), *(statistics[n] for n in names))

        def draw(state: KernelState) -> KernelState:
            energy, again = -log_density(state.z), self._warmup or self._sampler.default_warmup
            is_same = jnp.isclose(energy, state.potential_energy, _SAME_SHARE, _SAME_ENERGY)
            untuned = self._sampler.init(state.z, log_density, again)
            tuning = jax.tree.map(partial(jnp.where, is_same), state.sampler_state, untuned)
            steps, state = jnp.where(is_same, 1, again + 1), state._replace(sampler_state=tuning)
            return lax.fori_loop(0, steps, step, state)

        return _for_each_chain(draw, state.rng_key)(state)

    def postprocess_fn(
        self, model_args: tuple[Any, ...], model_kwargs: dict[str, Any]
    ) -> Callable[[Position], dict[str, Array]]:
        return partial(
            constrain_fn, self.model, model_args, model_kwargs, return_deterministic=True
        )

    def _log_density(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> LogDensity:
        return LogDensity(self.model, Inputs(tuple(args), dict(kwargs or {})))


def _for_each_chain(function: Callable[..., KernelState], key: Array) -> Callable[..., KernelState]:
    """`chain_method="vectorized"` hands a kernel all the chains at once."""
    return function if is_prng_key(key) else jax.vmap(function)


def _no_such_field(name: str) -> AttributeError:
    fields = ", ".join([*KernelState._fields, "adapt_state.step_size"])
    return AttributeError(f"ShrinkageKernel has no field {name!r}. Its fields are {fields}.")
