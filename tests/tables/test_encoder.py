"""What a column becomes, whichever way it comes."""

import datetime as dt
import io
import pickle
import subprocess
import sys
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from ppl_shrinkage.storage.codec import decode, encode
from ppl_shrinkage.tables.cells import as_frame
from ppl_shrinkage.tables.columns import Category, Number
from ppl_shrinkage.tables.encoder import Encoder
from tests.tables.files import saved

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::FutureWarning", "ignore:Column 'town' is left out"
)


def frame(values):
    return pd.DataFrame({"a": values})


def fitted(values):
    """An encoder of one column, as a model file gives it back."""
    return decode(encode(Encoder.of(frame(values))))


def inputs(values):
    return fitted(values).encode(frame(values))


def with_gaps(values):
    return st.lists(values | st.none(), min_size=6, max_size=6)


@settings(max_examples=10)
@given(
    st.fixed_dictionaries(
        {
            "count": st.lists(st.integers(-50, 50), min_size=6, max_size=6),
            "size": with_gaps(st.integers(-(10**7), 10**7).map(lambda n: n / 1000)),
            "sold": with_gaps(st.booleans()),
            "town": with_gaps(st.sampled_from(["Köln", "Na", 'a "b", c'])),
            "day": with_gaps(st.dates(dt.date(1990, 1, 1), dt.date(2040, 1, 1))),
            "moment": with_gaps(
                st.integers(0, 10**8).map(lambda s: dt.datetime(2020, 1, 1) + dt.timedelta(0, s))
            ),
            "hour": with_gaps(st.times().map(lambda time: time.replace(microsecond=0, fold=0))),
            "took": with_gaps(st.integers(86_401, 10**6).map(lambda s: dt.timedelta(seconds=s))),
        }
    )
)
def test_a_table_gives_the_same_inputs_in_every_form(read, columns):
    arrow, book = pa.table(columns), Workbook()
    for row in [list(columns), *zip(*columns.values(), strict=True)]:
        book.active.append(row)
    csv = pd.DataFrame(columns).to_csv(index=False)
    forms = {
        "CSV": read(csv),
        "Excel": read(saved(book.save)),
        "Parquet": read(saved(lambda file: pq.write_table(arrow, file))),
        "read_csv": pd.read_csv(io.StringIO(csv)),
        "objects": pd.DataFrame(columns, dtype=object),
        "Arrow in pandas": arrow.to_pandas(types_mapper=pd.ArrowDtype),
        "Arrow": arrow,
        "polars": pl.DataFrame(columns),
        "lazy polars": pl.LazyFrame(columns),
    }
    encoder = Encoder.of(pd.DataFrame(columns))
    expected = encoder.encode(pd.DataFrame(columns))
    for name, form in forms.items():
        table = as_frame(form, "X")
        refitted = Encoder.of(table)
        assert refitted.feature_names == encoder.feature_names, name
        for found in (refitted.encode(table), encoder.encode(table)):
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y"])
def test_text_dates_are_dates_and_one_row_is_read_as_in_training(form):
    days = pd.date_range("2020-02-01", periods=40)
    encoder = fitted(days.strftime(form))
    np.testing.assert_array_equal(encoder.encode(frame(days.strftime(form))), inputs(days))
    np.testing.assert_array_equal(encoder.encode(frame(days[:1].strftime(form))), inputs(days)[:1])


def test_iso_dates_may_give_only_the_hour():
    values = ["2020-01-01T10", "2020-01-02T11", "2020-01-05T23"]
    np.testing.assert_array_equal(inputs(values), inputs(pd.to_datetime(values)))


