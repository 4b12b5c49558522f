"""What a real fit says of its own accuracy."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.command_tables import FIT, write_shop_table


@pytest.fixture
def table(run):
    return write_shop_table()


@pytest.mark.slow
def test_the_report_opens_with_five_sentences_and_the_shares_add_up(run, table):
    status, out, _ = run(*FIT, "--likelihood", "negative-binomial", "--report", "page.html")
    assert status == 0 and "modelled as a count" in out and "fit with --time day" in out
    sentences = re.findall("<li>(.*?)</li>", Path("page.html").read_text())
    wanted = ["typically off by", "straight-line", "60 held-out rows", "=price", "Distrust"]
    assert all(words in sentence for words, sentence in zip(wanted, sentences, strict=True))

    found = pd.read_csv(io.StringIO(run("predict", "model.zip", "table.csv", "--explain")[1]))
    assert found.columns[-2:].tolist() == ["'=price_contribution", "baseline"]
    np.testing.assert_allclose(found.iloc[:, 3:].sum(axis=1), found["prediction"], atol=1e-5)
    assert found["lower"].min() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "words"),
    [
        (("--group", "shop"), "20 categories.*60 held-out.*values of shop the fit never saw"),
        (("--group", "shop", "--ignore", "shop"), "2 input.*values of shop the fit never saw"),
        (("--time", "day"), "60 held-out.*latest values of day"),
    ],
)
def test_the_scores_follow_the_split(run, table, option, words):
    status, out, _ = run(*FIT, "--likelihood", "gaussian", *option)
    assert status == 0 and re.search(words, out, re.DOTALL)
    assert ("do not cover dates" in out) == (option[0] == "--group")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (("--group", "shop"), "300 left-out rows.*never saw its value of shop"),
        (("--time", "day"), "60 held-out rows, from a second fit.*latest values of day"),
    ],
)
def test_a_laplace_ensemble_is_fitted_twice_only_for_a_later_period(run, table, option, words):
    status, out, _ = run(*FIT[:6], "--inference", "laplace", *option)
    assert status == 0 and re.search(words, out)
