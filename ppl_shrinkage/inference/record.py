"""What is known of how a fit came about."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Pruned:
    """What `prune` removed. Printing it gives a sentence.

    Attributes:
        inputs: The inputs that went: their names, or without any, their positions in `x`.
        blocks: The residual blocks that went. An ensemble's members lose different ones, so for
            them only the number means anything.
        widths_before, widths_after: Of the hidden layers.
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


@dataclass(frozen=True)
class Record:
    #: SVI's terms, of shape (steps,), or NUTS's statistics, of shape (chains, draws).
    history: Mapping[str, np.ndarray]
    seconds: float
    row_count: int
    #: None for a variational fit.
    max_tree_depth: int | None = None
    #: Why the draws do not target the posterior given the rows, where they do not.
    departure: str | None = None
    column_names: list[str] | None = None
    has_rows: bool = True
    pruned: Pruned | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Record":
        return cls(**{**fields, "pruned": fields["pruned"] and Pruned(**fields["pruned"])})

    @property
    def is_sampled(self) -> bool:
        return self.max_tree_depth is not None

    def compact(self) -> "Record":
        return replace(self, history={}, has_rows=False)

    def check_has_rows(self, need: str) -> None:
        if not self.has_rows:
            raise ValueError(
                f"{need} needs the training rows, which a pruned or compact model does not keep. "
                "Use the fit before prune, or save it without compact=True."
            )

    def frame(self) -> pd.DataFrame:
        self.check_has_rows("The history")
        frame = pd.DataFrame({name: values.ravel() for name, values in self.history.items()})
        if self.is_sampled:
            ranges = map(range, self.history["lp"].shape)
            return frame.set_index(pd.MultiIndex.from_product(ranges, names=["chain", "draw"]))
        frame.insert(0, "loss", frame["fit"] + frame["kl_weight"] * frame["kl"])
        return frame.set_index(pd.RangeIndex(1, len(frame) + 1, name="step"))
