"""Fits on the same held-out rows: which predicts best, and how far two of them differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ppl_shrinkage.analysis.forecasts import Forecast, forecast
from ppl_shrinkage.analysis.view import Fit, Viewable, view_of
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Key

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Printing it gives a short report.

    The first four attributes hold the first fit against the second, however many there are.

    Attributes:
        mean_distance: The root mean square difference between the predictive means, or the class
            probabilities, over the root mean square of the second fit's predictive standard
            deviation. So rows with much noise count most.
        std_ratio: The median over the rows of the first fit's predictive standard deviation over
            the second's. Below 1, the first is the more confident.
        relevance_agreement: The overlap of the inputs' shares of the total relevance, from 0 to 1.
            None for a model whose first argument is no table.
        selected_by_one: The inputs that only one of the fits selects on the given rows.
        scores: A row for each fit, in the order given: its held-out scores, and the `seconds` that
            fitting took, which are NaN for draws that were made elsewhere. A fit by `fit_laplace`
            adds its `evidence` and `leave_one_out`. They do not charge for fitted scales, so
            nothing is ranked by them.
        ranking: A row for each fit, best first by held-out density. `difference` is its mean log
            density less the best fit's, in nats a row. `standard_error` is that of the difference,
            from the two fits' densities on the same rows. `within_chance` says whether the
            difference's 95% interval holds 0.
    """

    mean_distance: float
    std_ratio: float
    relevance_agreement: float | None
    selected_by_one: list[Any]
    scores: pd.DataFrame
    ranking: pd.DataFrame

    def __str__(self) -> str:
        table = self.scores.to_string(float_format="{:.4g}".format, na_rep="-")
        return "\n".join([*self._verdict(), *self._differences(), table])

    def _verdict(self) -> list[str]:
        is_finite = np.isfinite(self.scores["log_likelihood"])
        ranked = [name for name in self.ranking.index if is_finite[name]]
        lines = [f"Ranked by held-out log density: {', '.join(map(str, ranked)) or 'none'}."]
        for name in ranked[1:]:
            row = self.ranking.loc[name]
            lines.append(
                f"{name!r} is {abs(row['difference']):.3g} nats a row behind {ranked[0]!r}, with a "
                f"standard error of {row['standard_error']:.2g}. That is "
                f"{'within' if row['within_chance'] else 'more than'} chance."
            )
        unranked = self.scores.index[~is_finite]
        return lines + [f"{name!r} has no finite log density on some row." for name in unranked]

    def _differences(self) -> list[str]:
        lines = [
            f"The predictive means lie {self.mean_distance:.2f} standard deviations apart, in root "
            "mean square over the rows.",
            f"The first fit's standard deviations are {self.std_ratio:.2f} times the second's.",
        ]
        if (names := list(self.scores.index)) != ["first", "second"]:
            lines.insert(0, f"Below, the first fit is {names[0]!r} and the second {names[1]!r}.")
        if self.relevance_agreement is not None:
            disputed = ", ".join(map(str, self.selected_by_one))
            selection = (
                f"only one selects {disputed}" if disputed else "both select the same inputs"
            )
            lines.append(
                f"On these rows, their relevance overlaps by {self.relevance_agreement:.0%}; "
                f"{selection}."
            )
        return lines


