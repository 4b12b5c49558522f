"""What `fit_laplace` does not take, each with its cause and its remedy."""

import math
from collections.abc import Mapping

import numpy as np
import numpyro.distributions as dist

from ppl_shrinkage.inference.laplace.fisher import KNOWN
from ppl_shrinkage.inference.laplace.observed import Observed
from ppl_shrinkage.inference.laplace.point_run import PointRun
from ppl_shrinkage.inference.observations import Site, base_distribution, is_factor, observed_sites
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.model.layers.layer import TAG, Layer
from ppl_shrinkage.model.priors.per_weight import PerWeight

#: The most rows of the one square matrix that is factorised.
MOST_SIDE = 8000
MOST_WEIGHTS = 200_000
#: The most numbers in the Jacobian's factors.
MOST_DERIVATIVES = 100_000_000
_SMALLER = "Use fewer rows or a narrower model, or use fit_svi, which takes minibatches."


def check_layers(layers: Mapping[str, Layer], rows: int) -> None:
    for name, layer in layers.items():
        prior = layer.prior
        if prior.drawn_noise() or isinstance(prior, PerWeight) or not prior.is_gaussian:
            raise ValueError(
                f"Layer {name!r} has the prior {type(prior).__name__}, but fit_laplace needs "
                "Gaussian weights in groups. Use ARD, ADD, ARDADD, Horseshoe or FixedScale, or "
                "use fit_svi."
            )
        if prior.has_sampled_hyperparameters:
            raise ValueError(
                f"The prior of layer {name!r} has a hyperparameter that is sampled, or is a JAX "
                "array. fit_laplace needs it fixed: with point scales, the evidence can grow "
                "without limit as it goes to 0. Give it a Python number, or use fit_svi or "
                "fit_mcmc."
            )
        if not prior.allows_point_scales:
            raise ValueError(
                f"Layer {name!r} has the prior {type(prior).__name__}, whose hyperprior is joint "
                "over its units. fit_laplace holds scales at a point, where such a density can "
                "grow without limit as they go to 0 together. Use fit_svi or fit_mcmc."
            )
    # This is known before anything is computed. The survey checks the exact sizes.
    shapes = [layer.shape(part) for layer in layers.values() for part in layer.parts]
    check_size(sum(map(math.prod, shapes)), rows)


def check_no_per_row_sites(structure: ModelStructure) -> None:
    if sites := structure.per_row_sites:
        raise ValueError(
            f"The latent site {sites[0]!r} has a value for each row, which one Gaussian at the "
            "mode describes badly. Integrate it out, or use fit_svi or fit_mcmc."
        )


def check_sites(run: PointRun, rows: int) -> None:
    known = Observed.among(run.sites)
    for name, site in observed_sites(run.sites).items():
        if site.get("_control_flow_done"):
            raise ValueError(
                f"The site {name!r} is observed inside a scan or a cond, where fit_laplace cannot "
                "linearise it. Return its parameters from there and observe it afterwards."
            )
        has_rows = (*np.shape(site["value"]), 0)[0] == rows or site["fn"].shape()[:1] == (rows,)
        if name not in known and (has_rows or not known):
            raise unknown_information_error(name, _kind_of(site))
    for name, site in run.sites.items():
        if site["type"] == "param":
            raise ValueError(
                f"{name!r} is a numpyro.param, which has no prior for fit_laplace to charge "
                "against. Declare it with numpyro.sample, or use fit_svi."
            )
        if site["type"] == "sample" and TAG in site["infer"] and site["scale"] is not None:
            raise ValueError(
                f"A scale handler reaches {name!r}, whose layer must keep its own prior. Put the "
                "handler around the observed sites only."
            )
    for name in run.user_sites:
        if isinstance(
            base_distribution(run.sites[name]["fn"]), dist.Laplace | dist.AsymmetricLaplace
        ):
            raise ValueError(
                f"The prior of {name!r} has a kink and no curvature, so no Gaussian describes it. "
                "For sparsity, use weights with the prior ARD or Horseshoe; or use fit_mcmc."
            )
    if run.draws_unseen:
        raise ValueError(
            "The model takes random numbers from numpyro.prng_key, so it has no one function to "
            "linearise. Remove that randomness, or use fit_svi."
        )


def check_size(weights: int, observations: int, derivatives: int = 0) -> None:
    size = f"This fit has {weights:,} weights and {observations:,} observations"
    if (side := min(weights, observations)) > MOST_SIDE:
        raise ValueError(
            f"{size}. fit_laplace factorises a square matrix of the fewer, which would take "
            f"{8 * side**2 / 1e9:.1f} GB a copy, so one must be at most {MOST_SIDE:,}. {_SMALLER}"
        )
    if weights > MOST_WEIGHTS:
        raise ValueError(
            f"{size}, but fit_laplace takes at most {MOST_WEIGHTS:,} weights. Use a narrower "
            "model, or use fit_svi."
        )
    if derivatives > MOST_DERIVATIVES:
        raise ValueError(
            f"{size}, which make {derivatives:,} derivatives to hold, but fit_laplace holds at "
            f"most {MOST_DERIVATIVES:,}. {_SMALLER}"
        )


def unknown_information_error(name: str, kind: str) -> ValueError:
    return ValueError(
        f"fit_laplace does not know the Fisher information of {name!r}, which is {kind}. "
        f"It knows {KNOWN}. Observe one of those, or use fit_svi or fit_mcmc."
    )


def _kind_of(site: Site) -> str:
    if is_factor(site):
        return "a numpyro.factor"
    return f"a {type(base_distribution(site['fn'])).__name__}"
