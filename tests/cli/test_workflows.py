"""From a file as people save it to a model file and predictions."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

import ppl_shrinkage as ps
from ppl_shrinkage.estimators import assessment
from ppl_shrinkage.tables.read import table as table_module
from tests.command_tables import NASTY, PRICE, TABLE, fit

SAVED_MODEL = Path(__file__).parents[1] / "saved" / "format1-ensemble.zip"


def test_a_total_row_is_not_fitted_as_data(run):
    Path("t.csv").write_text("name,x,y\na,1,2\nb,2,3\nTotal,3,5\n")
    assert (
        "'Total', which looks like a summary, in line 4"
        in run(*"fit t.csv --target y --out m".split())[2]
    )


def test_predict_streams_and_a_late_fault_leaves_the_old_output(run, monkeypatch):
    text = "junk,signal\n" + "".join(f"0,{row / 100}\n" for row in range(200))
    Path("new.csv").write_text(text)
    whole = run("predict", SAVED_MODEL, "new.csv")[1]
    monkeypatch.setattr(table_module, "_CELLS_AT_A_TIME", 1)
    Path("new.csv").write_text(text + "0,oops\n")
    status, out, err = run("predict", SAVED_MODEL, "new.csv")
    assert (status, "line 202" in err) == (1, True)
    so_far, expected = (pd.read_csv(io.StringIO(text)) for text in (out, whole))
    np.testing.assert_allclose(so_far, expected[:192], atol=1e-6)

    Path("out.csv").write_text("old")
    assert "line 202" in run("predict", SAVED_MODEL, "new.csv", "--out", "out.csv", "--force")[2]
    assert {path.name for path in Path().iterdir()} == {"new.csv", "out.csv"}
    assert Path("out.csv").read_text() == "old"


def test_predict_remembers_the_missing_words_and_names_a_blank_row(run):
    fit(run, TABLE.assign(y=PRICE), "--na", "-999", "--holdout", 0)
    Path("new.csv").write_text(f"{NASTY},town\n-999,Bern\n,\n,Bern\n")
    _, out, err = run("predict", "m", "new.csv")
    _, sentinel, empty = out.splitlines()
    assert sentinel == empty
    assert "the first is line 3" in err


def test_a_failed_check_on_held_out_rows_does_not_cost_the_fit(run, monkeypatch):
    def overflow(*_):
        raise ValueError("A prediction overflows.")

    monkeypatch.setattr(assessment, "forecast", overflow)
    assert "no scores" in fit(run, TABLE.assign(y=PRICE))
    assert ps.load("m").target_names_ == ["y"]


def test_the_model_file_holds_rows_only_if_asked(run):
    fit(run, TABLE.assign(y=PRICE), "--holdout", 0)
    assert ps.load("m").table_fit_.rows is None
    fit(run, TABLE.assign(y=PRICE), "--holdout", 0, "--keep-rows")
    assert len(ps.load("m").table_fit_.rows) == len(TABLE)


def test_the_output_columns_follow_the_order_that_parquet_declares(run):
    grades = pd.cut(PRICE, 3, labels=["low", "medium", "high"])
    TABLE.assign(y=grades.mask(TABLE.index < 3)).to_parquet("t.parquet")
    assert run(*"fit t.parquet --target y --out m --holdout 0".split())[0] == 0
    header = run("predict", "m", "t.parquet")[1].splitlines()[0]
    assert header == "prediction,probability_low,probability_medium,probability_high"
