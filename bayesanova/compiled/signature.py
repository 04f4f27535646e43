"""The types that a kernel can take, and their layout as a row of 8-byte words.

| Annotation                   | Words                                                       |
|------------------------------|-------------------------------------------------------------|
| `int`, `bool`, `float`       | the value                                                   |
| `Vector`, `Matrix`, ...      | the address of a C-contiguous array, and then its shape     |
| `Generator`                  | the address of NumPy's `bitgen_t`                           |
| `Callable[[...], ...]`       | the address of another kernel with those parameters         |
| a `NamedTuple` of these      | the address of a row with its fields' words                 |
"""

import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Bools, Floats, Ints

_pointer_at, _OBJECT_HEADER = ctypes.c_void_p.from_address, object.__basicsize__


@dataclass(slots=True)
class Held:
    """What must outlive the words that point to it.

    Machine code heeds no flag, so it gets a copy of each `read_only` array, listed after that.
    """

    rows: list[bytes] = field(default_factory=list)
    read_only: list[tuple[Any, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Scalar:
    """`codes`, here and in the other kinds, has the `struct` code of each word."""

    name: str

    @property
    def codes(self) -> str:
        return "d" if self.name == "float" else "q"

    def write(self, value: Any, words: list[Any], held: Held) -> None:
        words.append(value)


@dataclass(frozen=True)
class Array:
    dtype: np.dtype[Any]
    ndim: int

    @property
    def codes(self) -> str:
        return "Q" + "q" * self.ndim

    def write(self, value: Any, words: list[Any], held: Held) -> None:
        is_alike = isinstance(value, np.ndarray) and value.dtype == self.dtype
        if not (is_alike and value.ndim == self.ndim and (flags := value.flags).c_contiguous):
            raise TypeError(
                f"A kernel needs a C-contiguous {self.ndim}-D array of {self.dtype}, not {value!r}."
            )
        if not flags.writeable:
            held.read_only.append((value, value := value.copy()))
        # As NumPy's PyArray_DATA does. `value.ctypes.data` would slow a small fit by a tenth.
        words.append(_pointer_at(id(value) + _OBJECT_HEADER).value)
        words += value.shape


@dataclass(frozen=True)
class Random:
    codes = "Q"

    def write(self, value: Generator, words: list[Any], held: Held) -> None:
        words.append(value.bit_generator.ctypes.bit_generator.value)


@dataclass(frozen=True)
class Record:
    names: tuple[str, ...]
    kinds: tuple["Kind", ...]
    codes = "Q"

    @cached_property
    def layout(self) -> str:
        return "".join(kind.codes for kind in self.kinds)

    def pack(self, fields: Iterable[Any], held: Held) -> bytes:
        """The words of the fields."""
        words: list[Any] = []
        for kind, value in zip(self.kinds, fields, strict=True):
            kind.write(value, words, held)
        return struct.pack(self.layout, *words)

    def write(self, value: Any, words: list[Any], held: Held) -> None:
        if row := getattr(value, "_row", None):
            held.read_only += value._held.read_only
        else:
            held.rows.append(row := self.pack(value, held))
        words.append(ctypes.c_void_p.from_buffer(ctypes.c_char_p(row)).value)

    def places(self) -> Iterator[tuple["Kind", int]]:
        """Each field's kind and first word."""
        start = 0
        for kind in self.kinds:
            yield kind, start
            start += len(kind.codes)


@dataclass(frozen=True)
class Function:
    parameters: tuple["Kind", ...]
    codes = "Q"

    def write(self, value: Any, words: list[Any], held: Held) -> None:
        if value.parameters.kinds != self.parameters:
            raise TypeError(f"{value} does not take the parameters that its caller passes.")
        words.append(value.address)


type Kind = Scalar | Array | Random | Record | Function

Vector = Annotated[Floats, Array(np.dtype(np.float64), 1)]
Matrix = Annotated[Floats, Array(np.dtype(np.float64), 2)]
Cube = Annotated[Floats, Array(np.dtype(np.float64), 3)]
Indices = Annotated[Ints, Array(np.dtype(np.intp), 1)]
IndexMatrix = Annotated[Ints, Array(np.dtype(np.intp), 2)]
# Unsigned codes halve the memory that a pass reads, and spare the test for a negative index.
Codes = Annotated[Ints, Array(np.dtype(np.uint32), 1)]
CodeMatrix = Annotated[Ints, Array(np.dtype(np.uint32), 2)]
Flags = Annotated[Bools, Array(np.dtype(np.bool_), 1)]


def packed[R: tuple[Any, ...]](record: R) -> R:
    """The same named tuple with its words laid out already, for a kernel that is called often."""
    copy = _with_attributes(type(record))(*record)
    copy._held = Held()
    copy._row = record_of(type(record)).pack(record, copy._held)
    return cast(R, copy)


@cache
def _with_attributes(named_tuple: type) -> Any:
    return type(named_tuple.__name__, (named_tuple,), {})


@cache
def record_of(annotated: Any) -> Record:
    """The parameters of a function, or the fields of a named tuple."""
    hints = get_type_hints(annotated, include_extras=True)
    hints.pop("return", None)
    return Record(tuple(hints), tuple(map(_kind_of, hints.values())))


def _kind_of(hint: Any) -> Kind:
    if hint in (int, bool, float):
        return Scalar(hint.__name__)
    if hint is Generator:
        return Random()
    if get_origin(hint) is Annotated:
        array: Array = get_args(hint)[1]
        return array
    if get_origin(hint) is Callable:
        return Function(tuple(map(_kind_of, get_args(hint)[0])))
    if hasattr(hint, "_fields"):
        return record_of(hint)
    raise TypeError(f"A kernel cannot take {hint}. See {__name__} for the types that it can.")
