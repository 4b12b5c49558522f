"""Sharing independent members among the devices that JAX finds, or among one CPU's cores."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_SMALLEST_TEAM = 4


def usable_devices() -> list[Any]:
    """The one that `jax.default_device` names, or else all of this process's."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def is_on_cpu() -> bool:
    return usable_devices()[0].platform == "cpu"


def team_count(members: int) -> int:
    """Into how many equal teams, each with a thread of its own, to cut the members.

    XLA keeps one small computation on about one core. Smaller teams would cost more for each
    member. Their size ignores the number of cores, so that results do too.
    """
    if not is_on_cpu() or len(usable_devices()) > 1:
        return 1
    sizes = range(_SMALLEST_TEAM, members)
    return next((members // size for size in sizes if members % size == 0), 1)


def chain_teams(chains: int) -> list[np.ndarray]:
    """The chains that run as one batch: all of an accelerator's, but on a CPU each alone."""
    teams = chains if is_on_cpu() else min(chains, len(usable_devices()))
    return np.array_split(np.arange(chains), teams)


def spread_over_devices(tree: Any, members: int, axis: int | None) -> Any:
    """Cut each array along its member `axis`; with None, give every device a copy.

    It uses as many devices as divide the members evenly.
    """
    devices = usable_devices()
    count = max(count for count in range(1, len(devices) + 1) if members % count == 0)
    if count == 1:
        return jax.device_put(tree)
    layout = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "member")
    return jax.device_put(tree, NamedSharding(Mesh(np.array(devices[:count]), "member"), layout))
