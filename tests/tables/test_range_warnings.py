"""What is said of values outside their column's range in training."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.new_rows import NewRows
from ppl_shrinkage.tables.novelty import LAGS, Novelty, Variograms
from ppl_shrinkage.tables.shift import shifts_of

YEARS = np.repeat(np.arange(1982, 1988), 20)
DAYS = pd.date_range("2024-01-01", periods=120)


def fitted(values, widens=True):
    encoder = Encoder.of(table := pd.DataFrame({"a": values}))
    variograms = Variograms(np.array([0]), np.array([1e6]), np.ones((1, 2, LAGS, 1)))
    novelty = Novelty.of(encoder.measures(table), variograms, {})
    return replace(encoder, novelty=novelty if widens else None)


def warning(encoder, values):
    with pytest.warns(UserWarning) as caught:
        encoder.encode(pd.DataFrame({"a": values}))
    return str(caught[0].message)


def test_both_warnings_give_the_same_rounded_range():
    encoder = fitted([2, 4, 5, *[10] * 20, *[18] * 3])
    for values in ([900], [25] * 10):
        assert "lay between 3.67 and 18." in warning(encoder, values)


def test_a_later_period_is_expected_and_no_unit_is_doubted():
    of_years = warning(fitted(YEARS), [1988] * 10)
    of_days = warning(fitted(DAYS), DAYS[:10] + pd.Timedelta(days=130))
    for said in (of_years, of_days):
        assert "expected" in said and "intervals widen" in said and "unit" not in said
    assert "between 1982 and 1987." in of_years
    assert re.search(r"between 2024-01-0\d and 2024-04-2\d\.", of_days)


def test_other_values_are_doubted_and_only_an_ensemble_is_said_to_widen():
    assert "their units" in warning(fitted(YEARS), [1980] * 10)
    assert "their units" in warning(fitted(YEARS), [19880] * 10)
    assert "their format" in warning(fitted(DAYS), DAYS[:10] + pd.Timedelta(days=3000))
    assert "widen" not in warning(fitted(YEARS, widens=False), [1988] * 10)


@pytest.mark.parametrize(("year", "widens"), [(1988, True), (1988, False), (1985, True)])
def test_the_check_says_where_the_intervals_widen(year, widens):
    rows = NewRows(fitted(YEARS, widens))
    rows.add(lambda _: pd.DataFrame({"a": [year] * 50}), 50)
    notes = " ".join(shifts_of(rows, len(YEARS)).notes)
    assert ("intervals widen" in notes) == (widens and year == 1988)
