"""The importance weights of a variational fit's draws: its bound, and the draws to keep."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.outcomes import refuse_nan
from ppl_shrinkage.inference.source import Draw, Key
from ppl_shrinkage.inference.svi.members import ResampledMembers, VariationalMembers
from ppl_shrinkage.inference.svi.objectives import Objective, whole_terms
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.checks import check_count

if TYPE_CHECKING:
    from ppl_shrinkage.inference.posterior import Posterior

_DRAWS_KEPT = 4000


@dataclass(frozen=True)
class Bound:
    """A lower bound on the log evidence at the fitted point scales, in nats for all the rows.

    Attributes:
        value: The bound, without `log_hyperprior`.
        standard_error: That of its Monte Carlo estimate.
        log_hyperprior: The log density of the point scales. Training maximises the sum of the two.
    """

    value: float
    standard_error: float
    log_hyperprior: float


def estimate_bound(fit: Posterior, key: Key, draws: int) -> Bound:
    check_count("draws", draws, minimum=2)
    rng = np.random.default_rng(np.asarray(as_key_data(key)))
    positions = _members_of(fit).candidates(fit.members, draws, rng)
    misfit, kl, log_hyperprior = _terms(fit, positions, 1.0, fit.inputs, None, key)
    log_weights = -(misfit + kl + log_hyperprior)
    values = special.logsumexp(log_weights, axis=-1) - math.log(positions.shape[-1])
    error = math.sqrt(values.var(axis=1, ddof=1).mean() / values.size)
    return Bound(float(values.mean()), error, float(log_hyperprior.mean()))


def importance_resampled(
    fit: Posterior,
    objective: Objective,
    inputs: Inputs,
    weights: np.ndarray | None,
    seed: np.ndarray,
) -> Posterior:
    """Choose the fit's draws by their importance weights, if it was trained to propose them.

    `inputs`, and `weights` of shape (members, rows), are as in training.
    """
    # Any other source holds stored draws, which were chosen as they were made.
    if objective.proposals == 1 or type(fit.source) is not VariationalMembers:
        return fit
    source = ResampledMembers(fit.source.family, objective.proposals, np.zeros((fit.members, 0)))
    rng = np.random.default_rng(np.ravel(seed))
    positions = source.candidates(fit.members, -(-_DRAWS_KEPT // fit.members), rng)
    fit = replace(fit, source=source)
    addresses = chosen_addresses(fit, positions, objective.kl_weight, inputs, weights, rng)
    return replace(fit, source=replace(source, addresses=addresses))


def chosen_addresses(
    fit: Posterior,
    positions: np.ndarray,
    kl_weight: float,
    inputs: Inputs,
    weights: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Choose one proposal along the last axis of `positions`, by the importance weights."""
    misfit, kl, _ = _terms(fit, positions, kl_weight, inputs, weights, 0)
    log_weights = -(misfit + kl_weight * kl)
    chosen = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=-1, keepdims=True)
    addresses = np.take_along_axis(positions, chosen, axis=-1)[..., 0] // fit.members
    return addresses.astype(np.int32)


def _terms(
    fit: Posterior,
    positions: np.ndarray,
    kl_weight: float,
    inputs: Inputs,
    weights: np.ndarray | None,
    key: Key,
) -> np.ndarray:
    """Give each draw's fit term, its KL term, and the log hyperprior that the KL subtracts."""
    source, group_size = _members_of(fit), positions.shape[-1]

    def read(draw: Draw, weights: Array | None) -> Array:
        run = source.proposal(draw, Drawing(sampled_kl=group_size > 1))
        member_weights = None if weights is None else weights[draw.position % len(weights)]
        return jnp.stack([*whole_terms(run, member_weights, kl_weight), run.log_hyperprior])

    function = fit.map_draws(read, positions, key, together=group_size)
    terms = function(inputs, weights, params=fit.stacked_params).astype(float)
    refuse_nan({"the bound": terms}, inputs)
    return np.moveaxis(terms, -1, 0)


def _members_of(fit: Posterior) -> VariationalMembers:
    return cast(VariationalMembers, fit.source)
