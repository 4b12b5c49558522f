"""Dates, codes and quantities as people write them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ppl_shrinkage.tables.columns import Category, Number
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.parsing import Kind
from tests.tables.files import saved, workbook

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

MONTHS = pd.date_range("2023-09-01", periods=8, freq="MS")
DAYS = pd.date_range("2024-02-25", periods=8)
HOURS = pd.date_range("2021-03-01 20:00", periods=8, freq="h")
QUARTERS = pd.date_range("2023-01-01", periods=8, freq="QS")
MONDAYS = pd.date_range("2024-12-09", periods=8, freq="7D")


def frame(values):
    return pd.DataFrame({"a": values})


def csv(values):
    return frame(values).assign(b="x").to_csv(index=False)


def spelled(dates, form):
    return [day.strftime(form.replace("%q", str(day.quarter))) for day in dates]


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *((MONTHS, form) for form in "%Y-%m %Y/%m %m/%Y %YM%m %Y%m %b-%y %b-%Y %Y-%b".split()),
        *((MONTHS, form) for form in ("%b %Y", "%B %Y", "%b '%y", "%Y年%m月")),
        *((DAYS, form) for form in "%Y%m%d %d%b%Y %Y-%b-%d %d/%b/%Y %Y年%m月%d日".split()),
        *((DAYS, form) for form in ("%B %dth, %Y", "%a %d %b %Y", "%d. %B %Y")),
        *((HOURS, form) for form in "%Y%m%d:%H%M %Y%m%d%H %Y%m%d%H%M%S %Y%m%dT%H%M%S".split()),
        *((HOURS, form) for form in ("%Y%m%d %H:%M", "%d%b%Y:%H:%M:%S", "%a %b %d %H:%M:%S %Y")),
        *((QUARTERS, form) for form in ("%YQ%q", "%Y-Q%q", "Q%q %Y")),
        (MONDAYS, "%G-W%V"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_date_in_any_spelling_is_a_date(read, dates, form):
    assert read(csv(spelled(dates, form))).a.tolist() == dates.tolist()


@pytest.mark.parametrize(("dates", "form"), [(DAYS, "%Y%m%d"), (HOURS, "%Y%m%d%H%M")])
def test_a_date_that_is_stored_as_a_number_is_a_date(read, dates, form):
    numbers = frame([*map(int, spelled(dates, form)), None]).assign(b=1.5)
    for content in (workbook(data=numbers), saved(numbers.to_parquet)):
        assert read(content).a.dropna().tolist() == dates.tolist()
    table, expected = numbers[["a"]][:-1], Encoder.of(frame(dates)).encode(frame(dates))
    for stored in (table, table.astype(int), table.astype("Int64")):
        np.testing.assert_array_equal(Encoder.of(stored).encode(stored), expected)
        np.testing.assert_array_equal(Encoder.of(stored).encode(stored[:1]), expected[:1])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (range(20_240_101, 20_240_201), Kind.NUMBER),
        (range(19_000_000, 21_000_000, 9973), Kind.NUMBER),
        ([200_005, 200_010, 201_001], Kind.NUMBER),
        (range(1990, 2024), Kind.NUMBER),
        (["Marketing 2023", "Junior 2024"], Kind.LABEL),
        (["March", "May"], Kind.LABEL),
        (["Mar 15 10:00:00", "15 Mar 11:00:00"], Kind.LABEL),
        (["36 months", "60 months"], Kind.LABEL),
        ([f"{row}{seat}" for row in range(1, 30) for seat in "ABCDF"], Kind.LABEL),
        ([f"Store {row}" for row in range(30)], Kind.LABEL),
        ([f"{row} High St" for row in range(30)], Kind.LABEL),
        ([f"{row}th" for row in range(4, 20)], Kind.LABEL),
    ],
    ids=range(12),
)
def test_what_only_resembles_a_date_or_a_quantity_is_left_alone(values, kind):
    assert Encoder.of(frame(list(values) * 3)).columns[0].kind is kind


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*spelled(pd.date_range("2024-01-01", periods=20), "%Y%m%d"), "20240231"], "no date"),
        (spelled(pd.date_range("2024-03-01", periods=31), "%b-%d"), "a day or a year, in line 2"),
        (["2024-03-01", "2024-03-02", "45354"], "serial number for a date, in line 4"),
    ],
    ids=range(3),
)
def test_a_doubtful_date_is_refused_with_its_cause(read, values, message):
    with pytest.raises(ValueError, match=message):
        read(csv(values))


@pytest.mark.parametrize("serial", [45366, 45366.5, "45366"])
def test_serial_numbers_where_the_fit_had_dates_are_named(serial):
    with pytest.raises(ValueError, match=r"Excel's serial number.*1899-12-30"):
        Encoder.of(frame(DAYS)).encode(frame([serial]))


def test_postcodes_are_labels_in_every_format(read):
    codes = ["01234", "94110", "94110"]
    table = frame(codes).assign(b=["0.5", "0", "10"])
    for content in (table.to_csv(index=False), workbook(data=table), saved(table.to_parquet)):
        assert read(content).to_dict("list") == {"a": codes, "b": [0.5, 0, 10]}


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        *(("{} kg", "kg"), ("{}kg", "kg"), ("EUR {}", "EUR"), ("{},50 EUR", "EUR")),
        *(("{} m2", "m2"), ("{}.5 m²", "m²"), ("1,{}0 sq ft", "sq ft"), ("-{}°C", "°C")),
        *(("{} km/h", "km/h"), ("R$ {}", "R$"), ("${}k", "k"), ("{}h 30m", "h"), ("₩{}", "₩")),
    ],
)
def test_a_quantity_is_refused_by_its_unit(read, form, unit):
    values = [form.format(number) for number in range(43, 63)]
    for attempt in (
        lambda: read(csv(values)),
        lambda: Encoder.of(frame(values)),
        lambda: Encoder.of(frame([43, 44])).encode(frame(values[:1])),
    ):
        with pytest.raises(ValueError) as refusal:
            attempt()
        assert f"{values[0]!r}, a number with the unit {unit!r}" in str(refusal.value)
    assert Encoder.of(frame(pd.Categorical(values * 3))).columns[0].kind is Kind.LABEL


def test_quantities_in_several_units_are_refused_too():
    values = [f"{number} {'kg' if number % 2 else 'g'}" for number in range(20)]
    with pytest.raises(ValueError, match="unit 'kg'"):
        Encoder.of(frame(["7", "8", *values[1:], None]))


def test_a_model_that_took_such_a_column_for_labels_or_numbers_still_does():
    def encoded(column, values):
        encoder = replace(Encoder.of(frame([1, 2])), columns=[column])
        return encoder.encode(frame(values))[:, 0].tolist()

    for labels in (["43 kg", "44 kg"], ["2024-03", "2024-04"], ["Mar 2024", "20210301:0100"]):
        assert encoded(Category(labels, [0.5]), labels) == [1, -1]
    number = Number(20_240_300.0, 1.0, 0.0, -np.inf, np.inf)
    assert encoded(number, [20_240_315]) == encoded(number, ["20240315"]) == [15]


def test_full_width_letters_and_digits_are_the_usual_ones(read):
    encoder = Encoder.of(pd.DataFrame({"a": ["AB1", "10²", "102"] * 3, "b": range(9)}))
    assert encoder.columns[0].labels == ["102", "10²", "AB1"]
    wide, usual = (
        pd.DataFrame({"a": [a], "b": [b]}) for a, b in (("ＡＢ１", "３．５"), ("AB1", 3.5))
    )
    np.testing.assert_array_equal(encoder.encode(wide), encoder.encode(usual))
    assert read("ｓｉｚｅ,b\n１２,x\n", ["size"]).iloc[0, 0] == 12
