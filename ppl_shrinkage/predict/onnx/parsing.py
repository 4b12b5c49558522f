"""A graph's inputs, one for each column, and the measure of each of their cells."""

from typing import Any

import numpy as np
import pandas as pd
from onnx import numpy_helper

from ppl_shrinkage.predict.onnx.control import refusing
from ppl_shrinkage.predict.onnx.graph import ML, Graph
from ppl_shrinkage.predict.onnx.tensor import ROWS, Tensor, apply
from ppl_shrinkage.tables.columns import Column
from ppl_shrinkage.tables.exposure import Exposure
from ppl_shrinkage.tables.parsing import Kind, Parser
from ppl_shrinkage.tables.reading import Origin, Reading
from ppl_shrinkage.tables.spelling import MISSING_WORDS, label_key

# It fills a label up to a fixed number of words.
_NO_WORD = "\x01"


def read_column(graph: Graph, name: str, column: Column, missing_words: list[str]) -> Any:
    """Declare a column's input, and return one number for each row, as `Column.measure` does."""
    is_text = column.kind is Kind.LABEL
    cells = Tensor(graph, graph.declare(object if is_text else float, ["rows"], name))
    parser = Parser(Origin("X"), Reading(missing_words=missing_words))
    if is_text:
        return _label_positions(cells, _spellings(column, parser, missing_words))
    cells = refusing(cells, np.isinf(cells), f"Column {name} has an infinite value")
    if column.kind in (Kind.NUMBER, Kind.DURATION) and len(codes := _codes(parser, missing_words)):
        cells = np.where(np.isin(cells, codes), np.nan, cells)  # type: ignore[assignment]
    if isinstance(column, Exposure):
        message = f"Column {name} is the exposure, so every row needs a number of 0 or more"
        return refusing(cells, ~(cells >= 0), message) / column.unit
    return cells


def _codes(parser: Parser, missing_words: list[str]) -> np.ndarray:
    """Return the numbers, such as -999, that stand for a missing value."""
    words = [word.replace(",", ".") for word in missing_words]
    numbers = pd.to_numeric(np.array(words, object), errors="coerce").astype(float)
    numbers = np.unique(np.append(numbers, numbers.astype(np.float32)))
    (cells,) = parser.cells(pd.DataFrame(numbers)).values()
    return numbers[np.isnan(cells.without_codes(numbers)) & ~np.isnan(numbers)]


def _spellings(column: Column, parser: Parser, missing_words: list[str]) -> dict[str, float]:
    """Ask the parser for the position of each likely spelling of a label, or of a missing value.

    ONNX can change the case of text only through a locale, which a server may well lack.
    """
    spellings = {""}
    for label in (*column.known_labels, *MISSING_WORDS, *missing_words):
        key = label_key(label)
        spellings |= {label, key, label.lower(), label.upper(), label.title(), label.capitalize()}
        if key.isascii() and key.isdigit():  # A code may come back as a number.
            spellings |= {number := key.lstrip("0") or "0", f"{number}.0"}
    texts = sorted(spellings)
    (cells,) = parser.cells(pd.DataFrame(texts, dtype=object)).values()
    return dict(zip(texts, column.measure(parser.labels(cells), cells.name).tolist(), strict=True))


def _label_positions(texts: Tensor, positions: dict[str, float]) -> Any:
    """Look each text up as it is, and failing that by its words, whatever spaces surround them."""
    count = 1 + max(len(text.split()) for text in positions)
    filling = f" {_NO_WORD}" * count
    by_words = {" ".join((text + filling).split()[:count]): at for text, at in positions.items()}

    words = apply("StringSplit", _joined(texts, filling), outputs=2, maxsplit=count)
    words = words[:, :count].reshape(ROWS, count)  # With no row, there would be no words.
    respaced = words[:, 0]
    for at in range(1, count):
        respaced = _joined(_joined(respaced, " "), words[:, at])
    exact = _looked_up(texts, positions)
    return np.where(np.isnan(exact), _looked_up(respaced, by_words), exact)


def _joined(first: Tensor, second: Tensor | str) -> Tensor:
    ending = np.array(second, object) if isinstance(second, str) else second
    return apply("StringConcat", first, ending)


def _looked_up(texts: Tensor, positions: dict[str, float]) -> Any:
    return apply(
        "LabelEncoder",
        texts,
        domain=ML,
        keys_strings=list(positions),
        values_tensor=numpy_helper.from_array(np.array(list(positions.values()))),
        default_tensor=numpy_helper.from_array(np.array([np.nan])),
    )
