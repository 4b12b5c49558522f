"""All that differs between ArviZ 0.23 and 1.x. Both are slow to import, so that happens late."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np


def container(groups: Mapping[str, Any], attributes: Mapping[str, str]) -> Any:
    """An `InferenceData` in ArviZ 0.23, and a `DataTree` in 1.x, of xarray Datasets."""
    import xarray

    arviz = _arviz()
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(attrs=dict(attributes), **groups)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=attributes), **groups})


def pareto_k(log_likelihoods: np.ndarray) -> np.ndarray:
    """Estimate each row's Pareto k from log-likelihoods of shape (chains, draws, rows)."""
    values = _dataset(log_likelihoods)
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
