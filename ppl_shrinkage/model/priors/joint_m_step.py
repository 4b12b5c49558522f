"""The joint optimum of the row variances λ and a variance τ that they share, as under ARD-ADD."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ppl_shrinkage.model.priors.hyperpriors import Hyperprior
from ppl_shrinkage.support.lazy import Array, jax, jnp, lax

_LOG_VARIANCE_LIMIT = math.log(1e12)
_LONGEST_STEP = 4.0
# Newton's error after a step of this size is about its square.
_LAST_STEP = 1e-3
_MOST_STEPS = 40

_Search = tuple[Array, Array, Array, Array, Array]


def joint_m_step(
    of_rows: Hyperprior, shared: Hyperprior, row_moments: Array, columns: Any
) -> tuple[Array, Array]:
    """Return (λ, τ), given each row's sum of E[w²] over `columns` weights.

    Alternating the two M-steps takes thousands of sweeps, and substituting one into the other
    cancels in float32. With g = d log p / d log v and λ at its optimum for τ, the pair reduces
    to Σ g(λ_i) = g(τ), whose left side less its right increases with log τ.
    """
    if of_rows.scale_free or shared.scale_free:
        return of_rows.m_step(row_moments, columns), jnp.ones((), row_moments.dtype)
    _check_is_unbounded(of_rows)
    _check_is_unbounded(shared)

    def imbalance(log_tau: Array) -> Array:
        tau = jnp.exp(log_tau)
        row_variances = jnp.maximum(of_rows.m_step(row_moments / tau, columns), 1e-18)
        return of_rows.log_slope(row_variances).sum() - shared.log_slope(tau)

    def unfinished(search: _Search) -> Array:
        *_, step, steps_taken = search
        return (jnp.abs(step) > _LAST_STEP) & (steps_taken < _MOST_STEPS)

    def refine(search: _Search) -> _Search:
        log_tau, low, high, _, steps_taken = search
        value, derivative = jax.jvp(imbalance, (log_tau,), (jnp.ones_like(log_tau),))
        low, high = jnp.where(value < 0, log_tau, low), jnp.where(value > 0, log_tau, high)
        newton = log_tau - jnp.clip(value / derivative, -_LONGEST_STEP, _LONGEST_STEP)
        following = jnp.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        return following, low, high, following - log_tau, steps_taken + 1

    limit = jnp.full((), _LOG_VARIANCE_LIMIT, row_moments.dtype)
    start = (jnp.zeros_like(limit), -limit, limit, limit, jnp.zeros((), int))
    tau = jnp.exp(lax.while_loop(unfinished, refine, start)[0])
    return of_rows.m_step(row_moments / tau, columns), tau


def _check_is_unbounded(hyperprior: Hyperprior) -> None:
    """At the end of a range the slopes do not balance."""
    with jax.ensure_compile_time_eval():
        is_unbounded = hyperprior.distribution().support(np.array([1e-12, 1e12])).all()
    if not is_unbounded:
        raise ValueError(
            f"{hyperprior!r} rules some scales out, so the M-step cannot find two kinds of group "
            "together. Use it in ARD or ADD, or use a hyperprior on all positive numbers."
        )
