"""Writing files so that a failure or an interrupt never damages what was there."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise now what writing `path` would raise later."""
    if _descriptor(path) is not None:
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if not os.access(target if _is_device(target) else target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another.")


@contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is complete and on disk."""
    if (descriptor := _descriptor(path)) is not None or _is_device(Path(path)):
        with (
            Path(path).open("wb")
            if descriptor is None
            else os.fdopen(os.dup(descriptor), "wb") as file
        ):
            yield file
        return
    check_writable(path)
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_device(path: Path) -> bool:
    """Pipes and devices such as /dev/null must be written to, never replaced."""
    return path.is_char_device() or path.is_fifo()


def _descriptor(path: PathLike) -> int | None:
    """That of a path such as /dev/stdout. Opening it anew would erase a log that it leads to."""
    name = os.path.normpath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)
