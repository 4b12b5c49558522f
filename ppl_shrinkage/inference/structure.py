"""Finding out, from shapes alone, how a model's sites follow the rows of its data."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import (
    Site,
    counted_targets,
    has_improper_prior,
    is_factor,
    is_subsampled_plate,
    log_likelihood,
    no_row_axis_error,
    observed_sites,
)
from ppl_shrinkage.inference.param_sites import UNCONSTRAINED
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guided_run import (
    in_a_scan_error,
    per_row_latent_error,
)
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import site_of
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.runtime.randomness import RandomStream, Shape


@dataclass(frozen=True)
class SiteShapes:
    params: dict[str, Shape]
    log_likelihoods: dict[str, Shape]
    latent_sites: dict[str, Shape]
    #: The scale on each observed site that has one, or None where it is not a plain number.
    scales: dict[str, float | None]
    #: The parameters of the user's latent sites whose first axis is as long as the data.
    row_length_params: list[str]
    #: The layers, in the order of their calls. A sampled hyperparameter has no usable value here.
    layers: dict[str, Layer]
    #: For each site in a plate: the plate along each of its batch axes, or None.
    plates: dict[str, list[str | None]]
    #: Whether a layer applies its weights several times to one observation.
    reuses_weights: bool
    deterministic_sites: list[str]
    #: The latent sites whose priors are improper, and those that are discrete.
    improper_sites: list[str]
    discrete_sites: list[str]

    @property
    def model_params(self) -> dict[str, Shape]:
        """The arrays of the model's own `numpyro.param` sites."""
        return {name: shape for name, shape in self.params.items() if name.endswith(UNCONSTRAINED)}


@dataclass(frozen=True)
class ModelStructure:
    """The model on the rows it was given, and on one row more, if it can run on that."""

    row_count: int
    given: SiteShapes
    one_more: SiteShapes | Exception

    @classmethod
    def of(cls, model: Model, inputs: Inputs) -> "ModelStructure":
        guide = EMGuide(model)
        given = site_shapes(guide, inputs)
        if not given.log_likelihoods:
            raise ValueError(
                "The model observes nothing, so there is nothing to fit. Pass the targets too, "
                "and give them to numpyro.sample as obs."
            )
        rows = inputs.row_count
        try:
            return cls(rows, given, site_shapes(guide, inputs.with_row_count(rows + 1)))
        except Exception as error:  # whatever a model with a built-in row count may raise
            return cls(rows, given, error)

    @property
    def per_row_params(self) -> list[str]:
        if isinstance(self.one_more, Exception):
            return self.given.row_length_params
        other = self.one_more.params
        return [name for name, shape in self.given.params.items() if other.get(name) != shape]

    @property
    def per_row_sites(self) -> list[str]:
        """The latent sites and parameters that have a value for each row."""
        return list(dict.fromkeys(map(site_of, self.per_row_params)))

    @property
    def takes_any_rows(self) -> bool:
        return not (self.per_row_params or isinstance(self.one_more, Exception))

    @property
    def outcomes(self) -> set[str]:
        """The names that the observed sites have, with or without their data."""
        observed = self.given.log_likelihoods
        # NumPyro renames a site that has an obs_mask.
        return {*observed, *(name.removesuffix("_observed") for name in observed)}

    @property
    def has_row_densities(self) -> bool:
        return all(shape[:1] == (self.row_count,) for shape in self.given.log_likelihoods.values())

    @property
    def user_site_sizes(self) -> set[int]:
        """The lengths of the axes of the user's shared parameters, which an input may index."""
        weights = tuple(f"{name}_" for name in self.given.layers)
        shared = self.given.params.keys() - self.per_row_params
        return {
            n for name in shared if not name.startswith(weights) for n in self.given.params[name]
        }

    @property
    def is_tempered(self) -> bool:
        return any(scale != 1 for scale in self.given.scales.values())

    def check_rows_are_separable(self) -> None:
        """Refuse a model whose likelihood is not a sum of one term for each row."""
        if isinstance(self.one_more, Exception):
            raise ValueError(
                "The model fails on a different number of rows, so its rows cannot be batched or "
                "weighted. Size its plate with len(x), and pass every row-aligned array as a "
                "positional argument."
            ) from self.one_more
        if self.per_row_params:
            raise per_row_latent_error(self.per_row_sites[0])
        if self.given.scales != self.one_more.scales:
            raise ValueError(
                "The model scales its likelihood by the number of rows, which fit_svi does too, so "
                "rows would count twice. Remove the model's scale handler."
            )
        for name, shape in self.given.log_likelihoods.items():
            if not shape or self.one_more.log_likelihoods[name] != (shape[0] + 1, *shape[1:]):
                raise no_row_axis_error(name, shape)


