"""Files that a careless reader would get wrong without a word."""

import datetime as dt
import io
import re
import warnings
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from ppl_shrinkage.tables.read import encoding, text
from tests.tables.files import saved, workbook

HUNDRED = ["size,note,price", *(f"{row},part {row % 7},{row}.5" for row in range(100))]


def with_lines(**changed):
    return "\n".join(changed.get(f"line{n}", line) for n, line in enumerate(HUNDRED, 1)) + "\n"


@pytest.mark.parametrize("later", ['5" pipe', 'pipe 5"', '"pipe"', '"pipe', '"a, b"'])
@pytest.mark.parametrize("distance", [1, 70])
def test_a_stray_quote_swallows_no_rows(read, later, distance):
    content = with_lines(line10='8,"big,8.5', **{f"line{10 + distance}": f"9,{later},9.5"})
    with pytest.raises(ValueError, match="line 10 "):
        read(content)


def test_a_cell_of_several_lines_is_one_cell(read):
    with warnings.catch_warnings(action="error"):
        found = read(with_lines(line10='8,"12 High St,\nBath, UK\n""rear"" door" ,8.5'))
    assert len(found) == 100
    assert found.note[10] == '12 High St,\nBath, UK\n"rear" door'


@settings(max_examples=120)
@given(
    st.lists(
        st.tuples(
            st.integers(len(HUNDRED[0]) + 1, 300), st.integers(0, 1), st.sampled_from('"""\0,\n')
        ),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_file_never_loses_rows_without_a_word(read, damages):
    content = clean = "\n".join(HUNDRED[:25]) + "\n"
    for place, removed, character in damages:
        content = content[:place] + character + content[place + removed :]
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            found = read(content, ["size", "note", "price"])
        except ValueError as error:
            assert "sample.dat" in str(error)
            assert re.search(r"(?i)line \d+|has no column 'size'", str(error))
            return
    if said:
        assert re.search(r"line \d+", str(said[0].message))
        return
    assert len(found) == 24
    rows = zip(found.astype(str).to_numpy(), read(clean).astype(str).to_numpy(), strict=True)
    assert sum((ours != theirs).any() for ours, theirs in rows) <= len(damages)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_lines(line40="1,pa\0rt,2"), "NUL character in line 40"),
        (with_lines(line40="\0" + HUNDRED[39]), "NUL character in line 40"),
        (with_lines(line40="1," + "x" * 2000), "line 40 than the limit of 1,000"),
    ],
    ids=range(3),
)
def test_a_line_that_is_no_text_is_named(read, monkeypatch, content, message):
    monkeypatch.setattr(text, "_LONGEST_LINE", 1000)
    with pytest.raises(ValueError, match=message):
        read(content)


def test_too_many_columns_are_counted(read):
    with pytest.raises(ValueError, match=r"sample\.dat has 20,001 columns"):
        read(",".join(f"c{i}" for i in range(20_001)) + "\n" + ("1," * 20_000 + "1\n") * 3)


