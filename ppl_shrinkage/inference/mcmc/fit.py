"""Sample a NumPyro model's exact posterior."""

import time
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to

from ppl_shrinkage.inference.inputs import Inputs, column_names
from ppl_shrinkage.inference.mcmc.chains import Chains, Sampler
from ppl_shrinkage.inference.mcmc.stored import Replay
from ppl_shrinkage.inference.observations import has_improper_prior
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.structure import Survey
from ppl_shrinkage.inference.svi.factors import Params
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, Run, Source
from ppl_shrinkage.support.checks import check_instance
from ppl_shrinkage.support.randomness import RandomStream, as_key_data

# Wider than a variational fit starts, so that chains begin apart and R-hat means something.
_START_STD = 0.3


def fit_nuts(
    model: Model,
    *data: Any,
    key: Any,
    chains: int = Sampler.chains,
    warmup: int = Sampler.warmup,
    draws: int = Sampler.draws,
    max_tree_depth: int = Sampler.max_tree_depth,
    target_accept: float = Sampler.target_accept,
    init: Posterior | None = None,
    batch_size: None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Sample every latent site of `model(*data, **model_kwargs)`, scales included, with NUTS.

    The chains run in parallel, over the cores or the devices. Check the result with `diagnose`.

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
    began = time.perf_counter()
    if batch_size is not None:
        raise ValueError(
            "NUTS needs every row at every step, so it takes no batch_size. "
            "Leave it out, or fit minibatches by variational EM."
        )
    sampler = Sampler(chains, warmup, draws, max_tree_depth, target_accept)
    inputs = Inputs.of(data, model_kwargs)
    survey = Survey.of(EMGuide(model), inputs)
    if init is not None:
        check_instance("init", init, Posterior, "a Posterior from fit_svi")
        if init.model != model:
            raise ValueError("init was fitted to another model. Pass fit_svi(model, ...).")
    source, start_params = (None, None) if init is None else (init._source, init._params)
    key_data = np.asarray(as_key_data(key))
    samples, statistics = chains_for(model, sampler, source).run(
        key_data, inputs, start_params, progress
    )
    seconds = time.perf_counter() - began
    record = Record(statistics, seconds, inputs.row_count, max_tree_depth, None, column_names(data))
    return Posterior(Replay(model), samples, inputs, record, survey)


def chains_for(model: Model, sampler: Sampler, source: Source | None = None) -> Chains:
    """Each starts from a draw of `source`, or else as a variational fit would."""
    source = source or EMGuide(model, init_std=_START_STD)

    def start(key_data: Array, inputs: Inputs, params: Any) -> Params:
        run = source.run(inputs.bind(model), params, RandomStream(key_data, key_data[0] >> 16))
        _check_can_be_sampled(run)
        sites = {name: run.sites[name] for name in run.latent_sites}
        points = {k: biject_to(s["fn"].support).inv(s["value"]) for k, s in sites.items()}
        return jax.tree.map(lambda value: jnp.asarray(value, float), points)

    return Chains(model, sampler, start)


def _check_can_be_sampled(run: Run) -> None:
    for name, site in run.sites.items():
        if site["type"] == "param":
            raise ValueError(
                f"NUTS would leave the numpyro.param {name!r} at its first value. "
                "Give it a prior with numpyro.sample, or make it a constant."
            )
        if name not in run.latent_sites:
            continue
        if has_improper_prior(site):
            raise ValueError(
                f"The prior of {name!r} is improper, so NUTS has no posterior to sample. Use ARD, "
                "ADD or ARDADD with HalfCauchy or InverseGamma, or fit by variational EM."
            )
        if site["fn"].support.is_discrete:
            raise ValueError(
                f"The noise {name!r} is discrete, and NUTS follows gradients. "
                "Use a continuous noise such as GaussianNoise, or fit by variational EM."
            )
    if not run.latent_sites:
        raise ValueError("The model has no latent site, so there is nothing to sample.")
