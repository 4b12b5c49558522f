"""What a fit's history says: as a table, as checks of its health, and for an export."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, SupportsFloat

import numpy as np
import pandas as pd

from ppl_shrinkage.inference.record import Record

_MOST_GAIN_A_ROW, _STEPS_OF_A_SHORT_RUN, _FEWEST_STEPS, _STANDARD_ERRORS = 0.07, 400, 12, 3.0


class Check(NamedTuple):
    """One finding of `diagnose`."""

    name: str
    value: float
    #: What is wrong and what to change. It is empty if the check passed.
    problem: str

    @classmethod
    def of(cls, name: str, value: SupportsFloat, fails: bool | np.bool_, problem: str) -> "Check":
        """Make a check that has the `problem` only if it `fails`."""
        return cls(name, float(value), problem if fails else "")


@dataclass(frozen=True)
class Log:
    """The log of an approximate fit with independent draws, and a history by step."""

    record: Record
    #: The name of the inference method, for an export.
    method: str

    @property
    def chain_length(self) -> int | None:
        """The number of draws in each Markov chain, or None if the draws are independent."""
        return None

    def frame(self) -> pd.DataFrame:
        """Give the history as `Posterior.history` does."""
        frame = pd.DataFrame(self.record.history)
        return frame.set_index(pd.RangeIndex(1, len(frame) + 1, name="step"))

    def checks(self) -> Iterator[Check]:
        """Judge the fit's health from its history alone."""
        return iter(())

    def notes(self) -> Iterator[str]:
        """Say what those checks cannot cover."""
        return iter(())

    def by_draw(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Give the statistics of the draws at these positions, for an export."""
        return {}

    def by_step(self) -> dict[str, np.ndarray]:
        """Give the statistics of each training step, for an export."""
        return {name: column.to_numpy() for name, column in self.frame().items()}

    def attributes(self) -> dict[str, str]:
        """Say how the draws were made, for an export."""
        return {
            "inference_method": self.method,
            "approximate": "yes",
            "posterior_note": "These are independent draws from an approximate posterior, so R-hat "
            "and the effective sample size say nothing about its quality.",
        }


@dataclass(frozen=True)
class TrainingLog(Log):
    """The log of variational EM, whose history has each step's `fit`, `kl` and `kl_weight`."""

    def frame(self) -> pd.DataFrame:
        frame = super().frame()
        if self.record.history:
            frame.insert(0, "loss", frame["fit"] + frame["kl_weight"] * frame["kl"])
        return frame

    def checks(self) -> Iterator[Check]:
        history = self.record.history
        if history and not self.record.stopped_early:
            # At the final KL weight throughout, or a warm-up would hide the gain.
            loss = history["fit"] + history["kl_weight"][-1] * history["kl"]
            yield check_bound_is_level(loss / self.record.row_count)


def check_bound_is_level(loss: np.ndarray) -> Check:
    """Judge each step's loss, in nats a row."""
    if len(loss) < _FEWEST_STEPS:
        return Check("bound", np.inf, f"{len(loss)} steps are too few. Take thousands.")
    *_, earlier, _, last = np.array_split(loss, 6)
    gain = np.median(earlier) - np.median(last)
    # Differences between neighbours measure the noise without the trend.
    error = np.median(np.abs(np.diff(last))) * np.sqrt(4 / len(last))
    # A decaying learning rate alone yields some gain, the more so in a long, clean run.
    allowed = _MOST_GAIN_A_ROW * max(1, len(loss) / _STEPS_OF_A_SHORT_RUN)
    return Check.of(
        "bound",
        gain,
        gain > max(allowed, _STANDARD_ERRORS * error),
        f"The bound was still rising: it gained {gain:.2f} nats a row over the last third of "
        f"the {len(loss):,} steps. Train for more steps.",
    )
