"""Where a fit's draws come from: all that differs between the ways of fitting."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, Run
from ppl_shrinkage.runtime.randomness import RandomStream

Arrays = dict[str, np.ndarray]


class Check(NamedTuple):
    """One finding of `diagnose`."""

    name: str
    value: float
    #: What is wrong and what to change; empty if the check passed.
    problem: str

    @classmethod
    def of(cls, name: str, value: Any, fails: Any, problem: str) -> "Check":
        """A check that has `problem` only if it `fails`."""
        return cls(name, float(value), problem if fails else "")


class Draw(NamedTuple):
    """One function drawn from a fit, as `Posterior.map_draws` hands it out."""

    model: Model
    source: "Source"
    #: Those of all the members or chains.
    params: Mapping[str, Array]
    position: Array
    inputs: Inputs
    stream: RandomStream

    def run(self, model: Model | None = None) -> Run:
        """Run the fit's model, or one that wraps it, on the inputs."""
        return self.source.run(self._replace(model=model or self.model))


class Source(ABC):
    """It reads a `Posterior`'s parameters, which have a leading axis of members or chains.

    A *position* says what one draw is made from: a member, or one draw of one chain.
    """

    #: Whether the parameters are a sampler's draws, and not a guide's factors.
    is_sampled: ClassVar[bool]

    @property
    @abstractmethod
    def name(self) -> str:
        """As `Posterior.inference` gives it."""

    @abstractmethod
    def guide(self, model: Model) -> EMGuide:
        """One that has the fit's options, and so can tell the model's structure."""

    @abstractmethod
    def members(self, params: Arrays) -> int:
        """The number of separate fits, which take turns to draw. Chains are one fit."""

    @abstractmethod
    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        """The positions of that many draws, any first few of which represent the whole fit."""

    @abstractmethod
    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        """Positions of shape (chains, draws), in the order that ArviZ needs."""

    @abstractmethod
    def pick(self, params: Any, position: Any) -> dict[str, Any]:
        """The parameters at one position."""

    @abstractmethod
    def run(self, draw: Draw) -> Run: ...

    def without_user_code(self) -> "Source":
        """The source as a file can hold it."""
        return self

    def of_member(self, index: int) -> Self:
        return self

    @abstractmethod
    def history_frame(self, history: Arrays) -> pd.DataFrame: ...

    @abstractmethod
    def checks(self, record: Record) -> Iterator[Check]:
        """What the history alone says of the fit's health."""

    @abstractmethod
    def statistics(self, history: Arrays, positions: np.ndarray) -> tuple[Arrays, Arrays]:
        """For an export: the history of each of those draws, and that of each training step."""

    @abstractmethod
    def attributes(self) -> dict[str, str]:
        """For an export: how the draws were made."""
