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
from ppl_shrinkage.runtime.randomness import weighted_order
from ppl_shrinkage.storage.codec import is_ours


@dataclass(frozen=True)
class StoredChains(StoredDraws):
    """The draws of one of `fit_mcmc`'s samplers."""

    sampler_name: str
    #: None once a file has had to leave out a user's code.
    sampler: Sampler | None
    #: Each chain's share of the predictions, if they are stacked.
    chain_weights: list[float] | None = None

    @property
    def name(self) -> str:
        return self.sampler_name.lower()

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        if self.chain_weights is None:
            return super().spread(params, draws, key_data)
        return weighted_order(self.chain_weights, self.by_chain(params).shape[1], draws)

    def choose(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        if self.chain_weights is None:
            return super().choose(params, draws, key_data)
        rng = np.random.default_rng(key_data)
        return weighted_order(self.chain_weights, self.by_chain(params).shape[1], draws, rng)

    def log(self, params: Arrays, record: Record) -> Log:
        length = self.by_chain(params).shape[1]
        return ChainLog(record, self.sampler_name, self.sampler, length, self.chain_weights)

    def without_user_code(self) -> Self:
        return self if is_ours(self.sampler) else replace(self, sampler=None)


@dataclass(frozen=True)
class ChainLog(Log):
    """The log of a sampler, whose history has the shape (chains, draws)."""

    sampler: Sampler | None
    draws: int
    chain_weights: list[float] | None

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

    def notes(self) -> Iterator[str]:
        if self.chain_weights:
            yield (
                "Predictions weight the chains by leave-one-out stacking: "
                f"{', '.join(f'{weight:.2f}' for weight in self.chain_weights)}. Those are not the "
                "modes' posterior probabilities. to_arviz exports the chains unweighted."
            )

    def by_draw(self, positions: np.ndarray) -> Arrays:
        kept = at_positions(self.record.history, positions)
        return kept | (self.sampler.derived_statistics(kept) if self.sampler and kept else {})

    def by_step(self) -> Arrays:
        return {}

    def attributes(self) -> dict[str, str]:
        return {"inference_method": self.method, "approximate": "no"}
