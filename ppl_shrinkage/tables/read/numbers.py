"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, $12, (12) or 12%."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_shrinkage.tables.read.reading import DecimalMark

_PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_GAPS = " \u00a0\u202f\u2009'’"
_CURRENCIES = "$€£¥₹"
_SPELLINGS = {
    f"^([-+(]?)[{_CURRENCIES}][{_GAPS}]?|[{_GAPS}]?[{_CURRENCIES}]$": r"\1",
    "^[−–]": "-",
    r"^\((.+)\)$": r"-\1",
    r"^([\d.,]+)-$": r"-\1",
    f"[{_GAPS}]?%$": "e-2",
    "(?i)^true$": "1",
    "(?i)^false$": "0",
}
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def unambiguous(number: str) -> str:
    """The spelling of a number that a file stores as one: 1.234 must never be read as 1234."""
    return number + "0" if _LIKE_THOUSANDS.fullmatch(number) else number


def replaced(texts: pd.Series, pattern: str, replacement: str) -> pd.Series:
    """On Arrow text, pandas 2 refuses a replacement that refers to a group."""
    result = pc.replace_substring_regex(pa.array(texts, pa.string()), pattern, replacement)
    return pd.Series(pd.arrays.ArrowExtensionArray(result), texts.index, name=texts.name)


def read_numbers(texts: pd.Series) -> dict[DecimalMark, np.ndarray]:
    """What the cells mean under each decimal mark, with NaN where they mean no number."""
    if not _matches(texts, f"{_PLAIN}|").all():
        for pattern, replacement in _SPELLINGS.items():
            texts = replaced(texts, pattern, replacement)
    return {DecimalMark.POINT: _read(texts, ".", ","), DecimalMark.COMMA: _read(texts, ",", ".")}


def _read(texts: pd.Series, mark: str, other: str) -> np.ndarray:
    gap = f"[{other}{_GAPS}]"
    # Groups of two are how India writes lakhs and crores.
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}})"
    pattern = (
        rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"
    )
    is_number = _matches(texts, pattern)
    plain = texts[is_number].str.replace(gap, "", regex=True).str.replace(mark, ".", regex=False)
    numbers = np.full(len(texts), np.nan)
    numbers[is_number] = plain.str.lstrip("+").astype("float64[pyarrow]").to_numpy(float)
    return numbers


def _matches(texts: pd.Series, pattern: str) -> np.ndarray:
    return texts.str.contains(f"^(?:{pattern})$").to_numpy(bool)