def test_one_row_keeps_the_decimal_mark_of_training():
    encoder = fitted(["1.234", "0,5", "2.000,5"])
    assert encoder.encode(frame(["1.234"])) == inputs([1234, 0.5, 2000.5])[0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2020", "01/03/2020"], "two ways.*dayfirst"),
        (["$5", "$7", "free"], "'free', which is no number.*astype"),
        (["1:10", "1:20", "1:100"], "'1:100', which is no time of day"),
    ],
)
def test_text_in_a_frame_that_cannot_be_read_for_sure_stays_labels(values, message):
    with pytest.warns(UserWarning, match=message):
        (column,) = fitted(values * 3).columns
    assert sorted(column.labels) == sorted(values)


def test_a_cell_of_only_spaces_is_missing():
    np.testing.assert_array_equal(inputs([1.5, " ", "3"]), inputs([1.5, np.nan, 3]))
    np.testing.assert_array_equal(inputs(["a", " ", None] * 3), inputs(["a", None, None] * 3))


def test_durations_are_numbers():
    expected = inputs([3600.0, 90_000, -60])
    took = [dt.timedelta(seconds=s) for s in (3600, 90_000, -60)]
    for values in (pd.Series(took, dtype=object), list(map(str, took)), ["1:00", "25:00", "-0:01"]):
        np.testing.assert_allclose(inputs(values), expected, atol=1e-6)


@pytest.mark.parametrize(
    "values",
    [
        ["00:00:00", "06:00:00", "18:00:00"],
        ["12:00 AM", "6:00 am", "6:00 PM"],
        ["00.00.00", "06.00.00", "18.00.00"],
        [dt.time(0), dt.time(6), dt.time(18)],
    ],
)
def test_a_time_is_the_phase_of_the_day(values):
    np.testing.assert_allclose(inputs(values) / 2**0.5, [[0, 1], [1, 0], [-1, 0]], atol=1e-6)


def test_dates_that_span_390_days_have_a_time_of_year():
    assert fitted(pd.date_range("2020-01-01", periods=391)).columns[0].cycles == ["week", "year"]


LOCAL = pd.date_range("2024-03-28", periods=12, freq="11h")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC", dt.timezone(dt.timedelta(hours=-5))])
def test_dates_without_a_zone_are_in_that_of_training(zone):
    aware = LOCAL.tz_localize(zone)
    for values in (LOCAL, LOCAL.astype(str), aware.tz_convert("Asia/Tokyo"), aware.astype(str)):
        np.testing.assert_array_equal(fitted(aware).encode(frame(values)), inputs(aware))


def test_a_zone_on_one_side_only_is_never_passed_over():
    aware = LOCAL.tz_localize("Europe/Berlin")
    with pytest.raises(ValueError, match=r"several offsets .* now have no time zone"):
        fitted(aware.astype(str)).encode(frame(LOCAL))
    with pytest.warns(UserWarning, match="had none in training. Its local times"):
        np.testing.assert_array_equal(fitted(LOCAL).encode(frame(aware)), inputs(LOCAL))
    with pytest.warns(UserWarning, match="some dates with a time zone and some without"):
        fitted(["2024-01-01 10:00", "2024-01-02 10:00+01:00"])


@pytest.mark.parametrize("twin", ["orléans", "Orléans ", unicodedata.normalize("NFD", "Orléans")])
def test_twin_labels_are_one_category_in_training_and_after(twin):
    with pytest.warns(UserWarning, match="'a' has labels that look like twins"):
        encoder = fitted(["Orléans", "Orléans", twin, "Orléans", *["Nice"] * 3])
    assert encoder.columns[0].labels == ["Orléans", "Nice"]
    found = encoder.encode(frame(["Orléans", twin, "ORLÉANS", "Nice"]))
    np.testing.assert_allclose(found[:, 0], np.array([6, 6, 6, -8]) / 7, rtol=1e-6)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([3, 4], ["3.0", "4.00"]),
        (["3.0", "4.0"], [3, 4]),
        ([0.3, 0.7], np.float32([0.3, 0.7])),
        (np.float32([0.3, 0.7]), ["0.3", "0.70"]),
        (["01234", "00007"], [1234, 7]),
        ([16_777_216, 16_777_217], [16_777_216.0, 16_777_217.0]),
        (["a", None], ["a", "?"]),
    ],
)
def test_a_code_is_the_same_category_in_any_type(before, after):
    encoder = fitted(pd.Categorical(pd.Series(before).repeat(3)))
    assert encoder.encode(frame(after)).tolist() == encoder.encode(frame(before)).tolist()
    assert sorted(encoder.encode(frame(after))[:, 0]) == [-1, 1]


