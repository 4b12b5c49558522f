"""Joint draws of what an estimator expects at each row."""

from dataclasses import replace

import numpy as np
from scipy import special

from ppl_shrinkage.estimators.calibration import Moments
from ppl_shrinkage.estimators.fit import Fit
from ppl_shrinkage.estimators.fitted import Fitted
from ppl_shrinkage.estimators.targets.numbers import TargetScale
from ppl_shrinkage.estimators.tasks import all_logits


def response_draws(fitted: Fitted, x: np.ndarray, count: int) -> np.ndarray:
    """The expected targets, or the class probabilities: shape (count, rows, numbers)."""
    if isinstance(fitted.target, TargetScale):
        return fitted.target.expected(*_location_draws(fitted.fit, x, count))
    ensemble, calibration = fitted.fit.ensemble, fitted.fit.calibration
    wanted = replace(ensemble, draws_per_member=-(-count // ensemble.members))
    logits = np.concatenate([all_logits(draws) for _, draws in wanted.draws_by_block(x)], axis=2)
    logits = np.concatenate(logits.swapaxes(0, 1))[:count]
    return special.softmax((calibration.factor if calibration else 1.0) * logits, axis=-1)


def _location_draws(fit: Fit, x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The locations, and the noise variances around them: each of shape (count, rows, targets)."""
    ensemble, calibration = fit.ensemble, fit.calibration
    wanted = replace(ensemble, draws_per_member=-(-count // ensemble.members))
    blocks = []
    for (_, (location, scale)), (_, usual) in zip(
        wanted.draws_by_block(x), ensemble.draws_by_block(x), strict=True
    ):
        variance = scale**2
        if calibration is not None:
            # The calibration rescales the spread within a member, and not that between members.
            centres = usual[0].mean(axis=1, keepdims=True)
            location = centres + np.sqrt(calibration.weight_factor) * (location - centres)
            aleatoric = calibration.predictive(Moments.of(usual)).aleatoric_variance
            variance = np.broadcast_to(aleatoric, location.shape)
        # The members take turns, so that any first few draws are spread over them.
        blocks.append([np.concatenate(v.swapaxes(0, 1))[:count] for v in (location, variance)])
    location, variance = np.concatenate([np.stack(block) for block in blocks], axis=2)
    return location, variance
