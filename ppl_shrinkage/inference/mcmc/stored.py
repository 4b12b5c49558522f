"""A sampler's chains as a source of draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_shrinkage.inference.log import Check, Log
from ppl_shrinkage.inference.mcmc.sampler import Sampler
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.stored_draws import StoredDraws, at_positions
from ppl_shrinkage.storage.codec import is_ours


@dataclass(frozen=True)
class StoredChains(StoredDraws):
    """The draws of one of `fit_mcmc`'s samplers."""

    sampler_name: str
    #: None once a file has had to leave out a user's code.
    sampler: Sampler | None

    @property
    def name(self) -> str:
        return self.sampler_name.lower()

    def log(self, params: Arrays, record: Record) -> Log:
        return ChainLog(record, self.sampler_name, self.sampler, self.by_chain(params).shape[1])

    def without_user_code(self) -> Self:
        return self if is_ours(self.sampler) else replace(self, sampler=None)


@dataclass(frozen=True)
class ChainLog(Log):
    """The log of a sampler, whose history has the shape (chains, draws)."""

    sampler: Sampler | None
    draws: int

    @property
    def chain_length(self) -> int:
        return self.draws

    def frame(self) -> pd.DataFrame:
        history = self.record.history
        index = pd.MultiIndex.from_product(map(range, history["lp"].shape), names=["chain", "draw"])
        return pd.DataFrame({name: values.ravel() for name, values in history.items()}, index)

    def checks(self) -> Iterator[Check]:
        if self.sampler and self.record.history:
            for name, (value, problem) in self.sampler.problems(self.record.history).items():
                yield Check(name, float(value), problem)

    def by_draw(self, positions: np.ndarray) -> Arrays:
        kept = at_positions(self.record.history, positions)
        return kept | (self.sampler.derived_statistics(kept) if self.sampler and kept else {})

    def by_step(self) -> Arrays:
        return {}

    def attributes(self) -> dict[str, str]:
        return {"inference_method": self.method, "approximate": "no"}
