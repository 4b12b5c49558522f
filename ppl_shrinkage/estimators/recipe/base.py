"""What every way of training an estimator shares, and the simplest of them: NUTS."""

import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.ensemble import Ensemble
from ppl_shrinkage.estimators.fit import Fit
from ppl_shrinkage.estimators.recipe.rows import Rows
from ppl_shrinkage.estimators.tasks import Task
from ppl_shrinkage.inference.mcmc.chains import Sampler
from ppl_shrinkage.inference.mcmc.fit import fit_nuts
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.tables.features import Features

MOST_ROWS_KEPT = 8192
_ROWS_CHECKED = 256


@dataclass(frozen=True)
class Recipe(ABC):
    """Settings for standardised data."""

    network: Network
    task: Task
    draws: int
    progress: bool | None

    def fit(self, rows: Rows, owners: np.ndarray, seed: int) -> Fit:
        """`owners` gives the table's column behind each of the inputs."""
        began, rng = time.perf_counter(), np.random.default_rng(seed)
        fit = self._fit(rows, owners, rng)
        checked = fit.rows.take(slice(None, None, -(-len(fit.rows.x) // _ROWS_CHECKED)))
        ((_, predictive),) = fit.predictive_by_block(checked.x)
        if self.task.is_worse_than_a_constant(predictive.mean, checked.y):
            warnings.warn(
                "The fit predicts its own training rows worse than their mean does, so do not rely "
                "on it. Train for more steps, lower the learning rate, or use a milder dropout.",
                stacklevel=4,
            )
        return replace(fit, record=replace(fit.record, seconds=time.perf_counter() - began))

    @abstractmethod
    def _fit(self, rows: Rows, owners: np.ndarray, rng: np.random.Generator) -> Fit: ...

    def _single(
        self,
        ensemble: Ensemble,
        kl_weight: float,
        rows: Rows,
        record: Record,
        rng: np.random.Generator,
    ) -> Fit:
        kept = rows.in_first_folds(1, MOST_ROWS_KEPT, rng)
        features = Features.plain(np.arange(rows.x.shape[1]))
        return Fit(ensemble, self.task, None, kl_weight, features, kept, record)


@dataclass(frozen=True)
class SampledRecipe(Recipe):
    sampler: Sampler

    def _fit(self, rows: Rows, owners: np.ndarray, rng: np.random.Generator) -> Fit:
        if np.ptp(rows.weights) > 0:
            raise ValueError(
                "NUTS samples the exact posterior, in which every row counts once. "
                "Leave out sample_weight, or use variational EM."
            )
        key, key_data = two_keys(rng)
        options: dict[str, Any] = asdict(self.sampler) | {"progress": self.progress}
        posterior = fit_nuts(self.network, rows.x, rows.y, key=key, **options)
        params = {name: value[None] for name, value in posterior.params.items()}
        draws = min(self.draws, self.sampler.chains * self.sampler.draws)
        ensemble = Ensemble(self.network, params, key_data, draws, is_sampled=True)
        return self._single(ensemble, 1.0, rows, posterior._record, rng)


def two_keys(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=(2, 2), dtype=np.uint32)
