"""The parts of a design: factors, covariates, the terms made of them, and the response."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.errors import unknown
from bayesanova.formula.syntax import Expression
from bayesanova.io.table import in_formula
from bayesanova.linalg.indicators import Indicators, constant, cross, parents

INTERCEPT = "Intercept"
RESIDUAL = "Residual"


@dataclass(frozen=True, eq=False)
class Factor:
    """A grouping column: row i has the level `labels[codes[i]]`. Every level is observed.

    made_from: for a factor that the data lack, the one whose levels it merges.
    """

    name: str
    codes: Ints
    labels: tuple[str, ...]
    made_from: str | None = None

    @property
    def column(self) -> str:
        """The column that it is read from."""
        return self.made_from or self.name

    @property
    def levels(self) -> int:
        return len(self.labels)

    @property
    def block(self) -> Indicators:
        return Indicators(self.codes, self.levels)

    @cached_property
    def rows(self) -> list[Ints]:
        """The rows of each level."""
        return np.split(
            np.argsort(self.codes, kind="stable"), np.bincount(self.codes).cumsum()[:-1]
        )

    @cached_property
    def _holds(self) -> dict[frozenset[str], bool]:
        """Its edges in the graph of nesting, by the inner factors' names; see `lies_within`."""
        return {}

    def code_of(self, level: object) -> int:
        """The code of a level that a user names, by its label or by its number."""
        if str(level) in self.labels:
            return self.labels.index(str(level))
        for code, label in enumerate(self.labels):
            if _same_number(label, level):
                return code
        raise unknown(f"level of '{self.name}' called", level, self.labels)


def _same_number(label: str, level: object) -> bool:
    try:
        a, b = float(label), float(str(level))
    except ValueError:
        return False
    # Arithmetic leaves 0.6 as 0.6000000000000001, but long whole numbers are distinct codes.
    return a == b if a.is_integer() and b.is_integer() else math.isclose(a, b, rel_tol=1e-11)


@dataclass(frozen=True, eq=False)
class Covariate:
    """A numeric predictor, uncentred. `expression` computes it from columns, new data's too."""

    name: str
    values: Floats
    expression: Expression


# Covariates multiplied together; with none it is the constant.
type Product = tuple[Covariate, ...]
# A sum of products, each with its multiple.
type Columns = tuple[tuple[Product, float], ...]


