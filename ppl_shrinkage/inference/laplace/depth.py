"""Switching off the residual blocks that the evidence is better without.

The M-step alone seldom does it. It holds the Jacobian fixed, so it cannot see that the other layers
could take over a block's work. Fitting without the block shows whether they can.
"""

from collections.abc import Callable, Mapping

import numpy as np

from ppl_shrinkage.inference.laplace.em import SHORT, Climb, Iterate, warm_up
from ppl_shrinkage.inference.laplace.program import Program
from ppl_shrinkage.inference.svi.guided_layer import VARIANCE_FLOOR
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.model.priors.base import BLOCK

# A block with a variance below this is off already.
_OFF = 1e3 * VARIANCE_FLOOR


def without_idle_blocks(
    program: Program,
    layers: Mapping[str, Layer],
    climb: Climb,
    run_em: Callable[[Iterate], Climb | None],
) -> Climb:
    """Try to do without each block, the smallest scale first, and keep what raises the evidence."""
    remaining = [name for name, layer in layers.items() if BLOCK in layer.prior.learned_groups()]
    while remaining:
        variances = {name: climb.best.scales.by_group[f"{name}_{BLOCK}"] for name in remaining}
        remaining.remove(name := min(remaining, key=variances.__getitem__))
        if variances[name] < _OFF:
            continue
        start = climb.best.switched_off(program, {f"{name}_{BLOCK}": np.array(VARIANCE_FLOOR)})
        if start.scales.log_hyperprior < climb.best.scales.log_hyperprior - 1:
            continue  # Its hyperprior keeps it away from 0, as an inverse gamma does.
        trial = run_em(warm_up(program, start, SHORT._replace(tempering=1.0)))
        if trial is not None and trial.best_step.score > climb.best_step.score:
            climb = trial._replace(steps=climb.steps + trial.steps)
    return climb
