"""The encoding of a text file."""

from pathlib import Path

import chardet

# A table has too little prose to tell one code page from another, so only one is on offer.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BLOCK_BYTES = 2**16


def find_encoding(path: Path) -> str:
    """For bytes that are no text, any answer serves: reading them names the fault."""
    found = chardet.detect(_sample(path), include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def checked_encoding(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown. Try utf-8 or cp1250.") from error
    return encoding


def _sample(path: Path) -> bytes:
    """Return the first block that is more than ASCII, if any is, and the one that continues it."""
    with path.open("rb") as file:
        for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
            if not block.isascii():
                return block + file.read(_BLOCK_BYTES)
        file.seek(0)
        return file.read(_BLOCK_BYTES)
