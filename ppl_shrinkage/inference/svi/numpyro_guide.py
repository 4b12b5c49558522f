"""Any NumPyro guide with one of NumPyro's ELBOs, as an objective that the trainer can minimise."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import ELBO, RenyiELBO
from numpyro.infer.autoguide import AutoGuide, AutoLaplaceApproximation
from numpyro.infer.util import log_density
from numpyro.primitives import Messenger

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, base_distribution, log_likelihood
from ppl_shrinkage.inference.param_sites import MODULE_PARAMS, fitted_value, unconstrained_arrays
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.structure import SiteShapes
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.objectives import Objective, Step, Terms
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.runtime.parallel import tracing
from ppl_shrinkage.runtime.randomness import RandomStream

Guide = Callable[..., Any]


class PreparedGuide(NamedTuple):
    """A guide after its first call, in which an autoguide takes its shapes and its start."""

    #: As the user passed it. It is never called if it is an autoguide.
    given: Guide
    guide: Guide
    #: The guide on the whole table. It never sees a batch, so that it is one distribution.
    call_guide: Callable[[], Any]
    guide_sites: dict[str, Site]
    #: The model's `numpyro.param` sites.
    model_params: dict[str, Site]

    @classmethod
    def of(
        cls, given: Guide, model: Model, inputs: Inputs, shapes: SiteShapes, stream: RandomStream
    ) -> Self:
        """Call a fresh copy of the guide once, and refuse it if it does not suit the model."""
        guide, inputs = _unused_copy(given), inputs.map_rows(jnp.asarray)
        call_guide = inputs.bind(guide)
        with tracing, handlers.block(), handlers.seed(rng_seed=stream.key()):
            guide_sites = handlers.trace(call_guide).get_trace()
            _check_sites_match(guide_sites, shapes)
            replayed = handlers.replay(inputs.bind(model), _of_type("sample", guide_sites))
            model_sites = handlers.trace(replayed).get_trace()
        _check_supports(guide_sites, model_sites)
        model_params = _fitted_sites(model_sites)
        for name in model_params:
            if name.endswith(MODULE_PARAMS):
                raise ValueError(
                    f"The module {name.removesuffix(MODULE_PARAMS)!r} has weights without a prior, "
                    "which a fit cannot put back into it. Give the module to shrink."
                )
        return cls(given, guide, call_guide, guide_sites, model_params)

    @property
    def param_sites(self) -> dict[str, Site]:
        return _fitted_sites(self.guide_sites) | self.model_params

    @property
    def has_point_estimates(self) -> bool:
        sites = _latent(self.guide_sites).values()
        return all(isinstance(base_distribution(site["fn"]), dist.Delta) for site in sites)

    def start(self) -> Arrays:
        """Give the first values of the guide's and the model's parameters, on the real line."""
        arrays = (unconstrained_arrays(site) for site in self.param_sites.values())
        return {k: np.array(jnp.asarray(v, float)) for held in arrays for k, v in held.items()}

    def constrained(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Give one member's parameters as NumPyro takes them."""
        stream = RandomStream(jnp.zeros(2, jnp.uint32))
        return {name: fitted_value(site, params, stream) for name, site in self.param_sites.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class NumPyroELBO(Objective):
    """NumPyro's ELBOs give only their total, so that is the `fit` term, and the `kl` is 0."""

    elbo: ELBO
    prepared: PreparedGuide
    has_own_guide: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not self.prepared.param_sites:
            raise ValueError(
                "The guide has no numpyro.param, so there is nothing to fit. Declare its "
                "parameters, or pass draws of it to Posterior.from_draws."
            )
        for name, site in _latent(self.prepared.guide_sites).items():
            if not (site["fn"].has_rsample or self.elbo.can_infer_discrete):
                raise ValueError(
                    f"The guide's draws of {name!r} have no gradient, which "
                    f"{type(self.elbo).__name__} needs. Use another distribution, or "
                    "objective=TraceGraph_ELBO()."
                )

    @property
    def proposals(self) -> int:
        return self.elbo.num_particles if isinstance(self.elbo, RenyiELBO) else 1

    def terms(self, step: Step) -> Terms:
        model = _WeightRows(step.call_model, step.row_weights)
        key, params = RandomStream(step.key_data).key(), self.prepared.constrained(step.params)
        by_site = self.elbo.loss(key, params, model, self.prepared.call_guide)
        return Terms(sum(jax.tree.leaves(by_site), jnp.zeros(())), jnp.zeros(()))

    def departure(self, guide: EMGuide) -> Departure | None:
        return Departure.POINT_ESTIMATES if self.prepared.has_point_estimates else None

    def draw(
        self, key: Array, params: Mapping[str, Array], call_model: Model, row_weights: Array | None
    ) -> dict[str, Array]:
        """Draw the guide's sites once, under one member's parameters."""
        values = self.prepared.constrained(params)

        def propose(key: Array) -> tuple[dict[str, Array], Array]:
            with handlers.block(), handlers.seed(rng_seed=key):
                log_q, sites = log_density(self.prepared.call_guide, (), {}, values)
                model = handlers.replay(_WeightRows(call_model, row_weights), _latent(sites))
                log_p, _ = log_density(model, (), {}, values)
            return {name: site["value"] for name, site in _latent(sites).items()}, log_p - log_q

        if self.proposals == 1:
            return propose(key)[0]
        keys = jax.random.split(key, self.proposals + 1)
        proposed, log_weights = jax.vmap(propose)(keys[1:])
        chosen = jax.random.categorical(keys[0], log_weights)
        return {name: candidates[chosen] for name, candidates in proposed.items()}


def check_can_be_fitted(
    guide: Guide, elbo: ELBO, model: Model, shapes: SiteShapes, are_minibatches: bool
) -> None:
    """Refuse what is known to be wrong before the guide is called."""
    if not callable(guide) or isinstance(guide, type):
        raise TypeError(
            f"guide must be a NumPyro guide, such as AutoNormal(model), but it is {guide!r}."
        )
    if not isinstance(elbo, ELBO):
        raise TypeError(
            f"With a guide that is no EMGuide, objective must be one of NumPyro's ELBOs, such as "
            f"Trace_ELBO(), but it is {elbo!r}. This package's objectives need an EMGuide."
        )
    if isinstance(guide, AutoGuide) and guide.model != model:
        raise ValueError(
            f"The guide was built for another model. Pass {type(guide).__name__}(model)."
        )
    parts = jax.tree.leaves([guide, vars(guide) if isinstance(guide, AutoGuide) else {}])
    if any(isinstance(part, AutoLaplaceApproximation) for part in parts):
        raise ValueError(
            "As a guide, AutoLaplaceApproximation draws only the mode. Use AutoMultivariateNormal, "
            "or fit it with numpyro.infer.SVI and give its draws to Posterior.from_draws."
        )
    if are_minibatches and isinstance(elbo, RenyiELBO):
        raise ValueError(
            "RenyiELBO weights each draw by the whole data set's likelihood, so a minibatch would "
            "bias it. Train on the full batch, or use Trace_ELBO."
        )
    if shapes.improper_sites:
        raise ValueError(
            f"The prior of {shapes.improper_sites[0]!r} is improper, so there is no posterior for "
            "this guide to approximate. Use ARD, ADD or ARDADD with HalfCauchy or InverseGamma, "
            "or leave out guide."
        )
    if shapes.discrete_sites:
        raise ValueError(
            f"The noise {shapes.discrete_sites[0]!r} is discrete, so no gradient can fit a guide "
            "to it. Use a continuous noise such as GaussianNoise, or leave out guide."
        )


class _WeightRows(Messenger):
    """It counts each row's log-likelihood as many times as its weight says."""

    def __init__(self, call_model: Model, row_weights: Array | None) -> None:
        super().__init__(call_model)
        self._row_weights = row_weights

    def process_message(self, msg: Site) -> None:
        if self._row_weights is not None and msg["type"] == "sample" and msg["is_observed"]:
            other_axes = range(1, log_likelihood(msg).ndim)
            weights = jnp.expand_dims(self._row_weights, tuple(other_axes))
            msg["scale"] = weights if msg["scale"] is None else weights * msg["scale"]


def _unused_copy(value: Any) -> Any:
    """Copy any autoguides in `value`, without what they remember of an earlier call's data."""
    if type(value) is list:
        return [_unused_copy(item) for item in value]
    if not isinstance(value, AutoGuide):
        return copy(value) if type(value) is dict else value
    guide = copy(value)
    vars(guide).update({name: _unused_copy(part) for name, part in vars(value).items()})
    guide.prototype_trace = None
    return guide


def _of_type(kind: str, sites: Mapping[str, Site]) -> dict[str, Site]:
    return {name: site for name, site in sites.items() if site["type"] == kind}


def _latent(sites: Mapping[str, Site]) -> dict[str, Site]:
    return {
        name: site for name, site in _of_type("sample", sites).items() if not site["is_observed"]
    }


def _fitted_sites(sites: Mapping[str, Site]) -> dict[str, Site]:
    params = _of_type("param", sites)
    return {name: site for name, site in params.items() if unconstrained_arrays(site)}


def _check_sites_match(guide_sites: Mapping[str, Site], shapes: SiteShapes) -> None:
    if _of_type("mutable", guide_sites):
        raise ValueError(
            "The guide uses numpyro.mutable, whose state no fit would update. Hold it fixed."
        )
    sites = _latent(guide_sites).items()
    drawn = {k: jnp.shape(s["value"]) for k, s in sites if not s["infer"].get("is_auxiliary")}
    if drawn != shapes.latent_sites:
        name, _ = min(drawn.items() ^ shapes.latent_sites.items())
        raise ValueError(
            f"The site {name!r} is {drawn.get(name, 'absent')} in the guide and "
            f"{shapes.latent_sites.get(name, 'absent')} in the model. The guide must sample these "
            f"sites, with these shapes: {shapes.latent_sites}. Mark any other site of the guide "
            'with infer={"is_auxiliary": True}.'
        )


def _check_supports(guide_sites: Mapping[str, Site], model_sites: Mapping[str, Site]) -> None:
    """Refuse the commonest slip in a guide: a normal for a site that is bounded."""
    for name, site in _latent(model_sites).items():
        support = site["fn"].support
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        is_normal = isinstance(base_distribution(guide_sites[name]["fn"]), dist.Normal)
        if is_normal and support is not constraints.real:
            raise ValueError(
                f"The guide draws {name!r} from a normal, but the model allows only {support}. "
                "Use a distribution on that support, such as LogNormal for a positive site."
            )
