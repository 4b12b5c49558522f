"""From measures to the network's features, as `tables/inputs.py` and `features.py` go.

Measures have the shape (columns, rows), and every column here is one that a feature reads.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ppl_shrinkage.tables.columns import Category, Column, Input, Number, Role
from ppl_shrinkage.tables.features import Features, Shape
from ppl_shrinkage.tables.inputs import FLAG_HEIGHT
from ppl_shrinkage.tables.scaling import standardised


class _Source(NamedTuple):
    """An input, and where it comes from."""

    column: Column
    input: Input
    #: Its column's position among the measures, and its own among that column's inputs.
    column_position: int
    position: int


def features_of(measures: Any, columns: Sequence[Column], features: Features) -> Any:
    """Return float32 of shape (rows, features)."""
    inputs = _inputs(measures, columns)[features.sources].T
    clipped = inputs.clip(features.lower, features.upper)
    values = np.where(features.shapes == Shape.INDICATOR, clipped == inputs, clipped)
    return ((values - features.center) / features.unit).astype(np.float32)


def _inputs(measures: Any, columns: Sequence[Column]) -> Any:
    """Compute all the inputs of a role together. Return shape (inputs, rows)."""
    sources = [
        _Source(column, each, at, position)
        for at, column in enumerate(columns)
        for position, each in enumerate(column.inputs)
    ]
    parts, order = [], []
    for role in dict.fromkeys(source.input.role for source in sources):
        places = [at for at, source in enumerate(sources) if source.input.role is role]
        of_role = [sources[at] for at in places]
        values = measures[[source.column_position for source in of_role]]
        parts.append(_BY_ROLE[role](values.T, of_role).astype(np.float32).T)
        order += places
    return np.concatenate(parts)[np.argsort(order)]


def _values(measures: Any, sources: list[_Source]) -> Any:
    numbers = [cast(Number, source.column.number) for source in sources]
    parameters = [(n.center, n.spread, n.median, n.core_spread or 0) for n in numbers]
    center, spread, median, core_spread = np.array(parameters, float).T
    if (is_heavy := core_spread > 0).any():
        relative = (measures - median) / np.where(is_heavy, core_spread, 1)
        measures = np.where(is_heavy, np.arcsinh(relative), measures)
    return np.where(np.isnan(measures), 0, standardised(measures, center, spread))


def _flags(measures: Any, sources: list[_Source]) -> Any:
    return _centred(np.isnan(measures), sources)


def _waves(measures: Any, sources: list[_Source]) -> Any:
    angles = 2 * np.pi * measures / np.array([source.input.period for source in sources])
    wave = np.sin if sources[0].input.role is Role.SINE else np.cos
    return np.where(np.isnan(angles), 0, 2**0.5 * wave(angles))


def _dummies(measures: Any, sources: list[_Source]) -> Any:
    dummies = _centred(measures == np.array([source.position for source in sources]), sources)
    averages_unknown = np.array([not cast(Category, each.column).rare_count for each in sources])
    return np.where(np.isnan(measures) & averages_unknown, 0, dummies)


def _centred(is_set: Any, sources: list[_Source]) -> Any:
    shares = np.array([source.input.share for source in sources], np.float32)
    return FLAG_HEIGHT * is_set - FLAG_HEIGHT * shares


# Each takes and returns shape (rows, inputs of that role).
_BY_ROLE: dict[Role, Callable[[Any, list[_Source]], Any]] = {
    Role.VALUE: _values,
    Role.MISSING: _flags,
    Role.SINE: _waves,
    Role.COSINE: _waves,
    Role.DUMMY: _dummies,
}
