"""Tables and options that the commands get, both on hand-made weights and in real fits."""

from pathlib import Path

import numpy as np
import pandas as pd

TINY = "fit t.csv --target y --out m --members 1 --steps 50 --holdout 0".split()
ROWS = np.arange(40)
EVERY_KIND = pd.DataFrame(
    {
        "name": [f"item {row}" for row in ROWS],
        "size": ROWS % 7,
        "day": pd.date_range("2020-02-01", periods=40).strftime("%d/%m/%Y"),
        "hour": [f"{row % 24}:00:00" for row in ROWS],
        "took": pd.to_timedelta(3 * ROWS, "h"),
        "grade": np.resize(["Average", "NA", "Good"], 40),
        "y": np.resize(["NA", "EU", "Na", "SA"], 40),
    }
)


FIT = ("fit", "table.csv", "--target", "sales", "--out", "model.zip", "--steps", 150)


def write_shop_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=300), "shop": np.arange(300) % 20}
    )
    frame["=price"] = rng.normal(size=300)
    frame["sales"] = rng.poisson(np.exp(0.5 - frame["=price"]))
    frame.sample(frac=1, random_state=0).to_csv("table.csv", index=False)
    return frame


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
    status, out, err = run("fit", "t.csv", "--target", "Y", "--out", "m", "--steps", 150, *options)
    assert status == 0, err
    return out
