"""Factors on the left of a bar, as in `(a * b | subject)`.

The row `a|subject` is the batch `a:subject`, with effects that sum to zero within each subject.
They are written on an orthonormal `Term.basis`, whose coordinates are random slopes: the term's
`contrasts`. Nothing that a user is shown depends on which basis that is.

If the levels of `a` have residual SDs of their own, they may be in different units, and no row can
average over them. The bar then has no margin without `a`, and the basis is in the levels' scales.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, groupby, permutations

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.level_scales import LevelScales
from bayesanova.design.terms import Term, grouping_in_formula
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.formula.expansion import Formula, WrittenTerm
from bayesanova.io.table import Table, in_formula
from bayesanova.linalg.covariates import orthonormal
from bayesanova.linalg.indicators import cross, parents, sparse, whitening
from bayesanova.notes import Note


def with_margins(formula: Formula, table: Table) -> Formula:
    """Labels left of a bar become factors, and a correlated term of factors gains its margins.

    `(0 + a | g)` allows the same covariances as `(1 + a | g)`, so the two get the same rows.
    """
    terms: dict[object, WrittenTerm] = {}
    for term in formula.terms:
        group = term.variables - term.left
        left = {
            v._replace(use="factor")
            if v.use == "slope" and table.columns[v.expression.head].kind == "labels"
            else v
            for v in term.left
        } - group
        factors = [v for v in left if v.use == "factor" and term.correlated]
        factors.sort(key=lambda v: formula.order.index(v.expression))
        _require_few(2 ** len(factors))
        for size in range(len(factors) + 1):
            for kept in combinations(factors, size):
                own = frozenset(left.difference(factors).union(kept))
                margin = replace(term, variables=group | own, left=own)
                terms.setdefault((margin.variables, term.bar), margin)
    return replace(formula, terms=tuple(terms.values()))


def add_bases(
    terms: Sequence[Term], needs_replicates: bool, scales: LevelScales | None = None
) -> list[Term]:
    """Give each term with `varying` factors its `basis`, and drop one that adds no contrast."""
    result: list[Term] = []
    for _, members in groupby(terms, lambda term: term.bar):
        bar = list(members)
        if any(term.varying for term in bar):
            _require_few(max(term.conditions.levels for term in bar))
            bar = [term for term in bar if not (scales and _mixes_units(term, bar, scales))]
            coded = (replace(t, basis=_basis(t, bar, scales)) if t.varying else t for t in bar)
            bar = [term for term in coded if term.contrasts]
            _require_few(sum(len(term.contrasts) for term in bar))
            _require_identified(bar, needs_replicates)
        result += bar
    return result


def uncorrelated(design: Design) -> Design:
    """The same rows, with the effects of factors as independent batches."""
    if not design.factor_slopes:
        return design
    text = (
        f"The table takes {listed(term.name for term in design.factor_slopes)} as independent "
        "batches, as || would, since mean squares have no place for their correlations. "
        "mixed_model() and anova() fit those."
    )
    mates = Counter((term.bar, term.factors) for term in design.terms)
    terms = (
        replace(t, varying=(), basis=None, correlated=t.correlated and mates[t.bar, t.factors] > 1)
        for t in design.terms
    )
    return replace(design, terms=tuple(terms), notes=(*design.notes, Note("as-independent", text)))


def as_independent(batches: Sequence[Term]) -> Floats:
    """The matrix from the batches' variances to those of the nearest `uncorrelated` ones.

    A subject's mean over K conditions also holds 1/K of an independent interaction's variance.
    """
    shares = np.eye(len(batches))
    for (i, margin), (j, term) in permutations(enumerate(batches), 2):
        is_alike = margin.bar == term.bar and margin.covariates == term.covariates
        if term.varying and is_alike and parents(term.conditions, margin.conditions) is not None:
            shares[i, j] = margin.conditions.levels / term.conditions.levels
    return np.asarray(np.linalg.inv(shares))


def _mixes_units(margin: Term, bar: Sequence[Term], scales: LevelScales) -> bool:
    """Whether it averages another of the bar's terms over levels that have their own scales."""
    return not any(map(scales.tells_apart, margin.varying)) and any(
        term.covariates == margin.covariates
        and set(term.varying) > set(margin.varying)
        and all(map(scales.tells_apart, set(term.varying).difference(margin.varying)))
        for term in bar
    )


