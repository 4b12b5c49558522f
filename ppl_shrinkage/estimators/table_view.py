"""An estimator's fit as `analysis` reads it: in its user's columns, units and labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.checks import run_checks
from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.analysis.export import CLASS, ROW, TARGET_AXIS, Export
from ppl_shrinkage.analysis.forecasts import Forecast, NumberForecast
from ppl_shrinkage.analysis.pruning.prune import pruned_copy
from ppl_shrinkage.analysis.view import View
from ppl_shrinkage.estimators.column_relevance import column_relevance, without_rows
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.folds import left_out_draws
from ppl_shrinkage.inference.record import Departure, Pruned
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.runtime.randomness import as_key_data


@dataclass(frozen=True)
class TableView(View):
    fitted: Any
    predictor: Predictor
    #: The user's X as a frame of the fit's columns.
    table: Callable[[Any], pd.DataFrame]
    #: The user's y, and the number of its rows, as `Target.observed`.
    observed: Callable[[Any, int], np.ndarray]
    #: A copy of the estimator that has another predictor.
    estimator_with: Callable[[Predictor], Any]

    @property
    def posterior(self) -> Any:
        return self.fitted

    def arguments(self, *data: Any) -> tuple[Any, ...]:
        if not data:
            return ()
        x = self.predictor.encoder.encode(self.table(data[0]))
        return x, *(self.predictor.target.encode(self.observed(y, len(x))) for y in data[1:])

    def forecast(self, data: tuple[Any, ...], key: Any = 0) -> Forecast:
        if len(data) != 2:
            raise ValueError("This needs rows to judge by. Pass held-out rows X and targets y.")
        table = self.table(data[0])
        observed = self.observed(data[1], len(table))
        return self.predictor.target.forecast(self.predictor.blocks(table), observed)

    def input_relevance(self, data: tuple[Any, ...], key: Any) -> pd.DataFrame:
        if data:
            raise ValueError(
                "An estimator measures its columns on its own training rows. Leave out the data."
            )
        names = pd.Index(self.predictor.encoder.names, name="input")
        return pd.DataFrame(column_relevance(self.predictor), names)

    def held_out_relevance(self, data: tuple[Any, ...], key: Any) -> pd.DataFrame:
        return self.input_relevance((), key)

    def diagnosis(self, data: Any, key: Any = 0) -> Diagnosis:
        is_ensemble = self.posterior.record.departure is Departure.ENSEMBLE
        remedy = "raise steps or hidden" if is_ensemble else "use several members, as by default"
        return run_checks(self.posterior, (), key, f"To fit more, {remedy}.")

    def export(self, data: Any, draws: int | None, key: Any) -> Export:
        export = super().export((), draws, key)
        rows, target = self.predictor.rows, self.predictor.target
        export.coords |= {ROW: rows.positions, TARGET_AXIS: target.names}
        export.attributes["units_note"] = (
            "x, the weights and their scales are in standardised units."
        )
        if len(rows.x) < (total := self.posterior.record.row_count):
            export.attributes["rows_note"] = (
                f"It holds a random {len(rows.x):,} of the {total:,} training rows, "
                "so sums over rows, such as elpd_loo, cover only those."
            )
        if self.posterior.record.departure is Departure.ENSEMBLE:
            self._add_calibrated(export, np.random.default_rng(np.asarray(as_key_data(key))))
        target.translate(export, rows.y)
        return export

    def pruned(self, data: tuple[Any, ...], tolerance: float, key: Any) -> Any:
        fit = pruned_copy(self.posterior, self.arguments(*data[:1]), tolerance, key)
        compact, encoder = without_rows(self.predictor), self.predictor.encoder
        kept = np.array(fit.model.columns, int)
        encoder = replace(encoder, features=encoder.features.take(kept))
        is_read = np.isin(np.arange(len(encoder.names)), encoder.owners)
        gone = [name for name, read in zip(encoder.names, is_read, strict=True) if not read]
        report = replace(cast(Pruned, fit.pruned), inputs=gone)
        record = replace(fit.record, pruned=report, column_names=encoder.feature_names)
        known = {k: v * is_read for k, v in column_relevance(self.predictor).items()}
        fit = replace(fit, model=replace(fit.model, columns=None), record=record)
        smaller = replace(compact, encoder=encoder, posterior=fit, known_relevance=known)
        rows = compact.rows
        return self.estimator_with(smaller.with_rows(rows._replace(x=rows.x[:, kept])))

    def _add_calibrated(self, export: Export, rng: np.random.Generator) -> None:
        predictor, rows = self.predictor, self.predictor.rows
        replicas = export.groups["posterior_predictive"]
        shape = replicas[TARGET].shape
        blocks = [block.sample(shape[1], rng) for _, block in predictor.predictive_by_block(rows.x)]
        replicas[TARGET] = np.concatenate(blocks, axis=1).reshape(shape)

        own = left_out_draws(predictor)
        predictives = ((part, predictor.predictive(draws)) for part, draws in own)
        left_out = predictor.target.forecast(predictives, predictor.target.restore(rows.y))
        if isinstance(left_out, NumberForecast):
            lower, upper = np.moveaxis(left_out.interval, -1, 0)
            by_target = {"prediction": left_out.mean, "lower": lower, "upper": upper}
            scores = {name: values.reshape(shape[2:]) for name, values in by_target.items()}
            export.dims |= {name: [ROW, TARGET_AXIS] for name in scores}
        else:
            scores, export.dims["probability"] = {"probability": left_out.mean}, [ROW, CLASS]
        export.groups["out_of_fold"] = scores | {"log_density": left_out.log_density}
        export.dims["log_density"] = [ROW]
        export.attributes["out_of_fold_note"] = (
            "Each row is predicted by the one member that left it out, with a 90% interval. The "
            "choice of columns, the KL weight and the calibration did see it, which can flatter."
        )
