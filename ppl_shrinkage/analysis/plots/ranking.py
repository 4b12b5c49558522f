"""Bars of a table of relevance. Drawing them needs no JAX."""

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.plots.style import BLUE, GREY, Figure, literal, new_figure

_MOST_BARS = 30


def draw_ranking(frame: pd.DataFrame, of: str) -> Figure:
    top = frame.sort_values("relevance", ascending=False, kind="stable")[:_MOST_BARS]
    figure, (axes,) = new_figure(6.4, 1.3 + 0.24 * max(len(top), 4))
    styles = (True, BLUE, "selected: a clear effect"), (False, GREY, "not clear from these rows")
    for is_selected, colour, label in styles:
        if len(rows := np.flatnonzero(top["selected"] == is_selected)):
            axes.barh(rows, top["relevance"].iloc[rows], color=colour, label=label)
    names = [" ".join(map(str, i)) if isinstance(i, tuple) else i for i in top.index]
    axes.set_yticks(range(len(top)), [literal(name) for name in names])
    title = f"The {len(top)} most relevant of {len(frame):,} {of}" if len(top) < len(frame) else ""
    axes.set(xlabel="Relevance: the effect on predictions", title=title)
    axes.set(xlim=(0, None), ylim=(len(top) - 0.4, -0.6))
    axes.legend(frameon=False, loc="lower right")
    return figure
