"""Dropping terms that add nothing: repeats, the residual by another name, and those of no df.

Each note opens with the term's name in quotes, by which `dropped.py` finds it again.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

from bayesanova.design.constraints import free_df, spanned_terms
from bayesanova.design.terms import Term, grouping_in_formula, lies_within
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.formula.expansion import Formula
from bayesanova.linalg.covariates import orthonormal
from bayesanova.linalg.indicators import restrict
from bayesanova.notes import Note

type Pruned = tuple[list[Term], list[Note]]


def merge_with_residual(terms: Sequence[Term], rows: int, is_binary: bool, decays: bool) -> Pruned:
    """Drop the batches with one row per level, whose variance no data could separate.

    If the residuals' correlation `decays`, random effects are told from them: they are a nugget.
    """
    per_row = [term for term in terms if term.is_batch and term.levels == rows]
    per_row = [t for t in per_row if not decays or t.bar is None or t.covariates]
    names = list(dict.fromkeys(term.name for term in per_row))
    if per_row and is_binary:
        raise AnovaError(
            f"'{names[0]}' has one row for each level, and single 0/1 outcomes or ratings say "
            "nothing about its variance. Take it out of the formula."
        )
    if per_row and len(per_row) == len(terms):
        raise AnovaError(
            f"'{names[0]}' has one row for each level, so its variance cannot be told from the "
            "residual's. Some levels need more than one row."
        )
    text = "'{}' has one row for each level, so it is the residual and is shown as 'Residual'."
    notes = [Note("no-replication", text.format(name)) for name in names]
    return [term for term in terms if term not in per_row], notes


def drop_collinear_covariates(terms: Sequence[Term]) -> Pruned:
    """Drop each covariate row that those before it determine."""
    distinct = {frozenset(t.covariates): t for t in reversed(terms) if not t.is_batch}
    slopes = sorted(distinct.values(), key=lambda term: term.position)
    kept = [slopes[k] for k in orthonormal([term.block.multipliers for term in slopes])[0]]
    text = "'{}' is a linear function of the covariates before it, so it was dropped."
    notes = [Note("collinear", text.format(t.name), serious=True) for t in slopes if t not in kept]
    return [term for term in terms if term.is_batch or term in kept], notes


def merge_repeats(terms: Sequence[Term], formula: Formula, all_fixed: bool) -> Pruned:
    """Keep one of each set of batches that group the rows alike: a fixed one, or the plainest.

    `all_fixed` says that no bare factor may be taken for the units of another.
    """
    bar_sizes = Counter(term.bar for term in terms)

    def preference(term: Term) -> tuple[int, ...]:
        mates = 0 if term.bar is None else bar_sizes[term.bar]
        written = len(formula.terms[term.position].variables)
        return term.random, -mates * term.correlated, -mates, written, term.position

    def columns(term: Term) -> set[str]:
        return {str(variable.expression) for variable in formula.terms[term.position].variables}

    kept: list[Term] = []
    lost_units: list[Term] = []
    shared: list[Term] = []
    notes = []
    for term in sorted(terms, key=preference):
        twin = next((other for other in kept if _same_columns(term, other)), None)
        if twin is None:
            kept.append(term)
            continue
        if term.correlated and twin.random:
            shared.append(term)
        units = columns(term) - columns(twin)
        is_lone_factor = len(term.factors) == 1 and term.factors != twin.factors
        could_be_units = is_lone_factor and not (term.covariates or all_fixed)
        if units and not twin.random and (term.random or could_be_units):
            lost_units.append(term)
            text = (
                f"Each level of '{twin.name}' has just one {listed(sorted(units))}, so the two "
                f"cannot be told apart. They share the row '{twin.name}', which has no F test."
            )
            notes.append(Note("unreplicated-units", text, serious=True))
        elif term.name != twin.name:
            is_alias = not term.random and not columns(twin) <= columns(term)
            text = f"'{term.name}' groups the rows just as '{twin.name}' does, so they are one row."
            notes.append(Note("same-grouping", text, serious=is_alias))
        elif columns(term) == columns(twin):
            role = "random" if twin.random else "fixed"
            text = f"'{term.name}' is in the formula twice. It is one row, and {role}."
            notes.append(Note("same-grouping", text))
    _require_whole_bars(shared, kept)
    return _without_tests(sorted(kept, key=lambda term: term.position), lost_units), notes


def _require_whole_bars(shared: Sequence[Term], kept: Sequence[Term]) -> None:
    """One row cannot take part in two sets of correlations, and neither has the better claim."""
    for term in shared:
        if any(other.bar == term.bar for other in kept):
            group = grouping_in_formula(term)
            raise AnovaError(
                f"'{term.name}' is in two random terms, with different correlations in each. Write "
                f"one term, as in (x + z | {group}), or keep them apart, as in (x | {group}) + "
                f"(0 + z | {group})."
            )


def count_df(terms: Sequence[Term]) -> Pruned:
    """Give each batch its `within` and `df`, and drop those left with no df."""
    by_name = {term.name: term for term in terms}
    if len(by_name) < len(terms):
        name = Counter(term.name for term in terms).most_common(1)[0][0]
        raise AnovaError(f"Two rows would be called '{name}'. Rename the column that holds a ':'.")
    counted: list[Term] = []
    notes = []
    for term in terms:
        if term.is_batch:
            spanned = spanned_terms(term, terms)
            within = [
                name
                for name in spanned
                if by_name[name].is_batch and by_name[name].covariates == term.covariates
            ]
            try:
                df = free_df(term, spanned, terms)
            except LimitError as error:
                raise LimitError(
                    f"The df of '{term.name}' cannot be counted: too many large batches cross "
                    "within it. Leave out the highest interactions."
                ) from error
            term = replace(term, within=tuple(within), df=df)
            if df == 0:
                notes.append(_no_df_note(term, list(spanned)))
        counted.append(term)
    lost = {term.name: term for term in counted if term.df == 0}
    counted = [replace(t, within=tuple(k for k in t.within if k not in lost)) for t in counted]
    kept = [term for term in counted if term.df]
    # The rows that remain would predict an empty cell as if the formula had no interaction.
    if gapped := [t for t in counted if not (t.df or t.random) and empty_cells(t, 1)]:
        kept[0] = replace(kept[0], absorbed=tuple(gapped))
    return _without_tests(kept, [term for term in lost.values() if term.random]), notes


def empty_cells(term: Term, most: int) -> list[str]:
    """The first few combinations of the term's factors that have no rows, as '(b, y)'."""
    seen = set(map(tuple, term.cells.tolist()))
    grid = product(*(range(factor.levels) for factor in term.factors))
    return [
        "(" + ", ".join(f.labels[code] for f, code in zip(term.factors, cell, strict=True)) + ")"
        for cell in islice((cell for cell in grid if cell not in seen), most)
    ]


def _no_df_note(term: Term, spanned: list[str]) -> Note:
    text = f"'{term.name}' has no df left after {listed(spanned)}, so it was dropped."
    cells = [] if term.random else empty_cells(term, 4)
    if term.random:
        text += " The fixed terms that needed it as their error term have no F test."
    elif cells:
        text += (
            f" There are no rows for {', '.join(cells)}, so the means that need them are missing."
        )
    else:
        text += " Any effect that it has is counted as theirs."
    return Note("no-df", text, serious=not cells)


def _same_columns(a: Term, b: Term) -> bool:
    alike = a.is_batch and a.levels == b.levels and a.covariates == b.covariates
    return alike and lies_within(a, b)


def _without_tests(terms: list[Term], lost: list[Term]) -> list[Term]:
    """Mark the fixed terms whose error term would have been one of the lost random batches."""

    def holds(outer: Term, inner: Term) -> bool:
        return restrict(inner.block, outer.block) is not None

    for units in lost:
        inside = [term for term in terms if holds(units, term)]
        errors = [term for term in inside if term.random]
        orphans = [t for t in inside if not t.random and not any(holds(e, t) for e in errors)]
        terms = [replace(term, testable=False) if term in orphans else term for term in terms]
    return terms