@dataclass(frozen=True, eq=False)
class Term:
    """One row of the table, which adds `coefficient[codes[i]] * values[i]` to row i.

    A batch of effects has factors only, a covariate row has covariates only and one level, and a
    batch of slopes has both.

    codes:      each row's level. Only observed combinations of the factors are levels, ordered
                with the first factor slowest.
    cells:      levels × factors: the code of each factor at each level.
    values:     the product of the covariates, uncentred, or None without any.
    position:   where the formula wrote it.
    random:     its role in the classical table and REML.
    bar:        terms from one `( | )` share a number; None for a bare term.
    correlated: whether it is correlated with the other terms of its bar.
    testable:   False when its units cannot be told from a random batch, so that no F test exists.
    within:     the coarser batches with the same covariates: each level lies in one of theirs.
    df:         the levels less Gelman's constraints. The classical df can be lower.
    stratum:    rows that share an error term share a number, counted from the top of the table.
    centring:   what is taken from `values` to centre them; see `centring.py`.
    varying:    the factors left of its `|`. Their observed combinations are its conditions.
    basis:      with `varying`, conditions × contrasts; see `factor_slopes.py`.
    absorbed:   fixed interactions that empty cells left with no df, and so are no rows themselves.
    owner:      for one of a term's `contrasts`, that term's name; `contrasted` has its `varying`.
    """

    name: str
    factors: tuple[Factor, ...]
    covariates: tuple[Covariate, ...]
    codes: Ints
    cells: Ints
    values: Floats | None
    position: int
    random: bool = False
    bar: int | None = None
    correlated: bool = False
    testable: bool = True
    within: tuple[str, ...] = ()
    df: int = 1
    stratum: int = 0
    centring: Columns = ()
    varying: tuple[Factor, ...] = ()
    basis: Floats | None = None
    owner: str = ""
    contrasted: tuple[Factor, ...] = ()
    absorbed: tuple["Term", ...] = ()

    @property
    def levels(self) -> int:
        return len(self.cells)

    @property
    def factor_names(self) -> list[str]:
        return [factor.name for factor in self.factors]

    @property
    def order(self) -> int:
        """1 for a main effect, 2 for a two-way interaction, and so on."""
        return len(self.factors) + len(self.covariates)

    @property
    def slope_of(self) -> str:
        """The product of its covariates in words, such as 'x:z'; empty for a batch of effects."""
        return ":".join(covariate.name for covariate in self.covariates)

    @property
    def is_batch(self) -> bool:
        """Whether it has a variance in the Bayesian model: all but covariate rows do."""
        return bool(self.factors)

    @property
    def block(self) -> Indicators:
        """Its columns of the model matrix, uncentred."""
        return Indicators(self.codes, self.levels, self.values)

    def expansion(self, centred: bool = True) -> Columns:
        """What its coefficients multiply in the Bayesian model or, if not `centred`, in REML.

        A covariate row's slope is always as written. The likelihood has the columns as written, as
        R does, but for a random batch outside `( | )`: its slopes are independent of its effects
        at the covariate's mean.
        """
        is_centred = self.is_batch and (centred or (self.random and self.bar is None))
        taken = ((product, -multiple) for product, multiple in self.centring if is_centred)
        return ((self.covariates, 1.0), *taken)

    def columns(self, centred: bool = True) -> Indicators:
        """The `expansion` on the design's own rows."""
        if len(self.expansion(centred)) == 1:
            return self.block
        return Indicators(self.codes, self.levels, self.centred_values)

    @property
    def centred_block(self) -> Indicators:
        """Its columns in the Bayesian model."""
        return self.columns()

    @cached_property
    def centred_values(self) -> Floats:
        """`values` less the `centring`."""
        values = self.block.multipliers
        for product, multiple in self.centring:
            values = values - multiple * math.prod(covariate.values for covariate in product)
        return values

    @cached_property
    def unit(self) -> float:
        """The SD of the centred `values`, which puts slopes in the response's units, or else 1."""
        return 1.0 if self.values is None else float(np.std(self.centred_values, ddof=1))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A distinct label for each level."""
        return cell_labels(self.factors, self.cells) if self.factors else (self.name,)

    @property
    def row(self) -> str:
        """The name of the row that shows it."""
        return self.owner or self.name

    @cached_property
    def conditions(self) -> Indicators:
        """Each row's combination of the `varying` factors."""
        return cross([constant(len(self.codes)), *(factor.block for factor in self.varying)])

    @property
    def condition_labels(self) -> tuple[str, ...]:
        return cell_labels(self.varying, _cells(self.varying, self.conditions))

    @cached_property
    def contrasts(self) -> tuple["Term", ...]:
        """The batches that the engines fit: a slope on each column of `basis`, or just itself."""
        if self.basis is None:
            return (self,)
        group = tuple(factor for factor in self.factors if factor not in self.varying)
        units = cross([factor.block for factor in group])
        shared = replace(self, varying=(), basis=None, owner=self.name, within=(), factors=group)
        shared = replace(shared, codes=units.codes, cells=_cells(group, units), df=units.levels - 1)
        found = []
        for k, values in enumerate(self.basis.T[:, self.conditions.codes], 1):
            name = f"{':'.join(factor.name for factor in self.varying)}[{k}]"
            own = Covariate(name, values, Expression("column", name))
            found.append(
                replace(
                    shared,
                    name=f"{self.name}[{k}]",
                    contrasted=self.varying,
                    covariates=(own, *self.covariates),
                    values=values * self.block.multipliers,
                    centring=tuple(((own, *lower), multiple) for lower, multiple in self.centring),
                )
            )
        return tuple(found)

    def contrasts_at(self, count: int, codes: Mapping[str, Ints]) -> Floats:
        """`count` rows of `basis`, averaged over the factors that `codes` does not set.

        A row is NaN if it names a condition that the data lack.
        """
        assert self.basis is not None
        matches = np.ones((count, len(self.basis)), dtype=np.bool_)
        for factor, own in zip(self.varying, _cells(self.varying, self.conditions).T, strict=True):
            if factor.name in codes:
                matches &= codes[factor.name][:, None] == own
        with np.errstate(invalid="ignore"):
            return np.asarray(matches @ self.basis / matches.sum(axis=1, keepdims=True))

    @cached_property
    def from_contrasts(self) -> tuple[Indicators, ...]:
        """Its effects are the sum of these blocks, each times one contrast's coefficients."""
        assert self.basis is not None
        rows = self.block.representatives()
        values = self.basis[self.conditions.codes[rows]].T
        pairs = zip(self.contrasts, values, strict=True)
        return tuple(Indicators(own.codes[rows], own.levels, column) for own, column in pairs)


