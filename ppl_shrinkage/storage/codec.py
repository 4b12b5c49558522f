"""The objects of the schema, to and from JSON values with arrays among them."""

import warnings
from collections import namedtuple
from functools import cache
from numbers import Real
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from ppl_shrinkage.storage.schema import SCHEMA

_TAGS = {f"ppl_shrinkage.{entry.location}": tag for tag, entry in SCHEMA.items()}
_field_types: Any = cache(get_type_hints)


def encode(value: Any) -> Any:
    """Each container but a list is tagged with its type, which JSON alone would lose."""
    match value:
        case _ if tag := _tag_of(type(value)):
            fields = SCHEMA[tag].fields.items()
            return {"type": tag, **{name: encode(getattr(value, held)) for name, held in fields}}
        case type() if tag := _tag_of(value):
            return {"class": tag}
        case None | bool() | int() | float() | str() | np.generic():
            return value
        case list():
            return [encode(item) for item in value]
        case tuple(_fields=names):  # type: ignore[misc]
            return {"namedtuple": [type(value).__name__, names, encode(list(value))]}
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
        case {"type": tag}:
            return _build(tag, {name: field for name, field in node.items() if name != "type"})
        case {"class": tag}:
            return SCHEMA[tag].cls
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
    return _tag_of(type(value)) is not None and description(value) is not None


def _tag_of(cls: type) -> str | None:
    """A user's subclass has none: it is code, which a file cannot hold."""
    return _TAGS.get(f"{cls.__module__}:{cls.__qualname__}")


def _build(tag: str, fields: dict[str, Any]) -> Any:
    """An object, checked against its class's annotations. An absent field takes its default."""
    entry = SCHEMA[tag]
    cls, attributes = entry.cls, {entry.fields[name]: decode(v) for name, v in fields.items()}
    # Whoever chose these settings has had any warning about them.
    with warnings.catch_warnings(action="ignore"):
        built = (getattr(cls, entry.constructor) if entry.constructor else cls)(**attributes)
    for name, wanted in _field_types(cls).items():
        if name in attributes and not _has_type(getattr(built, name), wanted):
            raise TypeError(f"the {name} of a {tag} is {attributes[name]!r:.40}")
    return built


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
