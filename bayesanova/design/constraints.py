"""Gelman's constraints on a batch: what the other terms already say about its levels."""

from collections.abc import Sequence

from bayesanova.design.terms import Term
from bayesanova.linalg.blocks import Block, constant, restrict


def spanned_terms(batch: Term, terms: Sequence[Term]) -> dict[str, Block]:
    """The other terms whose columns the batch spans, by name, each written on the batch's levels.

    They are the coarser batches and the covariates that are constant within its levels.
    """
    others = (term for term in terms if term is not batch and term.levels < batch.levels)
    found = {term.name: restrict(term.block, batch.block) for term in others}
    return {name: block for name, block in found.items() if block is not None}


def constraint_blocks(batch: Term, spanned: dict[str, Block]) -> list[Block]:
    """Everything that is projected off the batch's coefficients."""
    return [constant(batch.levels), *spanned.values()]
