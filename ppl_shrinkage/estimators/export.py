"""An estimator's export to ArviZ, in its user's units and labels."""

from typing import cast

import numpy as np

from ppl_shrinkage.analysis.export import CLASS, ROW, TARGET_AXIS, Export
from ppl_shrinkage.analysis.forecasts import NumberForecast
from ppl_shrinkage.estimators.forecasts import forecast_of_blocks
from ppl_shrinkage.estimators.recipe.out_of_fold import out_of_fold_blocks
from ppl_shrinkage.estimators.table_fit import Rows, TableFit
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.inference.source import Key
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.model.likelihoods.censored import LOCATION
from ppl_shrinkage.model.likelihoods.hurdle import SIZE, SIZE_SCALE
from ppl_shrinkage.model.likelihoods.location_scale import NOISE
from ppl_shrinkage.model.likelihoods.mixture import COMPONENT_MEAN, COMPONENT_SCALE
from ppl_shrinkage.model.likelihoods.numbers import MEAN, NOISE_SCALE
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.outputs import output_names
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.bounded import AmountTarget
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.predict.targets.positive import PositiveTarget
from ppl_shrinkage.runtime.randomness import as_key_data

# The sites that are in the target's units.
_LOCATIONS = MEAN, LOCATION, COMPONENT_MEAN, SIZE
_SCALES = NOISE_SCALE, NOISE, COMPONENT_SCALE, SIZE_SCALE


def in_users_terms(export: Export, fit: TableFit, given: Rows | None, key: Key) -> Export:
    """Finish the export of an estimator's `Posterior`, on the `given` rows or else the fit's."""
    rows, target = given or cast(Rows, fit.rows), fit.model.target
    export.coords |= {ROW: rows.positions, TARGET_AXIS: target.names}
    export.attributes["units_note"] = "x, the weights and their scales are in standardised units."
    if given is None and len(rows) < (total := fit.record.row_count):
        export.attributes["rows_note"] = (
            f"It holds a random {len(rows):,} of the {total:,} training rows, "
            "so sums over rows, such as elpd_loo, cover only those."
        )
    if fit.record.departure is Departure.ENSEMBLE:
        _calibrate_replicas(
            export, fit.model, rows, np.random.default_rng(np.asarray(as_key_data(key)))
        )
        if given is None:
            _add_out_of_fold(export, fit.model, rows)
        else:
            export.attributes["out_of_fold_note"] = (
                "There is no out_of_fold group, since the folds of rows that are passed in are not "
                "known. Export with no arguments after the fit, or save with compact=False."
            )
    if isinstance(target, NumberTarget):
        _restore_units(export, target, rows.y)
    else:
        export.coords[CLASS] = output_names(target)
        export.attributes["classes_note"] = f"y holds positions in {export.coords[CLASS]}."
    return export


def _calibrate_replicas(
    export: Export, model: FittedModel, rows: Rows, rng: np.random.Generator
) -> None:
    replicas = export.groups["posterior_predictive"]
    shape = replicas[TARGET].shape
    blocks = [block.encoded.sample(shape[1], rng) for _, block in model.blocks_of_features(rows.x)]
    replicas[TARGET] = np.concatenate(blocks, axis=1).reshape(shape)


def _add_out_of_fold(export: Export, model: FittedModel, rows: Rows) -> None:
    observations = Observations.of(model.target.decode(rows.y))
    forecast = forecast_of_blocks(model.target, out_of_fold_blocks(model, rows), observations)
    if isinstance(forecast, NumberForecast):
        shape = export.groups["posterior_predictive"][TARGET].shape[2:]
        lower, upper = np.moveaxis(forecast.interval, -1, 0)
        by_target = {"prediction": forecast.mean, "lower": lower, "upper": upper}
        scores = {name: values.reshape(shape) for name, values in by_target.items()}
        export.dims |= {name: [ROW, TARGET_AXIS] for name in scores}
    else:
        scores, export.dims["probability"] = {"probability": forecast.mean}, [ROW, CLASS]
    export.groups["out_of_fold"] = scores | {"log_density": forecast.log_density}
    export.dims["log_density"] = [ROW]
    export.attributes["out_of_fold_note"] = (
        "Each row is predicted by the one member that left it out, with a 90% interval. The "
        "calibration, and any choice between rounds of Adam, did see it, which can flatter."
    )


def _restore_units(export: Export, target: NumberTarget, y: np.ndarray) -> None:
    is_logarithm = isinstance(target, PositiveTarget)
    # A hurdle's constant noise is a share of its size, and so has no unit.
    scales = set(_SCALES) - ({NOISE} if isinstance(target, AmountTarget) else set())
    for group, arrays in export.groups.items():
        if group == "log_likelihood":
            arrays[TARGET] = arrays[TARGET] - target.log_jacobian(y)
        elif TARGET in arrays and is_logarithm:
            with np.errstate(over="ignore"):  # Draws from a horseshoe prior may be that wild.
                arrays[TARGET] = np.exp(target.scaling.restore(arrays[TARGET]))
        elif TARGET in arrays:
            arrays[TARGET] = target.decode(arrays[TARGET])
        for name in arrays.keys() & _LOCATIONS:
            arrays[name] = target.scaling.restore(arrays[name])
        for name in arrays.keys() & scales:
            arrays[name] = target.scaling.unit * arrays[name]
    if is_logarithm:
        _name_logarithms(export, target.is_chosen)


def _name_logarithms(export: Export, is_chosen: bool) -> None:
    """Rename the sites to `mean_of_log` and `noise_scale_of_log`.

    A user who did not ask for the logarithm also gets the target's own, under the usual names.
    """
    export.dims |= {f"{name}_of_log": export.dims[MEAN] for name in (MEAN, NOISE_SCALE)}
    for arrays in (arrays for arrays in export.groups.values() if MEAN in arrays):
        location = arrays[f"{MEAN}_of_log"] = arrays.pop(MEAN)
        scale = arrays[f"{NOISE_SCALE}_of_log"] = arrays.pop(NOISE_SCALE)
        if is_chosen:
            with np.errstate(over="ignore"):
                arrays[MEAN] = np.exp(location + scale**2 / 2)
                arrays[NOISE_SCALE] = arrays[MEAN] * np.sqrt(np.expm1(scale**2))
