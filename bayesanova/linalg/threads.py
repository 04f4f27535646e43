"""Keeping BLAS on one thread for small matrices.

BLAS's threads wait for one another by spinning. When the cores are busy, each small call then
costs a turn of the scheduler, and a fit of 2 ms takes 200.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be seen
from threadpoolctl import ThreadpoolController

# From this many columns on, a factorisation gains from more threads.
_WIDE = 1500

_lock = threading.Lock()
_holders: set[object] = set()
_limit = ExitStack()


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads_for(columns: int = 0) -> Iterator[None]:
    """Use one thread unless the matrices are wide. The last to leave restores the setting."""
    if columns >= _WIDE:
        yield
        return
    holder = object()
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders.add(holder)
    try:
        yield
    finally:
        with _lock:
            _holders.remove(holder)
            if not _holders:
                _limit.close()
