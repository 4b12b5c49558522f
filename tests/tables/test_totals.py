"""Rows of totals are refused, and rows that add up by chance are not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ppl_shrinkage.tables.read import table as table_module
from tests.tables.files import saved, workbook

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "town": np.repeat(["Bern", "Linz", "Oslo"], 30),
        "units": RNG.integers(1, 10, 90),
        "change": RNG.normal(size=90),
        "sales": RNG.lognormal(5, size=90),
    }
)


def total(rows, label, how="sum"):
    return pd.DataFrame([{"town": label, **rows.iloc[:, 1:].agg(how)}])


def with_subtotals(label, table=SALES, how="sum"):
    groups = table.groupby("town")
    parts = [part for town, g in groups for part in (g, total(g, label.format(town), how))]
    return pd.concat(parts)


def csv(table, **options):
    return table.round(2).to_csv(index=False, **options)


@pytest.mark.parametrize("label", ["", "{}", "Subtotal", "Total", "{} Total", "Total for {}", "Σ"])
def test_subtotals_are_refused_with_their_line(read, label):
    with pytest.raises(ValueError, match=r"in line 32\b.* Remove every row of totals"):
        read(csv(with_subtotals(label)))


@pytest.mark.parametrize("label", ["", "Total"])
def test_subtotals_are_found_after_a_group_of_one_row(read, label):
    with pytest.raises(ValueError, match="total in line 3,"):
        read(csv(with_subtotals(label, SALES[29:])))


def test_averages_of_groups_are_known_by_their_label(read):
    with pytest.raises(ValueError, match="'Bern Average', which looks like a summary, in line 32"):
        read(csv(with_subtotals("{} Average", how="mean")))


@pytest.mark.parametrize("names", [None, ["units"], ["sales"]])
@pytest.mark.parametrize("cells", [1, 2**19], ids=["in chunks", "whole"])
def test_a_total_without_a_label_is_refused_at_either_end(read, monkeypatch, names, cells):
    monkeypatch.setattr(table_module, "_CELLS_AT_A_TIME", cells)
    with pytest.raises(ValueError, match="total in line 92,"):
        read(csv(pd.concat([SALES, total(SALES, "")])), names)
    with pytest.raises(ValueError, match="total in line 2,"):
        read(csv(pd.concat([total(SALES, "All"), SALES])), names)


def test_a_total_is_found_in_any_format(read):
    table = pd.concat([SALES, total(SALES, None).assign(change=np.nan)], ignore_index=True)
    for content, place in (
        (csv(table, sep=";", decimal=","), "line 92"),
        (csv(table) + "Source: the shops,,,\n", "line 92"),
        (workbook(data=table), "row 94"),
        (saved(table.to_parquet), "row 91"),
    ):
        with pytest.raises(ValueError, match=f"total in {place},"):
            read(content)


@pytest.mark.parametrize(
    "first",
    [
        pa.array([b"\xff", None]),
        pa.array([[1], None]),
        pa.array([{"a": 1}, None]),
        pa.array([None, None]),
        pa.array(["a", None]).dictionary_encode(),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2))),
    ],
    ids=range(6),
)
def test_a_first_column_that_is_not_read_may_hold_anything(read, first):
    content = saved(lambda file: pq.write_table(pa.table({"first": first, "b": [1, 2]}), file))
    assert read(content, ["b"]).b.tolist() == [1, 2]


ROWS = np.arange(200)


@pytest.mark.parametrize(
    "columns",
    [
        {"a": 1.37 * ROWS, "b": 2.51 * ROWS},
        {"a": 1.37 * (ROWS + 1), "b": np.where(ROWS == 2, np.nan, 2.51 * (ROWS + 1))},
        {"a": 0.1 * 2.0 ** ROWS[:30], "b": 2 ** ROWS[:30]},
        {"a": RNG.normal(size=20_000).round(1), "b": RNG.integers(-3, 4, 20_000)},
        {"a": [100, 200, 300, 600, 500], "b": [10, 20, 30, 60, 70]},
        {"a": RNG.choice(["Total", "Shell", "Total loss", ""], 200), "b": RNG.poisson(1, 200)},
        {
            "a": RNG.choice(["Subtotal", "Subtotal gastrectomy", "Total"], 200),
            "b": RNG.poisson(3, 200),
        },
    ],
    ids=range(7),
)
def test_rows_that_add_up_by_chance_or_by_design_are_data(read, columns):
    table = pd.DataFrame(columns).assign(c="x")
    assert len(read(csv(table))) == len(table)
