"""One Hamiltonian move, which tries again with smaller steps if its trajectory diverges.

This is delayed rejection (Modi, Barnett and Carpenter, 2023). Only a trajectory that had no chance
is tried again, so their acceptance ratio becomes the usual one with one condition: from the new
end, the coarser trajectories back must diverge too, or the reverse move would never be tried.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc_util import IntegratorState, velocity_verlet

from ppl_shrinkage.inference.mcmc.sampler import Position
from ppl_shrinkage.runtime.randomness import RandomStream

#: Each retry covers the same length in this many times the steps.
_REFINEMENT = 4
#: An error in the energy, whose chance of acceptance is below the least uniform number drawn.
_DIVERGENT_ERROR = 20.0


class Move(NamedTuple):
    position: Position
    #: Of the log density, at that position.
    gradient: Position
    statistics: dict[str, Array]


class _Attempt(NamedTuple):
    end: IntegratorState
    error: Array
    retries: Array


class _Search(NamedTuple):
    """Trajectories run forward until one holds, and then back from its end at each coarser step."""

    proposal: _Attempt
    runs: Array
    gradients: Array
    is_reversible: Array


def hamiltonian_move(
    stream: RandomStream,
    potential: Callable[[Position], Array],
    position: Position,
    masses: dict[str, Array],
    step_size: Array,
    steps: Array,
    most_retries: Array,
) -> Move:
    """Move the sites that have `masses`. It leaves the density of `potential` invariant."""
    begin, leapfrog = velocity_verlet(potential, _kinetic)
    values = {name: position[name] for name in masses}
    momenta = {
        n: jnp.sqrt(masses[n]) * stream["momentum"][n].normal(values[n].shape) for n in masses
    }
    first = begin(values, momenta)

    def energy(at: IntegratorState) -> Array:
        return at.potential_energy + _kinetic(masses, at.r)

    def attempt(start: IntegratorState, retries: Array, gradients: Array) -> _Attempt:
        small_step = step_size / _REFINEMENT**retries

        # Only the last energy is needed, and XLA drops those that the loop does not carry.
        def advance(_: Array, at: IntegratorState) -> IntegratorState:
            return leapfrog(small_step, masses, at)._replace(potential_energy=None)

        end = lax.fori_loop(0, gradients, advance, start._replace(potential_energy=None))
        end = end._replace(potential_energy=potential(end.z))
        error = jnp.where(jnp.isfinite(energy(end)), energy(end) - energy(start), jnp.inf)
        return _Attempt(end, error, retries)

    def goes_on(search: _Search) -> Array:
        proposal = search.proposal
        is_unchecked = search.is_reversible & (search.runs <= 2 * proposal.retries)
        return jnp.where(_has_diverged(proposal), search.runs <= most_retries, is_unchecked)

    # One loop for both directions compiles the model once.
    def run_next(search: _Search) -> _Search:
        proposal, is_forward = search.proposal, _has_diverged(search.proposal)
        turned = proposal.end._replace(r=jax.tree.map(jnp.negative, proposal.end.r))
        retries = jnp.where(is_forward, search.runs, search.runs - proposal.retries - 1)
        # In a batch, a chain that has finished still runs this, and must not hold the others up.
        gradients = jnp.where(goes_on(search), steps * _REFINEMENT**retries, 0)
        made = attempt(_either(is_forward, first, turned), retries, gradients)
        return _Search(
            _either(is_forward, made, proposal),
            search.runs + 1,
            search.gradients + gradients,
            is_forward | _has_diverged(made),
        )

    zero = jnp.zeros((), int)
    untried = _Search(_Attempt(first, jnp.array(jnp.inf, float), zero), zero, zero, zero == 0)
    proposal, _, gradients, is_reversible = lax.while_loop(goes_on, run_next, untried)
    chance = jnp.where(is_reversible, jnp.minimum(1, jnp.exp(-proposal.error)), 0)
    last = _either(stream["accept"].uniform(()) < chance, proposal.end, first)
    statistics = {
        "diverging": _has_diverged(proposal),
        "n_steps": gradients,
        "acceptance_rate": chance,
        "step_size": step_size / _REFINEMENT**proposal.retries,
        "energy": energy(last),
    }
    return Move(last.z, jax.tree.map(jnp.negative, last.z_grad), statistics)


def _kinetic(masses: Position, momenta: Position) -> Any:
    return sum(jnp.sum(momenta[name] ** 2 / masses[name]) for name in momenta) / 2


def _has_diverged(attempt: _Attempt) -> Array:
    return attempt.error > _DIVERGENT_ERROR


def _either(condition: Array, one: Any, other: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), one, other)
