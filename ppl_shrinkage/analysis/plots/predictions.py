"""Predictions against what was observed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from ppl_shrinkage.analysis.forecasts import (
    CensoredForecast,
    ClassForecast,
    Forecast,
    NumberForecast,
    forecast,
)
from ppl_shrinkage.analysis.plots.style import BLUE, GREY, ORANGE, Figure, literal, new_figure
from ppl_shrinkage.analysis.view import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ppl_shrinkage.inference.source import Key

_MOST_ROWS_DRAWN, _MOST_PANELS, _MOST_CLASSES_NAMED = 500, 4, 20


def plot_predictions(fit: Fit, *data: Any, key: Key = 0) -> Figure:
    """Predictions with 90% intervals against the observed values; for classes, a confusion matrix.

    `fit` is a `Posterior` or a fitted estimator, and `data` holds held-out rows with their targets.
    At most 500 rows and 4 targets are drawn. It returns a Matplotlib figure.
    """
    return draw_predictions(forecast(fit, *data, key=key))


def plot_calibration(fit: Fit, *data: Any, key: Key = 0) -> Figure:
    """How often intervals cover, or the most probable class is right, against what was claimed.

    The grey range is where a calibrated model falls 95% of the time on that many rows. The
    arguments are those of `plot_predictions`. It returns a Matplotlib figure.
    """
    return draw_calibration(forecast(fit, *data, key=key))


def draw_predictions(predicted: Forecast) -> Figure:
    if isinstance(predicted, ClassForecast):
        return _confusion(predicted)
    names = predicted.names[:_MOST_PANELS]
    figure, panels = new_figure(5.6 * len(names), 5.2, len(names))
    rows = np.random.default_rng(0).permutation(len(predicted.mean))[:_MOST_ROWS_DRAWN]
    for target, (axes, name) in enumerate(zip(panels, names, strict=True)):
        observed, mean = predicted.observed[rows, target], predicted.mean[rows, target]
        lower, upper = predicted.interval[rows, target].T
        inside = (lower <= observed) & (observed <= upper)
        groups: list[Any] = [(inside, BLUE, "o", "covers"), (~inside, ORANGE, "s", "misses")]
        if isinstance(predicted, CensoredForecast):
            mean, is_open = predicted.median[rows, target], predicted.is_censored[rows]
            # A row that had lasted past its interval is a miss, whenever it ends.
            is_open = is_open & (observed <= upper)
            groups = [(group & ~is_open, *style) for group, *style in groups]
            groups.append((is_open, GREY, ">", "may cover: censored"))
        for group, colour, marker, verb in groups:
            axes.vlines(observed[group], lower[group], upper[group], color=colour, alpha=0.3)
            label = f"90% interval {verb} ({group.sum()} rows)"
            axes.plot(observed[group], mean[group], marker, color=colour, ms=3.5, label=label)
        axes.axline((observed[0], observed[0]), slope=1, color="0.4", lw=1, zorder=0)
        # One very wide interval runs off the plot, and does not squash the rest.
        points, (bottom, top) = np.r_[observed, mean], axes.get_ylim()
        if room := np.ptp(points) / 2:
            axes.set_ylim(max(bottom, points.min() - room), min(top, points.max() + room))
        what = "Predicted median of" if isinstance(predicted, CensoredForecast) else "Predicted"
        axes.set(xlabel=f"Observed {literal(name)}", ylabel=f"{what} {literal(name)}")
        axes.legend(loc="upper left", frameon=False)
    return figure


def draw_calibration(predicted: Forecast) -> Figure:
    figure, (axes,) = new_figure(5.6, 5.2)
    if isinstance(predicted, NumberForecast):
        _coverage(axes, predicted)
    else:
        _reliability(axes, predicted)
    axes.plot([0, 1], [0, 1], color="0.4", lw=1, zorder=0)
    axes.legend(loc="upper left", frameon=False)
    return figure


def _coverage(axes: Axes, predicted: NumberForecast) -> None:
    levels, rows = np.linspace(0, 1, 21), len(predicted.mean)
    lower, upper = np.divide(stats.binom.interval(0.95, rows, levels), rows)
    axes.fill_between(levels, lower, upper, color=GREY, alpha=0.3, lw=0, label="range of chance")
    axes.plot(
        levels, [predicted.coverage(level) for level in levels], "o-", color=BLUE, label="found"
    )
    axes.set(xlabel="Probability of the central interval", ylabel="Share of the rows inside it")


def _reliability(axes: Axes, predicted: ClassForecast) -> None:
    confidence = predicted.mean.max(axis=1)
    bins = np.minimum(confidence * 10, 9).astype(int)
    groups = [bins == number for number in np.unique(bins)]
    counts = np.array([group.sum() for group in groups])
    claimed = np.array([confidence[group].mean() for group in groups])
    lower, upper = stats.binom.interval(0.95, counts, claimed) / counts
    axes.vlines(claimed, lower, upper, color=GREY, alpha=0.4, lw=7, label="range of chance")
    right = [predicted.is_right[group].mean() for group in groups]
    axes.plot(claimed, right, "o-", color=BLUE, label="found")
    axes.set(xlabel="Probability of the predicted class", ylabel="Share of those that were right")


def _confusion(predicted: ClassForecast) -> Figure:
    figure, (axes,) = new_figure(5.6, 5.2)
    classes = len(predicted.names)
    counts = np.zeros((classes, classes), int)
    np.add.at(counts, (predicted.mean.argmax(axis=1), predicted.observed), 1)
    counts = counts[np.ix_(predicted.shown_order, predicted.shown_order)]
    axes.imshow(counts, cmap="Blues", vmin=0, origin="lower")
    if classes <= _MOST_CLASSES_NAMED:
        labels = [literal(predicted.names[at]) for at in predicted.shown_order]
        axes.set_xticks(range(classes), labels, rotation=45, ha="right")
        axes.set_yticks(range(classes), labels)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, count, color=colour, ha="center", va="center")
    axes.set(xlabel="Observed class", ylabel="Most probable class")
    return figure
