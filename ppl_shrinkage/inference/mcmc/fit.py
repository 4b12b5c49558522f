"""Sample a NumPyro model's exact posterior."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.chains import Chains
from ppl_shrinkage.inference.mcmc.nuts import NUTS
from ppl_shrinkage.inference.mcmc.sampler import Position, Sampler
from ppl_shrinkage.inference.mcmc.stored import StoredChains
from ppl_shrinkage.inference.new_data import frame_columns
from ppl_shrinkage.inference.observations import has_improper_prior
from ppl_shrinkage.inference.posterior import Posterior, check_init
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, Run
from ppl_shrinkage.support.checks import check_count, check_instance
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.randomness import RandomStream, as_key_data

# Wider than a variational fit starts, so that chains begin apart and R-hat means something.
_START_STD = 0.3
CHAINS, WARMUP, DRAWS = 4, 500, 500


def fit_nuts(
    model: Model,
    *data: Any,
    key: Any,
    chains: int = CHAINS,
    warmup: int = WARMUP,
    draws: int = DRAWS,
    max_tree_depth: int = NUTS.max_tree_depth,
    target_accept: float = NUTS.target_accept,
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
        init=init,
        model_kwargs=model_kwargs,
        progress=progress,
    )


def fit_mcmc(
    model: Model,
    *data: Any,
    key: Any,
    sampler: Sampler,
    chains: int = CHAINS,
    warmup: int = WARMUP,
    draws: int = DRAWS,
    init: Posterior | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Sample every latent site of `model(*data, **model_kwargs)` with your own `Sampler`.

    The other arguments are those of `fit_nuts`.
    """
    began = time.perf_counter()
    check_instance("sampler", sampler, Sampler, "an object of a subclass of Sampler")
    check_count("chains", chains)
    loop, inputs = Chains(model, sampler, warmup, draws), Inputs.of(data, model_kwargs)
    structure = ModelStructure.of(EMGuide(model), inputs)
    rng = np.random.default_rng(np.asarray(as_key_data(key)))
    start_keys, keys = rng.integers(2**32, size=(2, chains, 2), dtype=np.uint32)
    if init is None:
        start = random_start(model)
        starts = [start(own, inputs) for own in start_keys]
    else:
        check_init(init, model)
        positions = init.map_draws(lambda draw: _position(draw.run()), chains, start_keys[0])
        drawn = positions(inputs, params=init.stacked_params)
        starts = [
            {name: values[chain] for name, values in drawn.items()} for chain in range(chains)
        ]
    samples, history = loop.run(keys, starts, inputs, progress)
    record = Record.of(history, began, inputs, frame_columns(data, model_kwargs))
    source = StoredChains(type(sampler).__name__, sampler)
    return Posterior(model, source, samples, inputs, record, structure)


def random_start(model: Model) -> Callable[[np.ndarray, Inputs], Position]:
    """A function from key data and inputs to a point like a variational fit's first draw."""
    guide = EMGuide(model, init_std=_START_STD)

    def start(key_data: Array, inputs: Inputs) -> Position:
        return _position(guide.run(inputs.bind(model), None, RandomStream(key_data)))

    return Compiled(start)


def _position(run: Run) -> Position:
    _check_can_be_sampled(run)
    sites = {name: run.sites[name] for name in run.latent_sites}
    points = {name: biject_to(s["fn"].support).inv(s["value"]) for name, s in sites.items()}
    return jax.tree.map(lambda value: jnp.asarray(value, float), points)


def _check_can_be_sampled(run: Run) -> None:
    if run.draws_unseen:
        raise ValueError(
            "The model draws random numbers that no sampler can see, under handlers.block or from "
            "numpyro.prng_key. Make them ordinary sample sites."
        )
    for name, site in run.sites.items():
        if site["type"] == "param":
            raise ValueError(
                f"A sampler would leave the numpyro.param {name!r} at its first value. "
                "Give it a prior with numpyro.sample, or make it a constant."
            )
        if name not in run.latent_sites:
            continue
        if has_improper_prior(site):
            raise ValueError(
                f"The prior of {name!r} is improper, so there is no posterior to sample. Use ARD, "
                "ADD or ARDADD with HalfCauchy or InverseGamma, or fit by variational EM."
            )
        if site["fn"].support.is_discrete:
            raise ValueError(
                f"The noise {name!r} is discrete, and only continuous sites are sampled. "
                "Use a continuous noise such as GaussianNoise, or fit by variational EM."
            )
    if not run.latent_sites:
        raise ValueError("The model has no latent site, so there is nothing to sample.")
