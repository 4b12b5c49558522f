"""An estimator's forecasts, in its user's units and labels. They need no JAX."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ppl_shrinkage.analysis.forecasts import (
    INTERVAL_LEVELS,
    CensoredForecast,
    ClassForecast,
    Forecast,
    NumberForecast,
)
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.predict.calibration.base import FittedCalibration, OutOfFold
from ppl_shrinkage.predict.model import Blocks, FittedModel, in_order
from ppl_shrinkage.predict.outputs import output_names, output_order
from ppl_shrinkage.predict.targets.base import Observations, Target
from ppl_shrinkage.predict.targets.numbers import NumberPredictive, NumberTarget, gap_between_ties
from ppl_shrinkage.predict.weights import FactorWeights, ResampledWeights


def forecast_of_blocks(target: Target, blocks: Blocks, observations: Observations) -> Forecast:
    """Hold each block's predictive against its rows' observations."""

    def of_classes(rows: np.ndarray, predictive: Any) -> tuple[np.ndarray, ...]:
        return predictive.mean, predictive.log_density(observations.take(rows))

    def of_numbers(rows: np.ndarray, predictive: NumberPredictive) -> tuple[np.ndarray, ...]:
        observed = observations.take(rows)
        return (
            predictive.mean,
            np.hypot(*predictive.stds),
            predictive.log_density(observed),
            predictive.quantiles(levels),
            predictive.pit(observed),
        )

    values = observations.values
    if not isinstance(target, NumberTarget):
        mean, log_density = in_order(blocks, of_classes)
        order = output_order(target)
        return ClassForecast(output_names(target), values[:, 0], mean, log_density, order)
    exposure, is_censored = observations.qualifiers.exposure, observations.qualifiers.is_censored
    levels = INTERVAL_LEVELS if is_censored is None else (*INTERVAL_LEVELS, 0.5)
    mean, std, log_density, quantiles, below = in_order(blocks, of_numbers)
    forecast = NumberForecast(
        target.names, values, mean, std, log_density, quantiles[..., :2], below, exposure=exposure
    )
    if is_censored is not None:
        median = quantiles[..., 2]
        forecast = CensoredForecast(**vars(forecast), is_censored=is_censored, median=median)
    if target.is_discrete:
        return forecast
    # Where a bound has a probability of its own, its ties are no sign of rounding.
    inner = (y[(y.min() < y) & (y < y.max())] if target.is_latent else y for y in values.T)
    return replace(forecast, steps=np.array(list(map(gap_between_ties, inner))))


def left_out_forecast(model: FittedModel, rows: Rows) -> Forecast:
    """Predict each row by the one member that left it out.

    The ensemble's calibration is too narrow for a single member, so theirs is fitted again.
    """
    target, calibration = model.target, model.calibration
    by_member = [
        (own[block], parameters)
        for member in np.unique(rows.folds)
        for own in [np.flatnonzero(rows.folds == member)]
        for block, parameters in _alone(model, member).parameters(rows.x[own])
    ]
    if isinstance(calibration, FittedCalibration):
        summary = tuple(in_order(by_member, lambda _, each: target.calibration.summarise(each)))
        out_of_fold = OutOfFold(summary, rows.y, rows.weights, np.zeros_like(rows.y, float))
        out_of_fold = out_of_fold._replace(qualifiers=rows.qualifiers)
        model = replace(model, calibration=calibration.fit(out_of_fold, target))
    blocks = (
        (block, rows.qualifiers[block].exposed(model.predictive(parameters)))
        for block, parameters in by_member
    )
    return forecast_of_blocks(
        target, blocks, Observations.of(target.decode(rows.y), rows.qualifiers)
    )


def _alone(model: FittedModel, member: int) -> FittedModel:
    network = model.network
    weights = cast(FactorWeights, network.weights)
    params = {name: values[member, None] for name, values in weights.params.items()}
    own = replace(weights, params=params)
    if isinstance(own, ResampledWeights):
        own = replace(own, addresses=own.addresses[member, None])
    return replace(model, network=replace(network, weights=own))
