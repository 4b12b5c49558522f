"""Where chains begin, and whether a model can be sampled at all."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.sampler import Position
from ppl_shrinkage.inference.observations import has_improper_prior
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, Run
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.randomness import RandomStream

# Wider than a variational fit starts, so that chains begin apart and R-hat means something.
_START_STD = 0.3


def random_start(model: Model, key_data: Array, inputs: Inputs) -> Position:
    """Draw a point like a variational fit's first draw."""
    guide = EMGuide(model, init_std=_START_STD)
    return _position(guide.run(inputs.bind(model), None, RandomStream(key_data)))


def starts(
    model: Model, init: Posterior | None, keys: np.ndarray, inputs: Inputs
) -> list[Position]:
    """Give one starting point for each key, at random or from a draw of `init`."""
    if init is None:
        start = Compiled(partial(random_start, model))
        return [start(key_data, inputs) for key_data in keys]
    positions = init.map_draws(lambda draw: _position(draw.run()), len(keys), keys[0])
    # A linearised fit's draws suit only the linearised model, so chains start from its mean.
    params = {
        name: np.zeros_like(value) if name.endswith(".deviations") else value
        for name, value in init.stacked_params.items()
    }
    drawn = positions(inputs, params=params)
    return [{name: values[chain] for name, values in drawn.items()} for chain in range(len(keys))]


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
