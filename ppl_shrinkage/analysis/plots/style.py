"""What all the figures share."""

from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure
else:
    Figure = Any  # Matplotlib loads only once something is drawn.

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#999999"
_LONGEST_LABEL = 40


def new_figure(
    width: float, height: float, panels: int = 1, rows: int = 1
) -> tuple[Figure, list[Any]]:
    """Make a figure with `panels` side by side in each row. The size is in inches."""
    figure = _figure_class()(figsize=(width, height), layout="constrained")
    every = list(figure.subplots(rows, panels, squeeze=False).flat)
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, every


def literal(name: Any) -> str:
    """A user's text, short enough for a label, and never taken for mathematics."""
    text = " ".join(str(name).split())
    text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return text.replace("$", r"\$")


@cache
def _figure_class() -> Any:
    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:
            """Without this, a notebook shows figures only once pyplot has been used."""
            self.savefig(image := BytesIO(), format="png", dpi=90)
            return image.getvalue()

    return NotebookFigure
