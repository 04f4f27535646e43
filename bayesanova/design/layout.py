"""Recognising a balanced orthogonal design, whole or with a few rows missing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesanova.arrays import Ints
from bayesanova.design.terms import Factor, Term
from bayesanova.linalg.blocks import Block, constant, cross, parents
from bayesanova.linalg.lattice import Lattice, lattice_of, product_lattice

# Beyond this many missing rows for each cell, filling them in costs more than it saves.
_MISSING_PER_CELL = 0.3
_ALWAYS_FEW = 16


@dataclass(frozen=True, eq=False)
class Layout:
    """The complete design: `replicates` rows in each cell, over which `lattice` lies.

    place:   each term's grouping in the lattice, by name. It may have levels that no row shows.
    cells:   the cell of each observed row.
    missing: the cell of each row that is absent; empty for a balanced design.
    """

    lattice: Lattice
    place: Mapping[str, int]
    replicates: int
    cells: Block
    missing: Ints

    def rank(self) -> int:
        """The rank of the model on the observed rows, by the missing-plot identity.

        The complete design loses a dimension for each vector in its span that lives on the empty
        cells alone, which is a null vector of the residual projection restricted to those cells.
        """
        empty = np.flatnonzero(self.cells.sums() == 0)
        residual = np.eye(len(empty))
        for grouping, sign in zip(self.lattice.groupings, self.lattice.moebius.sum(0), strict=True):
            if sign and len(empty):
                codes = grouping.codes[empty]
                residual -= (codes[:, None] == codes) * (sign / grouping.sums()[codes])
        return int(self.lattice.df.sum() - (np.linalg.eigvalsh(residual) < 1e-9).sum())


def find_layout(terms: Sequence[Term], rows: int) -> Layout | None:
    """The layout of a design that has only factors, if it has one."""
    if any(term.covariates for term in terms):
        return None
    if all(np.ptp(term.block.sums()) == 0 for term in terms):
        factors = dict.fromkeys(factor for term in terms for factor in term.factors)
        cells = cross([factor.block for factor in factors] or [constant(rows)])
        first = cells.representatives()
        on_cells = {factor: factor.block.take(first) for factor in factors}
        if layout := _layout(terms, cells, on_cells, [term.block.take(first) for term in terms]):
            return layout
    return _completed(terms, rows)


def _completed(terms: Sequence[Term], rows: int) -> Layout | None:
    """Try the full crossing of the finest factors, of which the coarser ones are functions."""
    finest: list[Factor] = []
    source: dict[Factor, tuple[int, Ints]] = {}
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    for factor in sorted(factors, key=lambda factor: -factor.levels):
        maps = ((k, parents(fine.block, factor.block)) for k, fine in enumerate(finest))
        found = next(((k, parent) for k, parent in maps if parent is not None), None)
        source[factor] = found or (len(finest), np.arange(factor.levels))
        if found is None:
            finest.append(factor)
    shape = [factor.levels for factor in finest]
    size = math.prod(shape)
    if size - rows > _most_missing(size):
        return None
    cells = Block(np.ravel_multi_index(tuple(factor.codes for factor in finest), shape), size)
    grid = np.unravel_index(np.arange(size), shape)
    on_grid = {f: Block(parent[grid[k]], f.levels) for f, (k, parent) in source.items()}
    blocks = [cross([on_grid[factor] for factor in term.factors]) for term in terms]
    return _layout(terms, cells, on_grid, blocks)


def _layout(
    terms: Sequence[Term], cells: Block, factors: Mapping[Factor, Block], blocks: list[Block]
) -> Layout | None:
    """`factors` and `blocks`, one for each term, are written on the cells."""
    counts = np.bincount(cells.codes, minlength=cells.levels)
    absent = counts.max() - counts
    if absent.sum() > _most_missing(cells.levels) or any(np.ptp(b.sums()) for b in blocks):
        return None
    number = {factor: k for k, factor in enumerate(factors)}
    crossed = [[number[factor] for factor in term.factors] for term in terms]
    lattice = product_lattice(list(factors.values()), crossed, blocks)
    lattice = lattice or lattice_of(blocks, cells.levels)
    if lattice is None:
        return None
    place = {term.name: int(f) for term, f in zip(terms, lattice.place, strict=True)}
    missing = np.repeat(np.arange(cells.levels), absent)
    return Layout(lattice, place, int(counts.max()), cells, missing)


def _most_missing(cells: int) -> float:
    return max(_ALWAYS_FEW, _MISSING_PER_CELL * cells)
