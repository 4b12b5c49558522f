"""Running an exported graph, and comparing it with `predict`."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd

from ppl_shrinkage.predict.onnx.model import onnx_model
from ppl_shrinkage.predict.outputs import prediction_table


def session_of(proto):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def as_input(column):
    """As the manual says to pass it."""
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(float)
    return column.astype(object).fillna("").to_numpy(object)


def run(session, table):
    feed = {each.name: as_input(table[each.name]) for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed), strict=True)))


def predicted(model, table, coverage=0.9):
    with warnings.catch_warnings(action="ignore"):
        return prediction_table(model, model.encoder.by_name(table), coverage)


def assert_same(found, expected):
    """To 0.01%, or for a value that is all but 0, to a millionth of its column's usual size."""
    assert list(found) == list(expected)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            floor = 1e-6 * values.abs().median() + 1e-12
            np.testing.assert_allclose(found[name], values, 1e-4, floor, False, err_msg=name)
        else:
            assert found[name].tolist() == values.tolist()


def assert_agrees(model, table, coverage=0.9):
    found = run(session_of(onnx_model(model, coverage)), table)
    assert_same(found, predicted(model, table, coverage))
    return found


def with_trouble(table, seed=0):
    """Add rows with gaps, with unseen labels, and with numbers and dates that are out of range."""
    rng, parts = np.random.default_rng(seed), [table]
    for name, column in table.items():
        some = table.sample(3, replace=True, random_state=rng)
        parts.append(some[:1].assign(**{name: column[:0].reindex(some.index[:1])}))
        if column.dtype.kind in "fM":
            width = column.max() - column.min()
            parts.append(some.assign(**{name: column.max() + width * np.array([0.1, 3, -2])}))
        elif column.dtype.kind in "OU":
            parts.append(some[1:].assign(**{name: "unseen"}))
    parts.append(table[:0].reindex([0]))
    return pd.concat(parts).sample(frac=1, random_state=rng).reset_index(drop=True)
