"""A fitted network whose members are Laplace approximations.

Each predicts through its linearisation, f(x; w) + J(x) δ, and keeps a few draws of δ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.model.activations import with_derivative
from ppl_shrinkage.model.factors import Correlated, Family, factor_of
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.network import SKIP
from ppl_shrinkage.predict.network import FittedNetwork, matmul, without_subnormals
from ppl_shrinkage.predict.weights import Arrays
from ppl_shrinkage.runtime.randomness import NumpyStream

#: The family of the weights' marginals.
MARGINALS = Family(1.0, point_estimates=False, refine_scales=False)
_ROWS_AT_A_TIME = 64


class _Layer(NamedTuple):
    """A layer's means and then its deviations lie side by side, so that one product serves all."""

    #: The positions of the inputs that some member reads.
    read: np.ndarray
    #: Shapes (members, inputs read, copies × width) and (members, 1, copies × width).
    weight: np.ndarray
    bias: np.ndarray
    width: int

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        """Return shape (members, rows, copies, width)."""
        outputs = matmul(inputs[..., self.read], self.weight)
        outputs += self.bias
        return outputs.reshape(*outputs.shape[:2], -1, self.width)


@dataclass(frozen=True, eq=False)
class LinearisedNetwork(FittedNetwork):
    """It has no residual block, and either one hidden layer with a skip or none."""

    @property
    def inference(self) -> str:
        return "laplace"

    def check(self) -> None:
        super().check()
        network = self.network
        if network.blocks or len(network.hidden) != network.skip or callable(network.activation):
            raise ValueError("its network is not one that can be linearised")

    def _propagated(self, x: np.ndarray) -> tuple[np.ndarray, Arrays]:
        mean, changes = self._mean_and_changes(x)
        spread = np.sqrt(np.einsum("mrdo,mrdo->mro", changes, changes) / changes.shape[2])
        latent = {k: np.exp(self._factor(k).mean)[:, None, None] for k in self.sites.likelihood}
        return np.stack([mean + spread, mean - spread], axis=1), latent

    def _drawn(self, x: np.ndarray) -> tuple[np.ndarray, Arrays]:
        mean, changes = self._mean_and_changes(x)
        outputs = mean[:, None] + np.einsum("mnd,mrdo->mnro", self._mixes, changes)
        latent = {k: np.exp(self._factor(k).mean)[:, None, None] for k in self.sites.likelihood}
        return outputs, latent

    def _mean_and_changes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return shapes (members, rows, outputs) and (members, rows, deviations, outputs)."""
        starts = range(0, len(x), _ROWS_AT_A_TIME)
        both = np.concatenate([self._outputs(x[at : at + _ROWS_AT_A_TIME]) for at in starts], 1)
        return both[:, :, 0] + self.network.offset(x), both[:, :, 1:]

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        layers = self._layers
        if not self.network.hidden:
            return layers["output"].apply(x)
        inputs = layers["hidden0"].apply(x)
        units, derivatives = with_derivative(str(self.network.activation), inputs[:, :, 0])
        outputs = layers["output"].apply(units) + layers[SKIP].apply(x)
        changes = inputs[:, :, 1:] * derivatives[:, :, None]
        of_hidden = matmul(changes.reshape(len(changes), -1, changes.shape[-1]), self._last_means)
        outputs[:, :, 1:] += of_hidden.reshape(*changes.shape[:3], -1)
        return outputs

    @cached_property
    def _layers(self) -> dict[str, _Layer]:
        layers = {}
        for name, layer in self.sites.layers.items():
            weight, bias = (
                without_subnormals(np.concatenate([each.mean[:, None], each.deviations], axis=1))
                for each in (self._factor(f"{name}_{part}") for part in (WEIGHT, BIAS))
            )
            read = np.flatnonzero(weight.any(axis=(0, 1, 3)))
            bias = bias.reshape(self.members, 1, -1)
            weight = weight[:, :, read].swapaxes(1, 2).reshape(len(bias), len(read), bias.shape[2])
            layers[name] = _Layer(read, weight, bias, layer.width)
        return layers

    @cached_property
    def _last_means(self) -> np.ndarray:
        return without_subnormals(self._factor(f"output_{WEIGHT}").mean)

    @cached_property
    def _mixes(self) -> np.ndarray:
        """Each draw's shares of the deviations, as in a `Posterior`: (members, draws, stored)."""
        stored = self._factor(f"output_{BIAS}").deviations.shape[1]
        numbers = range(self.members * self.draws_per_member)
        normals = [NumpyStream(self.key_data, n)["mix"].normal((stored,)) for n in numbers]
        return np.reshape(normals, (-1, self.members, stored)).swapaxes(0, 1) / np.sqrt(stored)

    def _factor(self, site: str) -> Correlated:
        if not isinstance(factor := factor_of(self.weights.params, site), Correlated):
            raise ValueError("its network does not match its weights")
        return factor
