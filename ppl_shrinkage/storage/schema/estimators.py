"""The schema of a fitted estimator."""

from ppl_shrinkage.storage.schema.entry import entry

_NUMBER = ("names", "likelihood", "scaling", "is_chosen", "limits")
_NETWORK = ("network", "weights", "inputs", "key_data", "draws_per_member", "propagates")

SCHEMA = {
    "TableFit": entry(
        "estimators.table_fit:TableFit",
        "model",
        "record",
        "rows",
        "relevance",
        "diagnosis",
        "left_out_diagnosis",
        "units",
        "has_censoring",
        "is_weighted",
    ),
    "Rows": entry(
        "estimators.table_fit:Rows",
        "x",
        "y",
        "weights",
        "folds",
        "positions",
        "groups",
        "qualifiers",
    ),
    "Qualifiers": entry("predict.qualifiers:Qualifiers", "exposure", "is_censored"),
    "FittedModel": entry(
        "predict.model:FittedModel",
        "encoder",
        "network",
        "calibration",
        "target",
        "background",
        "mean_shares",
    ),
    "FittedNetwork": entry("predict.network:FittedNetwork", *_NETWORK),
    "LinearisedNetwork": entry("predict.linearised:LinearisedNetwork", *_NETWORK),
    "FactorWeights": entry("predict.weights:FactorWeights", "params", "family"),
    "ResampledWeights": entry(
        "predict.weights:ResampledWeights", "params", "family", "group_size", "addresses"
    ),
    "SampledWeights": entry(
        "predict.weights:SampledWeights", "params", "sampler_name", "chain_weights"
    ),
    "NumberTarget": entry("predict.targets.numbers:NumberTarget", *_NUMBER),
    "MixtureTarget": entry("predict.targets.numbers:MixtureTarget", *_NUMBER),
    "PositiveTarget": entry(
        "predict.targets.positive:PositiveTarget", *_NUMBER, "highest_location", "limited_variance"
    ),
    "CensoredTarget": entry("predict.targets.bounded:CensoredTarget", *_NUMBER, "low", "high"),
    "CountTarget": entry("predict.targets.bounded:CountTarget", *_NUMBER, "std"),
    "AmountTarget": entry("predict.targets.bounded:AmountTarget", *_NUMBER, "std", "highest_size"),
    "ClassTarget": entry(
        "predict.targets.classes:ClassTarget", "names", "likelihood", "classes", "order"
    ),
    "MixtureOfDraws": entry("predict.calibration.variance:MixtureOfDraws", "df"),
    "VarianceCalibration": entry(
        "predict.calibration.variance:VarianceCalibration",
        "df",
        "noise_factor",
        "weight_factor",
        "floor",
    ),
    "MixtureOfComponents": entry("predict.calibration.mixture:MixtureOfComponents"),
    "ComponentCalibration": entry(
        "predict.calibration.mixture:ComponentCalibration",
        "df",
        "noise_factor",
        "weight_factor",
        "smallest_scale",
    ),
    "MixtureOfHurdles": entry("predict.calibration.hurdle:MixtureOfHurdles"),
    "HurdleCalibration": entry("predict.calibration.hurdle:HurdleCalibration", "sizes"),
    "MixtureOfLogits": entry("predict.calibration.temperature:MixtureOfLogits"),
    "TemperatureScaling": entry(
        "predict.calibration.temperature:TemperatureScaling", "factor", "offsets"
    ),
}
