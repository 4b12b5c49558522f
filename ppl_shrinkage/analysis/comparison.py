"""Two fits on the same rows: how a fast fit is checked against an exact one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.forecasts import forecast
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.source import Key


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Printing it gives a short report.

    Attributes:
        mean_distance: The root mean square difference between the predictive means, or the class
            probabilities, in units of the second fit's predictive standard deviation.
        std_ratio: The median over the rows of the first fit's predictive standard deviation over
            the second's. Below 1, the first is the more confident.
        relevance_agreement: The overlap of the inputs' shares of the total relevance, from 0 to 1.
            None for a model whose first argument is no table.
        selected_by_one: The inputs that only one of the fits selects.
        scores: A row for each fit: its held-out scores, and the `seconds` that fitting took.
    """

    mean_distance: float
    std_ratio: float
    relevance_agreement: float | None
    selected_by_one: list[Any]
    scores: pd.DataFrame

    def __str__(self) -> str:
        lines = [
            f"The predictive means lie {self.mean_distance:.2f} standard deviations apart.",
            f"The first fit's standard deviations are {self.std_ratio:.2f} times the second's.",
        ]
        if self.relevance_agreement is not None:
            disputed = ", ".join(map(str, self.selected_by_one))
            selection = (
                f"only one selects {disputed}" if disputed else "both select the same inputs"
            )
            lines.append(
                f"Their relevance overlaps by {self.relevance_agreement:.0%}; {selection}."
            )
        return "\n".join([*lines, self.scores.to_string(float_format="{:.4g}".format)])


def compare(first: Fit, second: Fit, *data: Any, key: Key = 0) -> Comparison:
    """How far two fits' predictions, uncertainty and relevance differ, and how each scores.

    Args:
        first: A `Posterior`, or a fitted estimator.
        second: Another, which is the reference.
        *data: Held-out rows with their targets, as both fits take them.
        key: A JAX key or an integer, for the draws.

    Returns:
        An object that prints as sentences. `mean_distance` is the root mean square distance between
        the means, in the reference's predictive standard deviations, and `std_ratio` the median
        ratio of those. `relevance_agreement` is the overlap of the columns' shares of relevance,
        `selected_by_one` the columns in dispute, and `scores` each fit's scores and time.
    """
    fits = {"first": first, "second": second}
    ours, theirs = forecasts = [forecast(fit, *data, key=key) for fit in fits.values()]
    if ours.mean.shape != theirs.mean.shape or not np.allclose(ours.observed, theirs.observed):
        raise ValueError("The fits predict different targets or classes. Fit both to the same.")
    spread = np.maximum(theirs.std, np.finfo(float).tiny ** 0.25)
    distance = np.mean((ours.mean - theirs.mean) ** 2, axis=0) / np.mean(spread**2, axis=0)
    scores = pd.DataFrame([one.scores() for one in forecasts], list(fits))
    scores["seconds"] = [view_of(fit).seconds for fit in fits.values()]
    return Comparison(
        float(np.sqrt(distance.mean())),
        float(np.median(ours.std / spread)),
        *_agreement([first, second], data, key),
        scores,
    )


def _agreement(fits: list[Fit], data: tuple[Any, ...], key: Key) -> tuple[float | None, list[Any]]:
    if np.ndim(data[0]) != 2:
        return None, []
    ours, theirs = (view_of(fit).held_out_relevance(data, key) for fit in fits)
    sizes = [frame["relevance"].to_numpy() for frame in (ours, theirs)]
    shares = [
        size / size.sum() if size.any() else np.full(len(size), 1 / len(size)) for size in sizes
    ]
    differs = ours["selected"].to_numpy() != theirs["selected"].to_numpy()
    return float(np.minimum(*shares).sum()), ours.index[differs].tolist()
