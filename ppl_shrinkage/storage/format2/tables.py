"""Version 2's form of an encoder, upgraded."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Node = dict[str, Any]


def _encoder(old: Node) -> Node:
    new = dict(old)
    if (imputations := new.pop("stand_ins", None)) is None:
        # Such a model took an unknown value as the average, at which every input is 0.
        imputations = np.zeros((1, sum(map(_input_count, old["columns"]))), np.float32)
    return new | {"imputations": imputations}


def _input_count(column: Node) -> int:
    match column["type"]:
        case "Number":
            return 1 + bool(column["share_missing"])
        case "Date":
            return _input_count(column["time"]) + 2 * len(column["cycles"])
        case "TimeOfDay":
            return _input_count(column["time"]) + 1
        case "Category":
            return len(column["shares"])
    return 0


def _number(old: Node) -> Node:
    """Without a range, no value was far outside it."""
    return old | {"low": -math.inf, "high": math.inf} if old.get("low") is None else old


def _date(old: Node) -> Node:
    """Without a zone on record, dates that had none were taken as UTC."""
    return old | {"zone": "UTC"} if old.get("zone") is None else old


UPGRADES: dict[str, Callable[[Node], Node]] = {
    "Encoder": _encoder,
    "Number": _number,
    "Date": _date,
}
