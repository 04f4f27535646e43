"""Which terms are random."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesanova.design.formula import Formula
from bayesanova.design.terms import Factor, Term
from bayesanova.errors import unknown
from bayesanova.linalg.blocks import Block, cross, parents


def assign_roles(
    terms: Sequence[Term], formula: Formula, declared: tuple[str, ...] | None
) -> tuple[list[Term], set[int]]:
    """The terms with `random` set, and the positions of those that only nesting made random."""
    bare = [term for term in terms if term.bar is None and term.is_batch]
    stated = [_declared_factors(name, formula) for name in declared or ()]
    implied = [] if declared == () else _nested_groups(terms, bare, formula)

    def contains(term: Term, groups: list[set[str]]) -> bool:
        return any(group <= _names(term) for group in groups)

    explicit = {t.position for t in terms if t.bar is not None or contains(t, stated)}
    inferred = {term.position for term in bare if contains(term, implied)} - explicit
    return [replace(t, random=t.position in explicit | inferred) for t in terms], inferred


def _declared_factors(name: str, formula: Formula) -> set[str]:
    columns = {c for term in formula.terms for v in term.variables for c in v.expression.columns}
    parts = {name} if name in columns else {part.strip() for part in name.split(":")}
    if not parts <= columns:
        raise unknown("factor in the formula, for random=, called", name, sorted(columns))
    return parts


def _nested_groups(terms: Sequence[Term], bare: list[Term], formula: Formula) -> list[set[str]]:
    """Sets of factors that make any bare term holding them random."""
    factors = list(dict.fromkeys(factor for term in terms for factor in term.factors))
    holders = {f: [g for g in factors if _lies_within(f.block, g)] for f in factors if bare}
    controlled = _factorial_plus_control(holders)
    groups = [
        {factor.name}
        for factor, outer in holders.items()
        if any(factor not in controlled.get(holder, ()) for holder in outer)
    ]
    for term in bare:
        if term.covariates or len(term.factors) == 1:
            continue
        if any(set(term.factors) <= {g, *inside} for g, inside in controlled.items()):
            continue
        # A factor that holds one of the term's own factors has been dealt with above.
        others = set(factors) - {g for f in term.factors for g in (f, *holders[f])}
        is_slashed = formula.terms[term.position].slashed
        if is_slashed or any(_lies_within(term.block, other) for other in others):
            groups.append(_names(term))
    also_bare = [_names(term) for term in bare if not term.covariates]
    return groups + [
        _names(term)
        for term in terms
        if term.bar is not None and not term.covariates and _names(term) not in also_bare
    ]


def _factorial_plus_control(holders: dict[Factor, list[Factor]]) -> dict[Factor, set[Factor]]:
    """For each factor with a control level, the crossed factors that have one level there."""
    found: dict[Factor, set[Factor]] = {}
    for a, b in combinations(holders, 2):
        shared = [outer for outer in holders[a] if outer in holders[b]]
        if not shared or a in holders[b] or b in holders[a]:
            continue
        cells = cross([a.block, b.block])
        if cells.levels == max(a.levels, b.levels):
            continue
        for outer in shared:
            if (np.bincount(outer.codes[cells.representatives()]) == 1).any():
                found.setdefault(outer, set()).update((a, b))
    return found


def _lies_within(block: Block, outer: Factor) -> bool:
    return block.levels > outer.levels and parents(block, outer.block) is not None


def _names(term: Term) -> set[str]:
    return {factor.name for factor in term.factors}
