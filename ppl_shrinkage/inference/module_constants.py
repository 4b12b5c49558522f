"""Finding the arrays of a module that are constants, though its library stores them as parameters.

Equinox marks a constant only by a `stop_gradient` where it is used, and so may any program mark a
frozen part. A variational fit would leave such an array at its prior, where it is noise.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro.primitives import Messenger

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, log_joint
from ppl_shrinkage.inference.structure import site_shapes
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.modules.shrink import MODULE
from ppl_shrinkage.runtime.randomness import RandomStream


def module_constants(model: Model, inputs: Inputs) -> tuple[str, ...]:
    """Name the parameters from `shrink` that the density depends on, but no gradient reaches."""
    listing = _Nudge(model)
    site_shapes(EMGuide(listing), inputs)
    if not (names := listing.names):
        return ()

    def density(nudges: list[Array], inputs: Inputs) -> Array | float:
        nudged, stream = _Nudge(model, nudges), RandomStream(jnp.zeros(2, jnp.uint32))
        return log_joint(EMGuide(nudged).run(inputs.bind(nudged), None, stream).sites)

    def slope(nudges: list[Array], inputs: Inputs) -> Array:
        _, linear = jax.linearize(lambda at: density(at, inputs), [0.0] * len(names))
        return linear(nudges)

    is_used, is_reached = (_depends_on(f, len(names), inputs) for f in (density, slope))
    constants = {name for i, name in enumerate(names) if is_used[i] and not is_reached[i]}
    if mixed := constants & {name for i, name in enumerate(names) if is_reached[i]}:
        raise ValueError(
            f"The parameter {min(mixed)!r} has a gradient in one scope and none in another. Give "
            "each call of shrink a name of its own."
        )
    return tuple(sorted(constants))


def _depends_on(function: Callable[..., Any], count: int, inputs: Inputs) -> Sequence[bool]:
    """Say which of its `count` nudges a function reads, from its trace and without running it."""
    program = jax.make_jaxpr(function)([0.0] * count, inputs)
    return dce_jaxpr(program.jaxpr, [True])[1][:count]


class _Nudge(Messenger):
    """It adds a number to each parameter on its way into a module, and lists their names."""

    def __init__(self, model: Model, nudges: Sequence[Array] = ()) -> None:
        super().__init__(model)
        self._nudges = iter(nudges or repeat(0.0))
        self.names: list[str] = []

    def process_message(self, msg: Site) -> None:
        if msg["type"] == MODULE:
            (drawn,) = msg["args"]
            self.names += drawn
            msg["args"] = ({name: value + next(self._nudges) for name, value in drawn.items()},)
