"""Each calibration's `distribution`, on tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_shrinkage.model.likelihoods.classes import LOGITS
from ppl_shrinkage.model.likelihoods.hurdle import PROBABILITY, SIZE, SIZE_SCALE
from ppl_shrinkage.model.likelihoods.mixture import (
    COMPONENT_MEAN,
    COMPONENT_SCALE,
    COMPONENT_WEIGHT,
)
from ppl_shrinkage.model.likelihoods.numbers import NOISE_SCALE
from ppl_shrinkage.predict.calibration.base import Calibration
from ppl_shrinkage.predict.calibration.hurdle import HurdleCalibration, MixtureOfHurdles
from ppl_shrinkage.predict.calibration.mixture import ComponentCalibration, MixtureOfComponents
from ppl_shrinkage.predict.calibration.temperature import MixtureOfLogits, TemperatureScaling
from ppl_shrinkage.predict.calibration.variance import MixtureOfDraws, Moments, VarianceCalibration
from ppl_shrinkage.predict.distributions import variance_per_squared_scale
from ppl_shrinkage.predict.network import Parameters, first_parameter
from ppl_shrinkage.predict.onnx.distributions import Amounts, Mixture
from ppl_shrinkage.predict.onnx.network import pooled
from ppl_shrinkage.support.arrays import softmax


def distribution(calibration: Calibration, parameters: Parameters, novelty: Any) -> Any:
    """For classes, it returns their probabilities."""
    return CALIBRATIONS[type(calibration)](calibration, parameters, novelty)


def _of_draws(calibration: MixtureOfDraws, parameters: Parameters, novelty: Any) -> Mixture:
    location, scale = pooled(first_parameter(parameters)), pooled(parameters[NOISE_SCALE])
    return Mixture.of(location, np.sqrt(scale**2 + novelty), calibration.df)


def _of_variances(
    calibration: VarianceCalibration, parameters: Parameters, novelty: Any
) -> Mixture:
    location, scale = first_parameter(parameters), parameters[NOISE_SCALE]
    means = location.mean(axis=1)
    moments = Moments(
        mean=means.mean(axis=0),
        noise_variance=np.exp(np.log((scale**2).mean(axis=1)).mean(axis=0)),
        weight_variance=location.var(axis=1).mean(axis=0),
        disagreement=means.var(axis=0),
        novelty=novelty,
    )
    return Mixture(**vars(calibration.around(moments)))


def _of_hurdles(_: MixtureOfHurdles, parameters: Parameters, novelty: Any) -> Amounts:
    sizes = _of_draws(MixtureOfDraws(np.inf), _of_sizes(parameters), novelty)
    return Amounts(sizes, pooled(parameters[PROBABILITY]))


def _of_one_hurdle(calibration: HurdleCalibration, parameters: Parameters, novelty: Any) -> Amounts:
    sizes = distribution(calibration.sizes, _of_sizes(parameters), novelty)
    return Amounts(sizes, pooled(parameters[PROBABILITY]).mean(axis=0, keepdims=True))


def _of_sizes(parameters: Parameters) -> Parameters:
    return {SIZE: parameters[SIZE], NOISE_SCALE: parameters[SIZE_SCALE]}


def _of_components(_: MixtureOfComponents, parameters: Parameters, novelty: Any) -> Mixture:
    weights, means, scales = (pooled(pooled(values)) for values in _components(parameters))
    return Mixture.of(means, np.sqrt(scales**2 + novelty), np.inf, weights / weights.sum(axis=0))


def _of_calibrated_components(
    calibration: ComponentCalibration, parameters: Parameters, novelty: Any
) -> Mixture:
    weights, means, scales = _components(parameters)
    stretch = variance_per_squared_scale(np.array(calibration.df))
    variances = calibration.noise_factor * (scales**2).mean(axis=1)
    variances += calibration.weight_factor * means.var(axis=1)
    variances = np.maximum(variances, stretch * calibration.smallest_scale**2) + novelty
    location, scale = pooled(means.mean(axis=1)), pooled(np.sqrt(variances / stretch))
    weights = pooled(weights.mean(axis=1))
    return Mixture.of(location, scale, calibration.df, weights / weights.sum(axis=0))


def _components(parameters: Parameters) -> list[Any]:
    """Return the weights, means and scales, in shape (members, draws, components, rows, 1)."""
    names = COMPONENT_WEIGHT, COMPONENT_MEAN, COMPONENT_SCALE
    return [parameters[name].swapaxes(2, 3) for name in names]


def _of_logits(_: MixtureOfLogits, parameters: Parameters, novelty: Any) -> Any:
    return softmax(pooled(_moderated_logits(parameters, novelty))).mean(axis=0)


def _of_temperature(calibration: TemperatureScaling, parameters: Parameters, novelty: Any) -> Any:
    by_member = _moderated_logits(parameters, novelty).mean(axis=1)
    return softmax(calibration.scaled(by_member)).mean(axis=0)


def _moderated_logits(parameters: Parameters, novelty: Any) -> Any:
    """Return one for each class, even where the network gives only the second of two."""
    logits = parameters[LOGITS] / np.sqrt(1 + np.pi / 8 * novelty)
    return logits if logits.shape[-1] > 1 else np.concatenate([0 * logits, logits], axis=-1)


CALIBRATIONS: dict[type, Callable[[Any, Parameters, Any], Any]] = {
    MixtureOfDraws: _of_draws,
    VarianceCalibration: _of_variances,
    MixtureOfHurdles: _of_hurdles,
    HurdleCalibration: _of_one_hurdle,
    MixtureOfComponents: _of_components,
    ComponentCalibration: _of_calibrated_components,
    MixtureOfLogits: _of_logits,
    TemperatureScaling: _of_temperature,
}
