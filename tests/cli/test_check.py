from pathlib import Path

import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.tables.read import table
from tests.predict.test_serving import without
from tests.storage.answers import SAVED
from tests.tables.test_shift import NEW, SOME, model, people


@pytest.fixture
def check(run):
    model().save("m")

    def check(rows, *options):
        rows.to_csv("new.csv", index=False)
        return run("check", "m", "new.csv", *options)

    return check


def test_the_status_tells_a_change_from_an_error_and_from_a_wrong_use(run, check):
    status, out, err = check(NEW)
    assert (status, err) == (0, "") and out.startswith(f"{ps.diagnose(model(), NEW)}\n\n")
    assert "predictions were not checked" in out and "--ignore" not in out
    changed = NEW.assign(height=NEW.height / 100)
    status, out, err = check(changed)
    assert (status, err) == (3, "") and out.startswith(f"{ps.diagnose(model(), changed)}\n")
    assert "skip it with --ignore" in out
    assert check(changed, "--ignore", "height")[0] == 0
    assert "no column 'hieght'" in check(changed, "--ignore", "hieght")[2]
    assert run("check", "m", "absent.csv")[0] == run("check", "new.csv", "new.csv")[0] == 1
    assert run("check", SAVED / "format2-posterior.zip", "new.csv")[0] == 1
    assert run("check", "m")[0] == 2


def test_it_reads_a_table_as_predict_does(run, check):
    rows = NEW.assign(day=NEW.day.dt.strftime("%d.%m.%Y"), rate=NEW.rate.fillna(-1))
    text = rows.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    Path("odd.csv").write_text(f"Staff\n\n{text}")
    assert run("predict", "m", "odd.csv", "--na", "-1")[0] == 0
    status, out, _ = run("check", "m", "odd.csv", "--na", "-1")
    assert status == 0 and out.splitlines()[0] == check(NEW)[1].splitlines()[0]
    assert "Column 'rate' has shifted" in run("check", "m", "odd.csv")[1]


def test_every_absent_or_unreadable_column_is_named_even_by_a_late_row(check, monkeypatch):
    monkeypatch.setattr(table, "_CELLS_AT_A_TIME", 1)
    rows = NEW.rename(columns={"town": "towns"}).drop(columns="took").astype({"height": object})
    rows.loc[390, "height"] = "tall"
    status, out, _ = check(rows.assign(income=1000 * NEW.income))
    height, income, town, took = out.splitlines()[1:5]
    assert status == 3 and "400 rows" in out
    assert "'tall'" in height and "line 392" in height and "1,000 times larger" in income
    assert "Did you mean 'towns'?" in town and "no column 'took'" in took
    assert "7 columns differ" in check(NEW.add_prefix("other "))[1]


def test_a_label_stays_text_in_the_terminal(check):
    out = check(NEW.assign(town=NEW.town.mask(SOME, "\x1b[2J[red]\u202e" + "x" * 1000)))[1]
    assert r"such as '\x1b[2J[red]\u202exxx" in out
    assert out.replace("\n", "").isprintable() and len(out.splitlines()[1]) < 300


@pytest.mark.slow
def test_it_needs_no_jax(tmp_path):
    model().save(tmp_path / "m")
    people(100, 2).assign(y0=[None, *range(99)]).to_parquet(tmp_path / "new")
    code = """
import pandas as pd
import ppl_shrinkage as ps
from ppl_shrinkage.cli.main import main

print(ps.diagnose(ps.load(sys.argv[1]), pd.read_parquet(sys.argv[2])))
try:
    main(["check", *sys.argv[1:]])
except SystemExit as stop:
    assert stop.code == 3
"""
    out = without(["jax", "numpyro"], code, tmp_path / "m", tmp_path / "new")
    assert out.count(b"No column differs") == 2 and b"Scores on 99 row" in out
