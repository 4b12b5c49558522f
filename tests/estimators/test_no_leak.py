"""By default no file and no pickle holds a training row, and the model still answers."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.estimators.dependence import draw_dependence
from tests import handmade
from tests.helpers import line, regressor
from tests.storage.answers import ROWS, SAVED

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "dose": RNG.normal(size=240),
        "ward": [*RNG.choice(["east", "west"], 238), "secret-ward", "secret-ward"],
        "email": [f"secret-{row % 40}@example.org" for row in range(240)],
    }
)
Y = 2 * X["dose"] + (X["ward"] == "east") + 0.2 * RNG.normal(size=240)

pytestmark = pytest.mark.filterwarnings("ignore:Column")


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


def values_held(content, model):
    """How many rows' own dose or target the bytes hold, raw or encoded."""
    rows = model.table_fit_.rows
    # The first feature is clipped at constants, which are no row's own.
    dose = model.table_fit_.model.encoder.feature_names.index("dose unclipped")
    columns = X["dose"].to_numpy(), Y.to_numpy(), rows.x[:, dose], rows.y[:, 0]
    spellings = (
        spelt
        for column in columns
        for v in column
        for spelt in (v.tobytes(), repr(float(v)).encode())
    )
    return sum(spelt in content for spelt in spellings)


def test_a_file_and_a_pickle_hold_no_row_and_no_rare_label(model, tmp_path):
    assert model.relevance()["selected"].tolist() == [True, True, False]
    model.save(tmp_path / "default")
    model.save(tmp_path / "whole", compact=False)
    assert values_held((tmp_path / "whole").read_bytes(), model) >= 2 * len(X)
    for content in ((tmp_path / "default").read_bytes(), pickle.dumps(model)):
        assert values_held(content, model) == 0
        assert b"secret-ward" not in content
        assert b"east" in content


def test_a_column_that_the_rows_rule_out_is_neither_held_nor_needed(tmp_path):
    x, y = line(3000)
    table = pd.DataFrame({"dose": x[:, 0], "email": np.resize(X["email"][:4], 3000)})
    (model := regressor().fit(table, y)).save(tmp_path / "model")
    for content in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
        assert b"secret" not in content
    np.testing.assert_array_equal(model.predict(table[["dose"]][:9]), model.predict(table[:9]))


def test_a_model_without_rows_answers_from_what_the_fit_worked_out(model, tmp_path):
    model.save(tmp_path / "model")
    for again in (ps.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert again.table_fit_.rows is None
        assert again.relevance().equals(model.relevance())
        assert again.explain(X[:2]).equals(model.explain(X[:2]))
        assert ps.diagnose(again) == ps.diagnose(model)
        assert ps.diagnose(again, X, Y) == ps.diagnose(model, X, Y)
        assert {"skill", "totals", "calibration"} <= ps.diagnose(again, X, Y).measures.keys()


@pytest.mark.slow
def test_what_needs_rows_takes_them_as_arguments(model):
    again = pickle.loads(pickle.dumps(model))
    for ask in (ps.to_arviz, ps.prune, lambda fit: ps.relevance(fit, of="units")):
        with pytest.raises(ValueError, match="compact=False"):
            ask(again)
    data = again.to_arviz(X, Y, draws=4)
    np.testing.assert_allclose(data["observed_data"]["y"], Y, atol=1e-5)
    np.testing.assert_allclose(ps.prune(again, X).predict(X), model.predict(X), atol=0.2)


def test_copies_keep_the_rows_and_so_does_a_model_that_was_pickled(model):
    pickle.dumps(model)
    assert all(
        len(m.table_fit_.rows) == 240 for m in (model, copy.copy(model), copy.deepcopy(model))
    )


def test_a_released_file_keeps_its_rows_until_it_is_saved_without_them(tmp_path):
    old = ps.load(SAVED / "format1-ensemble.zip")
    x = old.table_fit_.rows.x
    old.save(tmp_path / "model")
    assert not any(row.tobytes() in (tmp_path / "model").read_bytes() for row in x)
    assert ps.load(tmp_path / "model").explain(ROWS).sum(axis=1).to_numpy() == pytest.approx(
        old.predict(ROWS)
    )


@pytest.mark.parametrize("likelihood", ["gaussian", "negative-binomial", "censored", "mixture"])
def test_the_one_target_that_is_not_0_cannot_be_solved_for(likelihood):
    def stored(value):
        y = np.where(np.arange(240) == 5, value, 0.0)
        return repr(ps.ShrinkageRegressor(likelihood=likelihood).prepare(X, y).candidates[0].target)

    assert stored(1234) == stored(1240)


@pytest.mark.parametrize("unit", [1.0, pd.Timedelta("1h")])
def test_a_report_s_curve_shows_no_lone_value(unit):
    fees = pd.Series([0] * 60 + [10] * 39 + [4321]) * unit
    table = pd.DataFrame({"fee": fees[::-1]})
    figure = draw_dependence(handmade.regressor(table, Y[:100]).table_fit_.model, table, "fee")
    assert figure.axes[0].lines[0].get_xdata().tolist() == [0, 10]
