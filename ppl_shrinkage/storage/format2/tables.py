"""Version 2's form of an encoder, upgraded."""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]

UPGRADES: dict[str, Callable[[Node], Node]] = {}
