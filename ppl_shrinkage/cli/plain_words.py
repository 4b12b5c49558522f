"""The five sentences that open the report, for a reader with no statistics."""

from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.forecasts import CensoredForecast, ClassForecast
from ppl_shrinkage.cli.summary import uncovered_dates, unseen_by_a_member
from ppl_shrinkage.cli.training_table import TrainingTable
from ppl_shrinkage.estimators.assessment import Assessment
from ppl_shrinkage.tables.encoder import Encoder

_MOST_NAMED = 3
_FEW_HELD_OUT = 100
# Closer scores than this are called alike.
_ALIKE_ERRORS, _ALIKE_ACCURACIES = 0.03, 0.01
# By the check that failed, with the gravest first.
_DOUBTS = {
    "skill": "Distrust its predictions: it is no better than always predicting the average.",
    "totals": "Distrust any sum of its predictions: on unseen rows they did not add up.",
    "calibration": "Distrust how sure it says it is: on unseen rows that was clearly off.",
}


def five_sentences(
    data: TrainingTable, encoder: Encoder, estimator: Any, assessment: Assessment, is_warned: bool
) -> list[str]:
    if assessment.held_out is None or assessment.scores is None:
        scored = [
            f"It is not known how well this model predicts {data.y.name}.",
            "So it has not been compared with a simpler one.",
            "No rows were held out to test it on, or that test failed.",
        ]
    else:
        kinds = {ClassForecast: _of_classes, CensoredForecast: _of_times}
        scored = kinds.get(type(assessment.held_out), _of_numbers)(data, assessment)
        rows = f"held-out rows {data.holdout.describe()}"
        if assessment.is_of_members:
            unseen = unseen_by_a_member(data)
            rows = f"rows, each predicted by a part of the model that never saw {unseen}"
        scored.append(f"Those figures are from {len(assessment.held_out.mean):,} {rows}.")
    return [
        *scored,
        _what_matters(estimator.relevance()),
        _doubt(data, encoder, assessment, is_warned),
    ]


def _of_numbers(data: TrainingTable, assessment: Any) -> list[str]:
    ours, line = assessment.scores.loc["rmse"]
    coverage = assessment.scores.loc["coverage_90", "model"]
    verdict = _comparison(line - ours, _ALIKE_ERRORS * line)
    spread = (assessment.held_out.observed - assessment.held_out.constant()).std()
    average = f"the average for each unit of {data.exposure}" if data.exposure else "the average"
    typical = float(np.median(np.abs(assessment.held_out.observed - assessment.held_out.mean)))
    return [
        f"Predictions of {data.y.name} are typically off by about {round_size(typical)} (half "
        f"miss by more), and the stated 90% range held the true value {coverage:.0%} of the time.",
        f"Their RMSE, an average in which large misses count most, is {round_size(ours)}, against "
        f"{round_size(spread)} for always predicting {average}, and {round_size(line)} for a "
        f"straight-line model, which is {verdict}.",
    ]


def _of_times(data: TrainingTable, assessment: Any) -> list[str]:
    ours, line = assessment.scores.loc["concordance"]
    coverage = assessment.scores.loc["coverage_90", "model"]
    held = f"its stated 90% range held the true value an estimated {coverage:.0%} of the time."
    if pd.isna(ours):
        return [
            f"No tested row is known to outlast another, but {held}",
            "So it has not been compared with a simpler model.",
        ]
    return [
        f"Of two rows, the model names the one with the longer {data.y.name} {ours:.0%} of the "
        f"time, and {held}",
        f"A guess is right 50% of the time, and a straight-line model {line:.0%}, which is "
        f"{_comparison(ours - line, _ALIKE_ACCURACIES)}.",
    ]


def _of_classes(data: TrainingTable, assessment: Any) -> list[str]:
    ours, line = assessment.scores.loc["accuracy"]
    commonest = pd.Series(assessment.held_out.observed).value_counts(normalize=True).iloc[0]
    verdict = _comparison(ours - line, _ALIKE_ACCURACIES)
    return [
        f"The model names the right {data.y.name} {ours:.0%} of the time.",
        f"Always naming the commonest one is right {commonest:.0%} of the time, and a "
        f"straight-line model {line:.0%}, which is {verdict}.",
    ]


def _comparison(lead: float, margin: float) -> str:
    """Say how the straight line compares, given the model's lead over it."""
    if abs(lead) <= margin:
        return "about the same as this one"
    return f"{'worse' if lead > 0 else 'better'} than this one"


def _what_matters(relevance: pd.DataFrame) -> str:
    selected = relevance[relevance["selected"]].sort_values("relevance", ascending=False).index
    if selected.empty:
        return "No column has been shown to help."
    *first, last = selected[:_MOST_NAMED]
    if not first:
        return f"The one column that clearly matters is {last}."
    return f"The columns that matter most are {', '.join(first)} and {last}, in that order."


def _doubt(data: TrainingTable, encoder: Encoder, assessment: Assessment, is_warned: bool) -> str:
    """The gravest one."""
    if problems := assessment.diagnosis.problems:
        below = "Distrust the fit until the problems under Diagnosis, below, are dealt with."
        return next((doubt for check, doubt in _DOUBTS.items() if check in problems), below)
    if is_warned:
        return "Distrust it until you have read the warnings below."
    if dates := uncovered_dates(data, encoder):
        return f"Distrust these figures for the future: rows were not held out by {dates[0]}."
    if assessment.held_out is not None and len(assessment.held_out.mean) < _FEW_HELD_OUT:
        return "Distrust small differences in these figures, as they rest on few rows."
    return "Distrust it on rows unlike these, and do not read what matters as what causes."


def round_size(size: float) -> str:
    return f"{float(f'{size:.3g}'):,.0f}" if abs(size) >= 100 else f"{size:.3g}"
