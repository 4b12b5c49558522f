"""Scores that nothing in a fit can flatter, beside those of a linear model."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone
from sklearn.linear_model import BayesianRidge, LogisticRegression

from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.analysis.forecasts import (
    INTERVAL_LEVELS,
    CensoredForecast,
    ClassForecast,
    Forecast,
    NumberForecast,
    forecast,
)
from ppl_shrinkage.analysis.held_out import HeldOut
from ppl_shrinkage.analysis.row_sample import RowSample
from ppl_shrinkage.analysis.survival import censored_ridge
from ppl_shrinkage.analysis.totals import Totals
from ppl_shrinkage.estimators.forecasts import forecast_of_blocks
from ppl_shrinkage.estimators.holdout import Holdout, TimeHoldout
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.splits import strata_of
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.estimators.view import TableView
from ppl_shrinkage.predict.distributions import StudentTMixture
from ppl_shrinkage.predict.targets.base import Observations, Target
from ppl_shrinkage.tables.repeats import copy_numbers

_FEWEST_HELD_OUT, _MOST_HELD_OUT = 5, 10_000
_MOST_BASELINE_CELLS = 2 * 10**7
#: The positions, among a problem's rows, of those to fit to and of those to score.
Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Assessment:
    #: It leaves out the notes on the posterior, which do not concern these scores.
    diagnosis: Diagnosis
    held_out: Forecast | None = None
    #: A row for each score, and the columns "model" and "linear baseline".
    scores: pd.DataFrame | None = None
    totals: Totals | None = None
    #: Whether the scores are those of the fit's own members, on the rows that they left out.
    is_of_members: bool = False
    #: Why there are no scores, though there should have been.
    failure: str | None = None


def needs_second_fit(estimator: Any, holdout: Holdout) -> bool:
    """Whether the members' own left-out rows would flatter the fit.

    By the evidence, each member chose its scales without its fold. But left-out rows choose among
    rounds of Adam, and the members that are kept have seen the latest period.
    """
    return not estimator.table_fit_.is_laplace_ensemble or isinstance(holdout, TimeHoldout)


def assess(
    estimator: Any,
    x: pd.DataFrame,
    y: pd.Series,
    share: float,
    seed: int,
    holdout: Holdout | None = None,
    problem: Problem | None = None,
    censored: np.ndarray | None = None,
) -> Assessment:
    """Score an estimator that was fitted to `x` and `y`. A second fit holds out this `share`.

    `problem` is what its `prepare` made of them, which is otherwise made again. `censored` is any
    mask that its `fit` was given.
    """
    view, holdout = estimator.analysis_view(), holdout or Holdout()
    of_training = replace(view.diagnosis((), 0), notes=[])
    unscored = of_training.joined(view.left_out_diagnosis() or Diagnosis.of_held_out(None))
    if round(share * len(y)) < _FEWEST_HELD_OUT:
        return Assessment(unscored)
    is_of_members = not needs_second_fit(estimator, holdout)
    # The fit to all the rows has given any warning that concerns the table.
    try:
        with warnings.catch_warnings(action="ignore"):
            problem = problem or estimator.prepare(
                x, y, censored=censored, **holdout.fit_arguments(np.arange(len(y)))[1]
            )
            if is_of_members:
                held_out, splits = view.left_out(), _splits_of_members(view, problem)
            else:
                splits = [_split(problem, share, seed, holdout)]
                if len(splits[0][1]) < _FEWEST_HELD_OUT:
                    return Assessment(unscored)
                seen, held = (problem.rows.positions[rows] for rows in splits[0])
                held_out = _of_second_fit(estimator, x, y, seen, held, holdout, censored)
            known = view.observations(y.iloc[problem.rows.positions], len(problem.rows))
            known = replace(known, qualifiers=problem.rows.qualifiers)
            baseline = _linear_forecast(
                problem.rows.x, known, splits, held_out.forecast, view.fit.model.target
            )
    except (ValueError, FloatingPointError) as error:  # it must not cost the first fit
        return Assessment(unscored, failure=str(error))
    scores = {"model": scores_of(held_out.forecast), "linear baseline": scores_of(baseline)}
    diagnosis = of_training.joined(Diagnosis.of_held_out(held_out))
    return Assessment(
        diagnosis, held_out.forecast, pd.DataFrame(scores), held_out.totals, is_of_members
    )


def _splits_of_members(view: TableView, problem: Problem) -> list[Split]:
    left_out = cast(Rows, view.fit.rows)
    folds = (left_out.take(left_out.folds == fold) for fold in np.unique(left_out.folds))
    return [
        (
            np.flatnonzero(~np.isin(problem.rows.groups, fold.groups)),
            problem.rows.positions.searchsorted(fold.positions),
        )
        for fold in folds
    ]


def _split(problem: Problem, share: float, seed: int, holdout: Holdout) -> Split:
    """Hold out distinct rows. An ensemble's problem has no copies, but a single network's may."""
    rows, numbers = problem.rows, np.arange(len(problem.rows))
    if problem.settings.members == 1:
        read = np.unique(problem.encoder.feature_columns)
        numbers = copy_numbers([*problem.measures[read], *rows.y.T, *rows.qualifiers.arrays])
    firsts = np.sort(np.unique(numbers, return_index=True)[1])
    count = min(round(share * len(firsts)), _MOST_HELD_OUT)
    strata = strata_of(problem.candidates[0].target, rows.y[firsts])
    is_held = holdout.take(rows.positions[firsts]).choose(
        strata, count, np.random.default_rng(seed)
    )
    # The second fit must know every class.
    held = firsts[is_held & np.isin(strata, strata[~is_held])]
    return np.flatnonzero(~np.isin(numbers, numbers[held])), held


def _of_second_fit(
    estimator: Any,
    x: pd.DataFrame,
    y: pd.Series,
    seen: np.ndarray,
    held: np.ndarray,
    holdout: Holdout,
    censored: np.ndarray | None,
) -> HeldOut:
    settings, keywords = holdout.fit_arguments(seen)
    data = [x.iloc[held], y.iloc[held]]
    if censored is not None and estimator.table_fit_.has_censoring:
        keywords, data = keywords | {"censored": censored[seen]}, [*data, censored[held]]
    second = clone(estimator).set_params(**settings).fit(x.iloc[seen], y.iloc[seen], **keywords)
    predicted = forecast(second, *data)
    held_out = HeldOut.of_new_rows(predicted, len(seen), second.table_fit_.is_ensemble)
    return replace(held_out, sample=RowSample(np.ones(len(held)), holdout.clusters(held)))


def scores_of(predicted: Forecast) -> dict[str, float]:
    scores = predicted.scores()
    if isinstance(predicted, ClassForecast | CensoredForecast):
        return scores
    variance = np.var(predicted.observed) if np.ptp(predicted.observed) else np.nan
    return {"r2": 1 - scores["rmse"] ** 2 / variance, **scores}


def _linear_forecast(
    x: np.ndarray, known: Observations, splits: list[Split], like: Forecast, target: Target
) -> Forecast:
    """Fit a ridge or logistic regression to all the inputs, and score the same rows in order."""
    # A column of zeros keeps it defined where every column was left out.
    x = np.pad(x, [(0, 0), (0, 1)])
    if x.shape[1] > len(x):  # Neither minds a rotation, which leaves only as many columns as rows.
        x = np.transpose(np.linalg.qr(x.T.astype(float), mode="r"))
    order = np.argsort(np.concatenate([held for _, held in splits]))
    y, qualifiers = known.values[:, 0], known.qualifiers
    if isinstance(like, ClassForecast):
        by_split = [_logistic(x[seen], y[seen], x[held], len(like.names)) for seen, held in splits]
        probabilities = np.concatenate(by_split)[order]
        of_label = probabilities[np.arange(len(order)), like.observed]
        return replace(like, mean=probabilities, log_density=np.log(of_label.clip(min=1e-30)))
    if (is_censored := qualifiers.is_censored) is not None:
        # The line is of the times or of their logarithms, as the model is.
        y = target.encode(known)[:, 0]
        by_split = [
            censored_ridge(x[seen], y[seen], is_censored[seen], x[held]) for seen, held in splits
        ]
        mean, std = np.hstack(by_split)[:, order, None]
        block = np.arange(len(order)), target.predictive(StudentTMixture.gaussian(mean, std**2))
        scored = np.sort(np.concatenate([held for _, held in splits]))
        return forecast_of_blocks(target, [block], known.take(scored))
    exposure = np.ones(len(y)) if qualifiers.exposure is None else qualifiers.exposure
    exposure = exposure / exposure.mean()
    by_split = [
        _ridge(x[seen], y[seen], exposure[seen], x[held], exposure[held]) for seen, held in splits
    ]
    mean, std = np.hstack(by_split)[:, order, None]
    z = (like.observed - mean) / std
    log_density = -(z[:, 0] ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * std[:, 0])
    interval = mean[..., None] + std[..., None] * special.ndtri(INTERVAL_LEVELS)
    return NumberForecast(
        like.names, like.observed, mean, std, log_density, interval, special.ndtr(z)
    )


def _ridge(
    x: np.ndarray, y: np.ndarray, exposure: np.ndarray, new: np.ndarray, new_exposure: np.ndarray
) -> np.ndarray:
    """Return the means and the standard deviations, along a first axis.

    The line gives a rate. The target's mean and variance are both proportional to the exposure.
    """
    step, rates = 1 + x.size // _MOST_BASELINE_CELLS, y / exposure
    centre, unit = rates.mean(), rates.std() or 1.0
    standard = (rates[::step] - centre) / unit
    ridge = BayesianRidge().fit(x[::step].astype(float), standard, exposure[::step])
    location, scale = ridge.predict(new, return_std=True)
    return np.stack([new_exposure * (centre + unit * location), new_exposure**0.5 * unit * scale])


def _logistic(x: np.ndarray, y: np.ndarray, new: np.ndarray, classes: int) -> np.ndarray:
    """A class that it never saw has no probability."""
    probabilities, seen = np.zeros((len(new), classes)), np.unique(y)
    has_choice = len(seen) > 1
    probabilities[:, seen] = (
        LogisticRegression(max_iter=300).fit(x, y).predict_proba(new) if has_choice else 1.0
    )
    return probabilities
