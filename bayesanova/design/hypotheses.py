"""What each row is adjusted for in tests of Type I, II and III, and the remarks on those tests.

The classical table and the likelihood's tests follow the same rules.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bayesanova.design.centring import adds_covariate, is_lower
from bayesanova.design.design import Design
from bayesanova.design.projections import Spaces, Step, TermSet
from bayesanova.design.remarks import nearly_within
from bayesanova.design.terms import Covariate, Term
from bayesanova.errors import AnovaError, listed
from bayesanova.linalg.indicators import restrict
from bayesanova.notes import Note

NUMERALS = ("I", "II", "III")


def type_number(ss_type: int | str) -> int:
    """The type of sums of squares that a user names, as 2 or "II"."""
    for k, numeral in enumerate(NUMERALS, 1):
        if str(ss_type).upper() in (str(k), numeral):
            return k
    raise AnovaError(f"ss_type is 1, 2 or 3, not {ss_type!r}.")


def steps_of(terms: Sequence[Term], spaces: Spaces, ss_type: int) -> list[Step]:
    """One step for each term: in sequence for Type I, and otherwise in the order given."""
    if ss_type == 1:
        order = _sequence(terms)
        steps = [Step(m, frozenset(order[:k])) for k, m in enumerate(order)]
        spaces.plan(steps)
        return steps

    everything = frozenset(range(len(terms)))
    finer = [
        frozenset(u for u in everything - {m} if _contains(terms[u], term))
        for m, term in enumerate(terms)
    ]
    units = [
        {u for u in everything - finer[m] if terms[u].random and nearly_within(terms[u], term)}
        for m, term in enumerate(terms)
    ]
    steps = [Step(m, everything - finer[m] - units[m] - {m}) for m in range(len(terms))]
    spaces.plan(steps)
    for m, step in enumerate(steps):
        if spaces.df(step) == 0:
            margins = frozenset(u for u in step.after if m in finer[u])
            steps[m] = _without_absorbers(step, margins, spaces)
        # Adjusting for slopes but not for their intercepts would tie the row to a covariate's zero.
        left_out = units[m] | (step.after - steps[m].after)
        if slopes := {u for k in left_out for u in finer[k] if is_lower(terms[k], terms[u])}:
            steps[m] = Step(m, steps[m].after - slopes)
            spaces.plan([steps[m]])
    if ss_type == 3:
        steps = [_against_all(step, finer[step.term], terms) for step in steps]
        spaces.plan(steps)
    return steps


def _contains(fine: Term, coarse: Term) -> bool:
    """Whether one term contains another by name, or nests within it in the data.

    A power contains the lower ones, so that no Type II row depends on a covariate's zero.
    """
    if coarse.covariates == fine.covariates:
        return set(coarse.factors) <= set(fine.factors) or coarse.name in fine.within
    return adds_covariate(fine, coarse)


def _without_absorbers(step: Step, margins: TermSet, spaces: Spaces) -> Step:
    """The step, unadjusted for the terms that take all its df. Their order plays no part."""

    def has_df(after: TermSet) -> bool:
        spaces.plan([Step(step.term, after)])
        return spaces.df(Step(step.term, after)) > 0

    others = frozenset(u for u in step.after - margins if has_df(margins | {u}))
    if not has_df(margins | others):  # several terms absorb it between them
        others = frozenset(u for u in others if not has_df((margins | others) - {u}))
    return Step(step.term, margins | others if has_df(margins | others) else margins)


def _against_all(step: Step, finer: TermSet, terms: Sequence[Term]) -> Step:
    """Type III: also adjust a fixed term for the fixed terms that contain it.

    Those on the same covariates span it, so they enter summing to zero. The others enter whole,
    which tests the term where their further covariates are zero.
    """
    own = terms[step.term]
    fixed = frozenset(u for u in finer if not (terms[u].random or own.random))
    coded = frozenset(u for u in fixed if terms[u].covariates == own.covariates)
    return Step(step.term, step.after | (fixed - coded), coded)


def _sequence(terms: Sequence[Term]) -> list[int]:
    """Type I: fixed before random, main effects as written, then two-way terms and so on.

    A term goes ahead of any that spans it, which would otherwise leave it nothing.
    """

    def as_written(m: int) -> tuple[bool, int, int]:
        term = terms[m]
        return term.random, term.order, term.position

    def spans(fine: Term, coarse: Term) -> bool:
        if coarse.is_batch:
            return coarse.name in fine.within
        return restrict(coarse.block, fine.block) is not None

    order: list[int] = []
    for m in sorted(range(len(terms)), key=as_written):
        ahead_of = (k for k, u in enumerate(order) if spans(terms[u], terms[m]))
        order.insert(next(ahead_of, len(order)), m)
    return order


def few_level_notes(random: Iterable[Term]) -> Iterator[Note]:
    if few := [term.name for term in random if term.levels == 2]:
        yield Note(
            "few-levels",
            f"The variance of {listed(few)} rests on two levels, which say almost nothing about "
            "it. Report its interval from anova(), or make the term fixed.",
        )


def type_notes(design: Design, ss_type: int) -> Iterator[Note]:
    """Rows whose hypothesis may not be the one that the reader has in mind."""
    if ss_type != 3:
        return
    fixed = list(design.fixed_terms)
    at_zero = [
        t.name
        for t in fixed
        if any(adds_covariate(u, t) and not _is_centred(design, u, t) for u in fixed)
    ]
    if at_zero:
        yield Note(
            "tested-at-zero",
            f"Type III tests {listed(at_zero)} where the covariate is zero, as R and SAS do. If "
            "zero is not a value of interest, centre the covariate or use ss_type=2.",
            serious=True,
        )
    if any(note.code == "empty-cells" for note in design.notes):
        yield Note(
            "type-3-empty-cells",
            "With empty cells, Type III rows do not compare marginal means, and what they test "
            "depends on which cells are empty. Prefer ss_type=2, or contrasts of the cell means.",
            serious=True,
        )


def _is_centred(design: Design, wider: Term, term: Term) -> bool:
    """Whether the covariates that `wider` adds are zero within half an SD of the data's middle."""

    def is_near(covariate: Covariate) -> bool:
        expression, values = covariate.expression, covariate.values
        means = {name: design.numbers(name).mean(keepdims=True) for name in expression.columns}
        # A centred covariate's square has no mean of zero, but is zero at the mean.
        nearest = np.fmin(abs(values.mean()), abs(expression.evaluate(means)))
        return bool((nearest < values.std() / 2).all())

    return all(is_near(c) for c in wider.covariates if c not in term.covariates)
