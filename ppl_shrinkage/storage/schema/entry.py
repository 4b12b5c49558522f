"""How one kind of object is written."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """A class is named and not imported, so that reading a file loads only what the file holds."""

    #: "module:Class", within this package.
    location: str
    #: From each field's name in a file to the attribute that holds it.
    fields: Mapping[str, str]
    #: The class method that takes those attributes, if the constructor does not.
    constructor: str | None = None

    @property
    def cls(self) -> Any:
        module, name = self.location.split(":")
        return getattr(import_module(f"ppl_shrinkage.{module}"), name)


def entry(location: str, *fields: str, constructor: str | None = None, **renamed: str) -> Entry:
    """After renaming an attribute, write `name_in_files="new_name"`: the format stays."""
    return Entry(location, {**{name: name for name in fields}, **renamed}, constructor)
