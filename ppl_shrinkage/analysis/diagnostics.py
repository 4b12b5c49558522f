"""Can this fit be trusted? Each check answers in a sentence, with what to change.

`checks.py` has the checks that run the model, and `held_out.py` those of its predictions. This
module needs no JAX, so an estimator can store its `Diagnosis` and add the second kind later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ppl_shrinkage.analysis.held_out import HeldOut
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.log import Check

if TYPE_CHECKING:
    import pandas as pd

    from ppl_shrinkage.inference.source import Key
    from ppl_shrinkage.tables.new_rows import NewRows

_UNCHECKED = "Calibration was not checked, nor were the totals, as that needs held-out rows."
#: How one note begins. Saved files hold it, so it cannot be reworded.
NO_POSTERIOR = "This fit is no posterior"
# What the verdict calls each check. Any other goes by its name.
_SUBJECTS = {
    "acceptance": "the sampler's steps",
    "bound": "whether training finished",
    "calibration": "how sure it says it is",
    "divergences": "the sampler's steps",
    "effective_draws": "the number of effective draws",
    "evidence": "whether training finished",
    "missed_signal": "whether it missed a pattern",
    "pareto_k": "whether it leans on single rows",
    "r_hat": "whether the chains agree",
    "signal": "whether it learned anything",
    "skill": "whether it beats the mean",
    "step_size": "the sampler's steps",
    "totals": "whether its predictions add up",
    "totals_by_tenth": "whether its predictions add up",
    "tree_depth": "the sampler's steps",
    "units_on": "",
}


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`. Printing it gives the verdict.

    Attributes:
        problems: For each check that failed, what is wrong and what to change.
        measures: For each check that ran, the number that it judged.
        notes: What the verdict does not cover.
        findings: What held-out rows showed, fault or not: the intervals' coverage, and the totals.
    """

    problems: dict[str, str]
    measures: dict[str, float]
    notes: list[str]
    findings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether every check that ran passed."""
        return not self.problems

    @classmethod
    def of(cls, checks: Sequence[Check], notes: Sequence[str]) -> Diagnosis:
        """For the engine: gather the checks that ran."""
        problems = {check.name: check.problem for check in checks if check.problem}
        return cls(problems, {check.name: check.value for check in checks}, list(notes))

    @classmethod
    def of_held_out(cls, held_out: HeldOut | None) -> Diagnosis:
        """For the engine: the checks on held-out rows, or a note that there were none."""
        if held_out is None:
            return cls.of([], [_UNCHECKED])
        checked = cls.of(list(held_out.checks()), [])
        return cls(checked.problems, checked.measures, [], list(held_out.findings()))

    def joined(self, other: Diagnosis) -> Diagnosis:
        """For the engine: both sets of checks."""
        problems, measures = self.problems | other.problems, self.measures | other.measures
        return Diagnosis(
            problems, measures, self.notes + other.notes, self.findings + other.findings
        )

    @property
    def verdict(self) -> str:
        """The number of problems, and what was checked."""
        subjects = dict.fromkeys(_SUBJECTS.get(n, n.replace("_", " ")) for n in self.measures)
        *first, last = [*filter(None, subjects)] or ["nothing"]
        count = len(self.problems)
        found = f"{count or 'No'} problem{'s' * (count > 1)} found."
        return f"{found} The checks cover {', '.join(first)}{' and ' * bool(first)}{last}."

    def __str__(self) -> str:
        lines = [self.verdict, *(f"- {problem}" for problem in self.problems.values())]
        return "\n".join(lines + self.findings + [f"Note: {note}" for note in self.notes])

    __repr__ = __str__


@dataclass(frozen=True, repr=False)
class NewRowsDiagnosis(Diagnosis):
    """The result of `diagnose` for rows without targets. Each check is named for its column."""

    rows: int = 0

    @classmethod
    def of_rows(cls, rows: NewRows, training_rows: int) -> NewRowsDiagnosis:
        """For the engine: compare the rows with the training table."""
        from ppl_shrinkage.tables.shift import shifts_of

        return cls(*shifts_of(rows, training_rows), rows=rows.count)

    @property
    def verdict(self) -> str:
        """The number of columns that have changed."""
        count, columns = len(self.problems), len(self.measures)
        found = f"{count or 'No'} column{'s differ' if count > 1 else ' differs'}"
        return (
            f"{found} from training. The check covers {self.rows:,} row{'s' * (self.rows > 1)}, "
            f"and {columns:,} column{'s' * (columns != 1)} that the model reads."
        )


@runtime_checkable
class _TableView(Protocol):
    """The view of an estimator, whose model has an encoder."""

    fit: Any

    def table(self, X: Any) -> pd.DataFrame: ...

    def weighted_held_out(self, data: tuple[Any, ...], sample_weight: Any) -> HeldOut: ...


def _new_rows(view: _TableView, X: Any) -> NewRows:
    from ppl_shrinkage.tables.cells import as_frame
    from ppl_shrinkage.tables.new_rows import NewRows

    table, rows = as_frame(X, "X"), NewRows(view.fit.model.encoder)
    if not (rows.encoder.is_named and any(isinstance(name, str) for name in table.columns)):
        table = view.table(X).set_axis(rows.encoder.names, axis=1)
    for name in rows.columns.keys() - set(table.columns):
        rows.faults[name] = f"Column {name!r} is absent, and the model needs it."
    rows.add(lambda names: table[names], len(table))
    return rows


def diagnose(fit: Fit, *data: Any, sample_weight: Any = None, key: Key = 0) -> Diagnosis:
    """Say what is wrong with a fit, and what to change.

    Held-out rows show whether the fit beats the mean, whether its intervals hold what they claim at
    several levels, and whether its predictions add up, overall and by tenth. Without `data`, an
    ensemble is judged on the rows that its members left out. For an ensemble whose `inference_` is
    "laplace" these are the only checks, and they need no JAX.

    Given an estimator and rows `X` without targets, it checks the rows instead. It names each
    column that has shifted, changed unit, gained gaps or labels, or is absent or unreadable. Fresh
    rows from the training distribution fail at most once in 50. It needs no training rows, nor JAX.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: Held-out rows with their targets, or an estimator's new rows alone. A `Posterior`
            that was saved without its rows has its predictions checked on these too.
        sample_weight: For an estimator, how much each held-out row counts. A weighted fit predicts
            for rows that are weighted as its own were, so judge it on such rows.
        key: A JAX key or an integer, for the draws.

    Returns:
        An object with `ok`, `problems`, `measures`, `findings` and `notes`. It prints as sentences.

    Notes:
        `calibration` judges the 20%, 40%, 60%, 80% and 90% intervals. Ties of a count, or at a
        minimum or maximum, are spread at random, and a rounded target gets a wider margin at the
        four lower levels. `skill` judges squared errors, or ranks under a long tail, and its
        measure is R² or the Brier skill. The measures of `totals` and `totals_by_tenth` are the
        miss over what is allowed, so above 1 fails. Of several targets or classes, `findings` shows
        the one whose totals are furthest off. Chance allows for weights, groups and long tails, and
        on rows that you pass, for the training rows being a sample too.

        The other checks fail as follows.

        - `divergences`: a kept draw diverged; for `GibbsHMC`, at every step size that it tried.
        - `retries`: over 5% of the draws of `GibbsHMC` needed smaller steps.
        - `tree_depth`: over 10% of the draws of NUTS filled the tree.
        - `acceptance`: a chain accepted under 20% of its proposals.
        - `step_size`: a chain of `GibbsHMC` had trajectories shorter than 0.01.
        - `r_hat`: the worst R-hat of the predictions and the noise is over 1.05. The message says
          whether the chains still drift, or have settled in different modes.
        - `effective_draws`: the least is under 100, or some site of a chain is frozen.
        - `bound`: the variational bound was still rising over the last third of the steps.
        - `evidence`: `fit_laplace` gained over 0.05 nats a row in the last five of its steps.
        - `signal`: the predictions vary by under 5% of the target's spread.
        - `missed_signal`: a random forest finds 5% more of the target's variance in the residuals.
        - `pareto_k`: over 1% of the rows have a Pareto k above 0.7.

        A note says when under half of the hidden units have a weight two standard deviations from
        0. A `Posterior` without rows is judged only by its history, its units and any frozen site.
    """
    view = view_of(fit)
    if sample_weight is not None and not (isinstance(view, _TableView) and data[1:]):
        raise ValueError(
            "sample_weight is for an estimator's held-out rows and their targets, as in "
            "diagnose(model, X, y, sample_weight=weights). Pass those, or leave it out."
        )
    if len(data) == 1 and isinstance(view, _TableView):
        return NewRowsDiagnosis.of_rows(_new_rows(view, data[0]), view.row_count)
    of_rows: Diagnosis | None
    if isinstance(view, _TableView) and sample_weight is not None:
        of_rows = Diagnosis.of_held_out(view.weighted_held_out(data, sample_weight))
    elif data:
        of_rows = Diagnosis.of_held_out(view.held_out(data, key))
    else:
        of_rows = view.left_out_diagnosis()
    return view.diagnosis(data, key).joined(of_rows or Diagnosis.of_held_out(None))
