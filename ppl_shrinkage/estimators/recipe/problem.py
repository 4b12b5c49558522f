"""A user's table and targets, checked and encoded for a fit."""

from dataclasses import dataclass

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
    #: They hold the inputs, and the first candidate's targets.
    rows: Rows
    #: The ways to model the targets.
    candidates: list[Candidate]
    #: The user's split. With None, the rows are dealt at random.
    folds: Folds | None
    #: The positions of the columns that name each row's group.
    group_columns: list[int]
