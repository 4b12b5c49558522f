"""Each kind of target's `widened` and `predictive`, on tensors.

Each function returns something with a `mean` in the user's units, and for numbers `quantiles`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ppl_shrinkage.model.likelihoods.hurdle import PROBABILITY
from ppl_shrinkage.predict.calibration.base import Calibration
from ppl_shrinkage.predict.distributions import StudentTMixture
from ppl_shrinkage.predict.network import Parameters, first_parameter
from ppl_shrinkage.predict.onnx.calibration import distribution
from ppl_shrinkage.predict.onnx.distributions import Counts
from ppl_shrinkage.predict.onnx.network import pooled
from ppl_shrinkage.predict.onnx.novelty import Excess
from ppl_shrinkage.predict.targets.bounded import (
    _MOST_RELATIVE_NOVELTY,
    AmountTarget,
    CensoredTarget,
    CountTarget,
)
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.predict.targets.numbers import MixtureTarget, NumberPredictive, NumberTarget
from ppl_shrinkage.predict.targets.positive import _WIDEST, PositiveTarget


class _Probabilities(NamedTuple):
    mean: Any


@dataclass(frozen=True)
class _LogNormal:
    target: PositiveTarget
    encoded: StudentTMixture

    @property
    def mean(self) -> Any:
        scaling, encoded = self.target.scaling, self.encoded
        shift = 0.5 * (encoded.scale**2 - encoded.distance_variance) * scaling.unit
        return np.exp(scaling.restore(encoded.location + shift)).mean(axis=0)

    def quantiles(self, levels: Sequence[float]) -> Any:
        logs = self.target.scaling.restore(self.encoded.quantiles(np.asarray(levels)))
        return self.target.within_limits(np.exp(logs)).transpose(1, 2, 0)


def _classes(
    _: ClassTarget, calibration: Calibration, parameters: Parameters, excess: Excess
) -> _Probabilities:
    return _Probabilities(distribution(calibration, parameters, excess.variance))


def _numbers(
    target: NumberTarget, calibration: Calibration, parameters: Parameters, excess: Excess
) -> NumberPredictive:
    return target.predictive(distribution(calibration, parameters, excess.variance))


def _counts(
    target: CountTarget, calibration: Calibration, parameters: Parameters, excess: Excess
) -> NumberPredictive:
    return NumberPredictive(target, Counts(_log_linked(calibration, parameters, excess)))


def _amounts(
    target: AmountTarget, calibration: Calibration, parameters: Parameters, excess: Excess
) -> NumberPredictive:
    hurdle = _log_linked(calibration, parameters, excess)
    if target.highest_size is not None:
        sizes = hurdle.sizes
        kept = np.minimum(1, target.highest_size / sizes.location)
        limited = replace(sizes, location=kept * sizes.location, scale=kept * sizes.scale)
        hurdle = replace(hurdle, sizes=limited)
    return NumberPredictive(target, hurdle)


def _log_linked(calibration: Calibration, parameters: Parameters, excess: Excess) -> Any:
    factor = np.exp(np.minimum(excess.of_levels, _MOST_RELATIVE_NOVELTY) / 2)
    raised = {name: v if name == PROBABILITY else v * factor for name, v in parameters.items()}
    mean = pooled(first_parameter(raised)).mean(axis=0)
    novelty = mean**2 * np.minimum(excess.variance, _MOST_RELATIVE_NOVELTY)
    return distribution(calibration, raised, novelty)


def _positive(
    target: PositiveTarget, calibration: Calibration, parameters: Parameters, excess: Excess
) -> _LogNormal:
    in_all = target.novelty_of(parameters, excess.variance)
    of_distance = in_all - target.novelty_of(parameters, excess.of_levels)
    calibrated = distribution(calibration, parameters, in_all)
    latent = replace(calibrated.without_tails(), distance_variance=of_distance)
    if target.highest_location is not None:
        usual = np.sqrt(np.maximum(latent.scale**2 - of_distance, 0)).clip(max=_WIDEST)
        lift = target.limited_variance * usual**2 * target.scaling.unit
        location = np.minimum(latent.location, target.highest_location - lift)
        latent = replace(latent, location=location, scale=np.sqrt(usual**2 + of_distance))
    return _LogNormal(target, target.with_tails(latent, calibrated.df))


TARGETS: dict[type, Callable[[Any, Calibration, Parameters, Excess], Any]] = {
    ClassTarget: _classes,
    NumberTarget: _numbers,
    MixtureTarget: _numbers,
    CensoredTarget: _numbers,
    CountTarget: _counts,
    AmountTarget: _amounts,
    PositiveTarget: _positive,
}
