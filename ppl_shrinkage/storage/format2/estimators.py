"""Version 2's form of a fitted estimator, upgraded."""

from collections.abc import Callable
from typing import Any

import numpy as np

Node = dict[str, Any]
_WEIGHTS = {
    "VariationalMembers": "FactorWeights",
    "ResampledMembers": "ResampledWeights",
    "StoredChains": "SampledWeights",
}
_BACKGROUND_ROWS = 32


def _predictor(old: Node) -> Node:
    """A `Posterior` with its rows becomes a network's arrays, a record, and the rows."""
    posterior, record = old["posterior"], old["posterior"]["record"]
    arrays = posterior["inputs"]["rows"]
    x, y = arrays["tuple"] if isinstance(arrays, dict) else arrays
    source = {name: value for name, value in posterior["source"].items() if name != "sampler"}
    network = {
        "type": "FittedNetwork",
        "network": posterior["model"],
        "weights": source
        | {"type": _WEIGHTS[source["type"]], "params": posterior["stacked_params"]},
        "inputs": x.shape[1],
        "key_data": old["key_data"],
        "draws_per_member": old["draws_per_member"],
        "propagates": old.get("propagates", False),
    }
    model = {name: old[name] for name in ("encoder", "calibration", "target")}
    model |= {"type": "FittedModel", "network": network}
    rows = None
    if record.get("has_rows", True):
        # Files from before there were groups have none, so each row is its own.
        weights, folds, positions, groups = [*old["row_details"], old["row_details"][-1]][:4]
        details = {"weights": weights, "folds": folds, "positions": positions, "groups": groups}
        rows = {"type": "Rows", "x": x, "y": y, **details}
        if len(old["encoder"]["imputations"]) == 1:
            model["background"] = x[np.linspace(0, len(x) - 1, _BACKGROUND_ROWS).astype(int)]
    relevance = old.get("known_relevance")
    return {
        "type": "TableFit",
        "model": model,
        "record": record,
        "rows": rows,
        "relevance": relevance,
    }


def _positive_target(old: Node) -> Node:
    return {"highest_location" if name == "fence" else name: v for name, v in old.items()}


def _retagged(tag: str) -> Callable[[Node], Node]:
    return lambda old: old | {"type": tag}


UPGRADES: dict[str, Callable[[Node], Node]] = {
    "Predictor": _predictor,
    "PositiveTarget": _positive_target,
    "EveryDraw": _retagged("MixtureOfDraws"),
    "EveryComponent": _retagged("MixtureOfComponents"),
    "EveryLogit": _retagged("MixtureOfLogits"),
    "Sharpness": _retagged("TemperatureScaling"),
}
