"""Times of day and durations as people write them: 18:00, 6:00 PM, 36:10:05 or 2 days 04:00:00."""

import numpy as np
import pandas as pd

DAY = 86_400.0
_FORM = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? ?\+?)?"
    r"(?:(?P<minus>-)?(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)?)?$"
)
DOTTED_TIME = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"


def read_seconds(texts: pd.Series) -> np.ndarray:
    """NaN where a cell is neither."""
    parts = texts.str.replace(DOTTED_TIME, r"\1:\2:\3", regex=True).str.extract(_FORM)
    numbers = parts[["days", "hours", "minutes", "seconds"]].to_numpy(float)
    days, hours, minutes, seconds = np.nan_to_num(numbers).T
    is_afternoon = parts.half.astype(str).str.lower() == "pm"
    hours = np.where(parts.half.isna(), hours, hours % 12 + 12 * is_afternoon)
    clock = np.where(parts.minus.isna(), 1, -1) * (3600 * hours + 60 * minutes + seconds)
    return np.where(np.isnan(numbers).all(axis=1), np.nan, DAY * days + clock)
