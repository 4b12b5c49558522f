"""Sharing independent members among the devices that JAX finds."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def spread_over_devices(tree: Any, members: int, axis: int | None) -> Any:
    """Cut each array along its member `axis`; with None, give every device a copy.

    It uses as many devices as divide the members evenly.
    """
    devices = jax.local_devices()
    count = max(count for count in range(1, len(devices) + 1) if members % count == 0)
    if count == 1:
        return jax.device_put(tree)
    layout = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "member")
    return jax.device_put(tree, NamedSharding(Mesh(np.array(devices[:count]), "member"), layout))
