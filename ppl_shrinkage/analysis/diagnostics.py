"""Can this fit be trusted? Each check answers in a sentence, with what to change.

`checks.py` has the checks that run the model. This module needs no JAX, so an estimator can store
its `Diagnosis` and add the check of calibration later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_shrinkage.analysis.forecasts import ClassForecast, Forecast
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.log import Check

if TYPE_CHECKING:
    from ppl_shrinkage.inference.source import Key

_MOST_MISCALIBRATION, _STANDARD_ERRORS = 0.04, 3.0


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`. Printing it gives the verdict.

    Attributes:
        problems: For each check that failed, what is wrong and what to change.
        measures: For each check that ran, the number that it judged.
        notes: What the verdict does not cover.
    """

    problems: dict[str, str]
    measures: dict[str, float]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether every check that ran passed."""
        return not self.problems

    @classmethod
    def of(cls, checks: Sequence[Check], notes: Sequence[str]) -> Diagnosis:
        """For the engine: gather the checks that ran."""
        problems = {check.name: check.problem for check in checks if check.problem}
        return cls(problems, {check.name: check.value for check in checks}, list(notes))

    def with_calibration(self, held_out: Forecast | None, is_calibrated: bool) -> Diagnosis:
        """For the engine: add the check on held-out rows, or a note that there were none.

        `is_calibrated` says whether the fit has calibrated itself, which changes the remedy.
        """
        if held_out is None:
            more = Diagnosis.of([], ["Calibration was not checked, as that needs held-out rows."])
        else:
            more = Diagnosis.of([_calibration(held_out, is_calibrated)], [])
        problems, measures = self.problems | more.problems, self.measures | more.measures
        return Diagnosis(problems, measures, self.notes + more.notes)

    def __str__(self) -> str:
        checked = ", ".join(self.measures) or "nothing"
        verdict = f"{len(self.problems)} problem(s)" if self.problems else "No problem"
        lines = [f"{verdict} found. Checked: {checked}."]
        lines += [f"- {problem}" for problem in self.problems.values()]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])

    __repr__ = __str__


def diagnose(fit: Fit, *data: Any, key: Key = 0) -> Diagnosis:
    """Say what is wrong with a fit, and what to change.

    A sampled fit is checked for divergences, slow or stuck chains, and the R-hat and effective
    sample size of its predictions and noise. A variational fit is checked for a bound that is still
    rising, a network shrunk to nothing, and signal that is called noise. Where leave-one-out
    applies, the Pareto k are checked too. A note says when under half of the hidden units have a
    weight two standard deviations from 0.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: Held-out rows with their targets, which add a check of calibration. A `Posterior`
            that was saved without its rows has its predictions checked on these too.
        key: A JAX key or an integer, for the draws.

    Returns:
        An object with `ok`, `problems`, `measures` and `notes`, which prints as sentences.
    """
    view = view_of(fit)
    held_out = view.forecast(data, key) if data else None
    return view.diagnosis(data, key).with_calibration(held_out, view.is_calibrated)


def _calibration(held_out: Forecast, is_calibrated: bool) -> Check:
    claimed, came_true = held_out.claim()
    excess = came_true.mean() - claimed.mean()
    error = np.sqrt(np.sum(claimed * (1 - claimed))) / len(claimed)
    if isinstance(held_out, ClassForecast):
        finding = f"It is {claimed.mean():.0%} sure on average, and right on {came_true.mean():.0%}"
    else:
        finding = f"Its 90% intervals cover {came_true.mean():.0%}"
    remedy = "Check that those rows resemble the training rows."
    if not is_calibrated:
        remedy += " The default estimators calibrate themselves."
    return Check.of(
        "calibration",
        excess,
        # Half a row allows for counts being whole numbers.
        abs(excess) > max(_MOST_MISCALIBRATION, _STANDARD_ERRORS * error + 0.5 / len(claimed)),
        f"The fit is {'over' if excess < 0 else 'under'}confident. {finding} of "
        f"{len(claimed):,} held-out rows. {remedy}",
    )
