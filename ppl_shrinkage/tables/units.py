"""Quantities that are written with their unit, such as 43 kg or EUR 43.

They are refused, never read: a later table could have another unit.
"""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

# With fewer, such as "36 months" and "60 months", categories lose nothing.
_FEWEST_AMOUNTS = 11
# As in g, kg and t. Seats such as 12F and addresses have more endings.
_MOST_UNITS, _THEIR_SHARE = 3, 0.9
_CURRENCIES = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY"
    "|KES|KRW|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD"
    "|VND|ZAR|S?Fr|Ft|Kč|kr|Rp|Rs|zł"
)
_GAP = r"\p{Zs}*"
_AMOUNT = r"[-+−]?(?:\d(?:[\d.,'’\p{Zs}]*\d)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_SIGN = r"\pL\p{Sc}°℃℉‰'\"′″/"
_UNIT = rf"(?:(?:sq|cu|fl|deg|square|cubic|per)\.? )?[{_SIGN}][{_SIGN}%·^.]*[23²³]?(?:/\pL+)?"
_QUANTITY = (
    rf"^[-+−]?(?P<before>(?i:{_CURRENCIES})\.?|\pL{{0,2}}\p{{Sc}})?{_GAP}(?P<amount>{_AMOUNT})"
    # A second part, as in 1h 30m.
    rf"(?:{_GAP}(?P<after>{_UNIT})(?:{_GAP}{_AMOUNT}{_GAP}{_UNIT})?)?$"
)
_ORDINALS = ("st", "nd", "rd", "th")


def unit_of(text: str) -> str:
    """Return the unit of a quantity, or "" for anything else."""
    return next((unit for _, unit in _quantities(pa.array([text]))), "")


def are_quantities(texts: pa.Array) -> bool:
    """Tell whether half of the cells are amounts, of which many have the same few units."""
    quantities = _quantities(texts)
    units = Counter(unit for _, unit in quantities if unit)
    commonest = sum(count for _, count in units.most_common(_MOST_UNITS))
    return (
        2 * len(quantities) >= len(texts)
        and commonest >= _THEIR_SHARE * units.total() > 0
        and len({amount for amount, _ in quantities}) >= _FEWEST_AMOUNTS
    )


def _quantities(texts: pa.Array) -> list[tuple[str, str]]:
    """Return the amount and the unit, which may be "", of each cell that has an amount."""
    return [
        (parts["amount"], parts["after"] or parts["before"])
        for parts in pc.extract_regex(texts, _QUANTITY).drop_null().to_pylist()
        if parts["after"].lower() not in _ORDINALS
    ]
