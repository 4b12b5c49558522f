"""Version 2's form of a `Posterior`, upgraded."""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]
_FIRST_ARGUMENT = "[0][0]"


def _record(old: Node) -> Node:
    """The earliest files name only the first argument's columns, and only in `column_names`."""
    first = {_FIRST_ARGUMENT: old["column_names"]} if old.get("column_names") else {}
    frames = first | dict(old.get("frame_columns", {"dict": []})["dict"])
    return old | {"frame_columns": {"dict": list(map(list, frames.items()))}}


UPGRADES: dict[str, Callable[[Node], Node]] = {"Record": _record}
