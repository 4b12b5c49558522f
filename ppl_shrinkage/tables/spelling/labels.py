"""Which words mean a missing value, and which spellings are one label."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

#: In another letter case, such as "Na", these are labels.
MISSING_WORDS = (
    *("NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "<NA>", "?"),
    *("NaN", "nan", "NaT", "NULL", "null", r"\N"),
)
#: Among numbers and dates, these are missing in any letter case.
NO_VALUE = ("", *map(str.lower, MISSING_WORDS), "none", "-", "--", "–", "—", ".")
_IDLE_ZEROS = re.compile(r"(?<=\d)\.0+$")


def label_key(label: str) -> str:
    """Labels with one key are twins: they differ by case, spacing, Unicode form or a last .0."""
    return _IDLE_ZEROS.sub("", " ".join(unicodedata.normalize("NFC", label).casefold().split()))


def warn_of_twins(labels: Sequence[str], name: object, outcome: str) -> None:
    first: dict[str, str] = {}
    for label in labels:
        if (twin := first.setdefault(key := label_key(label), label)) != label and key:
            spell = ascii if unicodedata.normalize("NFC", label) != label else repr
            message = f"Column {name!r} has labels that look like twins, such as {spell(twin)} and"
            return warnings.warn(f"{message} {spell(label)}. {outcome}", stacklevel=2)
    return None


def positions_among(known: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """Each label's position among those of the fit, where "" is a missing value; -1 if new."""
    exact = dict(zip(known, range(len(known)), strict=True))
    positions = np.array([exact.get(label, -1) for label in labels], int)
    if (positions < 0).any():
        keys = {key: at for at in reversed(range(len(known))) for key in _keys(known[at])}
        for index in np.flatnonzero(positions < 0).tolist():
            label = "" if labels[index] in MISSING_WORDS else labels[index]
            # Version 1 took "Na" for a missing value.
            gap = [""] if label.lower() in map(str.lower, MISSING_WORDS) else []
            positions[index] = next((keys[k] for k in [*_keys(label), *gap] if k in keys), -1)
    return positions


def _keys(label: str) -> list[object]:
    """A code may come back as a number: without its leading zeros, or in single precision."""
    key = label_key(label)
    if re.fullmatch(r"[-+]?\d{1,30}", key):
        return [key, int(key)]
    # Releases of pandas spell a duration differently.
    if re.fullmatch(r"(\d{1,4} days?,? )?\d\d?:[0-5]\d:[0-5]\d", key):
        return [key, pd.Timedelta(key)]
    is_fraction = re.fullmatch(r"[-+]?\d{0,6}\.\d+(e-\d+)?", key)
    return [key, float(np.float32(key))] if is_fraction else [key]
