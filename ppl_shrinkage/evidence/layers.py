"""A member's heads, set side by side as the layers of one network."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.evidence.member import Member


class Layers(NamedTuple):
    """Each array has a first axis that holds the means, and then draws of the deviations."""

    hidden_weight: np.ndarray
    hidden_bias: np.ndarray
    output_weight: np.ndarray
    linear_weight: np.ndarray
    output_bias: np.ndarray
    #: The prior variance of each hidden unit's outgoing weight.
    unit_variances: np.ndarray


def layers_of(member: Member, deviations: Mapping[int, np.ndarray], features: int) -> Layers:
    """A noise is kept at its mode, so only the locations have `deviations`."""
    heads = {at: fitted.head for at, fitted in (member.locations | member.noises).items()}
    copies, outputs = 1 + len(next(iter(deviations.values()))), len(member.constants)
    width = sum(head.design.width for head in heads.values())
    # The last row of the first two holds the biases. The row before it is a noise's location.
    hidden, linear = (
        np.zeros((copies, features + 2, width)),
        np.zeros((copies, features + 2, outputs)),
    )
    output, unit_variances, start = np.zeros((copies, width, outputs)), np.zeros(width), 0
    linear[0, -1] = member.constants
    for at, head in heads.items():
        of_others = deviations[at] if at in member.locations else np.zeros((copies - 1, 1))
        others = np.broadcast_to(of_others, (copies - 1, len(head.weights)))
        parts, design = head.parts(np.vstack([head.weights, others])), head.design
        units = slice(start, start := start + design.width)
        hidden[:, np.append(design.hidden, -1), units] = parts.hidden
        linear[:, np.append(design.linear, -1), at] = parts.linear
        output[:, units, at], unit_variances[units] = (
            parts.output,
            head.parts(head.variances).output,
        )
    for location, at in enumerate(member.noises):
        share = linear[0, -2, at]
        output[0, :, at] += share * output[0, :, location]
        linear[0, :, at] += share * linear[0, :, location]
    arrays = hidden[:, :-2], hidden[:, -1], output, linear[:, :-2], linear[:, -1], unit_variances
    return Layers(*(array.astype(np.float32) for array in arrays))
