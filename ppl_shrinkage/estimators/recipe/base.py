"""What every way of training an estimator shares, and the simplest of them: sampling."""

import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.base import Target
from ppl_shrinkage.inference.mcmc.fit import fit_mcmc
from ppl_shrinkage.inference.mcmc.sampler import Sampler, chain_lengths
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.tables.encoder import Encoder

MOST_ROWS_KEPT = 8192
_ROWS_CHECKED = 256
_SAMPLED_DRAWS = 512


@dataclass(frozen=True)
class Recipe(ABC):
    """Settings for encoded rows."""

    network: Network
    encoder: Encoder
    target: Target
    #: None for the recipe's own way.
    draws: int | None
    progress: bool | None

    def fit(self, rows: Rows, seed: int) -> Predictor:
        began = time.perf_counter()
        predictor = self._fit(rows, np.random.default_rng(seed))
        checked = predictor.rows.take(slice(None, None, -(-len(predictor.rows.x) // _ROWS_CHECKED)))
        ((_, predictive),) = predictor.predictive_by_block(checked.x)
        if predictor.target.is_worse_than_a_constant(predictive.mean, checked.y):
            warnings.warn(
                "The fit predicts its own training rows worse than their mean does, so do not rely "
                "on it. Train for more steps, lower the learning rate, or use a milder dropout.",
                stacklevel=4,
            )
        seconds, names = time.perf_counter() - began, predictor.encoder.feature_names
        record = replace(predictor.posterior.record, seconds=seconds, column_names=names)
        return replace(predictor, posterior=replace(predictor.posterior, record=record))

    @abstractmethod
    def _fit(self, rows: Rows, rng: np.random.Generator) -> Predictor: ...

    def predictor(self, fit: Posterior, rows: Rows, key_data: np.ndarray, draws: int) -> Predictor:
        """Not yet calibrated."""
        parts = self.encoder, self.target, fit, self.target.uncalibrated(), key_data, draws
        return Predictor(*parts, row_details=[]).with_rows(rows)


@dataclass(frozen=True)
class SampledRecipe(Recipe):
    sampler: Sampler
    #: Of each chain, warm-up included; None for the sampler's default.
    length: int | None

    def _fit(self, rows: Rows, rng: np.random.Generator) -> Predictor:
        if np.ptp(rows.weights) > 0:
            raise ValueError(
                f"{self.sampler.name} samples the exact posterior, in which every row counts once. "
                "Leave out sample_weight, or use variational EM."
            )
        key, key_data = two_keys(rng)
        settings: Any = {**chain_lengths(self.sampler, self.length), "progress": self.progress}
        fit = fit_mcmc(self.network, rows.x, rows.y, key=key, sampler=self.sampler, **settings)
        kept = rows.at_most(MOST_ROWS_KEPT, rng)
        return self.predictor(
            fit, kept, key_data, min(self.draws or _SAMPLED_DRAWS, len(fit.history))
        )


def two_keys(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=(2, 2), dtype=np.uint32)
