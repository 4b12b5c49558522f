"""The features that an ensemble's members read."""

from dataclasses import replace

import numpy as np
from scipy import special

from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.columns import MOST_DUMMIES, Date, Role
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.features import Features, Shape
from ppl_shrinkage.tables.privacy import FEWEST_ROWS

# In standard deviations. With a copy beside it that goes on, a column's tails have their own slope.
_CORE = 2.5
# Among Adam's ramps, a tail whose margin reaches this far has its own, with a narrower prior.
_LONG_TAIL, _SHARE_OF_A_TAIL = 4.0, 0.5
# A hidden layer's last slope may be a wiggle, so only that copy, on the linear path, extrapolates.
_MARGIN_OF_A_LINE, _MARGIN_UNDER_ADAM = 1.0, 0.2
_RAMPS, _FEWEST_RAMPS, _ROWS_A_RAMP = 8, 4, 6
# In a wide table: the chance that any useless column gets ramps, and the most columns that do.
_FALSE_RAMPS, _MOST_CLEAR_EFFECTS = 0.05, 32
# A level that drifts in time needs many, or the hidden layer makes up its course from the seasons.
_RAMPS_OF_A_DATE = 64
# Columns are nearly collinear if their median singular value is this many times below the usual.
_LEAST_STRETCH, _MOST_STRETCH = 10.0, 300.0
_FEWEST_COLLINEAR, _ROWS_FOR_EIGENVALUES, _ROUNDING = 10, 512, 1e-6
_MOST_FEATURES, _MOST_CELLS = 1024, 2**27
_FEWEST_LEVELS, _LEAST_SHARE_IN_LEVELS = 8, 0.5
_LARGEST_DIFFERENCE, _LEAST_RATIO, _FALSE_ALARM = 6.0, 1.6, 0.002
_MOST_ROWS_FOR_LEVELS, _MOST_SHARE_OF_INDICATORS = 50_000, 0.6
_ROWS_A_DOUBTFUL_INPUT, _MOST_DOUBTFUL_INPUTS, _LEAST_SHARE = 250, 16, 0.25
# With this many rows, the evidence has had too small a network to rule a column out.
_ROWS_FOR_EVERY_INPUT = 2000
# With this many, it has seen too small a share of them to say which columns deserve ramps.
_ROWS_TO_TRUST_EVERY_INPUT = 50_000


