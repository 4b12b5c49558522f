"""Making a model's predictions add up to its training targets.

A log-normal or a censored normal has the right mean only if its shape is right, and shrinkage and
noise weights each cost a few per cent more. So the output's bias takes up what is missing.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.model.factors import mean_name
from ppl_shrinkage.predict.model import FittedModel, in_order
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.tables.scaling import weighted_moments

# A share of the mean, or of the standard deviation if that is smaller or the target has two signs.
# A shift within it would only harm the rows whose noise is small.
_TOLERANCE = 0.01
_ROWS_TO_SOLVE_ON, _ROWS_AT_A_TIME = 1024, 8192
_FIRST_SHIFT, _LONGEST_SHIFT, _SECANT_STEPS = 0.02, 1.0, 5


def adding_up(model: FittedModel, problem: Problem, observed: np.ndarray) -> FittedModel:
    """`observed` holds the training targets, in the user's units."""
    if problem.rows.qualifiers.is_censored is not None:  # Then the true total is unknown.
        return model
    mean, std = weighted_moments(observed, problem.total_weights)
    is_amount = observed.min(axis=0) >= 0
    allowed = _TOLERANCE * np.where(is_amount, np.minimum(mean, std), std)
    miss = mean - _mean(model, problem, observed, np.arange(len(observed)))
    wanted = miss - miss.clip(-allowed, allowed)
    if not wanted.any():
        return model

    sample = np.random.default_rng(0).permutation(len(observed))[:_ROWS_TO_SOLVE_ON]
    before = _mean(model, problem, observed, sample)
    if cast(NumberTarget, model.target).is_multiplicative:
        wanted = wanted * before / (mean - miss)
    shift, gained, step = 0 * wanted, 0 * wanted, _FIRST_SHIFT * np.sign(wanted)
    for _ in range(_SECANT_STEPS):
        shift, last = shift + step, gained
        gained = _mean(_shifted(model, shift), problem, observed, sample) - before
        if np.all(np.abs(wanted - gained) <= allowed / 5):
            break
        slope = np.divide(gained - last, step, out=0 * step, where=step != 0)
        step = np.divide(wanted - gained, slope, out=0 * step, where=slope > 0)
        step = step.clip(-_LONGEST_SHIFT, _LONGEST_SHIFT)
    return _shifted(model, shift)


def _mean(
    model: FittedModel, problem: Problem, observed: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    encoder, means = model.encoder, []
    for some in np.array_split(rows, 1 + len(rows) // _ROWS_AT_A_TIME):
        excess = encoder.novelty.excess(problem.measures[:, some]) if encoder.novelty else None
        blocks = model.blocks_of_features(encoder.features.of(problem.rows.x[some]), None, excess)
        means += in_order(blocks, lambda _, predictive: (predictive.mean,))
    # One wild input may get a wild prediction, which the other rows must not make up for.
    exposed = problem.rows.qualifiers[rows].mean_factor * np.concatenate(means)
    within = exposed.clip(observed.min(axis=0), observed.max(axis=0))
    return np.average(within, 0, problem.total_weights[rows])


def _shifted(model: FittedModel, shift: np.ndarray) -> FittedModel:
    weights, name = model.network.weights, mean_name("output_bias")
    bias = np.array(weights.params[name])
    bias[:, model.target.likelihood.location_outputs(len(shift))] += shift
    weights = replace(weights, params=weights.params | {name: bias})
    return replace(model, network=replace(model.network, weights=weights))
