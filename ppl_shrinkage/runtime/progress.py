"""Keeping a long, compiled computation responsive."""

from typing import Any

# How long Ctrl-C and the progress bar may have to wait.
_SECONDS_PER_CHUNK = 0.25


def progress_bar(total: int | None, label: str, unit: str, progress: bool | None) -> Any:
    """A bar on standard error. `progress=None` shows it only on a terminal."""
    from tqdm.auto import tqdm

    hidden = None if progress is None else not progress
    return tqdm(total=total, desc=label, unit=unit, disable=hidden, leave=False)


def next_chunk(steps: int, seconds: float) -> int:
    """How many steps to take before looking up again, given how long the last ones took."""
    return max(1, int(steps * _SECONDS_PER_CHUNK / seconds))
