"""A table's columns become the factors and covariates that a formula asks for."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal

import numpy as np

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.design.terms import INTERCEPT, RESIDUAL, Covariate, Factor, Term, cell_labels
from bayesanova.errors import AnovaError
from bayesanova.formula.expansion import Formula, Variable
from bayesanova.formula.syntax import Expression
from bayesanova.io.cells import FEW_LEVELS
from bayesanova.io.table import Table, in_formula, rounded
from bayesanova.linalg.indicators import Indicators, constant, cross, parents, renumber
from bayesanova.notes import Note

# Replication is this many units for each value, which allows for pairs with some rows lost.
_UNITS_PER_VALUE = 1.5
# A factor may have this many values that occur in one unit only; more suggest a measurement.
_UNREPEATED_LEVELS = 2


class Variables:
    """Reads each column once, on the kept rows, and records how numeric ones were taken.

    `groups` are columns that an option, such as `random=`, uses as factors.
    """

    def __init__(
        self, formula: Formula, table: Table, kept: Bools, groups: Iterable[str] = ()
    ) -> None:
        self.table, self.kept = table, kept
        self.factors: dict[str, Factor] = {}
        self.covariates: dict[str, Covariate] = {}
        self.readings: dict[str, str] = {}
        self._bare: dict[str, Factor | Covariate] = {}
        self._as_factor = set(groups)
        self._terms = formula.terms
        self._unit = formula.covariance.unit if formula.covariance else ()
        self._as_number = set(formula.offset.columns if formula.offset else ())
        for term in formula.terms:
            for expression, use in term.variables:
                if use != "bare":
                    uses = self._as_factor if use == "factor" else self._as_number
                    uses.update(expression.columns)

    def resolve(self, variable: Variable) -> Factor | Covariate:
        expression, use = variable
        if use == "bare":
            if expression.head not in self._bare:
                is_factor = self._reads_as_factor(expression.head)
                meant = variable._replace(use="factor" if is_factor else "covariate")
                self._bare[expression.head] = self.resolve(meant)
            return self._bare[expression.head]
        name = str(expression)
        if use == "factor":
            if name not in self.factors:
                factor = self.factors[name] = self.factor(name)
                if self.table.columns[name].kind != "labels":
                    self._record(name, f"a factor with {factor.levels:,} levels")
            return self.factors[name]
        if name not in self.covariates:
            fitted, values = self.evaluate(expression)
            self.covariates[name] = Covariate(name, values, fitted)
            for column in expression.columns:
                self._record(column, "a covariate")
        return self.covariates[name]

    def factor(self, name: str) -> Factor:
        return read_factor(self.table, self.kept, name)

    def crossed(self, columns: Sequence[str]) -> Factor:
        """Some columns as one factor. Nothing is recorded, so the terms read them as before."""
        factors = tuple(map(self.factor, columns))
        if len(factors) == 1:
            return factors[0]
        block = cross([constant(int(self.kept.sum())), *(factor.block for factor in factors)])
        if not factors:
            return Factor("", block.codes, ("",))
        cells = np.column_stack([factor.codes[block.representatives()] for factor in factors])
        return Factor(":".join(columns), block.codes, cell_labels(factors, cells))

    def evaluate(self, expression: Expression) -> tuple[Expression, Floats]:
        """An expression fitted to the kept rows, and its values there, which must be finite."""
        columns = {name: self._numbers(name) for name in expression.columns}
        fitted = expression.fitted_to(columns)
        values = fitted.evaluate(columns)
        sizes = np.abs(values)
        self.require(sizes < 1e100, expression, "must be finite (below 1e100)")
        if 0 < sizes.max() < 1e-100:
            raise AnovaError(f"'{expression}' is below 1e-100 throughout. Use smaller units.")
        return fitted, values

    def require(self, good: Bools, expression: Expression, rule: str, advice: str = "") -> None:
        """Refuse the first kept row that breaks a rule, naming it and its values."""
        if not good.all():
            row = int(np.argmin(good))
            cells = [f"{name} = {self._numbers(name)[row]:g}" for name in expression.columns]
            where = self.table.row_name(int(np.flatnonzero(self.kept)[row]))
            found = f"'{expression}' {rule}, but {where} has {' and '.join(cells)}."
            raise AnovaError(f"{found} {advice}".strip())

    def _numbers(self, name: str) -> Floats:
        return self.table.columns[name].numbers()[self.kept]

    def _record(self, column: str, reading: str) -> None:
        earlier = self.readings.setdefault(column, reading)
        if reading not in earlier:
            self.readings[column] = f"{earlier} and {reading}"

    def _reads_as_factor(self, name: str) -> bool:
        """How a bare column is read: by its type, else by its other uses, else by its values."""
        column = self.table.columns[name]
        as_factor, as_number = name in self._as_factor, name in self._as_number
        written = in_formula(name)
        spellings = f"Write C({written}) for a factor or I({written}) for a covariate."
        if column.kind == "labels":
            return True
        if as_factor and as_number:
            raise AnovaError(
                f"The formula uses '{name}' both as a factor and as a number, so '{name}' alone "
                f"could mean either. {spellings}"
            )
        if as_factor or as_number:
            return as_factor
        if (words := column.not_numbers()).any():
            column.refuse_failed_formulas()
            raise AnovaError(
                f"Column '{name}' is mostly numbers, but has {column.cell(int(words.argmax()))}. "
                f"If it holds groups, write C({written}). If it holds amounts, make that cell a "
                "plain number, or list it in the option 'missing'."
            )
        if (is_factor := self._values_are_levels(name)) is not None:
            return is_factor
        if self._numbers_units(name):
            return True
        raise AnovaError(
            f"'{name}' has {self.factor(name).levels:,} whole numbers, with repeats. They could be "
            f"labels, such as subject numbers, or amounts, such as ages. {spellings}"
        )

    def _values_are_levels(self, name: str) -> bool | None:
        """True for a few replicated values, None for whole numbers that could be either."""
        column, values = self.table.columns[name], self.evaluate(Expression("column", name))[1]
        for some in (values[: 8 * FEW_LEVELS], values):  # measurements show themselves at once
            distinct = np.unique(rounded(np.unique(some)))
            few, whole = len(distinct) <= FEW_LEVELS, (distinct == np.rint(distinct)).all()
            if not few and not whole:
                return False
        numbering = _numbering(column.numbers()[~column.missing]) if whole else None
        # Plain codes stay codes even where each names one unit, as with one pen for each diet.
        coded = len(distinct) <= 2 or numbering == "from one"
        own = self.factor(name).block
        units = np.bincount(own.codes) if coded else self._units_of_each_value(own)
        replicated = units.mean() >= _UNITS_PER_VALUE
        if few and replicated and (coded or (units == 1).sum() <= _UNREPEATED_LEVELS):
            return True
        return None if (whole and replicated) or (numbering and units.max() > 1) else False

    def _units_of_each_value(self, own: Indicators) -> Ints:
        """How many units have each value. A site's pH counts once, however many plots it has.

        The units are those of the coarsest grouping with one value in each level, or else rows.
        """
        bare = {part.head for term in self._terms for part, use in term.variables if use == "bare"}
        factors = {
            other: self.factor(other).block
            for other, column in self.table.columns.items()
            if other in self._as_factor or (other in bare and column.kind == "labels")
        }
        groupings = list(factors.values())
        if self._unit:
            groupings.append(cross([self.factor(name).block for name in self._unit]))
        for term in self._terms:
            heads = [part.head for part, _ in term.variables if part.head in factors]
            if len(heads) > 1 and (term.bar is not None or term.enclosing):
                groupings.append(cross([factors[head] for head in heads]))
        carried = (parents(units, own) for units in groupings)
        return np.bincount(min((c for c in carried if c is not None), key=len, default=own.codes))

    def _numbers_units(self, name: str) -> bool:
        """Whether `outer / name` is written and each value lies in one level of `outer`."""
        own, bare = self.factor(name), Variable(Expression("column", name), "bare")
        outers = {
            expression.head
            for term in self._terms
            if bare in term.variables - term.enclosing
            for expression, use in term.enclosing
            if use in ("bare", "factor")
        }
        factors = (self.factor(outer) for outer in outers - {name})
        return any(
            1 < f.levels < own.levels and parents(own.block, f.block) is not None for f in factors
        )


def read_factor(table: Table, kept: Bools, name: str) -> Factor:
    """A column as a factor, with only the levels that the kept rows have."""
    table.columns[name].refuse_failed_formulas()
    codes, labels = table.columns[name].levels()
    codes = codes[kept]
    used = renumber(codes, len(labels))
    if used.levels < len(labels):
        labels = tuple(labels[code] for code in codes[used.representatives()].tolist())
    return Factor(name, used.codes, tuple(labels))


def grouping_columns(name: str, columns: Container[str]) -> list[str]:
    """The columns that an option such as `sigma_by` names: one, or a formula's joined by ':'."""
    parts = [part.strip(" `") for part in name.split(":")]
    return parts if name not in columns and all(part in columns for part in parts) else [name]


