"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, $12, (12) or 12%."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppl_shrinkage.tables.reading import DecimalMark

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


def plain_numbers(texts: pa.Array) -> np.ndarray | None:
    """The numbers, if every cell is null or written as a program would, such as -1234.5."""
    try:
        numbers = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return numbers if np.isnan(numbers).sum() == texts.null_count else None


def read_numbers(texts: pa.Array, plain: np.ndarray | None) -> dict[DecimalMark, np.ndarray]:
    """What the cells mean under each decimal mark, with NaN where they mean no number."""
    if plain is not None:
        point = pc.find_substring(texts, ".").to_numpy(zero_copy_only=False)
        decimals = pc.binary_length(texts).to_numpy(zero_copy_only=False) - point - 1
        is_like_thousands = (decimals == 3) & (abs(plain) >= 1) & (abs(plain) < 1000)
        thousands = np.round(1000 * np.where(is_like_thousands, plain, np.nan))
        with_comma = np.where(point < 0, plain, thousands)
        return {DecimalMark.POINT: plain, DecimalMark.COMMA: with_comma}
    for pattern, replacement in _SPELLINGS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return {DecimalMark.POINT: _read(texts, ".", ","), DecimalMark.COMMA: _read(texts, ",", ".")}


def _read(texts: pa.Array, mark: str, other: str) -> np.ndarray:
    gap = f"[{other}{_GAPS}]"
    # Groups of two are how India writes lakhs and crores.
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}})"
    number = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    texts = pc.if_else(matches(texts, rf"^[-+]?(?:{number}|(?i:inf|infinity))$"), texts, None)
    texts = pc.replace_substring(pc.replace_substring_regex(texts, rf"^\+|{gap}", ""), mark, ".")
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)
