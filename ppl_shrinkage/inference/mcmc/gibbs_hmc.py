"""The default sampler: exact updates of the scales, and long Hamiltonian trajectories between."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.inference.mcmc.masses import MassRule, mass_rules
from ppl_shrinkage.inference.mcmc.sampler import LogDensity, Position, Sampler, check_target_accept
from ppl_shrinkage.inference.mcmc.scale_moves import update_scales
from ppl_shrinkage.inference.mcmc.scaled_layer import scaled_layers
from ppl_shrinkage.inference.mcmc.trajectory import Move, hamiltonian_move
from ppl_shrinkage.inference.mcmc.widths import Width
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from ppl_shrinkage.support.checks import check_count

_FIRST_STEP_SIZE = 0.05
# One freak gradient would otherwise leave a weight too heavy to move.
_MOST_FIRST_CURVATURE, _MOST_GROWTH = 1e4, 10.0
_MOST_STEPS, _MOST_RETRIES = 350, 5
_LEAST_ACCEPTANCE, _MOST_RETRIED = 0.2, 0.05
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
    #: Empty if the number of steps is given.
    widths: dict[str, Width]
    #: Its length in draws. As a run-time value, it lets chains of any warm-up share compiled code.
    warmup: Array


@dataclass(frozen=True)
class GibbsHMC(Sampler):
    """The default sampler of `fit_mcmc`. It is exact, whatever these settings are.

    Each draw has four parts.

    - Each group's scales are drawn from their exact conditional. For `HalfCauchy` that uses an
      auxiliary variable (Makalic and Schmidt, 2016).
    - A few scales are stretched together with their weights (Yu and Meng, 2011), which frees a
      group that is switched off. A horseshoe's τ also moves with the weights that are off.
    - All other sites follow one Hamiltonian trajectory. A weight's mass follows its scales (Neal,
      1996) and the curvature that the data add.
    - A trajectory whose energy rises by over 20 has diverged, and is tried again with smaller steps
      (delayed rejection; Modi, Barnett and Carpenter, 2023). A retry counts only if the coarser
      trajectories back from its end diverge too, which keeps the chain exact.

    In the history, `diverging` marks a draw whose every try diverged, and `n_steps` counts all its
    gradients.

    The model's own density accepts each move, so the chain stays exact even if the program uses a
    scale in another way. A layer moves by the trajectories alone if it is tempered, or has a noise,
    a slab, a sampled hyperparameter, weights that are not Gaussian, or no `gibbs_step`.

    Args:
        steps: Gradients in each draw's trajectory. A draw takes time in proportion. By default
            the warm-up chooses enough to cross the posterior where it is widest, up to 350.
        target_accept: Higher gives smaller steps, and fewer divergences.
        retries: How often a trajectory that diverges tries again, each time in four times the
            steps. Chains that run as one batch, as on a GPU, all wait for it.
    """

    steps: int | None = None
    target_accept: float = 0.7
    retries: int = 2

    def __post_init__(self) -> None:
        if self.steps is not None:
            check_count("steps", self.steps)
        check_target_accept(self.target_accept)
        check_count("retries", self.retries, minimum=0)
        if self.retries > _MOST_RETRIES:
            raise ValueError(f"{self.retries} retries take thousands of times the steps. Lower it.")

    @property
    def name(self) -> str:
        return "MCMC"

    def init(self, position: Position, log_density: LogDensity, warmup: int) -> State:
        rules = mass_rules(scaled_layers(log_density, position), position)
        curvatures = _curvatures(rules, position, jax.grad(log_density)(position))
        curvatures = {name: jnp.clip(c, 1, _MOST_FIRST_CURVATURE) for name, c in curvatures.items()}
        step_size, stable = jnp.array([_FIRST_STEP_SIZE, jnp.inf])
        widths = {} if self.steps else {name: Width.unknown(position[name]) for name in rules}
        draws_made, length = jnp.array([0, warmup], int)
        return State(position, draws_made, step_size, stable, curvatures, widths, length)

    def step(
        self, key: Array, state: State, log_density: LogDensity, warmup: int
    ) -> tuple[State, Position, dict[str, Array]]:
        stream, layers = RandomStream(as_key_data(key)), scaled_layers(log_density, state.position)
        density = jax.jit(log_density.__call__)  # so that its uses share one trace
        position = update_scales(stream["scales"], layers, state.position, density)
        rules = mass_rules(layers, position)
        masses = {name: rule.mass(state.curvatures[name]) for name, rule in rules.items()}
        step_size = state.step_size * (1 + stream["jitter"].uniform(())) / 2
        is_warmup = state.draws_made < state.warmup
        move = hamiltonian_move(
            stream,
            lambda z: -density(position | z),
            position,
            masses,
            step_size,
            self._steps(state),
            jnp.where(is_warmup, 0, self.retries),  # The warm-up shrinks the step instead.
        )
        state = state._replace(position=position | move.position, draws_made=state.draws_made + 1)
        adapted = self._adapted(state, rules, move)
        state = jax.tree.map(partial(jnp.where, is_warmup), adapted, state)
        return state, state.position, move.statistics

    def problems(self, history: Mapping[str, np.ndarray]) -> Mapping[str, tuple[float, str]]:
        diverging, acceptance = history["diverging"], history["acceptance_rate"].mean(axis=1).min()
        remedy = "Give it a longer warmup, or a sampler=GibbsHMC(...) with a higher target_accept."
        diverged = (
            f"{diverging.sum():,} of {diverging.size:,} draws diverged at every step size, so "
            f"the sampler may have missed part of the posterior. {remedy}"
        )
        # After its warm-up, all of a chain's first tries have the same number of steps.
        retried = np.mean(history["n_steps"] > history["n_steps"].min(axis=1, keepdims=True))
        narrow = (
            f"{retried:.0%} of the draws needed smaller steps, so the posterior has narrow parts, "
            f"which the chains enter and leave too rarely. {remedy}"
        )
        stuck = f"One chain accepts only {acceptance:.0%} of its trajectories. {remedy}"
        step_size = history["step_size"].mean(axis=1).min()
        frozen = (
            f"One chain is frozen: its steps have shrunk to {step_size:.1g}. Rounding may swamp "
            "the density: standardise the data, or use jax.config.update('jax_enable_x64', True)."
        )
        is_frozen = step_size * (self.steps or _MOST_STEPS) < _SHORTEST_TRAJECTORY
        return {
            "step_size": (step_size, frozen if is_frozen else ""),
            "divergences": (diverging.sum(), diverged if diverging.any() else ""),
            "retries": (retried, narrow if retried > _MOST_RETRIED else ""),
            "acceptance": (acceptance, stuck if acceptance < _LEAST_ACCEPTANCE else ""),
        }

    def _steps(self, state: State) -> Array:
        if self.steps:
            return jnp.asarray(self.steps, int)
        time = jnp.stack([width.crossing_time for width in state.widths.values()]).max()
        return jnp.fmin(time / state.step_size + 1, _MOST_STEPS).astype(int)

    def _adapted(self, state: State, rules: dict[str, MassRule], move: Move) -> State:
        """Early gradients are far too large, so the running means forget. They settle first."""
        count, warmup, statistics = state.draws_made, state.warmup, move.statistics
        seen = _curvatures(rules, move.position, move.gradient)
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
        widths = {
            name: width.updated(
                state.position[name], rules[name].mass(curvatures[name]), rules[name], memory
            )
            for name, width in state.widths.items()
        }
        return State(state.position, count, step_size, stable, curvatures, widths, warmup)


def _curvatures(
    rules: dict[str, MassRule], values: Position, gradient: Position
) -> dict[str, Array]:
    return {name: rule.curvature(values[name], gradient[name]) for name, rule in rules.items()}
