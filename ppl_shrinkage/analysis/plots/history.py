"""How a fit went."""

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.plots.style import BLUE, ORANGE, Figure, new_figure
from ppl_shrinkage.analysis.view import Fit, view_of

_POINTS = 200


def plot_history(fit: Fit) -> Figure:
    """The loss and any terms of it over the steps; for a sampled fit, each chain's log density.

    The loss is averaged over short stretches, and an ensemble's over its members. `fit` is a
    `Posterior` or a fitted estimator. It returns a Matplotlib figure.
    """
    history = view_of(fit).history()
    return (_chains if "chain" in history.index.names else _terms)(history)


def _terms(history: pd.DataFrame) -> Figure:
    titles = {"loss": "Loss", "fit": "Misfit to the rows", "kl": "Complexity (unweighted KL)"}
    titles = {name: title for name, title in titles.items() if name in history}
    figure, panels = new_figure(10, 3.2, panels=len(titles))
    stretch = np.arange(len(history)) * _POINTS // len(history)
    means = history.reset_index().groupby(stretch).mean()
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        axes.plot(means["step"], means[name], color=BLUE)
        # The first steps would flatten all the rest.
        later = means[name].iloc[len(means) // 20 :]
        if margin := 0.1 * np.ptp(later):
            axes.set_ylim(later.min() - margin, later.max() + margin)
        axes.set(xlabel="Step", title=title)
    panels[0].set_ylabel("Nats, for all the rows")
    return figure


def _chains(history: pd.DataFrame) -> Figure:
    figure, (axes,) = new_figure(8, 3.4)
    for chain, draws in history.groupby("chain"):
        axes.plot(draws["lp"].to_numpy(), lw=0.7, label=f"chain {chain}")
    if "diverging" in history:
        diverged = history[history["diverging"]]
        where, label = diverged.index.get_level_values("draw"), f"{len(diverged)} divergences"
        axes.plot(where, diverged["lp"], "x", color=ORANGE, label=label)
    axes.set(xlabel="Draw after warm-up", ylabel="Log density")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
