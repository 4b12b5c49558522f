"""The fitted networks on tensors. Each keeps its arrays, and multiplies without tiles or chunks."""

from dataclasses import fields
from typing import Any

import numpy as np

from ppl_shrinkage.model.activations import with_derivative
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.network import SKIP
from ppl_shrinkage.predict.linearised import LinearisedNetwork
from ppl_shrinkage.predict.network import (
    POINTS,
    ApplyLayer,
    FittedNetwork,
    Parameters,
    first_parameter,
)
from ppl_shrinkage.predict.onnx.tensor import ROWS, Tensor
from ppl_shrinkage.predict.weights import Arrays


class _Factorised(FittedNetwork):
    def _forward(self, x: Any, apply_layer: ApplyLayer, copies: int) -> Any:
        return self.network.outputs(x, apply_layer)

    def _propagate_layer(self, name: str, points: Any) -> Any:
        layer, is_first = self._moments[name], points.ndim == 2
        centre = points if is_first else (points[:, 0] + points[:, 1]) / 2
        mean = centre @ layer.weight_mean + layer.bias_mean
        variance = np.square(centre) @ layer.weight_variance + layer.bias_variance
        if not is_first:
            variance += np.square(points[:, 0] - centre) @ layer.weight_square
        std = np.sqrt(variance)
        return np.stack([mean + std, mean - std], axis=1)

    def _drawn(self, x: Any) -> tuple[Any, Arrays]:
        if (batches := self._kept_draws) is None:
            raise ValueError(
                f"{self.members * self.draws_per_member:,} draws of this network are too large for "
                "an ONNX graph. Fit it with fewer draws."
            )

        def by_member(site: str) -> np.ndarray:
            joined = np.concatenate([batch[site] for batch in batches])
            return joined.reshape(self.draws_per_member, -1, *joined.shape[1:]).swapaxes(0, 1)

        def apply_layer(name: str, inputs: Any) -> Any:
            return inputs @ by_member(f"{name}_{WEIGHT}") + by_member(f"{name}_{BIAS}")[:, :, None]

        latent = {name: by_member(name)[:, :, None] for name in self.sites.likelihood}
        return self.network.outputs(x, apply_layer), latent


class _Linearised(LinearisedNetwork):
    def _mean_and_changes(self, x: Any) -> tuple[Any, Any]:
        mean, changes = self._of_layers(x)
        return mean + self.network.offset(x) if self.network.offsets else mean, changes

    def _of_layers(self, x: Any) -> tuple[Any, Any]:
        if not self.network.hidden:
            outputs = self._apply("output", x)
            return outputs[:, :, 0], outputs[:, :, 1:]
        inputs = self._apply("hidden0", x)
        units, derivatives = with_derivative(str(self.network.activation), inputs[:, :, 0])
        outputs = self._apply("output", units) + self._apply(SKIP, x)
        of_hidden = (inputs[:, :, 1:] * derivatives[:, :, None]) @ self._last_means[:, None]
        return outputs[:, :, 0], outputs[:, :, 1:] + of_hidden

    def _apply(self, name: str, inputs: Any) -> Any:
        """Return shape (members, rows, copies, width)."""
        layer = self._layers[name]
        if len(layer.read):
            outputs = inputs[..., layer.read] @ layer.weight + layer.bias
        else:  # ONNX Runtime may leave a product over no inputs unset.
            outputs = np.zeros_like(inputs[..., :1]) + layer.bias
        return outputs.reshape(self.members, ROWS, -1, layer.width)


NETWORKS: dict[type, type[FittedNetwork]] = {
    FittedNetwork: _Factorised,
    LinearisedNetwork: _Linearised,
}


def parameters_at(network: FittedNetwork, x: Any) -> Parameters:
    """Return the likelihood's parameters, each a tensor of shape (members, draws, rows, ...)."""
    traced = NETWORKS[type(network)](*(getattr(network, field.name) for field in fields(network)))
    parameters = traced.parameters(x)
    # A noise that is the same in every row comes as a NumPy array.
    return {
        name: v if isinstance(v, Tensor) else np.zeros_like(first_parameter(parameters)) + v
        for name, v in parameters.items()
    }


def imputed_parameters_at(network: FittedNetwork, filled: Any) -> Parameters:
    """Take shape (imputations, rows, features). Each member and imputation counts as a member."""
    count, imputations = network.values_per_member, len(filled)
    shares = np.resize(np.arange(count), (imputations, max(POINTS, count // imputations)))
    places = imputations * shares + np.arange(imputations)[:, None]
    return {
        name: pooled(v.reshape(len(v), count * imputations, *v.shape[2:])[:, places])
        for name, v in parameters_at(network, filled.reshape(ROWS, network.inputs)).items()
    }


def pooled(values: Any) -> Any:
    """Merge the first two axes, such as those of the members and their draws."""
    return values.reshape(-1, *values.shape[2:])
