"""What every measure of relevance shares. It needs no JAX."""

import numpy as np

#: An effect below this share of the target's spread is never selected, however sure it is.
NEGLIGIBLE = 1e-3


def draw_partners(rows: int, swaps: int, rng: np.random.Generator) -> np.ndarray:
    """Permutations, of shape (swaps, rows), that leave no row with itself."""
    order = rng.permutation(rows)
    shifts = 1 + np.arange(swaps) % max(rows - 1, 1)
    return order[(np.argsort(order) + shifts[:, None]) % rows]
