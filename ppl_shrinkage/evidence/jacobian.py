"""J̃ = Λ^½ J: how the weights move the likelihood's parameters, in units of their information.

It has a row for each *observation*: one parameter of one row of data. It is held in factors, so
that a wide layer's share of it is never built whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ppl_shrinkage.support.arrays import is_numpy, namespace
from ppl_shrinkage.support.lazy import Array

_ENTRIES_AT_A_TIME = 2**23


@dataclass(frozen=True)
class Block:
    """The columns of one weight matrix W, in its flattened order: inputs[:, i] × slopes[:, j].

    The weights of one row of W must share their prior variance.

    Attributes:
        inputs: What the layer reads, of shape (observations, rows of W).
        slopes: Λ^½ times the derivative by its outputs, of shape (observations, columns of W).
    """

    inputs: Array
    slopes: Array

    @classmethod
    def of_columns(cls, columns: Array) -> Block:
        """Hold any columns of J̃ as they are. Each may have a prior variance of its own."""
        return cls(columns, namespace(columns).ones_like(columns[:, :1]))

    @property
    def width(self) -> int:
        return self.slopes.shape[1]

    @property
    def size(self) -> int:
        return self.inputs.shape[1] * self.width

    def matrix(self, observations: slice = slice(None)) -> Array:
        products = self.inputs[observations, :, None] * self.slopes[observations, None, :]
        return products.reshape(len(products), self.size)

    def standardised(self, variances: Array) -> Block:
        """Give this block of J̃ V^½."""
        return Block(self.inputs * variances[:: self.width] ** 0.5, self.slopes)

    def times(self, weights: Array) -> Array:
        return ((self.inputs @ weights.reshape(-1, self.width)) * self.slopes).sum(axis=1)

    def transposed_times(self, values: Array) -> Array:
        return (self.inputs.T @ (self.slopes * values[:, None])).ravel()

    def kernel(self, variances: Array) -> Array:
        """Give this block's term of J̃ V J̃ᵀ, which is (A diag(v) Aᵀ) ⊙ (B Bᵀ)."""
        scaled = self.standardised(variances).inputs
        if self.width == 1:
            scaled = scaled * self.slopes
            return scaled @ scaled.T
        kernel = scaled @ scaled.T
        kernel *= self.slopes @ self.slopes.T
        return kernel

    def pooled_quadratic_forms(self, middle: Array) -> Array:
        """Give the diagonal of J̃ᵀ `middle` J̃, averaged within each row of W."""
        if self.width == 1:
            columns = self.matrix()
            return (columns * (middle @ columns)).sum(axis=0)
        weighted = self.slopes @ self.slopes.T
        weighted *= middle
        sums = (self.inputs * (weighted @ self.inputs)).sum(axis=0)
        return (sums / self.width).repeat(self.width)


@dataclass(frozen=True)
class Jacobian:
    """Blocks side by side. A vector of weights follows their order."""

    blocks: Sequence[Block]

    @property
    def observations(self) -> int:
        return len(self.blocks[0].inputs)

    @property
    def weights(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def xp(self) -> Any:
        return namespace(self.blocks[0].inputs)

    def by_block(self, weights: Array) -> Iterator[tuple[Block, Array]]:
        """Pair each block with its part of a vector of weights."""
        ends = accumulate((block.size for block in self.blocks), initial=0)
        for block, (start, stop) in zip(self.blocks, pairwise(ends), strict=True):
            yield block, weights[start:stop]

    def standardised(self, variances: Array) -> Jacobian:
        """Give J̃ V^½, the Jacobian of weights whose priors are standard normal."""
        return Jacobian([block.standardised(part) for block, part in self.by_block(variances)])

    def matrix(self, observations: slice) -> Array:
        if not is_numpy(self.blocks[0].inputs):
            return self.xp.hstack([block.matrix(observations) for block in self.blocks])
        # Copying the blocks into place would take longer than computing them there.
        count = len(self.blocks[0].inputs[observations])
        dtype = np.result_type(*(a for block in self.blocks for a in (block.inputs, block.slopes)))
        transposed = np.empty((self.weights, count), dtype)
        for block, part in self.by_block(transposed):
            inputs, slopes = (a[observations].T.copy() for a in (block.inputs, block.slopes))
            np.multiply(inputs[:, None], slopes, out=part.reshape(-1, block.width, count))
        return transposed.T

    def row_chunks(self, multiple: int = 1) -> Iterator[tuple[slice, Array]]:
        """Build the matrix a few observations at a time, in a `multiple` of that many."""
        count = max(1, _ENTRIES_AT_A_TIME // (self.weights * multiple)) * multiple
        for start in range(0, self.observations, count):
            rows = slice(start, start + count)
            yield rows, self.matrix(rows)

    def column_chunks(self) -> Iterator[Array]:
        """Build the matrix a few weights at a time."""
        for block in self.blocks:
            count = max(1, _ENTRIES_AT_A_TIME // (self.observations * block.width))
            for start in range(0, block.inputs.shape[1], count):
                yield Block(block.inputs[:, start : start + count], block.slopes).matrix()

    def times(self, weights: Array) -> Array:
        """Give J̃ w, for a vector or for each column of a matrix."""
        if weights.ndim == 1:
            return sum(block.times(part) for block, part in self.by_block(weights))
        return self.xp.vstack([chunk @ weights for _, chunk in self.row_chunks()])

    def transposed_times(self, values: Array) -> Array:
        """Give J̃ᵀ r, for a vector or for each column of a matrix."""
        if values.ndim == 1:
            return self.xp.concatenate([block.transposed_times(values) for block in self.blocks])
        return self.xp.vstack([chunk.T @ values for chunk in self.column_chunks()])
