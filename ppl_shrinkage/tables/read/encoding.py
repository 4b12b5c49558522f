"""The encoding of a text file."""

import math
from contextlib import suppress
from pathlib import Path

# In order of preference.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_BLOCK_BYTES = 2**20


def find_encoding(path: Path) -> str | None:
    sample = _sample(path)
    # Most files are UTF-8, and need not wait for the detector to be imported.
    with suppress(UnicodeDecodeError):
        if _is_text(sample.decode()):
            return "utf-8"
    from charset_normalizer import from_bytes

    # Its measure of mess is made for prose. In a table, it would reject "ÉTÉ" and prefer "Â°C".
    matches = from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    texts = {match.encoding: str(match) for match in matches}
    for encoding in filter(texts.__contains__, _ENCODINGS):
        text = texts[encoding]
        # Nearly any bytes are valid UTF-16, but they then hold no line breaks.
        if ("\n" in text or "\r" in text) and _is_text(text):
            return encoding.replace("_", "-")
    return None


def _is_text(decoded: str) -> bool:
    """ASCII in UTF-16 is valid UTF-8 too, but half of it is then NUL characters."""
    return 4 * decoded.count("\0") <= len(decoded)


def checked_encoding(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown. Try utf-8 or cp1250.") from error
    return encoding


def _sample(path: Path) -> bytes:
    """Return the first block that is more than ASCII, if any is."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
        first = next(blocks, b"")
        block = next((b for b in blocks if not b.isascii()), first) if first.isascii() else first
        # It must not end inside a character.
        while not block[-2:].isascii() and len(block) < 2 * _BLOCK_BYTES and (more := file.read(4)):
            block += more
    return block
