"""The samplers on the network of the published Hamiltonian Monte Carlo results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.harness.methods import Budget, Method
from ppl_shrinkage.benchmark.harness.mixing import mixing_scores
from ppl_shrinkage.benchmark.harness.splits import Scores, Split
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.sampler import chain_lengths
from ppl_shrinkage.storage.codec import encode

_NETWORK = ps.Network(hidden=(50,))
_DRAWS = 2000


@dataclass(frozen=True)
class SampledNetwork(Method):
    sampler: ps.Sampler

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        lengths = chain_lengths(self.sampler, budget.steps)
        return {"network": encode(_NETWORK), "sampler": encode(self.sampler), **lengths}

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        x, y, test = split.standardised()
        lengths: Any = chain_lengths(self.sampler, budget.steps)
        fit = ps.fit_mcmc(
            _NETWORK, x, y, key=split.seed, sampler=self.sampler, progress=False, **lengths
        )
        draws = fit.predict(test, key=0, draws=_DRAWS)
        scores = split.score(draws["mean"], draws["noise_scale"])
        return [scores | mixing_scores(fit, Inputs.of((test,)))]
