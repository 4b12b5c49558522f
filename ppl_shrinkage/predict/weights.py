"""A fitted network's arrays, and the draws of its weights that they give.

A draw has the same random numbers here as in the `Posterior` that holds the same arrays.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ppl_shrinkage.model.factors import Factor, Family
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.runtime.randomness import NumpyStream, Shape, scattered_order, weighted_order

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sites:
    """What a draw must give a value to."""

    layers: Mapping[str, Layer]
    #: The shape of each site that the likelihood declares. They are all positive.
    likelihood: Mapping[str, Shape]


@dataclass(frozen=True, eq=False)
class Weights(ABC):
    #: As a `Posterior` names them, each with a leading axis of members or chains.
    params: Arrays

    @property
    @abstractmethod
    def members(self) -> int:
        """The number of separate fits. They take turns to draw, and chains are one fit."""

    @abstractmethod
    def draws(self, sites: Sites, count: int, key_data: np.ndarray) -> Iterator[Arrays]:
        """Each holds `{layer}_weight` and `{layer}_bias` as applied, and the likelihood's sites."""


@dataclass(frozen=True, eq=False)
class FactorWeights(Weights):
    """Each member's variational factors."""

    family: Family

    @property
    def members(self) -> int:
        return len(next(iter(self.params.values())))

    def factor(self, site: str, shape: Shape, member: int | None = None) -> Factor:
        """Return one member's factor, or by default all of theirs along a first axis."""
        if member is None:
            return self.family.factor(self.params, site, (self.members, *shape))
        return self.family.factor({k: v[member] for k, v in self.params.items()}, site, shape)

    def draws(self, sites: Sites, count: int, key_data: np.ndarray) -> Iterator[Arrays]:
        for member, stream in self._streams(count, key_data):
            draw = self.likelihood_draw(sites, member, stream)
            for name, layer in sites.layers.items():
                draw |= self._layer_draw(name, layer, member, stream[name])
            yield draw

    def likelihood_draw(self, sites: Sites, member: int, stream: NumpyStream) -> Arrays:
        return {
            name: np.exp(self.factor(name, shape, member).sample(stream[name]))
            for name, shape in sites.likelihood.items()
        }

    def _streams(self, count: int, key_data: np.ndarray) -> Iterator[tuple[int, NumpyStream]]:
        """Yield the member and the random numbers of each draw."""
        return ((number % self.members, NumpyStream(key_data, number)) for number in range(count))

    def _layer_draw(self, name: str, layer: Layer, member: int, stream: NumpyStream) -> Arrays:
        values = {
            part: self.factor(f"{name}_{part}", layer.shape(part), member).sample(stream[part])
            for part in layer.parts
        }
        # Learned scales are already part of the factors, but dropout's noise is not.
        if noise := layer.prior.drawn_noise():
            groups = layer.prior.scale_priors()
            scales = {g: np.asarray(noise.draw(stream[g], layer.shape(g))) for g in groups}
            values = _applied(layer, values, scales)
        return {f"{name}_{part}": value for part, value in values.items()}


@dataclass(frozen=True, eq=False)
class ResampledWeights(FactorWeights):
    """The factors of an importance-weighted fit, and the proposals that it accepted."""

    group_size: int
    #: The address of each accepted proposal's random numbers: shape (members, draws).
    addresses: np.ndarray

    def _streams(self, count: int, key_data: np.ndarray) -> Iterator[tuple[int, NumpyStream]]:
        shuffled = np.random.default_rng(key_data).permutation(self.addresses.T)
        for number, address in enumerate(np.resize(shuffled, count)):
            yield number % self.members, NumpyStream(np.zeros(2, np.uint32), address)["proposal"]


@dataclass(frozen=True, eq=False)
class SampledWeights(Weights):
    """A sampler's draws of each latent site, of shape (chains, draws, ...)."""

    sampler_name: str
    #: Each chain's share of the draws, if they are stacked.
    chain_weights: list[float] | None = None

    @property
    def members(self) -> int:
        return 1

    def draws(self, sites: Sites, count: int, key_data: np.ndarray) -> Iterator[Arrays]:
        chains, length = next(iter(self.params.values())).shape[:2]
        if self.chain_weights is None:
            positions = np.resize(scattered_order(chains * length), count)
        else:
            positions = weighted_order(self.chain_weights, length, count)
        for position in positions:
            values = {name: v[divmod(position, length)] for name, v in self.params.items()}
            draw = {name: values[name] for name in sites.likelihood}
            for name, layer in sites.layers.items():
                parts, scales = (
                    {role: values[name + layer.site_suffix(role)] for role in roles}
                    for roles in (layer.parts, layer.prior.scale_priors())
                )
                draw |= {f"{name}_{p}": v for p, v in _applied(layer, parts, scales).items()}
            yield draw


def _applied(layer: Layer, parts: Arrays, scales: Arrays) -> Arrays:
    """Multiply in the scales, if the parametrization puts them in the forward pass."""
    split = layer.prior.parametrization.split
    return {part: v * np.asarray(split(layer.scale(part, scales))[1]) for part, v in parts.items()}
