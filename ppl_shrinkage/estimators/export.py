"""An estimator's fit for ArviZ, in its user's units and names."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_shrinkage.analysis.export import CLASS, ROW, TARGET_AXIS, Export
from ppl_shrinkage.analysis.forecasts import NumberForecast
from ppl_shrinkage.estimators.fitted import Fitted
from ppl_shrinkage.estimators.targets.numbers import TargetScale
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.model.likelihoods.location_scale import MEAN, NOISE_SCALE
from ppl_shrinkage.support.randomness import as_key_data


def export(fitted: Fitted, draws: int | None, key: Any) -> Export:
    fit = replace(fitted.fit, record=replace(fitted.fit.record, column_names=fitted.input_names))
    is_ensemble = fit.ensemble.members > 1
    found = Export.of(fit.all_members() if is_ensemble else fit.member(0), draws, key)
    found.coords |= {ROW: fit.rows.positions, TARGET_AXIS: fitted.target_names}
    found.attributes["units_note"] = "x, the weights and their scales are in standardised units."
    if len(fit.rows.x) < fit.record.row_count:
        found.attributes["rows_note"] = (
            f"It holds a random {len(fit.rows.x):,} of the {fit.record.row_count:,} training rows, "
            "so sums over rows, such as elpd_loo, cover only those."
        )
    if is_ensemble:
        _add_calibrated(found, fitted, np.random.default_rng(np.asarray(as_key_data(key))))
    if isinstance(fitted.target, TargetScale):
        _restore_units(found, fitted.target, fit.rows.y)
    else:
        found.coords[CLASS] = [str(label) for label in fitted.target]
        found.attributes["classes_note"] = f"y holds positions in {found.coords[CLASS]}."
    return found


def _add_calibrated(found: Export, fitted: Fitted, rng: np.random.Generator) -> None:
    fit, predictive = fitted.fit, found.groups["posterior_predictive"]
    shape = predictive[TARGET].shape
    blocks = [block.sample(shape[1], rng) for _, block in fit.predictive_by_block(fit.rows.x)]
    predictive[TARGET] = np.concatenate(blocks, axis=1).reshape(shape)

    left_out = fitted.forecast(fit.left_out_by_block(), fit.rows.y)
    if isinstance(left_out, NumberForecast):
        lower, upper = np.moveaxis(left_out.interval, -1, 0)
        by_target = {"prediction": left_out.mean, "lower": lower, "upper": upper}
        scores = {name: values.reshape(shape[2:]) for name, values in by_target.items()}
        found.dims |= {name: [ROW, TARGET_AXIS] for name in scores}
    else:
        scores, found.dims["probability"] = {"probability": left_out.mean}, [ROW, CLASS]
    found.groups["out_of_fold"] = scores | {"log_density": left_out.log_density}
    found.dims["log_density"] = [ROW]
    found.attributes["out_of_fold_note"] = (
        "Each row is predicted by the one member that left it out, with a 90% interval. The choice "
        "of columns, the KL weight and the calibration did see it, which can flatter the scores."
    )


def _restore_units(found: Export, scale: TargetScale, y: np.ndarray) -> None:
    for group in ("posterior_predictive", "prior_predictive", "observed_data"):
        if arrays := found.groups.get(group):
            values = scale.scaling.restore(arrays[TARGET])
            with np.errstate(over="ignore"):  # a horseshoe prior's draws can be that large
                arrays[TARGET] = np.exp(values) if scale.positive else values
    for group in ("posterior", "prior"):
        if arrays := found.groups.get(group):
            suffix = "_of_log" if scale.positive else ""
            arrays[MEAN + suffix] = scale.scaling.restore(arrays.pop(MEAN))
            arrays[NOISE_SCALE + suffix] = scale.scaling.unit * arrays.pop(NOISE_SCALE)
            found.dims |= dict.fromkeys((MEAN + suffix, NOISE_SCALE + suffix), found.dims[MEAN])
            if "noise" in arrays:
                arrays["noise"] = scale.scaling.unit * arrays["noise"]
    if arrays := found.groups.get("log_likelihood"):
        arrays[TARGET] = arrays[TARGET] - scale.log_stretch(y).sum(axis=1)
