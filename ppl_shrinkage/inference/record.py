"""What is known of how a fit came about."""

import time
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, Self

import numpy as np

from ppl_shrinkage.inference.scores import Evidence, LeaveOneOut

#: The place of a model's first argument, as `Record.frame_columns` names it.
FIRST_ARGUMENT = "[0][0]"


@dataclass(frozen=True)
class Pruned:
    """What `prune` removed. Printing it gives a sentence.

    Attributes:
        inputs: The inputs that went: their names, or without any, their positions in `x`.
        blocks: The residual blocks that went. An ensemble's members lose different ones, so for
            them only the number means anything.
        widths_before, widths_after: The widths of the hidden layers.
        weights_before, weights_after: Nonzero weights over all members, without biases.
    """

    inputs: list[Any]
    blocks: list[str]
    widths_before: list[int]
    widths_after: list[int]
    weights_before: int
    weights_after: int

    def __str__(self) -> str:
        units = sum(self.widths_before) - sum(self.widths_after)
        return (
            f"Removed {len(self.inputs)} input(s), {units} hidden unit(s) and {len(self.blocks)} "
            f"block(s). {self.weights_after:,} of {self.weights_before:,} weights are left."
        )


class Departure(StrEnum):
    """Why a fit's draws do not target the posterior given its rows."""

    ENSEMBLE = auto()
    POINT_ESTIMATES = auto()
    PRUNED = auto()
    REDRAWN_WEIGHTS = auto()
    TEMPERED = auto()
    WEIGHTED_ROWS = auto()


@dataclass(frozen=True)
class Record:
    """How a fit came about. It holds no training row."""

    #: The statistics of each step or draw, which the fit's `Log` reads.
    history: dict[str, np.ndarray]
    seconds: float
    row_count: int
    column_names: list[str] | None = None
    departure: Departure | None = None
    kl_weight: float = 1.0
    has_rows: bool = True
    pruned: Pruned | None = None
    #: The rows that the fit trained on, spare ones included.
    row_capacity: int = 0
    #: The column names of each data frame that the fit was given, by its place in the arguments.
    frame_columns: dict[str, list[str]] = field(default_factory=dict)
    #: The leaves of the chains' last states, from which `fit_mcmc` can go on.
    chain_states: list[np.ndarray] = field(default_factory=list)
    #: Whether the fit chose its own number of steps, so that a rising bound is no fault.
    stopped_early: bool = False
    #: Once the rows are gone: a hash of them all, by which they are known if they come back.
    rows_digest: str = ""
    #: Once the rows are gone: what `new_data.index_bounds` said of them.
    index_bounds: dict[str, np.ndarray] = field(default_factory=dict)
    #: What `fit_laplace` found, if the fit is a posterior.
    evidence: Evidence | None = None
    leave_one_out: LeaveOneOut | None = None

    def completed(self, began: float, frames: dict[str, list[str]]) -> Self:
        """Add the time since `began`, and the column names of the data frames that were fitted."""
        seconds, names = time.perf_counter() - began, frames.get(FIRST_ARGUMENT)
        return replace(self, seconds=seconds, column_names=names, frame_columns=frames)

    def explain_departure(self) -> str:
        return {
            None: "",
            Departure.ENSEMBLE: "it is an ensemble, whose members each saw only part of the rows",
            Departure.POINT_ESTIMATES: "its weights are point estimates",
            Departure.PRUNED: "it has been pruned",
            Departure.REDRAWN_WEIGHTS: "local reparametrization drew a weight afresh for each of "
            "its uses in one observation",
            Departure.TEMPERED: f"its KL weight is {self.kl_weight:g}, not 1",
            Departure.WEIGHTED_ROWS: "its rows are weighted",
        }[self.departure]

    def check_has_rows(self, need: str) -> None:
        if not self.has_rows:
            raise ValueError(
                f"{need} needs rows, and a pruned or compactly saved fit keeps none. Pass the "
                "model's arguments after the fit, or save it with compact=False."
            )
