"""What the network reads of a table's encoded inputs: some of them, and ramps over their ranges."""

from collections import Counter
from dataclasses import astuple, dataclass

import numpy as np

from ppl_shrinkage.storage.codec import Saved

MOST_FEATURES = 256
_MOST_CELLS = 4 * 10**7
_FEWEST_RAMPS = 4
# Standardising a ramp that only a few rows climb would make it huge on those rows.
_TALLEST_RAMP = 5.0
_MOST_ROWS_FOR_KNOTS = 50_000


@dataclass(frozen=True)
class Features(Saved):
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

    def with_ramps(self, x: np.ndarray, count: int) -> "Features | None":
        """Add a ramp between each pair of neighbouring quantiles of each input (Gorishniy et al.,
        2022), which lets a smooth network bend sharply. None where there is no room or need.
        """
        sample = x[:: 1 + len(x) // _MOST_ROWS_FOR_KNOTS]
        varied = [source for source in self.sources if len(np.unique(sample[:, source])) > 3]
        room = min(MOST_FEATURES, _MOST_CELLS // len(x)) - len(self.sources)
        count = min(count, room // max(1, len(varied)))
        if count < _FEWEST_RAMPS or not varied:
            return None
        parts = [astuple(self)]
        for source in varied:
            values = sample[:, source, None]
            knots = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
            ramps = values.clip(knots[:-1], knots[1:]).astype(float)
            center = ramps.mean(axis=0)
            unit = np.maximum(ramps.std(axis=0), np.diff(knots) / _TALLEST_RAMP)
            sources = np.full(len(unit), source)
            parts.append((sources, knots[:-1], knots[1:], *np.array([center, unit], np.float32)))
        return Features(*map(np.concatenate, zip(*parts, strict=True)))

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
        for source, is_ramp in zip(self.sources, np.isfinite(self.lower), strict=True):
            ramps[source] += is_ramp
            names.append(input_names[source] + f" ramp {ramps[source]}" * int(is_ramp))
        return names
