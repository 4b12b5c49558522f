"""Draws through the linearised model, f(x; w) + J(x) δ.

A draw w + δ pushed through the network itself would be useless: δ is large wherever the data are
silent about the *linear* model, and there the network is far from linear.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace.fisher import Family, family_of
from ppl_shrinkage.inference.laplace.links import LINKS, REAL
from ppl_shrinkage.inference.laplace.log import EvidenceLog
from ppl_shrinkage.inference.laplace.observed import with_base
from ppl_shrinkage.inference.laplace.point_run import Named, PointRun
from ppl_shrinkage.inference.log import Log
from ppl_shrinkage.inference.observations import Site, base_distribution
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Draw, Shapes, Source
from ppl_shrinkage.inference.structure import site_shapes
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, Run
from ppl_shrinkage.model.factors import Correlated, Factor, factors_of, group_variances, means_among


class _Replacements(NamedTuple):
    """What a run takes from the linearisation, and not from the weights that it has."""

    outputs: Named
    #: By observed site and role.
    parameters: Mapping[str, Named]
    recorded: Named


@dataclass(frozen=True)
class LinearisedMembers(Source):
    """Each member is a mean, and a limited number of stored draws of δ from N(0, Σ).

    A new δ is a Gaussian mix of the stored ones. So Σ is not kept, and draws never repeat.

    Attributes:
        outcomes: The observed sites whose parameters the weights move.
        ends_in_links: If so, the layers' outputs are linearised, and the rest of the model runs on
            those. Otherwise the outcomes' parameters are, on the real line.
        links: For the second case, the name in `LINKS` of each deterministic site's range.
    """

    outcomes: list[str]
    ends_in_links: bool
    links: dict[str, str]

    @property
    def name(self) -> str:
        return "laplace"

    def members(self, params: Arrays) -> int:
        return max(map(len, params.values()))

    def moments(self, params: Arrays, member: int) -> dict[str, Factor]:
        return factors_of({name: values[member] for name, values in params.items()})

    def log(self, params: Arrays, record: Record) -> Log:
        return EvidenceLog(record, "linearised Laplace")

    def shapes(self, params: Arrays, model: Model, inputs: Inputs) -> tuple[Shapes, Shapes]:
        saved = {name: means.shape[1:] for name, means in means_among(params).items()}
        return saved, means_among(site_shapes(EMGuide(model), inputs).params)

    def run(self, draw: Draw) -> Run:
        # An outcome that is left out is drawn, and whatever reads it must see that same draw.
        drawn: dict[str, Array] = {}
        while True:
            run = self._run_given(draw, drawn)
            left_out = [
                name
                for name, site in run.sites.items()
                if name in self.outcomes and not site["is_observed"] and name not in drawn
            ]
            # After the links, only a later layer could have read one.
            if len(left_out) <= (1 if self.ends_in_links else 0):
                return run
            drawn[left_out[0]] = run.sites[left_out[0]]["value"]

    def _run_given(self, draw: Draw, drawn: Named) -> Run:
        params = {k: v[draw.position % len(v) if len(v) > 1 else 0] for k, v in draw.params.items()}
        factors = cast(dict[str, Correlated], factors_of(params))
        means = {site: jnp.asarray(factor.mean, float) for site, factor in factors.items()}
        changes = {k: factor.perturbation(draw.stream["mix"]) for k, factor in factors.items()}

        def run_at(point: Named, replacements: _Replacements) -> PointRun:
            run = _ReplacingRun(point, draw, group_variances(params), drawn, replacements)
            return run.through(draw.inputs.bind(draw.model))

        def read(point: Named) -> _Replacements:
            run = run_at(point, _Replacements({}, {}, {}))
            if self.ends_in_links:
                return _Replacements(run.layer_outputs, {}, {})
            sites = (run.sites[name] for name in self.outcomes if name in run.sites)
            return _Replacements(
                {}, {s["name"]: _family(s).parameters for s in sites}, run.recorded
            )

        at_mean, change = jax.jvp(read, (means,), (changes,))
        linear = jax.tree.map(jnp.add, at_mean, change)
        recorded = {
            name: LINKS[self.links.get(name, REAL)].moved(value, change.recorded[name])
            for name, value in at_mean.recorded.items()
        }
        return run_at(jax.tree.map(jnp.add, means, changes), linear._replace(recorded=recorded))


class _ReplacingRun(PointRun):
    def __init__(
        self, point: Named, draw: Draw, variances: Named, drawn: Named, replacements: _Replacements
    ) -> None:
        super().__init__(point, draw.stream, variances=variances, outputs=replacements.outputs)
        self._drawn, self._replacements = drawn, replacements

    def process_message(self, msg: Site) -> None:
        super().process_message(msg)
        name: Any = msg.get("name")
        if msg["type"] == "deterministic":
            msg["value"] = self._replacements.recorded.get(name, msg["value"])
        elif msg["type"] == "sample":
            if parameters := self._replacements.parameters.get(name):
                msg["fn"] = with_base(msg["fn"], _family(msg).distribution(**parameters))
            msg["value"] = self._drawn.get(name, msg["value"])


def _family(site: Site) -> Family:
    distribution = base_distribution(site["fn"])
    if (family := family_of(distribution)) is None:
        raise ValueError(
            f"The site {site['name']!r} is a {type(distribution).__name__} here, unlike in the "
            "fit. Use the model that was fitted."
        )
    return family
