"""This package's objects, to and from JSON values with arrays among them."""

import dataclasses
import warnings
from collections import namedtuple
from enum import Enum
from functools import cache
from numbers import Real
from types import UnionType
from typing import Any, Self, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

_CLASSES: dict[str, Any] = {}
_field_types: Any = cache(get_type_hints)


class Saved:
    """Base class of the dataclasses and enums that a model file can hold.

    Their names and fields are part of the file format. A subclass from outside this package is
    a user's code, and so cannot be saved.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("ppl_shrinkage."):
            _CLASSES[cls.__name__] = cls

    def __saved_state__(self: Any) -> dict[str, Any]:
        if isinstance(self, Enum):
            return {"value": self.value}
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def __from_saved_state__(cls, state: dict[str, Any]) -> Self:
        # Whoever chose these settings has had any warning about them.
        with warnings.catch_warnings(action="ignore"):
            built = cls(**state)
        for name, wanted in _field_types(cls).items():
            if name in state and not _has_type(getattr(built, name), wanted):
                raise TypeError(f"the {name} of a {cls.__name__} is {state[name]!r:.40}")
        return built


def encode(value: Any) -> Any:
    """Each container but a list is tagged with its type, which JSON alone would lose."""
    match value:
        case Saved() if _CLASSES.get(type(value).__name__) is type(value):
            state = value.__saved_state__()
            return {"type": type(value).__name__, **{k: encode(v) for k, v in state.items()}}
        case type() if value in _CLASSES.values():
            return {"class": value.__name__}
        case None | bool() | int() | float() | str() | np.generic():
            return value
        case list():
            return [encode(item) for item in value]
        case tuple(_fields=fields):  # type: ignore[misc]
            return {"namedtuple": [type(value).__name__, fields, encode(list(value))]}
        case tuple() | range():
            return {"tuple": encode(list(value))}
        case dict():
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        case pd.Interval(left=Real()):
            return {"interval": [value.left, value.right, value.closed]}
        case object(__array__=_):  # type: ignore[misc]
            array = np.asarray(value)
            return {"objects": encode(array.tolist())} if array.dtype == object else array
    raise TypeError(
        f"Cannot save {value!r}: a model file holds no code, but only arrays, numbers, text, their "
        "containers, and this package's own priors, likelihoods and named activations. Turn labels "
        "into text, bind a model's other arguments with functools.partial, or use pickle."
    )


def decode(node: Any) -> Any:
    match node:
        case list():
            return [decode(item) for item in node]
        case {"type": name, **state}:
            return _CLASSES[name].__from_saved_state__({k: decode(v) for k, v in state.items()})
        case {"class": name}:
            return _CLASSES[name]
        case {"namedtuple": [name, fields, items]}:
            return namedtuple(name, fields)(*decode(items))  # type: ignore[misc]
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"interval": parts}:
            return pd.Interval(*parts)
        case {"objects": items}:
            return np.array(decode(items), object)
    return node


def description(value: Any) -> str | None:
    """All that fixes how `value` behaves. None if it holds a user's code, which nothing does."""
    try:
        return repr(encode(value))
    except TypeError:
        return None


def is_ours(value: Any) -> bool:
    """Whether it is one of this package's objects, with no user's code inside."""
    return isinstance(value, Saved) and description(value) is not None


def _has_type(value: Any, wanted: Any) -> bool:
    kind, parts = get_origin(wanted) or wanted, get_args(wanted)
    if kind in (Union, UnionType):
        return any(_has_type(value, part) for part in parts)
    if kind is Any or not isinstance(value, Real if kind is float else kind):
        return kind is Any
    if isinstance(value, list | tuple | dict) and parts and kind is not tuple:
        items = value.values() if isinstance(value, dict) else value
        return all(_has_type(item, parts[-1]) for item in items)
    return True
