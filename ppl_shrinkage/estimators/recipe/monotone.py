"""Effects that may only rise, or only fall.

A first fit gives each such column a curve of its own, on the linear path, and isotonic regression
makes that curve monotone (Mammen, 1991). It then becomes a fixed offset, which all the members
share, and no layer reads the column. So the column moves only the predictive's location, and the
prediction is monotone under any link and any calibration.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.recipe.settings import Settings
from ppl_shrinkage.model.factors import mean_name
from ppl_shrinkage.model.likelihoods.classes import OneLabelLikelihood
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.model.network import SKIP
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.moments import MomentTarget
from ppl_shrinkage.support.lazy import optimize
from ppl_shrinkage.tables.columns import LeftOut, Reason, Role
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.features import Features, Shape
from ppl_shrinkage.tables.privacy import microaggregated

_PIECES, _MOST_ROWS_FOR_KNOTS = 24, 50_000
# A curve goes on for this share of the column's range beyond each end, and is level from there.
_MARGIN = 0.2
_LEAST_RISE = 1e-6


def directions_of(monotonic_cst: Any, encoder: Encoder) -> np.ndarray:
    """Return 1, -1 or 0 for each column, from a dictionary or a list as in scikit-learn."""
    names = encoder.names
    if monotonic_cst is None:
        return np.zeros(len(names), int)
    if not isinstance(monotonic_cst, Mapping):
        if np.shape(monotonic_cst) != (len(names),):
            raise ValueError(
                f"monotonic_cst must be a dictionary by column, or have one entry for each of the "
                f"{len(names)} columns, but it is {monotonic_cst!r}."
            )
        monotonic_cst = dict(enumerate(np.asarray(monotonic_cst, object)))
    directions = np.zeros(len(names), int)
    for key, direction in monotonic_cst.items():
        is_position = isinstance(key, Integral) and key in range(len(names))
        if not is_position and key not in names:
            raise ValueError(f"monotonic_cst names {key!r}, which is no column of X.")
        at = key if is_position else names.index(key)
        if np.ndim(direction) or direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst gives {direction!r} for {names[at]!r}. Use 1 for an effect that "
                "rises, -1 for one that falls, and 0 for neither."
            )
        if direction and _has_an_effect_to_constrain(encoder, at):
            directions[at] = direction
    return directions


def _has_an_effect_to_constrain(encoder: Encoder, at: int) -> bool:
    column = encoder.columns[at]
    if isinstance(column, LeftOut) and column.reason in (Reason.EMPTY, Reason.CONSTANT):
        return False
    if all(each.role is not Role.VALUE for each in column.inputs):
        raise ValueError(
            f"Column {encoder.names[at]!r} is no quantity ({column.description}), so its effect "
            "cannot be monotonic. Give it as numbers in their order, or drop its constraint."
        )
    return True


def check_can_be_monotone(settings: Settings, target: Target) -> None:
    refusals = {
        "one network or a sampler. Leave out members and inference": settings.members == 1,
        "several targets. Fit one model for each": len(target.names) > 1,
        "more than two classes. Join them into two": (
            isinstance(target.likelihood, OneLabelLikelihood)
        ),
        "a likelihood of your own. Use one of ours": isinstance(target, MomentTarget),
        "a mixture. Use another likelihood": isinstance(target.likelihood, MixtureLikelihood),
    }
    if refusal := next((text for text, holds in refusals.items() if holds), None):
        raise ValueError(f"monotonic_cst does not work with {refusal}, or drop the constraint.")


def with_curves(problem: Problem, first: FittedModel) -> Problem:
    """Return the problem with the curves of the `first` fit, made monotone, as offsets."""
    network, features, x = first.network.network, first.encoder.features, problem.rows.x
    layer = SKIP if network.skip else "output"
    slopes = first.network.weights.params[mean_name(f"{layer}_weight")].mean(axis=0)
    noise = getattr(network.likelihood, "noise", None)
    of_noise = range(1, noise.outputs_per_target if noise else 1)
    directions = problem.directions[problem.encoder.feature_columns]
    parts, outputs = [Features.plain(np.zeros(0, int))], []
    is_value = problem.encoder.input_roles == Role.VALUE
    for source in np.flatnonzero(directions * is_value).tolist():
        values = microaggregated(x[:: 1 + len(x) // _MOST_ROWS_FOR_KNOTS, source])
        knots, own = _knots(x, source, values), np.flatnonzero(features.sources == source)
        at_knots = features.take(own).of(np.broadcast_to(knots[:, None], (len(knots), x.shape[1])))
        for output in (each for each in range(slopes.shape[1]) if each not in of_noise):
            curve = at_knots @ slopes[own, output]
            parts.append(_monotone_ramps(source, knots, curve, directions[source], values))
            outputs += [output] * len(parts[-1])
    network = replace(problem.settings.network, likelihood=network.likelihood, offsets=outputs)
    settings = replace(problem.settings, network=network)
    return replace(problem, settings=settings, offsets=Features.joined(parts))


def _knots(x: np.ndarray, source: int, values: np.ndarray) -> np.ndarray:
    """Return quantiles, and a knot beyond each end. None is a value that few rows have."""
    ends = Features.plain(np.array([source])).clipped(x, _MARGIN)
    quantiles = np.quantile(values, np.linspace(0, 1, _PIECES + 1), method="nearest")
    knots = np.unique(np.r_[ends.lower, quantiles, ends.upper].astype(np.float32))
    return knots[np.isfinite(knots)]


def _monotone_ramps(
    source: int, knots: np.ndarray, curve: np.ndarray, direction: int, values: np.ndarray
) -> Features:
    """Return ramps that add up to the nearest monotone curve, less its mean over `values`."""
    if len(knots) < 2:
        return Features.plain(np.zeros(0, int))
    nearest = np.searchsorted((knots[:-1] + knots[1:]) / 2, values)
    weights = np.bincount(nearest, minlength=len(knots)) + 0.01
    rises = np.diff(
        optimize.isotonic_regression(curve, weights=weights, increasing=direction > 0).x
    )
    kept = np.flatnonzero(np.abs(rises) > _LEAST_RISE)
    lower, upper = knots[kept], knots[kept + 1]
    center = values[:, None].clip(lower, upper).mean(axis=0)
    center, unit = np.array([center, (upper - lower) / rises[kept]], np.float32)
    sources, shapes = np.full((2, len(kept)), [[source], [Shape.RAMP]])
    return Features(sources, lower, upper, center, unit, shapes)
