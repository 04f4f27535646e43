"""A factorial plus controls, such as two products at two doses and an untreated plot at dose 0.

The cells between the controls and the factorial cannot exist, unlike those that merely lack data.
A factor that tells the controls from the rest gives their comparison a row, and keeps every mean
on one side of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesanova.arrays import Bools, Ints
from bayesanova.design.terms import Factor, Term, lies_within
from bayesanova.errors import AnovaError, listed
from bayesanova.linalg.indicators import Indicators, cross

_NAME = "control vs treated"
_MOST_CELLS = 100_000


def add_control_rows(terms: Sequence[Term], untreated: Sequence[str] = ()) -> list[Term]:
    """The terms, with the comparison that two of them share given to a row ahead of both.

    A control at one of the treatments' doses looks like lost cells, unless it is `untreated`.
    """
    result = list(terms)
    fixed = [term for term in terms if not term.random]
    mains = [t.factors[0] for t in fixed if len(t.factors) == 1 and not t.covariates]
    known = list(mains)
    unmet = set(untreated)
    for a, b in combinations(mains, 2):
        interact = any({a, b} <= set(term.factors) for term in fixed)
        if (control := _control_factor(a, b, interact, untreated)) is None:
            continue
        is_control = control.codes < control.levels - 1
        unmet -= {f.labels[code] for f in (a, b) for code in np.unique(f.codes[is_control])}
        if any(
            control.levels == factor.levels and lies_within(control, factor) for factor in known
        ):
            continue
        if any(factor.name == _NAME for factor in known):
            control = replace(control, name=f"{_NAME} in {a.name} and {b.name}")
        known.append(control)
        # With a:site and b:site in the model, the control's interaction with site is shared too.
        for one, other in combinations(fixed, 2):
            differing = set(one.factors) ^ set(other.factors)
            further = set(one.factors) - {a, b}
            if (
                differing == {a, b}
                and (len(one.factors), one.covariates) == (len(other.factors), other.covariates)
                and not any(_single_in(factor, control).any() for factor in further)
            ):
                result.insert(result.index(one), _row(control, one, a if a in one.factors else b))
    if unmet:
        raise AnovaError(
            f"untreated= names a level that stands outside a factorial, as water does at the only "
            f"dose that it has, but no two fixed factors leave {listed(sorted(unmet))} so. To "
            "compare each level with a control, use contrasts(..., control=)."
        )
    return result


def controlled(terms: Sequence[Term]) -> dict[str, tuple[str, int]]:
    """The factors of a factorial whose controls reuse one of their labels, as in a shared dose 0.

    Each comes with the factor that tells the controls apart, and that factor's treated level.
    """
    fixed = [term for term in terms if not term.random]
    mains = [t.factors[0] for t in fixed if len(t.factors) == 1 and not t.covariates]
    factors = dict.fromkeys(factor for term in fixed for factor in term.factors)
    found = {}
    for control in (factor for factor in mains if factor.made_from or factor.levels == 2):
        single = {f: _single_in(f, control) for f in factors if f is not control}
        inside = {f for f, is_single in single.items() if np.count_nonzero(~is_single) == 1}
        nested = {f for f in single if control.made_from and lies_within(f, control)}
        for factor in inside:
            partners = {f for term in fixed if factor in term.factors for f in term.factors}
            is_part = any(
                f in nested or (f in inside and (single[f] == single[factor]).all())
                for f in partners - {factor}
            )
            # Only an `untreated` control leaves one of its two factors crossing it.
            is_part |= len(nested) == 1
            if is_part and not lies_within(factor, control):
                found[factor.name] = control.name, int(single[factor].argmin())
    return found


def has_all_possible_cells(term: Term, terms: Sequence[Term]) -> bool:
    """Whether an interaction lacks only the cells between its controls and its factorial."""
    for other in terms:
        if other.name in term.within and len(other.factors) == 1 and not other.random:
            (control,) = other.factors
            counts = [_levels_in(factor.block, control) for factor in term.factors]
            if control not in term.factors and np.prod(counts, axis=0).sum() == term.levels:
                return True
    return False


def lone_levels(term: Term) -> list[str]:
    """The levels of a two-way interaction that could be `untreated`, to judge by its layout."""
    if len(term.factors) != 2:
        return []
    a, b = term.factors
    for factor, codes in zip(term.factors, term.cells.T, strict=True):
        labels = [factor.labels[code] for code in np.flatnonzero(np.bincount(codes) == 1)]
        if labels and _control_factor(a, b, False, labels) is not None:
            return labels
    return []


def _control_factor(
    a: Factor, b: Factor, interact: bool, untreated: Sequence[str]
) -> Factor | None:
    """A level for the factorial and one for each control, if the two factors have that shape."""
    if a.levels * b.levels > _MOST_CELLS or max(a.levels, b.levels) < 3:
        return None
    filled = np.zeros((a.levels, b.levels), dtype=bool)
    filled[a.codes, b.codes] = True
    if filled.all():
        return None
    for first, table in ((a, filled), (b, filled.T)):
        is_named = np.isin(first.labels, untreated) & (table.sum(axis=1) == 1)
        groups = np.unique(2 * _connected(table) + is_named, return_inverse=True)[1]
        parts = [table[groups == g] for g in range(groups.max() + 1)]
        parts = [part[:, part.any(axis=0)] for part in parts]
        factorials = [g for g, part in enumerate(parts) if min(part.shape) > 1]
        # Without an interaction, disconnected cells more likely mean disconnected blocks than a
        # control.
        if len(parts) > 1 and len(factorials) == 1 and (interact or parts[factorials[0]].all()):
            return _labelled(first, groups, factorials[0])
    return None


def _connected(filled: Bools) -> Ints:
    """A code for each row of a table, shared by the rows that a path of filled cells joins."""
    groups = np.arange(len(filled))
    while True:
        by_column = np.where(filled, groups[:, None], len(filled)).min(axis=0)
        lowest = np.where(filled, by_column, len(filled)).min(axis=1)
        if (lowest == groups).all():
            return np.unique(groups, return_inverse=True)[1]
        groups = lowest[lowest]


def _labelled(source: Factor, groups: Ints, treated: int) -> Factor:
    """The controls in order and then the factorial. Several controls keep their own labels."""
    order = [g for g in range(groups.max() + 1) if g != treated]
    labels = np.array(source.labels)
    names = [" + ".join(labels[groups == g]) for g in order] if order[1:] else ["control"]
    last = "treated" if "treated" not in names else "treated, in the factorial"
    codes = np.argsort([*order, treated])[groups][source.codes]
    return Factor(_NAME, codes, (*names, last), made_from=source.name)


def _row(control: Factor, model: Term, replaced: Factor) -> Term:
    """A term like `model`, with the control in place of one of its factors."""
    factors = (control, *(factor for factor in model.factors if factor is not replaced))
    block = cross([factor.block for factor in factors])
    first = block.representatives()
    return replace(
        model,
        name=":".join([f.name for f in factors] + [c.name for c in model.covariates]),
        factors=factors,
        codes=block.codes,
        cells=np.column_stack([factor.codes[first] for factor in factors]),
    )


def _levels_in(block: Indicators, outer: Factor) -> Ints:
    return np.bincount(outer.codes[cross([outer.block, block]).representatives()])


def _single_in(factor: Factor, outer: Factor) -> Bools:
    """In which levels of `outer` a factor takes just one level."""
    return np.asarray(_levels_in(factor.block, outer) == 1)
