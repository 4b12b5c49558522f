"""A sampler's chains as a source of draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ppl_shrinkage.inference.mcmc.sampler import Sampler
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Check, Draw, Source
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, ReplayedRun, Run
from ppl_shrinkage.storage.codec import is_ours

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class StoredChains(Source):
    """The parameters are each latent site's draws. They and the history begin (chains, draws)."""

    sampler_name: str
    #: None once a file has had to leave out a user's code.
    sampler: Sampler | None
    is_sampled: ClassVar[bool] = True

    def without_user_code(self) -> "StoredChains":
        return self if is_ours(self.sampler) else StoredChains(self.sampler_name, None)

    @property
    def name(self) -> str:
        return self.sampler_name.lower()

    def guide(self, model: Model) -> EMGuide:
        return EMGuide(model)

    def members(self, params: Arrays) -> int:
        return 1

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        scattered = self.by_chain(params).ravel() * _GOLDEN_RATIO % 1
        return np.resize(np.argsort(np.argsort(scattered)), draws)

    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        chains, length = next(iter(params.values())).shape[:2]
        return np.arange(chains * length).reshape(chains, -1)[:, :: -(-length // (most or length))]

    def pick(self, params: Any, position: Any) -> dict[str, Any]:
        return {name: draws[divmod(position, draws.shape[1])] for name, draws in params.items()}

    def run(self, draw: Draw) -> Run:
        values = self.pick(draw.params, draw.position)
        return ReplayedRun(values, draw.stream).through(draw.inputs.bind(draw.model))

    def history_frame(self, history: Arrays) -> pd.DataFrame:
        index = pd.MultiIndex.from_product(map(range, history["lp"].shape), names=["chain", "draw"])
        return pd.DataFrame({name: values.ravel() for name, values in history.items()}, index)

    def checks(self, record: Record) -> Iterator[Check]:
        problems = self.sampler.problems(record.history) if self.sampler else {}
        return (Check(name, float(value), text) for name, (value, text) in problems.items())

    def statistics(self, history: Arrays, positions: np.ndarray) -> tuple[Arrays, Arrays]:
        kept = self.pick(history, positions)
        return kept | (self.sampler.derived_statistics(kept) if self.sampler else {}), {}

    def attributes(self) -> dict[str, str]:
        return {"inference_method": self.sampler_name, "approximate": "no"}
