"""A fit together with the encoding of its table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.effects import COLUMNS
from ppl_shrinkage.analysis.forecasts import ClassForecast, Forecast, NumberForecast
from ppl_shrinkage.analysis.pruning.prune import check_is_variational, prune_members
from ppl_shrinkage.analysis.relevance import Part, fitted_scales, measure
from ppl_shrinkage.estimators.fit import Fit
from ppl_shrinkage.estimators.predictive import ClassPredictive
from ppl_shrinkage.estimators.recipe.screening import LeftOutProbe
from ppl_shrinkage.estimators.targets.numbers import TargetScale, naming_overflows
from ppl_shrinkage.model.priors.base import UNIT
from ppl_shrinkage.tables.encoder import Encoder


@dataclass
class Fitted:
    fit: Fit
    encoder: Encoder
    column_names: list[str]
    target_names: list[str]
    #: A regressor's scale, or a classifier's labels.
    target: TargetScale | np.ndarray
    #: The columns of `relevance`, once something has asked for them.
    known_relevance: dict[str, np.ndarray] | None = None
    #: What the command line was told means a missing value, and must at prediction too.
    missing_words: tuple[str, ...] = ()

    @property
    def owners(self) -> np.ndarray:
        """The table's column behind each feature that the network reads."""
        return self.encoder.owners[self.fit.features.sources]

    @property
    def input_names(self) -> list[str]:
        return self.fit.features.names(self.encoder.input_names(self.column_names))

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        return np.concatenate([self.fit.features.of(x) for x in self.encoder.chunks(table)])

    def over_rows(
        self, table: pd.DataFrame, summarise: Callable[[Any, slice], np.ndarray]
    ) -> np.ndarray:
        """Join what `summarise` makes of each block's predictive and rows."""
        results, done = [], 0
        for x in self.encoder.chunks(table):
            blocks = self.fit.predictive_by_block(self.fit.features.of(x), done)
            for rows, predictive in blocks:
                with naming_overflows(table.index[rows], predictive):
                    results.append(summarise(predictive, rows))
            done += len(x)
        return np.concatenate(results)

    def forecast(self, blocks: Iterable[tuple[slice, Any]], y: np.ndarray) -> Forecast:
        """From each block's rows and predictive, and the encoded targets."""
        if isinstance(self.target, TargetScale):
            parts = [self.target.forecast(predictive, y[rows]) for rows, predictive in blocks]
            return NumberForecast(self.target_names, *map(np.concatenate, zip(*parts, strict=True)))
        joined = ClassPredictive(np.concatenate([block.log_probabilities for _, block in blocks]))
        labels = [str(label) for label in self.target]
        return ClassForecast(labels, y[:, 0], joined.mean, joined.log_density(y))

    def relevance(self) -> dict[str, np.ndarray]:
        if self.known_relevance is None:
            self.known_relevance = self._measure_relevance()
        return self.known_relevance

    def compact(self) -> "Fitted":
        self.relevance()
        rows = self.fit.rows.take(slice(1))
        blank = type(rows)(*map(np.zeros_like, rows))
        return replace(self, fit=replace(self.fit, rows=blank, record=self.fit.record.compact()))

    def pruned(self, table: pd.DataFrame | None, tolerance: float, key: Any) -> "Fitted":
        fit, ensemble = self.fit, self.fit.ensemble
        check_is_variational(fit.record)
        if table is None:
            fit.record.check_has_rows("Without data, prune")
        x = fit.rows.x if table is None else self.encode(table)
        network, params, report = prune_members(
            ensemble.network, ensemble.params, x, tolerance, key
        )
        kept = np.array(network.columns, int)
        is_read = np.isin(np.arange(len(self.column_names)), self.owners[kept])
        gone = [name for name, read in zip(self.column_names, is_read, strict=True) if not read]
        compact = self.compact()
        fit = replace(
            compact.fit,
            ensemble=replace(
                ensemble, network=replace(network, columns=None), params=params, reserved_inputs=0
            ),
            features=fit.features.take(kept),
            rows=compact.fit.rows._replace(x=compact.fit.rows.x[:, kept]),
            record=replace(compact.fit.record, pruned=replace(report, inputs=gone)),
        )
        known = {
            name: np.where(is_read, v, v.dtype.type(0)) for name, v in self.relevance().items()
        }
        return replace(self, fit=fit, known_relevance=known)

    def _measure_relevance(self) -> dict[str, np.ndarray]:
        fit, owners, count = self.fit, self.owners, len(self.column_names)
        if fit.ensemble.members > 1:
            tests = LeftOutProbe(fit.ensemble, fit.task, fit.rows, owners, count).test(
                np.unique(owners)
            )
            found = {
                "relevance": tests.relevance,
                "selected": tests.selected(),
                "evidence": tests.evidence,
            }
        else:
            parts = [Part(column, {COLUMNS: owners == column}, None) for column in range(count)]
            member = fit.member(0)
            frame = measure(member, member._inputs, parts, key=0)
            found = {name: values.to_numpy() for name, values in frame.items()}
        variances = next(iter(fitted_scales(fit.all_members(), UNIT).values())) ** 2
        inputs_each = np.maximum(np.bincount(owners, minlength=count), 1)
        return found | {"scale": np.sqrt(np.bincount(owners, variances, count) / inputs_each)}
