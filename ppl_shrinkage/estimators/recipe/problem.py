"""A user's table and targets, checked and encoded for a fit."""

from dataclasses import dataclass

import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe.settings import Settings
from ppl_shrinkage.estimators.splits import Folds
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.tables.columns import Role
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.features import Features


@dataclass(frozen=True, kw_only=True)
class Problem:
    settings: Settings
    #: Every input is one of its features.
    encoder: Encoder
    #: They hold the inputs, and the first candidate's targets. An ensemble's hold no copy of a row.
    rows: Rows
    #: One number for each of their cells, in shape (columns, rows).
    measures: np.ndarray
    #: The weight of each row together with its copies, and the number of those copies in all.
    total_weights: np.ndarray
    copies: int
    #: The ways to model the targets, among which the evidence chooses.
    candidates: list[Candidate]
    #: A mixture, which gradient steps try if the left-out errors have the wrong shape.
    last_resort: Candidate | None
    #: The user's split. With None, the rows are dealt at random.
    folds: Folds | None
    #: For each column, 1 if its effect must rise, -1 if it must fall, and otherwise 0.
    directions: np.ndarray
    #: Those effects, once they are fitted. They are the first features of every network.
    offsets: Features | None = None

    @property
    def is_constrained(self) -> np.ndarray:
        """A mask of the inputs that follow the value of a column with a direction."""
        has_direction = self.directions[self.encoder.feature_columns] != 0
        return has_direction & (self.encoder.input_roles != Role.MISSING)
