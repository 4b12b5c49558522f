"""Columns of zeros, which let tables of different widths share compiled code."""

import math
from collections.abc import Mapping

import numpy as np

from ppl_shrinkage.model.network import Network
from ppl_shrinkage.tables.features import Features

_STEP, _ALIGNMENT, _ROWS_AT_A_TIME = 32, 64, 4096
_FIRST_LAYER = ("hidden0_weight.", "hidden0_unit.")


def padded_width(network: Network, members: int, inputs: int, reserved: int = 0) -> int:
    """A single network is left as it is, so that its bound is exactly the model's."""
    if members == 1 or not network.hidden or network.prior.fan_in:
        return inputs
    return _STEP * math.ceil(max(1, inputs, reserved) / _STEP)


def with_width(array: np.ndarray, width: int) -> np.ndarray:
    """Pad or cut the second axis."""
    missing = max(0, width - array.shape[1])
    return np.pad(array[:, :width], [(0, 0), (0, missing)] + [(0, 0)] * (array.ndim - 2))


def padded_features(x: np.ndarray, features: Features, width: int) -> np.ndarray:
    """Made a part at a time, and aligned so that JAX on a CPU needs no copy of its own."""
    size = len(x) * width * x.itemsize
    buffer = np.zeros(size + _ALIGNMENT, np.uint8)
    padded = buffer[-buffer.ctypes.data % _ALIGNMENT :][:size].view(x.dtype).reshape(len(x), width)
    for start in range(0, len(x), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        padded[rows, : len(features.sources)] = features.of(x[rows])
    return padded


def with_inputs(params: Mapping[str, np.ndarray], width: int) -> dict[str, np.ndarray]:
    """The members' parameters for this many inputs."""
    return {k: with_width(v, width) if k.startswith(_FIRST_LAYER) else v for k, v in params.items()}
