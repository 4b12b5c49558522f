"""The content of a version 2 file, as version 3 would have written it."""

from typing import Any

from ppl_shrinkage.storage.format2 import estimators, fits, tables

#: By the tag of each object that has changed. It gets a node whose fields are upgraded already.
_UPGRADES = fits.UPGRADES | tables.UPGRADES | estimators.UPGRADES


def upgrade(kind: str, old: Any) -> Any:
    if kind == "posterior":
        return _upgraded(old)
    settings, fit = _upgraded(old)
    return {"settings": settings, "fit": fit}


def _upgraded(node: Any) -> Any:
    if isinstance(node, list):
        return [_upgraded(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {name: _upgraded(value) for name, value in node.items()}
    return _UPGRADES[node["type"]](node) if node.get("type") in _UPGRADES else node
