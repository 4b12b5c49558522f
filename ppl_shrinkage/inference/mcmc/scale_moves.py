"""The updates of the layers' scales, between two trajectories.

Each is a proposal that the model's own density accepts or rejects. A draw from the exact
conditional is then always accepted, unless the model uses a scale in some further way.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_shrinkage.inference.mcmc.sampler import Position
from ppl_shrinkage.inference.mcmc.scaled_layer import ScaledLayer
from ppl_shrinkage.model.priors.base import BLOCK, GLOBAL, UNIT
from ppl_shrinkage.runtime.randomness import RandomStream

#: Gives the proposal, and what to add to the change in log density for the log acceptance ratio.
Move = Callable[[RandomStream, Position], tuple[Position, Array]]

# For each group. Each costs a forward pass, so a wide layer's scales take turns. A block's one
# scale needs them all to cross a heavy-tailed prior.
_STRETCHES = 8
_TRADES = 4
#: The range of the scale below which the data may not notice a unit.
_KNEES = 0.003, 1.0


def update_scales(
    stream: RandomStream,
    layers: Sequence[ScaledLayer],
    position: Position,
    density: Callable[[Position], Array],
) -> Position:
    plan = [planned for layer in layers for planned in _moves(layer)]
    if not plan:
        return position
    schedule = jnp.asarray(np.repeat(range(len(plan)), [repeats for _, repeats in plan]))
    log_uniforms = jnp.log(stream["accept"].uniform(schedule.shape))
    key_data = jax.random.key_data(stream.key())

    def propose(move: Move, turn: Array, position: Position) -> tuple[Position, Array]:
        return move(RandomStream(key_data, turn), position)

    # One loop over all the moves compiles the model once.
    def attempt(turn: Array, current: tuple[Position, Array]) -> tuple[Position, Array]:
        branches = [partial(propose, move) for move, _ in plan]
        proposal, correction = lax.switch(schedule[turn], branches, turn, current[0])
        proposed = density(proposal)
        log_ratio = proposed - current[1] + correction
        # Far out, NumPyro's inverse gamma overflows to a density of +∞, which would hold the chain.
        accept = jnp.isfinite(log_ratio) & (log_uniforms[turn] < log_ratio)
        return jax.tree.map(partial(jnp.where, accept), (proposal, proposed), current)

    return lax.fori_loop(0, len(schedule), attempt, (position, density(position)))[0]


def _moves(scaled: ScaledLayer) -> Iterator[tuple[Move, int]]:
    for group in scaled.hyperpriors:
        yield partial(draw_given_weights, scaled, group), 1
        if math.prod(scaled.layer.shape(group)):
            yield partial(stretch, scaled, group), _STRETCHES
    for shared in (BLOCK, GLOBAL):
        if scaled.hyperpriors.keys() >= {UNIT, shared}:
            yield partial(trade, scaled, shared), _TRADES
    if scaled.hyperpriors.keys() >= {UNIT, GLOBAL}:
        yield partial(stretch_the_small, scaled), _STRETCHES


def draw_given_weights(
    scaled: ScaledLayer, group: str, stream: RandomStream, position: Position
) -> tuple[Position, Array]:
    """Draw all of a group's scales from their conditional, with the applied weights held."""
    hyperprior, parts = scaled.hyperpriors[group], scaled.layer.grouped_parts
    squares = {part: scaled.standard(position, part) ** 2 for part in parts}
    counts = scaled.sum_by_group(group, jax.tree.map(jnp.ones_like, squares))
    variance = scaled.variance(position, group)
    moments = variance * scaled.sum_by_group(group, squares)
    drawn = hyperprior.gibbs_step(stream, variance, moments, counts)
    proposal = position | {scaled.site(group): jnp.log(hyperprior.from_variance(drawn))}
    for part in parts:
        ratio = scaled.factors(position, part)[1] / scaled.factors(proposal, part)[1]
        proposal[scaled.site(part)] = ratio * position[scaled.site(part)]
    return proposal, -scaled.log_prior_change(position, proposal)


def stretch(
    scaled: ScaledLayer, group: str, stream: RandomStream, position: Position
) -> tuple[Position, Array]:
    """Move one scale and its weights together (interweaving; Yu and Meng, 2011).

    It frees a group that is switched off, whose weights and scale otherwise pin each other.
    """
    logs = position[scaled.site(group)]
    chosen = jnp.argmax(stream["which"].uniform((logs.size,)))
    moved = logs.ravel().at[chosen].add(stream["by"].normal(())).reshape(logs.shape)
    proposal = position | {scaled.site(group): moved}
    return _with_weights_carried(scaled, position, proposal)


def stretch_the_small(
    scaled: ScaledLayer, stream: RandomStream, position: Position
) -> tuple[Position, Array]:
    """Move τ with the weights of the units that are off, while the other units' λ make up for it.

    In a wide layer the first kind pin τ in a trade, and the second kind pin it in a stretch. Each
    τ λ is a softplus of some level, and all the levels shift with log τ.
    """
    least, most = _KNEES
    knee = least * (most / least) ** stream["knee"].uniform(())
    log_k = stream["by"].normal(()) / 2
    old = jnp.sqrt(scaled.variance(position, UNIT) * scaled.variance(position, GLOBAL)) / knee
    level = old + jnp.log(-jnp.expm1(-old))
    new = jax.nn.softplus(level + log_k)
    log_growth = jnp.log(new / old)
    proposal = dict(position)
    for group, change in ((UNIT, log_growth - log_k), (GLOBAL, log_k)):
        factor = scaled.hyperpriors[group].from_variance(jnp.exp(2 * change))
        proposal[scaled.site(group)] += jnp.log(factor)
    log_slopes = jax.nn.log_sigmoid(level + log_k) - jax.nn.log_sigmoid(level) - log_growth
    proposal, log_volume = _with_weights_carried(scaled, position, proposal)
    return proposal, log_volume + log_slopes.sum()


def trade(
    scaled: ScaledLayer, shared: str, stream: RandomStream, position: Position
) -> tuple[Position, Array]:
    """(λ / k, τ k), which changes no weight: they pin only the product."""
    # Any step from the narrowest that so many scales could need to the widest.
    reach = 4 * (16.0 * scaled.layer.shape(UNIT)[0]) ** (-stream["reach"].uniform(()) / 2)
    log_k = reach * stream["by"].normal(())
    proposal = dict(position)
    for group, sign in ((UNIT, -1), (shared, 1)):
        factor = scaled.hyperpriors[group].from_variance(jnp.exp(sign * log_k))
        proposal[scaled.site(group)] += jnp.log(factor)
    return proposal, jnp.zeros(())


def _with_weights_carried(
    scaled: ScaledLayer, position: Position, proposal: Position
) -> tuple[Position, Array]:
    """Keep the standard weights under the proposal's scales, and give that map's log Jacobian."""
    for part in scaled.layer.grouped_parts:
        ratio = scaled.factors(proposal, part)[0] / scaled.factors(position, part)[0]
        proposal = proposal | {scaled.site(part): ratio * position[scaled.site(part)]}
    return proposal, scaled.log_volume_change(position, proposal)
