"""Draws from a fitted NumPyro guide as a source. They are stored, since a file holds no code."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import jax
import numpy as np
from jax import Array, lax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.log import Check, Log, check_bound_is_level
from ppl_shrinkage.inference.param_sites import MODULE_PARAMS, UNCONSTRAINED, unconstrained_arrays
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Draw, Shapes, Source
from ppl_shrinkage.inference.structure import SiteShapes, site_shapes
from ppl_shrinkage.inference.svi.divergence import DivergenceError
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.numpyro_guide import NumPyroELBO
from ppl_shrinkage.inference.trace import Model, ReplayedRun, Run
from ppl_shrinkage.model.factors import Params
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.randomness import RandomStream

_DRAWS_KEPT, _FEWEST_DRAWS, _MOST_NUMBERS = 4000, 100, 2**26


class TrainedGuide(NamedTuple):
    """What a fit knows of its guide until it is saved."""

    objective: NumPyroELBO
    #: On the real line, with the members on the first axis.
    params: Arrays

    def numpyro_params(self) -> dict[str, Any]:
        """Give them as `SVI.get_params` would, on a first axis of members if there are several."""
        stacked = jax.device_get(jax.vmap(self.objective.prepared.constrained)(self.params))
        is_alone = len(next(iter(self.params.values()))) == 1
        return jax.tree.map(lambda values: values[0], stacked) if is_alone else stacked


@dataclass(frozen=True)
class GuideDraws(Source):
    """Its parameters are each latent site's draws, of shape (members, `count`, ...).

    Any `numpyro.param` of the model is there too, with one value for each member. A position is the
    draw's number times the number of members, plus its member.
    """

    count: int
    #: None in a file. An autoguide, and even a guide's parameters, may hold training rows.
    trained: TrainedGuide | None = None

    @property
    def name(self) -> str:
        return "svi"

    def trained_guide(self, need: str) -> TrainedGuide:
        if self.trained is None:
            raise ValueError(
                f"{need} needs the guide and its parameters, but a file keeps only its draws. Use "
                "the fit from before it was saved, or sample() for the draws."
            )
        return self.trained

    def run(self, draw: Draw) -> Run:
        number, member = divmod(draw.position, self.members(cast(Arrays, draw.params)))
        values = {
            name: stored[member] if name.endswith(UNCONSTRAINED) else stored[member, number]
            for name, stored in draw.params.items()
        }
        return ReplayedRun(values, draw.stream).through(draw.inputs.bind(draw.model))

    def log(self, params: Arrays, record: Record) -> Log:
        return LossLog(record, "variational inference with a NumPyro guide")

    def members(self, params: Arrays) -> int:
        return max(map(len, params.values()), default=1)

    def of_member(self, index: int) -> Self:
        if self.trained is None:
            return self
        params = {name: value[index, None] for name, value in self.trained.params.items()}
        return replace(self, trained=self.trained._replace(params=params))

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        by_turn = np.arange(self.count * self.members(params)).reshape(self.count, -1)
        return np.resize(np.random.default_rng(key_data).permutation(by_turn), draws)

    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        # Repeats would pass for independent draws.
        return super().by_chain(params, most)[:, : self.count * self.members(params)]

    def shapes(self, params: Arrays, model: Model, inputs: Inputs) -> tuple[Shapes, Shapes]:
        sites = site_shapes(EMGuide(model), inputs)
        wanted = {name: (self.count, *shape) for name, shape in sites.latent_sites.items()}
        wanted |= {k: shape for k, shape in sites.model_params.items() if MODULE_PARAMS not in k}
        return {name: stored.shape[1:] for name, stored in params.items()}, wanted

    def without_user_code(self) -> Self:
        return replace(self, trained=None)


@dataclass(frozen=True)
class LossLog(Log):
    """The log of a fit whose history has each step's `loss` alone."""

    def checks(self) -> Iterator[Check]:
        if self.record.history:
            yield check_bound_is_level(self.record.history["loss"] / self.record.row_count)


def stored_draw_count(size: int, members: int) -> int:
    """Give the number of draws to keep of each member, if one draw holds `size` numbers."""
    return math.ceil(min(_DRAWS_KEPT, max(_FEWEST_DRAWS, _MOST_NUMBERS // max(size, 1))) / members)


def draws_of(
    trained: TrainedGuide,
    model: Model,
    inputs: Inputs,
    weights: np.ndarray | None,
    shapes: SiteShapes,
    key_data: np.ndarray,
) -> tuple[GuideDraws, Arrays]:
    """Draw from each member's guide. `weights`, of shape (members, rows), are as in training."""
    objective, members = trained.objective, len(next(iter(trained.params.values())))
    size = sum(map(math.prod, shapes.latent_sites.values()))
    count = 1 if objective.prepared.has_point_estimates else stored_draw_count(size, members)

    def of_all(params: Params, inputs: Inputs, weights: Array | None, key: Array) -> Params:
        def of_member(member: tuple[Params, Array | None, Array]) -> Params:
            params, weights, keys = member
            drawn = lax.map(lambda k: objective.draw(k, params, inputs.bind(model), weights), keys)
            return {name: drawn[name] for name in shapes.latent_sites}

        keys = jax.random.split(RandomStream(key)["draws"].key(), (members, count))
        return lax.map(of_member, (params, weights, keys))

    draws = jax.device_get(Compiled(of_all)(trained.params, inputs, weights, key_data))
    for name, values in draws.items():
        if not np.isfinite(values).all():
            raise DivergenceError(
                f"The fitted guide's draws of {name!r} are not all finite. Lower the learning "
                "rate, train for more steps, and standardise the inputs and targets."
            )
    for site in objective.prepared.model_params.values():
        draws |= {name: trained.params[name] for name in unconstrained_arrays(site)}
    return GuideDraws(count, trained), draws
