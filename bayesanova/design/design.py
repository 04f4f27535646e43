"""The frozen description of an experiment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesanova.arrays import Bools, Floats, Ints, end_to_end
from bayesanova.design.dropped import no_such
from bayesanova.design.inflation import Inflation
from bayesanova.design.layout import Layout
from bayesanova.design.repeated import Repeated
from bayesanova.design.terms import RESIDUAL, Covariate, Factor, Response, ResponseType, Term
from bayesanova.errors import AnovaError
from bayesanova.formula.syntax import Expression
from bayesanova.linalg.indicators import Indicators, constant, renumber
from bayesanova.notes import Note

if TYPE_CHECKING:
    import pandas as pd

    from bayesanova.io.table import Table


@dataclass(frozen=True)
class Options:
    """What the user said besides the formula. With the table, it rebuilds the design.

    `sheet` and `missing` have done their work once the table is read. A remedy repeats them.
    """

    family: str = "gaussian"
    random: tuple[str, ...] | None = None
    weights: str | None = None
    sigma_by: str | None = None
    event: str | None = None
    levels: tuple[str, ...] | None = None
    zero_inflation: str | None = None
    frequencies: str | None = None
    untreated: tuple[str, ...] | None = None
    sheet: str | int | None = None
    missing: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A formula as read against a table. Arrays cover the complete rows only.

    terms:           the table's rows in order, without the residual.
    source, kept:    the columns as read, with every input row, and which rows are used.
    offset_sum:      what `offset` was computed from; None if there is none, and it is zero.
    residual_df:     rows less the rank of the whole model.
    layout:          its strata, if the design is orthogonal or lacks only a few rows to be so.
    readings:        for each numeric column, how it was read, in words.
    inferred_random: bare terms that count as random because they are nested.
    repeated:        the formula's covariance term, if it has one.
    inflation:       the terms of `zero_inflation`, whose variables are among the design's.
    copies:          with `frequencies`, how many rows of `source` each of the user's rows became.
    """

    formula: str
    options: Options
    response_type: ResponseType
    response: Response | None
    terms: tuple[Term, ...]
    factors: Mapping[str, Factor]
    covariates: Mapping[str, Covariate]
    weights: Floats | None
    offset: Floats
    offset_sum: Expression | None
    sigma_by: Factor | None
    source: Table
    kept: Bools
    residual_df: int
    residual_stratum: int
    layout: Layout | None
    readings: Mapping[str, str]
    inferred_random: tuple[str, ...]
    notes: tuple[Note, ...]
    repeated: Repeated | None = None
    inflation: Inflation | None = None
    copies: Ints | None = None

    @cached_property
    def n(self) -> int:
        """The number of rows used."""
        return int(self.kept.sum())

    @property
    def lost(self) -> Bools:
        """The rows of `source` that were left out. One with a frequency of 0 was never there."""
        name = self.options.frequencies
        return (
            ~self.kept if name is None else ~self.kept & (self.source.columns[name].numbers() != 0)
        )

    @property
    def observed(self) -> Response:
        """The response, for an analysis that needs one."""
        if self.response is None:
            raise AnovaError("The formula needs a response on the left of '~', as in 'y ~ group'.")
        return self.response

    @property
    def less_offset(self) -> Floats:
        """The response less its offset, for a family whose link is the identity."""
        return self.observed.values - self.offset

    @property
    def is_binary(self) -> bool:
        """Whether every row is a single success or failure."""
        return self.response_type.has_trials and bool(self.size.max() <= 1)

    @property
    def nugget(self) -> Term | None:
        """The batch with a level for each row that stands beside correlated residuals."""
        own = (t for t in self.batches if t.random and not t.covariates and t.levels == self.n)
        return None if self.repeated is None else next(own, None)

    @property
    def is_balanced(self) -> bool:
        """Whether the terms are orthogonal factors, with no row missing. Weights play no part."""
        return self.layout is not None and not len(self.layout.missing)

    @cached_property
    def size(self) -> Floats:
        """Each row's `size` in the sense of `bayesanova.model.families`: trials, weight or 1."""
        if self.response is not None and self.response.trials is not None:
            return self.response.trials
        return np.ones(self.n) if self.weights is None else self.weights

    @cached_property
    def batches(self) -> tuple[Term, ...]:
        """The terms that have a variance in the Bayesian model."""
        return tuple(term for term in self.terms if term.is_batch)

    @cached_property
    def fixed_terms(self) -> tuple[Term, ...]:
        """Those that the classical table and REML take as fixed, covariates among them."""
        return tuple(term for term in self.terms if not term.random)

    @cached_property
    def random_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term.random)

    @cached_property
    def factor_slopes(self) -> tuple[Term, ...]:
        """The terms with factors left of a `|`."""
        return tuple(term for term in self.terms if term.varying)

    @cached_property
    def contrasts(self) -> tuple[Term, ...]:
        """The contrasts of the `factor_slopes`, whose coefficients follow all the terms'."""
        return tuple(own for term in self.factor_slopes for own in term.contrasts)

    @cached_property
    def covariate_terms(self) -> tuple[Term, ...]:
        """The terms that are a single slope."""
        return tuple(term for term in self.terms if not term.is_batch)

    @cached_property
    def uncentred_slopes(self) -> Mapping[Term, Term]:
        """Slopes that cannot be centred, as in `(x || g)`, with their intercepts at x = 0."""
        plain = {term.factors: term for term in self.batches if not term.covariates}
        slopes = (term for term in self.batches if term.covariates and term.bar is not None)
        return {t: plain[t.factors] for t in slopes if t.factors in plain and not t.centring}

    @cached_property
    def centred(self) -> Design:
        """The design with the Bayesian model's columns for its batches, as if written so."""
        if not any(term.centring for term in self.batches):
            return self
        terms = (replace(t, values=t.centred_block.values, centring=()) for t in self.terms)
        return replace(self, terms=tuple(terms))

    @cached_property
    def residual_names(self) -> tuple[str, ...]:
        """The last rows of the Bayesian table: one, one for each `sigma_by` level, or none."""
        if not self.response_type.has_residual:
            return ()
        if self.sigma_by is None:
            return (RESIDUAL,)
        return tuple(f"{RESIDUAL}[{label}]" for label in self.sigma_by.labels)

    @cached_property
    def row_names(self) -> tuple[str, ...]:
        """Every row of the Bayesian table."""
        return (*(term.name for term in self.terms), *self.residual_names)

    @property
    def sd_names(self) -> list[str]:
        """The rows that have a sigma: all but the covariates."""
        return [*(term.name for term in self.batches), *self.residual_names]

    @property
    def strata(self) -> list[int]:
        """The stratum of each of `row_names`."""
        residuals = [self.residual_stratum] * len(self.residual_names)
        return [*(term.stratum for term in self.terms), *residuals]

    @cached_property
    def slices(self) -> Mapping[str, slice]:
        """Where each term lies in a coefficient vector, whose entry 0 is the intercept."""
        terms = (*self.terms, *self.contrasts)
        places = end_to_end((term.levels for term in terms), start=1)
        return {term.name: place for term, place in zip(terms, places, strict=True)}

    @property
    def slope_places(self) -> list[int]:
        """Where the `covariate_terms` lie in a coefficient vector."""
        return [self.slices[term.name].start for term in self.covariate_terms]

    def fill_factor_slopes(self, coefficients: Floats) -> None:
        """In coefficients × draws, set the effects of the `factor_slopes` from their contrasts."""
        for term in self.factor_slopes:
            coefficients[self.slices[term.name]] = sum(
                block.multipliers[:, None] * coefficients[self.slices[own.name]][block.codes]
                for own, block in zip(term.contrasts, term.from_contrasts, strict=True)
            )

    @property
    def coefficient_count(self) -> int:
        """The length of a coefficient vector."""
        return 1 + sum(term.levels for term in (*self.terms, *self.contrasts))

    def term(self, name: str) -> Term:
        """Look a term up by its row name, with its parts in any order."""
        for key in (str, _parts, _bare_parts):
            for term in (*self.terms, *self.contrasts):
                if key(term.name) == key(str(name)):
                    return term
        raise no_such("term", name, (term.name for term in self.terms), self.notes)

    def blocks_on(self, rows: Ints) -> list[Indicators]:
        """The intercept's and each term's columns on some rows, without the levels they lack."""
        parts = (term.block.take(rows) for term in self.terms)
        own = (renumber(part.codes, part.levels)._replace(values=part.values) for part in parts)
        return [constant(len(rows)), *own]

    def numbers(self, column: str) -> Floats:
        """A numeric column as it was read, on the rows used."""
        return self.source.columns[column].numbers()[self.kept]

    def row_name(self, row: int) -> str:
        """Where the user would find one of the rows used, such as 'line 9'."""
        return self.source.row_name(int(np.flatnonzero(self.kept)[row]))

    @property
    def index(self) -> pd.Index:
        """The index of the input table, incomplete rows included."""
        return self.source.index


def _parts(name: str) -> list[list[str]]:
    return [sorted(part.strip(" `") for part in side.split(":")) for side in name.split("|")]


def _bare_parts(name: str) -> list[list[str]]:
    """As `_parts`, without any C(), factor() or I()."""

    def bare(part: str) -> str:
        head, bracket, rest = part.partition("(")
        return rest[:-1].strip(" `") if bracket and head in ("C", "factor", "I") else part

    return [sorted(map(bare, side)) for side in _parts(name)]