def _cells(factors: tuple[Factor, ...], block: Indicators) -> Ints:
    """Levels × factors: the code of each factor at each level of their crossing."""
    rows = block.representatives()
    return np.array([f.codes[rows] for f in factors], dtype=np.intp).reshape(-1, block.levels).T


def lies_within(inner: Factor | Term, outer: Factor | Term) -> bool:
    """Whether each level of `inner` occurs in just one level of `outer`, whatever their covariates.

    This is the graph of nesting among one design's factors and terms. An edge is found from the
    data when it is first asked for, and then kept.
    """
    own, others = (x.factors if isinstance(x, Term) else (x,) for x in (inner, outer))
    names = frozenset(factor.name for factor in own)
    for factor in (factor for factor in others if factor.name not in names):
        if names not in factor._holds:
            factor._holds[names] = parents(inner.block, factor.block) is not None
        if not factor._holds[names]:
            return False
    return True


def grouping_in_formula(*terms: Term) -> str:
    """The factors of some terms as a formula must spell them, such as "block:`plot id`"."""
    return ":".join(dict.fromkeys(in_formula(f.column) for term in terms for f in term.factors))


def cell_labels(factors: tuple[Factor, ...], cells: Ints) -> tuple[str, ...]:
    """Join each cell's labels with ':', quoting the parts of those that would collide."""
    columns = [[f.labels[code] for code in cells[:, k].tolist()] for k, f in enumerate(factors)]
    parts = list(zip(*columns, strict=True))
    joined = [":".join(cell) for cell in parts]
    counts = Counter(joined)
    return tuple(
        label if counts[label] == 1 else ":".join(map(repr, cell))
        for label, cell in zip(joined, parts, strict=True)
    )


class ResponseType(Protocol):
    """As much of a family as reading a table needs. The whole family is `Model.family`."""

    name: str
    link: Any
    has_residual: bool
    has_trials: bool
    is_continuous: bool
    is_gaussian: bool
    is_ordered: bool
    takes_weights: bool
    takes_inflation: bool

    def read(self, reader: Any) -> "Response": ...


@dataclass(frozen=True, eq=False)
class Response:
    """What is analysed.

    values:     after any transformation; successes for a binomial response.
    trials:     for a binomial response, else None.
    event:      the label counted as a success, when the column held two labels.
    expression: how `values` came from the columns; `expression.inverse()` undoes a `log(y)`.
    categories: the labels of an ordinal response, in order, which `values` count from 0.
    ratings:    what each category counts as in a mean.
    pivot:      the category whose upper cut is pinned at zero.
    """

    name: str
    values: Floats
    expression: Expression
    trials: Floats | None = None
    event: str | None = None
    categories: tuple[str, ...] = ()
    ratings: tuple[float, ...] = ()
    pivot: int = 0
