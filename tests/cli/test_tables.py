"""What `fit` and `predict` do with awkward tables, outputs and interruptions."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.cli.choices import TargetKind
from ppl_shrinkage.cli.training_table import TrainingTable
from ppl_shrinkage.estimators.base import ShrinkageEstimator
from ppl_shrinkage.support.files import atomic_writer, check_writable
from ppl_shrinkage.tables.read import table as table_module
from ppl_shrinkage.tables.read.formats import open_table
from ppl_shrinkage.tables.reading import Reading
from tests.command_tables import EVERY_KIND, ROWS, TINY

SAVED_MODEL = Path(__file__).parents[1] / "saved" / "format1-ensemble.zip"


def test_a_model_from_a_file_is_saved_first_and_takes_that_table_in_any_form(run, monkeypatch):
    def interrupted(_):
        raise MemoryError

    EVERY_KIND.to_csv("t.csv", index=False)
    monkeypatch.setattr(ShrinkageEstimator, "relevance", interrupted)
    status, out, err = run(*TINY, "--keep", "NA")
    assert status == 1
    for said in ("day    date, with", "hour   time of day", "took   duration", "4 classes"):
        assert said in out
    assert [line.split()[0] for line in err.splitlines() if not line.startswith("Warning")] == [
        *("Fitting", "Measuring", "Saved", "Checking", "Error:")
    ]

    model = ps.load("m")
    assert model.classes_.tolist() == ["EU", "NA", "Na", "SA"]
    expected = pd.read_csv(io.StringIO(run("predict", "m", "t.csv")[1])).iloc[:, 1:]
    text = pd.read_csv("t.csv", keep_default_na=False)
    for table in (
        text,
        text.iloc[:, :0:-1],
        pl.LazyFrame(EVERY_KIND.to_dict("list")),
        pa.table(EVERY_KIND),
    ):
        np.testing.assert_allclose(model.predict_proba(table), expected, atol=1e-6)
    density = model.log_predictive_density(
        pl.from_pandas(text).lazy(), pl.Series(EVERY_KIND.y.tolist())
    )
    np.testing.assert_array_equal(density, model.log_predictive_density(text, EVERY_KIND.y))

    # Its date suits either order, and its last row says "Average" once.
    EVERY_KIND[:1].to_csv("one.csv", index=False)
    _, out, err = run("predict", "m", "one.csv")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out)).iloc[:, 1:], expected[:1], atol=1e-6)
    assert "read as dmy, as in training" in err


def training_table(table, task=None, time=None, **flags):
    table.to_csv("t.csv", index=False)
    with open_table(Path("t.csv"), reading := Reading(**flags)) as source:
        return TrainingTable.read(source, reading, "y", task, [], [], time=time)


def test_an_exact_na_in_the_target_is_dropped_with_a_count_and_the_flag(run):
    data = training_table(EVERY_KIND)
    assert set(data.y) == {"EU", "Na", "SA"}
    assert "10 of them say NA: if that is a class, pass --keep NA." in data.notes[0]


def test_a_code_in_the_target_is_named_before_training_and_can_be_declared(run):
    y = np.where(ROWS % 6, 0.1 + ROWS / 4, -200)
    assert training_table(EVERY_KIND.assign(y=y), missing_words=["-200"]).y.tolist() == list(
        y[y > 0]
    )
    with pytest.warns(UserWarning, match="'y0' has the value -200 in 7 rows.*--na -200"):
        ps.ShrinkageRegressor().prepare(ROWS[:, None], y)


def test_twin_classes_are_named_before_training():
    with pytest.warns(UserWarning, match="twins, such as 'Yes' and 'yes'. They count as two"):
        ps.ShrinkageClassifier().prepare(ROWS[:, None], np.resize(["Yes", "yes", "no"], 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,junk,signal\n" + "a,1,2\n" * 64 + "Total,64,128\n", "summary, in line 66"),
        ("id,junk,signal\n" + "a,1,2\n" * 63 + "Total,63,126\n", "summary, in line 65"),
        ("junk,signal\nkg,m\n1,2\n", "'kg', which is no number like the others, in line 2"),
        ("junk,signal,y\n-,-,MPa\n1,2,3\n", "'MPa', which is no number like the others, in line 2"),
    ],
    ids=range(4),
)
def test_totals_and_units_get_no_prediction(run, monkeypatch, content, message):
    monkeypatch.setattr(table_module, "_CELLS_AT_A_TIME", 1)
    Path("new.csv").write_text(content)
    status, out, err = run("predict", SAVED_MODEL, "new.csv")
    assert (status, message in err) == (1, True)
    assert len(out.splitlines()) == (65 if "66" in message else 0)


@pytest.mark.parametrize(
    "command", [TINY, ["predict", SAVED_MODEL, "t.csv"]], ids=["fit", "predict"]
)
@pytest.mark.parametrize(
    "units", ["kg,m,MPa\ndry,net,mean", "-,m,\n(1/s),,", "[kg],[m],\nkg,m,MPa"]
)
def test_two_rows_of_units_are_called_so(run, command, units):
    Path("t.csv").write_text(f"junk,signal,y\n{units}\n1,2,3\n4,5,6\n")
    assert "units or notes seem to stand in line 2 and line 3" in run(*command)[2]


@pytest.mark.parametrize("dashes", ["-,-", "---,------", "[-],[-]"])
def test_a_row_of_dashes_below_the_names_gets_no_prediction(run, dashes):
    Path("clean.csv").write_text("junk,signal\n1,2\n")
    Path("new.csv").write_text(f"junk,signal\n{dashes}\n1,2\n")
    note = "Line 2 holds only dashes, and was skipped.\n"
    assert run("predict", SAVED_MODEL, "new.csv") == (
        0,
        run("predict", SAVED_MODEL, "clean.csv")[1],
        note,
    )


def test_a_target_with_a_unit_or_with_leading_zeros_is_not_taken_for_classes(run):
    rows = EVERY_KIND.loc[np.tile(ROWS, 3), ["size"]]
    with pytest.raises(ValueError, match="'EUR 0', a number with the unit 'EUR', in line 2"):
        training_table(rows.assign(y=rows.index.map("EUR {}".format)))
    padded = rows.assign(y=rows.index.map("{:03}".format))
    with pytest.raises(ValueError, match=r"'000', which may be codes or amounts.*--task"):
        training_table(padded)
    assert training_table(padded, TargetKind.REGRESSION).y.tolist() == rows.index.tolist()


def test_serial_numbers_under_the_name_of_a_date_are_named(run):
    table = pd.DataFrame({"sale_date": 45_000 + ROWS, "salary": 45_000 + ROWS, "y": ROWS})
    with pytest.warns(UserWarning, match="'sale_date' .* Excel's serial numbers") as caught:
        training_table(table)
    assert len(caught) == 1


def test_a_declared_code_in_the_target_holds_under_a_decimal_comma(run):
    table = pd.DataFrame({"x": [1, 2, 3], "y": ["1,5", "-9,99", "2,5"]})
    assert training_table(table, missing_words=["-9.99"]).y.tolist() == [1.5, 2.5]


def test_periods_with_leading_zeros_order_the_rows(run):
    table = pd.DataFrame({"month": ["10", "02", "01"], "y": [3.5, 2.5, 1.5]})
    assert training_table(table, time="month").y.tolist() == [1.5, 2.5, 3.5]


def test_a_kept_column_of_parquet_is_written_as_it_is(run):
    ids = pd.array([2**60 + 1, None], "Int64")
    pd.DataFrame({"id": ids, "junk": 0, "signal": 1}).to_parquet("new")
    lines = run("predict", SAVED_MODEL, "new", "--keep", "id")[1].splitlines()
    assert [line.split(",")[0] for line in lines] == ["id", str(2**60 + 1), ""]


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_an_output_that_is_an_open_log_is_appended_to(tmp_path, capfd):
    (log := tmp_path / "log").write_text("old\n")
    with log.open("a") as stream:
        for path in (f"/dev/fd/{stream.fileno()}", "/dev/stdout"):
            print("before", flush=True)
            check_writable(path)
            with atomic_writer(path) as file:
                file.write(b"new\n")
    assert log.read_text() == "old\nnew\n"
    assert capfd.readouterr().out == "before\nbefore\nnew\n"


@pytest.mark.slow
def test_every_module_loads_without_the_resource_module():
    code = (
        "import sys, pkgutil, importlib; sys.modules['resource'] = None\n"
        "import ppl_shrinkage as p\n"
        "for m in pkgutil.walk_packages(p.__path__, 'ppl_shrinkage.'):\n"
        "    m.name.endswith('__main__') or importlib.import_module(m.name)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
