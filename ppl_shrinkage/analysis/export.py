"""A fit as ArviZ's groups of labelled arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from ppl_shrinkage.analysis.arviz_versions import container
from ppl_shrinkage.inference.observations import (
    is_factor,
    observed_sites,
    site_log_likelihoods,
)
from ppl_shrinkage.inference.outcomes import DENSITY_OF, outcome_values
from ppl_shrinkage.inference.posterior import Draw, Posterior
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.trace import ReplayedRun, Run
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.base import ENTRY, UNIT
from ppl_shrinkage.support.checks import check_count

ROW, COLUMN, TARGET_AXIS, CLASS = "row", "column", "target", "class"
MOST_VALUES = 5 * 10**8
_PRIOR_DRAWS = 500
_SAMPLE = ("chain", "draw")
_DRAWN_GROUPS = ("posterior", "posterior_predictive", "log_likelihood", "prior", "prior_predictive")


@dataclass
class Export:
    """Plain arrays, which an estimator may put back into its user's units before `build`."""

    groups: dict[str, Arrays]
    #: Of each variable, after any chain and draw.
    dims: dict[str, list[str]]
    coords: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, fit: Posterior, draws: int | None, key: Any) -> "Export":
        fit.record.check_has_rows("to_arviz")
        if draws is not None:
            check_count("draws", draws)
        positions = fit.source.by_chain(fit.stacked_params, draws)
        _check_size(fit, positions.size)
        read = partial(_read, structure=fit.structure)
        groups = fit.map_draws(lambda draw: read(draw.run()), positions, key)()
        export = cls(groups, _dims(fit, groups))
        export._describe(fit, positions)
        export._add_data(fit)

        def read_prior(draw: Draw) -> Any:
            return read(ReplayedRun({}, draw.stream).through(draw.inputs.bind(draw.model)))

        try:
            prior = fit.map_draws(read_prior, positions.reshape(1, -1)[:, :_PRIOR_DRAWS], key)()
            groups |= {
                "prior": prior["posterior"],
                "prior_predictive": prior["posterior_predictive"],
            }
        except NotImplementedError:
            export.attributes["prior_note"] = "A prior is improper, or has no way to be drawn from."
        return export

    def build(self) -> Any:
        import xarray

        datasets = {}
        for group, arrays in self.groups.items():
            leading = _SAMPLE if group in _DRAWN_GROUPS else ()
            # A slash, as in a scope's prefix, would break netCDF.
            variables = {
                name.replace("/", "."): (self._dims_of(name, leading, values.ndim), values)
                for name, values in arrays.items()
            }
            dataset = xarray.Dataset(variables, attrs=self.attributes)
            coords = {d: self.coords.get(str(d), np.arange(n)) for d, n in dataset.sizes.items()}
            datasets[group] = dataset.assign_coords(coords)
        return container({name: d for name, d in datasets.items() if d}, self.attributes)

    def _dims_of(self, name: str, leading: tuple[str, ...], count: int) -> list[str]:
        known = [*leading, *self.dims.get(name, [])]
        rest = [f"{name}_dim_{axis - len(leading)}" for axis in range(len(known), count)]
        taken = self.groups["posterior"].keys() | self.groups["posterior_predictive"].keys()
        return [d.replace("/", ".") + "_index" * (d in taken) for d in (known + rest)[:count]]

    def _describe(self, fit: Posterior, positions: np.ndarray) -> None:
        record = fit.record
        self.attributes |= {"inference_library": "ppl-shrinkage", **fit.source.attributes()}
        by_draw, by_step = fit.source.statistics(record.history, positions)
        self.groups["sample_stats"] = by_draw | by_step
        self.dims |= {name: list(_SAMPLE) for name in by_draw} | {
            name: ["step"] for name in by_step
        }
        if record.departure:
            del self.groups["log_likelihood"]
            self.attributes["log_likelihood_note"] = (
                f"There is no log_likelihood group: {record.explain_departure()}, so the draws "
                "are not from the posterior given every row, which PSIS-LOO needs."
            )

    def _add_data(self, fit: Posterior) -> None:
        def read(draw: Draw) -> dict[str, Array]:
            sites = observed_sites(draw.run().sites)
            return {name: site["value"] for name, site in sites.items() if not is_factor(site)}

        self.groups["observed_data"] = {k: v[0] for k, v in fit.map_draws(read, 1)().items()}
        x, names = fit.inputs.rows[0], fit.record.column_names
        if isinstance(x, np.ndarray) and x.ndim == 2 and "x" not in self.groups["posterior"]:
            self.groups["constant_data"], self.dims["x"] = {"x": x}, [ROW, COLUMN]
        if names and len(set(names)) == len(names):
            self.coords[COLUMN] = names


def _read(run: Run, structure: ModelStructure) -> Any:
    replicas = outcome_values(run, structure.outcomes, structure.row_count)
    recorded = [name for name, site in run.sites.items() if site["type"] == "deterministic"]
    return {
        "posterior": {k: run.sites[k]["value"] for k in [*structure.given.latent_sites, *recorded]},
        "posterior_predictive": {
            name: value
            for name, value in replicas.items()
            if name not in recorded and not name.startswith(DENSITY_OF)
        },
        "log_likelihood": site_log_likelihoods(run.sites),
    }


def _check_size(fit: Posterior, draws: int) -> None:
    latent = sum(int(np.prod(shape)) for shape in fit.structure.given.latent_sites.values())
    # Weights come raw and scaled; rows have a mean, a scale, a replica and a density.
    values = draws * (2 * latent + 4 * fit.inputs.row_count)
    if values > MOST_VALUES:
        raise ValueError(
            f"{draws:,} draws of this fit are about {values:,} numbers, over the limit of "
            f"{MOST_VALUES:,}. Ask for fewer with draws=."
        )


def _dims(fit: Posterior, groups: Mapping[str, Arrays]) -> dict[str, list[str]]:
    dims: dict[str, list[str]] = {}
    x, structure = fit.inputs.rows[0], fit.structure
    for index, (name, layer) in enumerate(structure.given.layers.items()):
        reads_columns = index == 0 and np.shape(x)[1:] == (layer.inputs,)
        inputs, outputs = COLUMN if reads_columns else f"{name}_input", f"{name}_output"
        units = inputs if layer.shape(UNIT) == (layer.inputs,) else f"{name}_input_or_bias"
        axes = [*(f"{name}_axis_{axis}" for axis in range(len(layer.weight_shape) - 1)), outputs]
        axes[layer.group_axis] = inputs
        roles = {WEIGHT: axes, ENTRY: axes, BIAS: [outputs], UNIT: [units]}
        for role, names in roles.items():
            dims[f"{name}_{role}"] = dims[name + layer.site_suffix(role)] = names

    per_row = {name.rpartition(".")[0] for name in structure.per_row_params}
    after_rows = []
    if isinstance(fit.model, Network):
        after_rows, dims["noise"] = [fit.model.likelihood.output_axis], [TARGET_AXIS]
    for arrays in groups.values():
        for name, values in arrays.items():
            is_shared = name in structure.given.latent_sites and name not in per_row
            if not is_shared and values.shape[2:3] == (fit.inputs.row_count,):
                dims.setdefault(name, [ROW, *after_rows])
    return dims