def compare(
    fits: "Fit | Mapping[str, Fit] | Sequence[Fit]", *others_and_data: Any, key: Key = 0
) -> Comparison:
    """Rank fits by their density on held-out rows, and say how far their predictions differ.

        compare(fast, exact, x_test, y_test)
        compare({"ARD": one, "ADD": another, "horseshoe": a_third}, x_test, y_test)

    Args:
        fits: A `Posterior` or a fitted estimator, which a second, the reference, must follow. Or
            two or more of them in a dictionary by name, or in a list.
        *others_and_data: Any such second fit, and then held-out rows with their targets, as all the
            fits take them.
        key: A JAX key or an integer, for the draws.

    Returns:
        An object that prints as sentences. `ranking` orders the fits, with each one's difference
        from the best and its standard error, and `scores` has their scores and times. The rest is
        of the first two. `mean_distance` is the root mean square distance between their means, in
        the second's predictive standard deviations, and `std_ratio` the median ratio of those.
        `relevance_agreement` is the overlap of the columns' shares of relevance, and
        `selected_by_one` the columns in dispute.
    """
    named, data = _fits_and_data(fits, others_and_data)
    forecasts = {name: forecast(fit, *data, key=key) for name, fit in named.items()}
    ours, theirs, *_ = forecasts.values()
    for other in forecasts.values():
        if ours.mean.shape != other.mean.shape or not np.allclose(ours.observed, other.observed):
            raise ValueError("The fits predict different targets or classes. Fit all to the same.")
    spread = np.maximum(theirs.std, np.finfo(float).tiny ** 0.25)
    distance = np.mean((ours.mean - theirs.mean) ** 2, axis=0) / np.mean(spread**2, axis=0)
    return Comparison(
        float(np.sqrt(distance.mean())),
        float(np.median(ours.std / spread)),
        *_agreement(list(named.values())[:2], data, key),
        pd.DataFrame([_scores(fit, forecasts[name]) for name, fit in named.items()], list(named)),
        rank({name: one.log_density for name, one in forecasts.items()}),
    )


def rank(log_densities: Mapping[Any, np.ndarray]) -> pd.DataFrame:
    """Make `Comparison.ranking` from each fit's log densities of the same rows."""
    by_row = pd.DataFrame(dict(log_densities), dtype=float)
    means = by_row.mean().sort_values(ascending=False, kind="stable")
    # Pairing takes out what makes a row hard for every fit, which is most of the variance.
    differences = by_row[means.index].sub(by_row[means.index[0]], axis=0)
    if len(by_row) > 1:
        with np.errstate(invalid="ignore"):
            error = differences.sem(skipna=False)
        allowed = stats.t.ppf((1 + _CONFIDENCE) / 2, len(by_row) - 1) * error
    else:
        error = allowed = pd.Series(np.inf, means.index)
    difference = means - means.iloc[0]
    columns = {"log_likelihood": means, "difference": difference, "standard_error": error}
    return pd.DataFrame(columns | {"within_chance": difference.abs() <= allowed})


def _scores(fit: Fit, held_out: Forecast) -> dict[str, float]:
    """Give one fit's row of `Comparison.scores`. A column that only some fits have prints as -."""
    scores = held_out.scores() | {"seconds": view_of(fit).seconds}
    if isinstance(fit, Posterior) and fit.record.evidence:
        scores["evidence"] = fit.record.evidence.value
    if isinstance(fit, Posterior) and fit.record.leave_one_out:
        scores["leave_one_out"] = fit.record.leave_one_out.log_likelihood
    return scores


def _fits_and_data(fits: Any, rest: tuple[Any, ...]) -> tuple[dict[Any, Fit], tuple[Any, ...]]:
    if isinstance(fits, Mapping):
        named = dict(fits)
    elif isinstance(fits, list | tuple):
        named = dict(enumerate(fits))
    else:
        named, rest = dict(zip(("first", "second"), (fits, *rest[:1]), strict=False)), rest[1:]
    if len(named) < 2:
        raise ValueError("compare needs at least two fits, and then held-out rows.")
    if rest and isinstance(rest[0], Viewable | Posterior):
        raise TypeError("Pass more than two fits in one dictionary or list, and then the rows.")
    return named, rest


def _agreement(fits: list[Fit], data: tuple[Any, ...], key: Key) -> tuple[float | None, list[Any]]:
    takes_any_input = any(isinstance(fit, Posterior) for fit in fits)
    if takes_any_input and len(getattr(data[0], "shape", ())) != 2:
        return None, []
    ours, theirs = (view_of(fit).held_out_relevance(data, key) for fit in fits)
    sizes = [frame["relevance"].to_numpy() for frame in (ours, theirs)]
    shares = [
        size / size.sum() if size.any() else np.full(len(size), 1 / len(size)) for size in sizes
    ]
    differs = ours["selected"].to_numpy() != theirs["selected"].to_numpy()
    return float(np.minimum(*shares).sum()), ours.index[differs].tolist()
