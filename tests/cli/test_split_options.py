"""What `fit` refuses of --group, --time and --likelihood."""

import numpy as np
import pandas as pd
import pytest

FIT = ("fit", "table.csv", "--target", "sales", "--out", "model.zip", "--steps", 150)


@pytest.fixture
def table(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=300), "shop": np.arange(300) % 20}
    )
    frame["=price"] = rng.normal(size=300)
    frame["sales"] = rng.poisson(np.exp(0.5 - frame["=price"]))
    frame.sample(frac=1, random_state=0).to_csv("table.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--group", "shop", "--time", "day"), "Keep one"),
        (("--time", "sales"), "is the target"),
        (("--time", "shop", "--categorical", "shop"), "needs dates or numbers"),
        (("--group", "shop", "--members", 1), "one network sees them all"),
        (("--likelihood", "mixture", "--task", "classification"), "Keep one"),
    ],
)
def test_refusals(run, table, options, message):
    status, _, errors = run(*FIT, *options)
    assert status != 0 and message in errors
