"""A saved estimator's predictions for a table file, some rows at a time."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ppl_shrinkage.estimators.base import ShrinkageEstimator
from ppl_shrinkage.estimators.explanation import explanation
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.loading import load
from ppl_shrinkage.tables.cells import as_text
from ppl_shrinkage.tables.parser import Parser
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.reading import Reading
from ppl_shrinkage.tables.spelling.labels import MISSING_WORDS, NO_VALUE

# What a spreadsheet would evaluate: these first characters, unless a plain number follows.
_FORMULA = r"^(?![-+][\d.,]+(?:[eE][-+]?\d+)?$)(?=\s*[-+=@]|[\t\r])"


def load_estimator(path: Path) -> ShrinkageEstimator:
    estimator = load(path)
    if not (isinstance(estimator, ShrinkageEstimator) and estimator.predictor_.encoder.is_named):
        raise ValueError(
            f"{path} is no estimator with column names, so a table's columns cannot be matched to "
            "it. Fit an estimator on a DataFrame, or use `ppl-shrinkage fit`."
        )
    return estimator


def predict_chunks(
    predictor: Predictor,
    table: Table,
    reading: Reading,
    coverage: float,
    kept: list[str],
    explain: bool = False,
) -> Iterator[pd.DataFrame]:
    encoder = predictor.encoder
    columns = {n: c for n, c in zip(encoder.names, encoder.columns, strict=True) if c.kind}
    names, kept = dict(zip(table.find(list(columns)), columns, strict=True)), table.find(kept)
    words = [*encoder.missing_words, *(reading.missing_words or ())]
    # The fit's own labels say whether "NA" is one.
    reading = replace(reading, missing_words=words, kept_words=MISSING_WORDS)
    styles = {theirs: encoder.styles.get(ours, "") for theirs, ours in names.items()}
    kinds = {theirs: columns[ours].kind for theirs, ours in names.items()}
    parser = Parser(table.origin, reading, styles)
    labels = {label for column in columns.values() for label in column.known_labels}
    labels |= set(predictor.target.expected_labels()[1])
    _refuse_units(table, {*NO_VALUE, *map(str.lower, [*words, *labels])})
    for cells in table.chunks([*names, *kept], labels, also_checked=encoder.names):
        parsed = parser.parse(parser.cells(cells[list(names)]), kinds)
        x = pd.DataFrame({ours: parsed[theirs][1] for theirs, ours in names.items()}, cells.index)
        predictions = predictor.prediction_table(x := encoder.by_name(x), coverage)
        if explain:
            predictions = pd.concat([predictions, _contributions(predictor, x)], axis=1)
        if clashing := predictions.columns.intersection(kept).tolist():
            raise ValueError(f"--keep {clashing[0]} would clash with an output column. Rename it.")
        texts = pd.DataFrame({name: as_text(cells[name]).to_pylist() for name in kept}, cells.index)
        yield pd.concat([texts[kept], predictions], axis=1)


def _contributions(predictor: Predictor, x: pd.DataFrame) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):  # The predictions have given them.
        shares = explanation(predictor, x)
    names = [*(f"{name}_contribution" for name in predictor.encoder.names), "baseline"]
    if shares.columns.nlevels > 1:
        names = [f"{own}_{name}" for own in shares.columns.unique(0) for name in names]
    return shares.set_axis(names, axis=1)


def _refuse_units(table: Table, usual_words: set[str]) -> None:
    """A fit would stop at them, even if they are only under the target."""
    for word, place in table.units:
        if word.lower() not in usual_words:
            raise ValueError(
                f"{table.origin.name} has {word!r}, which is no number like the others, in "
                f"{place}. Remove that row if it holds units, or name a missing value with --na."
            )


def as_csv(table: pd.DataFrame, header: bool) -> bytes:
    """UTF-8, with an apostrophe before any text that a spreadsheet would take for a formula."""

    def defused(texts: pd.Series) -> pd.Series:
        if texts.dtype.kind in "biuf":
            return texts
        return texts.astype(str).astype(object).str.replace(_FORMULA, "'", regex=True)

    safe = table.apply(defused).set_axis(defused(table.columns.to_series()), axis=1)
    return safe.to_csv(index=False, header=header, lineterminator="\n").encode()