@pytest.mark.parametrize("word", ["°C", "ÉTÉ", "ÄÖÜ", "£12 each", "plain"])
@pytest.mark.parametrize("name", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_short_odd_words_are_decoded_rightly(read, word, name):
    assert read(f"a,b\n1,{word}\n2,{word}\n".encode(name)).b.tolist() == [word, word]


@pytest.mark.parametrize("name", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_and_across_two_blocks(read, monkeypatch, name):
    monkeypatch.setattr(encoding, "_BLOCK_BYTES", 64)
    for padding in range(1, 5):
        content = "a,b\n" + "1,x\n" * 30 + f"1,{'y' * padding}é\n2,z\n"
        assert read(content.encode(name)).b.iloc[-2] == "y" * padding + "é"


def test_a_missing_word_in_another_case_is_a_label_but_never_a_number(read):
    content = "ion,size\nNa,na\nNA,1\nNull,2\nK,NULL\n"
    found = read(content)
    assert found.ion.astype(object).fillna("gap").tolist() == ["Na", "gap", "Null", "K"]
    kept = read(content, kept_words=["NA", "NULL"])
    assert kept.ion.tolist() == ["Na", "NA", "Null", "K"]
    np.testing.assert_equal(kept["size"].tolist(), [np.nan, 1, 2, np.nan])


def test_parquet_keeps_its_own_types(read):
    columns = {
        "code": ["01234", "7"],
        "zip": ["10115", "20095"],
        "level": pa.array(["1.5", "2.5"]).dictionary_encode(),
        "region": ["Na", "EU"],
        "price": pa.array([Decimal("1.234"), None]),
        "at": [dt.time(18), dt.time(6, 30)],
        "took": [dt.timedelta(days=2), None],
    }
    found = read(saved(lambda file: pq.write_table(pa.table(columns), file)))
    assert found.iloc[0].tolist() == [
        *("01234", "10115", "1.5", "Na"),
        *(1.234, dt.time(18), pd.Timedelta(days=2)),
    ]


@pytest.mark.parametrize("zone", ["Z", " GMT", " +0000", "+00:00"])
def test_utc_in_any_spelling(read, zone):
    assert read(f"a,b\n1 Dec 2020 10:00{zone},1\n").a[2] == pd.Timestamp("2020-12-01 10:00Z")


def sheet_of(*rows, merged=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    return saved(book.save)


def test_a_formula_needs_a_stored_value_if_its_column_is_read(read):
    content = sheet_of(["a", "b", "c"], [1, "=A2*2", 5], [2, "=A3*2", 6])
    with pytest.raises(ValueError, match=r"'b' .* formulas .* B3\. .* recalculate"):
        read(content)
    assert read(content, ["a", "c"]).c.tolist() == [5, 6]

    computed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(computed, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>4</v>", old.read(name)))
    assert read(computed.getvalue()).b.tolist() == [4, 4]


def with_results(results, settings):
    """A workbook whose formulas store those results, with those settings for its calculation."""
    content = sheet_of(["a", "b"], *([row, f"=A{row}*2"] for row in range(2, 2 + len(results))))
    changed, values = io.BytesIO(), iter(results)
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            part = re.sub(rb"<v ?/>|<v></v>", lambda _: b"<v>%d</v>" % next(values), old.read(name))
            new.writestr(name, re.sub(rb"<calcPr[^>]*>", b"<calcPr %s/>" % settings, part))
    return changed.getvalue()


@pytest.mark.parametrize("settings", [b'fullCalcOnLoad="1"', b'calcMode="manual" calcOnSave="0"'])
def test_the_zeros_that_xlsxwriter_stores_for_formulas_are_no_results(read, settings):
    with pytest.raises(ValueError, match=r"'b' .* formulas .* B3\. .* recalculate"):
        read(with_results([0, 0], settings))
    assert read(with_results([0, 6], settings)).b.tolist() == [0, 6]
    assert read(with_results([0, 0], b'calcId="191029"')).b.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("full name,age\nAnn Lee,3\nBo Ek,5,6\nCy Do,7\n", 3),
        ("name,age\nAnn Lee,3\nBo Ek,5\nCy Do\nDi Fu,7,8\nEd Go,2,1,1\n", 4),
        ("full name;age;town\nAnn Lee;3;Bern\nBo Ek;5\nCy Do;7;Oslo\n", 3),
        ("a;b\n1,5;2\n2,5;2\n3,5;2\n4,5;2;3\n5,5\n6,5;1;1;1\n", 5),
    ],
    ids=range(4),
)
def test_ragged_rows_do_not_change_the_delimiter(read, content, line):
    with pytest.raises(ValueError, match=rf"Line {line} of .* field"):
        read(content)


def test_spaces_still_separate_numbers_with_decimal_commas(read):
    assert read("a b\n1,5 2\n2,5 3,5\n").to_numpy().tolist() == [[1.5, 2], [2.5, 3.5]]


def test_a_cell_merged_down_a_column_is_in_each_row(read):
    rows = [["Sales"], ["size", "town"], [1, "Bern"], [2], [3], [4, None], [5, "Oslo"]]
    found = read(sheet_of(*rows, merged=["A1:B1", "B3:B5"]))
    assert found.town.astype(object).fillna("").tolist() == ["Bern"] * 3 + ["", "Oslo"]


def test_a_workbook_s_durations_and_times_are_read_as_such(read):
    took = [dt.timedelta(hours=2), dt.timedelta(hours=30)]
    found = read(sheet_of(["took", "at"], [took[0], dt.time(18)], [took[1], dt.time(1)]))
    assert found.took.tolist() == took
    assert found["at"].tolist() == [dt.time(18), dt.time(1)]


def test_a_stored_number_among_text_keeps_its_value(read):
    mixed = pd.DataFrame({"a": [1.234, "1.000,5", "2,5"], "b": 1})
    assert read(workbook(data=mixed)).a.tolist() == [1.234, 1000.5, 2.5]


def test_a_total_is_refused_even_in_a_column_that_is_not_read(read):
    with pytest.raises(ValueError, match="'Total', which looks like a summary, in line 4"):
        read(",x,y\na,1,2\nb,2,3\nTotal,3,5\n", ["x", "y"])
    assert len(read("grade,y\nAverage,2\nGood,3\nAverage,5\n")) == 3
