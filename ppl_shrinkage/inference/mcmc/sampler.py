"""What a sampler is given, and what it provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.infer.util import constrain_fn, potential_energy
from numpyro.primitives import Messenger

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, counted_entries
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.support.checks import is_number

#: The value of each latent site, on the unconstrained scale.
Position = dict[str, Array]


@dataclass(frozen=True)
class LogDensity:
    """A model's unnormalised log posterior, as a function of a `Position`."""

    model: Model
    inputs: Inputs

    def __call__(self, position: Position) -> Array:
        model = _AnchorUnused(self.model, position)
        # A GPU's default keeps ten bits of a product, too few for accepting a step.
        with jax.default_matmul_precision("highest"):
            energy = potential_energy(self.inputs.bind(model), (), {}, position)
        return -energy - model.energy

    def constrain(self, position: Position) -> dict[str, Array]:
        """The sites' values in their own supports."""
        return constrain_fn(self.inputs.bind(self.model), (), {}, position)

    def sites(self, position: Position) -> dict[str, Site]:
        """The model's trace."""
        model = handlers.substitute(self.model, self.constrain(position))
        return handlers.trace(self.inputs.bind(model)).get_trace()


class Sampler(ABC):
    """Base class of the samplers that `fit_mcmc` takes.

    A subclass gives `init` and `step`, which are compiled, and so must be pure JAX. A position is
    a dictionary of the latent sites' values on the unconstrained scale, and `log_density(position)`
    is the log posterior there, up to a constant.
    """

    #: The lengths of a chain that `fit_mcmc` takes by default.
    default_warmup: ClassVar[int] = 250
    default_draws: ClassVar[int] = 1000

    @property
    def name(self) -> str:
        """The sampler's name in an export, which `Posterior.inference` gives in lower case."""
        return type(self).__name__

    @abstractmethod
    def init(self, position: Position, log_density: LogDensity, warmup: int) -> Any:
        """A chain's first state: any pytree. Its first `warmup` draws will be dropped."""

    @abstractmethod
    def step(
        self, key: Array, state: Any, log_density: LogDensity, warmup: int
    ) -> tuple[Any, Position, dict[str, Array]]:
        """The next state, its position, and any scalar statistics for the history."""

    def problems(self, history: Mapping[str, np.ndarray]) -> Mapping[str, tuple[float, str]]:
        """Judge statistics of shape (chains, draws), for `diagnose`.

        Each check's name maps to the number that it judged, and to what is wrong, or else "".
        """
        return {}

    def derived_statistics(self, history: Arrays) -> Arrays:
        """Compute any further statistics that ArviZ should get."""
        return {}


def chain_lengths(sampler: Sampler, total: int | None) -> dict[str, int]:
    """`warmup` and `draws` that add up to `total`, in the shares of the sampler's defaults."""
    usual = sampler.default_warmup + sampler.default_draws
    warmup = (total or usual) * sampler.default_warmup // usual
    return {"warmup": warmup, "draws": (total or usual) - warmup}


def check_target_accept(value: float) -> None:
    if not (is_number(value) and 0 < value < 1):
        raise ValueError(f"target_accept must lie strictly between 0 and 1, but is {value!r}.")


class _AnchorUnused(Messenger):
    """`obs_mask` makes a latent value for the observed rows too, which has no density and no use.

    It would drift for ever, so it gets a standard normal.
    """

    def __init__(self, model: Model, position: Position) -> None:
        super().__init__(model)
        self._position, self.energy = position, jnp.zeros(())

    def postprocess_message(self, msg: Site) -> None:
        if msg.get("name") in self._position and msg["name"].endswith("_unobserved"):
            is_counted, point = counted_entries(msg["fn"]), self._position[msg["name"]]
            squares = (point**2).reshape(*is_counted.shape, -1).sum(axis=-1)
            self.energy += 0.5 * jnp.sum(jnp.where(is_counted, 0.0, squares))
