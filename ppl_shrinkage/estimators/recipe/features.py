"""The features that an ensemble's members read."""

from dataclasses import replace

import numpy as np
from scipy import special

from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.columns import MOST_DUMMIES, Role
from ppl_shrinkage.tables.features import Features, Shape
from ppl_shrinkage.tables.privacy import FEWEST_ROWS

# In standard deviations. With a copy beside it that goes on, a column's tails have their own slope.
_CORE = 2.5
_RAMPS, _FEWEST_RAMPS, _ROWS_A_RAMP = 8, 4, 6
_MOST_FEATURES, _MOST_CELLS = 1024, 2**27
_FEWEST_LEVELS, _LEAST_SHARE_IN_LEVELS, _LEAST_Z_OF_LEVELS = 8, 0.5, 3.0
_MOST_ROWS_FOR_LEVELS = 50_000


def for_evidence(problem: Problem) -> Features:
    """Return every input; and of each number, an unclipped copy, ramps and any indicators.

    They are in order of their columns. A linear model gets the inputs alone.
    """
    x, encoder = problem.rows.x, problem.encoder
    if not problem.settings.network.hidden:
        return encoder.features
    plain, numbers = encoder.features.clipped(x), np.flatnonzero(encoder.input_roles == Role.VALUE)
    parts = [plain]
    if len(plain) + len(numbers) <= _MOST_FEATURES:
        limits = np.where(encoder.input_roles == Role.VALUE, _CORE, np.inf).astype(np.float32)
        core = replace(plain, lower=plain.lower.clip(-limits), upper=plain.upper.clip(max=limits))
        copies = replace(plain.take(numbers), shapes=np.full(len(numbers), Shape.UNCLIPPED))
        parts = [core, copies]
    room = (_MOST_FEATURES - sum(map(len, parts))) // max(1, len(numbers))
    for ramps in _ramps(x, numbers, min(_RAMPS, room, len(x) // _ROWS_A_RAMP)):
        # Equal steps between quantiles, of variance 1 together, make a random walk in the rank.
        heights = (ramps.upper - ramps.lower) / ramps.unit
        parts.append(ramps.times(1 / heights / np.sqrt(np.sum(heights**-2.0))))
    features = Features.joined([*parts, *_indicators(problem, numbers)])
    return features.take(np.argsort(encoder.feature_columns[features.sources], kind="stable"))


def for_gradient_steps(problem: Problem, of_evidence: Features, factors: np.ndarray) -> Features:
    """Return each column's inputs times its factor. One whose factor is 1 gets ramps and levels."""
    settings, x, encoder = problem.settings, problem.rows.x, problem.encoder
    factors = factors[encoder.feature_columns]
    plain = encoder.features.times(np.where(factors > 0, factors, 1))
    if settings.objective is not None or not settings.network.hidden:
        return plain.take(np.flatnonzero(factors))
    parts = [plain.clipped(x).take(np.flatnonzero(factors))]
    room = min(settings.most_features, _MOST_CELLS // len(x)) - len(parts[0])
    is_level = (of_evidence.shapes == Shape.INDICATOR) & (factors[of_evidence.sources] == 1)
    if is_level.sum() <= room // 2:
        parts.append(of_evidence.take(np.flatnonzero(is_level)))
        room -= is_level.sum()
    numbers = np.flatnonzero((encoder.input_roles == Role.VALUE) & (factors == 1))
    return Features.joined(
        parts + _ramps(x, numbers, min(settings.most_ramps, room // max(1, len(numbers))))
    )


def _ramps(x: np.ndarray, numbers: np.ndarray, count: int) -> list[Features]:
    each = (Features.ramps(x, source, count) for source in numbers if count >= _FEWEST_RAMPS)
    return [ramps for ramps in each if len(ramps)]


def _indicators(problem: Problem, numbers: np.ndarray) -> list[Features]:
    """Give an indicator to each common value of a number that may be an id.

    That is one whose neighbouring values differ more in the target than chance explains, and
    which divides the rows unlike any column of labels or earlier number.
    """
    rows = slice(None, None, 1 + len(problem.rows) // _MOST_ROWS_FOR_LEVELS)
    x, y, encoder = problem.rows.x[rows], problem.rows.y[rows], problem.encoder
    if isinstance(problem.candidates[0].target, ClassTarget):
        y = 1.0 * (y == np.argsort(-np.bincount(y[:, 0]))[:8])
    else:
        y = np.column_stack([_mid_ranks(column) for column in y.T])
    labels = np.unique(encoder.feature_columns[encoder.input_roles == Role.DUMMY])
    divisions = {_division(problem.measures[at, rows]) for at in labels}
    found, room = [], MOST_DUMMIES
    for source in numbers:
        values, codes, counts = np.unique(x[:, source], return_inverse=True, return_counts=True)
        common = np.flatnonzero(counts >= FEWEST_ROWS)
        has_levels = counts[common].sum() >= _LEAST_SHARE_IN_LEVELS * len(x)
        if not (has_levels and _FEWEST_LEVELS <= len(common) <= room):
            continue
        if _is_rough(y, codes, counts) and (division := _division(codes)) not in divisions:
            found.append(Features.indicators(source, values[common], counts[common] / len(x)))
            divisions.add(division)
            room -= len(common)
    return found


def _is_rough(y: np.ndarray, codes: np.ndarray, counts: np.ndarray) -> bool:
    """An analysis of variance on the differences between neighbours, which a trend leaves small."""
    means = np.column_stack([np.bincount(codes, column) for column in y.T]) / counts[:, None]
    within = np.sum((y - means[codes]) ** 2, axis=0) / (len(y) - len(counts)) + 1e-30
    between = np.diff(means, axis=0) ** 2 / (1 / counts[1:] + 1 / counts[:-1])[:, None]
    freedom = len(between) * 2 / 3  # Each mean is in two differences.
    chance = special.chdtrc(freedom, freedom * np.max(between.mean(axis=0) / within))
    return bool(chance < special.ndtr(-_LEAST_Z_OF_LEVELS))


def _mid_ranks(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2


def _division(values: np.ndarray) -> bytes:
    """Return what two columns share if they group the rows alike."""
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return firsts[codes].tobytes()
