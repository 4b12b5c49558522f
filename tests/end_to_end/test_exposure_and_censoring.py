"""`fit --exposure`, `fit --censored` and `predict --cdf`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from tests.estimators.test_exposure_and_censoring import claims, lifetimes


def write_claims():
    x, counts, *_ = claims()
    x.assign(claims=counts, town=np.resize(["Bern", "Linz"], len(x))).to_csv("t.csv", index=False)


def score(output, name):
    line = next(line for line in output.splitlines() if line.strip().startswith(name))
    return [float(number) for number in line.split()[-2:]]


@pytest.mark.slow
def test_an_exposure_reaches_the_scores_the_report_and_the_predictions(run):
    write_claims()
    command = "fit t.csv --target claims --exposure years --out m --report r.html"
    status, output, errors = run(*command.split())
    assert status == 0, errors
    for text in (output, Path("r.html").read_text("utf-8")):
        assert "in proportion to years" in text and "the exposure: predictions are" in text
    assert min(score(output, "R²")) > 0.3
    Path("new.csv").write_text("risk,junk,town,years\n1,0,Bern,1\n1,0,Bern,3\n1,0,Bern,0\n")
    table = pd.read_csv(io.StringIO(run(*"predict m new.csv --explain --cdf 0".split())[1]))
    np.testing.assert_allclose(table.prediction / table.prediction[0], [1, 3, 0])
    np.testing.assert_allclose(table.filter(regex="contrib|baseline").sum(axis=1), table.prediction)
    assert table.probability_at_most_0[2] == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "--time start"])
def test_censoring_reaches_the_scores_the_report_and_the_predictions(run, more):
    x, seen, is_censored, true = lifetimes(400)
    x["start"] = np.random.default_rng(0).permutation(400)
    table = x.assign(days=seen, running=np.where(is_censored, "yes", "no"))
    table.assign(days=table.days.mask(table.index < 3)).to_csv("t.csv", index=False)
    command = f"fit t.csv --target days --censored running --out m --report r.html {more}"
    status, output, errors = run(*command.split())
    assert status == 0, errors
    assert f"censored in the {is_censored[3:].sum()} rows" in output and "RMSE" not in output
    assert min(score(output, "concordance")) > 0.6
    np.testing.assert_allclose(score(output, "90% interval"), 0.9, atol=0.08)
    page = Path("r.html").read_text("utf-8")
    assert "names the one with the longer days" in page and "add up" not in page
    assert "running" not in ps.load("m").feature_names_in_
    predicted = pd.read_csv(io.StringIO(run(*"predict m t.csv --cdf 200".split())[1]))
    assert predicted.probability_at_most_200.mean() == pytest.approx(np.mean(true < 200), abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--exposure town", "--exposure needs numbers"),
        ("--exposure risk", "It is the exposure"),
        ("--exposure claims", "is the exposure, so --target"),
        ("--exposure years --ignore years", "is the exposure, so --target"),
        ("--exposure years --task classification", "--exposure is for a regression"),
        ("--exposure years --censored town", "cannot be combined"),
        ("--exposure age", "age"),
        ("--censored claims", "marks the censored rows"),
        ("--censored town", "'town' of censored has 'Bern'"),
    ],
)
def test_bad_options_are_refused_before_any_training(run, options, message):
    write_claims()
    status, _, errors = run(*f"fit t.csv --target claims --out m {options}".split())
    assert status == 1 and message in errors and "Fitting" not in errors
