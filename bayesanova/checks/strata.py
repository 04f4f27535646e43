"""Finding a missing error stratum: a fixed effect that differs between the units it is varied in.

If it does differ, and the formula has no batch to say so, the effect is tested against too small an
error (Barr and others 2013). Each such batch is first screened by an approximate F test on the
residuals of a quick fit. The larger model is fitted only if the screen fires.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats
from bayesanova.checks.rewriting import Call
from bayesanova.checks.working_fit import (
    QuickFits,
    WorkingFit,
    has_even_noise,
    rank_on,
    residual_df,
)
from bayesanova.design.design import Design
from bayesanova.design.refusals import rounding_floor
from bayesanova.design.terms import Covariate, Factor, Term, lies_within
from bayesanova.errors import AnovaError, listed
from bayesanova.linalg.indicators import Indicators, constant, cross, parents, restrict
from bayesanova.linalg.span import iterated_residuals
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.tables.numbers import degrees, number, p_statement

# Significance levels, each divided among the strata screened. One stratum at the first gives the
# warning, whose remedy then takes in those at the second too (Matuschek and others 2017).
_CLEAR, _WEAK = 0.025, 0.2
# The time that the larger model may take.
_SECONDS = 1.0
_MOST_ROWS_REFITTED = 30_000
_MOST_STRATA = 64
_MOST_TESTS = 3
_FEWEST_ERROR_DF = 4
_MOST_SDS = 6.0
_LEAST_DISPERSION = 0.25


@dataclass(eq=False)
class Stratum:
    """A batch that the formula lacks: `unit` by those parts of the fixed `terms` that vary in it.

    block:   its columns; slopes are orthogonal, within each level, to what the level already has.
    coarser: the other missing strata that its columns span.
    lower:   those with slopes on a lower power of its column, which keep its origin from mattering.
    inner:   the groupings of the coarser ones and of the terms that it spans. It adds its `df`.
    error:   the random term that it is tested against, or None for the residual.
    """

    unit: Term
    factors: tuple[Factor, ...]
    covariates: tuple[Covariate, ...]
    block: Indicators
    terms: list[Term]
    df: int = 0
    coarser: list["Stratum"] = field(default_factory=list)
    lower: list["Stratum"] = field(default_factory=list)
    inner: list[Indicators] = field(default_factory=list)
    error: Term | None = None

    def added_to(self, call: Call) -> Call:
        group = [*self.unit.factors, *self.factors]
        return (
            call.with_slope(self.covariates, group) if self.covariates else call.with_batch(group)
        )


class _Screened(NamedTuple):
    stratum: Stratum
    p: float


class Missing(NamedTuple):
    """What to say, and the call, the columns and the df of the strata that a warning adds."""

    notes: list[Note]
    call: Call
    blocks: Sequence[Indicators] = ()
    df: int = 0


def missing_strata(
    call: Call, strata: list[Stratum], fits: QuickFits, spreads: Indicators | None
) -> Missing:
    """Screen a call's response for the `lacking_strata` of its design, and word the warning.

    `spreads` groups the rows by their residual SD, if they have several.
    """
    screened: list[_Screened] = []
    for error in dict.fromkeys(stratum.error for stratum in strata):
        fit = fits.evened(spreads) if spreads and error is None else fits[error]
        screened += _f_tests(call.model, [s for s in strata if s.error is error], error, fit)
    if not any(one.p * len(screened) < _CLEAR for one in screened):
        return Missing([], call)
    return _warning(call, [one for one in screened if one.p * len(screened) < _WEAK])


def lacking_strata(design: Design) -> list[Stratum]:
    """The strata that the formula lacks and the data could show, coarsest first."""
    if design.repeated is not None:
        # The screen takes residuals to be independent, and would take their drift for a stratum.
        return []
    fixed = list(design.fixed_terms)
    fixed.sort(key=lambda term: term.order)
    units = [t for t in design.batches if t.random and not t.covariates and t.levels < design.n]
    found: list[Stratum] = []
    for unit in sorted(units, key=lambda term: term.levels):
        varied = {f for f in design.factors.values() if not lies_within(unit, f)}
        for term in fixed:
            stratum = _stratum(unit, term, varied)
            if stratum is None:
                continue
            if twin := next((other for other in found if _is_same(stratum, other)), None):
                twin.terms += [term] * (term not in twin.terms)
            elif len(found) < _MOST_STRATA:
                found.append(stratum)
    found.sort(key=lambda stratum: (len(stratum.covariates), stratum.block.levels))
    kept: list[Stratum] = []
    for stratum in found:
        if _count_df(stratum, design, kept):
            kept.append(stratum)
    return kept


def _stratum(unit: Term, term: Term, varied: set[Factor]) -> Stratum | None:
    factors = tuple(factor for factor in term.factors if factor in varied)
    group = cross([unit.block, *(factor.block for factor in factors)])
    if group.levels == len(group.codes):
        return None
    first = group.representatives()[group.codes] if term.covariates else None
    covariates = tuple(c for c in term.covariates if (c.values != c.values[first]).any())
    if not factors and not covariates:
        return None
    values = np.prod([c.values for c in covariates], axis=0) if covariates else None
    return Stratum(unit, factors, covariates, group._replace(values=values), [term])


def _is_same(a: Stratum, b: Stratum) -> bool:
    is_alike = a.covariates == b.covariates and a.block.levels == b.block.levels
    return is_alike and parents(a.block, b.block) is not None


def _count_df(stratum: Stratum, design: Design, earlier: list[Stratum]) -> bool:
    """Fill in its df, error and coarser strata, and say whether the formula really lacks it."""
    block = stratum.block
    alike = [term for term in design.terms if set(term.covariates) == set(stratum.covariates)]
    finer = [term for term in alike if parents(term.block, block) is not None]
    if any(not term.random or term.levels == block.levels for term in finer):
        return False
    stratum.error = min(finer, key=lambda term: term.levels, default=None)
    stratum.coarser = [
        other
        for other in earlier
        if other.covariates == stratum.covariates and parents(block, other.block) is not None
    ]
    rows = block.representatives()
    if stratum.covariates:
        stratum.lower = [s for s in _related(stratum, earlier) if s.block.levels == block.levels]
        spanned = [term.block for term in alike if parents(block, term.block) is not None]
        stratum.inner = [b._replace(values=None) for b in spanned]
        within = _within_levels(stratum, design, earlier, design.size)
        rows = rows[within.sums(within.multipliers) > 0]
    else:
        spanned = [term.block for term in design.terms if restrict(term.block, block) is not None]
        stratum.inner = [constant(design.n), *spanned]
    stratum.inner += [other.block._replace(values=None) for other in stratum.coarser]
    stratum.df = len(rows) - rank_on(rows, stratum.inner)
    return stratum.df > 0


def _related(stratum: Stratum, others: list[Stratum]) -> Iterator[Stratum]:
    """Those with slopes on one of its columns, in its levels or finer ones."""
    columns = {column for c in stratum.covariates for column in c.expression.columns}
    for other in others:
        shares = any(columns.intersection(c.expression.columns) for c in other.covariates)
        if shares and parents(other.block, stratum.block) is not None:
            yield other


def _within_levels(
    stratum: Stratum, design: Design, others: list[Stratum], weights: Floats
) -> Indicators:
    """Slopes less each level's intercept, its modelled slopes and lower powers of the column."""
    block = stratum.block
    if block.values is None:
        return block
    before = others[: others.index(stratum)] if stratum in others else others
    related = [other.block for other in _related(stratum, before)]
    slopes = [*(term.block for term in design.batches if term.covariates), *related]
    basis = [block._replace(values=None)]
    for own in [*(b for b in slopes if parents(b, block) is not None), block]:
        values = own.multipliers
        for earlier in basis:
            values = _less(values, earlier, weights)
        # What is left in a level where the covariate is constant is rounding.
        sizes = [basis[0].sums(part**2) for part in (values, own.multipliers)]
        basis.append(block._replace(values=values * (sizes[0] > 1e-24 * sizes[1])[block.codes]))
        if own is not block and np.array_equal(own.multipliers, block.values):
            basis.pop()
    return basis[-1]


