"""A fit as ArviZ's groups of labelled arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np
from jax import Array

from ppl_shrinkage.analysis.arviz_versions import container
from ppl_shrinkage.inference.mcmc.stored import Replay
from ppl_shrinkage.inference.observations import (
    has_improper_prior,
    is_factor,
    log_likelihood,
    observed_sites,
)
from ppl_shrinkage.inference.posterior import DENSITY_OF, Posterior, outcome_values
from ppl_shrinkage.inference.trace import Run
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.likelihoods.classes import CategoricalLikelihood
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.base import ENTRY, UNIT
from ppl_shrinkage.support.checks import check_count, not_a_fit

ROW, COLUMN, TARGET_AXIS, CLASS = "row", "column", "target", "class"
MOST_VALUES = 5 * 10**8
_DRAWS, _PRIOR_DRAWS = 1000, 500
_SAMPLE = ("chain", "draw")
_DRAWN_GROUPS = ("posterior", "posterior_predictive", "log_likelihood", "prior", "prior_predictive")
Arrays = dict[str, np.ndarray]


@singledispatch
def to_arviz(fit: Any, *, draws: int | None = None, key: Any = 0) -> Any:
    """A fit as an `InferenceData` (ArviZ 0.23) or a `DataTree` (ArviZ 1.x).

    It has the groups `posterior`, `prior`, `posterior_predictive`, `prior_predictive`,
    `log_likelihood`, `observed_data`, `constant_data` and `sample_stats`. An improper prior has no
    prior groups. A fit that is no posterior has no `log_likelihood`, since PSIS-LOO would be wrong;
    an ensemble has `out_of_fold` in its place. The attributes say what is missing, and why.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        draws: For a variational fit, by default 1,000, as one chain, so that no R-hat is computed.
            For NUTS, the most to keep of each chain; by default all.
        key: A JAX key or an integer, for the draws.
    """
    raise not_a_fit("to_arviz", fit)


@to_arviz.register
def _(fit: Posterior, *, draws: int | None = None, key: Any = 0) -> Any:
    return Export.of(fit, draws, key).build()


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
        record, inputs = fit._record, fit._inputs
        record.check_has_rows("to_arviz")
        if draws is not None:
            check_count("draws", draws)
        if record.is_sampled:
            fit = fit._thinned(draws)
        count = fit._record.history["lp"].size if record.is_sampled else draws or _DRAWS
        _check_size(fit, count)
        reader = _Reader(fit)
        groups = fit._by_chain(reader.read, inputs, key, count, fit._params)
        export = cls(groups, _dims(fit, groups))
        export._describe(fit)
        export._add_data(fit, reader.observed(key))
        if reader.improper:
            export.attributes["prior_note"] = f"{reader.improper} is improper, and has no draws."
        else:
            prior = Posterior(Replay(fit.model), {}, inputs, record)
            drawn = prior._stack(reader.read, {}, inputs, key, min(count, _PRIOR_DRAWS))
            for ours, name in (
                ("posterior", "prior"),
                ("posterior_predictive", "prior_predictive"),
            ):
                groups[name] = {site: values[None] for site, values in drawn[ours].items()}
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

    def _describe(self, fit: Posterior) -> None:
        record = fit._record
        self.attributes["inference_library"] = "ppl-shrinkage"
        statistics = self.groups["sample_stats"] = dict(record.history)
        if record.is_sampled:
            statistics["tree_depth"] = np.ceil(np.log2(statistics["n_steps"] + 1)).astype(int)
            self.attributes |= {"inference_method": "NUTS", "approximate": "no"}
        else:
            statistics["loss"] = record.frame()["loss"].to_numpy()
            self.attributes |= {"inference_method": "variational EM", "approximate": "yes"}
            self.attributes["posterior_note"] = (
                "These are independent draws from an approximate posterior, so R-hat and the "
                "effective sample size say nothing about its quality."
            )
        self.dims |= {name: list(_SAMPLE) if record.is_sampled else ["step"] for name in statistics}
        if record.departure:
            del self.groups["log_likelihood"]
            self.attributes["log_likelihood_note"] = (
                f"There is no log_likelihood group: {record.departure}, so the draws are not from "
                "the posterior given every row, which PSIS-LOO needs."
            )

    def _add_data(self, fit: Posterior, observed: Arrays) -> None:
        self.groups["observed_data"] = observed
        x, names = fit._inputs.rows[0], fit._record.column_names
        if isinstance(x, np.ndarray) and x.ndim == 2 and "x" not in self.groups["posterior"]:
            self.groups["constant_data"], self.dims["x"] = {"x": x}, [ROW, COLUMN]
        if names and len(set(names)) == len(names):
            self.coords[COLUMN] = names


class _Reader:
    def __init__(self, fit: Posterior) -> None:
        self._fit, self._latent = fit, list(fit._survey.given.latent_sites)
        self.improper = ""

    def read(self, run: Run) -> Any:
        outcomes, observed = self._fit._survey.outcomes, observed_sites(run.sites)
        for name in self._latent:
            if has_improper_prior(run.sites[name]):
                self.improper = f"The prior of {name!r}"
        replicas = outcome_values(run, outcomes, self._fit._inputs.row_count)
        recorded = [name for name, site in run.sites.items() if site["type"] == "deterministic"]
        return {
            "posterior": {name: run.sites[name]["value"] for name in [*self._latent, *recorded]},
            "posterior_predictive": {
                name: value
                for name, value in replicas.items()
                if name not in recorded and not name.startswith(DENSITY_OF)
            },
            "log_likelihood": {
                name: log_likelihood(site, scaled=False)
                for name, site in observed.items()
                if not (is_factor(site) and site["fn"].batch_shape == ())
            },
        }

    def observed(self, key: Any) -> Arrays:
        def read(run: Run) -> dict[str, Array]:
            return {k: s["value"] for k, s in observed_sites(run.sites).items() if not is_factor(s)}

        values = self._fit._stack(read, self._fit._params, self._fit._inputs, key, 1)
        return {name: value[0] for name, value in values.items()}


def _check_size(fit: Posterior, draws: int) -> None:
    latent = sum(int(np.prod(shape)) for shape in fit._survey.given.latent_sites.values())
    # Weights come raw and scaled; rows have a mean, a scale, a replica and a density.
    values = draws * (2 * latent + 4 * fit._inputs.row_count)
    if values > MOST_VALUES:
        raise ValueError(
            f"{draws:,} draws of this fit are about {values:,} numbers, over the limit of "
            f"{MOST_VALUES:,}. Ask for fewer with draws=."
        )


def _dims(fit: Posterior, groups: Mapping[str, Arrays]) -> dict[str, list[str]]:
    dims: dict[str, list[str]] = {}
    x, survey = fit._inputs.rows[0], fit._survey
    for index, (name, layer) in enumerate(survey.given.layers.items()):
        reads_columns = index == 0 and np.shape(x)[1:] == (layer.inputs,)
        inputs, outputs = COLUMN if reads_columns else f"{name}_input", f"{name}_output"
        units = inputs if layer.shape(UNIT) == (layer.inputs,) else f"{name}_input_or_bias"
        roles = {
            WEIGHT: [inputs, outputs],
            ENTRY: [inputs, outputs],
            BIAS: [outputs],
            UNIT: [units],
        }
        for role, names in roles.items():
            dims[f"{name}_{role}"] = dims[name + layer.site_suffix(role)] = names

    per_row = {name.rpartition(".")[0] for name in survey.per_row_params}
    after_rows = []
    if isinstance(fit.model, Network):
        is_categorical = isinstance(fit.model.likelihood, CategoricalLikelihood)
        after_rows, dims["noise"] = [CLASS if is_categorical else TARGET_AXIS], [TARGET_AXIS]
    for arrays in groups.values():
        for name, values in arrays.items():
            is_shared = name in survey.given.latent_sites and name not in per_row
            if not is_shared and values.shape[2:3] == (fit._inputs.row_count,):
                dims.setdefault(name, [ROW, *after_rows])
    return dims
