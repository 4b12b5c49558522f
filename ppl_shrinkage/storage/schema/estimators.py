"""The schema of a fitted estimator."""

from ppl_shrinkage.storage.schema.entry import entry

SCHEMA = {
    "Predictor": entry(
        "estimators.predictor:Predictor",
        "encoder",
        "target",
        "posterior",
        "calibration",
        "key_data",
        "draws_per_member",
        "row_details",
        "known_relevance",
        "propagates",
        "reserved_inputs",
    ),
    "NumberTarget": entry(
        "estimators.targets.numbers:NumberTarget", "names", "likelihood", "scaling", "is_chosen"
    ),
    "PositiveTarget": entry(
        "estimators.targets.positive:PositiveTarget",
        "names",
        "likelihood",
        "scaling",
        "is_chosen",
        "fence",
    ),
    "CensoredTarget": entry(
        "estimators.targets.censored:CensoredTarget",
        "names",
        "likelihood",
        "scaling",
        "is_chosen",
        "low",
        "high",
    ),
    "CountTarget": entry(
        "estimators.targets.counts:CountTarget",
        "names",
        "likelihood",
        "scaling",
        "is_chosen",
        "std",
    ),
    "MixtureTarget": entry(
        "estimators.targets.mixture:MixtureTarget", "names", "likelihood", "scaling", "is_chosen"
    ),
    "ClassTarget": entry(
        "estimators.targets.classes:ClassTarget", "names", "likelihood", "classes"
    ),
    "EveryDraw": entry("estimators.targets.variances:EveryDraw", "df"),
    "VarianceCalibration": entry(
        "estimators.targets.variances:VarianceCalibration",
        "df",
        "noise_factor",
        "weight_factor",
        "floor",
    ),
    "EveryLogit": entry("estimators.targets.classes:EveryLogit"),
    "Sharpness": entry("estimators.targets.classes:Sharpness", "factor"),
    "EveryComponent": entry("estimators.targets.mixture:EveryComponent"),
    "ComponentCalibration": entry(
        "estimators.targets.mixture:ComponentCalibration",
        "df",
        "noise_factor",
        "weight_factor",
        "smallest_scale",
    ),
}
