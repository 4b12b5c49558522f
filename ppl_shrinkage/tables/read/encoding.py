"""The encoding of a text file."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

# In order of preference.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_BLOCK_BYTES = 2**20


def find_encoding(path: Path) -> str | None:
    # Its measure of mess is made for prose. In a table, it would reject "ÉTÉ" and prefer "Â°C".
    matches = from_bytes(
        _sample(path), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    found = {match.encoding: str(match) for match in matches}
    # Nearly any bytes are valid UTF-16, and ASCII in UTF-16 is valid UTF-8.
    for encoding in filter(found.__contains__, _ENCODINGS):
        text = found[encoding]
        has_lines = "\n" in text or "\r" in text or encoding == "utf_8"
        if has_lines and 4 * text.count("\0") <= len(text):
            return encoding.replace("_", "-")
    return None


def checked_encoding(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown. Try utf-8 or cp1250.") from error
    return encoding


def _sample(path: Path) -> bytes:
    """The first block that is more than ASCII, if any is."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
        first = next(blocks, b"")
        block = next((b for b in blocks if not b.isascii()), first) if first.isascii() else first
        # It must not end inside a character.
        while not block[-2:].isascii() and len(block) < 2 * _BLOCK_BYTES and (more := file.read(4)):
            block += more
    return block
