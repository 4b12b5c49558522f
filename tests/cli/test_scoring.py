"""`check` on a table that has the target."""

import re

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.tables import lottery
from ppl_shrinkage.tables.read import table
from tests import handmade

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 2)).round(3), columns=["a", "b"])
Y = pd.Series(10 + RNG.normal(size=300), name="rent")


@pytest.fixture
def check(run):
    def check(model, rows, *options):
        model.save("m")
        rows.to_csv("new.csv", index=False)
        return run("check", "m", "new.csv", *options)

    return check


def test_right_targets_pass_and_tripled_ones_fail_as_in_diagnose(check):
    model = handmade.regressor(X, Y)
    quantiles = model.predict_quantiles(X, (np.arange(50) + 0.5) / 50)
    y = pd.Series(quantiles[np.arange(300), np.arange(300) % 50], name="rent")
    # Random weights have little skill, and so few rows are not asked for any.
    assert check(model, X.assign(rent=y)[::17])[0] == 0
    status, out, err = check(model, X.assign(RENT=3 * y))
    assert (status, err) == (3, "") and out.startswith("No column differs")
    assert out.endswith(f"Diagnosis: {ps.diagnose(model, X, 3 * y)}\n") and "not add up" in out
    rmse = np.sqrt(np.mean((3 * y - model.predict(X)) ** 2))
    assert float(re.search(r"RMSE +(\S+)", out)[1]) == pytest.approx(rmse, rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        (X.assign(rent=3 * Y), ["--ignore", "rent"], "--ignore names the target"),
        (X.assign(rents=3 * Y), [], "no column 'rent'. Did you mean 'rents'?"),
        (X.assign(rent=np.nan), [], "No row has a target"),
    ],
)
def test_it_says_why_the_predictions_were_not_checked(check, rows, options, reason):
    status, out, _ = check(handmade.regressor(X, Y), rows, *options)
    assert status == 0 and "predictions were not checked" in out and reason in out


def test_an_input_is_not_taken_for_a_target_of_the_same_name(check):
    status, out, _ = check(handmade.regressor(X, Y.rename("a")), X)
    assert status == 0 and "same name as an input" in out


@pytest.mark.parametrize("labels", [["ham", "NA"], [0, 1], [False, True], ["01", "1"], [2.0, 5.0]])
def test_classes_are_read_as_the_fit_had_them_and_gaps_are_skipped(check, labels):
    y = pd.Series(np.resize(labels, 300), name="kind")
    model = handmade.classifier(X, y)
    out = check(model, X.assign(kind=["", "NULL", *y[2:]]))[1]
    assert "Scores on 298 row(s). Skipped 2 row(s)" in out
    assert out.endswith(f"{ps.diagnose(model, X[2:], y[2:])}\n")


def test_an_unreadable_target_fails_and_is_named(check):
    y = pd.Series(np.resize(["ham", "spam"], 300), name="kind")
    status, out, _ = check(handmade.classifier(X, y), X.assign(kind=y.mask(y.index == 5, "eggs")))
    assert status == 3 and "'eggs'" in out and "line 7" in out and "--ignore kind" in out
    status, out, _ = check(handmade.regressor(X, Y), X.assign(rent=[*Y[1:], "dear"]))
    assert status == 3 and "'dear'" in out


def test_several_targets_and_durations(check):
    seconds = pd.DataFrame({"rent": Y, "took": (600 * Y).round()})
    model = handmade.regressor(X, seconds)
    took = pd.to_datetime(seconds.took, unit="s").dt.strftime("%H:%M:%S").mask(Y.index == 0)
    out = check(model, X.assign(took=took, rent=Y))[1]
    assert out.endswith(f"{ps.diagnose(model, X[1:], seconds[1:])}\n")


def test_a_model_of_censored_rows_is_scored_only_given_the_mask(check):
    is_running = Y.index % 4 == 0
    model = ps.ShrinkageRegressor(hidden=(5,)).fit(X, Y, censored=is_running)
    rows = X.assign(rent=Y, running=is_running)
    status, out, _ = check(model, rows)
    assert status == 0 and "add --censored" in out
    out = check(model, rows, "--censored", "running")[1]
    assert "concordance" in out and out.endswith(f"{ps.diagnose(model, X, Y, is_running)}\n")


def test_a_long_table_is_sampled_from_all_its_parts(check, monkeypatch):
    monkeypatch.setattr(table, "_CELLS_AT_A_TIME", 1)
    monkeypatch.setattr(lottery, "MOST_ROWS_COMPARED", 100)
    model = handmade.regressor(X, Y)
    y = model.predict(X) + 10 * (X.index >= 150)
    out = check(model, X.assign(rent=np.where(X.index < 10, np.nan, y)))[1]
    assert "100 row(s), chosen at random from 290. Skipped 10" in out
    assert float(re.search(r"RMSE +(\S+)", out)[1]) == pytest.approx(10 * 0.5**0.5, rel=0.15)


def test_one_row_is_scored(check):
    assert "Scores on 1 row(s)" in check(handmade.regressor(X, Y), X.assign(rent=Y)[:1])[1]
