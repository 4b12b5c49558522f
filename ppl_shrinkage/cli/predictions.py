"""A saved estimator's predictions for a table file, some rows at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_shrinkage.loading import load
from ppl_shrinkage.tables.columns import Category, Date, Number
from ppl_shrinkage.tables.read.reading import Reading
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.read.values import Kind, ValueReader, respelt

_KINDS: dict[type, Kind] = {Number: Kind.NUMBER, Date: Kind.DATE, Category: Kind.LABEL}
# What a spreadsheet would evaluate: these first characters, unless a plain number follows.
_FORMULA = r"^(?![-+][\d.,]+(?:[eE][-+]?\d+)?$)(?=\s*[-+=@]|[\t\r])"


def load_estimator(path: Path) -> Any:
    estimator = load(path)
    if not hasattr(estimator, "feature_names_in_"):
        raise ValueError(
            f"{path} is no estimator with column names, so a table's columns cannot be matched to "
            "it. Fit an estimator on a DataFrame, or use `ppl-shrinkage fit`."
        )
    return estimator


def predict_chunks(
    estimator: Any, table: Table, reading: Reading, coverage: float, kept: list[str]
) -> Iterator[pd.DataFrame]:
    encoder = estimator.predictor_.encoder
    missing_words = [*encoder.missing_words, *(reading.missing_words or ())]
    reader = ValueReader(table, replace(reading, missing_words=missing_words))
    encodings = dict(zip(encoder.names, encoder.columns, strict=True))
    needed = [name for name, encoding in encodings.items() if type(encoding) in _KINDS]
    spelling, kept = dict(zip(needed, table.find(needed), strict=True)), table.find(kept)
    kinds = {spelling[name]: _KINDS[type(encodings[name])] for name in needed}
    for cells in table.chunks([*kinds, *kept] or table.names[:1]):
        x = reader.read(cells, kinds).set_axis(needed, axis=1).reindex(columns=list(encodings))
        for name, encoding in encodings.items():
            if isinstance(encoding, Category):
                x[name] = respelt(x[name], encoding.labels)
        predictions = estimator.predictor_.prediction_table(x, coverage)
        if clashing := predictions.columns.intersection(kept).tolist():
            raise ValueError(f"--keep {clashing[0]} would clash with an output column. Rename it.")
        yield pd.concat([cells[kept], predictions], axis=1)


def as_csv(table: pd.DataFrame, header: bool) -> bytes:
    """UTF-8, with an apostrophe before any text that a spreadsheet would take for a formula."""

    def defused(texts: pd.Series) -> pd.Series:
        if texts.dtype.kind in "biuf":
            return texts
        return texts.astype(str).astype(object).str.replace(_FORMULA, "'", regex=True)

    safe = table.apply(defused).set_axis(defused(table.columns.to_series()), axis=1)
    return safe.to_csv(index=False, header=header, lineterminator="\n").encode()