def for_evidence(problem: Problem) -> Features:
    """Return every input; and of each number, an unclipped copy, ramps and any indicators.

    They are in order of their columns. A linear model gets the inputs alone.
    """
    x, encoder = problem.rows.x, problem.encoder
    if not problem.settings.network.hidden:
        return _within_constraints(problem, encoder.features)
    numbers = np.flatnonzero(encoder.input_roles == Role.VALUE)
    plain = encoder.features.clipped(x, margin=0.0)
    parts = [plain]
    stretch = _stretch(x[:: 1 + len(x) // _ROWS_FOR_EIGENVALUES, numbers])
    # Bending such columns one by one would drown their differences.
    is_collinear = stretch > 1
    if len(plain) + len(numbers) <= _MOST_FEATURES or is_collinear:
        has_core = (encoder.input_roles == Role.VALUE) & (not is_collinear)
        limits = np.where(has_core, _CORE, np.inf).astype(np.float32)
        core = replace(plain, lower=plain.lower.clip(-limits), upper=plain.upper.clip(max=limits))
        copies = encoder.features.take(numbers).clipped(x, _MARGIN_OF_A_LINE).times(stretch)
        copies = replace(copies, shapes=np.full(len(numbers), Shape.UNCLIPPED))
        parts = [core, copies]
    room = 0 if is_collinear else (_MOST_FEATURES - sum(map(len, parts))) // max(1, len(numbers))
    is_date = _is_date(encoder)[numbers]
    counts = np.where(is_date, _RAMPS_OF_A_DATE, min(_RAMPS, room))
    if room < _FEWEST_RAMPS and not is_collinear:
        counts = np.maximum(counts, _RAMPS * _have_clear_effects(problem, numbers))
    counts = counts.clip(max=len(x) // _ROWS_A_RAMP)
    for ramps in _ramps(x, numbers, counts):
        # Equal steps between quantiles, of variance 1 together, make a random walk in the rank.
        heights = (ramps.upper - ramps.lower) / ramps.unit
        parts.append(ramps.times(1 / heights / np.sqrt(np.sum(heights**-2.0))))
    features = Features.joined([*parts, *_indicators(problem, numbers)])
    by_column = np.argsort(encoder.feature_columns[features.sources], kind="stable")
    return _within_constraints(problem, features.take(by_column))


def for_gradient_steps(
    problem: Problem, of_evidence: Features, is_supported: np.ndarray, is_trained: np.ndarray
) -> list[Features]:
    """Return the inputs with any indicators, and then with ramps too if there is room for those.

    A weak prior would memorise useless columns, but a larger network may find an effect that the
    evidence missed. So the inputs without support share the variance of a few.
    """
    settings, x, encoder = problem.settings, problem.rows.x, problem.encoder
    is_supported, is_trained = (a[encoder.feature_columns] for a in (is_supported, is_trained))
    if len(x) >= _ROWS_TO_TRUST_EVERY_INPUT and len(is_supported) <= settings.most_features:
        is_supported = is_trained = np.ones_like(is_supported)
    allowed = min(len(x) / _ROWS_A_DOUBTFUL_INPUT, _MOST_DOUBTFUL_INPUTS)
    share = min(1.0, allowed / max(1, np.sum(~is_supported)))
    has_hidden_layer = bool(settings.network.hidden) and settings.objective is None
    margins = np.where(_is_date(encoder), 0.0, _MARGIN_UNDER_ADAM).astype(np.float32)
    plain = encoder.features.clipped(x, margins) if has_hidden_layer else encoder.features
    plain = plain.times(np.where(is_supported, 1, share))
    has_rows_for_all = len(x) >= _ROWS_FOR_EVERY_INPUT and share >= _LEAST_SHARE
    plain = plain.take(np.flatnonzero(is_trained | has_rows_for_all))
    if not has_hidden_layer:
        return [_within_constraints(problem, plain)]
    with_tails = _with_tails_apart(plain, encoder)
    room = min(settings.most_features, _MOST_CELLS // len(x)) - len(with_tails)
    is_level = (of_evidence.shapes == Shape.INDICATOR) & is_supported[of_evidence.sources]
    is_level &= is_level.sum() <= room * _MOST_SHARE_OF_INDICATORS
    levels = of_evidence.take(np.flatnonzero(is_level))
    numbers = np.flatnonzero((encoder.input_roles == Role.VALUE) & is_supported)
    count = min(settings.most_ramps, (room - len(levels)) // max(1, len(numbers)))
    plain, richer = (
        _within_constraints(problem, Features.joined(parts))
        for parts in ([plain, levels], [with_tails, levels, *_ramps(x, numbers, count)])
    )
    return [plain, richer] if len(richer) > len(plain) else [plain]


def _with_tails_apart(plain: Features, encoder: Encoder) -> Features:
    """Stop each long-tailed number at its core, and give what lies beyond a ramp of its own.

    A row that is extreme in several columns at once then follows what other such rows showed, and
    not the sum of the usual slopes.
    """
    is_number = encoder.input_roles[plain.sources] == Role.VALUE
    is_low, is_high = (is_number & (ends > _LONG_TAIL) for ends in (-plain.lower, plain.upper))
    core = np.full(len(plain), _CORE, np.float32)
    ramps = replace(plain, shapes=np.full(len(plain), Shape.RAMP)).times(_SHARE_OF_A_TAIL)
    lower, upper = np.where(is_low, -core, plain.lower), np.where(is_high, core, plain.upper)
    below = replace(ramps, upper=-core, center=-core).take(np.flatnonzero(is_low))
    above = replace(ramps, lower=core, center=core).take(np.flatnonzero(is_high))
    return Features.joined([replace(plain, lower=lower, upper=upper), above, below])


def _within_constraints(problem: Problem, features: Features) -> Features:
    """A column with a direction keeps what can make its curve, until the offsets take its place."""
    is_free = ~problem.is_constrained[features.sources]
    if problem.offsets is not None:
        return Features.joined([problem.offsets, features.take(np.flatnonzero(is_free))])
    is_value = problem.encoder.input_roles[features.sources] == Role.VALUE
    return features.take(
        np.flatnonzero(is_free | (is_value & (features.shapes != Shape.INDICATOR)))
    )


def _stretch(numbers: np.ndarray) -> float:
    """Return a factor that brings the differences of nearly collinear columns up to a usual size.

    The evidence soon lowers a scale that starts too high, but raises one only slowly.
    """
    if min(numbers.shape) < _FEWEST_COLLINEAR:
        return 1.0
    typical = np.median(np.linalg.svd(numbers, compute_uv=False)) / np.sqrt(max(numbers.shape))
    # Columns that are exact copies have no differences to bring up.
    is_nearly_collinear = _ROUNDING < typical < 1 / _LEAST_STRETCH
    return min(1 / typical, _MOST_STRETCH) if is_nearly_collinear else 1.0


def _is_date(encoder: Encoder) -> np.ndarray:
    """Mark the inputs that come from dates."""
    return np.array([isinstance(encoder.columns[at], Date) for at in encoder.feature_columns], bool)


def _ramps(x: np.ndarray, numbers: np.ndarray, counts: np.ndarray | int) -> list[Features]:
    pairs = zip(numbers, np.broadcast_to(counts, len(numbers)), strict=True)
    each = (Features.ramps(x, source, count) for source, count in pairs if count >= _FEWEST_RAMPS)
    return [ramps for ramps in each if len(ramps)]


def _have_clear_effects(problem: Problem, numbers: np.ndarray) -> np.ndarray:
    """Mark the numbers across whose quantiles the target differs far more than by chance.

    A wide table has no room for every column's ramps, and without them a U-shaped effect is lost.
    """
    rows = slice(None, None, 1 + len(problem.rows) // _MOST_ROWS_FOR_LEVELS)
    y, statistics = _robust_targets(problem, rows), []
    y = (y - y.mean(axis=0)) / (y.std(axis=0) + 1e-30)
    for source in numbers:
        bins = (_mid_ranks(problem.rows.x[rows, source]) * _RAMPS / len(y)).astype(int)
        sums = np.array([np.bincount(bins, column) for column in y.T])
        statistics.append(np.max(np.sum(sums**2 / np.bincount(bins).clip(min=1), axis=1)))
    level = _FALSE_RAMPS / max(1, len(numbers)) / y.shape[1]
    ranks = np.argsort(np.argsort(np.negative(statistics)))
    return (special.chdtrc(_RAMPS - 1, statistics) < level) & (ranks < _MOST_CLEAR_EFFECTS)


def _robust_targets(problem: Problem, rows: slice) -> np.ndarray:
    """Return the targets' ranks, or dummies of the commonest classes."""
    y = problem.rows.y[rows]
    if isinstance(problem.candidates[0].target, ClassTarget):
        return 1.0 * (y == np.argsort(-np.bincount(y[:, 0]))[:8])
    return np.column_stack([_mid_ranks(column) for column in y.T])


def _indicators(problem: Problem, numbers: np.ndarray) -> list[Features]:
    """Give an indicator to each common value of a number that may be an id.

    That is one whose neighbouring values differ more in the target than chance explains, and
    which divides the rows unlike any column of labels or earlier number.
    """
    rows = slice(None, None, 1 + len(problem.rows) // _MOST_ROWS_FOR_LEVELS)
    x, y, encoder = problem.rows.x[rows], _robust_targets(problem, rows), problem.encoder
    labels = np.unique(encoder.feature_columns[encoder.input_roles == Role.DUMMY])
    divisions = {_division(problem.measures[at, rows]) for at in labels}
    found, room = [], MOST_DUMMIES
    # Of the columns that divide the rows alike, one of whole numbers is likeliest to be the id.
    has_fractions = np.any(problem.measures[encoder.feature_columns[numbers], rows] % 1 > 0, axis=1)
    for source in numbers[np.argsort(has_fractions, kind="stable")]:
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
    # Ids differ throughout, where a steep curve or a spike makes a few large differences.
    ratio = np.max((between / within).clip(max=_LARGEST_DIFFERENCE).mean(axis=0))
    freedom = len(between) * 2 / 3  # Each mean is in two differences.
    return bool(ratio > _LEAST_RATIO and special.chdtrc(freedom, freedom * ratio) < _FALSE_ALARM)


def _mid_ranks(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2


def _division(values: np.ndarray) -> bytes:
    """Return what two columns share if they group the rows alike."""
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return firsts[codes].tobytes()
