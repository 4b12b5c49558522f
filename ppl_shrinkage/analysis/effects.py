"""What a part of a model does to its predictions, found by giving it another row's value."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.primitives import Messenger

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, base_distribution, is_factor
from ppl_shrinkage.inference.specs import identity_of
from ppl_shrinkage.inference.trace import Run, Source
from ppl_shrinkage.model.layers.layer import LAYER_OUTPUT, TAG
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.randomness import RandomStream

#: The place of the columns of the model's first argument. Layer names cannot hold a slash.
COLUMNS = "/columns"
#: Which entries to swap: at `COLUMNS`, among a layer's inputs, or at `output_of(layer)`.
Swaps = dict[str, np.ndarray]


class NoForecastError(ValueError):
    """The model has no prediction for each row."""


def output_of(layer_name: str) -> str:
    return f"{layer_name}/output"


def response(run: Run, outcomes: Collection[str]) -> Array:
    """What a run predicts, of shape (rows, numbers), over all the observed sites.

    That is the class probabilities; or the locations, then the scales; or else the means.
    """
    parts = []
    for name, site in run.sites.items():
        if name not in outcomes or site["type"] != "sample" or is_factor(site):
            continue
        base, shape = base_distribution(site["fn"]), site["fn"].shape()
        if isinstance(base, dist.CategoricalLogits | dist.CategoricalProbs):
            parts.append(base.probs)
        elif hasattr(base, "loc") and hasattr(base, "scale") and base.event_dim == 0:
            parts += [jnp.broadcast_to(value, shape) for value in (base.loc, base.scale)]
        else:
            try:
                parts.append(site["fn"].mean)
            except NotImplementedError as error:
                raise NoForecastError(
                    f"The distribution of {name!r} has no mean, so there is no prediction to "
                    "follow. Give its class a mean property."
                ) from error
    by_row = [part.reshape(len(part), -1) for part in parts if jnp.ndim(part)]
    if not by_row or len({len(part) for part in by_row}) > 1:
        raise NoForecastError("This needs observed sites with one entry for each row, in a plate.")
    return jnp.hstack(by_row)


class Effect(NamedTuple):
    """The mean responses over the draws, as they are and after each swap."""

    #: Shape (rows, numbers).
    before: np.ndarray
    #: Shape (swaps, rows, numbers).
    after: np.ndarray
    #: The mean square by which single draws' changes differ from the mean change.
    doubt: float

    @property
    def mean_square(self) -> float:
        """Halved, which makes it the variance of the part's contribution where that adds."""
        return 0.5 * float(np.mean(np.sum((self.after - self.before) ** 2, axis=-1)))


class Swapper:
    """One compiled program for every part, since what is swapped is a run-time value."""

    def __init__(self, source: Source, outcomes: Collection[str], draws: int) -> None:
        def effect(
            params: Any, inputs: Inputs, key_data: Array, swaps: Any, partners: Array
        ) -> Any:
            def respond(draw: Array, partner: Array) -> Array:
                model = _Swap(source.model, swaps, partner)
                run = source.run(inputs.bind(model), params, RandomStream(key_data, draw))
                return response(run, outcomes)

            over_partners = jax.vmap(respond, (None, 0))
            responses = lax.map(lambda draw: over_partners(draw, partners), jnp.arange(draws))
            changes = responses[:, 1:] - responses[:, :1]
            return responses.mean(axis=0), 0.5 * changes.var(axis=0).sum(axis=-1).mean()

        self._effect = Compiled(effect, identity_of(source.model, type(source).__name__, draws))

    def effects(
        self,
        params: Mapping[str, np.ndarray],
        inputs: Inputs,
        key_data: Any,
        parts: Iterable[Swaps],
        partners: np.ndarray,
    ) -> Iterator[Effect]:
        """`partners`, of shape (swaps, rows), says whose value each row gets."""
        with_itself = np.vstack([np.arange(partners.shape[1]), partners]).astype(np.int32)
        fixed = jax.device_put((dict(params), inputs, key_data))
        for swaps in parts:
            responses, doubt = jax.device_get(self._effect(*fixed, swaps, with_itself))
            if not np.isfinite(responses).all():
                cause = inputs.first_non_finite() or "the model overflows or has no mean on them"
                raise ValueError(f"The predictions on these rows are not finite: {cause}.")
            yield Effect(responses[0].astype(float), responses[1:].astype(float), float(doubt))


def draw_partners(rows: int, swaps: int, rng: np.random.Generator) -> np.ndarray:
    """Permutations, of shape (swaps, rows), that leave no row with itself."""
    order = rng.permutation(rows)
    shifts = 1 + np.arange(swaps) % max(rows - 1, 1)
    return order[(np.argsort(order) + shifts[:, None]) % rows]


class LayerWatcher(Messenger):
    """A handler that knows the full name of the layer whose output is being computed."""

    layer_name = ""

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and TAG in msg["infer"]:
            layer, role = msg["infer"][TAG]
            self.layer_name = layer.scoped_name(msg["name"], role)


class _Swap(LayerWatcher):
    def __init__(self, model: Any, swaps: Mapping[str, Array], partner: Array) -> None:
        super().__init__(model)
        self._swaps, self._partner = swaps, partner

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(self._swapped(COLUMNS, x), *args, **kwargs)

    def process_message(self, msg: Site) -> None:
        super().process_message(msg)
        if msg["type"] == LAYER_OUTPUT:
            inputs, *parts = msg["args"]
            msg["args"] = (self._swapped(self.layer_name, inputs), *parts)

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            msg["value"] = self._swapped(output_of(self.layer_name), msg["value"])

    def _swapped(self, place: str, values: Any) -> Any:
        if place not in self._swaps:
            return values
        if values.ndim < 2 or len(values) != len(self._partner):
            raise ValueError(
                f"Layer {place!r} has inputs of shape {values.shape}, without the rows on the "
                "first axis, so its units' relevance cannot be measured."
            )
        return jnp.where(self._swaps[place], values[self._partner], values)
