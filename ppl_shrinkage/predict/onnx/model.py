"""The whole graph, from the columns to what `prediction_table` gives."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.onnx.control import in_blocks, refusing
from ppl_shrinkage.predict.onnx.encoder import features_of
from ppl_shrinkage.predict.onnx.graph import Graph
from ppl_shrinkage.predict.onnx.network import imputed_parameters_at, parameters_at
from ppl_shrinkage.predict.onnx.novelty import excess_of
from ppl_shrinkage.predict.onnx.parsing import read_column
from ppl_shrinkage.predict.onnx.refusals import check_names, check_parts
from ppl_shrinkage.predict.onnx.targets import TARGETS
from ppl_shrinkage.predict.onnx.tensor import ROWS, apply, as_tensor
from ppl_shrinkage.predict.outputs import interval_levels, output_names, output_order
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.inputs import InputLayout

# The number of draws times the number of rows in a block.
_VALUES_IN_A_BLOCK = 2**11


def onnx_model(model: FittedModel, coverage: float) -> onnx.ModelProto:
    check_parts(model)
    # As in a model file, nothing is kept of a column that predictions do not read.
    encoder = model.encoder.without_unread_columns()
    table = _Table(replace(model, encoder=encoder), coverage)
    inputs, outputs = [encoder.names[at] for at in table.read], _names_of_outputs(model.target)
    check_names(inputs, outputs)

    graph = Graph(reserved={*inputs, *outputs})
    measures = [
        read_column(graph, name, column, encoder.missing_words)
        for name, column in zip(inputs, table.columns, strict=True)
    ]
    values = table.predict(np.stack(measures))
    for name, column in zip(outputs, _columns_of_outputs(model.target, values), strict=True):
        graph.declare(column.dtype, ["rows"], name)
        graph.add(onnx.helper.make_node("Identity", [column.name], [name]))

    proto = graph.model(inputs, outputs, producer_name="ppl-shrinkage")
    if not isinstance(model.target, ClassTarget):
        onnx.helper.set_model_props(proto, {"coverage": str(coverage)})
    return proto


class _Table:
    """It predicts rows from the measures of the columns in use, of shape (columns, rows)."""

    def __init__(self, model: FittedModel, coverage: float) -> None:
        self.model, self.levels = model, interval_levels(coverage)
        self.read = [at for at, column in enumerate(model.encoder.columns) if column.kind]
        self.columns = [model.encoder.columns[at] for at in self.read]

    def predict(self, measures: Any) -> Any:
        """Return each row's class probabilities, or else each target's mean and two ends."""
        network, layout = self.model.network, InputLayout(self.columns)
        is_unknown = layout.is_unknown(measures) & layout.imputes
        has_unknown = is_unknown.any(axis=0)
        known, other = np.flatnonzero(~has_unknown), np.flatnonzero(has_unknown)

        size = _VALUES_IN_A_BLOCK // (network.members * network.values_per_member)
        imputed_size = size // len(self.model.encoder.imputations)
        parts = [
            in_blocks(partial(self._block, measures, None), known, max(1, size)),
            in_blocks(partial(self._block, measures, is_unknown), other, max(1, imputed_size)),
        ]
        values, rows = np.concatenate(parts), np.concatenate([known, other])
        values = apply("ScatterND", values, rows[:, None], values)
        overflows = np.isnan(values) | np.isinf(values)
        return refusing(values, overflows, "A row lies so far out that its prediction overflows")

    def _block(self, measures: Any, is_unknown: Any, rows: Any) -> Any:
        model, encoder, measures = self.model, self.model.encoder, measures[:, rows]
        x = features_of(measures, self.columns, encoder.features)
        if is_unknown is None:
            parameters = parameters_at(model.network, x)
        else:
            is_replaced = is_unknown[:, rows][np.searchsorted(self.read, encoder.feature_columns)].T
            filled = np.where(is_replaced, encoder.imputed_features[:, None], x)
            parameters = imputed_parameters_at(model.network, filled)
        excess = excess_of(measures, self.read, encoder.novelty)
        predictive = TARGETS[type(model.target)](
            model.target, model.calibration, parameters, excess
        )
        if encoder.exposure_column is not None:
            predictive = predictive.exposed(
                measures[self.read.index(encoder.exposure_column), :, None]
            )
        if isinstance(model.target, ClassTarget):
            return predictive.mean
        parts = [predictive.mean[..., None], predictive.quantiles(self.levels)]
        return np.concatenate(parts, axis=-1).reshape(ROWS, -1)


def _names_of_outputs(target: Target) -> list[str]:
    names = output_names(target)
    if isinstance(target, ClassTarget):
        return ["prediction", *(f"probability_{names[at]}" for at in output_order(target))]
    parts = ["prediction", "lower", "upper"]
    return [f"{name}_{part}" for name in names for part in parts] if names[1:] else parts


def _columns_of_outputs(target: Target, values: Any) -> list[Any]:
    if not isinstance(target, ClassTarget):
        return [values[:, at] for at in range(values.shape[1])]
    is_numeric = target.classes.dtype.kind in "biuf"
    labels = target.classes if is_numeric else np.array(output_names(target), object)
    likeliest = as_tensor(values.graph, labels)[values.argmax(axis=1)]
    return [likeliest, *(values[:, at] for at in output_order(target))]
