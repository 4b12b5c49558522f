import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ppl_shrinkage.tables.parsing import Kind, Parser
from ppl_shrinkage.tables.read import table as table_module
from ppl_shrinkage.tables.read.formats import open_table
from ppl_shrinkage.tables.reading import DateOrder, DecimalMark, Reading
from tests.tables.files import saved, workbook

CLEAN = "size,town,day\n1234.5,Köln,2024-12-31\n-3,Bern,2024-02-01\n,Bern,\n"
EXPECTED = pd.DataFrame(
    {
        "size": [1234.5, -3, np.nan],
        "town": pd.Categorical(["Köln", "Bern", "Bern"]),
        "day": pd.to_datetime(["2024-12-31", "2024-02-01", None]).as_unit("us"),
    }
)
SEMICOLONS = CLEAN.replace(",", ";")


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": "size  town day\n 1234.5 Köln\t2024-12-31\n-3 Bern 2024-02-01\nNA Bern ?\n",
    "decimal commas": SEMICOLONS.replace("1234.5", "1.234,5"),
    "thin spaces": SEMICOLONS.replace("1234.5", "1\u202f234,5"),
    "thousands and currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-3,", "($3),"),
    "padding": CLEAN.replace(",", " , "),
    "other case": CLEAN.replace("size,town", "SIZE, Town "),
    "CRLF and blank rows": CLEAN.replace("\n", "\r\n\r\n,,\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Sales, by town\nExported 2025\n\n" + SEMICOLONS,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "missing words": CLEAN.replace("\n,Bern,", "\nN/A,Bern,NA"),
    "day first": CLEAN.replace("2024-12-31", "31/12/2024").replace("2024-02-01", "1/2/2024"),
    "month first": CLEAN.replace("2024-12-31", "12/31/24").replace("2024-02-01", "2/1/24"),
    "month names": CLEAN.replace("2024-12-31", "31 Dec 2024").replace(
        "2024-02-01", '"Feb 1, 2024"'
    ),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "Excel": workbook(notes=pd.DataFrame({"about": ["sales"]}), data=EXPECTED),
    "Parquet": saved(EXPECTED.set_axis([5, 3, 9]).to_parquet),
}


@pytest.mark.parametrize("form", FORMS)
def test_common_forms_read_the_same(read, form):
    found = read(FORMS[form], list(EXPECTED)).set_axis(list(EXPECTED), axis=1)
    assert found.astype(str).to_dict("list") == EXPECTED.astype(str).to_dict("list")


