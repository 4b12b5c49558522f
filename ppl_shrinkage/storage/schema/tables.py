"""The schema of an encoder and its columns."""

from ppl_shrinkage.storage.schema.entry import entry

SCHEMA = {
    "Encoder": entry(
        "tables.encoder:Encoder",
        "names",
        "is_named",
        "columns",
        "features",
        "missing_words",
        "styles",
        "imputations",
        "novelty",
    ),
    "Novelty": entry(
        "tables.novelty:Novelty",
        "gap_columns",
        "gap_starts",
        "gap_stops",
        "gap_lags",
        "gap_changes",
        "level_columns",
        "levels",
        "level_variances",
    ),
    "Features": entry(
        "tables.features:Features", "sources", "lower", "upper", "center", "unit", "shapes"
    ),
    "Standardiser": entry("tables.scaling:Standardiser", "center", "spread"),
    "LeftOut": entry("tables.columns:LeftOut", "reason"),
    "Reason": entry("tables.columns:Reason", "value"),
    "Number": entry(
        "tables.columns:Number",
        "center",
        "spread",
        "share_missing",
        "median",
        "core_spread",
        "low",
        "high",
        "is_duration",
        "ends",
    ),
    "Exposure": entry("tables.exposure:Exposure", "unit", "summary", "imputations"),
    "Date": entry("tables.columns:Date", "time", "cycles", "zone"),
    "TimeOfDay": entry("tables.columns:TimeOfDay", "time"),
    "Category": entry("tables.columns:Category", "labels", "shares", "rare_count", "pools_unknown"),
}
