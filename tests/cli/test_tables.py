import pytest

from ppl_shrinkage.cli.tables import read_table

CLEAN = "a,b\n1.5,2\n-3,4e2\n"


def read(tmp_path, content):
    path = tmp_path / "table"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path)
    return table.numbers(table.names)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", ",\n") + ",,\n",
        '"a","b"\n"1.5","2"\n-3,400',
    ],
)
def test_common_forms_read_the_same(tmp_path, content):
    assert read(tmp_path, content).to_dict("list") == {"a": [1.5, -3], "b": [2, 400]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3,oops\n", "'b' .* 'oops', which is no number, in line 4"),
        ("a,b\n1,\n", "missing value .* line 2"),
        ("a,b\n1,2\n,\n3,4\n", "missing value .* line 3"),
        ("a;b\n1,5;2\n", "'1,5', which is no number"),
        ("a,b\n1,2,3\n", "Line 2 .* has 3 field"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        (",a\n0,2\n", "Column 1 .* has no name"),
        ("a,b\n", "at least one row"),
        ("", "at least one row"),
        (b"PK\x03\x04\x00\xff", "not UTF-8 text"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)
