"""Variational fits as a source of draws."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.log import Log, TrainingLog
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Draw, Shapes, Source
from ppl_shrinkage.inference.structure import site_shapes
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guided_run import GuidedRun
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import (
    NO_SPREAD,
    Factor,
    Family,
    Gaussian,
    draws_name,
    factors_of,
    stored_draws,
)
from ppl_shrinkage.runtime.randomness import RandomStream


@dataclass(frozen=True)
class VariationalMembers(Source):
    """It draws from each member's mean-field factors in turn."""

    family: Family
    _method: ClassVar[str] = "variational EM"

    @property
    def name(self) -> str:
        return "svi"

    def guide(self, model: Model) -> EMGuide:
        return EMGuide(model, **asdict(self.family))

    def members(self, params: Arrays) -> int:
        return max(map(len, params.values()), default=1)

    def moments(self, params: Arrays, member: int) -> dict[str, Factor]:
        return factors_of(self.pick(params, member))

    def log(self, params: Arrays, record: Record) -> Log:
        return TrainingLog(record, self._method)

    def shapes(self, params: Arrays, model: Model, inputs: Inputs) -> tuple[Shapes, Shapes]:
        saved = {name: value.shape[1:] for name, value in params.items()}
        return saved, site_shapes(self.guide(model), inputs).params

    def pick(self, params: Mapping[str, Any], position: int | Array) -> dict[str, Any]:
        """Take the parameters of the member that a position belongs to."""
        # A lone member's M-step then stays outside the loop over the draws.
        return {name: v[position % len(v) if len(v) > 1 else 0] for name, v in params.items()}

    def run(self, draw: Draw) -> GuidedRun:
        return self.proposal(draw)

    def proposal(self, draw: Draw, drawing: Drawing | None = None) -> GuidedRun:
        """Run the model as training does, with the random numbers of the draw's position."""
        return self._run(draw, self.pick(draw.params, draw.position), drawing)

    def _run(self, draw: Draw, params: Mapping[str, Array], drawing: Drawing | None) -> GuidedRun:
        stream = self.latent_stream(draw)
        run = GuidedRun(params, stream, self.family, drawing, outcome_stream=draw.stream)
        return run.through(draw.inputs.bind(draw.model))

    def latent_stream(self, draw: Draw) -> RandomStream:
        return draw.stream

    def candidates(self, members: int, groups: int, rng: np.random.Generator) -> np.ndarray:
        """Positions of the guide's own draws, in shape (members, groups, draws in one bound)."""
        return np.broadcast_to(np.arange(members)[:, None, None], (members, groups, 1))


@dataclass(frozen=True)
class ResampledMembers(VariationalMembers):
    """Importance-resampled draws, for which the guide only proposes (Domke and Sheldon, 2018).

    Each draw is one of `group_size`, chosen by its weight on the training rows. A position holds
    the member and the address of the chosen draw's random numbers, so predicting needs no rows.
    """

    group_size: int
    #: Shape (members, draws).
    addresses: np.ndarray
    _method: ClassVar[str] = "importance-weighted variational EM"

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        members = len(self.addresses)
        shuffled = np.random.default_rng(key_data).permutation(self.addresses.T)
        return np.resize(shuffled * members + np.arange(members), draws)

    def of_member(self, index: int) -> Self:
        return replace(self, addresses=self.addresses[index, None])

    def latent_stream(self, draw: Draw) -> RandomStream:
        address = draw.position // self.members(cast(Arrays, draw.params))
        return RandomStream(jnp.zeros(2, jnp.uint32), address)["proposal"]

    def candidates(self, members: int, groups: int, rng: np.random.Generator) -> np.ndarray:
        count = groups * self.group_size
        first = rng.integers(np.iinfo(np.int32).max // members - count, size=(members, 1))
        positions = (first + np.arange(count)) * members + np.arange(members)[:, None]
        return positions.reshape(members, groups, self.group_size)


@dataclass(frozen=True)
class MarginalisedMembers(ResampledMembers):
    """A fixed set of the guide's draws, each with a stored draw of the layer it integrates out.

    Those are the parameters `{site}.draws`, of shape (members, draws, ...). The addresses of a
    member's successive draws lie in successive groups of `group_size`.
    """

    _method: ClassVar[str] = "collapsed variational EM"

    def run(self, draw: Draw) -> GuidedRun:
        members = self.members(cast(Arrays, draw.params))
        group, stored = draw.position // members // self.group_size, stored_draws(draw.params)
        values = {k: v[draw.position % members, group % v.shape[1]] for k, v in stored.items()}
        return self._run(draw, self.pick(draw.params, draw.position) | values, None)

    def moments(self, params: Arrays, member: int) -> dict[str, Factor]:
        factors = super().moments(params, member)
        for site, draws in stored_draws(params).items():
            std = np.maximum(draws[member].std(axis=0), np.exp(np.float32(NO_SPREAD)))
            factors[site] = Gaussian(draws[member].mean(axis=0), np.log(std))
        return factors

    def shapes(self, params: Arrays, model: Model, inputs: Inputs) -> tuple[Shapes, Shapes]:
        sites = site_shapes(self.guide(model), inputs)
        saved, wanted = {k: value.shape[1:] for k, value in params.items()}, dict(sites.params)
        if layer := sites.layers.get(name := cast(str, self.family.collapse)):
            count = self.addresses.shape[1]
            wanted |= {draws_name(f"{name}_{p}"): (count, *layer.shape(p)) for p in layer.parts}
        return saved, wanted
