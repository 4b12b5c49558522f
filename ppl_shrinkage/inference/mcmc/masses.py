"""The mass matrix: a diagonal that follows the scales (Neal, 1996, appendix A.4).

A weight's mass is its prior precision plus the curvature that the data add, which the warm-up
learns as a mean squared gradient. It must not depend on anything that a trajectory moves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.inference.mcmc.sampler import Position
from ppl_shrinkage.inference.mcmc.scaled_layer import ScaledLayer
from ppl_shrinkage.model.layers.layer import WEIGHT
from ppl_shrinkage.model.priors.parametrizations import Scale

# A unit's curvature grows with its outgoing weights' squares. Their prior variance foretells those
# only loosely, so it counts for less than in proportion.
_OUTGOING_POWER = 0.75


@dataclass(frozen=True)
class MassRule:
    """How the mass of one site is made from its learned curvature."""

    prior_precision: Scale = 0.0
    #: The factor on the data's curvature that the scales foretell.
    leverage: Scale = 1.0
    #: The axes of hidden units, which swap roles and so share one curvature.
    shared_axes: tuple[int, ...] = ()
    #: The factor from the site's value to the weights that its layer applies.
    to_applied: Scale = 1.0

    def mass(self, curvature: Array) -> Array:
        return self.prior_precision + self.leverage * curvature

    def curvature(self, value: Array, gradient: Array) -> Array:
        """Make one noisy estimate of the curvature, from the gradient of the log density."""
        squares = (gradient + self.prior_precision * value) ** 2
        return jnp.mean(squares / self.leverage, self.shared_axes, keepdims=True)


def mass_rules(layers: Sequence[ScaledLayer], position: Position) -> dict[str, MassRule]:
    """Give a rule for each site that trajectories move, which is all but the layers' scales."""
    scales = {scaled.site(group) for scaled in layers for group in scaled.hyperpriors}
    rules = {name: MassRule() for name in position if name not in scales}
    for index, scaled in enumerate(layers):
        layer = scaled.layer
        is_fed = index > 0 and _feeds(layers[index - 1], scaled)
        feeds = index + 1 < len(layers) and _feeds(scaled, layers[index + 1])
        outgoing = _variance_by_input(layers[index + 1], position) if feeds else 1.0
        for part in layer.parts:
            std, afterwards = scaled.factors(position, part)
            axes = (-1,) * feeds + (layer.group_axis,) * (is_fed and part == WEIGHT)
            leverage = afterwards**2 * outgoing**_OUTGOING_POWER
            rules[scaled.site(part)] = MassRule(std**-2.0, leverage, axes, afterwards)
    return rules


def _feeds(first: ScaledLayer, second: ScaledLayer) -> bool:
    """A guess, for layers that follow each other. A wrong one costs only speed."""
    return first.layer.width == second.layer.inputs and not first.layer.has_units_last


def _variance_by_input(scaled: ScaledLayer, position: Position) -> Array:
    layer = scaled.layer
    variances = jnp.broadcast_to(scaled.scale(position, WEIGHT) ** 2, layer.weight_shape)
    return variances.mean(layer.axes_within_a_unit)
