"""A layer's scales and Gaussian weights, read from a chain's position in either parametrization."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.inference.mcmc.sampler import LogDensity, Position
from ppl_shrinkage.model.layers.layer import TAG, WEIGHT, Layer
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.model.priors.hyperpriors import Hyperprior
from ppl_shrinkage.model.priors.parametrizations import Scale


@dataclass(frozen=True)
class ScaledLayer:
    """A layer whose scales have exact conditionals. A position holds their logarithms."""

    name: str
    layer: Layer

    def site(self, role: str) -> str:
        return self.name + self.layer.site_suffix(role)

    @property
    def hyperpriors(self) -> dict[str, Hyperprior]:
        return cast(dict[str, Hyperprior], self.layer.prior.scale_priors())

    def scale(self, position: Position, part: str) -> Scale:
        return self.layer.scale(
            part, {g: jnp.exp(position[self.site(g)]) for g in self.hyperpriors}
        )

    def factors(self, position: Position, part: str) -> tuple[Scale, Scale]:
        """The prior std of a part's site, and the factor from its value to the weights applied."""
        in_prior, afterwards = self.layer.prior.parametrization.split(self.scale(position, part))
        return self.layer.base_std(part) * in_prior, afterwards

    def standard(self, position: Position, part: str) -> Array:
        """The part over its prior std."""
        return position[self.site(part)] / self.factors(position, part)[0]

    def variance(self, position: Position, group: str) -> Array:
        return self.hyperpriors[group].to_scale(jnp.exp(position[self.site(group)])) ** 2

    def sum_by_group(self, group: str, by_part: Mapping[str, Array]) -> Array:
        """Sum, for each of the group's scales, over the weights that it multiplies."""

        def weighted_sum(scales: Array) -> Array:
            terms = (self.layer.product(part, {group: scales}) * v for part, v in by_part.items())
            return jnp.stack([term.sum() for term in terms]).sum()

        return jax.grad(weighted_sum)(jnp.ones(self.layer.shape(group)))

    def log_prior_change(self, old: Position, new: Position) -> Array:
        """Give the change in the log prior of the scales and their weights, on the real line."""
        change = -self.log_volume_change(old, new)
        for part in self.layer.grouped_parts:
            change -= jnp.sum(self.standard(new, part) ** 2 - self.standard(old, part) ** 2) / 2
        for group, hyperprior in self.hyperpriors.items():
            before, after = (
                hyperprior.log_density(self.variance(position, group)) + position[self.site(group)]
                for position in (old, new)
            )
            change += jnp.sum(after - before)
        return change

    def log_volume_change(self, old: Position, new: Position) -> Array:
        """The log Jacobian of carrying the standard weights over to other scales."""
        change = jnp.zeros(())
        for part in self.layer.grouped_parts:
            ratio = self.factors(new, part)[0] / self.factors(old, part)[0]
            change += jnp.broadcast_to(jnp.log(ratio), self.layer.shape(part)).sum()
        return change


def scaled_layers(log_density: LogDensity, position: Position) -> list[ScaledLayer]:
    """List the layers in order, but none under `handlers.scale`, which alters conditionals."""
    sites = log_density.sites(position)
    tags = {n: s["infer"][TAG] for n, s in sites.items() if n in position and TAG in s["infer"]}
    return [
        ScaledLayer(layer.scoped_name(name, role), layer)
        for name, (layer, role) in tags.items()
        if role == WEIGHT and sites[name]["scale"] is None and _has_conditionals(layer.prior)
    ]


def _has_conditionals(prior: Prior) -> bool:
    scale_priors = prior.scale_priors().values()
    return (
        prior.is_gaussian
        and not prior.is_regularised
        # The masses and the conditionals must not follow a site that other moves change.
        and not prior.has_sampled_hyperparameters
        and all(
            isinstance(scale_prior, Hyperprior) and scale_prior.has_conditional
            for scale_prior in scale_priors
        )
    )