def site_shapes(guide: EMGuide, inputs: Inputs) -> SiteShapes:
    scales: dict[str, Any] = {}
    row_length_params: list[str] = []
    layers: dict[str, Layer] = {}
    reuses_weights: list[bool] = []
    plates: dict[str, list[str | None]] = {}
    deterministic: list[str] = []
    improper: list[str] = []
    discrete: list[str] = []

    def run_once(inputs: Inputs) -> list[dict[str, jax.Array]]:
        run = guide.run(inputs.bind(guide.model), None, RandomStream(jnp.zeros(2, jnp.uint32)))
        for name, site in run.sites.items():
            if is_subsampled_plate(site):
                raise ValueError(
                    f"The plate {name!r} subsamples, but fit_svi makes its own batches, and a "
                    "sampler needs every row. Remove subsample_size; pass batch_size to fit_svi."
                )
            if site["type"] in ("sample", "deterministic") and site.get("cond_indep_stack"):
                plates[name] = _plates_of(site)
        deterministic.extend(k for k, site in run.sites.items() if site["type"] == "deterministic")
        improper.extend(k for k in run.latent_sites if has_improper_prior(run.sites[k]))
        discrete.extend(k for k in run.latent_sites if run.sites[k]["fn"].support.is_discrete)
        layers.update({name: replace(layer, start={}) for name, layer in run.layers.items()})
        reuses_weights.append(run.reuses_weights)
        observed = observed_sites(run.sites)
        scaled = {k: s["scale"] for k, s in observed.items() if s["scale"] is not None}
        scales.update({name: v if np.isscalar(v) else None for name, v in scaled.items()})
        for name, value in run.params.items():
            owner = site_of(name)
            is_user_site = owner in run.factors and owner not in run.weight_sites
            if is_user_site and value.shape[:1] == (inputs.row_count,):
                row_length_params.append(name)
        log_likelihoods = {name: log_likelihood(site) for name, site in observed.items()}
        return [run.params, log_likelihoods, {k: run.sites[k]["value"] for k in run.latent_sites}]

    in_a_scan = in_a_scan_error("A layer or a site seems to be")
    try:
        program, arrays = jax.make_jaxpr(run_once, return_shape=True)(inputs)
    except jax.errors.UnexpectedTracerError as error:
        raise in_a_scan from error
    if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
        raise in_a_scan
    params, log_likelihoods, latent = ({k: a.shape for k, a in group.items()} for group in arrays)
    return SiteShapes(
        params,
        log_likelihoods,
        latent,
        scales,
        row_length_params,
        layers,
        plates,
        any(reuses_weights),
        deterministic,
        improper,
        discrete,
    )


def first_impossible_target(guide: EMGuide, inputs: Inputs) -> str | None:
    """Say where an observed value first lies outside its distribution's support."""

    def outside(inputs: Inputs) -> dict[str, Any]:
        run = guide.run(inputs.bind(guide.model), None, RandomStream(jnp.zeros(2, jnp.uint32)))
        return {
            name: (site["value"], ~site["fn"].support(site["value"]) & counted_targets(site))
            for name, site in observed_sites(run.sites).items()
            if not is_factor(site) and jnp.ndim(site["value"])
        }

    for name, (values, is_outside) in jax.device_get(jax.jit(outside)(inputs)).items():
        if is_outside.any():
            row = np.argwhere(np.atleast_1d(is_outside))[0, 0]
            return f"{name!r} has {values[row]} in row {row}, outside the model's support"
    return None


def _plates_of(site: Site) -> list[str | None]:
    frames = {frame.dim: frame for frame in site["cond_indep_stack"]}
    # A deterministic site does not say which of its axes are a batch's, so the first are tried.
    shape = site["fn"].batch_shape if "fn" in site else jnp.shape(site["value"])[: -min(frames)]
    by_axis = (frames.get(axis - len(shape)) for axis in range(len(shape)))
    pairs = zip(by_axis, shape, strict=True)
    return [frame.name if frame and frame.size == size else None for frame, size in pairs]
