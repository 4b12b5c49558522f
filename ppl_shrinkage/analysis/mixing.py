"""Whether chains agree, judged by what they predict: a network's weights are not identified."""

from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy import special, stats

from ppl_shrinkage.analysis.effects import response
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior

_MOST_ROWS = 256
FEWEST_DRAWS = 4


class Mixing(NamedTuple):
    """The worst over the rows, of the predicted means and noise scales or class probabilities."""

    r_hat: float
    effective_draws: float

    @classmethod
    def of(cls, fit: Posterior, inputs: Inputs) -> "Mixing":
        inputs, outcomes = (
            inputs.at_most(_MOST_ROWS, np.random.default_rng(0)),
            fit._survey.outcomes,
        )
        draws = fit._by_chain(lambda run: response(run, outcomes), inputs)
        return cls.of_draws(draws.reshape(*draws.shape[:2], -1))

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> "Mixing":
        """Split and rank-normalised (Vehtari et al., 2021), for shape (chains, draws, numbers)."""
        draws = np.unique(draws[..., np.ptp(draws, axis=(0, 1)) > 0].astype(float), axis=-1)
        if draws.size == 0:
            return cls(np.inf, 0.0)  # no chain ever moved
        bulk = _normal_scores(draws)
        tails = _normal_scores(np.abs(draws - np.median(draws, axis=(0, 1))))
        half = draws.shape[1] // 2
        with np.errstate(all="ignore"):
            r_hat = np.fmax(split_gelman_rubin(bulk), split_gelman_rubin(tails))
            effective = effective_sample_size(np.concatenate([bulk[:, :half], bulk[:, -half:]]))
        return cls(float(r_hat.max()), float(np.abs(np.nan_to_num(effective)).min()))


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    ranks = stats.rankdata(np.concatenate(draws), axis=0)
    return special.ndtri((ranks - 0.375) / (len(ranks) + 0.25)).reshape(draws.shape)
