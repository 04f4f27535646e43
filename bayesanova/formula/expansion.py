"""A formula's tree to its list of terms, before any data are seen."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import count
from typing import Literal, NamedTuple

from bayesanova import limits
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.formula.calls import (
    COVARIANCE_CALLS,
    FACTOR_CALLS,
    as_arithmetic,
    as_number,
    as_response,
    only_argument,
    poly_degrees,
)
from bayesanova.formula.syntax import Expression, parse
from bayesanova.io.table import in_formula


class Variable(NamedTuple):
    """One part of a term. A "slope" is a bare column on the left of a `|`."""

    expression: Expression
    use: Literal["bare", "factor", "covariate", "slope"]


@dataclass(frozen=True)
class WrittenTerm:
    """A set of variables; the intercept has none. `enclosing` are those left of its `/`.

    left: those left of its `|`.
    """

    variables: frozenset[Variable] = frozenset()
    bar: int | None = None
    correlated: bool = False
    enclosing: frozenset[Variable] = frozenset()
    left: frozenset[Variable] = frozenset()


class CovarianceTerm(NamedTuple):
    """The residuals' covariance, such as `ar1(time | unit)`. It names columns, and is no row.

    as_factor: the time is written `C(time)`, so that its levels are one step apart.
    """

    kind: str
    times: tuple[str, ...]
    unit: tuple[str, ...]
    as_factor: bool = False

    def __str__(self) -> str:
        times = ", ".join(map(in_formula, self.times))
        sides = f"C({times})" if self.as_factor else times, ":".join(map(in_formula, self.unit))
        return f"{self.kind}({' | '.join(filter(None, sides))})"


@dataclass(frozen=True)
class Formula:
    """`response` is one expression, or a `cbind()` of two. `order` lists the variables as met."""

    response: Expression | None
    terms: tuple[WrittenTerm, ...]
    offset: Expression | None
    has_intercept: bool
    order: tuple[Expression, ...]
    covariance: CovarianceTerm | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        used = {variable.expression for term in self.terms for variable in term.variables}
        parts = [self.response, *(part for part in self.order if part in used), self.offset]
        names = [name for part in parts if part for name in part.columns]
        if self.covariance is not None:
            names += [*self.covariance.times, *self.covariance.unit]
        return tuple(dict.fromkeys(names))


def read_formula(text: str) -> Formula:
    """Parse and expand a formula."""
    return _read(text) if isinstance(text, str) else _read.__wrapped__(text)


@lru_cache(maxsize=64)
def _read(text: str) -> Formula:
    left, right = parse(text)
    right, covariance = _take_covariance(right)
    expander = _Expander()
    terms = expander.expand(right)
    offsets = list(dict.fromkeys(expander.offsets))  # like any term, one written twice counts once
    offset = reduce(lambda a, b: Expression("operator", "+", (a, b)), offsets) if offsets else None
    return Formula(
        None if left is None else as_response(left),
        tuple(term for term in terms if term.variables),
        offset and as_arithmetic(offset),
        expander.has_intercept,
        tuple(expander.order),
        covariance,
    )


def _take_covariance(tree: Expression) -> tuple[Expression, CovarianceTerm | None]:
    """A sum without its covariance term, and that term."""
    summands = []
    while tree.kind == "operator" and len(tree.arguments) == 2 and tree.head in ("+", "-"):
        summands.append((tree.head, tree.arguments[1]))
        tree = tree.arguments[0]
    rest, found = None, set()
    for sign, part in [("+", tree), *reversed(summands)]:
        if sign == "+" and part.kind == "call" and part.head in COVARIANCE_CALLS:
            found.add(_covariance_term(part))
        elif rest is None and sign == "+":
            rest = part
        else:
            rest = Expression("operator", sign, (part,) if rest is None else (rest, part))
    if len(found) > 1:
        raise AnovaError(
            f"The residuals have one covariance, and the formula gives {len(found)}: "
            f"{listed(sorted(map(str, found)))}. Keep one."
        )
    return rest or Expression("number", "1"), next(iter(found), None)


def _covariance_term(call: Expression) -> CovarianceTerm:
    *times, last = call.arguments
    has_unit = last.kind == "operator" and last.head == "|"
    times.append(last.arguments[0] if has_unit else last)
    joined = last.arguments[1].walk() if has_unit else ()
    unit = [part for part in joined if (part.kind, part.head) != ("operator", ":")]
    is_spatial = call.head == "sp_exp"
    as_factor = not is_spatial and times[0].kind == "call" and times[0].head in FACTOR_CALLS
    if as_factor:
        times[0] = only_argument(times[0])
    names = [part.head for part in (*times, *unit)]
    if (
        any(part.kind != "column" for part in (*times, *unit))
        or len(set(names)) < len(names)
        or (len(times) > 1 and not is_spatial)
        or not (has_unit or is_spatial or call.head == "ar1")
    ):
        raise AnovaError(
            f"Write {call.head}(time | unit){' or sp_exp(x, y)' * is_spatial}, with the names of "
            "different columns. If it takes two columns to tell the units apart, join them as in "
            f"{call.head}(time | site:id)."
        )
    return CovarianceTerm(
        call.head, tuple(names[: len(times)]), tuple(names[len(times) :]), as_factor
    )


class _Expander:
    """Wilkinson and Rogers' algebra, on lists of terms in the order written."""

    def __init__(self) -> None:
        self.order: dict[Expression, None] = {}
        self.offsets: list[Expression] = []
        self.has_intercept = True
        self.bars = count()
        self.products = count(1)

    def expand(self, tree: Expression) -> list[WrittenTerm]:
        # A long sum is a tree as deep as it is long, so its left edge is walked in a loop.
        pending = []
        while tree.kind == "operator" and len(tree.arguments) == 2 and "|" not in tree.head:
            pending.append((tree.head, tree.arguments[1]))
            tree = tree.arguments[0]
        terms = self.operand(tree)
        for operator, right in reversed(pending):
            terms = _distinct(self.apply(operator, terms, right))
        return terms

    def apply(self, operator: str, left: list[WrittenTerm], tree: Expression) -> list[WrittenTerm]:
        if operator == "-":
            return self.remove(left, tree)
        if operator == "^":
            return self.power(left, tree)
        right = self.expand(tree)
        if operator == "+":
            return left + right
        _require_plain(left, operator)
        _require_plain(right, operator)
        if operator == "*":
            return _by_degree(left + right + self.interactions(left, right))
        if operator == ":":
            return self.interactions(left, right)
        if operator == "%in%":
            return _nested(left, right)
        return left + _nested(right, left)

    def power(self, terms: list[WrittenTerm], exponent: Expression) -> list[WrittenTerm]:
        _require_plain(terms, "^")
        power = float(exponent.head) if exponent.kind == "number" else 0.0
        if len(terms) == 1:
            raise AnovaError(
                "In a formula ^ makes interactions, as in (a + b + c)^2, and does nothing to a "
                "single term. For a power of a covariate write I(x^2)."
            )
        if power < 1 or not power.is_integer():
            raise AnovaError("The power after ^ must be a whole number, as in (a + b + c)^2.")
        result = terms
        for _ in range(int(min(power, len(terms))) - 1):
            before = len(result)
            result = _distinct(result + self.interactions(result, terms))
            if len(result) == before:
                break
        return _by_degree(result)

    def interactions(self, left: list[WrittenTerm], right: list[WrittenTerm]) -> list[WrittenTerm]:
        return _distinct(self.product(a, b) for a in left for b in right)

    def product(self, a: WrittenTerm, b: WrittenTerm) -> WrittenTerm:
        if next(self.products) > limits.TERM_PRODUCTS:
            raise LimitError(
                f"Expanding the formula takes more than {limits.TERM_PRODUCTS:,} products of "
                "terms, which is the limit. Write each interaction once."
            )
        # The degrees of one poly() are one variable, which does not interact with itself.
        curves = {v.expression.arguments[0] for v in a.variables if _is_poly(v)}
        new = {v for v in b.variables if not (_is_poly(v) and v.expression.arguments[0] in curves)}
        return WrittenTerm(a.variables | new, enclosing=a.enclosing | b.enclosing)

    def operand(self, tree: Expression) -> list[WrittenTerm]:
        if tree.kind == "number":
            if float(tree.head) not in (0, 1):
                raise AnovaError(
                    f"The number {tree.head} is not a term. Put arithmetic inside I(), and a "
                    "column whose name is a number in backticks."
                )
            self.has_intercept = float(tree.head) == 1
            return []
        if tree.kind == "operator":
            if "|" in tree.head:
                return self.bar(tree.arguments[0], tree.arguments[1], tree.head == "|")
            return self.apply(tree.head, [], tree.arguments[0])
        if tree.kind == "column":
            return self.single(Variable(tree, "bare"))
        if tree.head == "offset":
            self.offsets.append(as_number(only_argument(tree)))
            return []
        if tree.head == "Error":
            return self.bar(Expression("number", "1"), only_argument(tree), False)
        if tree.head == "poly":
            return [
                t for part in poly_degrees(tree) for t in self.single(Variable(part, "covariate"))
            ]
        if tree.head not in FACTOR_CALLS:
            return self.single(Variable(as_number(tree), "covariate"))
        if only_argument(tree).kind != "column":
            raise AnovaError(f"{tree.head}() takes a column's name and nothing else.")
        return self.single(Variable(tree.arguments[0], "factor"))

    def single(self, variable: Variable) -> list[WrittenTerm]:
        self.order.setdefault(variable.expression)
        return [WrittenTerm(frozenset([variable]))]

    def remove(self, terms: list[WrittenTerm], tree: Expression) -> list[WrittenTerm]:
        if tree.kind == "number":
            self.operand(tree)
            self.has_intercept = not self.has_intercept
            return terms

        def key(term: WrittenTerm) -> tuple[frozenset[Expression], bool]:
            return frozenset(variable.expression for variable in term.variables), term.bar is None

        known = set(self.order)
        removed = {key(term) for term in self.expand(tree)}
        if strangers := [part for part in self.order if part not in known]:
            raise AnovaError(
                f"The formula takes away {listed(strangers)}, which no earlier term has. "
                "For a difference of columns write I(a - b), and put a name with '-' in backticks."
            )
        return [term for term in terms if key(term) not in removed]

    def bar(self, left: Expression, right: Expression, correlated: bool) -> list[WrittenTerm]:
        if any(side.kind == "operator" and "|" in side.head for side in (left, right)):
            raise AnovaError("Put each random term in brackets of its own: (1 | a) + (1 | b).")
        inner = _Expander()
        inner.order, inner.products = self.order, self.products
        slopes = inner.expand(left)
        columns = [WrittenTerm()] * inner.has_intercept + slopes
        groups = inner.expand(right)
        if not columns or not groups or inner.offsets:
            raise AnovaError("A random term is written (1 | group) or (x | group).")
        _require_plain(slopes + groups, "|")
        _require_few(len(columns) * len(groups))
        if correlated and len(columns) > limits.CORRELATED_TERMS:
            raise LimitError(
                f"One random term has {len(columns)} correlated intercepts and slopes, and the "
                f"limit is {limits.CORRELATED_TERMS}. Write || to make them independent."
            )
        terms = []
        for group in groups:
            if any(variable.use == "covariate" for variable in group.variables):
                raise AnovaError("Only grouping columns can stand on the right of '|'.")
            factors = frozenset(Variable(v.expression, "factor") for v in group.variables)
            bar = next(self.bars)
            for column in columns:
                own = {v._replace(use="slope") if v.use == "bare" else v for v in column.variables}
                terms.append(
                    WrittenTerm(factors | own, bar, correlated, left=frozenset(own) - factors)
                )
        return terms


