"""The Jensen gap, log E_ξ[p] - E_ξ[log p]: what the plain Monte Carlo bound gives up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_shrinkage.analysis.jensen.fixed_weights import AtFixedWeights, NoiseValues
from ppl_shrinkage.analysis.view import Fit, Viewable, view_of
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw, Key
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import at_centres, mean_name
from ppl_shrinkage.model.layers.layer import TAG
from ppl_shrinkage.model.priors.noise import Noise
from ppl_shrinkage.model.priors.parametrizations import Hierarchical, Parametrization
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from ppl_shrinkage.support.checks import check_count, check_instance

_DRAWS_AT_A_TIME = 250
_FEWEST_EFFECTIVE_DRAWS = 20
_TAIL_PROBES = (1e6, 1e9)


@dataclass(frozen=True)
class JensenGap:
    """A gap in nats, for the whole data set. Printing it gives a sentence.

    Attributes:
        estimate: By Monte Carlo; `inf` where the gap is infinite.
        standard_error: That of the estimate; None where the gap is infinite.
        first_order: The formula to first order in the noise's variance.
        note: Why the gap is infinite, or why the estimate is unreliable; otherwise empty.
    """

    parametrization: Parametrization
    estimate: float
    standard_error: float | None
    first_order: float
    note: str = ""

    def __str__(self) -> str:
        subject = f"The {type(self.parametrization).__name__.lower()} Jensen gap is"
        if self.standard_error is None:
            return f"{subject} infinite: {self.note}"
        value = f"{self.estimate:.4g} ± {self.standard_error:.2g} nats"
        return f"{subject} {value}; to first order, {self.first_order:.4g}. {self.note}".strip()


def jensen_gap(
    model: Fit | Model,
    *data: Any,
    key: Key,
    parametrization: Parametrization | None = None,
    values: Mapping[str, Any] | None = None,
    draws: int = 10_000,
    shared_noise: bool = False,
    model_kwargs: Mapping[str, Any] | None = None,
) -> JensenGap:
    """Estimate the Jensen gap of a model's `Dropout` layers, at fixed weights.

    Expanded, p is the likelihood, and the first-order gap is ½ Var[ξ] ‖∇_ξ log p‖² at E[ξ].
    Hierarchical, p is the weights' prior, and it is ½ Var[ξ⁻²] ‖∇ log p‖² in the precision.

    The estimate is biased low where a few draws carry all the weight, and its `note` then says so.
    The hierarchical gap is infinite wherever E[ξ⁻²] is. The expanded gap is infinite where the
    noise's tail is too heavy for the likelihood.

    The first-order formula is poor for Bernoulli noise. Nalisnick et al. (2019) give higher-order
    terms, but those omit the noise's higher moments.

    Args:
        model: A `Posterior` or a fitted one-member `ShrinkageRegressor`, taken at its means; or a
            NumPyro model, with `values`.
        *data: The model's row-aligned arguments, targets included.
        key: A JAX key, or an integer seed.
        parametrization: `Expanded()` or `Hierarchical()`; by default, the model's own.
        values: For a model: `{layer}_weight` and `{layer}_bias` before any noise, and its other
            latent sites. For a `Posterior`: any of those to override.
        draws: Monte Carlo draws of the noise.
        shared_noise: For the expanded gap: one ξ for all observations, and not one for each, as
            in training. Monte Carlo can estimate that only on a few rows.
        model_kwargs: Keyword arguments that the model gets whole.
    """
    check_count("draws", draws, minimum=2)
    fixed = dict(values or {})
    if isinstance(model, Posterior | Viewable):
        view = view_of(model)
        fit, inputs = view.posterior, view.posterior.new_inputs(view.arguments(*data), model_kwargs)
        model, fixed = fit.model, _central_values(fit) | fixed
    else:
        inputs = Inputs.of(data, model_kwargs)
    at = AtFixedWeights.of(model, inputs, fixed)
    parametrization = at.shared_parametrization() if parametrization is None else parametrization
    check_instance("parametrization", parametrization, Parametrization, "such as Expanded()")

    key_data = as_key_data(key)
    if isinstance(parametrization, Hierarchical):
        return JensenGap(parametrization, *_hierarchical(at, key_data, draws))
    return JensenGap(parametrization, *_expanded(at, key_data, draws, shared_noise))


def _central_values(fit: Posterior) -> dict[str, Array]:
    """Give the layers' mean weights before any noise, and the other latent sites' medians."""
    fit = fit.as_factors("jensen_gap, unless it gets a model and one draw as values,")
    if fit.members > 1:
        raise ValueError("This needs one network, but it is an ensemble. Fit it with members=1.")

    def centres(draw: Draw) -> dict[str, Array]:
        run = draw.run()
        return {name: draw.params[mean_name(name)][0] for name in run.weight_sites} | {
            name: site["value"]
            for name, site in run.sites.items()
            if site["type"] == "param" or (name in run.latent_sites and TAG not in site["infer"])
        }

    values = fit.map_draws(centres, 1)(params=at_centres(fit.stacked_params))
    return {name: value[0] for name, value in values.items()}


_Fields = tuple[float, float | None, float, str]
#: The log densities of terms whose noise is independent, so that their gaps add up.
_LogTerms = Callable[[AtFixedWeights, NoiseValues], Array]


def _hierarchical(at: AtFixedWeights, key_data: Array, draws: int) -> _Fields:
    for noise in at.noises().values():
        if math.isinf(noise.moment(-2)):
            reason = f"E[ξ⁻²] is infinite for {noise!r}, so the expected log prior is -∞."
            return math.inf, None, math.inf, reason

    def at_precisions(at: AtFixedWeights, precisions: NoiseValues) -> Array:
        return at.log_priors(jax.tree.map(lax.rsqrt, precisions))

    def spread(noise: Noise) -> tuple[float, float]:
        return noise.moment(-2), noise.precision_variance

    estimate, error, note = _monte_carlo(
        at, AtFixedWeights.log_priors, key_data, draws, per_row=False
    )
    return estimate, error, _first_order(at, at_precisions, spread, per_row=False), note


def _expanded(at: AtFixedWeights, key_data: Array, draws: int, shared: bool) -> _Fields:
    def log_terms(at: AtFixedWeights, noise: NoiseValues) -> Array:
        by_row = at.log_likelihoods(noise)
        return by_row.sum(keepdims=True) if shared else by_row

    if reason := _heavy_tail(at, key_data):
        return math.inf, None, math.inf, reason
    estimate, error, note = _monte_carlo(at, log_terms, key_data, draws, per_row=not shared)
    first_order = _first_order(at, log_terms, lambda n: (n.mean, n.variance), per_row=not shared)
    if math.isinf(first_order):
        note = f"Var[ξ] is infinite, so rare draws may matter more than these show. {note}".strip()
    return estimate, error, first_order, note


def _first_order(
    at: AtFixedWeights,
    log_terms: _LogTerms,
    mean_and_variance: Callable[[Noise], tuple[float, float]],
    per_row: bool,
) -> float:
    moments = {name: mean_and_variance(noise) for name, noise in at.noises().items()}
    if not np.isfinite(list(moments.values())).all():
        return math.inf

    def gap(at: AtFixedWeights) -> Array:
        shapes = at.draw(RandomStream(as_key_data(0)), per_row)
        centre = {
            name: {group: jnp.full_like(value, moments[name][0]) for group, value in groups.items()}
            for name, groups in shapes.items()
        }
        slopes = jax.grad(lambda noise: log_terms(at, noise).sum())(centre)
        squares = [moments[n][1] * jnp.sum(s**2) for n in slopes for s in slopes[n].values()]
        return 0.5 * jnp.sum(jnp.stack(squares))

    return float(Compiled(gap)(at))


def _heavy_tail(at: AtFixedWeights, key_data: Array) -> str:
    """Say if E[log p] is -∞, because log p falls like a power of ξ that has no expectation."""

    def stretched(at: AtFixedWeights, key_data: Array, name: str, group: str) -> Array:
        noise = at.draw(RandomStream(key_data), per_row=True)

        drawn = noise[name][group]

        # One unit at a time, as a heavy tail makes them large: together, they can cancel.
        def loss(size: float, unit: Array) -> Array:
            larger = {**noise, name: {**noise[name], group: drawn.at[..., unit].set(size)}}
            return jnp.maximum(-at.log_likelihoods(larger), 1.0)

        units = jnp.arange(drawn.shape[-1])
        return jnp.stack([lax.map(partial(loss, size), units) for size in _TAIL_PROBES])

    for name, noise in at.noises().items():
        for group in at.layers[name].prior.scale_priors() if noise.tail_index < math.inf else ():
            probe = Compiled(partial(stretched, name=name, group=group))
            near, far = np.asarray(probe(at, key_data), float)
            power = math.inf
            if np.isfinite([near, far]).all():
                power = np.log(np.max(far / near)) / math.log(_TAIL_PROBES[1] / _TAIL_PROBES[0])
            if round(power, 1) >= noise.tail_index:
                return (
                    f"the log-likelihood falls so fast with the noise of layer {name!r} that, "
                    f"under the heavy tail of {noise!r}, its expectation is -∞."
                )
    return ""


def _monte_carlo(
    at: AtFixedWeights, log_terms: _LogTerms, key_data: Array, draws: int, per_row: bool
) -> tuple[float, float, str]:
    """The gap, its delta-method standard error, and any caveat. Two passes keep memory bounded."""

    @Compiled
    def block(at: AtFixedWeights, key_data: Array, first: Array) -> Array:
        def one(draw: Array) -> Array:
            return log_terms(at, at.draw(RandomStream(key_data, draw), per_row))

        return lax.map(one, first + jnp.arange(_DRAWS_AT_A_TIME))

    def blocks() -> Iterator[np.ndarray]:
        for first in range(0, draws, _DRAWS_AT_A_TIME):
            values = np.asarray(block(at, key_data, first), float)[: draws - first]
            if not np.isfinite(values).all():
                cause = at.inputs.first_non_finite() or "the model overflows or gives density 0"
                raise ValueError(f"A log density is not finite: {cause}. Check data and weights.")
            yield values

    log_mean: Any = -np.inf
    mean_log: Any = 0.0
    for values in blocks():
        log_mean = np.logaddexp(log_mean, np.logaddexp.reduce(values) - math.log(draws))
        mean_log += values.sum(axis=0) / draws
    variance, mean_square_ratio = 0.0, np.zeros_like(log_mean)
    for values in blocks():
        ratios = np.exp(values - log_mean)
        variance += np.sum((ratios - 1 - (values - mean_log)) ** 2) / (draws - 1)
        mean_square_ratio += np.sum(ratios**2, axis=0) / draws

    effective = draws / mean_square_ratio
    note = ""
    if unreliable := np.sum(effective < _FEWEST_EFFECTIVE_DRAWS):
        note = (
            f"A few draws carry all the weight in {unreliable} of {len(effective)} term(s), so the "
            "gap may be larger than its standard error suggests. Raise draws."
        )
    return float(np.sum(log_mean - mean_log)), math.sqrt(variance / draws), note
