"""What the commands will replace, and what they write."""

import csv
import io
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.cli import outputs, report
from tests.command_tables import EVERY_KIND, TINY

SAVED_MODEL = Path(__file__).parents[1] / "saved" / "format1-ensemble.zip"
PREDICT = ("predict", SAVED_MODEL, "new.csv", "--out")


@pytest.fixture(autouse=True)
def tables(run):
    Path("new.csv").write_text("id,junk,signal\na,0,1\n")
    EVERY_KIND.to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    "content",
    [b"a,b\n1,2\n", b"prediction,lower,upper,my notes\n1,0,2,good\n", SAVED_MODEL.read_bytes()],
    ids=range(3),
)
def test_predict_replaces_another_file_only_by_force(run, content):
    Path("other").write_bytes(content)
    status, _, err = run(*PREDICT, "other")
    assert (status, "--force" in err, Path("other").read_bytes()) == (1, True, content)
    assert run(*PREDICT, "other", "--force")[0] == 0
    assert Path("other").read_text().startswith("prediction,")


def test_predict_replaces_its_own_output_and_an_empty_file(run):
    Path("out").touch()
    for options in (["--keep", "id", "--explain"], [], []):
        assert run(*PREDICT, "out", *options) == (0, "", "")


@pytest.mark.parametrize(
    "names",
    [
        '"a\nb",prediction,"probability_x, y",probability_z,x_a_contribution,x_baseline',
        "a_prediction,a_lower,a_upper,b_prediction,b_lower,b_upper",
    ],
)
def test_predictions_of_classes_and_of_several_targets_are_known_too(names):
    Path("out").write_text(f"{names}\n")
    assert outputs.PREDICTIONS.recognises(Path("out"))


def test_force_replaces_neither_an_input_nor_a_read_only_file(run):
    assert "overwrite the input" in run(*PREDICT, "new.csv", "--force")[2]
    Path("out").write_text("prediction,lower,upper\n")
    Path("out").chmod(0o444)
    assert "it is read-only" in run(*PREDICT, "out", "--force")[2]


def test_fit_replaces_only_a_model_unless_forced(run):
    Path("m").write_text("a,b\n1,2\n")
    assert "not a model file" in run(*TINY)[2]
    assert "not a report" in run(*TINY, "--out", "fresh", "--report", "m")[2]
    assert Path("m").read_text() == "a,b\n1,2\n"
    assert run(*TINY, "--force")[0] == 0
    assert ps.load("m").classes_.tolist() == ["EU", "Na", "SA"]
    assert outputs.MODEL.recognises(Path("m")) and outputs.MODEL.recognises(SAVED_MODEL)


def test_a_report_is_told_from_another_page(monkeypatch):
    monkeypatch.setattr(report, "_sections", lambda *_: [])
    report.write_report(
        page := Path("page"), SimpleNamespace(y=EVERY_KIND.y), None, None, None, [], []
    )
    assert outputs.REPORT.recognises(page)
    page.write_text("<!doctype html><title>Home</title>")
    assert not outputs.REPORT.recognises(page)


def test_a_kept_cell_with_line_breaks_stays_one_cell_of_text(run):
    cells = ["a\r=1+1", "b\n=1+1", 'c"\r\n"=1+1', "\r=1+1", "＝1+1"]
    pd.DataFrame({"id": cells, "junk": 0, "signal": 1}).to_parquet("new")
    assert run("predict", SAVED_MODEL, "new", "--keep", "id", "--out", "out")[0] == 0
    text = Path("out").read_bytes().decode()
    kept = [row[0] for row in csv.reader(io.StringIO(text, newline=""))]
    assert kept == ["id", *cells[:3], "'=1+1", "'＝1+1"]
    assert text.startswith("id,prediction,lower,upper\n")
