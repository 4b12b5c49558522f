"""How well a sampler's chains agree on the test rows."""

import numpy as np

from ppl_shrinkage.analysis.arviz_versions import r_hat_and_effective_draws
from ppl_shrinkage.analysis.checks import Mixing
from ppl_shrinkage.benchmark.harness.splits import Scores
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.model.likelihoods.numbers import MEAN


def mixing_scores(fit: Posterior, test: Inputs, site: str = MEAN) -> Scores:
    """The worst over all that the fit predicts, and quantiles over the rows' values of `site`."""
    worst, positions = Mixing.of(fit, test), fit.source.by_chain(fit.stacked_params)
    means = fit.map_draws(lambda draw: draw.run().sites[site]["value"], positions)(test)
    r_hat, effective = r_hat_and_effective_draws(means.astype(float))
    return {
        "divergences": float(fit.history["diverging"].sum()),
        "r_hat": worst.r_hat,
        "effective_draws_per_second": worst.effective_draws / fit.record.seconds,
        "median_r_hat": float(np.median(r_hat)),
        "r_hat_95": float(np.quantile(r_hat, 0.95)),
        "median_effective_draws_per_second": float(np.median(effective)) / fit.record.seconds,
    }
