"""What is kept of a member's Gaussian: its moments, a limited number of draws, and its scores."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.inference.laplace.em import Iterate
from ppl_shrinkage.inference.laplace.gaussian import FLAT_VARIANCE
from ppl_shrinkage.inference.laplace.layout import Layout
from ppl_shrinkage.inference.laplace.mode import newton_step
from ppl_shrinkage.inference.laplace.program import Point, Program
from ppl_shrinkage.inference.scores import Evidence
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.model.factors import Correlated, variance_name

_FEWEST_DRAWS, _MOST_DRAWS, _STORED_NUMBERS = 256, 4096, 2**18
# On the real line, where a scale is its logarithm.
_FAR_FROM_START, _LONG_STEP = 10.0, 2.0


class Member(NamedTuple):
    params: Arrays
    evidence: Evidence
    #: Each row's left-out log density, if the rows have densities of their own.
    left_out: np.ndarray | None
    has_targets: np.ndarray


def member_at(program: Program, best: Iterate, start: Iterate, rng: np.random.Generator) -> Member:
    survey, point, gaussian = program.survey, best.point, best.gaussian(program)
    variances = gaussian.marginal_variances()
    _refuse(survey.weights, variances > FLAT_VARIANCE / 10, _UNDETERMINED)
    root = _root_of_hyperparameters(program, point, start.point)
    count = _draw_count(survey.weights.size, survey.observations)
    of_hyperparameters = rng.normal(size=(count, len(root))) @ root.T
    params = _params(survey.weights, point.weights, variances, gaussian.draws(rng, count))
    params |= _params(
        survey.hyperparameters, point.hyperparameters, np.sum(root**2, axis=1), of_hyperparameters
    )
    params |= {variance_name(group): v for group, v in best.scales.by_group.items()}

    left_out = None
    if survey.rows == program.data.inputs.row_count:
        with suppress(np.linalg.LinAlgError):  # Without some row, a weight is not determined.
            left_out = gaussian.left_out_log_densities()
    log_hyperprior = gaussian.log_hyperprior + float(best.scales.log_hyperprior)
    return Member(
        {name: np.asarray(values, program.dtype) for name, values in params.items()},
        Evidence(gaussian.log_evidence(), log_hyperprior),
        left_out,
        gaussian.has_targets,
    )


def _root_of_hyperparameters(program: Program, point: Point, start: Point) -> np.ndarray:
    """Give them a Gaussian of their own, from the evidence's curvature at its maximum.

    One that is at no maximum, like the noise of targets that are fitted exactly, stays a point.
    """
    layout, (step, root) = program.survey.hyperparameters, newton_step(program, point)
    has_no_maximum = ~(np.abs(step) < _LONG_STEP)
    is_far = np.abs(point.hyperparameters - start.hyperparameters) > _FAR_FROM_START
    is_noise = {k: np.full(shape, k in program.survey.noises) for k, shape in layout.shapes.items()}
    _refuse(layout, has_no_maximum & is_far & (layout.join(is_noise) == 0), _NO_MAXIMUM)
    return np.where(has_no_maximum[:, None], 0.0, root)


def _draw_count(weights: int, observations: int) -> int:
    """With more weights than observations, Σ gives the rows away, and many draws would give Σ."""
    if weights > observations:
        return _FEWEST_DRAWS
    return int(np.clip(_STORED_NUMBERS // weights, _FEWEST_DRAWS, _MOST_DRAWS))


def _params(
    layout: Layout[str], means: np.ndarray, variances: np.ndarray, deviations: np.ndarray
) -> Arrays:
    log_stds = np.log(np.maximum(variances, 1e-30)) / 2
    arrays = [layout.split(values) for values in (means, log_stds, deviations)]
    params: Arrays = {}
    for site in layout.shapes:
        params |= Correlated(*(by_site[site] for by_site in arrays)).params(site)
    return params


_UNDETERMINED = (
    "Neither the data nor the prior determine {!r}, so it has no Gaussian. Give it a proper, "
    "normal prior."
)
_NO_MAXIMUM = (
    "The evidence has no maximum in {!r}, which ran off towards the end of its range, as the scale "
    "of other scales can. Give it a fixed value, or use fit_svi or fit_mcmc."
)


def _refuse(layout: Layout[str], is_faulty: np.ndarray, message: str) -> None:
    for name, faults in layout.split(is_faulty).items():
        if faults.any():
            raise ValueError(message.format(name))
