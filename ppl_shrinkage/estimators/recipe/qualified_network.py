"""A `Network` as gradient steps train it where each row has an exposure, or may be censored.

Only the observed site differs, so the weights that come of it are those of the plain network.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger

from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.model.likelihoods.distributions import RightCensoredNormal
from ppl_shrinkage.model.network import Network


@dataclass(frozen=True, kw_only=True)
class _QualifiedNetwork(Network):
    """It is called as `network(x, y, qualifier)`, where the last has shape (rows,)."""

    @staticmethod
    @abstractmethod
    def qualified(predictive: Any, qualifier: Array) -> dist.Distribution: ...

    def __call__(self, x: Any, y: Any, qualifier: Any) -> None:  # type: ignore[override]
        with _ChangeTarget(partial(self.qualified, qualifier=jnp.asarray(qualifier))):
            super().__call__(x, y)


@dataclass(frozen=True, kw_only=True)
class ExposedNetwork(_QualifiedNetwork):
    """Its likelihood is a negative binomial or a hurdle."""

    @staticmethod
    def qualified(predictive: Any, qualifier: Array) -> dist.Distribution:
        return predictive.exposed(qualifier)


@dataclass(frozen=True, kw_only=True)
class CensoredNetwork(_QualifiedNetwork):
    """Its likelihood is Gaussian."""

    @staticmethod
    def qualified(predictive: Any, qualifier: Array) -> dist.Distribution:
        return RightCensoredNormal(predictive.loc, predictive.scale, qualifier)


class _ChangeTarget(Messenger):
    def __init__(self, change: Any) -> None:
        super().__init__()
        self._change = change

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] == TARGET:
            msg["fn"] = self._change(msg["fn"])
