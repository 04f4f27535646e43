"""Formula text to a tree, with R's precedence."""

import re
from typing import NamedTuple

from bayesanova import limits
from bayesanova.design.expressions import Expression
from bayesanova.errors import AnovaError, LimitError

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
_BINDING = {"|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, "%in%": 4, ":": 5, "^": 7}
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
    left, right = None, parser.side()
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

    def side(self) -> Expression:
        """One side of the `~`. There, `a + 1 | g` would silently mean `(a + 1 | g)`."""
        tree = self.expression(_BINDING["|"], 0)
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
        while self.next.kind == "symbol" and _BINDING.get(self.next.text, 0) > floor:
            operator = self.tokens.pop().text
            to_right = operator == "^"
            right = self.expression(_BINDING[operator] - to_right, depth + to_right)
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
