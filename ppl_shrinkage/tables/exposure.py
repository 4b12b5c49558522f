"""The column that says how much time, or how many units, each row's target accrued over."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ppl_shrinkage.support.checks import check_positive
from ppl_shrinkage.tables.cells import refuse
from ppl_shrinkage.tables.columns import Column, Input, Number
from ppl_shrinkage.tables.parsing import Kind, Parser, Values
from ppl_shrinkage.tables.reading import Origin, Reading

EXPOSURE_ORIGIN = Origin("X", remedy="An exposure is a number, such as of years or of policies.")
#: The most that one exposure may be of another. It keeps the means well within float32.
WIDEST_RATIO = 1e12


@dataclass(frozen=True)
class Exposure(Column):
    """It is no input of the network, which predicts for an exposure of `unit`."""

    #: A power of two, which gives no row away and divides without rounding.
    unit: float
    #: For the check of new rows: what an encoder would keep of it as an input, if it varies.
    summary: Number | None = None
    imputations: np.ndarray | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_positive("The unit of an exposure", self.unit)

    @property
    def kind(self) -> Kind:
        return Kind.NUMBER

    @property
    def inputs(self) -> list[Input]:
        return []

    @property
    def description(self) -> str:
        return "the exposure: predictions are proportional to it"

    def measure(self, values: Values, name: Hashable) -> np.ndarray:
        if (largest := np.max(values := np.asarray(values, float))) > WIDEST_RATIO * self.unit:
            raise ValueError(
                f"The exposure {name!r} has the value {largest:g}, which is over {WIDEST_RATIO:g} "
                "times those of the fit. Check it and its unit."
            )
        return values / self.unit


def read_exposure(table: pd.DataFrame, position: int, parser: Parser | None = None) -> np.ndarray:
    """Return that column's numbers, and refuse any that is no exposure."""
    parser, name = parser or Parser(EXPOSURE_ORIGIN, Reading()), table.columns[position]
    cells = parser.cells(table, [position])
    if cells[name].stored.dtype.kind in "mM":  # Later tables might count it in another unit.
        raise ValueError(
            f"The exposure {name!r} holds durations or dates. Turn it into a number, such as of "
            "days."
        )
    ((_, parsed),) = parser.values(cells, {name: Kind.NUMBER}).values()
    values = np.asarray(parsed, float)
    if not (is_valid := np.isfinite(values) & (values >= 0)).all():
        remedy = "It is the exposure, so every row needs a number of 0 or more."
        column = table.iloc[:, position]
        refuse(column, "X", np.isnan(values), "a missing value", remedy)
        refuse(column, "X", ~is_valid, "{!r}", remedy)
    return values
