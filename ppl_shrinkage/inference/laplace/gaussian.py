"""The Gaussian over a model's weights at one point."""

import math
from functools import cached_property

import jax.numpy as jnp
import numpy as np

from ppl_shrinkage.evidence.curvature import curvature_of
from ppl_shrinkage.evidence.jacobian import Block, Jacobian
from ppl_shrinkage.evidence.leave_one_out import leave_one_out
from ppl_shrinkage.inference.laplace.observed import LEAST_INFORMATION
from ppl_shrinkage.inference.laplace.program import Point, Program
from ppl_shrinkage.runtime.devices import is_on_cpu

#: A user's prior that is flat, or curves the wrong way, counts as a Gaussian of this variance.
FLAT_VARIANCE = 1e8


class LocalGaussian:
    """It joins the model's derivatives to the algebra, whose weights have independent priors.

    The user's weights need not. So the algebra sees them as `root` times standard normal ones.

    Args:
        variances: The prior variance of each of the layers' weights.
    """

    def __init__(self, program: Program, point: Point, variances: np.ndarray) -> None:
        self._program, self._point, self._variances = program, point, variances
        found = self._found = program.derivatives(point)
        self._root, self._log_root = _root_of_inverse(found.prior_precision)
        self._users = slice(len(variances), None)
        self._root_information = np.sqrt(found.information)
        self._curvature = curvature_of(self._jacobian(), np.r_[variances, np.ones(len(self._root))])

    @property
    def log_likelihood(self) -> float:
        return float(self._found.log_likelihood)

    @property
    def log_hyperprior(self) -> float:
        """The log prior density of the user's hyperparameters."""
        return float(self._found.log_hyperprior)

    def log_evidence(self) -> float:
        # The algebra is told that the user's weights are 0, and their own prior is added instead.
        weights = self._point.weights.copy()
        weights[self._users] = 0
        of_users = self._found.log_prior + self._log_root + len(self._root) * math.log(math.tau) / 2
        return self._curvature.log_evidence(self.log_likelihood, weights) + float(of_users)

    def solve(self, gradient: np.ndarray, damping: float = 1.0) -> np.ndarray:
        """Give the damped Gauss-Newton step for a gradient. Undamped, it is Σ times that."""
        standard = self._times_root(self._root.T, gradient)
        return self._times_root(self._root, self._curvature.solve(standard, damping))

    @cached_property
    def determined(self) -> np.ndarray:
        """How far the data determine each weight, from 0 to 1."""
        return np.asarray(self._curvature.determined())

    @property
    def has_targets(self) -> np.ndarray:
        """Whether each row has a target that no mask hides."""
        return self._found.information.max(axis=1) > 2 * LEAST_INFORMATION

    def marginal_variances(self) -> np.ndarray:
        variances = np.array(self._curvature.marginal_variances())
        if len(self._root):
            variances[self._users] = self._user_columns()[1].diagonal()
        return variances

    def draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw deviations from the mean, in shape (count, weights)."""
        return self._times_root(self._root, self._curvature.draws(rng.standard_normal, count)).T

    def charged(self, is_exact: bool) -> Point:
        """Give the point, with what this Gaussian's width charges its noise and its scales.

        Unless `is_exact`, the leverages keep their old pattern and only their sum is new.
        """
        point = self._point
        if is_exact or not point.leverages.any():
            leverages = np.asarray(self._curvature.leverages()).reshape(point.leverages.shape)
        else:
            leverages = point.leverages * self.determined.sum() / point.leverages.sum()
        point = point._replace(leverages=leverages.clip(0, 1))
        if len(self._root) and point.charges:
            charges = self._program.charges(self._point, *self._user_columns())
            anchors = self._program.survey.user_weights.split(point.weights[self._users])
            return point._replace(charges=charges, anchors=anchors)
        return point

    def left_out_log_densities(self) -> np.ndarray:
        """Give each row's log density under the fit to the other rows."""
        scores = self._found.scores / self._root_information
        leverages = np.asarray(self._curvature.leverages(scores.shape[1]))
        return self._found.row_log_likelihoods + leave_one_out(leverages, scores).log_density_change

    def _user_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the user's weights' columns of Λ J Σ, and their block of Σ."""
        units = np.vstack([np.zeros((len(self._variances), len(self._root))), self._root.T])
        columns = self._curvature.solve(units)
        effects = np.asarray(self._curvature.jacobian.times(columns))
        effects = effects.reshape(*self._root_information.shape, -1)
        covariance = self._root @ np.asarray(columns)[self._users]
        return self._root_information[..., None] * effects, covariance

    def _times_root(self, root: np.ndarray, values: np.ndarray) -> np.ndarray:
        values = np.array(values)
        values[self._users] = root @ values[self._users]
        return values

    def _jacobian(self) -> Jacobian:
        factors, weighting = self._found.factors, self._root_information
        placed = np.asarray if is_on_cpu() else jnp.asarray

        def weighted(derivatives: np.ndarray) -> np.ndarray:
            return (weighting[..., None] * derivatives).reshape(weighting.size, -1)

        blocks = [
            Block(
                placed(factors.inputs[name].repeat(weighting.shape[1], axis=0)),
                placed(weighted(factors.slopes[name])),
            )
            for name in self._program.survey.factored
        ]
        if factors.columns.size:
            columns = weighted(factors.columns)
            users = slice(columns.shape[1] - len(self._root), None)
            columns[:, users] = columns[:, users] @ self._root
            blocks.append(Block.of_columns(placed(columns)))
        return Jacobian(blocks)


def _root_of_inverse(precision: np.ndarray) -> tuple[np.ndarray, float]:
    """Give R with R Rᵀ the inverse of a precision, and log |det R|."""
    values, vectors = precision.diagonal(), np.eye(len(precision))
    if np.count_nonzero(precision) > np.count_nonzero(values):
        values, vectors = np.linalg.eigh(precision)
    stds = np.maximum(values, 1 / FLAT_VARIANCE) ** -0.5
    return vectors * stds, float(np.log(stds).sum())
