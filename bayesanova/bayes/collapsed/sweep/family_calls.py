"""A family's functions, compiled apart from the sweep and called by address."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.extending import intrinsic, overload

from bayesanova.families import Family, log_gamma


@overload(log_gamma)  # type: ignore[untyped-decorator]
def _compiled_log_gamma(x: Any) -> Callable[[Any], Any]:
    def scalar(x: Any) -> Any:
        return math.lgamma(x)

    return scalar


@cache
def compiled_family(family: Family) -> tuple[Any, Any]:
    """The family's kernel and constant as C functions, so that one sweep serves all families."""
    return tuple(
        numba.cfunc(numba.float64(*[numba.float64] * count), cache=True, error_model="numpy")(part)
        for part, count in ((family.kernel, 5), (family.constant, 4))
    )


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function of floats at an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(numba.float64)
        function = numba.core.cgutils.ir.FunctionType(kind, [kind] * len(arguments))
        pointer = builder.inttoptr(values[0], function.as_pointer())
        return builder.call(pointer, numba.core.cgutils.unpack_tuple(builder, values[1]))

    return numba.float64(address, arguments), generate
