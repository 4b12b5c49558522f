"""A model's predictions as a table: what `ppl-shrinkage predict` writes."""

import numpy as np
import pandas as pd

from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.predict.targets.numbers import NumberPredictive


def output_names(target: Target) -> list[str]:
    """Return the name of each column of a predictive mean: the classes, or else the targets."""
    return list(map(str, target.classes)) if isinstance(target, ClassTarget) else target.names


def output_order(target: Target) -> list[int]:
    """Return those columns' positions in the order in which a table or a plot shows them."""
    order = target.order if isinstance(target, ClassTarget) else None
    return order or list(range(len(output_names(target))))


def interval_levels(coverage: float) -> list[float]:
    return [(1 - coverage) / 2, (1 + coverage) / 2]


def prediction_table(model: FittedModel, table: pd.DataFrame, coverage: float) -> pd.DataFrame:
    """Give each row its prediction, with the class probabilities or the ends of the interval."""
    target = model.target
    if isinstance(target, ClassTarget):
        probabilities = model.over_rows(table, lambda predictive: predictive.mean)
        names = [f"probability_{name}" for name in output_names(target)]
        frame = pd.DataFrame(probabilities, table.index, names).iloc[:, output_order(target)]
        frame.insert(0, "prediction", target.classes[probabilities.argmax(axis=1)])
        return frame

    def mean_and_ends(predictive: NumberPredictive) -> np.ndarray:
        return np.dstack([predictive.mean, predictive.quantiles(interval_levels(coverage))])

    values = model.over_rows(table, mean_and_ends).reshape(len(table), -1)
    parts = ["prediction", "lower", "upper"]
    names = [f"{name}_{part}" for name in target.names for part in parts]
    return pd.DataFrame(values, table.index, names if target.names[1:] else parts)
