"""The arithmetic of a fitted `Network`: under draws of its weights, or by propagating moments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np

from ppl_shrinkage.model.factors import site_of
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.predict.weights import Arrays, FactorWeights, SampledWeights, Sites, Weights
from ppl_shrinkage.runtime.randomness import NumpyStream

#: A likelihood's parameters by name, each of shape (members, draws, rows, ...).
Parameters = dict[str, np.ndarray]
#: From a layer's name and its inputs to its outputs.
ApplyLayer = Callable[[str, np.ndarray], np.ndarray]

MOST_DRAWS = 100_000
#: Under propagation, this many points stand for each member's draws.
POINTS = 2
_SIGNS = np.array([1, -1], np.float32)[:, None, None]
# Rows are multiplied in tiles of this many, so that a row rounds alike whatever its company.
# Within a larger tile, OpenBLAS rounds a row by its place.
_TILE = 8
# OpenBLAS shares a larger product among threads, and on a busy machine each tile then waits.
_MOST_WEIGHTS_IN_A_PRODUCT = 2**15
# Hidden values of about this many numbers stay in a core's cache.
_VALUES_AT_A_TIME = 2**16
_MOST_WEIGHTS_AT_A_TIME, _MOST_WEIGHTS_KEPT = 2**18, 2**26


class _Moments(NamedTuple):
    """A layer's moments. The members lie along the first axis, and broadcast over the rows."""

    weight_mean: np.ndarray
    weight_variance: np.ndarray
    weight_square: np.ndarray
    bias_mean: np.ndarray
    bias_variance: np.ndarray


