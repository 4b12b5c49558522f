"""A fit as ArviZ's groups of labelled arrays."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from ppl_shrinkage.analysis.arviz_versions import container, without_flat_tails
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.observations import (
    counted_targets,
    is_factor,
    log_joint,
    log_likelihood,
    observed_sites,
    site_log_likelihoods,
)
from ppl_shrinkage.inference.outcomes import DENSITY_OF, Outcomes
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Arrays, Draw, Key
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.trace import ReplayedRun, Run
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.base import ENTRY, UNIT
from ppl_shrinkage.support.checks import check_choice, check_count

ROW, COLUMN, TARGET_AXIS, CLASS = "row", "column", "target", "class"
MOST_VALUES = 5 * 10**8
_PRIOR_DRAWS = 500
_SAMPLE = ("chain", "draw")
_UNDRAWN_GROUPS = ("observed_data", "constant_data", "out_of_fold")


def to_arviz(
    fit: Fit,
    *data: Any,
    draws: int | None = None,
    key: Key = 0,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
) -> Any:
    """A fit as an `InferenceData` (ArviZ 0.23) or a `DataTree` (ArviZ 1.x).

    It has the groups `posterior`, `prior`, `posterior_predictive`, `prior_predictive`,
    `log_likelihood`, `log_prior`, `observed_data`, `constant_data` and `sample_stats`. An improper
    prior has no draws of the prior. A fit that is no posterior has no `log_likelihood` and no
    `log_prior`, since importance weights would be wrong; an estimator's ensemble has `out_of_fold`
    in their place. The attributes say what is missing.

    The rows are the dimension `row`, and `_index` follows a plate's name that a site has too.
    `constant_data` holds the model's array arguments: the first as `x`, and the others by name. A
    variational fit's `sample_stats` has each draw's log joint `lp`, and its history along `step`.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: The rows and their targets; by default the training rows, if the fit has kept them.
            Other rows than those get no `log_likelihood`.
        draws: For a variational fit, by default 1,000, as one chain, so that no R-hat is computed.
            For a sampled fit, the most to keep of each chain; by default all.
        key: A JAX key or an integer, for the draws.
        coords: Labels for the entries of dimensions, by name. A plate is a dimension of its name.
        dims: Names for a variable's dimensions, after the chain and the draw.
    """
    return view_of(fit).export(data, draws, key).labelled(coords or {}, dims or {}).build()


@dataclass
class Export:
    """Plain arrays, which an estimator may put back into its user's units before `build`."""

    groups: dict[str, Arrays]
    #: The dimensions of each variable, after any chain and draw.
    dims: dict[str, list[str]]
    coords: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    #: The coordinates that the user gave, each of which must be used.
    wanted_coords: set[str] = field(default_factory=set)
    #: The statistics of each training step.
    history: Arrays = field(default_factory=dict)
    #: Each latent site's log density. It has the sites' names but not their units, so is no group.
    log_prior: Arrays = field(default_factory=dict)

    @classmethod
    def of(cls, fit: Posterior, data: tuple[Any, ...], draws: int | None, key: Key) -> "Export":
        given = fit.on_rows(data, "to_arviz")
        departure = given.explain_departure()
        if data and not (departure or fit.was_fitted_on(given.inputs)):
            departure = "these are not the training rows, in their order"
        fit = given
        if draws is not None:
            check_count("draws", draws)
        positions = fit.source.by_chain(fit.stacked_params, draws)
        _check_size(fit, positions.size)
        read = partial(_read, structure=fit.structure)
        groups = fit.map_draws(lambda draw: read(draw.run()), positions, key)()
        log_prior = groups.pop("log_prior")
        export = cls(groups, _dims(fit, groups), log_prior={} if departure else log_prior)
        export._describe(fit, positions, departure)

        def read_prior(draw: Draw) -> dict[str, dict[str, Any]]:
            return read(ReplayedRun({}, draw.stream).through(draw.inputs.bind(draw.model)))

        try:
            prior = fit.map_draws(read_prior, positions.reshape(1, -1)[:, :_PRIOR_DRAWS], key)()
            groups |= {
                "prior": prior["posterior"],
                "prior_predictive": prior["posterior_predictive"],
            }
        except NotImplementedError:
            export.attributes["prior_note"] = "A prior is improper, or has no way to be drawn from."
        export._add_data(fit)
        return export

    def labelled(self, coords: Mapping[str, Any], dims: Mapping[str, Sequence[str]]) -> Self:
        for name, axes in dims.items():
            check_choice("A name in dims", name, sorted(self._variables))
            self.dims[name] = [axes] if isinstance(axes, str) else list(axes)
        self.coords |= {self._dim_name(name): np.asarray(labels) for name, labels in coords.items()}
        self.wanted_coords = set(map(self._dim_name, coords))
        return self

    def build(self) -> Any:
        import xarray

        datasets, groups = {}, {**self.groups, "log_prior": self.log_prior}
        densities = groups.get("log_likelihood", {})
        groups["log_likelihood"] = {name: without_flat_tails(v) for name, v in densities.items()}
        for group, arrays in groups.items():
            leading = () if group in _UNDRAWN_GROUPS else _SAMPLE
            # A slash, as in a scope's prefix, would break netCDF.
            variables = {
                name.replace("/", "."): (self._dims_of(name, leading, values.ndim), values)
                for name, values in arrays.items()
            }
            # As coordinates, since every variable of that group must go by chain and draw.
            by_step = {k: ("step", v) for k, v in self.history.items() if group == "sample_stats"}
            dataset = xarray.Dataset(variables, by_step, self.attributes)
            coords = {d: self.coords.get(str(d), np.arange(n)) for d, n in dataset.sizes.items()}
            datasets[group] = dataset.assign_coords(coords)
        known = sorted({str(name) for dataset in datasets.values() for name in dataset.sizes})
        for name in self.wanted_coords:
            check_choice("A name in coords", name, known)
        return container({name: d for name, d in datasets.items() if d}, self.attributes)

    @property
    def _variables(self) -> set[str]:
        return {name for arrays in self.groups.values() for name in arrays}

    def _dims_of(self, name: str, leading: tuple[str, ...], count: int) -> list[str]:
        known = [*leading, *self.dims.get(name, [])]
        rest = [f"{name}_dim_{axis - len(leading)}" for axis in range(len(known), count)]
        return list(map(self._dim_name, (known + rest)[:count]))

    def _dim_name(self, name: str) -> str:
        is_taken = name in self.groups["posterior"] or name in self.groups["posterior_predictive"]
        return name.replace("/", ".") + "_index" * is_taken

    def _describe(self, fit: Posterior, positions: np.ndarray, departure: str) -> None:
        log = fit.log
        self.attributes |= {"inference_library": "ppl-shrinkage", **log.attributes()}
        self.groups["sample_stats"] |= log.by_draw(positions)
        self.history = log.by_step()
        if departure:
            del self.groups["log_likelihood"]
            self.attributes["log_likelihood_note"] = (
                f"There is no log_likelihood group: {departure}, so the draws are not "
                "from the posterior given every row, which PSIS-LOO needs."
            )

    def _add_data(self, fit: Posterior) -> None:
        def read(draw: Draw) -> dict[str, tuple[jax.Array, jax.Array]]:
            sites = {k: s for k, s in observed_sites(draw.run().sites).items() if not is_factor(s)}
            return {name: (site["value"], counted_targets(site)) for name, site in sites.items()}

        self.groups["observed_data"] = {}
        for name, ((values,), (is_counted,)) in fit.map_draws(read, 1)().items():
            self.groups["observed_data"][name] = values
            if not is_counted.all():
                self._leave_out_masked(name, is_counted)
        self.groups["constant_data"], names = {}, fit.record.column_names
        for name, values, has_rows in _named_arrays(fit):
            if name not in {ROW, COLUMN, *self._variables}:
                self.groups["constant_data"][name] = values
                self.dims[name] = [
                    ROW,
                    *[COLUMN] * (values is fit.inputs.rows[0] and values.ndim == 2),
                ] * has_rows
        if names and len(set(names)) == len(names):
            self.coords[COLUMN] = names

    def _leave_out_masked(self, name: str, is_counted: np.ndarray) -> None:
        """Drop masked entries, which ArviZ would score. The rest lie along one labelled axis."""
        axis, data = f"{name}_entry", self.groups["observed_data"]
        self.dims[name], self.coords[axis] = [axis], np.flatnonzero(is_counted)
        data[name] = data[name][is_counted]
        for group, arrays in self.groups.items():
            if name in arrays and group not in _UNDRAWN_GROUPS:
                arrays[name] = arrays[name][:, :, is_counted]


