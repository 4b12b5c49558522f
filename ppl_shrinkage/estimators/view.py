"""An estimator's fit as `analysis` reads it: in its user's columns, units and labels.

What was stored in a file needs no JAX, and nor do a Laplace ensemble's relevance and diagnosis.
So whatever does need it is imported only when it is asked for.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.diagnostics import NO_POSTERIOR, Diagnosis
from ppl_shrinkage.analysis.held_out import HeldOut
from ppl_shrinkage.analysis.row_sample import RowSample
from ppl_shrinkage.analysis.view import View
from ppl_shrinkage.estimators.baseline import mean_shares
from ppl_shrinkage.estimators.forecasts import forecast_of_blocks, left_out_forecast
from ppl_shrinkage.estimators.qualifying import censoring_mask, with_censoring
from ppl_shrinkage.estimators.relevance import column_relevance
from ppl_shrinkage.estimators.table_fit import Rows, TableFit
from ppl_shrinkage.inference.record import Departure, Pruned
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.support.checks import checked_weights
from ppl_shrinkage.tables.cells import target_frame

if TYPE_CHECKING:
    from ppl_shrinkage.analysis.export import Export
    from ppl_shrinkage.analysis.forecasts import Forecast
    from ppl_shrinkage.inference.posterior import Posterior
    from ppl_shrinkage.inference.source import Key

_UNWEIGHTED_ROWS = (
    "The fit was weighted and these rows are not, which can cause that. Give diagnose their "
    "sample_weight, or fit without weights if they only balance the classes."
)
_UNEQUAL_WEIGHTS = (
    "Very unequal weights can cause that. If they only balance the classes, drop them."
)


@dataclass(frozen=True)
class TableView(View):
    fit: TableFit
    #: It turns the user's X into a frame of the fit's columns.
    table: Callable[[Any], pd.DataFrame]
    #: It reads the user's y, given the number of rows.
    observations: Callable[[Any, int], Observations]
    #: It makes a copy of the estimator that holds another fit.
    estimator_with: Callable[[TableFit], Any]

    @property
    def is_calibrated(self) -> bool:  # type: ignore[override]
        return self.fit.is_ensemble

    @cached_property
    def posterior(self) -> Posterior:
        from ppl_shrinkage.estimators.posterior import posterior_of

        return posterior_of(self.fit)

    @property
    def seconds(self) -> float:
        return self.fit.record.seconds

    @property
    def row_count(self) -> int:
        return self.fit.record.row_count

    def arguments(self, *data: Any) -> tuple[Any, ...]:
        if not data:
            return ()
        if data[1:]:
            self._refuse_qualified("This analysis of the targets")
        model = self.fit.model
        x = model.encoder.encode(self.table(data[0]))
        return x, *(model.target.encode(self.observations(y, len(x))) for y in data[1:])

    def forecast(self, data: tuple[Any, ...], key: Key = 0) -> Forecast:
        if len(data) not in ((2, 3) if isinstance(self.fit.model.target, NumberTarget) else (2,)):
            raise ValueError("This needs rows to judge by. Pass held-out rows X and targets y.")
        table, model = self.table(data[0]), self.fit.model
        censored = data[2] if data[2:] else None
        if censored is None:
            self.fit.check_needs_no_mask("pass X, y and then the mask")
        observations = with_censoring(self.observations(data[1], len(table)), censored)
        qualifiers = replace(observations.qualifiers, exposure=model.encoder.exposure(table))
        observations = replace(observations, qualifiers=qualifiers)
        return forecast_of_blocks(model.target, model.blocks(table), observations)

    def held_out(self, data: tuple[Any, ...], key: Key) -> HeldOut:
        held_out = super().held_out(data, key)
        return replace(held_out, remedy=_UNWEIGHTED_ROWS) if self.fit.is_weighted else held_out

    def weighted_held_out(self, data: tuple[Any, ...], sample_weight: Any) -> HeldOut:
        """As in a fit, a row of weight 0 is as good as absent."""
        table = self.table(data[0])
        weights = checked_weights("sample_weight", sample_weight, len(table))
        targets = target_frame(data[1], len(table), "diagnose")
        masks = [censoring_mask(mask, len(table)) for mask in data[2:] if mask is not None]
        is_used = weights > 0
        held_out = super().held_out(tuple(each[is_used] for each in (table, targets, *masks)), 0)
        return replace(held_out, sample=replace(held_out.sample, weights=weights[is_used]))

    def left_out(self) -> HeldOut:
        """An ensemble's training rows, each as the member that left it out predicts it."""
        model, rows = self.fit.model, cast(Rows, self.fit.rows)
        remedy = "Look for wrong values in the target, or for a column that the table lacks."
        if isinstance(model.target, NumberTarget):
            remedy = "Another likelihood may suit the target better."
        elif self.fit.is_weighted:
            remedy = _UNEQUAL_WEIGHTS
        sample = RowSample(rows.weights, rows.groups)
        return HeldOut(left_out_forecast(model, rows), sample, "left-out rows", remedy)

    def left_out_diagnosis(self) -> Diagnosis | None:
        fit = self.fit
        if fit.left_out_diagnosis is None and fit.is_ensemble and fit.rows is not None:
            fit.left_out_diagnosis = Diagnosis.of_held_out(self.left_out())
        return fit.left_out_diagnosis

    def explaining_model(self) -> FittedModel:
        """Return the model, once it knows what makes its baseline the mean prediction."""
        fit = self.fit
        if fit.model.mean_shares is None and fit.rows is not None and fit.units is not None:
            fit.model = replace(fit.model, mean_shares=mean_shares(fit.model, fit.rows))
        return fit.model

    def input_relevance(self, data: tuple[Any, ...], key: Key) -> pd.DataFrame:
        if data:
            raise ValueError(
                "An estimator measures its columns on its own training rows. Leave out the data."
            )
        names = pd.Index(self.fit.model.encoder.names, name="input")
        return pd.DataFrame(self._column_relevance(), names)

    def held_out_relevance(self, data: tuple[Any, ...], key: Key) -> pd.DataFrame:
        return self.input_relevance((), key)

    def diagnosis(self, data: tuple[Any, ...], key: Key) -> Diagnosis:
        diagnosis = self._training_diagnosis(data, key)
        if self.fit.model.network.members == 1:
            return diagnosis
        # Nobody who fits an ensemble asked for a posterior, so that note would read as a fault.
        notes = [note for note in diagnosis.notes if not note.startswith(NO_POSTERIOR)]
        return replace(diagnosis, notes=notes)

    def _training_diagnosis(self, data: tuple[Any, ...], key: Key) -> Diagnosis:
        """Check the training rows. The answer under the default key is kept, for the file."""
        fit, is_usual = self.fit, isinstance(key, int) and key == 0
        if fit.diagnosis is not None and (is_usual or fit.rows is None):
            return fit.diagnosis
        if fit.is_laplace_ensemble:  # It chose its own steps, so only left-out rows can fault it.
            return Diagnosis.of([], [])
        if name := fit.qualified_by:  # The checks that read the targets would not allow for it.
            note = f"With {name}, only held-out rows can show whether it missed a pattern."
            diagnosis = Diagnosis.of(list(self.posterior.log.checks()), [note])
            fit.diagnosis = diagnosis
            return diagnosis
        from ppl_shrinkage.analysis.checks import run_checks

        is_single = fit.model.network.members == 1
        remedy = "use several members, as by default" if is_single else "raise steps or hidden"
        arguments = self.arguments(*data[:2]) if fit.rows is None else ()
        diagnosis = run_checks(self.posterior, arguments, key, f"To fit more, {remedy}.")
        if is_usual and fit.rows is not None:
            fit.diagnosis = diagnosis
        return diagnosis

    def export(self, data: tuple[Any, ...], draws: int | None, key: Key) -> Export:
        from ppl_shrinkage.analysis.export import Export
        from ppl_shrinkage.estimators.export import in_users_terms

        self._refuse_qualified("to_arviz")
        if len(data) not in (0, 2):
            raise ValueError("to_arviz takes the rows X with their targets y, or neither.")
        if data:
            x, y = self.arguments(*data)
            arguments = x, y.astype(np.float32 if y.dtype.kind == "f" else y.dtype)
        export = Export.of(self.posterior, arguments if data else (), draws, key)
        return in_users_terms(export, self.fit, Rows.of(*arguments) if data else None, key)

    def pruned(self, data: tuple[Any, ...], tolerance: float, key: Key) -> Any:
        from ppl_shrinkage.analysis.pruning.prune import pruned_copy
        from ppl_shrinkage.estimators.posterior import fitted_network

        self._refuse_qualified("prune")
        posterior = pruned_copy(self.posterior, self.arguments(*data[:1]), tolerance, key)
        model, before = self.explaining_model(), self.fit.model.network
        features = model.encoder.features.take(np.array(posterior.model.columns, int))
        encoder = replace(model.encoder, features=features)
        network = fitted_network(
            posterior, before.key_data, before.draws_per_member, before.propagates
        )
        is_read = np.isin(np.arange(len(encoder.names)), encoder.feature_columns)
        gone = [name for name, read in zip(encoder.names, is_read, strict=True) if not read]
        report = replace(cast(Pruned, posterior.pruned), inputs=gone)
        record = replace(self.fit.record, history={}, departure=Departure.PRUNED, pruned=report)
        relevance = {name: values * is_read for name, values in self._column_relevance().items()}
        shares = None if model.mean_shares is None else model.mean_shares * is_read[:, None]
        model = replace(model, encoder=encoder, network=network, mean_shares=shares)
        smaller = TableFit(model, record, None, relevance, is_weighted=self.fit.is_weighted)
        return self.estimator_with(smaller.without_rows())

    def summarise_rows(self) -> None:
        """Work out, and keep in the fit, what must still be answered once the rows are gone."""
        of_posterior = partial(self.diagnosis, (), 0), self._hash_rows
        for summarise in (
            self.explaining_model,
            self._column_relevance,
            self.left_out_diagnosis,
            *(() if self.fit.is_laplace_ensemble else of_posterior),
        ):
            # A failure, or a server that has no JAX, must not cost the model.
            with suppress(ValueError, MemoryError, ImportError):
                summarise()

    def _refuse_qualified(self, analysis: str) -> None:
        """The `Posterior` is that of the plain network, which knows of neither."""
        if name := self.fit.qualified_by:
            raise ValueError(
                f"{analysis} does not support a fit with {name}. Use diagnose, relevance and "
                f"log_predictive_density, or fit without {name}."
            )

    def _hash_rows(self) -> None:
        if not self.fit.record.rows_digest:
            digest = self.posterior.without_rows().record.rows_digest
            self.fit.record = replace(self.fit.record, rows_digest=digest)

    def _column_relevance(self) -> dict[str, np.ndarray]:
        if self.fit.relevance is None and self.fit.rows is None:
            raise ValueError(
                "The columns' relevance could not be measured when this model was saved, and it "
                "holds no rows to measure it on. Fit it again, and call relevance to see why."
            )
        if self.fit.relevance is None:
            self.fit.relevance = column_relevance(self.fit, lambda: self.posterior)
        return self.fit.relevance
