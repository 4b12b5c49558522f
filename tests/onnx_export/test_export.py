"""What a graph takes and gives, what is refused, and the command."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.loading import load_model
from ppl_shrinkage.predict import network
from ppl_shrinkage.predict.calibration.variance import MixtureOfDraws
from ppl_shrinkage.predict.onnx.export import write_onnx
from ppl_shrinkage.predict.onnx.model import onnx_model
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from tests import handmade
from tests.onnx_export import runtime
from tests.onnx_export.runtime import assert_agrees, assert_same, predicted, session_of
from tests.predict.test_serving import without
from tests.storage.answers import ROWS, SAVED

X, Y = handmade.mixed_table()
REGRESSOR, CLASSIFIER = SAVED / "format3-evidence.zip", SAVED / "format3-classifier.zip"


def model_of(table=X, **settings):
    return handmade.regressor(table, Y, propagates=True, **settings).table_fit_.model


def test_the_export_needs_no_jax_and_the_graph_needs_no_package(tmp_path):
    code = """
from ppl_shrinkage.cli.commands.export import export
from pathlib import Path
export(*map(Path, sys.argv[1:]))
"""
    without(["jax", "numpyro", "sklearn", "onnxruntime"], code, REGRESSOR, tmp_path / "graph")
    code = """