def spelt(expression: Expression) -> str:
    """An expression as a formula must spell it, with awkward names in backticks."""

    def marked(node: Expression) -> Expression:
        head = in_formula(node.head) if node.kind == "column" else node.head
        return replace(node, head=head, arguments=tuple(map(marked, node.arguments)))

    return str(marked(expression))


def _numbering(values: Floats) -> Literal["from one", "elsewhere"] | None:
    """Where whole numbers start, if they run in steps of 1. Measurements leave more gaps."""
    distinct = np.unique(values)
    gaps, steps = (np.diff(distinct) != 1).sum(), len(distinct) - 1
    if distinct[0] in (0, 1):
        return "from one" if gaps <= steps / 4 else None
    return "elsewhere" if gaps <= steps / 8 else None


type Part = Factor | Covariate


def make_terms(formula: Formula, variables: Variables) -> tuple[list[Term], list[Note]]:
    """A term for each one written, less the variables that never vary. Some may be duplicates."""
    rank = {expression: k for k, expression in enumerate(formula.order)}
    rows = int(variables.kept.sum())
    products: dict[tuple[Covariate, ...], Floats] = {}
    varies: dict[Part, bool] = {}
    terms: list[Term] = []
    spelt_out = []
    for position, written in enumerate(formula.terms):
        ordered = sorted(written.variables, key=lambda v: (rank[v.expression], v.use))
        all_parts = list(dict.fromkeys(map(variables.resolve, ordered)))
        varies |= {part: _varies(part) for part in all_parts if part not in varies}
        parts = [part for part in all_parts if varies[part]]
        factors = tuple(part for part in parts if isinstance(part, Factor))
        covariates = tuple(part for part in parts if isinstance(part, Covariate))
        # In `(a || g)` the effects of `a` are a batch like any other.
        left = {variables.resolve(variable) for variable in written.left}
        varying = tuple(factor for factor in factors if factor in left and written.correlated)
        if not parts or (written.bar is not None and left.issuperset(factors)):
            continue
        if written.bar is not None and any(
            (t.bar, t.factors, t.covariates) == (written.bar, factors, covariates) for t in terms
        ):
            continue
        if covariates and covariates not in products:
            products[covariates] = reduce(np.multiply, (part.values for part in covariates))
        block = cross([factor.block for factor in factors]) if factors else constant(rows)
        first = block.representatives()
        cells = np.array([factor.codes[first] for factor in factors], dtype=np.intp)
        slopes: set[Part] = {*covariates, *varying} if written.bar is not None else set()
        terms.append(
            Term(
                _name(parts, slopes, explicit=False),
                factors,
                covariates,
                block.codes,
                cells.reshape(len(factors), block.levels).T,
                products.get(covariates),
                position,
                bar=written.bar,
                correlated=written.correlated,
                varying=varying,
            )
        )
        spelt_out.append(_name(parts, slopes, explicit=True))
    notes = [_constant_note(part) for part, does_vary in varies.items() if not does_vary]
    return _without_collisions(terms, spelt_out), notes


