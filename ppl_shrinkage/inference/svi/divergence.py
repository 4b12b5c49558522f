"""Telling a failed run from a fit."""

import numpy as np

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.structure import first_impossible_target
from ppl_shrinkage.inference.svi.guide import EMGuide

# This is far beyond what the sampling noise of one batch can do to a loss.
_BLOW_UP_FACTOR = 1000.0
_REMEDY = "Lower the learning rate, and standardise the inputs and targets."


class DivergenceError(FloatingPointError):
    """Training left the finite numbers, or ended far worse than it began."""


def check_finite(finite: np.ndarray, first_step: int, inputs: Inputs, guide: EMGuide) -> None:
    """Raise unless `finite`, of shape (steps, ...), is true throughout."""
    if finite.all():
        return
    step = first_step + int(np.argwhere(~finite)[0, 0]) + 1
    if cause := _fault_in_the_data(inputs, guide):
        remedy = cause
    elif step == 1:
        remedy = (
            "Check that the targets lie in the likelihood's support and any codes in their "
            "embedding, and standardise the data."
        )
    else:
        remedy = _REMEDY
    raise DivergenceError(f"Training diverged at step {step}: it is no longer finite. {remedy}")


def check_data(inputs: Inputs, guide: EMGuide) -> None:
    """Raise if the data explain why training could not start."""
    if cause := _fault_in_the_data(inputs, guide):
        raise DivergenceError(f"Training could not start. {cause}")


def _fault_in_the_data(inputs: Inputs, guide: EMGuide) -> str | None:
    if culprit := inputs.first_non_finite():
        return f"The data is the likely cause: {culprit}. Remove or fill in such values."
    if culprit := first_impossible_target(guide, inputs):
        return f"The data is the cause: {culprit}. Correct it, or use another likelihood."
    return None


def check_no_blow_up(losses: np.ndarray, rows: int) -> None:
    """Adam bounds its steps, so too high a learning rate can ruin a fit without any NaN."""
    too_high = losses > _BLOW_UP_FACTOR * np.maximum(np.abs(losses[0]), rows)
    ending = too_high[-max(1, len(losses) // 20) :]
    if np.any(ending.mean(axis=0) > 0.5):
        step = int(np.argwhere(too_high)[0, 0]) + 1
        raise DivergenceError(
            f"Training diverged at step {step}: the loss went from {np.max(losses[0]):.3g} to "
            f"{np.max(losses[-1]):.3g}. {_REMEDY}"
        )
