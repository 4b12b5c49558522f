"""The observed sites of a run, as the parameters of their distributions."""

from collections.abc import Mapping
from copy import copy

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax

from ppl_shrinkage.inference.laplace.fisher import LOCATION, SHARES, Family, family_of
from ppl_shrinkage.inference.observations import (
    Site,
    base_distribution,
    log_likelihood,
    observed_sites,
)

#: An observed site's name, and the role of one of its distribution's parameters.
Parameter = tuple[str, str]
#: The information stays above this, so that it has a logarithm and can divide.
LEAST_INFORMATION = 1e-30


class Observed:
    """An observed site whose Fisher information is known.

    Attributes:
        parameters: By role, with an entry for each target even where the targets share one.
    """

    def __init__(self, site: Site, family: Family) -> None:
        self._site, self._family = site, family
        base = base_distribution(site["fn"])
        shape = jnp.broadcast_shapes(jnp.shape(site["value"]), site["fn"].shape())
        targets = shape[: len(shape) - base.event_dim]
        self.parameters = {
            role: jnp.broadcast_to(value, targets + jnp.shape(value)[len(base.batch_shape) :])
            for role, value in family.parameters.items()
        }
        scale = _leading(_scale(site), site["fn"], base)
        self._counts = jnp.broadcast_to(scale * _unmasked(site["fn"]), targets)

    @classmethod
    def among(
        cls, sites: Mapping[str, Site], row_weights: Array | None = None
    ) -> dict[str, "Observed"]:
        """Find those among a run's sites. A row's weight acts as a scale handler does."""
        found = {}
        for name, site in observed_sites(sites).items():
            if row_weights is not None:
                weights = _times_leading(row_weights, jnp.ones_like(log_likelihood(site)))
                site = {**site, "scale": weights * _scale(site)}
            if family := family_of(base_distribution(site["fn"])):
                found[name] = cls(site, family)
        return found

    def log_likelihood(self) -> Array:
        return log_likelihood(self._site)

    def scores(self) -> dict[str, Array]:
        """Give the log-likelihood's derivative by each parameter."""

        def total(parameters: Mapping[str, Array]) -> Array:
            distribution = with_base(self._site["fn"], self._family.distribution(**parameters))
            return log_likelihood({**self._site, "fn": distribution}).sum()

        return jax.grad(total)(self.parameters)

    def information(self) -> dict[str, Array]:
        """Give the information about each parameter. Only the noise in it has a gradient."""
        held = {
            role: lax.stop_gradient(value) if role in (LOCATION, SHARES) else value
            for role, value in self.parameters.items()
        }
        information = {}
        for role, value in self._family.information(**held).items():
            counted = _times_leading(self._counts, jnp.broadcast_to(value, held[role].shape))
            information[role] = jnp.maximum(counted, LEAST_INFORMATION)
        return information


def parameters_of(observed: Mapping[str, Observed]) -> dict[Parameter, Array]:
    return by_parameter({name: site.parameters for name, site in observed.items()})


def by_parameter(by_site: Mapping[str, Mapping[str, Array]]) -> dict[Parameter, Array]:
    return {(name, role): v for name, by_role in by_site.items() for role, v in by_role.items()}


def with_base(distribution: dist.Distribution, base: dist.Distribution) -> dist.Distribution:
    """Put another distribution inside the wrappers that expand, mask or regroup this one."""
    if distribution is base_distribution(distribution):
        return base
    distribution = copy(distribution)
    distribution.base_dist = with_base(distribution.base_dist, base)
    return distribution


def _times_leading(factors: Array, values: Array) -> Array:
    """Multiply, with the factors' axes lined up against the first of the values'."""
    return factors.reshape(factors.shape + (1,) * (values.ndim - factors.ndim)) * values


def _scale(site: Site) -> Array | float:
    return 1.0 if site["scale"] is None else site["scale"]


def _unmasked(distribution: dist.Distribution) -> Array | float:
    """Give 1 for each target that counts, and 0 for each that a mask hides."""
    base = base_distribution(distribution)
    if distribution is base:
        return 1.0
    inner = _unmasked(distribution.base_dist)
    if not isinstance(distribution, dist.MaskedDistribution):
        return inner
    return inner * _leading(distribution._mask, distribution, base)  # noqa: SLF001


def _leading(by_batch: Array | float, wrapper: dist.Distribution, base: dist.Distribution) -> Array:
    """Line up an array over a wrapper's batch with the base's, which `to_event` has shortened."""
    return jnp.expand_dims(by_batch, tuple(range(base.event_dim - wrapper.event_dim, 0)))
