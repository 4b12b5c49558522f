"""What `fit` says of its table and its model, as plain text."""

import shlex
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage import (
    CensoredLikelihood,
    MixtureLikelihood,
    NegativeBinomialLikelihood,
    StudentTLikelihood,
)
from ppl_shrinkage.cli.choices import TargetKind
from ppl_shrinkage.cli.training_table import TrainingTable
from ppl_shrinkage.estimators.assessment import Assessment
from ppl_shrinkage.estimators.holdout import TimeHoldout
from ppl_shrinkage.tables.columns import Number
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.parsing import Kind

_MOST_LINES = 30
_SCORE_NAMES = {
    "r2": "R²",
    "rmse": "RMSE",
    "accuracy": "accuracy",
    "log_likelihood": "log-likelihood",
    "coverage_90": "90% interval coverage",
}


def describe_table(data: TrainingTable, encoder: Encoder) -> str:
    lines = [headline(data), *data.notes]
    readings = column_readings(encoder)
    width = min(40, max(map(len, readings.index)))
    # In a wide table, the columns that were not simply read as numbers come first.
    is_plain = np.array(
        [isinstance(c, Number) and not (c.core_spread or c.share_missing) for c in encoder.columns]
    )
    order = is_plain.argsort(kind="stable") if len(readings) > _MOST_LINES else None
    shown = readings if order is None else readings.iloc[order[:_MOST_LINES]]
    lines += [f"  {_printable(name):<{width}}  {reading}" for name, reading in shown.items()]
    if order is not None:
        rest = readings.drop(shown.index).value_counts()
        lines += [f"  ... and {count:,} more: {reading}" for reading, count in rest.items()]
    return "\n".join(lines)


def describe_likelihood(regressor: Any) -> str:
    match likelihood := regressor.likelihood_:
        case NegativeBinomialLikelihood():
            kind = "a count (negative binomial)"
        case CensoredLikelihood():
            bounds = [f"{bound:g}" for bound in likelihood.bounds if np.isfinite(bound)]
            kind = f"a number that piles up at {' and at '.join(bounds)} (censored)"
        case MixtureLikelihood():
            kind = "a number whose noise is skewed or has several modes (mixture)"
        case StudentTLikelihood():
            kind = "a number with some wild values (Student-t)"
        case _ if regressor.positive_:
            kind = "a positive, skewed number (Gaussian on its logarithm)"
        case _:
            kind = "a number with bell-shaped noise (Gaussian)"
    return f"The target is modelled as {kind}. See --likelihood."


def describe_scores(data: TrainingTable, encoder: Encoder, assessment: Assessment) -> str:
    lines = ["", scoring_method(data, encoder, assessment)]
    if assessment.scores is not None:
        lines += ["  " + line for line in score_table(assessment.scores).to_string().splitlines()]
    return "\n".join(lines)


def describe_findings(relevance: pd.DataFrame, assessment: Assessment) -> str:
    selected = relevance[relevance["selected"]].sort_values("relevance", ascending=False)
    lines = ["", f"Relevant columns: {len(selected) or 'none'} of {len(relevance):,}"]
    lines += [
        f"  {size:6.3f}  {_printable(name)}"
        for name, size in selected["relevance"][:_MOST_LINES].items()
    ]
    return "\n".join([*lines, "", f"Diagnosis: {assessment.diagnosis}"])


def headline(data: TrainingTable) -> str:
    what = "a number" if data.task is TargetKind.REGRESSION else f"{data.y.nunique():,} classes"
    return (
        f"Read {len(data.x):,} rows and {data.x.shape[1]:,} input column(s) from {data.name}. "
        f"The target is {_printable(data.y.name)}: {what} (see --task)."
    )


def column_readings(encoder: Encoder) -> pd.Series:
    return pd.Series([column.description for column in encoder.columns], encoder.names)


def uncovered_dates(data: TrainingTable, encoder: Encoder) -> list[str]:
    """The date columns, unless rows were held out by time."""
    pairs = zip(encoder.names, encoder.columns, strict=True)
    dates = [name for name, column in pairs if column.kind is Kind.DATE]
    return [] if isinstance(data.holdout, TimeHoldout) else dates


def scoring_method(data: TrainingTable, encoder: Encoder, assessment: Assessment) -> str:
    if assessment.failure:
        return f"There are no scores, as the check on held-out rows failed. {assessment.failure}"
    if assessment.held_out is None:
        return "No rows were held out (too few, or --holdout 0), so there are no scores."
    return (
        f"Scores on {len(assessment.held_out.mean):,} held-out rows, from a second fit that never "
        f"saw them. They are rows {data.holdout.describe()}. The saved model uses every row."
    ) + "".join(
        f" The scores do not cover dates after the table's last, where errors are mostly larger: "
        f"for those, fit with --time {_printable(shlex.quote(name))}."
        for name in uncovered_dates(data, encoder)[:1]
    )


def score_table(scores: pd.DataFrame) -> pd.DataFrame:
    def spell(row: pd.Series) -> pd.Series:
        form = "{:.3f}" if row.name != "rmse" else "{:,.0f}" if row.min() >= 1000 else "{:.4g}"
        return row.map(form.format).mask(row.isna(), "-")

    return scores.apply(spell, axis=1).rename(index=_SCORE_NAMES)


def _printable(name: str) -> str:
    """Control characters in a name would reach the terminal."""
    return name if name.isprintable() else repr(name)
