"""The default optimiser, and the check of any other."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ppl_shrinkage.support.checks import check_instance

_SPIKE = 5.0
_MEMORY = 0.9
_REFUSED = {
    optax.LookaheadState: "optax.lookahead keeps two sets of parameters, and a guide has one.",
}


@dataclass(frozen=True)
class Adam:
    """The trainer's own optimiser, whose learning rate is a run-time value.

    Attributes:
        plain: Whether to leave out the clipping of spikes and the cosine decay.
        flat: Whether to update all the parameters as one vector. For a small network, that
            compiles to far fewer kernels.
    """

    plain: bool = False
    flat: bool = False

    def at_unit_rate(self) -> optax.GradientTransformation:
        transformation = optax.adam(1.0) if self.plain else cosine_adam(1.0)
        return optax.flatten(transformation) if self.flat else transformation


def cosine_adam(learning_rate: float) -> optax.GradientTransformation:
    """Adam with spikes in the gradient clipped, and a rate that decays to 0 along a cosine."""
    return optax.chain(clip_spikes(), optax.adam(learning_rate), _cosine_decay())


def checked_optimizer(
    optimizer: optax.GradientTransformation | optax.MultiSteps,
) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    check_instance("optimizer", optimizer, optax.GradientTransformation, "an Optax optimiser")
    return optimizer


def check_state(state: optax.OptState) -> None:
    """Refuse an optimiser by its state, which shows its parts however they are chained."""
    for part in jax.tree.leaves(state, is_leaf=lambda part: type(part) in _REFUSED):
        if type(part) in _REFUSED:
            raise ValueError(f"{_REFUSED[type(part)]} Use another optimiser, such as optax.adam.")


def _cosine_decay() -> optax.GradientTransformation:
    """It reads the share of steps done from the loop, so a new step count compiles nothing."""

    def update(
        updates: optax.Updates,
        state: optax.OptState,
        params: optax.Params = None,
        *,
        done: Array,
        **_: Any,
    ) -> tuple[optax.Updates, optax.OptState]:
        return optax.tree.scale(0.5 + 0.5 * jnp.cos(jnp.pi * done), updates), state

    return optax.GradientTransformationExtraArgs(lambda _: (), update)


def clip_spikes() -> optax.GradientTransformation:
    """Clip a gradient whose norm is several times the recent ones.

    One row with a tiny predicted noise can give a gradient so large that Adam, which remembers
    its square, barely moves for the rest of the run. No fixed limit suits every table. The
    running norm starts low and climbs geometrically, as the first step is the likeliest spike.
    """

    def update(
        gradient: optax.Updates, typical: Array, params: optax.Params = None
    ) -> tuple[optax.Updates, Array]:
        norm = optax.tree.norm(gradient)
        clipped = jnp.minimum(norm, _SPIKE * typical)
        factor = jnp.where(norm == 0, 1.0, clipped / norm)
        typical = jnp.maximum(_MEMORY * typical + (1 - _MEMORY) * clipped, 1e-6)
        return jax.tree.map(lambda leaf: factor * leaf, gradient), typical

    return optax.GradientTransformation(lambda _: jnp.ones(()), update)
