"""What a part of a model does to its predictions, found by giving it another row's value."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.inference.outcomes import Outcomes
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw, Key
from ppl_shrinkage.inference.trace import LayerWatcher, Model
from ppl_shrinkage.model.layers.layer import LAYER_OUTPUT, TENSORS
from ppl_shrinkage.model.layers.lookup import Lookup

#: The place of the columns of the model's first argument. Layer names cannot hold a slash.
COLUMNS = "/columns"
#: Which entries to swap: at `COLUMNS`, among a layer's inputs, or at `output_of(layer)`.
Swaps = dict[str, np.ndarray]


def output_of(layer_name: str) -> str:
    return f"{layer_name}/output"


class Effect(NamedTuple):
    """The mean responses over the draws, as they are and after each swap."""

    #: Shape (rows, numbers).
    before: np.ndarray
    #: Shape (swaps, rows, numbers).
    after: np.ndarray
    #: How single draws' changes differ from the mean change: shape (draws, swaps, rows, numbers).
    deviations: np.ndarray
    #: Each draw's responses as they are: shape (draws, rows, numbers).
    before_by_draw: np.ndarray

    @property
    def variance(self) -> float:
        """The posterior variance of the change, halved as `mean_square` is."""
        return 0.5 * float(np.mean(np.sum(self.deviations**2, axis=-1)))

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of independent ways in which the draws differ."""
        flat = self.deviations.reshape(len(self.deviations), -1).astype(float)
        products = flat @ flat.T
        return max(1.0, float(np.trace(products) ** 2 / (np.sum(products**2) + 1e-300)))

    @property
    def mean_square(self) -> float:
        """Half the mean squared change: the variance of a contribution that simply adds."""
        return 0.5 * float(np.mean(np.sum((self.after - self.before) ** 2, axis=-1)))

    @property
    def size_by_draw(self) -> np.ndarray:
        """The root of `mean_square` within each draw."""
        changes = self.deviations + (self.after - self.before)
        return np.sqrt(0.5 * np.mean(np.sum(changes**2, axis=-1), axis=(1, 2)))


class Swapper:
    """It measures every part with one compiled program, as the swaps are run-time values."""

    def __init__(self, fit: Posterior, outcomes: Collection[str], draws: int, key: Key) -> None:
        def respond(draw: Draw, swaps: Mapping[str, Array], partners: Array) -> Array:
            return jax.vmap(
                lambda partner: Outcomes(
                    draw.run(_Swap(draw.model, swaps, partner)), outcomes
                ).response()
            )(partners)

        self._responses = fit.map_draws(respond, draws, key, reuse=True)

    def effects(
        self, inputs: Inputs, parts: Iterable[Swaps], partners: np.ndarray
    ) -> Iterator[Effect]:
        """`partners`, of shape (swaps, rows), says whose value each row gets."""
        with_itself = np.vstack([np.arange(partners.shape[1]), partners]).astype(np.int32)
        placed = jax.device_put(inputs)
        for swaps in parts:
            responses = self._responses(placed, swaps, with_itself)
            if not np.isfinite(responses).all():
                cause = inputs.first_non_finite() or "the model overflows or has no mean on them"
                raise ValueError(f"The predictions on these rows are not finite: {cause}.")
            means, changes = responses.mean(0, float), responses[:, 1:] - responses[:, :1]
            yield Effect(means[0], means[1:], changes - changes.mean(axis=0), responses[:, 0])


class _Swap(LayerWatcher):
    def __init__(self, model: Model, swaps: Mapping[str, Array], partner: Array) -> None:
        super().__init__(model)
        self._swaps, self._partner = swaps, partner

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(self._swapped(COLUMNS, x), *args, **kwargs)

    def process_message(self, msg: Site) -> None:
        super().process_message(msg)
        if msg["type"] == LAYER_OUTPUT:
            inputs, *parts = msg["args"]
            if not isinstance(inputs, Lookup):
                inputs = self._swapped(self.layer_name, inputs)
            elif self.layer_name in self._swaps:
                inputs *= self._kept_units()[inputs.codes, None]
            msg["args"] = (inputs, *parts)
        elif msg["type"] == TENSORS and self.layer_name in self._swaps:
            weight, *bias = msg["value"]
            kept = jnp.expand_dims(self._kept_units(), msg["layer"].axes_within_a_unit)
            msg["value"] = [weight * kept, *bias]

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            msg["value"] = self._swapped(output_of(self.layer_name), msg["value"])

    def _kept_units(self) -> Array:
        """Where the units' values are out of sight, their weights become 0 in place of a swap."""
        is_swapping = jnp.any(self._partner != jnp.arange(len(self._partner)))
        return ~(self._swaps[self.layer_name] & is_swapping)

    def _swapped(self, place: str, values: Any) -> Any:
        if place not in self._swaps:
            return values
        if values.ndim < 2 or len(values) != len(self._partner):
            raise ValueError(
                f"Layer {place!r} has inputs of shape {values.shape}, without the rows on the "
                "first axis, so its units' relevance cannot be measured."
            )
        return jnp.where(self._swaps[place], values[self._partner], values)
