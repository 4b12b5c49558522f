"""Addressed random numbers: quick in the training loop, and the same in NumPy as in JAX."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from types import SimpleNamespace
from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from ppl_shrinkage.runtime.forks import check_is_not_forked
from ppl_shrinkage.support.arrays import (
    is_numpy,
)
from ppl_shrinkage.support.lazy import Array, jax, jnp, lax

Shape = tuple[int, ...]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
# Each succeeds 19 times in 20 or more.
_GAMMA_TRIES = 12
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_KEY_PARITY = np.uint32(0x1BD11BDA)
_NUMPY_OPS = SimpleNamespace(
    add=np.add,
    shift_left=np.left_shift,
    shift_right_logical=np.right_shift,
    bitwise_or=np.bitwise_or,
    bitwise_xor=np.bitwise_xor,
)


class _FromBits(Protocol):
    def __call__(self, bits: Array, /) -> Array: ...


def threefry(
    key: tuple[Array, Array], counter: tuple[Array, Array], ops: Any = lax
) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), the cipher behind JAX's default keys.

    It is unrolled here so that XLA makes it one vectorised kernel, and written in `lax`, whose
    operations trace several times faster than the operators. `ops` may hold NumPy's in their place.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    left, right = counter[0] + key[0], counter[1] + key[1]
    for injection in range(1, 6):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            left = ops.add(left, right)
            high = ops.shift_left(right, np.uint32(bits))
            low = ops.shift_right_logical(right, np.uint32(32 - bits))
            right = ops.bitwise_xor(ops.bitwise_or(high, low), left)
        left = ops.add(left, schedule[injection % 3])
        right = ops.add(right, ops.add(schedule[(injection + 1) % 3], np.uint32(injection)))
    return left, right


def scattered_order(count: int) -> np.ndarray:
    """Order the numbers below `count` so that any first few lie evenly among them."""
    return np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1))


def weighted_order(
    weights: Sequence[float], length: int, count: int, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Pick `count` positions in chains of that `length`, so that any first few follow the weights.

    A chain repeats no draw until it has given them all. `rng` shifts the turns and the draws.
    """
    phase = rng.random() if rng else 0.5
    shifts = rng.integers(length, size=len(weights)) if rng else np.zeros(len(weights), int)
    chains = np.digitize((phase + np.arange(count) * _GOLDEN_RATIO) % 1, np.cumsum(weights)[:-1])
    positions = np.empty(count, int)
    for chain, shift in enumerate(shifts):
        along = np.resize(scattered_order(length), np.sum(chains == chain))
        positions[chains == chain] = chain * length + (along + shift) % length
    return positions


def as_key_data(key: Any) -> Array:
    """Two 32-bit words from a JAX key of any generator, or from an integer seed."""
    check_is_not_forked()
    if isinstance(key, Integral):
        key = jax.random.key(int(key))
    try:
        key_data = jax.random.key_data(key)
    except TypeError as error:
        raise TypeError(f"key must be jax.random.key(seed) or an integer, not {key!r}.") from error
    if key_data.ndim != 1:
        raise ValueError(f"key must be a single key, but it holds {key_data.shape[:-1]} of them.")
    return key_data if key_data.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


@dataclass(frozen=True)
class RandomStream:
    """Numbers addressed by key, name and draw, so that no key is split in the hot loop.

    An address gives the same numbers whatever else is drawn. Saved models rely on that to
    repeat their predictions: changing how an address becomes numbers changes the file format.
    """

    key_data: Array
    draw: Array | int = 0
    name: str = ""

    def __getitem__(self, name: str) -> Self:
        """An independent stream."""
        return replace(self, name=f"{self.name}/{name}")

    def uniform(self, shape: Shape) -> Array:
        """Strictly between 0 and 1."""
        return self._generate(shape, _to_uniform).astype(float)

    def normal(self, shape: Shape) -> Array:
        return self._generate(shape, _to_normal).astype(float)

    def gamma(self, concentration: Array) -> Array:
        """Draw at rate 1 (Marsaglia and Tsang, 2000), as JAX's sampler is slow on a CPU."""
        shape, offset = (_GAMMA_TRIES, *concentration.shape), concentration + 2 / 3
        normal = self["normal"].normal(shape)
        cube = (1 + normal / jnp.sqrt(9 * offset)) ** 3
        log_chance = normal**2 / 2 + offset * (1 - cube + jnp.log(cube))
        first = jnp.argmax(jnp.log(self["accept"].uniform(shape)) < log_chance, 0, keepdims=True)
        one_higher = offset * jnp.take_along_axis(cube, first, 0)[0]
        return one_higher * self["lower"].uniform(concentration.shape) ** (1 / concentration)

    def signs(self, shape: Shape) -> Array:
        return self._generate(shape, _to_sign).astype(float)

    def key(self) -> Array:
        """An ordinary JAX key, for sampling from any other distribution."""
        return jax.random.wrap_key_data(self._generate((2,), jnp.asarray), impl="threefry2x32")

    def _generate(self, shape: Shape, convert: _FromBits) -> Array:
        from ppl_shrinkage.runtime.devices import is_on_cpu

        draw, size = jnp.asarray(self.draw, jnp.uint32), math.prod(shape)
        return _jitted_generate()(self._cipher_key, draw, size, convert, is_on_cpu()).reshape(shape)

    @property
    def _cipher_key(self) -> tuple[Array, Array]:
        return self.key_data[0], self.key_data[1] ^ np.uint32(zlib.crc32(self.name.encode()))


@dataclass(frozen=True)
class NumpyStream(RandomStream):
    """The same numbers as NumPy arrays. Only `key` needs JAX."""

    def key(self) -> Array:
        return RandomStream(self.key_data, self.draw, self.name).key()

    def _generate(self, shape: Shape, convert: _FromBits) -> Array:
        places: Any = np.arange(math.prod(shape), dtype=np.uint32)
        counter = places * 0 + np.uint32(self.draw), places
        return convert(threefry(self._cipher_key, counter, _NUMPY_OPS)[0]).reshape(shape)


def _generate_once(
    key: tuple[Array, Array], draw: Array, size: int, convert: _FromBits, on_cpu: bool
) -> Array:
    def numbers() -> Array:
        return convert(threefry(key, (draw, lax.iota(jnp.uint32, size)))[0])

    if not on_cpu:  # There a branch would wait for the host to read its condition.
        return numbers()
    # XLA thinks integer arithmetic is free and would repeat the cipher in every kernel that
    # reads these numbers, forward and backward. It cannot fuse across a branch.
    placeholder = jax.eval_shape(convert, draw)
    always = lax.optimization_barrier(jnp.asarray(True))
    return lax.cond(always, numbers, lambda: jnp.zeros(size, placeholder.dtype))


@cache
def _jitted_generate() -> Any:
    return jax.jit(_generate_once, static_argnums=(2, 3, 4))


def _to_uniform(bits: Array) -> Array:
    return ((bits >> np.uint32(9)).astype(np.float32) + 0.5) * 2.0**-23


def _to_normal(bits: Array) -> Array:
    inverse_erf = special.erfinv if is_numpy(bits) else lax.erf_inv
    return math.sqrt(2) * inverse_erf(2 * _to_uniform(bits) - 1)


def _to_sign(bits: Array) -> Array:
    return (bits >> np.uint32(31)).astype(np.float32) * 2 - 1
