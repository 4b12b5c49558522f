"""What the network reads of a table's encoded inputs: some of them, and ramps over their ranges."""

from collections import Counter
from dataclasses import astuple, dataclass, replace

import numpy as np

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

    def fenced(self, x: np.ndarray) -> "Features":
        """Plain ones that stop as far outside their range in `x` as that is wide.

        Otherwise one wild cell makes a wild prediction.
        """
        low, high = x.min(axis=0)[self.sources], x.max(axis=0)[self.sources]
        return replace(self, lower=2 * low - high, upper=2 * high - low)

    def with_ramps(self, x: np.ndarray, count: int, most: int) -> "Features | None":
        """Add a ramp between each pair of neighbouring quantiles of each input (Gorishniy et al.,
        2022), which lets a smooth network bend sharply. None where there is no room or need.
        """
        sample = x[:: 1 + len(x) // _MOST_ROWS_FOR_KNOTS]
        varied = [source for source in self.sources if len(np.unique(sample[:, source])) > 3]
        room = min(most, _MOST_CELLS // len(x)) - len(self.sources)
        count = min(count, room // max(1, len(varied)))
        if count < _FEWEST_RAMPS or not varied:
            return None
        parts = [self]
        for source in varied:
            values = sample[:, source, None]
            knots = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
            ramps = values.clip(knots[:-1], knots[1:]).astype(float)
            center = ramps.mean(axis=0)
            unit = np.maximum(ramps.std(axis=0), np.diff(knots) / _TALLEST_RAMP)
            sources = np.full(len(unit), source)
            scaling = np.array([center, unit], np.float32)
            parts.append(Features(sources, knots[:-1], knots[1:], *scaling))
        return Features.joined(parts)

    def take(self, positions: np.ndarray) -> "Features":
        return Features(*(values[positions] for values in astuple(self)))

    def of(self, x: np.ndarray) -> np.ndarray:
        features = np.take(x, self.sources, axis=1)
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
