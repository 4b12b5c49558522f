"""Draws from any other inference as a source, and the checks that they suit the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ppl_shrinkage.inference.log import Log
from ppl_shrinkage.inference.param_sites import UNCONSTRAINED
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Draw
from ppl_shrinkage.inference.stored_draws import StoredDraws
from ppl_shrinkage.inference.structure import SiteShapes
from ppl_shrinkage.support.checks import check_instance

if TYPE_CHECKING:
    from ppl_shrinkage.inference.posterior import Posterior

_UNKNOWN = (
    "The draws were made elsewhere, so it is not known whether they follow the posterior given "
    "these rows. R-hat and leave-one-out scores assume that they are chains that do."
)


@dataclass(frozen=True)
class ImportedDraws(StoredDraws):
    """Chains of which nothing is known but their values."""

    @property
    def name(self) -> str:
        return "imported"

    def log(self, params: Arrays, record: Record) -> Log:
        return ImportedLog(record, self.name, self.by_chain(params).shape[1])


@dataclass(frozen=True)
class ImportedLog(Log):
    """It claims neither that the draws are exact nor that they are approximate."""

    draws: int

    @property
    def chain_length(self) -> int:
        return self.draws

    def notes(self) -> Iterator[str]:
        yield f"{_UNKNOWN} Check for divergences where they were made."

    def attributes(self) -> dict[str, str]:
        return super().attributes() | {"approximate": "unknown", "posterior_note": _UNKNOWN}


def checked_draws(draws: Mapping[str, ArrayLike], shapes: SiteShapes) -> Arrays:
    """Copy the latent sites' draws, at JAX's precision. Deterministic sites are left out."""
    check_instance("draws", draws, Mapping, "a dictionary from each latent site's name to an array")
    _check_names(list(draws), shapes)
    arrays = {name: _as_numbers(name, draws[name]) for name in shapes.latent_sites}
    first = next(iter(arrays))
    for name, values in arrays.items():
        wanted = shapes.latent_sites[name]
        if values.ndim < 2 or values.shape[2:] != wanted or 0 in values.shape[:2]:
            raise ValueError(
                f"The draws of {name!r} have shape {values.shape}, but need an axis of chains, one "
                f"of draws, and then the site's shape, {wanted}. Use "
                "mcmc.get_samples(group_by_chain=True), or values[None] for a single chain."
            )
        if values.shape[:2] != arrays[first].shape[:2]:
            raise ValueError(
                f"Every site needs the same numbers of chains and draws, but {first!r} has "
                f"{arrays[first].shape[:2]} and {name!r} has {values.shape[:2]}."
            )
        if not np.isfinite(values).all():
            chain, number = np.argwhere(~np.isfinite(values))[0, :2]
            raise ValueError(
                f"Draw {number} of chain {chain} of {name!r} is not finite in {values.dtype}. "
                "Leave out such draws, and find out why the inference made them."
            )
    return arrays


def check_supports(fit: Posterior) -> None:
    """Run the model on every draw, since one site's support may depend on another's value."""

    def is_inside(draw: Draw) -> dict[str, Array]:
        run = draw.run()
        sites = {name: run.sites[name] for name in run.latent_sites}
        return {name: site["fn"].support(site["value"]).all() for name, site in sites.items()}

    inside = fit.map_draws(is_inside, fit.source.by_chain(fit.stacked_params))()
    for name in fit.structure.given.latent_sites:
        if not inside[name].all():
            chain, number = np.argwhere(~inside[name])[0]
            raise ValueError(
                f"Draw {number} of chain {chain} of {name!r} lies outside its prior's support. "
                "Pass the values that the model sees, and not those on an unconstrained scale."
            )


def _check_names(names: list[str], shapes: SiteShapes) -> None:
    if shapes.model_params:
        name = next(iter(shapes.model_params)).removesuffix(UNCONSTRAINED)
        raise ValueError(
            f"The numpyro.param {name!r} would stay at its first value, since draws do not set it. "
            "Give it a prior with numpyro.sample, or make it a constant."
        )
    if not shapes.latent_sites:
        raise ValueError("The model has no latent site, so there is nothing to have draws of.")
    latent = list(shapes.latent_sites)
    if missing := [name for name in latent if name not in names]:
        raise ValueError(f"The draws lack {missing}. Pass draws of every latent site: {latent}.")
    if unknown := [name for name in names if name not in [*latent, *shapes.deterministic_sites]]:
        raise ValueError(
            f"The draws hold {unknown}, but the model has no such latent or deterministic site. "
            "Leave them out, or pass the model that was fitted."
        )


def _as_numbers(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"The draws of {name!r} must be numbers, but have dtype {array.dtype}.")
    with np.errstate(over="ignore"):
        return array.astype(jax.dtypes.canonicalize_dtype(float))
