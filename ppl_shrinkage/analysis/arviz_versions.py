"""All that differs between ArviZ 0.23 and 1.x. Both are slow to import, so that happens late."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

#: In nats. Importance weights that lie this close are equal for every purpose.
_TIED = 1e-6


def container(groups: Mapping[str, Any], attributes: Mapping[str, str]) -> Any:
    """An `InferenceData` in ArviZ 0.23, and a `DataTree` in 1.x, of xarray Datasets."""
    import xarray

    arviz = _arviz()
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(attrs=dict(attributes), **groups)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attributes), **groups})


def without_flat_tails(log_likelihoods: np.ndarray) -> np.ndarray:
    """Part the tied draws of log-likelihoods of shape (chains, draws, ...), by 1e-6 at most.

    A row that every draw is sure of, as one far past a censoring bound, has equal importance
    weights. No Pareto tail fits those: ArviZ 1.x raises an error, and 0.23 gives an infinite k.
    """
    flat = log_likelihoods.reshape(math.prod(log_likelihoods.shape[:2]), -1)
    tail = int(min(len(flat) / 5, 3 * math.sqrt(len(flat))))
    if tail == 0:
        return log_likelihoods
    lowest = np.partition(flat, tail, axis=0)[: tail + 1]
    # A quarter of the tail is enough, since the fit divides by that quantile.
    is_flat = np.sum(lowest >= lowest[tail] - _TIED, axis=0) > max(tail / 4, 2)
    if not is_flat.any():
        return log_likelihoods
    parted = flat - np.linspace(0, _TIED, len(flat))[:, None] * is_flat
    return parted.reshape(log_likelihoods.shape)


def pareto_k(log_likelihoods: np.ndarray) -> np.ndarray:
    """Estimate each row's Pareto k from log-likelihoods of shape (chains, draws, rows)."""
    values = _dataset(without_flat_tails(log_likelihoods))
    data = container({"posterior": values, "log_likelihood": values}, {})
    with warnings.catch_warnings(action="ignore"):  # of the very k that the caller reports
        return np.asarray(_arviz().loo(data, pointwise=True, reff=1.0).pareto_k)


def r_hat_and_effective_draws(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give both, split and rank-normalised, for draws of shape (chains, draws, numbers)."""
    arviz, values = _arviz(), _dataset(draws)
    with warnings.catch_warnings(action="ignore"):  # of chains that stand still
        return np.asarray(arviz.rhat(values)["y"]), np.asarray(arviz.ess(values)["y"])


def _dataset(draws: np.ndarray) -> Any:
    import xarray

    values = xarray.Dataset({"y": (("chain", "draw", "row"), draws.astype(float))})
    return values.assign_coords({name: np.arange(size) for name, size in values.sizes.items()})


def _arviz() -> Any:
    # 0.23 announces its successor on import.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz

    return arviz
