"""The warning on terms that count as random only because they are nested."""

from dataclasses import replace

import numpy as np

from bayesanova.classical.squares import f_tests, mean_squares, sums_of_squares
from bayesanova.design.design import Design
from bayesanova.design.skeleton.table import Skeleton, skeleton_of
from bayesanova.design.terms import grouping_in_formula
from bayesanova.errors import LimitError, listed
from bayesanova.notes import Note
from bayesanova.tables.numbers import degrees, number, p_statement

# Every analysis waits for this note, so its numbers are left out unless they come quickly.
_SECONDS = 0.25
_MOST_ROWS_BY_PAIRS = 5e6
_MOST_TESTS = 2


def nesting_note(design: Design) -> Note:
    """Say what was inferred, with the F tests that it changes under both readings."""
    names = design.inferred_random
    random = [set(term.factors) for term in design.terms if term.random and not term.covariates]
    holders = [n for n in names if any(part < set(design.term(n).factors) for part in random)]
    nested = [name for name in names if name not in holders]
    reasons = [
        f"{listed(some)} {many if len(some) > 1 else one}"
        for some, one, many in (
            (nested, "is nested", "are nested"),
            (holders, "holds a random term", "hold a random term"),
        )
        if some
    ]
    opening = f"{' and '.join(reasons)}, so {'they are' if names[1:] else 'it is'} taken as random"
    tests = " ".join(_changed_tests(design)) or (
        "The terms above are judged against the variation among those units, not among the rows "
        "within them."
    )
    first = design.term((nested or holders)[0])
    closing = (
        "If the levels at hand are the only ones of interest, random=[] makes every bare term "
        f"fixed; to confirm this reading, write (1|{grouping_in_formula(first)})."
    )
    return Note("nested-random", f"{opening}. {tests} {closing}", serious=True)


def _changed_tests(design: Design) -> list[str]:
    if not design.family.is_gaussian or design.n * len(design.terms) ** 2 > _MOST_ROWS_BY_PAIRS:
        return []
    try:
        as_read = skeleton_of(design, seconds=_SECONDS)
    except LimitError:
        return []
    barred = tuple(m for m, term in enumerate(design.terms) if term.bar is not None)
    as_fixed = replace(as_read, random=barred)
    changed = np.flatnonzero((as_read.errors != as_fixed.errors).any(axis=1)).tolist()
    rows = sorted(changed, key=lambda row: design.terms[row].random)[:_MOST_TESTS]
    first, second = (_tests_in_words(skeleton, rows) for skeleton in (as_read, as_fixed))
    return [
        f"'{as_read.names[row]}' {one}; under the fixed reading it {other}."
        for row, one, other in zip(rows, first, second, strict=True)
    ]


def _tests_in_words(skeleton: Skeleton, rows: list[int]) -> list[str]:
    errors = [skeleton.error_terms[row] for row in rows]
    words = [f"is tested against '{error}'" if error else "has no test" for error in errors]
    if skeleton.design.response is None:
        return words
    sums = sums_of_squares(skeleton, skeleton.design.less_offset)
    tests = f_tests(skeleton, mean_squares(skeleton, sums))
    for k, row in enumerate(rows):
        if np.isfinite(tests.F[row]):
            df = f"{degrees(skeleton.df[row])}, {degrees(tests.den_df[row])}"
            words[k] += f", F({df}) = {number(tests.F[row])}, {p_statement(tests.p[row])}"
    return words