import json, numpy as np, onnxruntime
session, cells = onnxruntime.InferenceSession(sys.argv[1]), json.loads(sys.argv[2])
values = session.run(None, {each.name: np.array(cells[each.name]) for each in session.get_inputs()})
print(json.dumps({each.name: v.tolist() for each, v in zip(session.get_outputs(), values)}))
"""
    table = runtime.with_trouble(ROWS.astype({"sold": float}))
    cells = json.dumps({name: runtime.as_input(column).tolist() for name, column in table.items()})
    blocked = ["ppl_shrinkage", "jax", "onnx", "pandas", "scipy"]
    found = pd.DataFrame(json.loads(without(blocked, code, tmp_path / "graph", cells)))
    assert_same(found, predicted(load_model(REGRESSOR), table))


def test_labels_are_read_as_predict_reads_them():
    labels = ["New York", "Zürich", "007", "NA", None, "x"]
    model = model_of(pd.DataFrame({"town": np.resize(labels, 60), "size": X["size"]}))
    model = replace(model, encoder=replace(model.encoder, missing_words=["Unknown", "-999", "9.9"]))
    spellings = [" new  york ", "NEW YORK", "New", "New York City", "ZÜRICH", "7", "7.0", "007 "]
    spellings += ["", "  ", "n/a", "NULL", "Null", "unknown", "UNKNOWN", "-999", "None", "X", "y"]
    table = pd.DataFrame({"town": labels + spellings})
    assert_agrees(model, table.assign(size=np.resize([1, -999, 9.9, np.float32(9.9)], len(table))))


@pytest.mark.parametrize(
    "labels",
    [[3, 1, 2], [True, False], [1.0, 2.0], pd.Categorical(["lo", "hi"], ["lo", "hi"], True)],
)
def test_classes_keep_their_type_and_their_order(labels):
    y = pd.Series(labels).sample(60, replace=True, random_state=0).reset_index(drop=True)
    model = handmade.classifier(X, y, propagates=True).table_fit_.model
    assert assert_agrees(model, X).prediction.dtype == predicted(model, X).prediction.dtype


def test_only_the_columns_in_use_are_inputs_and_nothing_is_kept_of_the_others():
    model = model_of(X.assign(_1=Y, constant=1.0))
    is_kept = model.encoder.feature_columns != 1
    encoder = replace(model.encoder, features=model.encoder.features.take(np.flatnonzero(is_kept)))
    inputs = len(encoder.features)
    weights = handmade.random_weights(model.network.network, inputs)
    model = replace(
        model, encoder=encoder, network=replace(model.network, inputs=inputs, weights=weights)
    )
    proto = onnx_model(model, 0.9)
    assert [each.name for each in proto.graph.input] == ["size", "day", "_1"]
    assert b"Bern" not in proto.SerializeToString()
    assert_agrees(model, X.assign(_1=Y))


def test_a_graph_holds_neither_rare_labels_nor_the_rows_that_an_estimator_has():
    table = X.assign(town=["Secret", *X.town[1:]])
    model = model_of(table)
    content = onnx_model(model, 0.9).SerializeToString()
    assert b"Bern" in content and b"secret" not in content.lower()
    assert not any(value.tobytes() in content for value in np.r_[X["size"].dropna(), Y])
    with_rows = replace(model, background=model.encoder.encode(table))
    assert onnx_model(with_rows, 0.9).SerializeToString() == content


def test_the_columns_of_an_array_are_numbered():
    model = model_of(np.eye(60, 2))
    assert [each.name for each in onnx_model(model, 0.9).graph.input] == ["x0", "x1"]


def test_a_run_stops_where_predict_would():
    model = model_of(positive=True)
    session = session_of(onnx_model(model, 0.9))
    with pytest.raises(Exception, match="Column size has an infinite value"):
        runtime.run(session, X.assign(size=np.inf))
    with pytest.raises(ValueError, match="overflows"):
        predicted(model, X.assign(size=1e9))
    with pytest.raises(Exception, match="overflows"):
        runtime.run(session, X.assign(size=1e9))


def subclassed(part):
    mine = dataclass(frozen=True)(type("Mine", (type(part),), {}))
    return mine(**vars(part))


def with_network(model, **changes):
    return replace(
        model, network=replace(model.network, network=replace(model.network.network, **changes))
    )


def test_a_user_s_own_part_is_refused_by_name(tmp_path):
    model = model_of()
    assert (type(model.target), type(model.calibration)) == (NumberTarget, MixtureOfDraws)
    own_noise = ps.GaussianLikelihood(subclassed(ps.LearnedNoise()))
    cases = {
        "activation sin": with_network(model, activation=np.sin),
        "likelihood Mine": with_network(model, likelihood=subclassed(ps.GaussianLikelihood())),
        "noise Mine": with_network(model, likelihood=own_noise),
        "target Mine": replace(model, target=subclassed(model.target)),
        "calibration Mine": replace(model, calibration=subclassed(model.calibration)),
        "two would be 'lower'": model_of(X.rename(columns={"size": "lower"})),
        "needs a name": model_of(X.rename(columns={"size": ""})),
        "none of its columns": replace(
            model, encoder=replace(model.encoder, features=model.encoder.features.take([]))
        ),
    }
    for message, refused in cases.items():
        with pytest.raises(ValueError, match=message):
            write_onnx(refused, tmp_path / "graph")
    with pytest.raises(ValueError, match="coverage must lie"):
        write_onnx(model, tmp_path / "graph", 90)
    assert not any(tmp_path.iterdir())


def test_too_many_draws_are_refused(monkeypatch):
    monkeypatch.setattr(network, "_MOST_WEIGHTS_KEPT", 100)
    with pytest.raises(ValueError, match="16 draws of this network are too large"):
        onnx_model(handmade.regressor(X, Y).table_fit_.model, 0.9)


def test_the_command_writes_the_interval_that_is_asked_for(run):
    assert run("export", REGRESSOR, "--out", "graph", "--coverage", 0.5) == (0, "", "")
    proto = onnx.load("graph")
    assert [(each.key, each.value) for each in proto.metadata_props] == [("coverage", "0.5")]
    assert_same(runtime.run(session_of(proto), ROWS), predicted(load_model(REGRESSOR), ROWS, 0.5))


def test_the_command_replaces_only_its_own_graph_unless_forced(run):
    foreign = onnx.ModelProto(ir_version=9, producer_name="another").SerializeToString()
    (graph := Path("graph")).write_bytes(foreign)
    status, _, err = run("export", CLASSIFIER, "--out", graph)
    assert (status, "--force" in err, graph.read_bytes()) == (1, True, foreign)
    assert run("export", CLASSIFIER, "--out", graph, "--force")[0] == 0
    assert run("export", CLASSIFIER, "--out", graph)[0] == 0
    Path("model").write_bytes(CLASSIFIER.read_bytes())
    assert "overwrite the input" in run("export", "model", "--out", "model", "--force")[2]


def test_the_command_explains_what_it_cannot_do(run, monkeypatch):
    assert "Remove --coverage" in run("export", CLASSIFIER, "--out", "g", "--coverage", 0.5)[2]
    assert "holds a Posterior" in run("export", SAVED / "format2-posterior.zip", "--out", "g")[2]
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "ppl-shrinkage[onnx]" in run("export", CLASSIFIER, "--out", "g")[2]
    assert not Path("g").exists()
