"""A `Posterior` in its user's terms: the one place where an estimator differs from a bare fit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, cast

import pandas as pd

from ppl_shrinkage.analysis.diagnostics import Diagnosis, run_checks
from ppl_shrinkage.analysis.export import Export
from ppl_shrinkage.analysis.forecasts import Forecast, forecast_of
from ppl_shrinkage.analysis.pruning.prune import pruned_copy
from ppl_shrinkage.analysis.relevance import relevance_of
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Pruned


@dataclass(frozen=True)
class View:
    """A bare fit's user speaks of the model's own arguments. An estimator's speaks of a table."""

    posterior: Posterior

    def arguments(self, *data: Any) -> tuple[Any, ...]:
        """The model's arguments for the user's data."""
        return data

    def forecast(self, data: tuple[Any, ...], key: Any = 0) -> Forecast:
        return forecast_of(self.posterior, data, key)

    def input_relevance(self, data: tuple[Any, ...], key: Any) -> pd.DataFrame:
        return relevance_of(self.posterior, data, "inputs", key)

    def held_out_relevance(self, data: tuple[Any, ...], key: Any) -> pd.DataFrame:
        """Of the inputs, on `data` if the fit can measure on other rows than its own."""
        return self.input_relevance(data, key)

    def diagnosis(self, held_out: Forecast | None, key: Any = 0) -> Diagnosis:
        return run_checks(self.posterior, held_out, key)

    def export(self, draws: int | None, key: Any) -> Export:
        return Export.of(self.posterior, draws, key)

    def pruned(self, data: tuple[Any, ...], tolerance: float, key: Any) -> Any:
        """A fit of the kind that the user passed."""
        fit = pruned_copy(self.posterior, data, tolerance, key)
        report, names = cast(Pruned, fit.pruned), fit.record.column_names
        report = replace(report, inputs=[names[i] if names else i for i in report.inputs])
        return replace(fit, record=replace(fit.record, pruned=report))


class HasView(ABC):
    @abstractmethod
    def __fit_view__(self) -> View: ...


def view_of(fit: Any) -> View:
    if isinstance(fit, Posterior):
        return View(fit)
    if isinstance(fit, HasView):
        return fit.__fit_view__()
    raise TypeError(
        "This function takes a Posterior or a fitted ShrinkageRegressor or ShrinkageClassifier, "
        f"but got a {type(fit).__name__}. Of a pipeline, pass the last step."
    )
