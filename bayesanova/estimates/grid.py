"""The reference grid at which a user asks for means, and the weights that give those means.

A row of the grid sets some factors. Each other fixed factor is averaged equally over its levels,
within its parents if it is nested. A term needs only the weights of its own levels, so the full
grid of all factors is never formed.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.dropped import no_such
from bayesanova.design.nesting import Cells, Nesting, lineage
from bayesanova.design.terms import INTERCEPT, Covariate, Factor, Product, Term, cell_labels
from bayesanova.errors import AnovaError, listed
from bayesanova.estimates.combinations import LinearFunctions, Part, assemble, direct
from bayesanova.io.table import spell_number
from bayesanova.linalg.indicators import Indicators, constant, cross, renumber, sparse

type Names = str | Sequence[str] | None
type Settings = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Grid:
    """One row for each mean, with the `by` factors slowest.

    A numeric column that the user named counts as a factor whose levels are its `numbers`.

    cells:    each row's level of every factor that is set, whether named or implied by nesting.
    averaged: the variables that are set only so that a mean can be averaged over them.
    """

    cells: Cells
    term: tuple[Factor, ...]
    by: tuple[Factor, ...]
    numbers: Mapping[str, Floats]
    averaged: frozenset[str] = frozenset()

    @cached_property
    def families(self) -> Indicators:
        """The rows that are compared with one another share a code."""
        return self.cells.only(factor.name for factor in self.by).groups()

    @cached_property
    def levels(self) -> Factor:
        """The term's combinations, as one factor over the rows."""
        groups = self.cells.only(factor.name for factor in self.term).groups()
        if not self.term:
            return Factor(INTERCEPT, groups.codes, (INTERCEPT,))
        first = groups.representatives()
        cells = np.column_stack([self.cells.codes[factor.name][first] for factor in self.term])
        name = ":".join(factor.name for factor in self.term)
        return Factor(name, groups.codes, cell_labels(self.term, cells))

    def index(self, inner: Factor | None = None, rows: Ints | slice = slice(None)) -> pd.Index:
        """Labels for a table: the `by` levels of some rows, and within them `inner` or the term."""
        inner = inner or self.levels
        if not self.by:
            return pd.Index(inner.labels, name=inner.name).take(inner.codes)
        factors = [*self.by, inner]
        return pd.MultiIndex(
            levels=[factor.labels for factor in factors],
            codes=[*(self.cells.codes[factor.name][rows] for factor in self.by), inner.codes],
            names=[factor.name for factor in factors],
        )


def reference_grid(nesting: Nesting, term: Names, by: Names = None, at: Settings = None) -> Grid:
    """Every combination of the named levels that the nesting allows, observed or not."""
    design = nesting.design
    if not isinstance(at, Mapping | None):
        raise AnovaError(f"at must map names to values, as in at={{'dose': 2}}; it is {at!r}.")
    named, outer = _resolve(design, term), _resolve(design, by)
    named = [name for name in _variables(design) if name in named]
    if both := [name for name in outer if name in named]:
        raise AnovaError(f"{listed(both)} cannot be both in the term and in by. Leave one out.")
    chosen = {_variable(design, key): _as_list(key, value) for key, value in (at or {}).items()}
    outer += [k for k, values in chosen.items() if len(values) > 1 and k not in named + outer]

    everything = list(dict.fromkeys([*outer, *named, *chosen]))
    axes = dict(design.factors)
    numbers: dict[str, Floats] = {}
    cells = Cells(1, {})
    for name in everything:
        if name not in design.factors:
            numbers[name], axes[name] = _numeric_axis(design, name, chosen.get(name))
            codes = axes[name].codes
        elif name in chosen:
            codes = np.unique([axes[name].code_of(level) for level in chosen[name]])
        else:
            continue
        cells = cells.join(Cells(len(codes), {name: codes}))
    for bound in nesting.bound_sets([name for name in everything if name in design.factors]):
        cells = cells.join(nesting.observed(bound))
        if not cells.count:
            raise AnovaError(
                f"The levels chosen with at= never occur together: {listed(sorted(bound))} are "
                "nested. Fix only the innermost, or choose levels that belong together."
            )
    for control, treated in set(nesting.controlled.values()):
        if control in cells.codes:
            # Where controls reuse a treatment's label, that label means the treated cells, if any
            # exist.
            groups, is_treated = cells.only(everything).groups(), cells.codes[control] == treated
            has_treated = groups.sums(is_treated.astype(float))[groups.codes] > 0
            cells = cells.take(np.flatnonzero(is_treated | ~has_treated))
    order = np.argsort(cells.only(everything).groups().codes, kind="stable")
    return Grid(
        cells.take(order), tuple(axes[k] for k in named), tuple(axes[k] for k in outer), numbers
    )


def column_mean(design: Design, column: str) -> float:
    """Where a numeric column is held unless the user fixes it."""
    return float(design.numbers(column).mean())


