"""The order of the table's rows: stratum by stratum, each closed by its error term."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bayesanova.design.constraints import spanned_terms
from bayesanova.design.layout import Layout
from bayesanova.design.terms import Term


def arrange(terms: Sequence[Term], layout: Layout | None) -> tuple[tuple[Term, ...], int]:
    """The terms in order with their strata numbered, and the number of the residual's stratum."""
    random = [term for term in terms if term.random]
    inside = {batch: _rows_inside(batch, terms, layout) for batch in random}
    errors = {term: _nearest([r for r in random if term in inside[r]], inside) for term in terms}
    heads = [batch for batch in random if any(batch in found for found in errors.values())]

    def head_of(term: Term) -> Term | None:
        mates = [head for head in heads if term.bar is not None and head.bar == term.bar]
        return term if term in heads else next(iter(errors[term] + mates), None)

    strata: dict[Term | None, list[Term]] = {}
    for term in terms:
        strata.setdefault(head_of(term), []).append(term)
    last = strata.pop(None, [])
    ordered: list[list[Term]] = []
    while strata:
        needed = {e for h, rows in strata.items() for t in rows for e in errors[t] if e is not h}
        head = next((head for head in strata if head not in needed), next(iter(strata)))
        ordered.append(sorted(strata.pop(head), key=lambda term: term is head))

    bar_sizes = Counter(term.bar for term in terms)
    arranged = tuple(
        replace(term, stratum=number, correlated=term.correlated and bar_sizes[term.bar] > 1)
        for number, rows in enumerate([*ordered, last])
        for term in rows
    )
    return arranged, len(ordered)


def _rows_inside(batch: Term, terms: Sequence[Term], layout: Layout | None) -> set[Term]:
    """The rows whose contrasts are all contrasts between the levels of a random batch."""
    if layout is None:
        names = spanned_terms(batch, terms)
        return {term for term in terms if term.name in names}
    covers = layout.lattice.covers & (layout.lattice.df > 0)

    def is_inside(term: Term) -> bool:
        coarser = covers[[0, *(layout.place[name] for name in term.within)]].any(axis=0)
        own = covers[layout.place[term.name]] & ~coarser
        return not (own & ~covers[layout.place[batch.name]]).any()

    return {term for term in terms if term is not batch and is_inside(term)}


def _nearest(batches: list[Term], inside: dict[Term, set[Term]]) -> list[Term]:
    return [batch for batch in batches if inside[batch].isdisjoint(batches)]
