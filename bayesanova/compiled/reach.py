"""What a function uses, directly or through others."""

from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any


def reached(function: FunctionType) -> Iterator[tuple[str, str, Any]]:
    """The function, and every global or enclosed value that it uses, directly or through others.

    Each comes after the name of the function that uses it, and its own name there. A function with
    the attribute `compiled_as` is compiled as that one instead, so its own body is passed over.
    """
    yield "", "", function
    seen, waiting = {function}, [function]
    while waiting:
        user = waiting.pop()
        used = globals_used(user)
        cells = (cell.cell_contents for cell in user.__closure__ or ())
        used.update(zip(user.__code__.co_freevars, cells, strict=True))
        used.update((f"default {k}", value) for k, value in enumerate(user.__defaults__ or ()))
        for name, value in used.items():
            yield user.__qualname__, name, value
            if isinstance(value, FunctionType) and value not in seen:
                seen.add(value)
                waiting.append(getattr(value, "compiled_as", value))


def globals_used(function: FunctionType) -> dict[str, Any]:
    known = function.__globals__
    return {name: known[name] for name in _names(function.__code__) if name in known}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