def _is_poly(variable: Variable) -> bool:
    return (variable.expression.kind, variable.expression.head) == ("call", "poly")


def _nested(inner: list[WrittenTerm], outer: list[WrittenTerm]) -> list[WrittenTerm]:
    enclosing = frozenset[Variable]().union(*(term.variables for term in outer))
    return [WrittenTerm(t.variables | enclosing, enclosing=t.enclosing | enclosing) for t in inner]


def _by_degree(terms: list[WrittenTerm]) -> list[WrittenTerm]:
    return sorted(terms, key=lambda term: len(term.variables))


def _distinct(terms: Iterable[WrittenTerm]) -> list[WrittenTerm]:
    found: dict[object, WrittenTerm] = {}
    for term in terms:
        first = found.setdefault((term.variables, term.bar), term)
        if term.enclosing and not first.enclosing:
            found[term.variables, term.bar] = term
        _require_few(len(found))
    return list(found.values())


def _require_few(terms: int) -> None:
    if terms > limits.TERMS:
        raise LimitError(
            f"The formula expands to more than {limits.TERMS} terms, which is the limit. "
            "Keep to low-order interactions, as in (a + b + c + d)^2."
        )


def _require_plain(terms: list[WrittenTerm], operator: str) -> None:
    if not terms or any(term.bar is not None for term in terms):
        raise AnovaError(
            f"'{operator}' needs columns on both sides. Numbers, offsets and random terms can only "
            "be added, as in a * b + (1 | g); arithmetic goes inside I()."
        )
