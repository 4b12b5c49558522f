"""Between the `Posterior` that training gives, and the arrays that an estimator keeps of it."""

from dataclasses import replace

import numpy as np

from ppl_shrinkage.estimators.table_fit import TableFit
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace.linearised import LinearisedMembers
from ppl_shrinkage.inference.mcmc.gibbs_hmc import GibbsHMC
from ppl_shrinkage.inference.mcmc.nuts import NUTS
from ppl_shrinkage.inference.mcmc.sampler import Sampler
from ppl_shrinkage.inference.mcmc.stored import StoredChains
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Source
from ppl_shrinkage.inference.svi.members import ResampledMembers, VariationalMembers
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.predict.linearised import MARGINALS, LinearisedNetwork
from ppl_shrinkage.predict.network import FittedNetwork
from ppl_shrinkage.predict.weights import FactorWeights, ResampledWeights, SampledWeights, Weights

#: By the value of an estimator's `inference`.
SAMPLERS: dict[str, Sampler] = {"mcmc": GibbsHMC(), "nuts": NUTS()}
_LINEARISED = LinearisedMembers([TARGET], ends_in_links=True, links={})


def fitted_network(
    posterior: Posterior, key_data: np.ndarray, draws_per_member: int, propagates: bool = False
) -> FittedNetwork:
    """Return the arrays of a fit of a `Network`. It reads only the columns that the fit does."""
    network, inputs = posterior.model, posterior.inputs.rows[0].shape[1]
    if network.columns is not None:
        network, inputs = replace(network, columns=None), len(network.columns)
    kind = LinearisedNetwork if posterior.is_linearised else FittedNetwork
    return kind(network, _weights(posterior), inputs, key_data, draws_per_member, propagates)


def posterior_of(fit: TableFit) -> Posterior:
    """Rebuild the `Posterior`, on the fit's rows or else on one blank row."""
    network, rows = fit.model.network, fit.rows
    blank = (
        np.zeros((1, network.inputs), np.float32),
        np.zeros((1, network.network.targets), np.float32),
    )
    inputs = Inputs(blank if rows is None else (rows.x, rows.y))
    names = fit.model.encoder.feature_names
    record = replace(fit.record, column_names=names, has_rows=rows is not None)
    source = _LINEARISED if isinstance(network, LinearisedNetwork) else _source(network.weights)
    return Posterior(network.network, source, network.weights.params, inputs, record)


def _weights(posterior: Posterior) -> Weights:
    match posterior.source:
        case ResampledMembers(family, group_size, addresses):
            return ResampledWeights(posterior.stacked_params, family, group_size, addresses)
        case VariationalMembers(family):
            return FactorWeights(posterior.stacked_params, family)
        case LinearisedMembers():
            return FactorWeights(posterior.stacked_params, MARGINALS)
        case StoredChains(sampler_name, _, chain_weights):
            return SampledWeights(posterior.stacked_params, sampler_name, chain_weights)
    raise TypeError(f"An estimator cannot hold the draws of a {type(posterior.source).__name__}.")


def _source(weights: Weights) -> Source:
    match weights:
        case ResampledWeights(_, family, group_size, addresses):
            return ResampledMembers(family, group_size, addresses)
        case FactorWeights(_, family):
            return VariationalMembers(family)
        case SampledWeights(_, sampler_name, chain_weights):
            return StoredChains(sampler_name, SAMPLERS[sampler_name.lower()], chain_weights)
    raise TypeError(f"No Posterior draws from a {type(weights).__name__}.")
