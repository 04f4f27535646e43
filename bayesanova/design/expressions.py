"""Arithmetic on columns, held as a tree. Nothing here is ever evaluated as Python."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bayesanova.arrays import Floats

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
# Each function with its inverse.
FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "log": (np.log, np.exp),
    "log2": (np.log2, np.exp2),
    "log10": (np.log10, lambda x: 10.0**x),
    "log1p": (np.log1p, np.expm1),
    "sqrt": (np.sqrt, lambda x: np.maximum(x, 0.0) ** 2),
    "exp": (np.exp, lambda x: np.log(np.maximum(x, np.finfo(float).tiny))),
}
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "^": 4}


@dataclass(frozen=True)
class Expression:
    """A column, a number, or an operator or function `head` applied to `arguments`.

    `moments` holds the mean and SD that a `scale()` took from the data it was first applied to.
    """

    kind: Literal["column", "number", "operator", "call"]
    head: str
    arguments: tuple["Expression", ...] = ()
    moments: tuple[float, float] = (0.0, 1.0)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, each once."""
        return tuple(dict.fromkeys(node.head for node in self.walk() if node.kind == "column"))

    def walk(self) -> Iterator["Expression"]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    def evaluate(self, columns: Mapping[str, Floats]) -> Floats:
        """Its value on each row: NaN or infinite where the arithmetic has no answer."""
        if self.kind == "column":
            return columns[self.head]
        if self.kind == "number":
            return np.asarray(float(self.head))
        values = [argument.evaluate(columns) for argument in self.arguments]
        with np.errstate(all="ignore"):
            if self.kind == "operator":
                return np.asarray(OPERATORS[self.head](*[0.0, *values][-2:]))
            if self.head == "scale":
                return (values[0] - self.moments[0]) / self.moments[1]
            return np.asarray(FUNCTIONS[self.head][0](values[0]))

    def fitted_to(self, columns: Mapping[str, Floats]) -> "Expression":
        """A copy whose `scale()` calls remember these columns' mean and SD."""
        if not self.arguments:
            return self
        fitted = replace(self, arguments=tuple(a.fitted_to(columns) for a in self.arguments))
        if self.kind != "call" or self.head != "scale":
            return fitted
        values = np.atleast_1d(fitted.arguments[0].evaluate(columns))
        finite = values[np.isfinite(values)]
        if len(finite) < 2:
            return fitted
        return replace(fitted, moments=(float(finite.mean()), float(finite.std(ddof=1)) or 1.0))

    def inverse(self) -> Callable[[Any], Any] | None:
        """The increasing function that takes its values back to its one column, if there is one."""
        if self.kind == "column":
            return lambda values: values
        varying = [argument for argument in self.arguments if argument.columns]
        inner = varying[0].inverse() if len(varying) == 1 else None
        outer = self._undo_head() if inner else None
        if inner is None or outer is None:
            return None
        return lambda values: inner(outer(values))

    def _undo_head(self) -> Callable[[Any], Any] | None:
        if self.kind == "call":
            mean, sd = self.moments
            return (lambda v: v * sd + mean) if self.head == "scale" else FUNCTIONS[self.head][1]
        if len(self.arguments) == 1:
            return None
        left, right = self.arguments
        if right.columns and self.head not in "+*":
            return None
        number = float((left if right.columns else right).evaluate({}))
        if self.head in "+-":
            return lambda v: v - number if self.head == "+" else v + number
        if number <= 0:
            return None
        if self.head == "^":
            return lambda v: np.maximum(v, 0.0) ** (1 / number)
        return lambda v: v / number if self.head == "*" else v * number

    def __str__(self) -> str:
        if not self.arguments:
            return self.head
        if self.kind == "call":
            return f"{self.head}({', '.join(map(str, self.arguments))})"
        if len(self.arguments) == 1:
            return self.head + self.arguments[0]._bracketed_below(3)
        binding, to_right = _BINDING.get(self.head, 0), self.head == "^"
        left = self.arguments[0]._bracketed_below(binding + to_right)
        right = self.arguments[1]._bracketed_below(binding + (not to_right))
        return f"{left} {self.head} {right}" if binding < 2 else f"{left}{self.head}{right}"

    def _bracketed_below(self, binding: int) -> str:
        own = 3 if len(self.arguments) == 1 else _BINDING.get(self.head, 0)
        return f"({self})" if self.kind == "operator" and own < binding else str(self)
