"""The rows that a fit trains on, with their encoder."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_shrinkage.estimators.qualifying import Qualification, check_events
from ppl_shrinkage.predict.qualifiers import Qualifiers
from ppl_shrinkage.tables.columns import Category
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.repeats import copy_numbers


@dataclass(frozen=True)
class KeptRows:
    table: pd.DataFrame
    targets: pd.DataFrame
    #: Their mean is 1.
    weights: np.ndarray
    #: Each row's weight together with that of its copies.
    total_weights: np.ndarray
    #: Each row's position in the user's table.
    positions: np.ndarray
    #: The columns that name groups.
    labels: list[Hashable]
    encoder: Encoder
    measures: np.ndarray
    qualification: Qualification

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        targets: pd.DataFrame,
        weights: np.ndarray,
        positions: np.ndarray,
        labels: list[Hashable],
        qualification: Qualification,
    ) -> Self:
        """Keep the rows at `positions`."""
        if len(positions) < len(table):
            table, targets, weights = (each.take(positions) for each in (table, targets, weights))
        qualification = qualification._replace(qualifiers=qualification.qualifiers[positions])
        check_events(qualification.qualifiers)
        encoder, weights = (
            Encoder.of(table, labels, qualification.columns),
            weights / weights.mean(),
        )
        measures = encoder.measures(table)
        return cls(
            table, targets, weights, weights, positions, labels, encoder, measures, qualification
        )

    @property
    def qualifiers(self) -> Qualifiers:
        return self.qualification.qualifiers

    def without_copies(self, groups: np.ndarray | None) -> Self:
        """Keep one of each row's copies. It is chosen at random, so that no split is left empty."""
        read = np.unique(self.encoder.feature_columns)
        if len(read) < 2 and all(isinstance(self.encoder.columns[at], Category) for at in read):
            return self  # Rows that share their only label are what shows that label's effect.
        columns = [*self.measures[read], *(column.to_numpy() for _, column in self.targets.items())]
        columns += self.qualifiers.arrays
        numbers = copy_numbers(columns if groups is None else [*columns, groups[self.positions]])
        counts = np.bincount(numbers)
        if len(counts) == len(numbers):
            return self
        order = np.random.default_rng(0).permutation(len(numbers))
        kept = np.sort(order[np.unique(numbers[order], return_index=True)[1]])
        totals = np.bincount(numbers, self.weights)[numbers]
        with warnings.catch_warnings(action="ignore"):  # The first encoder has given them.
            fewer = self.of(
                self.table,
                self.targets,
                totals / counts[numbers],
                kept,
                self.labels,
                self.qualification,
            )
        return replace(fewer, total_weights=totals[kept], positions=self.positions[kept])
