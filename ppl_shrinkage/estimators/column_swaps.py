"""A network's answers on some rows when one column takes other values, at little cost a column.

The layers that read the features are linear in them. So their sums are worked out once, and a
column's new values only add a change. The weights are at their means.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.network import SKIP
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.network import FittedNetwork, Parameters, without_subnormals
from ppl_shrinkage.predict.weights import Arrays, FactorWeights

_DRAWS_UNDER_DROPOUT, _DRAWS_OF_A_SAMPLER = 4, 8
_MOST_LEADING_COLUMNS = 128


class ColumnSwaps:
    def __init__(self, model: FittedModel, x: np.ndarray) -> None:
        """`x` has shape (rows, features), or (members, 1, rows, features) to give each its own."""
        self._model, self._x, self._draws = model, x, _central_draws(model.network)
        network = model.network.network
        readers = [network.layer_names[0], *[SKIP] * network.skip]
        # A first block also passes the features on as they are, so there nothing can be saved.
        readers = [] if readers[0] in network.block_names else readers
        weights = [self._draws[f"{name}_{WEIGHT}"] for name in readers]
        stops = np.cumsum([weight.shape[-1] for weight in weights])
        self._parts = {
            name: slice(stop - weight.shape[-1], stop)
            for name, weight, stop in zip(readers, weights, stops, strict=True)
        }
        self._entry = np.concatenate(weights or [np.eye(x.shape[-1], dtype=x.dtype)], axis=-1)
        if network.offsets:  # They take a path of their own, to the last sums.
            offsets = network.offset(np.eye(x.shape[-1], dtype=x.dtype))
            offsets = np.broadcast_to(offsets, (*self._entry.shape[:-1], offsets.shape[1]))
            self._entry[..., : len(network.offsets), :] = 0
            self._entry = np.concatenate([self._entry, offsets], axis=-1)
        self._sums = x @ self._entry

    def features_of(self, column: int) -> np.ndarray:
        return np.flatnonzero(self._model.encoder.feature_columns == column)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How much variance each of the table's columns brings into the first layers, roughly."""
        squares = np.sum(self._entry**2, axis=-1)
        by_feature = self._x.var(axis=-2) * squares
        by_feature = by_feature.mean(axis=tuple(range(by_feature.ndim - 1)))
        encoder = self._model.encoder
        return np.bincount(encoder.feature_columns, by_feature, len(encoder.names))

    @cached_property
    def is_leading(self) -> np.ndarray:
        """A mask of the columns that are worth measuring with care, even in a very wide table."""
        ranks = np.argsort(np.argsort(-self.sizes, kind="stable"))
        return (ranks < _MOST_LEADING_COLUMNS) & (self.sizes > 0)

    def as_they_are(self) -> Parameters:
        return self._parameters(self._sums)

    def with_values(self, features: np.ndarray, values: np.ndarray) -> Parameters:
        """`values` takes the place of `x[..., features]`."""
        change = values - self._x[..., features]
        return self._parameters(self._sums + change @ self._entry[..., features, :])

    def _parameters(self, sums: np.ndarray) -> Parameters:
        draws, network = self._draws, self._model.network.network

        def apply_layer(name: str, inputs: np.ndarray) -> np.ndarray:
            is_summed = name in self._parts
            sums = (
                inputs[..., self._parts[name]] if is_summed else inputs @ draws[f"{name}_{WEIGHT}"]
            )
            return sums + draws[f"{name}_{BIAS}"][:, :, None]

        latent = {name: draws[name][:, :, None] for name in self._model.network.sites.likelihood}
        with np.errstate(all="ignore"):
            width = network.likelihood.outputs(network.targets) if network.offsets else 0
            of_layers, offset = np.split(sums, [sums.shape[-1] - width], axis=-1)
            outputs = network.outputs_of_layers(of_layers, apply_layer).astype(float)
            outputs = outputs + offset if network.offsets else outputs
            parameters = network.likelihood.parameters(outputs, network.targets, latent)
        if not all(np.isfinite(values).all() for values in parameters.values()):
            raise ValueError("The predictions on these rows are not finite: the model overflows.")
        return parameters


def _central_draws(network: FittedNetwork) -> Arrays:
    """Return each site with axes of members and draws. Dropout's noise is still drawn."""
    members, count = [network.weights], _DRAWS_OF_A_SAMPLER
    if isinstance(weights := network.weights, FactorWeights):
        points = replace(weights.family, point_estimates=True, refine_scales=False, collapse=None)
        members = [
            FactorWeights({name: v[member, None] for name, v in weights.params.items()}, points)
            for member in range(network.members)
        ]
        count = _DRAWS_UNDER_DROPOUT if network.network.prior.drawn_noise() else 1
    draws = [list(member.draws(network.sites, count, network.key_data)) for member in members]
    return {
        site: without_subnormals([[draw[site] for draw in member] for member in draws])
        for site in draws[0][0]
    }
