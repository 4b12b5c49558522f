"""Which files a command may write: new ones, and its own earlier outputs."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ppl_shrinkage.support.files import check_writable, is_stream

_HEAD_BYTES = 2**22
# The last columns that `predict` writes, joined by NUL characters.
_PREDICTION_COLUMNS = re.compile(
    r"(?:^|\0)"
    r"(?:prediction(?:\0probability_[^\0]*)+|([^\0]*_|)prediction\0\1lower\0\1upper)"
    r"(?:\0[^\0]*(?:_contribution|baseline|probability_at_most_[^\0]*))*$"
)


class Output(NamedTuple):
    noun: str
    #: Tells whether a file is such an output.
    recognises: Callable[[Path], bool]


def _is_model(path: Path) -> bool:
    from ppl_shrinkage.storage.archive import is_model_file

    return is_model_file(path)


def _is_report(path: Path) -> bool:
    return bool(re.match(r"(?s)<!doctype html>.{,400}<title>Predicting ", _head(path)))


def _is_predictions(path: Path) -> bool:
    try:
        names = next(csv.reader(_head(path).splitlines(keepends=True)))
    except csv.Error:
        return False
    return bool(_PREDICTION_COLUMNS.search("\0".join(names)))


def _is_graph(path: Path) -> bool:
    """An ONNX file starts with its format's version, and then the name of its producer."""
    return bool(re.match(r"(?s)\x08.\x12\x0dppl-shrinkage", _head(path)))


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode(errors="replace")


MODEL = Output("a model file", _is_model)
REPORT = Output("a report of `fit`", _is_report)
PREDICTIONS = Output("a file of predictions", _is_predictions)
GRAPH = Output("a graph of `export`", _is_graph)


def check_output(out: Path, kind: Output, force: bool, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace other work."""
    check_writable(out)
    if not out.is_file():
        return
    for path in inputs:
        if path.exists() and out.samefile(path):
            raise ValueError(f"Writing {out} would overwrite the input {path}. Name another file.")
    if not (force or is_stream(out) or out.stat().st_size == 0 or kind.recognises(out)):
        raise FileExistsError(
            f"{out} exists, and is not {kind.noun}. Name another file, or pass --force to "
            "replace it."
        )
