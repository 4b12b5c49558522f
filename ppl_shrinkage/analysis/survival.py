"""Judging predictions of times that may be censored. Every array has one entry for each row."""

import numpy as np
from scipy import special

from ppl_shrinkage.support.lazy import optimize

# Of a slope, for standardised inputs and times.
_PRIOR_STD = 0.5


def concordance(
    times: np.ndarray,
    is_censored: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None = None,
) -> float:
    """Return the share of the pairs of known order that are predicted in it (Harrell et al., 1982).

    A pair's order is known if its earlier row is an event. Tied predictions count half. It is NaN
    if there is no such pair.
    """
    weights = np.ones(len(times)) if weights is None else weights
    # A row that is censored at the time of an event has outlasted that event.
    places = 2 * np.unique(times, return_inverse=True)[1] + is_censored
    ranks, right, pairs = np.unique(predicted, return_inverse=True)[1], 0.0, 0.0
    # Each pair is counted at the highest bit in which its places differ, as in a merge sort.
    for bit in range(int(places.max()).bit_length()):
        starts, is_later = (places >> bit + 1) * len(times), (places >> bit) % 2 == 1
        keys, is_first = starts + ranks, ~is_later & ~is_censored
        order = np.flatnonzero(is_later)[np.argsort(keys[is_later])]
        below = np.r_[0, weights[order].cumsum()]
        start, under, up_to, end = (
            below[keys[order].searchsorted(each[is_first])]
            for each in (starts, keys, keys + 1, starts + len(times))
        )
        right += weights[is_first] @ (end - (under + up_to) / 2)
        pairs += weights[is_first] @ (end - start)
    return float(right / pairs) if pairs else np.nan


def excess_events(times: np.ndarray, is_censored: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's events less those expected of any row by its time: martingale residuals."""
    places = np.unique(times, return_inverse=True)[1]
    at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
    hazards = np.bincount(places, weights * ~is_censored) / at_risk
    return ~is_censored - hazards.cumsum()[places]


def censored_ridge(
    x: np.ndarray, y: np.ndarray, is_censored: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """Fit a line with Gaussian noise. Return the `new` rows' means and then their deviations."""

    def cost_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, (bias, log_std) = point[:-2], point[-2:]
        z = (y - x @ slopes - bias) / np.exp(log_std)
        log_density, log_above = -(z**2) / 2 - np.log(2 * np.pi) / 2, special.log_ndtr(-z)
        log_likelihood = np.where(is_censored, log_above, log_density - log_std).sum()
        pulls = np.where(is_censored, np.exp(log_density - log_above), z)
        on_mean, on_log_std = pulls / np.exp(log_std), pulls @ z - np.sum(~is_censored)
        gradient = np.r_[on_mean @ x - slopes / _PRIOR_STD**2, on_mean.sum(), on_log_std]
        return slopes @ slopes / 2 / _PRIOR_STD**2 - log_likelihood, -gradient

    bounds = [*[(None, None)] * (x.shape[1] + 1), (-7.0, 7.0)]
    point = optimize.minimize(cost_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    return np.stack([new @ point[:-2] + point[-2], np.full(len(new), np.exp(point[-1]))])
