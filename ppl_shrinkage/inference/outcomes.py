"""What one run of a model predicts."""

from collections.abc import Collection, Mapping

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import base_distribution, is_factor
from ppl_shrinkage.inference.trace import Run

DENSITY_OF = "the density of "


class NoForecastError(ValueError):
    """The model has no prediction for each row."""


def response(run: Run, outcomes: Collection[str]) -> Array:
    """What a run predicts, of shape (rows, numbers), over all the observed sites.

    That is the class probabilities; or the locations, then the scales; or else the means.
    """
    parts = []
    for name, site in run.sites.items():
        if name not in outcomes or site["type"] != "sample" or is_factor(site):
            continue
        base, shape = base_distribution(site["fn"]), site["fn"].shape()
        if isinstance(base, dist.CategoricalLogits | dist.CategoricalProbs):
            parts.append(base.probs)
        elif hasattr(base, "loc") and hasattr(base, "scale") and base.event_dim == 0:
            parts += [jnp.broadcast_to(value, shape) for value in (base.loc, base.scale)]
        else:
            try:
                parts.append(site["fn"].mean)
            except NotImplementedError as error:
                raise NoForecastError(
                    f"The distribution of {name!r} has no mean, so there is no prediction to "
                    "follow. Give its class a mean property."
                ) from error
    by_row = [part.reshape(len(part), -1) for part in parts if jnp.ndim(part)]
    if not by_row or len({len(part) for part in by_row}) > 1:
        raise NoForecastError("This needs observed sites with one entry for each row, in a plate.")
    return jnp.hstack(by_row)


def outcome_values(run: Run, names: set[str], rows: int) -> dict[str, Array]:
    values: dict[str, Array] = {}
    for name, site in run.sites.items():
        if site["type"] == "deterministic" and name not in run.weight_sites:
            # Under an obs_mask, the site that bears the name would hand the given targets back.
            is_merged = f"{name}_unobserved" in run.sites and f"{name}_observed" in values
            values[name] = values[f"{name}_observed"] if is_merged else site["value"]
        if site["type"] != "sample" or name not in names or is_factor(site):
            continue
        value, distribution = site["value"], site["fn"]
        if site["is_observed"]:
            if jnp.shape(value)[:1] != (rows,):
                continue  # a constant that the model is conditioned on
            shape = jnp.shape(value)[: jnp.ndim(value) - distribution.event_dim]
            value = distribution.expand(shape).sample(run.stream["replica"][name].key())
        values[name] = value
        if distribution.support.is_discrete:
            # An integer cannot be NaN, so a broken draw shows only in its density.
            is_sound = jnp.isfinite(distribution.log_prob(value)).all()
            values[DENSITY_OF + name] = jnp.where(is_sound, 0.0, jnp.nan)
    return values


def refuse_nan(results: Mapping[str, np.ndarray], inputs: Inputs) -> None:
    for name, values in results.items():
        if np.isnan(values).any():
            cause = inputs.first_non_finite() or "the model overflows or is undefined on these rows"
            raise ValueError(f"{name!r} came out as NaN: {cause}. Correct or remove such rows.")
