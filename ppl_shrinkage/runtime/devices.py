"""Sharing independent members among the devices that JAX finds, or among one CPU's cores."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppl_shrinkage.runtime.parallel import workers_asked_for

_USUAL_TEAM = 4


def usable_devices() -> list[Any]:
    """The one that `jax.default_device` names, or else all of this process's."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def is_on_cpu() -> bool:
    return usable_devices()[0].platform == "cpu"


def team_count(members: int) -> int:
    """Into how many equal teams, each a job of its own, to cut the members.

    XLA keeps one small computation on about one core. Smaller teams cost more for each member and
    round differently, so they are made only for workers that the user has asked for.
    """
    if not is_on_cpu() or len(usable_devices()) > 1:
        return 1
    most = max(members // _USUAL_TEAM, workers_asked_for() or 1)
    return max(count for count in range(1, min(most, members) + 1) if members % count == 0)


def chain_teams(chains: int) -> list[np.ndarray]:
    """The chains that run as one batch: all of an accelerator's, but on a CPU each alone."""
    teams = chains if is_on_cpu() else min(chains, len(usable_devices()))
    return np.array_split(np.arange(chains), teams)


def spread_over_devices(tree: Any, members: int, whole: bool = False) -> Any:
    """Cut each array along its first axis, the members', or give every device the `whole`.

    It uses as many devices as divide the members evenly.
    """
    devices = usable_devices()
    count = max(count for count in range(1, len(devices) + 1) if members % count == 0)
    if count == 1:
        return jax.device_put(tree)
    layout = PartitionSpec() if whole else PartitionSpec("member")
    return jax.device_put(tree, NamedSharding(Mesh(np.array(devices[:count]), "member"), layout))
