"""Chains of stored draws as a source, whoever made them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.source import Arrays, Draw, Shapes, Source
from ppl_shrinkage.inference.structure import site_shapes
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, ReplayedRun, Run
from ppl_shrinkage.runtime.randomness import scattered_order


class StoredDraws(Source):
    """Its parameters are each latent site's draws, of shape (chains, draws, ...).

    It has no moments, since chains may use different hidden units for the same job.
    """

    def run(self, draw: Draw) -> Run:
        values = at_positions(draw.params, draw.position)
        return ReplayedRun(values, draw.stream).through(draw.inputs.bind(draw.model))

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        return np.resize(scattered_order(self.by_chain(params).size), draws)

    def choose(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        # The chains take turns in a random order, and each starts at a random draw.
        chains, length = self.by_chain(params).shape
        rng = np.random.default_rng(key_data)
        along = (scattered_order(length)[:, None] + rng.integers(length, size=chains)) % length
        return np.resize(rng.permutation(chains) * length + along, draws)

    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        chains, length = next(iter(params.values())).shape[:2]
        return np.arange(chains * length).reshape(chains, -1)[:, :: -(-length // (most or length))]

    def shapes(self, params: Arrays, model: Model, inputs: Inputs) -> tuple[Shapes, Shapes]:
        saved = {name: draws.shape[2:] for name, draws in params.items()}
        return saved, site_shapes(EMGuide(model), inputs).latent_sites


def at_positions(chains: Mapping[str, Any], positions: Array | np.ndarray) -> dict[str, Any]:
    return {name: draws[divmod(positions, draws.shape[1])] for name, draws in chains.items()}
