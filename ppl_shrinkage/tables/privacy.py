"""Summaries of a training column that do not give away any one row's value.

Every quantile, knot and range that a model keeps comes from here. This is a rule about what is
stored, and not differential privacy: the weights still depend on every row, and a range still shows
roughly how large the largest value was. A model keeps the following of each column.

- It keeps the labels, and the values of a number that acts as an id, that are not rare. Of the rare
  labels it keeps only their number.
- The median, the ramps' knots, the quantiles that stand in for an unknown value, and the ends that
  the intervals widen from are exact where they are not rare. Otherwise each is the mean of three to
  five neighbouring rows, or the nearest value that is not rare.
- The range, and the limits at which inputs are clipped, are rounded outwards at a rare end.
- The mean and the standard deviation are exact, unless they could be solved for a rare value.
- Of a column that no prediction reads, it keeps only the name.
"""

import numpy as np

#: A value or a label is rare if fewer rows than this have it, and a model never keeps it.
FEWEST_ROWS = 3
_STEPS_IN_A_RANGE = 20
_MOST_GUESSED_COUNTS, _FINE_STEP = 2, 1 / 8
# A mean this close to a row's value, as a share of its group's width, counts as that value.
_TOO_CLOSE = 0.02


def microaggregated(values: np.ndarray) -> np.ndarray:
    """Return the values sorted, with each rare one replaced by the mean of its neighbours.

    Values that are not rare stay exact. The groups of neighbours do not overlap, so that two means
    cannot be subtracted to isolate a row. Missing values come last, and if there are too few
    values for one group, all are missing.
    """
    ordered = np.sort(values).astype(float)
    known = ordered[: np.count_nonzero(~np.isnan(ordered))]
    if len(known) < FEWEST_ROWS:
        return np.full(len(ordered), np.nan)
    distinct, counts = np.unique(known, return_counts=True)
    is_rare = np.repeat(counts < FEWEST_ROWS, counts)
    starts, stops = np.flatnonzero(np.diff(is_rare, prepend=False, append=False)).reshape(-1, 2).T
    # A run of rare values is described for each of its rows by its start and its length.
    rows = np.flatnonzero(is_rare)
    start, length = np.repeat(starts, stops - starts), np.repeat(stops - starts, stops - starts)

    # The mean of one rare value and some known ones would give it away, so it is dropped instead.
    is_short = length < FEWEST_ROWS
    if is_short.any():
        known[rows[is_short]] = _nearest(distinct[counts >= FEWEST_ROWS], known[rows[is_short]])

    rows, place, length = rows[~is_short], (rows - start)[~is_short], length[~is_short]
    if len(rows):
        # The last group of a run also takes the one or two rows that are left over.
        firsts = np.flatnonzero((place % FEWEST_ROWS == 0) & (length - place >= FEWEST_ROWS))
        known[rows] = _group_means(known[rows], firsts, distinct)
    return ordered


def covering_range(values: np.ndarray) -> tuple[float, float]:
    """Return a range that holds all the values, with an end rounded outwards if it is rare."""
    distinct, counts = np.unique(values[~np.isnan(values)].astype(float), return_counts=True)
    low, high = distinct[[0, -1]].tolist()
    if min(counts[0], counts[-1]) >= FEWEST_ROWS:
        return low, high
    if not 1e-300 < high - low < 1e300:
        return -np.inf, np.inf
    # On a lattice, such as the whole numbers, a step must leave at least two candidates.
    step = _round_up(max((high - low) / _STEPS_IN_A_RANGE, 2 * np.diff(distinct).min()))
    # The margin keeps a value that lies on a step from being rounded to itself.
    if counts[0] < FEWEST_ROWS:
        low = step * float(np.floor(low / step - 1e-3))
    if counts[-1] < FEWEST_ROWS:
        high = step * float(np.ceil(high / step + 1e-3))
    return low, high


def safe_moments(values: np.ndarray, center: float, spread: float) -> tuple[float, float]:
    """Return the mean and standard deviation, made coarse if they could be solved for a value.

    That is so when only one or two rows have rare values: two equations give two unknowns.
    The counts of the other values must be guessed too. Where there are more than two of those,
    only exact moments could confirm a guess, so a finer rounding is enough.
    """
    _, counts = np.unique(values, return_counts=True)
    is_rare = counts < FEWEST_ROWS
    if not 0 < counts[is_rare].sum() < FEWEST_ROWS:
        return center, spread
    if not spread:
        return 0.0, 0.0
    step = _FINE_STEP if (~is_rare).sum() > _MOST_GUESSED_COUNTS else 1.0
    spread = 2.0 ** (step * round(np.log2(spread) / step))
    return step * spread * round(center / spread / step), spread


def _nearest(candidates: np.ndarray, values: np.ndarray) -> np.ndarray:
    midpoints = candidates[:-1] / 2 + candidates[1:] / 2
    return candidates[np.searchsorted(midpoints, values)]


def _group_means(values: np.ndarray, firsts: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Return each value's group mean, where the groups start at the positions `firsts`."""
    sizes = np.diff(firsts, append=len(values))
    means = np.add.reduceat(values / np.repeat(sizes, sizes), firsts)
    # The mean of evenly spaced values is the middle one, so such a mean moves off it.
    tolerance = _TOO_CLOSE * values[firsts + sizes - 1] - _TOO_CLOSE * values[firsts]
    above = np.searchsorted(distinct, means + tolerance).clip(1, len(distinct) - 1)
    is_a_value = means - distinct[above - 1] <= tolerance
    means = np.where(is_a_value, distinct[above - 1] / 2 + distinct[above] / 2, means)
    return np.repeat(means, sizes)


def _round_up(size: float) -> float:
    """Return the next number that is 1, 2 or 5 times a power of ten."""
    power = 10.0 ** float(np.floor(np.log10(size)))
    return next((digit * power for digit in (1, 2, 5) if digit * power >= size), 10 * power)
