"""A saved estimator's predictions for a table file, some rows at a time."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_shrinkage.cli.model_table import ModelTable
from ppl_shrinkage.loading import load_model
from ppl_shrinkage.predict.explain import explain
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.outputs import prediction_table
from ppl_shrinkage.tables.cells import as_text
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.reading import Reading

# What a spreadsheet would evaluate: these first characters, unless a plain number follows.
_FORMULA = r"^(?![-+][\d.,]+(?:[eE][-+]?\d+)?$)(?=\s*[-+=@－＋＝＠]|[\t\r])"


def load_named_model(path: Path) -> FittedModel:
    model = load_model(path)
    if model is None or not model.encoder.is_named:
        raise ValueError(
            f"{path} is no estimator with column names, so a table's columns cannot be matched to "
            "it. Fit an estimator on a DataFrame, or use `ppl-shrinkage fit`."
        )
    return model


def predict_chunks(
    model: FittedModel,
    table: Table,
    reading: Reading,
    coverage: float,
    kept: list[str],
    explains: bool = False,
    at_most: Sequence[float] = (),
) -> Iterator[pd.DataFrame]:
    reader, kept = ModelTable(model, table, reading), table.find(kept)
    for cells in reader.chunks(kept):
        x = model.encoder.by_name(reader.parsed(cells))
        predictions = prediction_table(model, x, coverage)
        if at_most:
            predictions = pd.concat([predictions, _probabilities(model, x, at_most)], axis=1)
        if explains:
            predictions = pd.concat([predictions, _contributions(model, x)], axis=1)
        if clashing := predictions.columns.intersection(kept).tolist():
            raise ValueError(f"--keep {clashing[0]} would clash with an output column. Rename it.")
        texts = pd.DataFrame({name: as_text(cells[name]).to_pylist() for name in kept}, cells.index)
        yield pd.concat([texts[kept], predictions], axis=1)


def _probabilities(model: FittedModel, x: pd.DataFrame, at_most: Sequence[float]) -> pd.DataFrame:
    values, targets = np.array(list(dict.fromkeys(at_most))), model.target.names
    with warnings.catch_warnings(action="ignore"):  # The predictions have given them.
        chances = model.over_rows(x, lambda predictive: predictive.at_most(values))
    prefixes = [f"{name}_" for name in targets] if targets[1:] else [""]
    names = [f"{prefix}probability_at_most_{v:.15g}" for prefix in prefixes for v in values]
    return pd.DataFrame(chances.reshape(len(x), -1), x.index, names)


def _contributions(model: FittedModel, x: pd.DataFrame) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):  # The predictions have given them.
        shares = explain(model, x)
    names = [*(f"{name}_contribution" for name in model.encoder.names), "baseline"]
    if shares.columns.nlevels > 1:
        names = [f"{output}_{name}" for output in shares.columns.unique(0) for name in names]
    return shares.set_axis(names, axis=1)


def as_csv(table: pd.DataFrame, header: bool) -> bytes:
    """UTF-8, with an apostrophe before any text that a spreadsheet would take for a formula."""

    def defused(texts: pd.Series) -> pd.Series:
        if texts.dtype.kind in "biuf":
            return texts
        return texts.astype(str).astype(object).str.replace(_FORMULA, "'", regex=True)

    safe = table.apply(defused).set_axis(defused(table.columns.to_series()), axis=1)
    # The writer quotes a carriage return only if its own lines end in one.
    parts = safe.to_csv(index=False, header=header, lineterminator="\r\n").split('"')
    parts[::2] = [unquoted.replace("\r\n", "\n") for unquoted in parts[::2]]
    return '"'.join(parts).encode()