def _less(values: Floats, block: Indicators, weights: Floats) -> Floats:
    """The residuals of a weighted least-squares fit on one block."""
    lengths = block.sums(weights * block.multipliers)
    return values - block.times(block.sums(weights * values) / np.where(lengths > 0, lengths, 1.0))


def _f_tests(
    model: Model, strata: list[Stratum], error: Term | None, fit: WorkingFit
) -> Iterator[_Screened]:
    """Test strata that share an error term, which the `fit` leaves out with all finer terms."""
    from scipy.special import chdtrc, fdtrc

    design = model.design
    if error is None or error.levels == design.n:
        left, df = fit.residuals, residual_df(design)
    else:
        left, df = fit.residuals - _less(fit.residuals, error.block, fit.weights), error.df
    weights = fit.weights if has_even_noise(model) else _tempered(fit, df)
    blocks = {s: _within_levels(s, design, strata, weights) for s in strata}

    def after(some: Sequence[Stratum], values: Floats) -> Floats:
        for stratum in some:
            values = _less(values, blocks[stratum], weights)
        return values

    def squares(values: Floats) -> float:
        return float(weights @ values**2)

    # An exact fit leaves rounding error, and a separated one next to nothing of a count's variance.
    least = _LEAST_DISPERSION
    if model.family.is_continuous:
        least = rounding_floor(fit.eta) ** 2 * weights.mean()

    # One missing stratum inflates the error of another, so each is also tested against what all
    # of them leave.
    rest_df = df - sum(stratum.df for stratum in strata)
    is_shared = len(strata) > 1 and rest_df >= _FEWEST_ERROR_DF
    shared = [(squares(after(strata, left)), rest_df)] if is_shared else []
    for stratum in strata:
        coarser = [other for other in stratum.coarser if other in blocks]
        before = left
        if coarser:
            slopes = blocks[stratum].values
            inner = [b if slopes is None else b._replace(values=slopes) for b in stratum.inner]
            before = iterated_residuals(inner, left, weights)
        own = squares(after([stratum], before))
        errors = [(own, df - stratum.df - sum(other.df for other in coarser)), *shared]
        mean_square = (squares(before) - own) / stratum.df
        ratios = [(mean_square * d / ss, d) for ss, d in errors if d > 0 and ss > 0]
        if ratios and mean_square > least:
            p = min(float(fdtrc(stratum.df, d, ratio)) for ratio, d in ratios)
            if not (model.family.is_continuous or model.family.blocks):
                # Sparse rows that the fit separates add df to the error, and nothing to its sum.
                p = max(p, float(chdtrc(stratum.df, mean_square * stratum.df)))
            yield _Screened(stratum, p)


