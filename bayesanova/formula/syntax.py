"""The parser of formulas, and its trees of arithmetic. Nothing is ever evaluated as Python."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats
from bayesanova.errors import AnovaError, LimitError
from bayesanova.formula.polynomials import polynomial, recurrence
from bayesanova.formula.unsupported import refuse_if_foreign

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
    `poly(x, k)` is the one polynomial of degree k, and there it holds the recurrence's constants.
    """

    kind: Literal["column", "number", "operator", "call"]
    head: str
    arguments: tuple["Expression", ...] = ()
    moments: tuple[float, ...] = (0.0, 1.0)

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
            if self.head == "poly":
                return polynomial(values[0], self.moments)
            return np.asarray(FUNCTIONS[self.head][0](values[0]))

    def fitted_to(self, columns: Mapping[str, Floats]) -> "Expression":
        """A copy whose `scale()` and `poly()` calls remember these columns' moments."""
        if not self.arguments:
            return self
        fitted = replace(self, arguments=tuple(a.fitted_to(columns) for a in self.arguments))
        if self.kind != "call" or self.head not in ("scale", "poly"):
            return fitted
        values = np.atleast_1d(fitted.arguments[0].evaluate(columns))
        finite = values[np.isfinite(values)]
        if self.head == "poly":
            degree, distinct = int(self.arguments[1].head), len(np.unique(finite))
            if degree >= distinct > 1:
                raise AnovaError(
                    f"'{self.arguments[0]}' has {distinct} distinct values, so the degree of its "
                    f"poly() can be {distinct - 1} at most."
                )
            # A covariate that never varies gives zeros, and is dropped with the usual note.
            constants = recurrence(finite, degree) if distinct > 1 else (0.0,)
            return replace(fitted, moments=constants)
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
        if self.kind == "call" and self.head == "scale":
            mean, sd = self.moments
            return lambda v: v * sd + mean
        if self.kind == "call":
            return None if self.head == "poly" else FUNCTIONS[self.head][1]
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


_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>(?:[^\W\d]|\.)[\w.]*)
      | `(?P<quoted>[^`]+)`
      | (?P<symbol>\|\||\*\*|%in%|[-+*/:^|~(),])
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)
_FORMULA_BINDING = {"|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, "%in%": 4, ":": 5, "^": 7}
_SIGN_BINDING = 6


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse(text: str) -> tuple[Expression | None, Expression]:
    """The trees on the left and right of `~`. A formula with no response may leave the `~` out."""
    if not isinstance(text, str):
        raise AnovaError(
            f"The formula must be a string such as 'y ~ a * b', not a {type(text).__name__}. "
            "It comes before the data."
        )
    if len(text) > limits.FORMULA_LENGTH:
        raise LimitError(
            f"The formula has {len(text):,} characters and the limit is "
            f"{limits.FORMULA_LENGTH:,}. Shorten the column names, or use * and ^ for interactions."
        )
    parser = _Parser(text)
    has_response = not parser.take("~")
    left, right = None, parser.side(has_response and ("symbol", "~") in parser.symbols)
    if has_response and parser.take("~"):
        left, right = right, parser.side()
    if parser.next.kind != "end":
        raise parser.error("an operator such as + or *")
    return left, right


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        found = [
            _Token(kind, "^" if m[kind] == "**" and kind == "symbol" else m[kind], m.start(kind))
            for m in _TOKEN.finditer(text.rstrip())
            if (kind := m.lastgroup)
        ]
        # Before any parsing, which their named arguments and quoted text would stop.
        for token, following in pairwise(found):
            if token.kind == "name" and following[:2] == ("symbol", "("):
                refuse_if_foreign(token.text)
        self.symbols = {token[:2] for token in found}
        self.tokens = [_Token("end", "", len(text)), *reversed(found)]

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def take(self, symbol: str) -> bool:
        found = self.next[:2] == ("symbol", symbol)
        if found:
            self.tokens.pop()
        return found

    def error(self, wanted: str) -> AnovaError:
        kind, text, position = self.next
        if kind == "end":
            return AnovaError(f"The formula {self.text!r} ends where it needs {wanted}.")
        hint = ""
        if text == "=":
            hint = " Write '~' after the response; functions take no named arguments."
        elif kind != "symbol":
            hint = " Put a column name with spaces or symbols in backticks: `plot id`."
        return AnovaError(
            f"The formula {self.text!r} has {text!r} at character {position + 1}, where it needs "
            f"{wanted}.{hint}"
        )

    def side(self, is_response: bool = False) -> Expression:
        """One side of the `~`. There, `a + 1 | g` would silently mean `(a + 1 | g)`."""
        tree = self.expression(_FORMULA_BINDING["|"], 0)
        if is_response and self.take("|"):
            return Expression("operator", "|", (tree, self.side()))
        if self.take("|") or self.take("||"):
            raise AnovaError("Put each random term in brackets of its own, as in y ~ a + (1 | g).")
        return tree

    def expression(self, floor: int, depth: int) -> Expression:
        """Read on while the operators bind more tightly than `floor`."""
        if depth > limits.BRACKET_DEPTH:
            raise LimitError(
                f"The formula nests more than {limits.BRACKET_DEPTH} deep, which is the limit. "
                "Remove some brackets."
            )
        tree = self.operand(depth)
        while self.next.kind == "symbol" and _FORMULA_BINDING.get(self.next.text, 0) > floor:
            operator = self.tokens.pop().text
            to_right = operator == "^"
            right = self.expression(_FORMULA_BINDING[operator] - to_right, depth + to_right)
            tree = Expression("operator", operator, (tree, right))
        return tree

    def operand(self, depth: int) -> Expression:
        kind, text, _ = self.next
        if self.take("-") or self.take("+"):
            return Expression("operator", text, (self.expression(_SIGN_BINDING, depth + 1),))
        if self.take("("):
            return self.closed(self.expression(0, depth + 1))
        if kind not in ("number", "name", "quoted"):
            raise self.error("a column name")
        self.tokens.pop()
        if kind == "number":
            return Expression("number", text)
        if kind == "name" and self.take("("):
            arguments = [self.expression(0, depth + 1)]
            while self.take(","):
                arguments.append(self.expression(0, depth + 1))
            return self.closed(Expression("call", text, tuple(arguments)))
        if (kind, text) == ("name", "."):
            raise AnovaError("'.' for all other columns is not supported. Name each of them.")
        return Expression("column", text)

    def closed(self, tree: Expression) -> Expression:
        if not self.take(")"):
            raise self.error("a closing bracket")
        return tree
