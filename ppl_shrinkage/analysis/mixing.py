"""Whether chains agree, judged by what they predict: a network's weights are not identified."""

from typing import NamedTuple

import numpy as np

from ppl_shrinkage.analysis.arviz_versions import r_hat_and_effective_draws
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.outcomes import response
from ppl_shrinkage.inference.posterior import Posterior

_MOST_ROWS = 256
FEWEST_DRAWS = 4


class Mixing(NamedTuple):
    """The worst over the rows, of the predicted means and noise scales or class probabilities."""

    r_hat: float
    effective_draws: float

    @classmethod
    def of(cls, fit: Posterior, inputs: Inputs) -> "Mixing":
        outcomes, positions = fit.structure.outcomes, fit.source.by_chain(fit.stacked_params)
        responses = fit.map_draws(lambda draw: response(draw.run(), outcomes).ravel(), positions)
        return cls.of_draws(responses(inputs.at_most(_MOST_ROWS)))

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> "Mixing":
        """For shape (chains, draws, numbers)."""
        draws = np.unique(draws[..., np.ptp(draws, axis=(0, 1)) > 0].astype(float), axis=-1)
        if draws.size == 0:
            return cls(np.inf, 0.0)  # no chain ever moved
        # ArviZ gives one chain no R-hat, though its halves can disagree.
        half = draws.shape[1] // 2
        halves = np.concatenate([draws[:, :half], draws[:, -half:]])
        r_hat, effective = r_hat_and_effective_draws(draws if len(draws) > 1 else halves)
        return cls(float(r_hat.max()), float(np.nan_to_num(effective).min()))
