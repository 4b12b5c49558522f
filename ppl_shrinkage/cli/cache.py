"""Keeping compiled programs between runs. The command owns its process, so it may."""

import os
from contextlib import suppress

from platformdirs import user_cache_path

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_SETTINGS = {
    "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**28),
    # A fit compiles many small programs, and JAX keeps only those that took a second.
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


def keep_compiled_programs() -> None:
    """Call it before JAX is imported. It leaves a cache of the user's own as it is."""
    if _FOLDER in os.environ:
        return
    folder = user_cache_path("ppl-shrinkage") / "compiled"
    with suppress(OSError):
        # Whoever can write there can make this user run code.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        os.environ.update(_SETTINGS | dict(os.environ) | {_FOLDER: str(folder)})
