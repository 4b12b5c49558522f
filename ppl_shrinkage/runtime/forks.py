"""JAX's threads do not survive a fork, so a forked child would wait for them for ever."""

import os
from functools import cache


def check_is_not_forked() -> None:
    """Call it before a computation. It refuses the fork of a process that has called it."""
    if _first_caller() != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had used JAX, which would hang here. Use "
            'joblib\'s backend "loky" in place of "multiprocessing", or the start method "spawn".'
        )


@cache
def _first_caller() -> int:
    return os.getpid()