@dataclass(frozen=True, eq=False)
class FittedNetwork:
    network: Network
    weights: Weights
    #: The number of columns that the first layer reads.
    inputs: int
    #: It fixes the draws, so that predictions repeat.
    key_data: np.ndarray
    draws_per_member: int
    #: Whether two points from propagated moments stand for each member's draws.
    propagates: bool = False

    @property
    def members(self) -> int:
        return self.weights.members

    @property
    def inference(self) -> str:
        """The value of an estimator's `inference` that fits such a network."""
        weights = self.weights
        return weights.sampler_name.lower() if isinstance(weights, SampledWeights) else "svi"

    @property
    def values_per_member(self) -> int:
        """The length of the second axis of `parameters`."""
        return POINTS if self.propagates else self.draws_per_member

    @cached_property
    def sites(self) -> Sites:
        network = self.network
        return Sites(network.layers(self.inputs), network.likelihood.latent_shapes(network.targets))

    def parameters(self, x: np.ndarray) -> Parameters:
        """Return the likelihood's parameters, which are not finite where a row overflows."""
        with np.errstate(all="ignore"):
            outputs, latent = self._propagated(x) if self.propagates else self._drawn(x)
            network = self.network
            return network.likelihood.parameters(outputs.astype(float), network.targets, latent)

    def check(self) -> None:
        """Refuse arrays that do not suit the network, as those of a damaged file may not."""
        if self.network.blocks > len(self.weights.params) or self.network.columns is not None:
            raise ValueError("its network does not match its weights")
        if not 0 < self.draws_per_member * self.members <= 2 * MOST_DRAWS:
            raise ValueError(f"it asks for {self.draws_per_member:,} draws a member")
        layers, (draw,) = self.sites.layers, self.weights.draws(self.sites, 1, self.key_data)
        wanted = {f"{n}_{p}": layer.shape(p) for n, layer in layers.items() for p in layer.parts}
        owners = {(site_of(name) or name).partition("_")[0] for name in self.weights.params}
        has_other_sites = owners != {*layers, *self.sites.likelihood}
        if has_other_sites or any(draw[site].shape != shape for site, shape in wanted.items()):
            raise ValueError("its network does not match its weights")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self))  # without the caches

    def _propagated(self, x: np.ndarray) -> tuple[np.ndarray, Arrays]:
        return self._forward(x, self._propagate_layer, self.members * POINTS), self._member_latent

    def _propagate_layer(self, name: str, points: np.ndarray) -> np.ndarray:
        """Give two points for each row: one standard deviation above the mean, and one below.

        The activation acts on both, and the next layer reads their mean and variance (the unscented
        transform: Julier and Uhlmann, 1997). Units are taken as independent, and a residual
        block's two terms as moving together.
        """
        layer, is_first = self._moments[name], points.ndim == 2
        centre = points if is_first else (points[:, 0] + points[:, 1]) / 2
        mean = matmul(centre, layer.weight_mean)
        mean += layer.bias_mean
        variance = matmul(np.square(centre), layer.weight_variance)
        variance += layer.bias_variance
        if not is_first:
            variance += matmul(np.square(points[:, 0] - centre), layer.weight_square)
        return mean[:, None] + _SIGNS * np.sqrt(variance, out=variance)[:, None]

    @cached_property
    def _moments(self) -> dict[str, _Moments]:
        weights, moments = cast(FactorWeights, self.weights), {}
        for name, layer in self.sites.layers.items():
            weight, bias = (weights.factor(f"{name}_{p}", layer.shape(p)) for p in (WEIGHT, BIAS))
            arrays = weight.mean, weight.variance, weight.second_moment
            biases = bias.mean[:, None], bias.variance[:, None]
            moments[name] = _Moments(*map(without_subnormals, (*arrays, *biases)))
        return moments

    @cached_property
    def _member_latent(self) -> Arrays:
        """One draw of the likelihood's sites for each member."""
        weights = cast(FactorWeights, self.weights)
        draws = [
            weights.likelihood_draw(self.sites, member, NumpyStream(self.key_data, member))
            for member in range(self.members)
        ]
        return {name: values[:, None, None] for name, values in _stacked(draws).items()}

    def _drawn(self, x: np.ndarray) -> tuple[np.ndarray, Arrays]:
        outputs, latent = [], []
        for draws in self._kept_draws or self._batches_of_draws():
            count = len(draws[f"output_{BIAS}"])
            outputs.append(self._forward(x, linear_layers(draws), count))
            latent.append({name: draws[name][:, None] for name in self.sites.likelihood})

        def by_member(batches: list[np.ndarray]) -> np.ndarray:
            joined = np.concatenate(batches)  # in which the members take turns
            return joined.reshape(self.draws_per_member, -1, *joined.shape[1:]).swapaxes(0, 1)

        return by_member(outputs), {k: by_member([a[k] for a in latent]) for k in latent[0]}

    def _batches_of_draws(self) -> Iterator[Arrays]:
        count = self.members * self.draws_per_member
        draws = self.weights.draws(self.sites, count, self.key_data)
        size = max(1, min(_MOST_WEIGHTS_AT_A_TIME // self._weight_count, 32))
        while batch := list(islice(draws, size)):
            yield _stacked(batch)

    @cached_property
    def _kept_draws(self) -> list[Arrays] | None:
        """Very many draws would fill the memory, so those are made again for each block of rows."""
        size = self.members * self.draws_per_member * self._weight_count
        return list(self._batches_of_draws()) if size <= _MOST_WEIGHTS_KEPT else None

    @cached_property
    def _weight_count(self) -> int:
        return sum((layer.inputs + 1) * layer.width for layer in self.sites.layers.values())

    def _forward(self, x: np.ndarray, apply_layer: ApplyLayer, copies: int) -> np.ndarray:
        """Run the network on a few rows at a time. Each hidden value has this many `copies`."""
        widest = max(layer.width for layer in self.sites.layers.values())
        size = _TILE * max(8, _VALUES_AT_A_TIME // (_TILE * copies * widest))
        parts = [
            self.network.outputs(x[at : at + size], apply_layer) for at in range(0, len(x), size)
        ]
        return np.concatenate(parts, axis=-2)


def first_parameter(parameters: Parameters) -> np.ndarray:
    """Return the one that the network's output sets most directly: a location, a mean or logits."""
    return next(iter(parameters.values()))


def linear_layers(weights: Arrays) -> ApplyLayer:
    """Apply these weights and biases, which have a leading axis of draws."""

    def apply_layer(name: str, inputs: np.ndarray) -> np.ndarray:
        outputs = matmul(inputs, weights[f"{name}_{WEIGHT}"])
        outputs += weights[f"{name}_{BIAS}"][:, None]
        return outputs

    return apply_layer


def matmul(inputs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Multiply (..., rows, inputs) by (..., inputs, outputs), with rounding that is a row's own."""
    *leading, rows, columns = inputs.shape
    tiles = -(-rows // _TILE)
    if rows % _TILE:
        inputs, given = np.zeros((*leading, tiles * _TILE, columns), inputs.dtype), inputs
        inputs[..., :rows, :] = given
    tiled = np.ascontiguousarray(inputs).reshape(*leading, tiles, _TILE, columns)
    weight, width = weight[..., None, :, :], max(1, _MOST_WEIGHTS_IN_A_PRODUCT // max(1, columns))
    parts = [tiled @ weight[..., at : at + width] for at in range(0, weight.shape[-1], width)]
    product = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    return product.reshape(*product.shape[:-3], tiles * _TILE, -1)[..., :rows, :]


def _stacked(draws: list[Arrays]) -> Arrays:
    return {name: without_subnormals(np.stack([draw[name] for draw in draws])) for name in draws[0]}


def without_subnormals(values: Any) -> np.ndarray:
    """Round to float32. Weights that are switched off become 0, as tiny numbers multiply slowly."""
    values = np.asarray(values, np.float32)
    return np.where(np.abs(values) < 1e-24, np.float32(0), values)
