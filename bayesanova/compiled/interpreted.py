"""The last resort: kernels as plain Python, which needs neither Numba nor llvmlite.

Machine code gives an infinity or NaN where Python's floats and `math` raise an error, and the
samplers rely on that. So each function is copied, with NumPy's floats and functions in their place.
"""

import math
from collections.abc import Sequence
from functools import cache
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from bayesanova.compiled.reach import globals_used

_MAY_RAISE = (
    "acos acosh asin atanh cos cosh exp exp2 expm1 log log10 log1p log2 pow sin sinh sqrt tan"
)
_MATH = SimpleNamespace(**vars(math) | {name: getattr(np, name) for name in _MAY_RAISE.split()})


def interpret(function: FunctionType, arguments: Sequence[Any]) -> float:
    """What the function's machine code would return."""
    with np.errstate(all="ignore"):
        return np.float64(_copy(function)(*map(_counterpart, arguments)) or 0.0)


@cache
def _copy(function: FunctionType) -> FunctionType:
    used = {name: _counterpart(value) for name, value in globals_used(function).items()}
    cells = tuple(CellType(_counterpart(cell.cell_contents)) for cell in function.__closure__ or ())
    code, defaults = _counterpart(function.__code__), _counterpart(function.__defaults__)
    return FunctionType(code, {"float": np.float64, **used}, None, defaults, cells)


def _counterpart(value: Any) -> Any:
    if value is math:
        return _MATH
    if type(value) is float:
        return np.float64(value)
    if type(value) is tuple:
        return tuple(map(_counterpart, value))
    if isinstance(value, CodeType):
        return value.replace(co_consts=_counterpart(value.co_consts))
    # One with a stand-in for compiled code is written with NumPy already.
    if isinstance(value, FunctionType) and not hasattr(value, "compiled_as"):
        return _copy(value)
    return value
