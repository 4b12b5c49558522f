"""Where a member's fit begins: at random, or from an earlier fit."""

from collections.abc import Mapping

import jax
import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace.em import Iterate
from ppl_shrinkage.inference.laplace.program import Point, Program
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import Factor, factors_of
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.randomness import RandomStream
from ppl_shrinkage.storage.codec import description

# A user's weights start at 0, where a product of two of them would have no gradient.
_JITTER = 0.01
#: A weight below this share of a new one's size has been switched off.
_OFF = 0.01
# In the logarithm of a noise. Adam cannot fit any closer than this, and float32 would overflow.
_FARTHEST_NOISE = 5.0


def random_values(model: Model, inputs: Inputs, keys: np.ndarray) -> list[Arrays]:
    """For each key, give the means that a variational fit would start from."""

    def start(key_data: Array, inputs: Inputs) -> dict[str, Array]:
        params = EMGuide(model).run(inputs.bind(model), None, RandomStream(key_data)).params
        return {site: factor.mean for site, factor in factors_of(params).items()}

    compiled = Compiled(start, description(model))
    return [jax.tree.map(lambda a: np.asarray(a, float), compiled(key, inputs)) for key in keys]


def fresh_start(
    program: Program, values: Arrays, earlier: Mapping[str, Factor], rng: np.random.Generator
) -> Iterate:
    """Start from random values, or from those weights of an `earlier` fit that are still on.

    A hidden unit that is off has no gradient, so new rows could never bring it back.
    """
    values, squares = dict(values), {}
    for name, shape in program.survey.weights.shapes.items():
        if name in program.survey.user_weights.shapes:
            values[name] = values[name] + _JITTER * rng.normal(size=shape)
        # A module may be given with a layer of zeros, which must not get a scale of 0.
        squares[name] = np.full(shape, np.mean(values[name] ** 2) or 1 / values[name].size)
        if name in earlier:
            mean = _overlaid(values[name], earlier[name].mean)
            values[name] = np.where(mean**2 < _OFF**2 * squares[name], values[name], mean)
            squares[name] = np.maximum(squares[name], mean**2)
    return _iterate(program, values, squares)


def with_noise_of(program: Program, fitted: Point, start: Iterate) -> Iterate:
    """Start a further member at the noise that the first one found.

    From a large noise, the prior draws every member towards the same smooth function, and mixing
    them gains little. From the fitted noise they keep finer features, and each keeps its own.
    """
    layout, own = program.survey.hyperparameters, start.point.hyperparameters
    found = layout.split(fitted.hyperparameters.clip(own - _FARTHEST_NOISE, own + _FARTHEST_NOISE))
    values = layout.split(own) | {name: found[name] for name in program.survey.noises}
    return start._replace(point=start.point._replace(hyperparameters=layout.join(values)))


def continued(program: Program, earlier: Mapping[str, Factor]) -> Iterate:
    """Go on from a fit to the same rows."""
    values = {name: np.asarray(factor.mean, float) for name, factor in earlier.items()}
    return _iterate(program, values, {k: np.asarray(f.second_moment) for k, f in earlier.items()})


def _iterate(program: Program, values: Arrays, second_moments: Arrays) -> Iterate:
    survey = program.survey
    point = Point(
        weights=survey.weights.join(values),
        hyperparameters=survey.hyperparameters.join(values),
        leverages=np.zeros((survey.rows, survey.parameters.size)),
        charges={name: np.zeros_like(values[name]) for name in survey.scales},
        anchors={name: values[name] for name in survey.user_weights.shapes},
    )
    # With every weight counted in full, this is variational EM's own M-step.
    moments = survey.weights.join(second_moments)
    return Iterate(point, program.m_step(moments, np.ones_like(moments), None))


def _overlaid(values: np.ndarray, earlier: Array) -> np.ndarray:
    """Copy the earlier values over these. A plate's new members keep their own."""
    values, shared = values.copy(), tuple(map(slice, map(min, values.shape, earlier.shape)))
    values[shared] = earlier[shared]
    return values
