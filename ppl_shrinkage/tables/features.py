"""What the network reads of a table's encoded inputs: some of them, and functions of one each."""

from collections import Counter
from dataclasses import astuple, dataclass, field, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from ppl_shrinkage.tables.columns import Uncached
from ppl_shrinkage.tables.inputs import FLAG_HEIGHT
from ppl_shrinkage.tables.privacy import FEWEST_ROWS, covering_range, microaggregated

# Standardising a ramp that only a few rows climb would make it huge on those rows.
_TALLEST_RAMP = 5.0
_MOST_ROWS_FOR_KNOTS = 50_000
_FEWEST_VALUES_FOR_RAMPS = 4
# An indicator allows for rounding that differs between machines.
_ROUNDING = np.float32(4e-7)


class Shape(IntEnum):
    """What a feature makes of its input."""

    PLAIN = 0
    #: It rises between two quantiles (Gorishniy et al., 2022), so that a network can bend sharply.
    RAMP = 1
    #: The input, beside a plain feature that stops short of its extremes.
    UNCLIPPED = 2
    #: It is 1 at one value and 0 elsewhere, so that a column of numbers can act as ids.
    INDICATOR = 3


@dataclass(frozen=True)
class Features(Uncached):
    """Feature j is (clip(input[sources[j]], lower[j], upper[j]) - center[j]) / unit[j].

    For an indicator, whether the input lies between the two bounds takes the place of the clip.
    """

    sources: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    center: np.ndarray
    unit: np.ndarray
    #: Each one's `Shape`. By default, those that are centred or scaled are ramps.
    shapes: np.ndarray = field(default=None)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if self.shapes is None:
            object.__setattr__(self, "shapes", 1 * ((self.center != 0) | (self.unit != 1)))

    def __len__(self) -> int:
        return len(self.sources)

    @classmethod
    def plain(cls, sources: np.ndarray) -> "Features":
        constants = (-np.inf, np.inf, 0, 1)
        return cls(sources, *(np.full(len(sources), value, np.float32) for value in constants))

    @classmethod
    def ramps(cls, x: np.ndarray, source: int, count: int) -> "Features":
        """Return up to `count` standardised ramps over one of the inputs `x`."""
        # A ramp's mean and spread could give away a row too, so all come from these values.
        values = microaggregated(x[:: 1 + len(x) // _MOST_ROWS_FOR_KNOTS, source])
        values = values.astype(np.float32)[:, None]
        if len(np.unique(values)) < _FEWEST_VALUES_FOR_RAMPS:
            return cls.plain(np.zeros(0, int))
        knots = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
        ramps = values.clip(knots[:-1], knots[1:]).astype(float)
        unit = np.maximum(ramps.std(axis=0), np.diff(knots) / _TALLEST_RAMP)
        center, unit = np.array([ramps.mean(axis=0), unit], np.float32)
        sources, shapes = np.full((2, len(unit)), [[source], [Shape.RAMP]])
        return cls(sources, knots[:-1], knots[1:], center, unit, shapes)

    @classmethod
    def indicators(cls, source: int, values: np.ndarray, shares: np.ndarray) -> "Features":
        """Return one for each of an input's values, given the shares of the rows that have them."""
        margins, unit = _ROUNDING * np.abs(values), np.full_like(values, 1 / FLAG_HEIGHT)
        sources, shapes = np.full((2, len(values)), [[source], [Shape.INDICATOR]])
        return cls(
            sources, values - margins, values + margins, shares.astype(np.float32), unit, shapes
        )

    @classmethod
    def joined(cls, parts: list["Features"]) -> "Features":
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def clipped(self, x: np.ndarray, margin: np.ndarray | float) -> "Features":
        """Clip plain features outside their range in the inputs `x`, by `margin` times its width.

        Otherwise one wild cell makes a wild prediction.
        """
        low, high = x.min(axis=0), x.max(axis=0)
        has_rare_end = np.minimum((x == low).sum(axis=0), (x == high).sum(axis=0)) < FEWEST_ROWS
        for source in np.intersect1d(np.flatnonzero(has_rare_end), self.sources):
            low[source], high[source] = covering_range(x[:, source])
        low, high = low[self.sources], high[self.sources]
        return replace(self, lower=low - margin * (high - low), upper=high + margin * (high - low))

    def times(self, factors: np.ndarray | float) -> "Features":
        return replace(self, unit=(self.unit / factors).astype(np.float32))

    def take(self, positions: np.ndarray) -> "Features":
        return Features(*(values[positions] for values in astuple(self)))

    def of(self, x: np.ndarray) -> np.ndarray:
        """Return the features of the inputs `x`."""
        features = x.take(self.sources, axis=1)
        features.clip(self.lower, self.upper, out=features)
        if len(at := self._indicators):
            features[:, at] = features[:, at] == x.take(self.sources[at], axis=1)
        features -= self.center
        features /= self.unit
        return features

    def names(self, input_names: list[str]) -> list[str]:
        counts, names = Counter[tuple[int, int]](), []
        for source, shape in zip(self.sources.tolist(), self.shapes.tolist(), strict=True):
            counts[source, shape] += 1
            number = counts[source, shape]
            endings = "", f" ramp {number}", " unclipped", f" level {number}"
            names.append(input_names[source] + endings[shape])
        return names

    @cached_property
    def _indicators(self) -> np.ndarray:
        return np.flatnonzero(self.shapes == Shape.INDICATOR)
