"""Switching off the inputs of a layer that the evidence is better without.

A hidden unit can bend to fit a little of the noise along an idle input. The M-step holds the
Jacobian fixed, so it takes that bend for a real feature, and leaves the input's scale small but on.
The evidence without the input shows whether the bend was worth its price.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ppl_shrinkage.inference.laplace.em import Climb, Iterate, Step
from ppl_shrinkage.inference.laplace.mode import move_weights
from ppl_shrinkage.inference.laplace.program import Program
from ppl_shrinkage.inference.laplace.scales import determined_by_unit
from ppl_shrinkage.inference.svi.guided_layer import VARIANCE_FLOOR
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.model.priors.base import UNIT

#: An input is weak if its variance is below this share of its layer's largest,
_WEAK_SHARE = 0.1
#: and the data determine fewer than this many of its weights.
_FEW_DETERMINED = 2.0
# With fewer than this many in all, the M-step has switched the weak inputs off already.
_NONE_DETERMINED = 0.1


def without_weak_inputs(program: Program, layers: Mapping[str, Layer], climb: Climb) -> Climb:
    """Try each layer without all its weak inputs, which costs one factorisation."""
    if not climb.is_level:
        return climb
    for name, layer in layers.items():
        # A layer with one output has no hidden units to bend.
        if UNIT not in layer.prior.learned_groups() or layer.width == 1:
            continue
        variances = climb.best.scales.by_group[f"{name}_{UNIT}"]
        determined = determined_by_unit(name, layer, program.survey.weights, climb.determined)
        is_weak = (variances < _WEAK_SHARE * variances.max()) & (determined < _FEW_DETERMINED)
        if determined[is_weak].sum() > _NONE_DETERMINED:
            switched_off = {f"{name}_{UNIT}": np.where(is_weak, VARIANCE_FLOOR, variances)}
            with suppress(np.linalg.LinAlgError):  # As in EM, where there is hardly any noise.
                climb = _better_of(program, climb, climb.best.switched_off(program, switched_off))
    return climb


def _better_of(program: Program, climb: Climb, trial: Iterate) -> Climb:
    gaussian = trial.gaussian(program)
    step, before = Step.of(gaussian, trial.scales), climb.best_step
    # The score alone will not do: a log-uniform hyperprior pays without limit for a scale of 0.
    if not (step.log_evidence > before.log_evidence and step.score > before.score):
        return climb
    point, _ = move_weights(program, trial.point, trial.precisions, gaussian, damping=1.0)
    return climb._replace(
        best=trial._replace(point=point), best_step=step, steps=[*climb.steps, step]
    )
