"""From a file as people save it to a report and predictions."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.estimators import assessment
from ppl_shrinkage.tables.read import table as table_module

SAVED_MODEL = Path(__file__).parents[1] / "saved" / "format1-ensemble.zip"
NASTY = r"<b>cost</b> $\oops$"
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "order id": [f"{row:04}" for row in range(300)],
        NASTY: RNG.normal(size=300).round(2),
        "town": RNG.choice(["Bern", "=SUM(A1)"], 300),
    }
)
PRICE = (2 * TABLE[NASTY] + 3 * (TABLE.town == "Bern") + 0.3 * RNG.normal(size=300)).round(2)


def fit(run, table, *options):
    Path("t.csv").write_text("Sales\n\n" + table.to_csv(index=False, sep=";", decimal=","))
    status, out, err = run("fit", "t.csv", "--target", "Y", "--out", "m", "--steps", 600, *options)
    assert status == 0, err
    return out


def test_a_regression_is_explained_reported_and_predicted(run):
    out = fit(run, TABLE.assign(y=PRICE.mask(TABLE.index < 4)), "--report", "r.html")
    for said in ("296 rows", "Skipped 4 row(s)", "decimal marks", "line 3", "an identifier"):
        assert said in out
    assert float(re.search(r"R² +(\S+)", out)[1]) > 0.95
    assert re.search(r"Relevant columns: 2 of 3\n.*cost.*\n.*town\n\nDiagnosis: ", out)

    page = Path("r.html").read_text("utf-8")
    assert "&lt;b&gt;cost" in page
    assert not re.search("<b>|<script|https?://", page)
    assert page.count('src="data:image/png') == 5

    TABLE.rename(columns=str.upper).to_parquet("new")
    out = run("predict", "m", "new", "--keep", "order id", "--keep", "town")[1]
    found = pd.read_csv(io.StringIO(out), dtype={"ORDER ID": str})
    assert list(found) == ["ORDER ID", "TOWN", "prediction", "lower", "upper"]
    assert found["ORDER ID"].tolist() == TABLE["order id"].tolist()
    assert set(found.TOWN) == {"Bern", "'=SUM(A1)"}
    assert 0.85 < PRICE.between(found.lower, found.upper).mean() < 0.99


@pytest.mark.slow
def test_a_text_target_is_classified_unless_told_otherwise(run):
    labels = np.where(PRICE > 1.5, "-high", "None")
    assert "2 classes" in fit(run, TABLE.assign(y=labels), "--report", "r.html")
    found = pd.read_csv(io.StringIO(run("predict", "m", "t.csv")[1]), keep_default_na=False)
    assert list(found) == ["prediction", "probability_-high", "probability_None"]
    assert np.mean(found.prediction == np.where(PRICE > 1.5, "'-high", "None")) > 0.9
    assert "no intervals" in run("predict", "m", "t.csv", "--coverage", 0.5)[2]
    assert "no number" in run(*"fit t.csv --target y --out m --task regression".split())[2]

    fit(
        run,
        TABLE.assign(y=np.where(PRICE > 1.5, 10, 9)),
        "--task",
        "classification",
        "--holdout",
        0,
    )
    assert ps.load("m").classes_.tolist() == [9, 10]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["mcmc", "nuts"])
def test_a_sampler_is_one_flag_away(run, sampler):
    out = fit(
        run, TABLE.assign(y=PRICE)[:60], "--inference", sampler, "--steps", 40, "--holdout", 0
    )
    assert "effective draws" in out
    assert ps.load("m").inference == sampler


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
    assert run("predict", SAVED_MODEL, "new.csv", "--out", "out.csv")[0] == 1
    assert {path.name for path in Path().iterdir()} == {"new.csv", "out.csv"}
    assert Path("out.csv").read_text() == "old"


@pytest.mark.slow
def test_predict_remembers_the_missing_words_and_names_a_blank_row(run):
    fit(run, TABLE.assign(y=PRICE), "--na", "-999", "--holdout", 0)
    Path("new.csv").write_text(f"{NASTY},town\n-999,Bern\n,\n,Bern\n")
    _, out, err = run("predict", "m", "new.csv")
    _, sentinel, empty = out.splitlines()
    assert sentinel == empty
    assert "the first is line 3" in err


@pytest.mark.slow
def test_a_failed_check_on_held_out_rows_does_not_cost_the_fit(run, monkeypatch):
    def overflow(*_):
        raise ValueError("A prediction overflows.")

    monkeypatch.setattr(assessment, "forecast", overflow)
    assert "no scores" in fit(run, TABLE.assign(y=PRICE))
    assert ps.load("m").target_names_ == ["y"]
