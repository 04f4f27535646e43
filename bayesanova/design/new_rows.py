"""Rows to predict, read against a design: levels matched by label, covariates by expression."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.design.build import ROW, with_row_numbers
from bayesanova.design.design import Design
from bayesanova.design.inflation import Inflation
from bayesanova.design.nesting import Nesting
from bayesanova.design.terms import Factor, Term, cell_labels
from bayesanova.design.variables import grouping_columns, read_factor
from bayesanova.errors import AnovaError, unknown
from bayesanova.formula.syntax import Expression
from bayesanova.io.read import column_names, read_table
from bayesanova.io.table import Table, spell_number
from bayesanova.linalg.indicators import Indicators, constant, cross, renumber

_NEW_LEVELS = "To draw it from its batch as a new level, pass new_levels=True."


@dataclass(frozen=True, eq=False)
class NewRows:
    """A table's complete rows, which `kept` marks among those of `index`.

    blocks:   each term's columns, uncentred. Codes from `Term.levels` up are new levels.
              Those of `Design.contrasts` hold the contrast alone, without any covariate.
    size:     trials or weights, as in `Design.size`; 1 if the table does not give them.
    residual: each row's place in `Design.residual_names`.
    inflation: the columns of `Design.inflation`, if there is one.
    """

    index: pd.Index
    kept: Bools
    blocks: Mapping[str, Indicators]
    offset: Floats
    size: Floats
    residual: Ints
    inflation: Floats | None


def own_rows(design: Design) -> NewRows:
    """The rows that the design was made from."""
    contrasts = {t.name: t.block._replace(values=t.covariates[0].values) for t in design.contrasts}
    return NewRows(
        design.index,
        design.kept,
        {term.name: term.block for term in design.terms} | contrasts,
        design.offset,
        design.size,
        (design.sigma_by or constant(design.n)).codes,
        design.inflation.matrix if design.inflation else None,
    )


def read_new_rows(design: Design, data: Any, new_levels: bool, observation: bool) -> NewRows:
    """Another table's rows. What only the noise depends on is read for an `observation` alone."""
    size = _size_expression(design, data) if observation else None
    sigma_by = design.sigma_by if observation else None
    expressions = [*(c.expression for c in design.covariates.values()), design.offset_sum, size]
    numeric = [column for e in expressions if e is not None for column in e.columns]
    read = {name: factor for name, factor in design.factors.items() if not factor.made_from}
    by = grouping_columns(sigma_by.name, design.source.columns) if sigma_by else []
    names = [*read, *numeric, *by]
    # A model with no predictor needs a column only to count the rows.
    table = read_table(data, [name for name in names if name != ROW] or column_names(data)[:1])
    if ROW in names:  # these rows are not the fit's own
        table = with_row_numbers(table, start=len(design.kept) + 1)
    kept = np.ones(len(table), dtype=bool)
    for name in names:
        kept &= ~table.columns[name].missing
    if not kept.any():
        raise AnovaError("The table to predict has no row with every predictor. Fill in the gaps.")

    reader = _Reader(table, kept)
    factors = {k: reader.matched(factor, new_levels or k == ROW) for k, factor in read.items()}
    for name, factor in design.factors.items():
        if factor.made_from:
            factors[name] = _merged(factor, read[factor.made_from], factors[factor.made_from])
    values = {name: reader.evaluate(c.expression) for name, c in design.covariates.items()}
    blocks: dict[str, Indicators] = {}
    for term in Nesting(design).terms:
        if term.varying:
            blocks |= reader.contrasts(term, factors, new_levels)
        # A unit's contrasts also give its effect in a condition that it never met.
        may_be_new = new_levels or bool(term.varying) or ROW in term.factor_names
        block = reader.levels(term, factors, may_be_new) if term.factors else constant(reader.count)
        columns = [values[covariate.name] for covariate in term.covariates]
        blocks[term.name] = block._replace(values=reduce(np.multiply, columns) if columns else None)
    return NewRows(
        table.index,
        kept,
        blocks,
        reader.evaluate(design.offset_sum) if design.offset_sum else np.zeros(reader.count),
        reader.sizes(size, design) if size else np.ones(reader.count),
        reader.residual_codes(design, sigma_by, by) if sigma_by else constant(reader.count).codes,
        reader.inflation(design.inflation, values) if design.inflation else None,
    )


def _merged(factor: Factor, source: Factor, matched: Factor) -> Factor:
    """The factor of controls on other rows. A new treatment is in its last level, treated."""
    levels = np.full(matched.levels, factor.levels - 1)
    levels[source.codes] = factor.codes
    return Factor(factor.name, levels[matched.codes], factor.labels)


def _size_expression(design: Design, data: Any) -> Expression | None:
    """The trials or the weights, if the table has their columns."""
    written = design.observed.expression
    if written.kind == "call" and written.head == "cbind":
        successes, failures = written.arguments
        size = Expression("operator", "+", written.arguments)
        # With trials(n), or its longer spelling, new rows need no successes.
        if failures.head == "-" and failures.arguments[1:] == (successes,):
            size = failures.arguments[0]
    elif design.options.weights is not None:
        size = Expression("column", design.options.weights)
    else:
        return None
    try:
        if size.columns:
            read_table(data, size.columns)
    except AnovaError:
        return None
    return size


