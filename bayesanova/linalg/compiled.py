"""The two ways in which functions are compiled with Numba.

Neither kind may allocate: reference counting is off, since counting the arrays inside every tuple
that is passed costs more than a small design's arithmetic.
"""

from collections.abc import Callable
from typing import Any, cast

import numba

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    # Sums may be reordered, but infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def step[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls. It is cached as part of its callers.

    It is inlined, since passing the tuples of arrays would double the time of a small sweep.
    """
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))