def _varies(part: Part) -> bool:
    if isinstance(part, Factor):
        return part.levels > 1
    return bool(np.ptp(part.values) > 1e-14 * np.abs(part.values).max())


def _constant_note(part: Part) -> Note:
    value = f"'{part.labels[0]}'" if isinstance(part, Factor) else f"{part.values[0]:g}"
    return Note("one-level", f"'{part.name}' is {value} in every row, so it was dropped.")


def _name(parts: list[Part], slopes: set[Part], explicit: bool) -> str:
    def joined(is_left: bool) -> str:
        return ":".join(
            f"{'C' if isinstance(part, Factor) else 'I'}({part.name})" if explicit else part.name
            for part in parts
            if (part in slopes) == is_left
        )

    return f"{joined(True)}|{joined(False)}" if slopes else joined(False)


def _without_collisions(terms: list[Term], spelt_out: list[str]) -> list[Term]:
    """Bring back C() and I() where different terms would share a name, or take a reserved one."""
    meanings = {(term.name, full) for term, full in zip(terms, spelt_out, strict=True)}
    uses = Counter([INTERCEPT, RESIDUAL, *(name for name, _ in meanings)])
    for term in terms:
        if term.name.startswith(f"{RESIDUAL}["):
            raise AnovaError(
                f"The name '{term.name}' is kept for a residual row. Rename the column."
            )
    return [
        term if uses[term.name] == 1 else replace(term, name=full)
        for term, full in zip(terms, spelt_out, strict=True)
    ]
