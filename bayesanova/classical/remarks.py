"""What a reader of the classical table should know. Each function yields notes."""

import math
from collections.abc import Iterator

import numpy as np

from bayesanova.arrays import Bools
from bayesanova.classical.table import Analysis
from bayesanova.design.skeleton import Skeleton
from bayesanova.design.terms import Term
from bayesanova.errors import listed
from bayesanova.linalg.blocks import parents
from bayesanova.notes import Note

_FEW_LEVELS = 5
_FEW_ERROR_DF = 2


def f_test_notes(analysis: Analysis) -> Iterator[Note]:
    """Why a row has an approximate test, or none."""
    skeleton, tests = analysis.skeleton, analysis.tests
    parts = np.count_nonzero(skeleton.errors, axis=1)
    is_term = np.arange(len(parts)) < len(skeleton.steps)
    # The design's own notes already explain the rows that it marks as untestable.
    testable = np.array([*(skeleton.design.terms[s.term].testable for s in skeleton.steps), False])
    untested = np.isnan(tests.F)

    if names := _named(skeleton, (parts > 1) & ~untested):
        yield Note(
            "quasi-f",
            f"No single row is an exact error term for {names}, so the test is approximate: "
            "Satterthwaite's quasi-F, against a combination of mean squares.",
        )
    if names := _named(skeleton, (parts > 1) & (tests.den_df < _FEW_ERROR_DF)):
        yield Note(
            "unstable-quasi-f",
            f"The mean squares in the error term of {names} nearly cancel, leaving under "
            f"{_FEW_ERROR_DF} df, so the p value says little. mixed_model() is safer here.",
        )
    if names := _named(skeleton, (parts > 1) & untested):
        yield Note(
            "negative-error",
            f"There is no F test of {names}: the combination of mean squares that should divide "
            "it is not positive. mixed_model() keeps variances from going below zero.",
        )
    if names := _named(skeleton, (parts == 1) & untested):
        yield Note(
            "no-variation",
            f"There is no F test of {names}: the error term has no variation at all. Look for "
            "values that were copied or computed from one another.",
            serious=True,
        )
    if names := _named(skeleton, is_term & (skeleton.df == 0)):
        yield Note(
            "no-df-left",
            f"The other rows leave no df for {names}, so it has no sum of squares of this type.",
        )
    if names := _named(skeleton, testable & (parts == 0) & (skeleton.df > 0)):
        yield Note(
            "no-error-term",
            f"There is no F test of {names}: no combination of the other rows has the expected "
            "mean square that the test needs.",
        )


def variance_notes(analysis: Analysis) -> Iterator[Note]:
    """Moment estimates that are negative, missing or based on little."""
    variances, design = analysis.variances, analysis.skeleton.design
    if negative := [name for name, variance in variances.items() if variance < 0]:
        yield Note(
            "negative-variance",
            f"The moment estimate is negative for {listed(negative)}: the levels differ less than "
            "the rows below them predict. That happens often by chance when a variance is small; "
            "REML gives zero, and anova() an interval.",
        )
    if unknown := [name for name, variance in variances.items() if math.isnan(variance)]:
        yield Note(
            "no-moment",
            f"The mean squares cannot isolate the variance of {listed(unknown)}, so there is no "
            "moment estimate.",
        )
    if few := [term.name for term in design.terms if term.random and term.levels < _FEW_LEVELS]:
        yield Note(
            "few-levels",
            f"The variance of {listed(few)} comes from fewer than five levels, so it is very "
            "uncertain. anova() shows how uncertain.",
        )
    if slopes := [term.name for term in design.terms if term.correlated and term.covariates]:
        yield Note(
            "centred-slopes",
            f"The expected mean squares take {listed(slopes)} about the covariate's mean and leave "
            "out correlations, so the tests are exact only in a balanced design. The moment "
            "estimates allow for correlations, and give the intercepts' variance at zero.",
        )


def type_notes(skeleton: Skeleton, ss_type: int) -> Iterator[Note]:
    """Rows whose hypothesis may not be the one that the reader has in mind."""
    fixed = [term for term in skeleton.design.terms if not term.random]
    if ss_type != 1 and (lower := [t.name for t in fixed if any(_is_power(u, t) for u in fixed)]):
        yield Note(
            "slope-at-zero",
            f"The row for {listed(lower)} is adjusted for another function of the same column, so "
            "it depends on where that column has its zero. For a curve, ss_type=1 tests each power "
            "after the lower ones.",
        )
    if ss_type != 3:
        return
    at_zero = [t.name for t in fixed if any(_adds_covariate(u, t) for u in fixed)]
    if at_zero:
        yield Note(
            "tested-at-zero",
            f"Type III tests {listed(at_zero)} where the covariate that it interacts with is zero. "
            "If zero is not a value of interest, centre the covariate or use ss_type=2.",
            serious=True,
        )
    if any(note.code == "empty-cells" for note in skeleton.design.notes):
        yield Note(
            "type-3-empty-cells",
            "With empty cells, Type III rows do not compare marginal means, and what they test "
            "depends on which cells are empty. Prefer ss_type=2, or contrasts of the cell means.",
            serious=True,
        )


def _named(skeleton: Skeleton, rows: Bools) -> str:
    return listed(skeleton.names[row] for row in np.flatnonzero(rows))


def _is_power(higher: Term, lower: Term) -> bool:
    """Whether one term is on a plain column and the other on a function of that column."""
    if len(lower.covariates) != 1 or len(higher.covariates) != 1 or higher.factors != lower.factors:
        return False
    plain, derived = lower.covariates[0].expression, higher.covariates[0].expression
    return plain.kind == "column" and derived != plain and derived.columns == plain.columns


def _adds_covariate(wider: Term, term: Term) -> bool:
    return set(term.covariates) < set(wider.covariates) and (
        parents(wider.block, term.block) is not None
    )
