"""A fit in its user's terms: the one place where an estimator differs from a `Posterior`.

The analyses import this module, so it imports each of them only when it is asked for. That also
lets an estimator answer from what it has stored, without loading JAX.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast, runtime_checkable

import pandas as pd

from ppl_shrinkage.inference.record import Pruned

if TYPE_CHECKING:
    from ppl_shrinkage.analysis.diagnostics import Diagnosis
    from ppl_shrinkage.analysis.export import Export
    from ppl_shrinkage.analysis.forecasts import Forecast
    from ppl_shrinkage.analysis.held_out import HeldOut
    from ppl_shrinkage.inference.posterior import Posterior
    from ppl_shrinkage.inference.source import Key


class View(ABC):
    """What the analyses ask of a fit. By default, its `Posterior` gives every answer.

    An estimator overrides what it knows better, so as to speak of its user's table. `data` is
    always as the user gave it, and is empty if they gave none.
    """

    #: Whether the fit has calibrated its own intervals or probabilities.
    is_calibrated = False

    @property
    @abstractmethod
    def posterior(self) -> Posterior:
        """The fit's draws. A subclass may build them on first use, with `cached_property`."""

    @property
    def seconds(self) -> float:
        """The time that fitting took."""
        return self.posterior.record.seconds

    @property
    def row_count(self) -> int:
        """The number of training rows."""
        return self.posterior.record.row_count

    def history(self) -> pd.DataFrame:
        return self.posterior.history

    def arguments(self, *data: Any) -> tuple[Any, ...]:
        """Turn the user's data into the model's arguments."""
        return data

    def forecast(self, data: tuple[Any, ...], key: Key = 0) -> Forecast:
        from ppl_shrinkage.analysis.forecasts import forecast_of

        return forecast_of(self.posterior, self.arguments(*data), key)

    def held_out(self, data: tuple[Any, ...], key: Key) -> HeldOut:
        """Forecast the user's held-out rows, for `diagnose` to judge."""
        from ppl_shrinkage.analysis.held_out import HeldOut

        return HeldOut.of_new_rows(self.forecast(data, key), self.row_count, self.is_calibrated)

    def left_out_diagnosis(self) -> Diagnosis | None:
        """Judge the rows that the fit itself left out, if it left any."""
        return None

    def input_relevance(self, data: tuple[Any, ...], key: Key) -> pd.DataFrame:
        from ppl_shrinkage.analysis.relevance import relevance_of

        return relevance_of(self.posterior, self.arguments(*data), "inputs", key)

    def held_out_relevance(self, data: tuple[Any, ...], key: Key) -> pd.DataFrame:
        """Give the inputs' relevance for `compare`, whose data holds targets too."""
        return self.input_relevance(data, key)

    def diagnosis(self, data: tuple[Any, ...], key: Key) -> Diagnosis:
        """Run every check but those on held-out rows, which `diagnose` adds."""
        from ppl_shrinkage.analysis.checks import run_checks

        return run_checks(self.posterior, self.arguments(*data), key)

    def export(self, data: tuple[Any, ...], draws: int | None, key: Key) -> Export:
        from ppl_shrinkage.analysis.export import Export

        return Export.of(self.posterior, self.arguments(*data), draws, key)

    def pruned(self, data: tuple[Any, ...], tolerance: float, key: Key) -> Fit:
        """Give a smaller fit, of the kind that the user passed."""
        from ppl_shrinkage.analysis.pruning.prune import pruned_copy

        fit = pruned_copy(self.posterior, self.arguments(*data), tolerance, key)
        report, names = cast(Pruned, fit.pruned), fit.record.column_names
        report = replace(report, inputs=[names[i] if names else i for i in report.inputs])
        return replace(fit, record=replace(fit.record, pruned=report))


class PosteriorView(View):
    """The view of a bare `Posterior`, whose user speaks of the model's own arguments."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior

    @property
    def posterior(self) -> Posterior:
        return self._posterior


@runtime_checkable
class Viewable(Protocol):
    """A fitted estimator. It needs this method, and no base class from here."""

    def analysis_view(self) -> View: ...


Fit: TypeAlias = "Posterior | Viewable"


def view_of(fit: Fit) -> View:
    if isinstance(fit, Viewable):
        return fit.analysis_view()
    from ppl_shrinkage.inference.posterior import Posterior

    if isinstance(fit, Posterior):
        return PosteriorView(fit)
    raise TypeError(
        "This function takes a Posterior or a fitted ShrinkageRegressor or ShrinkageClassifier, "
        f"but got a {type(fit).__name__}. Of a pipeline, pass the last step."
    )
