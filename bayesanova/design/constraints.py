"""Gelman's constraints on a batch: what the other terms already say about its levels."""

import math
from collections.abc import Sequence

import numpy as np

from bayesanova.design.terms import Term
from bayesanova.linalg.blocks import Block, constant, parents, restrict
from bayesanova.linalg.rank import rank


def spanned_terms(batch: Term, terms: Sequence[Term]) -> dict[str, Block]:
    """The other terms whose columns the batch spans, by name, each written on the batch's levels.

    They are the coarser batches and the covariates that are constant within its levels.
    """
    others = [term for term in terms if term.levels < batch.levels]
    if not others:
        return {}
    block, own = batch.block, set(batch.factors)
    unnamed = {factor for term in others for factor in term.factors} - own
    settled = own | {factor for factor in unnamed if parents(block, factor.block) is not None}
    coarser = [term for term in others if settled.issuperset(term.factors)]
    first = block.representatives()
    found = {
        term.name: Block(term.codes[first], term.levels)
        if term.values is batch.values
        else restrict(term.block, block)
        for term in coarser
    }
    return {name: block for name, block in found.items() if block is not None}


def constraint_blocks(batch: Term, spanned: dict[str, Block]) -> list[Block]:
    """Everything that is projected off the batch's coefficients."""
    return [constant(batch.levels), *spanned.values()]


def free_df(batch: Term, spanned: dict[str, Block], terms: Sequence[Term]) -> int:
    """The batch's levels less the rank of its constraints. `spanned` names some of `terms`."""
    sizes = [factor.levels for factor in batch.factors]
    margins = [term for term in terms if term.name in spanned]
    bits = {factor: 1 << k for k, factor in enumerate(batch.factors)}
    is_full_table = math.prod(sizes) == batch.levels and all(
        term.values is batch.values and bits.keys() >= set(term.factors) for term in margins
    )
    if not is_full_table:
        return batch.levels - rank(constraint_blocks(batch, spanned))
    # Each set of the factors has Π(levels - 1) df, and a margin takes those of all its subsets.
    df = np.ones(1, dtype=np.intp)
    for size in sizes:
        df = np.concatenate([df, df * (size - 1)])
    subsets = np.arange(len(df))
    for margin in (0, *(sum(bits[factor] for factor in term.factors) for term in margins)):
        df[subsets & ~margin == 0] = 0
    return int(df.sum())
