"""Whether an input goes with the target on its own, with no network."""

import numpy as np
from scipy import linalg, sparse, stats


def association_p_values(x: np.ndarray, design: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of a rank test for a trend or a U in each column of `x`. `design` encodes the target."""
    x = stats.rankdata(x, axis=0)
    x, design = x - x.mean(axis=0), linalg.orth(design - design.mean(axis=0))
    by_group = group_sums(groups)

    def p_value(shape: np.ndarray) -> np.ndarray:
        explained, total = (np.sum(part**2, axis=0) for part in (design.T @ shape, shape))
        statistic = (len(x) - 1) * explained / np.maximum(total, 1e-9)
        if by_group.shape[0] < len(x):
            statistic /= _design_effect(design, shape, by_group)
        return stats.chi2.sf(statistic, max(1, design.shape[1]))

    return 2 * np.minimum(p_value(x), p_value(np.abs(x) - np.abs(x).mean(axis=0)))


def group_sums(groups: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up each group's rows."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(groups)), (numbers, np.arange(len(groups)))))


def _design_effect(design: np.ndarray, x: np.ndarray, by_group: sparse.csr_array) -> np.ndarray:
    """For each column, how many rows of a group say as much of the target as one on its own."""
    together, apart = np.zeros((2, x.shape[1]))
    for column in design.T:
        products = column[:, None] * x
        products -= products.mean(axis=0)
        together += np.sum((by_group @ products) ** 2, axis=0)
        apart += np.sum(products**2, axis=0)
    return np.maximum(together / (apart + 1e-30), 1)
