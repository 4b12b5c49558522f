"""Reading the log-likelihood out of a model's trace. Observations lie along the first axis."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from ppl_shrinkage.support.lazy import Array, dist, jnp

Site = dict[str, Any]


def observed_sites(sites: Mapping[str, Site]) -> dict[str, Site]:
    return {name: s for name, s in sites.items() if s["type"] == "sample" and s["is_observed"]}


def is_factor(site: Site) -> bool:
    """Whether `numpyro.factor` declared the site, so that it has no value to predict."""
    return bool(site["infer"].get("is_auxiliary"))


def is_subsampled_plate(site: Site) -> bool:
    return site["type"] == "plate" and len(site["value"]) != site["args"][0]


def _is_wrapper(distribution: dist.Distribution) -> bool:
    wrappers = dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution
    return isinstance(distribution, wrappers)


def base_distribution(distribution: dist.Distribution) -> dist.Distribution:
    """Strip the wrappers that only expand, mask or regroup a distribution."""
    while _is_wrapper(distribution):
        distribution = distribution.base_dist
    return distribution


def masks_of(distribution: dist.Distribution) -> list[Array | bool]:
    within = masks_of(distribution.base_dist) if _is_wrapper(distribution) else []
    if isinstance(distribution, dist.MaskedDistribution):
        return [distribution._mask, *within]  # noqa: SLF001
    return within


def is_masked(distribution: dist.Distribution) -> bool:
    return bool(masks_of(distribution))


def counted_entries(distribution: dist.Distribution) -> Array:
    """Which entries of its batch no mask hides."""

    def with_unit_density(wrapper: dist.Distribution) -> dist.Distribution:
        if not is_masked(wrapper):
            return dist.Delta(jnp.zeros(wrapper.shape()), 1.0, wrapper.event_dim)
        wrapper = copy(wrapper)
        wrapper.base_dist = with_unit_density(wrapper.base_dist)
        return wrapper

    return with_unit_density(distribution).log_prob(jnp.zeros(distribution.shape())) > 0


def has_improper_prior(site: Site) -> bool:
    return getattr(base_distribution(site["fn"]), "is_improper", False)


def log_likelihood(site: Site, *, scaled: bool = True) -> Array:
    """An observed site's elementwise log density, refusing data that would be broadcast."""
    given, expected = np.shape(site["value"]), site["fn"].shape()
    try:
        repeated = given != () and np.prod(np.broadcast_shapes(given, expected)) != np.prod(given)
    except ValueError:
        repeated = True
    if repeated and not is_factor(site):
        raise ValueError(
            f"Site {site['name']!r} observes data of shape {given}, but its distribution has "
            f"shape {expected}. Give both the same shape: for one target, (rows,) and not "
            "(rows, 1), which would pair every observation with every prediction."
        )
    log_density = site["fn"].log_prob(site["value"])
    return site["scale"] * log_density if scaled and site["scale"] is not None else log_density


def sum_by_row(name: str, log_density: Array, rows: int) -> Array:
    if log_density.shape[:1] != (rows,):
        raise no_row_axis_error(name, log_density.shape)
    return jnp.sum(log_density, axis=tuple(range(1, log_density.ndim)))


def weighted_log_likelihood(site: Site, row_weights: Array | None) -> Array:
    """Sum an observed site's log density, counting each row as often as its weight says."""
    log_density = log_likelihood(site)
    if row_weights is not None:
        log_density = row_weights * sum_by_row(site["name"], log_density, len(row_weights))
    return log_density.sum()


def site_log_likelihoods(sites: Mapping[str, Site]) -> dict[str, Array]:
    """Give each observed site's elementwise log density, ignoring any scale on it."""
    return {
        name: log_likelihood(site, scaled=False)
        for name, site in observed_sites(sites).items()
        # A scalar factor is a constraint on the parameters, and no row's density.
        if not (is_factor(site) and site["fn"].batch_shape == ())
    }


def log_joint(sites: Mapping[str, Site]) -> Array | float:
    samples = (site for site in sites.values() if site["type"] == "sample")
    return sum(jnp.sum(log_likelihood(site)) for site in samples)


def counted_targets(site: Site) -> Array:
    """Which entries of an observed site's log density no mask hides."""
    return jnp.broadcast_to(counted_entries(site["fn"]), log_likelihood(site).shape)


def rows_with_targets(sites: Mapping[str, Site], rows: int) -> Array:
    """Which rows have no entry that a mask hides."""
    masks = [
        counted_targets(sites[name]).reshape(rows, -1)
        for name, density in site_log_likelihoods(sites).items()
        if density.shape[:1] == (rows,)
    ]
    return jnp.hstack(masks).all(axis=1) if masks else jnp.ones(rows, bool)


def row_log_likelihood(sites: Mapping[str, Site], rows: int) -> Array:
    densities = site_log_likelihoods(sites)
    if not densities:
        raise ValueError("No row is observed, so none has a density. Pass the targets too.")
    return jnp.sum(jnp.stack([sum_by_row(name, d, rows) for name, d in densities.items()]), axis=0)


def no_row_axis_error(name: str, shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"The log density of observed site {name!r} has shape {shape}, without one entry for each "
        "row along its first axis, so rows cannot be batched, weighted or scored apart. Observe "
        "it in a plate over the rows, or fit ShrinkageELBO on the full, unweighted batch."
    )
