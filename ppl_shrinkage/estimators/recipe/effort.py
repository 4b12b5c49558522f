"""How large a network a table gets, and how it is trained, unless the user says."""

from typing import NamedTuple

import numpy as np


class Effort(NamedTuple):
    width: int
    batch_size: int
    #: Of the first round, if there are several.
    steps: int
    learning_rate: float
    #: At most so many for each input, and so many features in all.
    ramps: int = 0
    features: int = 0


# By the fewest rows that get it.
_IN_ROUNDS = {
    0: Effort(50, 64, 250, 0.03, ramps=8, features=128),
    1024: Effort(50, 64, 250, 0.03, ramps=8, features=256),
    2048: Effort(50, 128, 500, 0.025, ramps=16, features=512),
    16_384: Effort(64, 256, 400, 0.02, ramps=32, features=512),
    131_072: Effort(96, 512, 500, 0.015, ramps=32, features=512),
}


def effort_in_rounds(rows: int) -> Effort:
    effort = _IN_ROUNDS[max(fewest for fewest in _IN_ROUNDS if fewest <= rows)]
    return effort._replace(ramps=min(effort.ramps, rows // 24))


def effort_at_once(rows: int) -> Effort:
    """For a single network, or an objective that the user gave."""
    steps = int(np.clip(20 * rows, 1000, 4000)) if rows < 4096 else 8000
    return Effort(50, 64, steps if rows < 32_768 else 16_000, 0.01)
