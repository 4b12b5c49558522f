"""What the network reads of a table's encoded inputs: some of them, and ramps over their ranges."""

from collections import Counter
from dataclasses import astuple, dataclass, replace

import numpy as np

from ppl_shrinkage.tables.privacy import FEWEST_ROWS, covering_range, microaggregated

_MOST_CELLS = 2**27
_FEWEST_RAMPS = 4
# Standardising a ramp that only a few rows climb would make it huge on those rows.
_TALLEST_RAMP = 5.0
_MOST_ROWS_FOR_KNOTS = 50_000


@dataclass(frozen=True)
class Features:
    """Feature j is (clip(input[sources[j]], lower[j], upper[j]) - center[j]) / unit[j]."""

    sources: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    center: np.ndarray
    unit: np.ndarray

    @classmethod
    def plain(cls, sources: np.ndarray) -> "Features":
        constants = (-np.inf, np.inf, 0, 1)
        return cls(sources, *(np.full(len(sources), value, np.float32) for value in constants))

    @classmethod
    def joined(cls, parts: list["Features"]) -> "Features":
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def clipped(self, x: np.ndarray) -> "Features":
        """Clip plain features as far outside their range in the inputs `x` as that range is wide.

        Otherwise one wild cell makes a wild prediction.
        """
        low, high = x.min(axis=0), x.max(axis=0)
        has_rare_end = np.minimum((x == low).sum(axis=0), (x == high).sum(axis=0)) < FEWEST_ROWS
        for source in np.intersect1d(np.flatnonzero(has_rare_end), self.sources):
            low[source], high[source] = covering_range(x[:, source])
        low, high = low[self.sources], high[self.sources]
        return replace(self, lower=2 * low - high, upper=2 * high - low)

    def with_ramps(self, x: np.ndarray, count: int, most: int) -> "Features | None":
        """Add a ramp between each pair of neighbouring quantiles of each input (Gorishniy et al.,
        2022), which lets a smooth network bend sharply. Return None if there is no room or need.
        """
        sample = x[:: 1 + len(x) // _MOST_ROWS_FOR_KNOTS]
        varied = [source for source in self.sources if len(np.unique(sample[:, source])) > 3]
        room = min(most, _MOST_CELLS // len(x)) - len(self.sources)
        count = min(count, room // max(1, len(varied)))
        if count < _FEWEST_RAMPS or not varied:
            return None
        parts = [self]
        for source in varied:
            # A ramp's mean and spread could give away a row too, so all come from these values.
            values = microaggregated(sample[:, source]).astype(np.float32)[:, None]
            knots = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
            ramps = values.clip(knots[:-1], knots[1:]).astype(float)
            center = ramps.mean(axis=0)
            unit = np.maximum(ramps.std(axis=0), np.diff(knots) / _TALLEST_RAMP)
            sources = np.full(len(unit), source)
            scaling = np.array([center, unit], np.float32)
            parts.append(Features(sources, knots[:-1], knots[1:], *scaling))
        joined = Features.joined(parts)
        return joined if len(joined.sources) > len(self.sources) else None

    def take(self, positions: np.ndarray) -> "Features":
        return Features(*(values[positions] for values in astuple(self)))

    def of(self, x: np.ndarray) -> np.ndarray:
        """Return the features of the inputs `x`."""
        features = x.take(self.sources, axis=1)
        features.clip(self.lower, self.upper, out=features)
        features -= self.center
        features /= self.unit
        return features

    def names(self, input_names: list[str]) -> list[str]:
        ramps, names = Counter[int](), []
        for source, is_ramp in zip(
            self.sources, (self.center != 0) | (self.unit != 1), strict=True
        ):
            ramps[source] += is_ramp
            names.append(input_names[source] + f" ramp {ramps[source]}" * int(is_ramp))
        return names
