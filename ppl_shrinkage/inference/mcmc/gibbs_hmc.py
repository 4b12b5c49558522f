"""The default sampler: exact updates of the scales, and long Hamiltonian trajectories between."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import IntegratorState, velocity_verlet

from ppl_shrinkage.inference.mcmc.masses import MassRule, mass_rules
from ppl_shrinkage.inference.mcmc.sampler import LogDensity, Position, Sampler, check_target_accept
from ppl_shrinkage.inference.mcmc.scale_moves import update_scales
from ppl_shrinkage.inference.mcmc.scaled_layer import scaled_layers
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from ppl_shrinkage.support.checks import check_count

_FIRST_STEP_SIZE = 0.05
# One freak gradient would otherwise leave a weight too heavy to move.
_MOST_FIRST_CURVATURE, _MOST_GROWTH = 1e4, 10.0
_DIVERGENT_ERROR = 1000.0
_LEAST_ACCEPTANCE = 0.2
#: A trajectory's length, in about the standard deviations of one number given all the others.
_SHORTEST_TRAJECTORY = 0.01


class State(NamedTuple):
    position: Position
    draws_made: Array
    #: The longest step. Each trajectory takes between half of it and all, so that none resonates.
    step_size: Array
    #: Below every step that diverged late in the warm-up.
    stable_step_size: Array
    curvatures: dict[str, Array]


@dataclass(frozen=True)
class GibbsHMC(Sampler):
    """The default sampler of `fit_mcmc`. It is exact, whatever these settings are.

    Args:
        steps: Gradients in each draw's trajectory. A draw takes time in proportion.
        target_accept: Higher gives smaller steps, and fewer divergences.
    """

    steps: int = 350
    target_accept: float = 0.7

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_target_accept(self.target_accept)

    @property
    def name(self) -> str:
        return "MCMC"

    def init(self, position: Position, log_density: LogDensity, warmup: int) -> State:
        rules = mass_rules(scaled_layers(log_density, position), position)
        curvatures = _curvatures(rules, position, jax.grad(log_density)(position))
        curvatures = {name: jnp.clip(c, 1, _MOST_FIRST_CURVATURE) for name, c in curvatures.items()}
        step_size, stable = jnp.array([_FIRST_STEP_SIZE, jnp.inf])
        return State(position, jnp.zeros((), int), step_size, stable, curvatures)

    def step(
        self, key: Array, state: State, log_density: LogDensity, warmup: int
    ) -> tuple[State, Position, dict[str, Array]]:
        stream, layers = RandomStream(as_key_data(key)), scaled_layers(log_density, state.position)
        density = jax.jit(log_density.__call__)  # so that its uses share one trace
        position = update_scales(stream["scales"], layers, state.position, density)
        rules = mass_rules(layers, position)
        masses = {name: rule.mass(state.curvatures[name]) for name, rule in rules.items()}
        step_size = state.step_size * (1 + stream["jitter"].uniform(())) / 2
        moved, gradient, statistics = self._trajectory(
            stream, lambda z: -density(position | z), position, masses, step_size
        )
        state = state._replace(position=position | moved, draws_made=state.draws_made + 1)
        seen = _curvatures(rules, moved, gradient)
        adapted = self._adapted(state, seen, statistics, warmup)
        state = jax.tree.map(partial(jnp.where, state.draws_made <= warmup), adapted, state)
        return state, state.position, statistics

    def problems(self, history: Mapping[str, np.ndarray]) -> Mapping[str, tuple[float, str]]:
        diverging, acceptance = history["diverging"], history["acceptance_rate"].mean(axis=1).min()
        remedy = "Give it a longer warmup, or a sampler=GibbsHMC(...) with a higher target_accept."
        diverged = (
            f"{diverging.sum():,} of {diverging.size:,} draws diverged, so the sampler may have "
            f"missed part of the posterior. {remedy}"
        )
        stuck = f"One chain accepts only {acceptance:.0%} of its trajectories. {remedy}"
        step_size = history["step_size"].mean(axis=1).min()
        frozen = (
            f"One chain is frozen: its steps have shrunk to {step_size:.1g}. Rounding may swamp "
            "the density: standardise the data, or use jax.config.update('jax_enable_x64', True)."
        )
        is_frozen = step_size * self.steps < _SHORTEST_TRAJECTORY
        return {
            "step_size": (step_size, frozen if is_frozen else ""),
            "divergences": (diverging.sum(), diverged if diverging.any() else ""),
            "acceptance": (acceptance, stuck if acceptance < _LEAST_ACCEPTANCE else ""),
        }

    def _trajectory(
        self,
        stream: RandomStream,
        potential: Callable[[Position], Array],
        position: Position,
        masses: dict[str, Array],
        step_size: Array,
    ) -> tuple[Position, Position, dict[str, Array]]:
        def kinetic(masses: Position, momenta: Position) -> Any:
            return sum(jnp.sum(momenta[name] ** 2 / masses[name]) for name in momenta) / 2

        begin, leapfrog = velocity_verlet(potential, kinetic)
        values = {name: position[name] for name in masses}
        momenta = {
            n: jnp.sqrt(masses[n]) * stream["momentum"][n].normal(values[n].shape) for n in masses
        }
        first = begin(values, momenta)

        # Only the last energy is needed, and XLA drops those that the loop does not carry.
        def advance(_: Array, at: IntegratorState) -> IntegratorState:
            return leapfrog(step_size, masses, at)._replace(potential_energy=None)

        last = lax.fori_loop(0, self.steps, advance, first._replace(potential_energy=None))
        before = first.potential_energy + kinetic(masses, first.r)
        after = potential(last.z) + kinetic(masses, last.r)
        error = jnp.where(jnp.isfinite(after), after - before, jnp.inf)
        chance = jnp.minimum(1, jnp.exp(-error))
        is_accepted = stream["accept"].uniform(()) < chance
        values, slope, energy = jax.tree.map(
            partial(jnp.where, is_accepted),
            (last.z, last.z_grad, after),
            (first.z, first.z_grad, before),
        )
        statistics = {
            "diverging": error > _DIVERGENT_ERROR,
            "n_steps": jnp.asarray(self.steps, int),
            "acceptance_rate": chance,
            "step_size": step_size,
            "energy": energy,
        }
        return values, jax.tree.map(jnp.negative, slope), statistics

    def _adapted(
        self, state: State, seen: dict[str, Array], statistics: dict[str, Array], warmup: int
    ) -> State:
        """Early gradients are far too large, so the curvatures forget. They settle first."""
        count = state.draws_made
        memory = jnp.where(count < 0.85 * warmup, jnp.maximum(0.7, 1 - 5 / count), 1.0)
        curvatures = {
            name: memory * old + (1 - memory) * jnp.fmin(seen[name], _MOST_GROWTH * old)
            for name, old in state.curvatures.items()
        }
        is_late_divergence = statistics["diverging"] & (count > 0.6 * warmup)
        stable = jnp.where(
            is_late_divergence, 0.85 * statistics["step_size"], state.stable_step_size
        )
        miss = statistics["acceptance_rate"] - self.target_accept
        step_size = jnp.minimum(state.step_size * jnp.exp(2 * miss * (count + 2) ** -0.6), stable)
        return state._replace(step_size=step_size, stable_step_size=stable, curvatures=curvatures)


def _curvatures(
    rules: dict[str, MassRule], values: Position, gradient: Position
) -> dict[str, Array]:
    return {name: rule.curvature(values[name], gradient[name]) for name, rule in rules.items()}
