"""What `fit` says of its table and its model, as plain text."""

import shlex
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from ppl_shrinkage import (
    CensoredLikelihood,
    HurdleLikelihood,
    MixtureLikelihood,
    NegativeBinomialLikelihood,
    StudentTLikelihood,
)
from ppl_shrinkage.cli.choices import TargetKind
from ppl_shrinkage.cli.training_table import TrainingTable
from ppl_shrinkage.estimators.assessment import Assessment
from ppl_shrinkage.estimators.holdout import GroupHoldout, TimeHoldout
from ppl_shrinkage.predict.outputs import output_names
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.columns import Number
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.parsing import Kind

_MOST_LINES = 30
_METHODS = {
    "laplace": "by the quick method",
    "svi": "by gradient steps",
    "mcmc": "by sampling",
    "nuts": "by sampling",
}
_SCORE_NAMES = {
    "r2": "R²",
    "rmse": "RMSE",
    "concordance": "concordance",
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


def describe_model(estimator: Any, copies: int) -> list[str]:
    """Say how it was fitted, what became of any repeated rows, and what it takes the target for."""
    members, method = estimator.table_fit_.model.network.members, estimator.inference_
    what = f"the average of {members} networks" if members > 1 else "one network"
    sentences = [f"The model is {what}, fitted {_METHODS[method]} (--inference {method})."]
    if copies:
        repeat = f"{copies:,} rows repeat" if copies > 1 else "1 row repeats"
        sentences.append(f"{repeat} another row exactly. Each such set of rows counts once.")
    sentences += [_describe_likelihood(estimator)] if is_regressor(estimator) else []
    sentences += _describe_structure(estimator)
    if estimator.table_fit_.has_censoring:
        sentences.append(
            "Predictions are of the time to the event. Their means rest on the times after the "
            "last event, which no row shows, so prefer the probabilities of predict --cdf."
        )
    return sentences


def _describe_structure(estimator: Any) -> list[str]:
    """Say what the fit was told of the classes' order and of the effects' directions."""
    target, sentences = estimator.table_fit_.model.target, []
    what = "The prediction"
    if isinstance(target, ClassTarget):
        labels = [_printable(label) for label in output_names(target)]
        what = f"The probability of {labels[-1]}"
        if target.order:
            sentences.append(
                f"The classes' order is {' < '.join(labels[at] for at in target.order)}."
            )
    for name, direction in (estimator.monotonic_cst or {}).items():
        way = "falls" if direction > 0 else "rises"
        sentences.append(f"{what} never {way} as {_printable(name)} rises.")
    return sentences


def _describe_likelihood(regressor: Any) -> str:
    match likelihood := regressor.likelihood_:
        case NegativeBinomialLikelihood():
            kind = "a count (negative binomial)"
        case HurdleLikelihood():
            kind = "an amount that is often 0, and otherwise positive and skewed (hurdle)"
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
        lines += score_lines(assessment.scores)
    return "\n".join(lines)


def score_lines(scores: pd.DataFrame) -> list[str]:
    return ["  " + line for line in score_table(scores).to_string().splitlines()]


def describe_findings(estimator: Any, assessment: Assessment) -> str:
    relevance = estimator.relevance()
    selected = relevance[relevance["selected"]].sort_values("relevance", ascending=False)
    lines = ["", f"Relevant columns: {len(selected) or 'none'} of {len(relevance):,}"]
    lines += [
        f"  {size:6.3f}  {_printable(name)}"
        for name, size in selected["relevance"][:_MOST_LINES].items()
    ]
    lines += describe_unselected(estimator)
    return "\n".join([*lines, "", *printable_lines(f"Diagnosis: {assessment.diagnosis}")])


def describe_unselected(estimator: Any) -> list[str]:
    """Name the columns that are not selected but that predictions read, if there are any."""
    is_selected, encoder = estimator.relevance()["selected"], estimator.table_fit_.model.encoder
    read = (encoder.names[at] for at in np.unique(encoder.feature_columns))
    if not (names := [name for name in read if not is_selected[name]]):
        return []
    listed = ", ".join(map(_printable, names[:_MOST_LINES]))
    if rest := names[_MOST_LINES:]:
        listed += f" and {len(rest):,} more"
    return [
        f"Not selected, but still needed by predict: {listed}. These rows show no clear effect of "
        "such a column, though it may have one. To do without it, fit again with --ignore "
        f"{_printable(shlex.quote(names[0]))}{', and so on' * bool(names[1:])}."
    ]


def headline(data: TrainingTable) -> str:
    what = "a number" if data.task is TargetKind.REGRESSION else f"{data.y.nunique():,} classes"
    if data.exposure:
        what += f" in proportion to {_printable(data.exposure)}"
    if data.censored is not None:
        name = _printable(data.censored.name)
        what += f", censored in the {data.censored.sum():,} rows that {name} marks"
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


def unseen_by_a_member(data: TrainingTable) -> str:
    """What a member was not shown of a row that it left out."""
    holdout = data.holdout
    return f"its value of {_printable(holdout.name)}" if isinstance(holdout, GroupHoldout) else "it"


def scoring_method(data: TrainingTable, encoder: Encoder, assessment: Assessment) -> str:
    if assessment.failure:
        return f"There are no scores, as the check on held-out rows failed. {assessment.failure}"
    if assessment.held_out is None:
        return "No rows were held out (too few, or --holdout 0), so there are no scores."
    rows = f"{len(assessment.held_out.mean):,}"
    method = (
        f"Scores on {rows} held-out rows, from a second fit that never saw them. They are rows "
        f"{data.holdout.describe()}. The saved model uses every row."
    )
    if assessment.is_of_members:
        tuned = "intervals" if data.task is TargetKind.REGRESSION else "probabilities"
        method = (
            f"Scores on {rows} left-out rows, each predicted by the one network that never saw "
            f"{unseen_by_a_member(data)}. The saved model averages all the networks, which is "
            f"usually a little better. Its {tuned} were tuned on these rows, so new rows are a "
            "stricter test of those."
        )
    return method + "".join(
        f" The scores do not cover dates after the table's last, where errors are mostly larger: "
        f"for those, fit with --time {_printable(shlex.quote(name))}."
        for name in uncovered_dates(data, encoder)[:1]
    )


def score_table(scores: pd.DataFrame) -> pd.DataFrame:
    def spell(row: pd.Series) -> pd.Series:
        form = "{:.3f}" if row.name != "rmse" else "{:,.0f}" if row.min() >= 1000 else "{:.4g}"
        return row.map(form.format).mask(row.isna(), "-")

    return scores.apply(spell, axis=1).rename(index=_SCORE_NAMES)


def printable_lines(text: str) -> list[str]:
    return [_printable(line) for line in text.split("\n")]


def _printable(name: str) -> str:
    """Control characters in a name would reach the terminal."""
    return name if name.isprintable() else repr(name)
