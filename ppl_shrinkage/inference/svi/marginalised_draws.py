"""Storing draws of a layer that was integrated out, since making one needs the training rows."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.outcomes import refuse_nan
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw
from ppl_shrinkage.inference.svi.guide_draws import stored_draw_count
from ppl_shrinkage.inference.svi.importance import chosen_addresses
from ppl_shrinkage.inference.svi.marginalised_layer import MarginalisedLayer
from ppl_shrinkage.inference.svi.members import MarginalisedMembers, VariationalMembers
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.model.factors import draws_name


def with_marginalised_draws(
    fit: Posterior,
    members: int,
    objective: Objective,
    inputs: Inputs,
    weights: np.ndarray | None,
    seed: np.ndarray,
) -> Posterior:
    """Draw the layer once for each of a fixed set of draws of the rest.

    `inputs`, and `weights` of shape (members, rows), are as in training.
    """
    family, structure = cast(VariationalMembers, fit.source).family, fit.structure
    name, group_size = cast(str, family.collapse), objective.proposals
    layer = structure.given.layers[name]
    shapes = {f"{name}_{part}": layer.shape(part) for part in layer.parts}
    count = stored_draw_count(sum(map(math.prod, shapes.values())), members)
    candidates = np.arange(members * count * group_size).reshape(members, count, group_size)
    source = MarginalisedMembers(family, group_size, candidates[..., 0].astype(np.int32))
    # A linear model may have no other parameter from which to count the members.
    no_draws = {draws_name(site): np.zeros((members, 0, *shape)) for site, shape in shapes.items()}
    fit = replace(
        fit, source=source, stacked_params=fit.stacked_params | no_draws, known_structure=structure
    )
    rng, member = np.random.default_rng(np.ravel(seed)), np.arange(members)[:, None]
    if group_size > 1:
        positions = candidates * members + member[..., None]
        addresses = chosen_addresses(fit, positions, objective.kl_weight, inputs, weights, rng)
        source = replace(source, addresses=addresses)

    def read(draw: Draw, weights: Array | None) -> dict[str, Array]:
        run = source.proposal(draw)
        marginalised = cast(MarginalisedLayer, run.marginalised)
        member_weights = None if weights is None else weights[draw.position % members]
        conditional = marginalised.conditional(run.sites, member_weights, objective.kl_weight)
        parts = marginalised.draw(conditional, draw.stream["marginalised"])
        return {f"{name}_{part}": value for part, value in parts.items()}

    key = rng.integers(2**32, size=2, dtype=np.uint32)
    function = fit.map_draws(read, source.addresses * members + member, key)
    draws = function(inputs, weights, params=fit.stacked_params)
    refuse_nan(draws, inputs)
    params = fit.stacked_params | {draws_name(site): values for site, values in draws.items()}
    return replace(fit, source=source, stacked_params=params, known_structure=structure)
