"""What one run of a model predicts."""

from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, base_distribution, is_factor, observed_sites
from ppl_shrinkage.inference.trace import Run
from ppl_shrinkage.model.likelihoods.distributions import WithSpread

DENSITY_OF = "the density of "
_OTHER_CAUSES = "the model overflows or is undefined on these rows, as on a code that embed lacks"


class NoForecastError(ValueError):
    """The model has no prediction for each row."""


def is_categorical(site: Site) -> bool:
    return isinstance(base_distribution(site["fn"]), dist.CategoricalLogits | dist.CategoricalProbs)


def site_mean(site: Site) -> Array:
    """For a categorical site, that of its dummies: the probabilities."""
    if is_categorical(site):
        probabilities = base_distribution(site["fn"]).probs
        return jnp.broadcast_to(probabilities, (*site["fn"].shape(), probabilities.shape[-1]))
    try:
        return site["fn"].mean
    except NotImplementedError as error:
        raise NoForecastError(
            f"The distribution of {site['name']!r} has no mean, so there is no prediction to "
            "follow. Give its class a mean property."
        ) from error


def row_sites(run: Run, rows: int) -> dict[str, Site]:
    sites = {
        name: site
        for name, site in observed_sites(run.sites).items()
        if not is_factor(site) and jnp.shape(site["value"])[:1] == (rows,)
    }
    if not sites:
        raise NoForecastError("No site observes a value for each row. Pass the targets too.")
    return sites


def outcome_means(run: Run, outcomes: Collection[str]) -> dict[str, Array]:
    means: dict[str, Any] = {}
    for name, site in run.sites.items():
        if site["type"] == "sample" and name in outcomes and not is_factor(site):
            means[name] = site_mean(site)
        elif site["type"] == "deterministic" and name not in run.weight_sites:
            means[name] = means.get(_masked_source(run, name), site["value"])
    return means


def response(run: Run, outcomes: Collection[str]) -> Array:
    """What a run predicts, of shape (rows, numbers), over all the observed sites.

    That is the class probabilities; or the locations, then the scales; or else the means.
    """
    parts = []
    for name, site in run.sites.items():
        if name not in outcomes or site["type"] != "sample" or is_factor(site):
            continue
        base, shape = base_distribution(site["fn"]), site["fn"].shape()
        if isinstance(base, WithSpread):
            parts += [jnp.broadcast_to(value, shape) for value in (base.mean, base.variance**0.5)]
        elif hasattr(base, "loc") and hasattr(base, "scale") and base.event_dim == 0:
            parts += [jnp.broadcast_to(value, shape) for value in (base.loc, base.scale)]
        else:
            parts.append(site_mean(site))
    by_row = [part.reshape(len(part), -1) for part in parts if jnp.ndim(part)]
    if not by_row or len({len(part) for part in by_row}) > 1:
        raise NoForecastError("This needs observed sites with one entry for each row, in a plate.")
    return jnp.hstack(by_row)


def outcome_values(run: Run, names: set[str], rows: int) -> dict[str, Array]:
    values: dict[str, Any] = {}
    for name, site in run.sites.items():
        if site["type"] == "deterministic" and name not in run.weight_sites:
            values[name] = values.get(_masked_source(run, name), site["value"])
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


def _masked_source(run: Run, name: str) -> str:
    """Under an obs_mask, the site that bears the name would hand the given targets back."""
    return f"{name}_observed" if f"{name}_unobserved" in run.sites else name


def refuse_nan(results: Mapping[str, np.ndarray], inputs: Inputs) -> None:
    for name, values in results.items():
        if np.isnan(values).any():
            cause = inputs.first_non_finite() or _OTHER_CAUSES
            raise ValueError(f"{name!r} came out as NaN: {cause}. Correct or remove such rows.")
