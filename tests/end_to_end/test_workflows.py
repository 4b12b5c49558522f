"""From a file as people save it, through a real fit, to a report and predictions."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from tests.command_tables import PRICE, TABLE, fit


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