def slope_variable(design: Design, name: str) -> tuple[str, Covariate | None]:
    """The column that a user wants slopes on, and the covariate if one like log(x) is named."""
    typed, covariates = re.sub(r"[\s`]", "", str(name)), design.covariates.values()
    columns = list(dict.fromkeys(c for each in covariates for c in each.expression.columns))
    if (column := _spellings(design).get(str(name).strip().replace("`", ""))) in columns:
        return column, None
    for covariate in covariates:
        if re.sub(r"[\s`]", "", covariate.name) == typed and len(covariate.expression.columns) == 1:
            # One degree of a poly() has no scale of its own to be a slope on.
            is_poly = (covariate.expression.kind, covariate.expression.head) == ("call", "poly")
            return covariate.expression.columns[0], None if is_poly else covariate
    if column is not None:
        raise AnovaError(
            f"'{column}' is a factor, so it has no slope. For a trend over its levels use "
            f"contrasts('{column}', custom='poly'); to make it a covariate, write I({column})."
        )
    raise no_such("covariate", name, columns, design.notes)


def split_term(design: Design, term: Names, at: Settings) -> tuple[list[str], list[str]]:
    """A term's variables, less the numeric ones that `at` gives no values, and then those."""
    given = {_variable(design, key) for key in at} if isinstance(at, Mapping) else set()
    names = _resolve(design, term)
    free = [name for name in names if name not in design.factors and name not in given]
    return [name for name in names if name not in free], free


def _variables(design: Design) -> list[str]:
    """The factors, and then the other columns behind the covariates."""
    behind = [c for covariate in design.covariates.values() for c in covariate.expression.columns]
    return list(dict.fromkeys([*design.factors, *behind]))


def _spellings(design: Design) -> dict[str, str]:
    forms = ("C({})", "factor({})", "I({})", "{}")
    return {form.format(name): name for form in forms for name in _variables(design)}


def _variable(design: Design, text: object) -> str:
    name = _spellings(design).get(str(text).strip().replace("`", ""))
    if name is None:
        kind = "factor or numeric column in the model called"
        raise no_such(kind, text, _variables(design), design.notes)
    return name


def _resolve(design: Design, names: Names) -> list[str]:
    """The variables in "a", "a:b" or a list of such."""
    texts = [] if names is None else list(names) if isinstance(names, list | tuple) else [names]
    found = []
    for text in map(str, texts):
        if text in _spellings(design):
            found.append(_variable(design, text))
        elif text not in (INTERCEPT, "1"):
            parts = re.findall(r"(?:`[^`]*`|[^:])+", text) or [text]
            found += [_variable(design, part) for part in parts]
    return list(dict.fromkeys(found))


def _as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise AnovaError(f"at gives no value for '{name}'. Give one or more, or leave it out.")
    return values


def _numeric_axis(design: Design, column: str, values: list[Any] | None) -> tuple[Floats, Factor]:
    if values is None:
        mean = column_mean(design, column)
        return np.array([mean]), Factor(column, np.arange(1), (f"{mean:.6g}",))
    numbers = pd.to_numeric(pd.Series(values), errors="coerce").astype(float).unique()
    if not np.isfinite(numbers).all():
        raise AnovaError(f"'{column}' is a covariate, so at needs numbers for it, not {values}.")
    labels = tuple(map(spell_number, numbers))
    return numbers, Factor(column, np.arange(len(numbers)), labels)


# f(x + ih) = f(x) + ih f'(x), which gives a derivative with no difference to lose digits in.
_IMAGINARY_STEP = 1e-100


def marginal_means(nesting: Nesting, grid: Grid, centred: bool) -> LinearFunctions:
    """The linear predictor at each row of the grid. `centred` is as in `Estimates`."""
    parts = held_parts(nesting, grid, [t for t in nesting.terms if _is_kept(t, grid)], centred)
    return assemble(nesting.design, [direct(None, constant(grid.cells.count)), *parts])


def _is_kept(term: Term, grid: Grid) -> bool:
    return (
        not term.random
        or set(term.contrasts[0].factor_names) <= {*grid.cells.codes} - grid.averaged
    )


def _by_contrast(term: Term, grid: Grid, values: Floats) -> list[tuple[Term, Floats]]:
    """The batches that a term is fitted as, with what each multiplies where the term has these."""
    if not term.varying:
        return [(term, values)]
    contrasts = np.nan_to_num(term.contrasts_at(grid.cells.count, grid.cells.codes))
    return list(zip(term.contrasts, contrasts.T * values, strict=True))


def marginal_slopes(nesting: Nesting, grid: Grid, centred: bool, name: str) -> LinearFunctions:
    """The derivative of `marginal_means` in a numeric column, or in a covariate such as log(x)."""
    design = nesting.design
    column, covariate = slope_variable(design, name)
    held = cache(partial(_held_value, nesting, grid, nudged=column))
    per = _IMAGINARY_STEP if covariate is None else held(covariate).imag
    if not np.all(per):
        raise AnovaError(f"'{name}' does not change with '{column}' here. Move it with at=.")
    parts = [direct(None, constant(grid.cells.count)._replace(values=np.zeros(grid.cells.count)))]
    for term in nesting.terms:
        if term.covariates and _is_kept(term, grid):
            values = _multipliers(term, grid, centred, held).imag / per
            parts += [averaged(nesting, grid.cells, *p) for p in _by_contrast(term, grid, values)]
    return assemble(design, parts)


