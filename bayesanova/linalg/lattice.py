"""The strata of orthogonal groupings (Tjur 1984, International Statistical Review 52).

Groupings are orthogonal when their averaging projections commute. Closed under joins, they split
the rows' space into one stratum each: what a grouping adds to all that are coarser than it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.linalg.blocks import Block, constant, cross, renumber

# A closure larger than this gains nothing over the general methods.
_MOST_GROUPINGS = 600


@dataclass(frozen=True, eq=False)
class Lattice:
    """`groupings` run from the constant to the finest; `place[m]` is that of the m-th block given.

    `covers[f, g]` says that grouping g is f or coarser than f, so that f spans stratum g.
    """

    groupings: tuple[Block, ...]
    covers: Bools
    place: Ints

    @cached_property
    def moebius(self) -> Floats:
        """The projection on stratum f is the sum of `moebius[f, g]` times the averaging by g."""
        return np.rint(np.linalg.inv(self.covers.astype(np.float64)))

    @cached_property
    def df(self) -> Ints:
        """The dimension of each stratum."""
        return (self.moebius @ [grouping.levels for grouping in self.groupings]).astype(np.intp)

    @property
    def is_balanced(self) -> bool:
        """Whether the levels of each block given are equal in size."""
        return all(np.ptp(self.groupings[f].sums()) == 0 for f in self.place)

    def sums_of_squares(self, y: Floats) -> tuple[Floats, float]:
        """The sum of squares of y in each stratum, and what is left outside them all."""
        left, sums = y.copy(), np.empty(len(self.groupings))
        for f, grouping in enumerate(self.groupings):
            counts = grouping.sums()
            effects = grouping.sums(left) / counts
            sums[f] = counts @ effects**2
            left -= grouping.times(effects)
        return sums, float(left @ left)


def lattice_of(blocks: Sequence[Block], rows: int) -> Lattice | None:
    """The lattice of some groupings, or None unless they are plain and pairwise orthogonal."""
    if any(block.values is not None for block in blocks):
        return None
    groupings = [constant(rows)]
    known = {_fingerprint(groupings[0]): 0}

    def find(block: Block) -> int:
        position = known.setdefault(_fingerprint(block), len(groupings))
        if position == len(groupings):
            groupings.append(block)
        return position

    place = [find(block) for block in blocks]
    covering = []
    for f, grouping in enumerate(groupings):  # the list grows as joins are found
        covering += [(f, 0), (f, f)]
        for g in range(1, f):
            join = orthogonal_join(grouping, groupings[g])
            if join is None or len(groupings) > _MOST_GROUPINGS:
                return None
            if join.levels == groupings[g].levels:
                covering.append((f, g))
            elif join.levels == grouping.levels:
                covering.append((g, f))
            elif join.levels > 1:
                find(join)

    covers = np.zeros((len(groupings), len(groupings)), dtype=np.bool_)
    covers[tuple(np.transpose(covering))] = True
    order = np.argsort([grouping.levels for grouping in groupings], kind="stable")
    return Lattice(
        tuple(groupings[f] for f in order), covers[np.ix_(order, order)], np.argsort(order)[place]
    )


def orthogonal_join(a: Block, b: Block) -> Block | None:
    """The finest grouping coarser than both, if within its levels a and b cross in proportion."""
    lowest = np.full(a.levels, b.levels)
    np.minimum.at(lowest, a.codes, b.codes)
    label = lowest[a.codes]
    if (lowest[a.codes[b.representatives()]][b.codes] != label).any():
        return None
    join = renumber(label, b.levels)
    if join.levels in (a.levels, b.levels):
        return join
    n_a, n_b, n_cell, n_join = (np.bincount(g.codes)[g.codes] for g in (a, b, cross([a, b]), join))
    return join if (n_cell * n_join == n_a * n_b).all() else None


def _fingerprint(block: Block) -> bytes:
    """The same for blocks that group the rows alike, however they number their levels."""
    return block.representatives().astype(np.int32)[block.codes].tobytes()
