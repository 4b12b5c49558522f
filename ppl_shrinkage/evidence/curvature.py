"""The Gaussian with precision Σ⁻¹ = J̃ᵀJ̃ + V⁻¹, in its two forms (MacKay, 1992).

V is the weights' diagonal prior covariance. One form factorises a matrix of weights × weights, and
the other one of observations × observations. They give the same answers. Where there is little
noise, both need float64.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np
from scipy import linalg

from ppl_shrinkage.evidence.jacobian import Jacobian
from ppl_shrinkage.support.arrays import is_numpy
from ppl_shrinkage.support.lazy import Array, jax, jnp

#: From a shape to independent standard normal numbers.
Normals = Callable[[tuple[int, int]], Array]


def curvature_of(jacobian: Jacobian, variances: Array) -> Curvature:
    """Choose the form with the smaller matrix."""
    form = WeightForm if jacobian.weights <= jacobian.observations else ObservationForm
    return form(jacobian, variances)


class Curvature(ABC):
    """The posterior of a linear model with the design J̃, unit noise and these prior variances."""

    def __init__(self, jacobian: Jacobian, variances: Array) -> None:
        self.jacobian, self._xp = jacobian, jacobian.xp
        self.variances = self._xp.asarray(variances)
        self._last_damped: tuple[float, Array] | None = None

    @abstractmethod
    def solve(self, gradient: Array, damping: float = 1.0) -> Array:
        """Give (J̃ᵀJ̃ + `damping` V⁻¹)⁻¹ times a vector, or times each column of a matrix.

        Of the log posterior's gradient, Jᵀg − V⁻¹w, that is the damped Gauss-Newton step.
        """

    @abstractmethod
    def determined(self) -> Array:
        """Give γ = 1 − Σᵢᵢ / vᵢ: how far the data determine each weight, from 0 to 1.

        Only sums over whole rows of a `Block`'s matrix are exact, which is all that M-steps need.
        """

    @abstractmethod
    def marginal_variances(self) -> Array:
        """Give the diagonal of Σ."""

    @abstractmethod
    def leverages(self, size: int = 1) -> Array:
        """Give the diagonal blocks of J̃ Σ J̃ᵀ, in shape (observations / size, size, size)."""

    @abstractmethod
    def draws(self, normals: Normals, count: int) -> Array:
        """Draw from N(0, Σ), in shape (weights, count)."""

    def log_determinant(self) -> float:
        """Give log det(I + J̃ V J̃ᵀ): twice what the evidence charges for the fitted weights."""
        return 2 * float(self._xp.log(self._factor.diagonal()).sum())

    def log_evidence(self, log_likelihood: float, weights: Array) -> float:
        """Give log p(y | V) from the mode and its log-likelihood: exact for a linear Gaussian."""
        squares = float((weights**2 / self.variances).sum())
        return log_likelihood - squares / 2 - self.log_determinant() / 2

    @property
    @abstractmethod
    def _gram(self) -> Array:
        """The product of J̃ V^½ with its transpose, in the form's own order."""

    @cached_property
    def _factor(self) -> Array:
        return _cholesky(self._gram, 1.0)

    def _solve_gram(self, values: Array, damping: float) -> Array:
        if damping == 1:
            return _cholesky_solve(self._factor, values)
        if self._last_damped is None or self._last_damped[0] != damping:
            self._last_damped = damping, _cholesky(self._gram, damping)
        return _cholesky_solve(self._last_damped[1], values)


class WeightForm(Curvature):
    """For fewer weights than observations."""

    def solve(self, gradient: Array, damping: float = 1.0) -> Array:
        return _by_row(self._stds, self._solve_gram(_by_row(self._stds, gradient), damping))

    def determined(self) -> Array:
        return 1 - self._undetermined

    def marginal_variances(self) -> Array:
        return self.variances * self._undetermined

    def leverages(self, size: int = 1) -> Array:
        blocks = []
        for _, chunk in self.jacobian.standardised(self.variances).row_chunks(size):
            roots = _lower_times(self._inverse_factor, chunk.T)
            roots = roots.T.reshape(-1, size, len(roots))
            blocks.append(roots @ roots.swapaxes(1, 2))
        return self._xp.concatenate(blocks)

    def draws(self, normals: Normals, count: int) -> Array:
        return _by_row(self._stds, self._inverse_factor.T @ normals((len(self._stds), count)))

    @cached_property
    def _stds(self) -> Array:
        return self.variances**0.5

    @cached_property
    def _gram(self) -> Array:
        chunks = self.jacobian.standardised(self.variances).row_chunks()
        return reduce(operator.iadd, (chunk.T @ chunk for _, chunk in chunks))

    @cached_property
    def _inverse_factor(self) -> Array:
        return _inverse_of_lower(self._factor)

    @cached_property
    def _undetermined(self) -> Array:
        return self._xp.einsum("ij,ij->j", self._inverse_factor, self._inverse_factor)