def left_out(nesting: Nesting, grid: Grid, centred: bool) -> dict[Term, Floats]:
    """The random terms that `marginal_means` sets to zero, with what each would multiply."""
    held = cache(partial(_held_value, nesting, grid))
    return {t: _multipliers(t, grid, centred, held) for t in nesting.terms if not _is_kept(t, grid)}


def held_parts(
    nesting: Nesting, grid: Grid, terms: Iterable[Term], centred: bool, slope_of: Product = ()
) -> list[Part]:
    """Some terms averaged over the grid, with their covariates held where it sets them.

    With `slope_of`, it is their slope on that product of covariates.
    """
    held = cache(partial(_held_value, nesting, grid))
    return [
        averaged(nesting, grid.cells, *part)
        for term in terms
        for part in _by_contrast(term, grid, _multipliers(term, grid, centred, held, slope_of))
    ]


def _multipliers(
    term: Term,
    grid: Grid,
    centred: bool,
    held: Callable[[Covariate], Floats],
    slope_of: Product = (),
) -> Floats:
    values = np.zeros(grid.cells.count)
    for product, multiple in term.expansion(centred):
        if set(product) >= set(slope_of):
            values = values + multiple * math.prod(held(c) for c in product if c not in slope_of)
    return values


def averaged(nesting: Nesting, cells: Cells, term: Term, values: Floats | None = None) -> Part:
    """A term averaged over those of its factors that `cells` does not set, times `values`."""
    factors = nesting.design.factors
    parents = nesting.unset(term.factor_names, cells)
    needed, free = lineage(term.factor_names, parents), list(parents)
    outer = {parent for name in free for parent in parents[name]}
    # Factors that are not nested give each level equal weight, so their levels need not be listed.
    loose = [name for name in free if not parents[name] and name not in outer]

    given = cells.only(name for name in needed if name in cells.codes)
    keys = given.groups()
    table = given.take(keys.representatives())
    key: Ints = np.arange(keys.levels)
    weight = np.ones(keys.levels)
    for name in free:
        if name not in loose:
            table, origin = nesting.children(table, name, parents[name])
            key, weight = key[origin], (weight / np.bincount(origin))[origin]

    table = table.only(name for name in term.factor_names if name not in loose)
    slots = cross([Indicators(key, keys.levels), table.groups()])
    first = slots.representatives()
    table, key = table.take(first), key[first]
    each = float(math.prod(factors[name].levels for name in loose))
    weight = slots.sums(weight) / each

    slot, level = table.matches(Cells.of(term))
    absent = each - np.bincount(slot, minlength=table.count)
    gaps = np.flatnonzero(absent)
    # The sum of m independent unseen effects has √m times the SD of one, so one level stands for
    # all.
    cell = table.groups()
    new = renumber(cell.codes[gaps], cell.levels)
    data = np.append(weight[slot], weight[gaps] * np.sqrt(absent[gaps]))
    places = np.append(key[slot], key[gaps]), np.append(level, term.levels + new.codes)
    weights = csr_array((data, places), shape=(keys.levels, term.levels + new.levels))
    return Part(term, keys._replace(values=values), weights)


def inflation_at(nesting: Nesting, grid: Grid) -> Floats | None:
    """The columns of any zero inflation, on a grid that sets its factors."""
    if (inflation := nesting.design.inflation) is None:
        return None
    values = {name: _held_value(nesting, grid, c) for name, c in inflation.covariates.items()}
    return inflation.at(grid.cells.count, grid.cells.codes, values)


def _held_value(nesting: Nesting, grid: Grid, covariate: Covariate, nudged: str = "") -> Floats:
    """A covariate on each row of the grid, from its columns. One may take an imaginary step.

    A column that is constant within a factor's levels follows the factor, and is averaged as it is.
    """
    own, codes = covariate.expression.columns, grid.cells.codes
    carriers = {c: nesting.carriers(c, codes) for c in own if c not in grid.numbers}
    names = [name for each in carriers.values() for name in each]
    given = grid.cells.only(k for k in (*own, *lineage(names, nesting.parents)) if k in codes)
    keys = given.groups()
    cells, shares = nesting.expanded(given.take(keys.representatives()), names)
    columns: dict[str, Any] = {c: nesting.carried(c, each, cells) for c, each in carriers.items()}
    columns |= {c: grid.numbers[c][cells.codes[c]] for c in own if c in grid.numbers}
    values = covariate.expression.evaluate(columns)
    if not np.isfinite(values).all():
        raise AnovaError(
            f"'{covariate.name}' has no finite value where its column is held. Choose another "
            f"value, as in at={{'{own[0]}': ...}}."
        )
    if nudged in columns:
        columns[nudged] = columns[nudged] + _IMAGINARY_STEP * 1j
        values = covariate.expression.evaluate(columns)
    return np.asarray((sparse([shares]).T @ values)[keys.codes])