@pytest.mark.parametrize(
    ("content", "message", "flags", "first_column"),
    [
        (
            "a;b\n1,234;1\n5;2\n",
            "two ways, in line 2.*--decimal",
            {"decimal": DecimalMark.COMMA},
            [1.234, 5],
        ),
        ("a;b\n1.234;1\n5;2\n", "--decimal", {"decimal": DecimalMark.COMMA}, [1234, 5]),
        (
            "a,b\n1,2\n\n3,4\noops,5\n",
            "'oops'.* line 5.*--na",
            {"missing_words": ["Oops"]},
            [1, 3, np.nan],
        ),
        ("1 2\n3 4\n", "--header-line 0", {"header_line": 0}, [1, 3]),
        ("1,2\n3,4\n", "--header-line 1", {"header_line": 1}, [3]),
        (
            "a,b\n1/2/2024,1\n",
            "--date-order",
            {"date_order": DateOrder.MONTH_FIRST},
            [pd.Timestamp("2024-01-02")],
        ),
        (workbook(a=EXPECTED, b=EXPECTED[:1]), "--sheet", {"sheet": "b"}, [1234.5]),
        ("a,b\n1,ť\n".encode("cp1250"), "--encoding", {"encoding": "cp1250"}, [1]),
    ],
    ids=range(8),
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(
    read, content, message, flags, first_column
):
    with pytest.raises(ValueError, match=message):
        read(content)
    np.testing.assert_equal(read(content, **flags).iloc[:, 0].tolist(), first_column)


def test_an_ambiguous_column_follows_the_others(read):
    assert read("a;b\n1.234;0,5\n").iloc[0].tolist() == [1234, 0.5]
    assert read("a;b\n1.234;0.5\n").iloc[0].tolist() == [1.234, 0.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1.5;1\n2.5;1\n3,5;1\n", "'3,5', which is no number like the others, in line 4"),
        ("a,b\n1,2\n3,inf\n", "infinite value in line 3"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Line 4 .* has 3 field"),
        ("a,b\n1,2\n3,4\n5\n", "Line 4 .* has 1 field"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 .* none closes"),
        ("a,b\n31/12/2024,1\n30/12/2024,1\n12/31/2024,1\n", "no date like the others, in line 4"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\n", "at least one row"),
        ("", "at least one row"),
        (b"PK\x03\x04\x00\xff", "as an Excel workbook"),
        (b"PAR1 and no more", "as Parquet"),
        (b"\x1f\x8b\x08\x00\x01\x02\x03\x04", "Unpack it"),
        (",".join(f"c{i}" for i in range(20_001)) + "\n", "limits are 20,000 columns"),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_for_sure_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_later_chunk_cannot_change_the_decimal_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "_CELLS_AT_A_TIME", 1)
    (tmp_path / "t").write_text("a;b\n" + "0,5;1\n" * 64 + "1.234;1\n")
    with open_table(tmp_path / "t", Reading()) as table:
        parser = Parser(table.origin, Reading())
        chunks = [parser.parse(parser.cells(c), {"a": Kind.NUMBER}) for c in table.chunks(["a"])]
    assert [chunk["a"][1].iloc[0] for chunk in chunks] == [0.5, 1234]


@pytest.mark.filterwarnings("ignore:A quotation mark opens")
@given(
    st.lists(
        st.tuples(st.floats(-1e12, 1e12), st.text('xyé ,;|"\n', max_size=6)), min_size=2, max_size=8
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", " "), (".", "'")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "A title\n\n"]),
)
def test_any_table_survives_any_way_of_saving_it(read, rows, delimiter, marks, encoding, title):
    spelling = str.maketrans({".": marks[0], ",": marks[1]})
    writer = csv.writer(text := io.StringIO(title), delimiter=delimiter)
    text.seek(len(title))
    writer.writerow(["the amount", "label"])
    writer.writerows([f"{n:,.2f}".translate(spelling), f"<{label}>"] for n, label in rows)
    found = read(text.getvalue().encode(encoding))
    assert found["the amount"].tolist() == [round(number, 2) for number, _ in rows]
    assert found["label"].tolist() == [f"<{label}>" for _, label in rows]


REFUSALS = (
    "at least one row|no column names|several columns named|NUL character in line|Name its encoding"
    "|as an Excel workbook|as Parquet|encrypted workbook"
    r"|quotation mark.* line \d|line \d.*quotation mark|Line \d+ of .* has \d+ field"
    r"|(two ways,|like the others,|the unit '.+',|infinite value) in line \d"
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=200)
@given(
    st.binary(max_size=30)
    | st.text('a1,;. \t"\n\r-/:%e', max_size=40).map(str.encode)
    | st.text("a12,,\n\n.-", max_size=30).map(lambda text: f"x,y\n{text}".encode())
)
@example(b"a,b\n1/1/0001,1e999\n")
def test_any_bytes_give_a_table_or_a_message_that_names_the_file(read, content):
    try:
        table = read(content)
    except ValueError as error:
        assert type(error) is ValueError
        assert "sample.dat" in str(error)
        assert re.search(REFUSALS, str(error))
        return
    assert table.size > 0
    if content.isascii() and not re.search(b'["\0-\x08\x0b\x0c\x0e-\x1f]', content):
        # Every line from the first row on is a row, and every word and digit there is from it.
        lines = dict(enumerate(content.decode().splitlines(), 1))
        filled = {n for n, line in lines.items() if n >= table.index[0] and re.search(r"\w", line)}
        assert filled <= set(table.index) <= set(lines)
        for _, column in table.items():
            for line, value in column.dropna().items():
                if isinstance(value, str):
                    assert value in lines[line]
                else:
                    assert re.search(r"\d", lines[line])


@pytest.mark.parametrize("flags", [{}, {"decimal": DecimalMark.COMMA}])
def test_a_stored_number_keeps_its_value_beside_text_with_decimal_commas(read, flags):
    table = pd.DataFrame({"text": ["1,5", "2,5"], "stored": [1.234, 7.0]})
    for content in (workbook(data=table), saved(table.to_parquet)):
        assert read(content, **flags).to_numpy().tolist() == [[1.5, 1.234], [2.5, 7]]


def test_a_missing_word_that_is_a_number_matches_with_idle_zeros(read):
    found = read("a,b\n1.0,-999\n-999.0,2\n", missing_words=["-999"])
    np.testing.assert_equal(found.to_numpy(), [[1, np.nan], [np.nan, 2]])


def test_short_years_and_periods_are_the_same_dates(read):
    found = read("a,b\n14/02/72,14-Feb-72\n14/02/24,14-Feb-24\n")
    assert found.a.dt.year.tolist() == found.b.dt.year.tolist() == [1972, 2024]
    months = pd.DataFrame({"month": pd.period_range("1972-02", periods=1, freq="M")})
    assert read(saved(months.to_parquet)).month.tolist() == [pd.Timestamp("1972-02-01")]


def test_a_single_column_keeps_its_missing_values(read):
    np.testing.assert_equal(read('a\n1\n""\n\n3\n').a.tolist(), [1, np.nan, 3])
