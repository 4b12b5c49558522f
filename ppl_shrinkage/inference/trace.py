"""One run of a model with its latent sites supplied by a fit."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from jax import Array
from numpyro import handlers
from numpyro.primitives import Messenger

from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.inference.param_sites import fitted_value
from ppl_shrinkage.model.layers.layer import TAG, Layer
from ppl_shrinkage.runtime.parallel import tracing
from ppl_shrinkage.runtime.randomness import RandomStream, Shape

Model = Callable[..., Any]


class Run(Messenger):
    """The base of the handlers that supply a model's latent sites, and keep its trace.

    Attributes:
        sites: The model's trace.
        layers: Each call of a layer, by name.
        latent_sites: The names of the sample sites that this handler set.
        draws_unseen: Whether the model took random numbers outside any site that the handler saw.
    """

    def __init__(self, stream: RandomStream) -> None:
        super().__init__()
        self.stream = stream
        self.sites: dict[str, Site] = {}
        self.layers: dict[str, Layer] = {}
        self.latent_sites: list[str] = []
        self.draws_unseen = False

    @property
    def weight_sites(self) -> list[str]:
        """The names of the sites that hold the weights that the layers apply."""
        return [f"{name}_{part}" for name, layer in self.layers.items() for part in layer.parts]

    def through(self, call_model: Callable[[], Any]) -> Self:
        seed = handlers.seed(rng_seed=self.stream["unguided"].key())
        with tracing, handlers.block(), handlers.trace() as self.sites, seed, self:
            call_model()
        return self


class ReplayedRun(Run):
    """It gives the sites stored values. A site without one is drawn from its prior."""

    def __init__(self, values: Mapping[str, Array], stream: RandomStream) -> None:
        super().__init__(stream)
        self._values = values

    def process_message(self, msg: Site) -> None:
        name = msg.get("name", "")
        if msg["type"] == "param":
            msg["value"] = fitted_value(msg, self._values, self.stream)
        if msg["type"] != "sample" or msg["value"] is not None or name not in self._values:
            return
        value, shape = self._values[name], msg["fn"].shape(msg["kwargs"]["sample_shape"])
        if has_new_members(msg, value.shape, shape):
            value = with_new_members(msg, value, self.stream)
        elif value.shape != shape:
            raise ValueError(
                f"The site {name!r} needs shape {shape} here, but was sampled with {value.shape}. "
                "Use the model that was fitted, on inputs with the same columns."
            )
        if TAG in msg["infer"]:
            layer, role = msg["infer"][TAG]
            self.layers[layer.scoped_name(name, role)] = layer
        msg["value"] = value
        self.latent_sites.append(name)


class LayerWatcher(Messenger):
    """A handler that knows the full name of the layer whose output is being computed."""

    layer_name = ""

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and TAG in msg["infer"]:
            layer, role = msg["infer"][TAG]
            self.layer_name = layer.scoped_name(msg["name"], role)


def has_new_members(msg: Site, fitted: Shape, wanted: Shape) -> bool:
    """Whether a site is larger than it was fitted, and only along its plates."""
    plates = {len(msg["fn"].batch_shape) + frame.dim for frame in msg["cond_indep_stack"]}
    if len(fitted) != len(wanted) or fitted == wanted:
        return False
    pairs = enumerate(zip(fitted, wanted, strict=True))
    return all(old == new or (axis in plates and old < new) for axis, (old, new) in pairs)


def with_new_members(msg: Site, fitted: Array, stream: RandomStream) -> Array:
    """The fitted members first, then draws from the site's prior, given its parents."""
    drawn = msg["fn"].sample(stream["new members"][msg["name"]].key())
    return drawn.at[tuple(map(slice, fitted.shape))].set(fitted)
