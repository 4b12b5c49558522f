"""How a fitted estimator is laid out in a model file."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.estimators.calibration import Calibration
from ppl_shrinkage.estimators.ensemble import Ensemble
from ppl_shrinkage.estimators.fit import Fit
from ppl_shrinkage.estimators.fitted import Fitted
from ppl_shrinkage.estimators.recipe.rows import Rows
from ppl_shrinkage.estimators.recipe.settings import MOST_DRAWS
from ppl_shrinkage.estimators.targets.numbers import TargetScale
from ppl_shrinkage.estimators.tasks import Sharpness, task_for
from ppl_shrinkage.inference.posterior_file import check_shapes
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.specs import from_spec, to_spec
from ppl_shrinkage.storage.archive import write_archive
from ppl_shrinkage.support.files import PathLike
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.features import MOST_FEATURES, Features
from ppl_shrinkage.tables.scaling import Standardiser

REGRESSOR, CLASSIFIER = "regressor", "classifier"


def save_estimator(path: PathLike, estimator: Any, fitted: Fitted) -> None:
    settings = estimator.get_params(deep=False)
    if isinstance(settings["random_state"], np.random.RandomState):
        # The fit has moved it on, so it could not repeat that fit anyway.
        settings["random_state"] = None
    fit, ensemble, target = fitted.fit, fitted.fit.ensemble, fitted.target
    content = {
        "settings": {name: to_spec(value) for name, value in settings.items()},
        "column_names": fitted.column_names,
        "has_feature_names": hasattr(estimator, "feature_names_in_"),
        "columns": fitted.encoder.to_json(),
        "missing_words": fitted.missing_words,
        "features": fit.features._asdict(),
        "target_names": fitted.target_names,
        "network": to_spec(ensemble.network),
        "params": ensemble.params,
        "words": ensemble.key_data,
        "draws_per_member": ensemble.draws_per_member,
        "reserved_inputs": ensemble.reserved_inputs,
        "calibration": fit.calibration and asdict(fit.calibration),
        "kl_weight": fit.kl_weight,
        "relevance": fitted.relevance(),
        "rows": fit.rows._asdict(),
        "record": asdict(fit.record),
    }
    if isinstance(target, TargetScale):
        write_archive(path, REGRESSOR, content | {"target": asdict(target)})
    else:
        labels = list(map(_label_to_json, target)) if target.dtype == object else target
        write_archive(path, CLASSIFIER, content | {"classes": labels})


def _label_to_json(label: Any) -> Any:
    if isinstance(label, pd.Interval) and isinstance(label.left, Real):
        return {"left": label.left, "right": label.right, "closed": label.closed}
    if not isinstance(label, str | Real | np.generic):
        raise TypeError(f"Cannot save the label {label!r}. Fit on y.astype(str), or use pickle.")
    return label


def restore_estimator(content: Mapping[str, Any], estimator_class: type) -> Any:
    target: Any
    if "target" in content:
        scale = content["target"]
        target = TargetScale(Standardiser(**scale["scaling"]), scale["positive"])
    else:
        labels = content["classes"]
        if isinstance(labels, list):
            labels = np.array(
                [pd.Interval(**v) if isinstance(v, dict) else v for v in labels], object
            )
        target = labels
    encoder, names = Encoder.from_json(content["columns"]), list(content["column_names"])
    fit = _restore_fit(content, getattr(target, "positive", False))
    fitted = Fitted(
        fit, encoder, names, content["target_names"], target, dict(content["relevance"])
    )
    fitted.missing_words = tuple(map(str, content.get("missing_words", ())))
    if len(encoder.columns) != len(names) or len(fitted.owners) != fit.rows.x.shape[1]:
        raise ValueError("its columns do not match its network")

    estimator = estimator_class(**{k: from_spec(v) for k, v in content["settings"].items()})
    estimator._fitted, estimator.n_features_in_ = fitted, len(names)
    if content["has_feature_names"]:
        estimator.feature_names_in_ = np.array(names, dtype=object)
    _check_predicts(estimator)
    return estimator


def _check_predicts(estimator: Any) -> None:
    """One row of missing values reads every part, and compiles what any prediction would."""
    names = getattr(estimator, "feature_names_in_", range(estimator.n_features_in_))
    with warnings.catch_warnings(action="ignore"):
        predictions = estimator._prediction_table(pd.DataFrame(np.nan, [0], names), 0.9)
    if predictions.isna().any(axis=None):
        raise ValueError("its predictions are not numbers")


def _restore_fit(content: Mapping[str, Any], positive: bool) -> Fit:
    network, record = from_spec(content["network"]), Record.from_json(content["record"])
    draws, reserved = int(content["draws_per_member"]), int(content["reserved_inputs"])
    if reserved > MOST_FEATURES:
        raise ValueError(f"it reserves {reserved:,} inputs")
    ensemble = Ensemble(
        network, content["params"], content["words"], draws, record.is_sampled, reserved
    )
    if not 0 < draws * ensemble.members <= 2 * MOST_DRAWS:
        raise ValueError(f"it asks for {draws:,} draws a member")
    kind = Calibration if "target" in content else Sharpness
    calibration = content["calibration"] and kind(**content["calibration"])
    task, rows = task_for(network.likelihood, positive), Rows(**content["rows"])
    features = Features(**content["features"])
    fit = Fit(ensemble, task, calibration, content["kl_weight"], features, rows, record)
    check_shapes(ensemble.member(0), fit.member(0)._survey, record)
    return fit
