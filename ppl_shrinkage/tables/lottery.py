"""A random sample of the rows of a table that comes a part at a time."""

from collections.abc import Callable

import numpy as np
import pandas as pd

# More rows than this would show only changes that are too small to matter.
MOST_ROWS_COMPARED = 20_000
_FEWEST_ROWS_COMPARED, _MOST_CELLS_COMPARED = 1000, 2**24


class Lottery:
    """Each row draws a number, and the lowest make the sample, however the table is divided.

    Attributes:
        count: The number of rows so far.
    """

    def __init__(self, columns: int) -> None:
        room = _MOST_CELLS_COMPARED // max(1, columns)
        self._room = int(np.clip(room, _FEWEST_ROWS_COMPARED, MOST_ROWS_COMPARED))
        self._rng = np.random.default_rng(0)
        self._parts: list[pd.DataFrame] = []
        self._lots = np.zeros(0)
        self.count = 0

    def add(self, take: Callable[[np.ndarray], pd.DataFrame], count: int) -> None:
        """Enter `count` more rows. `take` returns those of them at the positions it is given."""
        lots = self._rng.random(count)
        lowest = self._lowest(lots)
        self._parts.append(take(lowest))
        self._lots = np.r_[self._lots, lots[lowest]]
        self.count += count
        if len(self._lots) > 2 * self._room:
            self._parts, self._lots = [self.sample()], self._lots[self._lowest(self._lots)]

    def sample(self) -> pd.DataFrame:
        """Return the chosen rows in their order, with the columns that every part had."""
        return pd.concat(self._parts, join="inner").iloc[self._lowest(self._lots)]

    def _lowest(self, lots: np.ndarray) -> np.ndarray:
        return np.sort(lots.argsort()[: self._room])
