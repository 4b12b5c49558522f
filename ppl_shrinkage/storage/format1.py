"""The content of a version 1 file, as version 2 would have written it."""

import math
from typing import Any

Node = dict[str, Any]
_DEPARTURES = {
    "it is an ensemble": "ensemble",
    "its weights are point estimates": "point_estimates",
    "it has been pruned": "pruned",
    "its KL weight is": "tempered",
    "its rows are weighted": "weighted_rows",
}


def upgrade(kind: str, old: Node) -> Any:
    if kind == "posterior":
        is_sampled = old["guide"] is None
        params = {
            name: value if is_sampled else value[None] for name, value in old["params"].items()
        }
        return _posterior(old, params, old["guide"], old["data"], old["model_kwargs"])

    params, rows, encoder = old["params"], old["rows"], _encoder(old)
    if old["record"]["max_tree_depth"] is not None:
        params, family = {name: value[0] for name, value in params.items()}, None
    else:
        family = {
            "init_std": 0.01,
            "point_estimates": not any(name.endswith(".log_std") for name in params),
            "refine_scales": any(name.endswith(".log_refinement") for name in params),
        }
    target, calibration = (_numbers if kind == "regressor" else _classes)(old)
    predictor = {
        "type": "Predictor",
        "encoder": encoder,
        "target": {
            "names": old["target_names"],
            "likelihood": old["network"]["likelihood"],
            **target,
        },
        "posterior": _posterior(old, params, family, [rows["x"], rows["y"]], _dict({})),
        "calibration": calibration,
        "key_data": old["words"],
        "draws_per_member": old["draws_per_member"],
        "row_details": [rows["weights"], rows["folds"], rows["positions"]],
        "known_relevance": _dict(old["relevance"]),
    }
    settings = {k: {"tuple": v} if isinstance(v, list) else v for k, v in old["settings"].items()}
    return [_dict(settings), predictor]


def _posterior(old: Node, params: Node, family: Node | None, rows: Any, shared: Any) -> Node:
    record = dict(old["record"])
    sampler = {"type": "NUTS", "max_tree_depth": record.pop("max_tree_depth")}
    source = {"type": "StoredChains", "sampler_name": "NUTS", "sampler": sampler}
    if family is not None:
        source = {"type": "VariationalMembers", "family": {"type": "Family", **family}}
    if sentence := record["departure"]:
        (value,) = (value for start, value in _DEPARTURES.items() if sentence.startswith(start))
        record["departure"] = {"type": "Departure", "value": value}
    last_kl_weight = float(record["history"].get("kl_weight", [1.0])[-1])
    record |= {
        "history": _dict(record["history"]),
        "kl_weight": old.get("kl_weight", last_kl_weight),
        "pruned": record["pruned"] and {"type": "Pruned", **record["pruned"]},
    }
    return {
        "type": "Posterior",
        "model": old["network"],
        "source": source,
        "stacked_params": _dict(params),
        "inputs": {"type": "Inputs", "rows": rows, "shared": shared},
        "record": {"type": "Record", **record},
    }


def _encoder(old: Node) -> Node:
    return {
        "type": "Encoder",
        "names": old["column_names"],
        "is_named": old["has_feature_names"],
        "columns": list(map(_column, old["columns"])),
        "features": {"type": "Features", **old["features"]},
        "missing_words": old.get("missing_words", []),
    }


def _column(old: Node) -> Node:
    if old["type"] == "LeftOut":
        return old | {"reason": {"type": "Reason", "value": old["reason"].removeprefix("it is ")}}
    return old | {"time": {"type": "Number", **old["time"]}} if old["type"] == "Date" else old


def _numbers(old: Node) -> tuple[Node, Node]:
    kind = {False: "NumberTarget", True: "PositiveTarget"}[old["target"]["positive"]]
    target = {"type": kind, "scaling": {"type": "Standardiser", **old["target"]["scaling"]}}
    if old["calibration"] is None:
        return target, {"type": "EveryDraw", "df": old["network"]["likelihood"].get("df", math.inf)}
    return target, {"type": "VarianceCalibration", **old["calibration"]}


def _classes(old: Node) -> tuple[Node, Node]:
    classes = old["classes"]
    if isinstance(classes, list):
        labels = [{"interval": [*c.values()]} if isinstance(c, dict) else c for c in classes]
        classes = {"objects": labels}
    kind = "EveryLogit" if old["calibration"] is None else "Sharpness"
    return {"type": "ClassTarget", "classes": classes}, {"type": kind, **(old["calibration"] or {})}


def _dict(values: Node) -> Node:
    return {"dict": list(map(list, values.items()))}
