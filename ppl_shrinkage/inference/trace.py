"""One run of a model with its latent sites supplied by a fit."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self

from jax import Array
from numpyro import handlers
from numpyro.primitives import Messenger

from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.support.randomness import RandomStream

Model = Callable[..., Any]


class Run(Messenger):
    """Attributes:
    sites: The model's trace.
    layers: Each call of `dense`, by name.
    latent_sites: The names of the sample sites that this handler set.
    """

    def __init__(self, stream: RandomStream) -> None:
        super().__init__()
        self.stream = stream
        self.sites: dict[str, Site] = {}
        self.layers: dict[str, Layer] = {}
        self.latent_sites: list[str] = []

    @property
    def weight_sites(self) -> list[str]:
        """The names of the sites that hold the weights that the layers apply."""
        return [f"{name}_{part}" for name, layer in self.layers.items() for part in layer.parts]

    def through(self, call_model: Callable[[], Any]) -> Self:
        seed = handlers.seed(rng_seed=self.stream["unguided"].key())
        with handlers.block(), handlers.trace() as self.sites, seed, self:
            call_model()
        return self


class Source(Protocol):
    """Where a fit's draws come from: an `EMGuide`, or a `Replay` of a sampler's chains."""

    @property
    def model(self) -> Model: ...

    def run(
        self, call_model: Callable[[], Any], params: Mapping[str, Array], stream: RandomStream
    ) -> Run: ...