class ObservationForm(Curvature):
    """For fewer observations than weights. Its matrix is the kernel K = J̃ V J̃ᵀ."""

    def solve(self, gradient: Array, damping: float = 1.0) -> Array:
        under_prior = _by_row(self.variances, gradient) / damping
        return under_prior - self._fitted_to(self.jacobian.times(under_prior), damping)

    def determined(self) -> Array:
        forms = [block.pooled_quadratic_forms(self._inverse) for block in self.jacobian.blocks]
        return self.variances * self._xp.concatenate(forms)

    def marginal_variances(self) -> Array:
        inverse_factor = _inverse_of_lower(self._factor)
        roots = (_lower_times(inverse_factor, chunk) for chunk in self.jacobian.column_chunks())
        forms = self._xp.concatenate([(root**2).sum(axis=0) for root in roots])
        return self.variances * (1 - self.variances * forms)

    def leverages(self, size: int = 1) -> Array:
        places = np.arange(self.jacobian.observations).reshape(-1, size)
        return self._xp.eye(size) - self._inverse[places[:, :, None], places[:, None, :]]

    def draws(self, normals: Normals, count: int) -> Array:
        # A draw from the prior, less what its own noisy observations would teach about it.
        prior = _by_row(self.variances**0.5, normals((self.jacobian.weights, count)))
        noise = normals((self.jacobian.observations, count))
        return prior - self._fitted_to(self.jacobian.times(prior) + noise, 1.0)

    def _fitted_to(self, targets: Array, damping: float) -> Array:
        """Give V J̃ᵀ (K + damping I)⁻¹ targets."""
        coefficients = self._solve_gram(targets, damping)
        return _by_row(self.variances, self.jacobian.transposed_times(coefficients))

    @cached_property
    def _gram(self) -> Array:
        blocks = self.jacobian.by_block(self.variances)
        return reduce(operator.iadd, (block.kernel(variances) for block, variances in blocks))

    @cached_property
    def _inverse(self) -> Array:
        inverse_factor = _inverse_of_lower(self._factor)
        return inverse_factor.T @ inverse_factor


def _by_row(factors: Array, values: Array) -> Array:
    """Multiply each entry of a vector, or each row of a matrix, by its own factor."""
    return (values.T * factors).T


def _cholesky(gram: Array, shift: float) -> Array:
    """Give the lower factor of gram + shift I."""
    if not is_numpy(gram):
        return jnp.linalg.cholesky(gram + shift * jnp.eye(len(gram), dtype=gram.dtype))
    shifted = gram.copy().T  # It is symmetric, and LAPACK works in place only in this order.
    shifted[np.diag_indices_from(shifted)] += shift
    return linalg.cholesky(shifted, lower=True, overwrite_a=True, check_finite=False)


def _cholesky_solve(factor: Array, values: Array) -> Array:
    if is_numpy(factor) and values.ndim == 1:  # LAPACK takes several times as long for a vector.
        solve = linalg.get_blas_funcs("trsv", (factor, values))
        return solve(factor, solve(factor, values, lower=True), lower=True, trans=1)
    if is_numpy(factor):
        return linalg.cho_solve((factor, True), values, check_finite=False)
    return jax.scipy.linalg.cho_solve((factor, True), values)


def _inverse_of_lower(factor: Array) -> Array:
    if is_numpy(factor):
        return linalg.get_lapack_funcs("trtri", (factor,))(factor, lower=True)[0]
    identity = jnp.eye(len(factor), dtype=factor.dtype)
    return jax.scipy.linalg.solve_triangular(factor, identity, lower=True)


def _lower_times(lower: Array, matrix: Array) -> Array:
    if is_numpy(lower):  # This skips the zeros, which are half of the work.
        return linalg.get_blas_funcs("trmm", (lower, matrix))(1.0, lower, matrix, lower=True)
    return lower @ matrix
