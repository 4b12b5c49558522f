"""A sampler's chains as a source of draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.log import Check, Log
from ppl_shrinkage.inference.mcmc.sampler import Sampler
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Draw, Shapes, Source
from ppl_shrinkage.inference.structure import site_shapes
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, ReplayedRun, Run
from ppl_shrinkage.storage.codec import is_ours

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class StoredChains(Source):
    """Its parameters are each latent site's draws, of shape (chains, draws, ...).

    It has no moments, since chains may use different hidden units for the same job.
    """

    sampler_name: str
    #: None once a file has had to leave out a user's code.
    sampler: Sampler | None

    @property
    def name(self) -> str:
        return self.sampler_name.lower()

    def run(self, draw: Draw) -> Run:
        values = _at(draw.params, draw.position)
        return ReplayedRun(values, draw.stream).through(draw.inputs.bind(draw.model))

    def log(self, params: Arrays, record: Record) -> Log:
        return ChainLog(record, self.sampler_name, self.sampler, self.by_chain(params).shape[1])

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        return np.resize(_scattered(self.by_chain(params).size), draws)

    def choose(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        # The chains take turns in a random order, and each starts at a random draw.
        chains, length = self.by_chain(params).shape
        rng = np.random.default_rng(key_data)
        along = (_scattered(length)[:, None] + rng.integers(length, size=chains)) % length
        return np.resize(rng.permutation(chains) * length + along, draws)

    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        chains, length = next(iter(params.values())).shape[:2]
        return np.arange(chains * length).reshape(chains, -1)[:, :: -(-length // (most or length))]

    def shapes(self, params: Arrays, model: Model, inputs: Inputs) -> tuple[Shapes, Shapes]:
        saved = {name: draws.shape[2:] for name, draws in params.items()}
        return saved, site_shapes(EMGuide(model), inputs).latent_sites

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
        kept = _at(self.record.history, positions)
        return kept | (self.sampler.derived_statistics(kept) if self.sampler and kept else {})

    def by_step(self) -> Arrays:
        return {}

    def attributes(self) -> dict[str, str]:
        return {"inference_method": self.method, "approximate": "no"}


def _scattered(count: int) -> np.ndarray:
    """Order the numbers below `count` so that any first few lie evenly among them."""
    return np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1))


def _at(chains: Mapping[str, Any], positions: Array | np.ndarray) -> dict[str, Any]:
    return {name: draws[divmod(positions, draws.shape[1])] for name, draws in chains.items()}