def test_a_version_1_column_is_read_as_it_was_fitted():
    def encoded(column, values):
        return replace(fitted([1, 2]), columns=[column]).encode(frame(values))[:, 0].tolist()

    assert encoded(Number(0.0, 1.0, 0.0, -np.inf, np.inf), ["01234", "7"]) == [1234, 7]
    for labels in (["31/12/2020", "30/12/2020"], ["Lyon", "lyon"], ["18:00:00", "19:00:00"]):
        assert encoded(Category(labels, [0.5]), labels) == [1, -1]
    took = pd.Series([dt.timedelta(hours=1), dt.timedelta(hours=2)], dtype=object)
    assert encoded(Category(["1:00:00", "2:00:00"], [0.5]), took) == [1, -1]
    assert encoded(Category(["", "K"], [0.5]), ["Na", "K"]) == [1, -1]


@pytest.mark.parametrize(
    ("low", "high", "code"),
    [(0.1, 12, -200), (650, 2040, -200), (-5, 40, -200), (18, 90, 999), (0, 100, 255), (1, 9, 100)],
)
def test_a_code_for_missing_values_is_named(low, high, code):
    with pytest.warns(UserWarning, match=rf"'a' has the value {code} in 10 rows.*--na {code}\)"):
        fitted([*np.linspace(low, high, 50), *[code] * 10])


@pytest.mark.parametrize(
    "values",
    [
        [0] * 30 + [*range(500, 520)],
        [*range(-1, 9)] * 5,
        [1, 99] * 9,
        [*np.arange(0.99, 10)] * 5,
        [0.05, 0.2, 0.39, 0.78, 1.56, 3.13, 12.5] * 5,
    ],
)
def test_ordinary_repeated_values_are_no_code(values):
    assert fitted(values).columns[0].description == "number"


@pytest.mark.parametrize("values", [[*range(1, 9), 24], 1000 * 2 ** np.arange(7)])
def test_a_largest_value_that_is_apart_but_unlike_a_code_is_none(values, recwarn):
    fitted(np.tile(values, 5))
    assert not recwarn


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("codes", [[-9.99], [-9], [99.9], [-999.25], [-99, -98], [-88.8, 999.9]])
def test_codes_with_decimals_and_several_codes_are_named_as_typed(codes, dtype):
    values = np.append(np.linspace(-4, 4, 300), np.repeat(codes, 100)).astype(dtype)
    with pytest.warns(UserWarning) as caught:
        fitted(values)
    assert [str(each.message).split("--na ")[1] for each in caught] == [f"{c})." for c in codes]


def test_a_model_s_missing_words_hold_for_a_frame():
    encoder = replace(fitted([1, 2, np.nan]), missing_words=["-200", "-9.9"])
    found = encoder.encode(frame(np.float32([-200, -9.9, np.nan])))
    assert found[0].tolist() == found[1].tolist() == found[2].tolist()


def test_a_value_far_outside_training_is_named_with_the_range():
    encoder = fitted(np.arange(18, 73))
    assert encoder.encode(frame([90])) > 2
    with pytest.warns(UserWarning, match="'a' .* such as 900. Nearly all .* between 19.5 and 70.5"):
        encoder.encode(frame([30, 900]))
    with pytest.warns(UserWarning, match="such as 1970-01-01"):
        fitted(LOCAL).encode(frame(["1970-01-01"]))


