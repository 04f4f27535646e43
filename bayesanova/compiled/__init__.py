"""Python functions that run as machine code, without Numba in the process that calls them.

A function marked as a kernel is compiled once, for the types in its annotations, together with
every plain function that it calls. A kernel that it calls is compiled apart, so marking a large or
shared step as a kernel keeps the pieces small. Compiling happens when the package is built or,
failing that, in child processes on first use. `signature` says how arguments are passed, `kernels`
finds and loads the code, and runs the `compiler` for any that is missing. If that fails, the
kernels are `interpreted`.

Compiled code may not allocate. A module that holds some may import no library but NumPy, since
nothing else is installed while the package is built.
"""

from bayesanova.compiled.kernels import kernel, load_kernels
from bayesanova.compiled.signature import (
    CodeMatrix,
    Codes,
    Cube,
    Flags,
    IndexMatrix,
    Indices,
    Matrix,
    Vector,
    packed,
)

__all__ = [
    "CodeMatrix",
    "Codes",
    "Cube",
    "Flags",
    "IndexMatrix",
    "Indices",
    "Matrix",
    "Vector",
    "kernel",
    "load_kernels",
    "packed",
]