def _tempered(fit: WorkingFit, df: int) -> Floats:
    """Weights that keep the largest counts, and one outcome against long odds, from passing for a
    stratum."""
    squares = fit.residuals**2
    excess = max(float(fit.weights @ squares) - df, 0.0) / max(df, 1)
    weights = fit.weights / (1 + excess * fit.weights / fit.weights.mean())
    most = _MOST_SDS**2 * max(float(weights @ squares) / max(df, 1), 1e-12)
    return np.asarray(weights / np.maximum(weights * squares / most, 1))


def _larger(call: Call, screened: list[_Screened]) -> Call:
    for stratum in _with_coarser(screened):
        call = stratum.added_to(call)
    return call


def _with_coarser(screened: list[_Screened]) -> list[Stratum]:
    """A batch comes with its margins, as in `Error(subject / (a * b))`."""
    strata = (one.stratum for one in screened)
    return list(dict.fromkeys(other for s in strata for other in (*s.coarser, *s.lower, s)))


def _tests(call: Call) -> pd.DataFrame | None:
    """The likelihood fit's default tests, if it is quick enough to make for a warning's sake."""
    from bayesanova.engines.likelihood.fitting import fit_likelihood, has_likelihood_fit
    from bayesanova.engines.likelihood.term_tests import TermTests

    family = call.model.family
    # With many responses, or a family's own parameters, it would cost more than the fit itself.
    is_slow = call.analysis == "anova_many" or family.blocks or call.design.n > _MOST_ROWS_REFITTED
    if is_slow or not has_likelihood_fit(family):
        return None
    try:
        solution = fit_likelihood(call.read(), budget=_SECONDS)
        return TermTests(solution, 2).table("kenward-roger" if family.is_gaussian else "wald-f")
    except AnovaError:
        return None


def _affected(screened: list[_Screened]) -> list[str]:
    return list(dict.fromkeys(term.name for one in screened for term in one.stratum.terms))


def _warning(call: Call, screened: list[_Screened]) -> Missing:
    larger, names = _larger(call, screened), _affected(screened)
    units: dict[str, list[str]] = {}
    for one in screened:
        units.setdefault(one.stratum.terms[0].name, []).append(one.stratum.unit.name)
    differences = ", and ".join(
        f"the effect of '{name}' differs between the levels of {listed(own)}"
        for name, own in units.items()
    )
    text = (
        f"An error stratum is missing: {differences}. The formula does not allow for that, so "
        f"for {listed(names)} p values are too small and intervals too narrow. Use {larger}"
    )
    if (tests := _tests(larger)) is not None and (
        rows := tests.reindex(names).dropna(subset="p").head(_MOST_TESTS)
    ).size:
        results = [f"'{name}' has {_statement(row)}" for name, row in rows.iterrows()]
        text += f", under which {'; '.join(results)}"
    strata = _with_coarser(screened)
    blocks = [stratum.block for stratum in strata]
    df = sum(stratum.df for stratum in strata if stratum.error is None)
    return Missing([Note("missing-stratum", f"{text}.", serious=True)], larger, blocks, df)


def _statement(test: pd.Series) -> str:
    if np.isfinite(test.get("den_df", np.inf)):
        ratio = test["F"] if "F" in test else test["chisq"] / test["df"]
        statistic = f"F({degrees(test['df'])}, {degrees(test['den_df'])}) = {number(ratio)}"
    else:
        statistic = f"χ²({degrees(test['df'])}) = {number(test['chisq'])}"
    return f"{statistic}, {p_statement(test['p'])}"


def replicates_as_error(call: Call, strata: list[Stratum], serious: bool) -> Iterator[Note]:
    """Replicates of a treatment within a unit, where the data do not say that it matters."""
    design = call.design
    strata = [s for s in strata if not s.covariates and s.error is None]
    if not strata or not call.model.family.is_continuous:
        return
    # Rows that differ in any factor of the model are not replicates of one another.
    cells = cross([factor.block for factor in design.factors.values()])
    strata = [s for s in strata if s.block.levels >= 1.5 * s.unit.levels]
    if strata and design.n >= 1.5 * cells.levels:
        for stratum in strata:
            call = stratum.added_to(call)
        units = listed(dict.fromkeys(stratum.unit.name for stratum in strata))
        yield Note(
            "replicates-as-error",
            f"Replicates within each {units} are the error of "
            f"{listed(dict.fromkeys(stratum.terms[0].name for stratum in strata))}, which assumes "
            f"the same effect in every one. To let it vary, use {call}.",
            serious=serious,
        )
