"""What a fit has shrunk away, and what it has kept."""

import math
from typing import Any, cast

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.plots.ranking import draw_ranking
from ppl_shrinkage.analysis.plots.style import BLUE, ORANGE, Figure, literal, new_figure
from ppl_shrinkage.analysis.relevance import relevance
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Key
from ppl_shrinkage.model.factors import Gaussian
from ppl_shrinkage.model.priors.per_weight import PRUNING_LOG_ALPHA
from ppl_shrinkage.support.checks import check_choice

_MOST_ROWS_NAMED = 60
_DECADES_OF_COLOUR = 6
_LOG_ALPHA_RANGE = (-12, 15)


def plot_relevance(fit: Fit, *data: Any, of: str = "inputs", key: Key = 0) -> Figure:
    """Bars of the 30 most relevant inputs or units; or of every block, by depth, with its scale.

    The arguments are those of `relevance`. It returns a Matplotlib figure.
    """
    frame = relevance(fit, *data, of=of, key=key)
    if frame.empty:
        raise ValueError(f"The model has no {of}, so there is nothing to draw.")
    return _by_depth(frame) if of == "blocks" else draw_ranking(frame, of)


def plot_weights(fit: Fit, layer: str | None = None) -> Figure:
    """A heat map of μ² + σ² for one weight matrix, on which a unit that is off is a dark row.

    `fit` is a variational `Posterior`, or an estimator, whose first member is drawn. `layer` is by
    default the first. It returns a Matplotlib figure.
    """
    from matplotlib.colors import LogNorm

    posterior = view_of(fit).posterior
    factors, layers = posterior.moments("This plot"), _layers(posterior)
    layer = layers[0] if layer is None else layer
    check_choice("layer", layer, layers)
    moments = np.asarray(factors[f"{layer}_weight"].second_moment)
    moments = np.moveaxis(moments, posterior.structure.given.layers[layer].group_axis, 0)
    moments = moments.reshape(len(moments), math.prod(moments.shape[1:]))
    if not moments.any():
        raise ValueError(f"Layer {layer!r} has no weights left, so there is nothing to draw.")
    least = moments.max() / 10**_DECADES_OF_COLOUR
    figure, (axes,) = new_figure(7, float(np.clip(1.5 + 0.17 * len(moments), 3, 7)))
    norm = LogNorm(least, moments.max())
    image = axes.imshow(moments.clip(min=least), norm=norm, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="μ² + σ²", extend="min")
    axes.locator_params(integer=True)
    names = posterior.record.column_names or []
    if layer == layers[0] and len(names) == len(moments) <= _MOST_ROWS_NAMED:
        axes.set_yticks(range(len(names)), [literal(name) for name in names])
    axes.set(xlabel="Output unit", ylabel="Input unit", title=f"Weights of {literal(layer)}")
    return figure


def plot_log_alpha(fit: Fit) -> Figure:
    """The histogram of log α = log(σ² / μ²) over all the weights, and the pruning threshold.

    `fit` is as for `plot_weights`. It returns a Matplotlib figure.
    """
    posterior = view_of(fit).posterior
    factors, layers = posterior.moments("This plot"), _layers(posterior)
    if posterior.has_point_estimates:
        raise ValueError("Point estimates have no σ, and so no α. Fit with ShrinkageELBO.")
    values = [np.ravel(cast(Gaussian, factors[f"{n}_weight"]).log_alpha) for n in layers]
    figure, (axes,) = new_figure(7, 3.6)
    clipped = [np.clip(v, *_LOG_ALPHA_RANGE) for v in values]
    labels = [literal(name) for name in layers]
    axes.hist(clipped, bins=54, range=_LOG_ALPHA_RANGE, stacked=True, label=labels)
    share = np.mean(np.concatenate(values) >= PRUNING_LOG_ALPHA)
    axes.axvline(PRUNING_LOG_ALPHA, color="0.2", ls="--", label=f"{share:.1%} lie above")
    axes.set(xlabel="log α (the end bins hold all beyond)", ylabel="Weights")
    axes.legend(frameon=False)
    return figure


def _layers(posterior: Posterior) -> list[str]:
    if not posterior.structure.given.layers:
        raise ValueError("The model has none of our layers, so it has no weights to draw.")
    return list(posterior.structure.given.layers)


def _by_depth(frame: pd.DataFrame) -> Figure:
    means = frame.groupby("block", sort=False).mean()
    figure, panels = new_figure(8, 3.2, panels=2)
    titles = {"relevance": "Effect on predictions", "scale": "Fitted scale"}
    is_ranked = str(means.index[0]).startswith("rank")
    order = "by its rank in each draw" if is_ranked else "from input to output"
    for axes, (name, title), colour in zip(panels, titles.items(), (BLUE, ORANGE), strict=True):
        axes.bar(range(len(means)), means[name], color=colour)
        axes.set(xlabel=f"Block, {order}", xticks=range(len(means)), title=title)
    return figure