def _basis(term: Term, bar: Sequence[Term], scales: LevelScales | None) -> Floats:
    """Conditions × contrasts: what the term adds to its margins, with every condition alike."""
    own = term.conditions
    margins = [
        other.conditions.take(own.representatives())
        for other in bar
        if other.covariates == term.covariates
        and (other.conditions.levels, other.position) < (own.levels, term.position)
        and parents(own, other.conditions) is not None
    ]
    given = [column for margin in margins for column in sparse([margin]).toarray().T]
    # Going by the labels makes even the basis the same for any order of the levels.
    order = np.argsort(term.condition_labels)[::-1]
    kept, columns = orthonormal([*given, *np.eye(own.levels)[order]])
    new = [column for k, column in zip(kept, columns, strict=True) if k >= len(given)]
    basis = np.array(new if given else np.eye(own.levels)[order]).reshape(-1, own.levels).T
    if scales is None or not (apart := [f.block for f in term.varying if scales.tells_apart(f)]):
        return basis
    levels = cross(apart)
    sizes = np.sqrt(levels.sums(scales.rows**2) / levels.sums())
    return np.asarray(basis * sizes[levels.codes[own.representatives()], None])


def _require_few(columns: int) -> None:
    if columns > limits.CORRELATED_TERMS:
        raise LimitError(
            f"One random term has {columns:,} or more correlated effects for each level, and the "
            f"limit is {limits.CORRELATED_TERMS}. Write || to make them independent."
        )


def _require_identified(bar: Sequence[Term], needs_replicates: bool) -> None:
    coded = [term for term in bar if term.varying]
    if not coded:
        return
    units = coded[0].contrasts[0]
    group, plain = grouping_in_formula(units), units.block._replace(values=None)
    factors = list(dict.fromkeys(factor for term in coded for factor in term.varying))
    if between := [f.name for f in factors if parents(plain, f.block) is not None]:
        raise AnovaError(
            f"Each level of '{group}' has just one level of {listed(between)}, so it has no such "
            "effect of its own. Only factors that vary within the group go left of the '|'."
        )
    if needs_replicates and (lone := [t for t in coded if t.levels == len(t.codes)]):
        names = ":".join(in_formula(factor.name) for factor in lone[0].varying)
        structure = f", or give the residuals that covariance with us({names} | {group})"
        raise AnovaError(
            f"Each level of '{group}' has one row for each '{names}', so '{lone[0].name}' cannot "
            f"be told from the residual. Take it out of the random term"
            f"{structure * (len(lone[0].varying) == 1)}."
        )
    if not _has_every_covariance([column for term in bar for column in term.contrasts]):
        raise AnovaError(
            f"The data cannot give every covariance of {listed(term.name for term in bar)}: some "
            f"of those effects never differ within one level of '{group}', or never occur in the "
            "same one. Write || to make them independent, or take a term out."
        )


def _has_every_covariance(columns: Sequence[Term]) -> bool:
    """Whether Z E Z' is zero in every level for no symmetric E but zero."""
    values = np.column_stack([column.block.multipliers for column in columns])
    values /= np.linalg.norm(values, axis=0) + 1e-300
    if np.linalg.matrix_rank(values, rtol=1e-11) < (size := len(columns)):
        return False
    white, levels = (values @ whitening(values)).T, cross([columns[0].block])
    grams = np.array([levels.sums(a * b) for a in white for b in white])
    products = (grams @ grams.T).reshape((size,) * 4).transpose(0, 2, 1, 3)
    symmetric = (products + products.transpose(0, 1, 3, 2)).reshape(size**2, -1)
    rank = np.linalg.matrix_rank(symmetric, hermitian=True, rtol=1e-11)
    return bool(rank == size * (size + 1) // 2)
