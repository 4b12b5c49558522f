"""`--order`, `--increasing` and `--decreasing`, from a file to predictions."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FIT = "fit", "table.csv", "--out", "model.zip", "--target"


@pytest.fixture
def table(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Area": np.linspace(0, 6, 150), "town": rng.choice(["a", "b"], 150)})
    table["price"] = table["Area"] + 2 * np.sin(2 * table["Area"]) + rng.normal(0, 0.3, 150)
    table["stars"] = np.digitize(rng.logistic(table["Area"]), [2, 4]) + 1
    table["grade"] = np.array(["poor", "Fair, or so", "good"])[table["stars"] - 1]
    table.to_csv("table.csv", index=False)
    table.assign(town="a", stars=2, grade="good").to_csv("new.csv", index=False)


def predictions(run):
    return pd.read_csv(io.StringIO(run("predict", "model.zip", "new.csv")[1]))


def test_an_increasing_column_never_lowers_the_prediction_and_the_report_says_so(run, table):
    status, out, _ = run(*FIT, "price", "--increasing", "area", "--report", "report.html")
    sentence = "The prediction never falls as Area rises."
    assert status == 0 and sentence in out and sentence in Path("report.html").read_text("utf-8")
    steps = np.diff(predictions(run)["prediction"])
    assert steps.min() >= 0 and steps.sum() > 3


@pytest.mark.parametrize(
    ("target", "other", "order", "labels"),
    [
        ("grade", "stars", 'poor, "fair, or so",GOOD', ["poor", "Fair, or so", "good"]),
        ("stars", "grade", "3,2,1,0", ["3", "2", "1"]),
    ],
)
def test_classes_come_in_their_order(run, table, target, other, order, labels):
    status, out, _ = run(*FIT, target, "--ignore", other, "--order", order)
    assert status == 0 and " < ".join(labels) in out
    assert list(predictions(run)) == ["prediction", *(f"probability_{each}" for each in labels)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("grade", "--order", "poor,good"), "'Fair, or so', which is not in the order"),
        (("stars", "--order", "1,2,3", "--task", "regression"), "--order is for classes"),
        (("price", "--decreasing", "town"), "'town' is no quantity"),
        (("price", "--increasing", "price"), "'price' is no input"),
        (("price", "--increasing", "Area", "--decreasing", "Area"), "Keep one"),
    ],
)
def test_a_mistake_is_refused_before_any_fit(run, table, options, message):
    status, _, errors = run(*FIT, *options)
    assert status == 1 and message in errors and "Fitting" not in errors
