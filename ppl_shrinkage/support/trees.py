"""Nested Python containers of arrays, to and from what an archive can hold."""

from collections import namedtuple
from typing import Any

import numpy as np


def to_json(node: Any) -> Any:
    """Tag each container with its type, which JSON alone would lose."""
    if node is None or isinstance(node, bool | int | float | str | np.generic):
        return node
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return {"namedtuple": [type(node).__name__, node._fields, to_json(list(node))]}
    if isinstance(node, list):
        return [to_json(item) for item in node]
    if isinstance(node, tuple):
        return {"tuple": to_json(list(node))}
    if isinstance(node, dict):
        return {"dict": [[to_json(key), to_json(value)] for key, value in node.items()]}
    if hasattr(node, "__array__") and np.asarray(node).dtype != object:
        return np.asarray(node)
    raise TypeError(
        f"Cannot save a model argument of type {type(node).__name__}: files hold only arrays, "
        "numbers, text, lists, tuples and dictionaries. Pass data in those, and bind any other "
        "argument to the model with functools.partial."
    )


def from_json(node: Any) -> Any:
    match node:
        case list():
            return [from_json(item) for item in node]
        case {"tuple": items}:
            return tuple(from_json(items))
        case {"namedtuple": [name, fields, items]}:
            return namedtuple(name, fields)(*from_json(items))  # type: ignore[misc]
        case {"dict": pairs}:
            return dict(from_json(pairs))
    return node
