"""Remarks that hold for the classical table and the likelihood fit alike."""

from collections.abc import Iterable, Iterator

from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.errors import listed
from bayesanova.linalg.blocks import parents
from bayesanova.notes import Note

_FEW_LEVELS = 5


def few_level_notes(random: Iterable[Term]) -> Iterator[Note]:
    if few := [term.name for term in random if term.levels < _FEW_LEVELS]:
        yield Note(
            "few-levels",
            f"The variance of {listed(few)} comes from fewer than five levels, so it is very "
            "uncertain. anova() shows how uncertain.",
        )


def type_notes(design: Design, ss_type: int) -> Iterator[Note]:
    """Rows whose hypothesis may not be the one that the reader has in mind."""
    fixed = [term for term in design.terms if not term.random]
    if ss_type != 1 and (lower := [t.name for t in fixed if any(_is_power(u, t) for u in fixed)]):
        yield Note(
            "slope-at-zero",
            f"The row for {listed(lower)} is adjusted for another function of the same column, so "
            "it depends on where that column has its zero. For a curve, the classical table with "
            "ss_type=1 tests each power after the lower ones.",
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
    if any(note.code == "empty-cells" for note in design.notes):
        yield Note(
            "type-3-empty-cells",
            "With empty cells, Type III rows do not compare marginal means, and what they test "
            "depends on which cells are empty. Prefer ss_type=2, or contrasts of the cell means.",
            serious=True,
        )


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
