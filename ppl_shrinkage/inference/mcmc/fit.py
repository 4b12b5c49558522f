"""Sample a NumPyro model's exact posterior."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.chains import Chains
from ppl_shrinkage.inference.mcmc.gibbs_hmc import GibbsHMC
from ppl_shrinkage.inference.mcmc.modes import chain_weights
from ppl_shrinkage.inference.mcmc.nuts import NUTS
from ppl_shrinkage.inference.mcmc.sampler import Sampler
from ppl_shrinkage.inference.mcmc.starts import starts
from ppl_shrinkage.inference.mcmc.stored import StoredChains
from ppl_shrinkage.inference.posterior import Posterior, check_init, inputs_of_a_fit
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Key
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.checks import check_count, check_instance

_CHAINS = 4


def fit_mcmc(
    model: Model,
    *data: Any,
    key: Key,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int | None = None,
    init: Posterior | None = None,
    sampler: Sampler | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Sample the exact posterior of `model(*data, **model_kwargs)`, scales included.

        print(diagnose(fit_mcmc(Network(hidden=(10,), activation="tanh"), x, y, key=0)))

    The chains start apart, from small random weights, since a draw from a heavy-tailed prior can be
    far out. They run in parallel, over the cores or the devices. If they end up in different
    modes, predictions weight them by leave-one-out stacking, and `diagnose` says so.

    Args:
        model: A NumPyro model with proper priors and continuous latent sites.
        *data: As for `fit_svi`.
        key: A JAX key, or an integer seed.
        chains: The number of chains; by default 4.
        warmup: Draws a chain that tune the sampler, and are dropped; by default 250.
        draws: Draws a chain after those; by default 1,000.
        thin: Keep one draw in this many. By default all, or as many as fit in 256 MB.
        init: A fit of the same model. If `fit_mcmc` made it on these rows, its chains go on where
            they stopped, and the result holds the old draws and then the new. Otherwise, or given
            a `warmup`, another sampler or another number of chains, new chains start from its
            draws, or from the mean of a fit by `fit_laplace`. Those may all share one mode, which
            R-hat cannot see.
        sampler: By default `GibbsHMC()`. Subclass `Sampler` for your own.
        model_kwargs: Keyword arguments that the model gets whole.
        progress: Whether to show a bar on standard error; by default, only on a terminal.

    Notes:
        Only chains of at least 100 draws are judged for stacking. Their weights also hold in an
        estimator and in a saved file. Rows are left out by importance sampling, which flatters a
        chain that overfits. A row on which that is unreliable counts for all chains alike, so the
        weights are nearly equal if `pareto_k` fails on most rows. A model is never stacked if it is
        tempered, has a latent value for each row, or runs on only one number of rows. Nor are draws
        from `Posterior.from_draws`.

        A model is refused if it has a `numpyro.param`, draws a site under `handlers.block`, or puts
        a layer's sites under any handler but `scope` and `scale`.
    """
    began = time.perf_counter()
    check_init(init, model)
    inputs, frames = inputs_of_a_fit(model, data, model_kwargs, init)
    earlier = init if warmup is None and _can_go_on(init, inputs, chains, sampler) else None
    if earlier is not None:
        sampler, chains, warmup = _sampler_of(earlier), len(earlier.record.history["lp"]), 0
    sampler = GibbsHMC() if sampler is None else sampler
    chains = _CHAINS if chains is None else chains
    check_instance("sampler", sampler, Sampler, "GibbsHMC(), or an object of a subclass of Sampler")
    warmup = sampler.default_warmup if warmup is None else warmup
    check_count("warmup", warmup, minimum=int(earlier is None))
    check_count("chains", chains)
    loop = Chains(model, sampler, warmup, sampler.default_draws if draws is None else draws, thin)
    structure = ModelStructure.of(model, inputs)

    # Going on with the same key must not repeat the same random numbers.
    done = [] if earlier is None else [earlier.record.history["lp"].size]
    rng = np.random.default_rng([*np.asarray(as_key_data(key)), *done])
    start_keys, keys = rng.integers(2**32, size=(2, chains, 2), dtype=np.uint32)
    states = earlier.record.chain_states if earlier else None
    made, states = loop.run(keys, starts(model, init, start_keys, inputs), inputs, progress, states)
    if earlier is not None:
        old = earlier.stacked_params, earlier.record.history
        made = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), old, made)
    record = Record(made[1], 0.0, inputs.row_count, chain_states=states)
    source = StoredChains(sampler.name, sampler)
    weights = chain_weights(Posterior(model, source, made[0], inputs, record, structure))
    source, record = replace(source, chain_weights=weights), record.completed(began, frames)
    return Posterior(model, source, made[0], inputs, record, structure)


def fit_nuts(
    model: Model,
    *data: Any,
    key: Key,
    chains: int = _CHAINS,
    warmup: int = NUTS.default_warmup,
    draws: int = NUTS.default_draws,
    max_tree_depth: int = NUTS.max_tree_depth,
    target_accept: float = NUTS.target_accept,
    init: Posterior | None = None,
    batch_size: None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Sample every latent site of `model(*data, **model_kwargs)`, scales included, with NUTS.

    It is the plain reference. On a network, `fit_mcmc` is far more efficient.

    Args:
        model: A NumPyro model with proper priors and continuous latent sites.
        *data: As for `fit_svi`.
        key: A JAX key, or an integer seed.
        chains: The number of chains.
        warmup: Draws a chain that adapt the step size and a diagonal mass matrix, and are dropped.
        draws: Draws a chain that are kept.
        max_tree_depth: A draw takes at most 2 ** this gradients. Networks usually take them all,
            so each further level doubles the time.
        target_accept: Higher gives smaller steps, and fewer divergences.
        init: A fit of the same model. Each chain starts from one of its draws. That shortens the
            warm-up, but the chains then share one mode, which R-hat cannot see.
        batch_size: Refused unless None, since NUTS needs every row.
        model_kwargs: Keyword arguments that the model gets whole.
        progress: Whether to show a bar on standard error; by default, only on a terminal.
    """
    if batch_size is not None:
        raise ValueError(
            "NUTS needs every row at every step, so it takes no batch_size. "
            "Leave it out, or fit minibatches by variational EM."
        )
    return fit_mcmc(
        model,
        *data,
        key=key,
        sampler=NUTS(max_tree_depth, target_accept),
        chains=chains,
        warmup=warmup,
        draws=draws,
        thin=1,
        init=init,
        model_kwargs=model_kwargs,
        progress=progress,
    )


def _sampler_of(fit: Posterior) -> Sampler | None:
    return fit.source.sampler if isinstance(fit.source, StoredChains) else None


def _can_go_on(
    init: Posterior | None, inputs: Inputs, chains: int | None, sampler: Sampler | None
) -> bool:
    if init is None or not init.record.chain_states:
        return False
    earlier = _sampler_of(init)
    return (
        (isinstance(earlier, GibbsHMC) if sampler is None else sampler == earlier)
        and chains in (None, len(init.record.history["lp"]))
        and init.was_fitted_on(inputs)
    )
