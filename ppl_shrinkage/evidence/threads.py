"""How many threads NumPy's and SciPy's linear algebra may use."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

_SIDE_WORTH_THREADS = 2000


def threads_for(side: int) -> AbstractContextManager[object]:
    """Keep to one thread, unless the square matrices have a large `side`.

    NumPy and SciPy each bring their own threads, which spin while they wait. Between small products
    they get in each other's way, and on a busy machine a fit can take ten times as long.
    """
    return nullcontext() if side >= _SIDE_WORTH_THREADS else one_thread()


def one_thread() -> AbstractContextManager[object]:
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  The controller sees only the libraries that are loaded.

    return ThreadpoolController()
