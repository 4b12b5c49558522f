"""Scores that nothing in a fit can flatter, beside those of a linear model."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone, is_classifier
from sklearn.linear_model import BayesianRidge, LogisticRegression

from ppl_shrinkage.analysis.diagnostics import Diagnosis, diagnose
from ppl_shrinkage.analysis.forecasts import (
    INTERVAL_LEVELS,
    ClassForecast,
    Forecast,
    NumberForecast,
    forecast,
)
from ppl_shrinkage.analysis.view import view_of
from ppl_shrinkage.estimators.holdout import Holdout
from ppl_shrinkage.estimators.predictor import Predictor

_FEWEST_HELD_OUT, _MOST_HELD_OUT = 5, 10_000
_MOST_BASELINE_CELLS = 2 * 10**7


@dataclass(frozen=True)
class Assessment:
    diagnosis: Diagnosis
    held_out: Forecast | None = None
    #: A row for each score, and the columns "model" and "linear baseline".
    scores: pd.DataFrame | None = None
    #: Why the second fit gave no scores.
    failure: str | None = None


def assess(
    estimator: Any,
    x: pd.DataFrame,
    y: pd.Series,
    share: float,
    seed: int,
    holdout: Holdout | None = None,
) -> Assessment:
    """Hold out rows from a second fit.

    The members' own left-out rows will not do: they chose the columns, the KL weight and the
    calibration, so on many useless columns they show skill where there is none.
    """
    holdout = holdout or Holdout()
    is_held = _choose_rows(estimator.predictor_, y, share, seed, holdout)
    if is_held.sum() < _FEWEST_HELD_OUT:
        return Assessment(diagnose(estimator))
    # The fit to all the rows has given any warning that concerns the table.
    try:
        with warnings.catch_warnings(action="ignore"):
            settings, keywords = holdout.fit_arguments(np.flatnonzero(~is_held))
            second = clone(estimator).set_params(**settings)
            second.fit(x[~is_held], y[~is_held], **keywords)
            held_out = forecast(second, x[is_held], y[is_held])
            baseline = _linear_forecast(second, x, y, is_held, held_out)
    except (ValueError, FloatingPointError) as error:  # it must not cost the first fit
        return Assessment(diagnose(estimator), failure=str(error))
    scores = pd.DataFrame({"model": _scores(held_out), "linear baseline": _scores(baseline)})
    return Assessment(view_of(estimator).diagnosis(held_out), held_out, scores)


def _choose_rows(
    predictor: Predictor, y: pd.Series, share: float, seed: int, holdout: Holdout
) -> np.ndarray:
    count = min(round(share * len(y)), _MOST_HELD_OUT)
    if count < _FEWEST_HELD_OUT:
        return np.zeros(len(y), bool)
    strata = predictor.target.strata(predictor.target.observed(y.to_frame()))
    is_held = holdout.choose(strata, count, np.random.default_rng(seed))
    # The second fit must know every class.
    return is_held & np.isin(strata, strata[~is_held])


def _scores(found: Forecast) -> dict[str, float]:
    scores = found.scores()
    if isinstance(found, ClassForecast):
        return scores
    variance = np.var(found.observed) if np.ptp(found.observed) else np.nan
    return {"r2": 1 - scores["rmse"] ** 2 / variance, **scores}


def _linear_forecast(
    second: Any, x: pd.DataFrame, y: pd.Series, is_held: np.ndarray, like: Forecast
) -> Forecast:
    """Ridge or logistic regression, on the same encoding of all the columns."""
    encoder = second.predictor_.encoder.with_every_input()
    train = np.flatnonzero(~is_held)
    if not is_classifier(second):
        train = train[:: 1 + len(train) * len(encoder.owners) // _MOST_BASELINE_CELLS]
    # A column of zeros keeps it defined where every column was left out.
    seen, new = (np.pad(encoder.encode(x.iloc[r]), [(0, 0), (0, 1)]) for r in (train, is_held))
    if isinstance(like, ClassForecast):
        labels = second.predictor_.target.observed(y.iloc[train].to_frame())[:, 0]
        probabilities = LogisticRegression(max_iter=300).fit(seen, labels).predict_proba(new)
        own = probabilities[np.arange(len(new)), like.observed]
        return ClassForecast(like.names, like.observed, probabilities, np.log(own.clip(min=1e-30)))
    targets = y.iloc[train].to_numpy(float)
    centre, unit = targets.mean(), targets.std() or 1.0
    ridge = BayesianRidge().fit(seen.astype(float), (targets - centre) / unit)
    location, scale = (values[:, None] for values in ridge.predict(new, return_std=True))
    normal = stats.norm(centre + unit * location, unit * scale)
    interval = np.stack([normal.ppf(level) for level in INTERVAL_LEVELS], axis=-1)
    density, below = normal.logpdf(like.observed)[:, 0], normal.cdf(like.observed)
    return NumberForecast(
        like.names, like.observed, normal.mean(), normal.std(), density, interval, below
    )
