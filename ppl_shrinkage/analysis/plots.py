"""Figures. They are built without pyplot, so they need no screen and change no global state."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_predictions(
    observed: np.ndarray, predicted: np.ndarray, interval: np.ndarray, *, label: str, title: str
) -> "Figure":
    """Predictions and their intervals against what was observed, with the misses marked."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 6.0), layout="constrained")
    axes = figure.subplots()
    lower, upper = interval.T
    inside = (lower <= observed) & (observed <= upper)
    groups = ((inside, "#0072b2", "o", "covers"), (~inside, "#d55e00", "s", "misses"))
    for rows, colour, marker, verb in groups:
        axes.vlines(observed[rows], lower[rows], upper[rows], color=colour, alpha=0.4)
        legend = f"interval {verb} the observed value ({rows.sum()} rows)"
        axes.plot(observed[rows], predicted[rows], marker, color=colour, ms=4, label=legend)
    axes.axline((observed[0], observed[0]), slope=1, color="0.4", lw=1, zorder=0)
    axes.set_xlabel(f"Observed {label}", parse_math=False)
    axes.set_ylabel(f"Predicted {label}", parse_math=False)
    axes.set_title(title, parse_math=False)
    axes.legend(loc="upper left", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