def test_ten_rows_that_all_lie_outside_training_are_named_though_none_is_far():
    encoder = fitted(np.arange(18, 73))
    for values in ([90] * 9, [30] + [90] * 20):
        encoder.encode(frame(values))
    with pytest.warns(
        UserWarning, match="'a' has only values outside its usual range .* such as 90"
    ):
        encoder.encode(frame([90] * 10))


def mixed_table(rows=60):
    rng = np.random.default_rng(0)
    labels, days = rng.choice(["a", "b", "c"], rows), rng.integers(0, 900, rows)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame(
        {
            "float": rng.normal(size=rows),
            "heavy": rng.standard_cauchy(rows).astype(np.float32),
            "nullable": pd.array(days, "Int64"),
            "boxed": pd.Series(days, dtype=object),
            "string": pd.array(labels, "string"),
            "object": pd.Series(labels, dtype=object),
            "category": pd.Categorical(labels),
            "codes": pd.Categorical(days % 3),
            "arrow": pd.array(labels, pd.ArrowDtype(pa.string())),
            "date": dates,
            "zoned": dates.tz_localize("Europe/Berlin"),
            "text date": dates.strftime("%Y-%m-%d"),
            "duration": pd.to_timedelta(days, "h"),
        }
    )
    return table.mask(rng.random(table.shape) < 0.1).assign(int=days, bool=days > 400)


def test_a_row_is_encoded_the_same_alone_and_in_company():
    encoder = Encoder.of(table := mixed_table())
    alone = [encoder.encode(table.iloc[[row]]) for row in range(len(table))]
    np.testing.assert_array_equal(np.vstack(alone), encoder.encode(table))


def test_columns_are_read_without_the_private_accessor_of_pandas(monkeypatch):
    encoder = Encoder.of(table := mixed_table())
    expected = encoder.encode(table)
    monkeypatch.setattr(pd.DataFrame, "_get_column_array", None)
    np.testing.assert_array_equal(encoder.encode(table), expected)


def test_inputs_follow_their_formulas():
    table = pd.DataFrame({"n": [1, 1, 1, 5, 5, 5, None, None, None], "c": list("xxxyyyzzz")})
    encoder, new = Encoder.of(table), pd.DataFrame({"n": [7, None], "c": ["y", "new"]})
    assert encoder.feature_names == ["n", "n is missing", "c=x", "c=y", "c=z"]
    with pytest.warns(UserWarning, match="'c' has categories not seen in training, such as 'new'"):
        ((_, x, unknown, _),) = encoder.chunks(new)
    np.testing.assert_allclose(3 * x, [[6, -2, -2, 4, -2], [0, 4, 0, 0, 0]], rtol=1e-6)
    assert unknown.tolist() == [[False, False], [False, True]]


def test_a_column_is_named_once_however_many_chunks_have_its_gaps():
    encoder = fitted(np.arange(10.0))
    with pytest.warns(UserWarning, match="had none in training") as caught:
        chunks = list(encoder.chunks(frame(np.resize([4, np.nan], 10_000))))
    assert len(caught) == 1 < len(chunks)
    assert np.vstack([chunk.is_unknown for chunk in chunks])[:, 0].tolist() == [False, True] * 5000


def test_using_an_encoder_does_not_change_its_pickle():
    encoder = Encoder.of(table := mixed_table())
    before = pickle.dumps(encoder)
    x = encoder.encode(table)
    assert pickle.dumps(encoder) == before
    np.testing.assert_array_equal(pickle.loads(before).encode(table), x)


def test_reading_and_encoding_a_csv_imports_nothing_heavy(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,é\n", "utf-8")
    program = """
import pathlib, sys
import ppl_shrinkage.tables.encoder
from ppl_shrinkage.tables.read.formats import Reading, open_table
with open_table(pathlib.Path(sys.argv[1]), Reading()) as table:
    table.read(table.names)
print(*sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "t.csv"], text=True)
    heavy = {"jax", "sklearn", "scipy", "openpyxl", "pyarrow.parquet"}
    assert not heavy & set(output.split())
