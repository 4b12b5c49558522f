"""Sorting a model's latent sites into weights and hyperparameters, once before a fit."""

from dataclasses import dataclass

import jax
import numpy as np

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace.fisher import LOCATION, SPREAD, TAILS
from ppl_shrinkage.inference.laplace.layout import Layout
from ppl_shrinkage.inference.laplace.links import LINKS
from ppl_shrinkage.inference.laplace.observed import Parameter
from ppl_shrinkage.inference.laplace.point_run import Named
from ppl_shrinkage.inference.laplace.probe import Effects, Probe, probe
from ppl_shrinkage.inference.laplace.refusals import check_size
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.layers.layer import WEIGHT, Layer
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.storage.codec import description

_JITTER = 0.3
# A gamma's mean is its concentration over its rate, and both may follow a site but for rounding.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Survey:
    """What a fit needs to know of a model.

    A *weight* is an entry of a layer, or of a user's site that moves a location: an observed
    site's, or another latent site's. The user's other sites are *hyperparameters*.
    """

    #: The layers whose share of the Jacobian is a product of their inputs and their slopes.
    factored: list[str]
    #: Those layers' matrices come first, and the user's weights last.
    weights: Layout[str]
    #: The weights after those matrices.
    unfactored: Layout[str]
    user_weights: Layout[str]
    hyperparameters: Layout[str]
    #: The hyperparameters that an observed site reads.
    noises: list[str]
    #: The user's sites that may scale others, for which the Gaussian's width must be charged.
    scales: list[str]
    #: The observed sites' parameters that the weights move, in each of `rows`.
    parameters: Layout[Parameter]
    #: The number of rows, or 1 if some such parameter has no axis of rows.
    rows: int
    treats_rows_apart: bool
    #: Whether all that follows the last layers is a link to the likelihood's parameters.
    ends_in_links: bool
    #: The name in `LINKS` of each deterministic site's range.
    links: dict[str, str]

    @property
    def observations(self) -> int:
        return self.rows * self.parameters.size


def survey_of(model: Model, layers: dict[str, Layer], start: Arrays, inputs: Inputs) -> Survey:
    """Survey a model near `start`, which has each layer's parts and each of the user's sites."""
    parts = [f"{name}_{part}" for name, layer in layers.items() for part in layer.parts]
    user_sites = [name for name in start if name not in parts]
    found = _probe_near(model, start, [parts, *([name] for name in user_sites)], inputs)
    of_layers, *of_sites = (
        jax.tree.map(lambda sizes: float(sizes[index]), found.effects)  # noqa: B023
        for index in range(1 + len(user_sites))
    )
    effects = dict(zip(user_sites, of_sites, strict=True))
    user_weights = [name for name in user_sites if _moves_a_location(effects[name])]
    hyperparameters = [name for name in user_sites if name not in user_weights]
    of_weights = [of_layers, *map(effects.__getitem__, user_weights)]
    moved = [key for key in found.parameters if any(e.parameters[key] > 0 for e in of_weights)]
    _check_effects(of_layers, moved)

    has_rows = all(found.parameters[key].shape[:1] == (inputs.row_count,) for key in moved)
    is_apart = has_rows and all(found.is_by_row[key] for key in moved)
    factored = [name for name in layers if is_apart and found.reads_vectors.get(name)]
    matrices = [f"{name}_{WEIGHT}" for name in factored]
    unfactored = [name for name in parts if name not in matrices] + user_weights

    def layout(names: list[str]) -> Layout[str]:
        return Layout({name: start[name].shape for name in names})

    is_narrow = sum(found.outputs_read.values()) <= sum(found.parameters[k].size for k in moved)
    survey = Survey(
        factored=factored,
        weights=layout(matrices + unfactored),
        unfactored=layout(unfactored),
        user_weights=layout(user_weights),
        hyperparameters=layout(hyperparameters),
        noises=[name for name in hyperparameters if any(effects[name].parameters.values())],
        scales=[
            name
            for name in user_sites
            if name not in user_weights or start[name].size == 1 or not found.is_real[name]
        ],
        parameters=Layout({key: found.parameters[key].shape[has_rows:] for key in moved}),
        rows=inputs.row_count if has_rows else 1,
        treats_rows_apart=is_apart,
        ends_in_links=bool(is_narrow and not any(found.is_read[k] for k in parts + user_weights)),
        links={name: list(LINKS)[np.argmax(holds)] for name, holds in found.links.items()},
    )
    held = survey.unfactored.size + sum(sum(layers[name].weight_shape) for name in factored)
    # The user's sites also have a square matrix of their own, for their priors' curvature.
    of_priors = (survey.user_weights.size + survey.hyperparameters.size) ** 2
    check_size(survey.weights.size, survey.observations, survey.observations * held + of_priors)
    return survey


def _probe_near(model: Model, start: Arrays, groups: list[list[str]], inputs: Inputs) -> Probe:
    """Try one direction for each group of sites, at a point where nothing is 0 by symmetry."""
    rng = np.random.default_rng(0)
    point, directions = {}, {}
    for name, values in start.items():
        size = _JITTER * (float(np.std(values)) or 1.0)
        point[name] = values + size * rng.normal(size=values.shape)
        direction = rng.normal(size=values.shape)
        directions[name] = np.stack([direction * (name in group) for group in groups])

    def try_model(point: Named, directions: Named, inputs: Inputs) -> Probe:
        return probe(model, point, directions, inputs)

    return jax.device_get(Compiled(try_model, description(model))(point, directions, inputs))


def _moves_a_location(effects: Effects) -> bool:
    for (site, role), size in effects.parameters.items():
        rounding = _ROUNDING * effects.parameters.get((site, SPREAD), 0.0) * (role == LOCATION)
        if role not in (SPREAD, TAILS) and size > rounding:
            return True
    return any(size > 0 for size in effects.prior_locations.values())


def _check_effects(of_layers: Effects, moved: list[Parameter]) -> None:
    for name, size in of_layers.log_priors.items():
        if size > 0:
            raise ValueError(
                f"The density of {name!r} depends on a layer's weights, but it is a prior, a "
                "numpyro.factor or an observed site whose Fisher information fit_laplace does not "
                "know. Make it independent of the layers, or use fit_svi or fit_mcmc."
            )
    for name, role in moved:
        if role == TAILS:
            raise ValueError(
                f"The degrees of freedom of {name!r} depend on weights, which fit_laplace cannot "
                "follow. Make them a number or a latent site of their own, or use fit_svi."
            )
    if not moved:
        raise ValueError(
            "No layer or latent site moves the mean of an observed site, so fit_laplace has "
            "nothing to linearise. Use fit_svi or fit_mcmc."
        )
