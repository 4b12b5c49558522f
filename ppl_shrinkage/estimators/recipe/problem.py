"""A user's table and targets, checked and encoded for a fit."""

from dataclasses import dataclass

import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe.settings import Settings
from ppl_shrinkage.estimators.splits import Folds
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.tables.encoder import Encoder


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
