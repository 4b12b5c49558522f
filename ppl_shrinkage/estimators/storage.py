"""What a fitted regressor consists of, and how that is laid out in a model file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.calibration import Calibration
from ppl_shrinkage.estimators.encoding import Standardiser
from ppl_shrinkage.estimators.ensemble import Ensemble
from ppl_shrinkage.estimators.recipe import Fit
from ppl_shrinkage.estimators.specs import from_spec, to_spec
from ppl_shrinkage.support.archive import write_archive
from ppl_shrinkage.support.files import PathLike

FILE_KIND = "regressor"


@dataclass(frozen=True)
class Fitted:
    fit: Fit
    x_scaling: Standardiser
    y_scaling: Standardiser
    target_names: list[str]


def save_regressor(path: PathLike, regressor: Any, fitted: Fitted) -> None:
    settings = regressor.get_params(deep=False)
    if isinstance(settings["random_state"], np.random.RandomState):
        # The fit has moved it on, so it could not repeat that fit anyway.
        settings["random_state"] = None
    ensemble, calibration = fitted.fit.ensemble, fitted.fit.calibration
    content = {
        "settings": {name: to_spec(value) for name, value in settings.items()},
        "feature_names": to_spec(getattr(regressor, "feature_names_in_", None)),
        "target_names": fitted.target_names,
        "x_scaling": asdict(fitted.x_scaling),
        "y_scaling": asdict(fitted.y_scaling),
        "network": to_spec(ensemble.network),
        "params": ensemble.params,
        "words": ensemble.words,
        "draws_per_member": ensemble.draws_per_member,
        "calibration": calibration and asdict(calibration),
        "kl_weight": fitted.fit.kl_weight,
    }
    write_archive(path, FILE_KIND, content)


def restore_regressor(content: Mapping[str, Any], regressor_class: type) -> Any:
    network = from_spec(content["network"])
    ensemble = Ensemble(network, content["params"], content["words"], content["draws_per_member"])
    calibration = content["calibration"] and Calibration(**content["calibration"])
    x_scaling, y_scaling = (Standardiser(**content[name]) for name in ("x_scaling", "y_scaling"))
    fit = Fit(ensemble, calibration, content["kl_weight"])

    regressor = regressor_class(**{k: from_spec(v) for k, v in content["settings"].items()})
    regressor._fitted = Fitted(fit, x_scaling, y_scaling, content["target_names"])
    regressor.n_features_in_ = len(x_scaling.center)
    if content["feature_names"] is not None:
        regressor.feature_names_in_ = np.array(content["feature_names"], dtype=object)
    return regressor
