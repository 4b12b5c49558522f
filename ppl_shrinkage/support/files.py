"""Writing files so that a failure or an interrupt never damages what was there."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]
_PARTIAL = ".ppl-shrinkage-{}.partial"


def check_writable(path: PathLike) -> None:
    """Raise now what writing `path` would raise later."""
    if _descriptor(path) is not None:
        return
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    # Replacing a file needs no permission on it, and an administrator has every permission.
    if target.is_file() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(
            f"Cannot write {path}: it is read-only. Name another file, or make it writable."
        )
    if not os.access(target if is_stream(target) else target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another.")


@contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is complete and on disk."""
    if is_stream(path):
        descriptor = _descriptor(path)
        with (
            Path(path).open("wb")
            if descriptor is None
            else os.fdopen(os.dup(descriptor), "wb") as file
        ):
            yield file
        return
    check_writable(path)
    target = Path(path).resolve()
    for abandoned in target.parent.glob(_PARTIAL.format("*")):
        with suppress(OSError), _claimed(abandoned) as is_claimed:
            if is_claimed:
                abandoned.unlink()
    partial = target.with_name(_PARTIAL.format(uuid.uuid4().hex))
    with _claimed(partial):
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


def is_stream(path: PathLike) -> bool:
    """Pipes and devices such as /dev/null must be written to, never replaced."""
    return _descriptor(path) is not None or Path(path).is_char_device() or Path(path).is_fifo()


@contextmanager
def _claimed(partial: Path) -> Iterator[bool]:
    """Try to lock a partial file, and tell whether that worked.

    Its writer holds the lock until it ends or is killed. Some file systems have no locks.
    """
    from filelock import FileLock

    lock = FileLock(partial.with_suffix(".lock"))
    with suppress(OSError, NotImplementedError):
        lock.acquire(timeout=0)
    try:
        yield lock.is_locked
    finally:
        lock.release()
        if not partial.exists():
            partial.with_suffix(".lock").unlink(missing_ok=True)


def _descriptor(path: PathLike) -> int | None:
    """That of a path such as /dev/stdout. Opening it anew would erase a log that it leads to."""
    name = os.path.normpath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)
