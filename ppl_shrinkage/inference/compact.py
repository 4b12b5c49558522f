"""Whether a fit can do without its training rows, which a file leaves out by default."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from ppl_shrinkage.inference.source import Draw
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.storage.codec import is_ours

if TYPE_CHECKING:
    from ppl_shrinkage.inference.posterior import Posterior

_DRAWS_A_MEMBER = 2


def check_needs_no_rows(fit: Posterior) -> None:
    """Refuse a fit that would be wrong without its rows, or would still give them away."""
    if is_ours(fit.model):
        return
    if reason := _per_row_values(fit) or _dependence_on_rows(fit):
        raise ValueError(
            f"This fit cannot be saved without its training rows, because {reason}. "
            "Pass compact=False, which keeps the rows in the file."
        )


def _per_row_values(fit: Posterior) -> str | None:
    if sites := fit.structure.per_row_sites:
        return f"the site {sites[0]!r} has a value for each row"
    for name, value in fit.inputs.shared.items():
        if _has_length(value, fit.inputs.row_count):
            return f"model_kwargs[{name!r}] has an entry for each row"
    return None


def _has_length(value: object, length: int) -> bool:
    """Whether any container in it, or any axis of an array in it, has this length."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return len(value) == length or any(_has_length(item, length) for item in value)
    return length in getattr(value, "shape", ())


def _dependence_on_rows(fit: Posterior) -> str | None:
    """Compare the latent sites and their prior densities on the real rows and on a blank one."""

    def read(draw: Draw) -> dict[str, list[Array]]:
        run = draw.run()
        sites = {name: run.sites[name] for name in run.latent_sites}
        return {name: [s["value"], s["fn"].log_prob(s["value"])] for name, s in sites.items()}

    latent_sites = fit.map_draws(read, _DRAWS_A_MEMBER * fit.members)
    real, blank_row = latent_sites(), fit.inputs.blank_row()
    try:
        structure = ModelStructure.of(fit.model, blank_row)
        blank = latent_sites(blank_row, params=fit.stacked_params)
    except Exception as error:  # whatever a model with a built-in row count may raise
        return f"the model fails on other rows ({type(error).__name__}: {error})"
    if structure.given.params != fit.structure.given.params:
        return "its sites depend on the rows"
    for name in real:
        if not jax.tree.all(jax.tree.map(_is_close, real[name], blank[name])):
            return f"the prior of {name!r} depends on the rows"
    return None


def _is_close(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-5, 1e-6, equal_nan=True)
