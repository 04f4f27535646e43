"""Fixed levels that each hold little information, under a link.

The estimate of such a level is biased, since the link is curved. An average over many of them has a
smaller error but the same bias, and their number also inflates every other effect (Neyman and Scott
1948, Econometrica 16). Pooling the levels that a question averages over removes both faults. It
would bring in a third, if the richer levels had more of some treatment, so each level's mean also
depends on its allocation (Mundlak 1978, Econometrica 46).
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.terms import Covariate, Term
from bayesanova.formula.syntax import Expression
from bayesanova.linalg.indicators import Indicators, constant, parents, restrict, sparse

# Fewer levels cannot tell their own SD.
_FEWEST_LEVELS = 4
# An average's bias, in its standard errors, is up to half the root of the levels' summed variances.
_MOST_SUMMED_VARIANCE = 0.5
# With this much information, half an event moves an estimate by a twentieth of its standard error.
_AMPLE = 100.0
# An allocation is ignored if less than this share of its variance lies between the levels.
_EVEN = 0.01
_MOST_ALLOCATIONS = 30
_MOST_ENTRIES = 4_000_000


def sparse_batches(
    batches: Sequence[Term], kept: Collection[str], information: Floats
) -> tuple[Term, ...]:
    """The `batches` of many sparse levels that a question about the `kept` factors averages over.

    `information` is each row's, on its linear predictor.
    """
    asked = [term for term in batches if set(term.factor_names) <= set(kept)]
    spanned = {name for term in asked for name in (term.name, *term.within)}

    def is_sparse(term: Term) -> bool:
        block = term.centred_block
        levels = block.sums(information * block.multipliers) / term.unit**2
        return bool((1 / np.maximum(levels, 1e-9)).sum() > _MOST_SUMMED_VARIANCE)

    many = (term for term in batches if term.levels >= _FEWEST_LEVELS)
    return tuple(term for term in many if term.name not in spanned and is_sparse(term))


def half_events(terms: Sequence[Term], information: Floats) -> Floats:
    """Each row's share of half an event for every coefficient: Jeffreys's prior (Firth 1993).

    The shares are the rows' leverages, exactly so if the batches are orthogonal.
    """
    weights = np.maximum(information, 1e-12)
    leverages = _of_effects(terms, weights) + _of_slopes(terms, weights)
    return np.asarray(0.5 * np.clip(leverages, 0.0, 1.0) * (leverages > weights / _AMPLE))


def _of_effects(terms: Sequence[Term], weights: Floats) -> Floats:
    """The leverages of the intercept, and of what each batch of effects adds to its margins."""
    overall = weights / weights.sum()
    added: dict[str, Floats] = {}
    for term in sorted((t for t in terms if not t.covariates), key=lambda term: term.levels):
        margins = sum((added[name] for name in term.within if name in added), overall)
        added[term.name] = weights / term.block.times(term.block.sums(weights)) - margins
    return np.asarray(sum(added.values(), overall))


def _of_slopes(terms: Sequence[Term], weights: Floats) -> Floats:
    """The leverages that batches of slopes and then the covariates add to those."""
    coarser, leverages = {name for term in terms for name in term.within}, np.zeros(len(weights))
    slopes = [term.centred_values / term.unit for term in terms if not term.is_batch]
    slopes = [_within(constant(len(weights)), values, weights) for values in slopes]
    for term in (term for term in terms if term.is_batch and term.name not in coarser):
        slopes = [_within(term.centred_block, values, weights) for values in slopes]
        if term.values is not None:
            levels = term.block._replace(values=None)
            squares = weights * _within(levels, term.values / term.unit, weights) ** 2
            leverages += squares / levels.times(levels.sums(squares + 1e-12 * weights))
    if slopes:
        columns = np.column_stack(slopes) * np.sqrt(weights)[:, None]
        directions, lengths, _ = np.linalg.svd(columns, full_matrices=False)
        leverages += (directions[:, lengths**2 > 1e-12 * weights.sum()] ** 2).sum(axis=1)
    return leverages


def _within(block: Indicators, values: Floats, weights: Floats) -> Floats:
    """What is left of some values after their weighted fit on a block."""
    lengths = np.maximum(block.sums(weights * block.multipliers), 1e-300)
    return values - block.times(block.sums(weights * values) / lengths)


class Allocation(NamedTuple):
    """A covariate row whose value is `levels[j]` throughout level j of `batch`."""

    term: Term
    batch: Term
    levels: Floats


def with_allocations(
    design: Design, pooled: Collection[Term], exposure: Floats
) -> tuple[Design, list[Allocation]]:
    """The design with further covariates, last, that say what each pooled level was given.

    They span the level's size, and its shares of the other fixed terms. Each has unit SD.
    """
    others = [term for term in design.fixed_terms if term not in pooled]
    found: list[Allocation] = []
    for batch in (term for term in pooled if not term.covariates):
        for levels in _allocations(batch, others, exposure):
            name, values = f".allocation {len(found)}", levels[batch.codes]
            covariate = Covariate(name, values, Expression("column", name))
            codes, cells = constant(design.n).codes, np.empty((1, 0), dtype=np.intp)
            term = Term(
                name, (), (covariate,), codes, cells, values, len(design.terms) + len(found)
            )
            found.append(Allocation(term, batch, levels))
    terms = (*design.terms, *(each.term for each in found))
    return replace(design, terms=terms, layout=None) if found else design, found


def _allocations(batch: Term, others: Sequence[Term], exposure: Floats) -> Floats:
    """The leading directions in which a batch's levels differ in allocation, as rows."""
    weights = np.maximum(exposure / exposure.sum(), 1e-100)
    sizes = batch.block.sums(weights)
    columns = [np.log(sizes)[:, None] / 2]
    for term in others:
        if term.levels * batch.levels > _MOST_ENTRIES or restrict(term.block, batch.block):
            continue
        block = term.block
        if block.values is not None:
            block = block._replace(values=term.centred_values - weights @ term.centred_values)
        sums = (sparse([batch.block]).T * weights @ sparse([block])).toarray()
        lengths = np.sqrt(np.maximum(block.sums(weights * block.multipliers), 1e-300))
        columns.append(sums / sizes[:, None] / lengths)
    table = np.hstack(columns)
    # What the coarser terms say of a level is in the model already.
    for coarse in (constant(len(weights)), *(t.block for t in others if not t.covariates)):
        if (parent := parents(batch.block, coarse)) is not None:
            means = np.zeros((coarse.levels, table.shape[1]))
            np.add.at(means, parent, sizes[:, None] * table)
            table -= (means / np.bincount(parent, sizes)[:, None])[parent]
    _, lengths, directions = np.linalg.svd(np.sqrt(sizes)[:, None] * table, full_matrices=False)
    count = min(int((lengths**2 > _EVEN).sum()), _MOST_ALLOCATIONS)
    return np.asarray(directions[:count] @ table.T / lengths[:count, None])