def _read(run: Run, structure: ModelStructure) -> dict[str, dict[str, Any]]:
    replicas = Outcomes(run, structure.outcomes).replicas(structure.row_count)
    recorded = [name for name, site in run.sites.items() if site["type"] == "deterministic"]
    likelihoods = site_log_likelihoods(run.sites)
    factors = [k for k in observed_sites(run.sites) if k not in likelihoods]
    return {
        "posterior": {k: run.sites[k]["value"] for k in [*structure.given.latent_sites, *recorded]},
        "posterior_predictive": {
            name: value
            for name, value in replicas.items()
            if (name not in recorded or name in structure.outcomes)
            and not name.startswith(DENSITY_OF)
        },
        "log_likelihood": likelihoods,
        "log_prior": {
            name: log_likelihood(run.sites[name])
            for name in [*structure.given.latent_sites, *factors]
        },
        "sample_stats": {"lp": log_joint(run.sites)},
    }


def _named_arrays(fit: Posterior) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Name each array argument, and say if it has rows. The first is x, unless another is."""
    parameters = list(inspect.signature(fit.model).parameters.values())
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    names += [f"argument_{i + 1}" for i in range(len(names), len(fit.inputs.rows))]
    by_row = dict(zip(names if "x" in names else ["x", *names[1:]], fit.inputs.rows, strict=False))
    for arguments, has_rows in ((by_row, True), (fit.inputs.keywords, False)):
        for path, values in jax.tree.leaves_with_path(arguments):
            yield jax.tree_util.keystr(path, simple=True, separator="_"), values, has_rows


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

    per_row = structure.per_row_sites
    likelihood = fit.model.likelihood if isinstance(fit.model, Network) else None
    if likelihood:
        dims["noise"] = [TARGET_AXIS]
    for arrays in groups.values():
        for name, values in arrays.items():
            is_shared = name in structure.given.latent_sites and name not in per_row
            if not is_shared and values.shape[2:3] == (fit.inputs.row_count,):
                dims.setdefault(name, [ROW, *(likelihood.axes_of(name) if likelihood else ())])
    for name, plates in structure.given.plates.items():
        known = dims.setdefault(name, [])
        known += [plate or f"{name}_dim_{axis}" for axis, plate in enumerate(plates)][len(known) :]
    return dims
