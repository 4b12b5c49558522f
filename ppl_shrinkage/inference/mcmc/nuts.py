"""NumPyro's No-U-Turn sampler (Hoffman and Gelman, 2014)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np
import numpyro
from jax import Array
from numpyro.infer.hmc import HMCState

from ppl_shrinkage.inference.mcmc.sampler import LogDensity, Position, Sampler, check_target_accept
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.support.checks import check_count

_FIRST_STEP_SIZE = 0.01
_MOST_SATURATED = 0.1


@dataclass(frozen=True)
class NUTS(Sampler):
    """`fit_nuts` describes the settings."""

    max_tree_depth: int = 8
    target_accept: float = 0.9
    default_warmup: ClassVar[int] = 500
    default_draws: ClassVar[int] = 500

    def __post_init__(self) -> None:
        check_count("max_tree_depth", self.max_tree_depth)
        if self.max_tree_depth > 20:
            raise ValueError("A tree depth above 20 is a million steps a draw. Lower it.")
        check_target_accept(self.target_accept)

    def init(self, position: Position, log_density: LogDensity, warmup: int) -> HMCState:
        return self._kernel(log_density).init(jax.random.key(0), warmup, position)

    def step(
        self, key: Array, state: HMCState, log_density: LogDensity, warmup: int
    ) -> tuple[HMCState, Position, dict[str, Array]]:
        kernel = self._kernel(log_density)
        kernel.init(key, warmup, state.z)  # It sets the kernel up. XLA drops what it computes.
        state = kernel.sample(state._replace(rng_key=key), (), {})
        statistics = {
            "diverging": state.diverging,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
            "energy": state.energy,
        }
        return state, state.z, statistics

    def problems(self, history: Mapping[str, np.ndarray]) -> Mapping[str, tuple[float, str]]:
        diverging, depth = history["diverging"], self.max_tree_depth
        diverged = (
            f"{diverging.sum():,} of {diverging.size:,} draws diverged, so NUTS may have missed "
            "part of the posterior. Raise target_accept in fit_nuts."
        )
        share = np.mean(history["n_steps"] >= 2**depth - 1)
        saturated = (
            f"{share:.0%} of the draws hit the tree depth of {depth}, so the chains move slowly. "
            "That biases nothing. Raise max_tree_depth in fit_nuts."
        )
        return {
            "divergences": (diverging.sum(), diverged if diverging.any() else ""),
            "tree_depth": (share, saturated if share > _MOST_SATURATED else ""),
        }

    def derived_statistics(self, history: Arrays) -> Arrays:
        return {"tree_depth": np.ceil(np.log2(history["n_steps"] + 1)).astype(int)}

    def _kernel(self, log_density: LogDensity) -> numpyro.infer.NUTS:
        return numpyro.infer.NUTS(
            potential_fn=lambda position: -log_density(position),
            step_size=_FIRST_STEP_SIZE,
            target_accept_prob=self.target_accept,
            max_tree_depth=self.max_tree_depth,
        )