class _Reader:
    """The complete rows of a table, with errors that name the row at fault."""

    def __init__(self, table: Table, kept: Bools) -> None:
        self.table, self.kept, self.count = table, kept, int(kept.sum())

    def _first(self, bad: Bools) -> str:
        return self.table.row_name(int(np.flatnonzero(self.kept)[bad.argmax()]))

    def evaluate(self, expression: Expression) -> Floats:
        columns = {k: self.table.columns[k].numbers()[self.kept] for k in expression.columns}
        values = expression.evaluate(columns)
        if (bad := ~np.isfinite(values)).any():
            raise AnovaError(f"'{expression}' is not finite in {self._first(bad)}. Correct it.")
        return values

    def sizes(self, expression: Expression, design: Design) -> Floats:
        size = self.evaluate(expression) * np.ones(self.count)
        size = size if design.response_type.is_continuous else np.rint(size)
        if (bad := size <= 0).any():
            raise AnovaError(
                f"A new observation needs '{expression}' above zero, unlike {self._first(bad)}."
            )
        return size

    def matched(self, factor: Factor, new_levels: bool, remedy: str = _NEW_LEVELS) -> Factor:
        """The factor on these rows, with any new labels after its own."""
        column = self.table.columns[factor.name]
        codes, labels = column.levels()
        places = _places(labels, factor.labels)
        if column.spellings is None:
            # A fit saved in format 1 may hold 0.3 and 0.30000000000000004 as two levels.
            exact, numbers = pd.factorize(column.values)
            found = pd.Index(factor.labels).get_indexer(list(map(spell_number, numbers)))[exact]
            codes = np.where(found < 0, codes, len(places) + found)
            places = np.append(places, np.arange(factor.levels))
        codes = codes[self.kept]
        if (is_new := places[codes] < 0).any() and not new_levels:
            label = labels[codes[is_new.argmax()]]
            error = unknown(f"level of '{factor.name}' called", label, factor.labels)
            raise AnovaError(f"The fit cannot predict {self._first(is_new)}. {error} {remedy}")
        new = np.flatnonzero(places < 0)
        places[new] = factor.levels + np.arange(len(new))
        return Factor(factor.name, places[codes], (*factor.labels, *(labels[k] for k in new)))

    def residual_codes(self, design: Design, sigma_by: Factor, columns: list[str]) -> Ints:
        """Each row's level of `sigma_by`, which is one column or the cells of several."""
        remedy = "A new level has no residual SD of its own."
        if len(columns) == 1:
            return self.matched(sigma_by, False, remedy).codes
        known = [read_factor(design.source, design.kept, name) for name in columns]
        both = [(np.append(f.codes, self.matched(f, False, remedy).codes), f.levels) for f in known]
        cells = cross([Indicators(*pair) for pair in both])
        level = np.full(cells.levels, -1)
        level[cells.codes[: design.n]] = sigma_by.codes
        if (codes := level[cells.codes[design.n :]]).min() < 0:
            raise AnovaError(f"The fit cannot predict {self._first(codes < 0)}. {remedy}")
        return codes

    def inflation(self, inflation: Inflation, values: Mapping[str, Floats]) -> Floats:
        remedy = "A new level has no chance of an extra zero."
        codes = {k: self.matched(f, False, remedy).codes for k, f in inflation.factors.items()}
        return inflation.at(self.count, codes, values)

    def contrasts(
        self, term: Term, matched: Mapping[str, Factor], new_levels: bool
    ) -> dict[str, Indicators]:
        values = term.contrasts_at(self.count, {name: f.codes for name, f in matched.items()})
        if (is_new := np.isnan(values[:, 0])).any():
            raise AnovaError(
                f"The fit cannot predict {self._first(is_new)}, because '{term.name}' has a "
                "covariance only for the conditions in the data. Write || to allow new ones."
            )
        units = self.levels(term.contrasts[0], matched, new_levels)
        return {t.name: units._replace(values=values[:, k]) for k, t in enumerate(term.contrasts)}

    def levels(self, term: Term, matched: Mapping[str, Factor], new_levels: bool) -> Indicators:
        """Each row's level of a batch."""
        factors = tuple(matched[factor.name] for factor in term.factors)
        cells = np.vstack([term.cells, np.column_stack([factor.codes for factor in factors])])
        groups = cross([Indicators(cells[:, k], factor.levels) for k, factor in enumerate(factors)])
        level = np.full(groups.levels, -1)
        level[groups.codes[: term.levels]] = np.arange(term.levels)
        rows = groups.codes[term.levels :]
        codes = level[rows]
        if (is_new := codes < 0).any() and not new_levels:
            (label,) = cell_labels(factors, cells[[term.levels + is_new.argmax()]])
            raise AnovaError(
                f"The fit has no data for level '{label}' of '{term.name}', which "
                f"{self._first(is_new)} has. {_NEW_LEVELS}"
            )
        new = renumber(rows[is_new], groups.levels)
        codes[is_new] = term.levels + new.codes
        return Indicators(codes, term.levels + new.levels)


def _places(labels: tuple[str, ...], known: tuple[str, ...]) -> Ints:
    """Each label's place among the known ones, or -1.

    A number may be spelt another way, as 2 for 2.0, if neither side has two spellings of it.
    """
    places = pd.Index(known).get_indexer(list(labels))
    if (places < 0).any():
        mine, theirs = (
            pd.to_numeric(pd.Series(side), errors="coerce").dropna().drop_duplicates(keep=False)
            for side in (labels, known)
        )
        # Long codes that differ only past a float's precision are not the same number.
        mine = mine[mine.abs() < 2**53]
        same = mine.map(pd.Series(theirs.index, index=theirs)).dropna()
        places[same.index] = same
    return np.asarray(places)
