"""Exact draws of a balanced orthogonal design's coefficients, given its SDs.

Draw coefficients b and a response from the prior, and let r be the real response less that one.
Then b_m + σ_m² Z_m' V⁻¹ r is a posterior draw, and V⁻¹ only divides each stratum of r by its λ.
"""

import numpy as np
from numpy.random import Generator

from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.layout import Layout
from bayesanova.linalg.blocks import Block
from bayesanova.linalg.compiled import kernel
from bayesanova.linalg.lanes import LevelMap, transfer


class StrataEffects:
    """Works on lists over the lattice's groupings and then the cells, each levels × draws."""

    def __init__(self, design: Design, layout: Layout) -> None:
        lattice, cells = layout.lattice, layout.cells.levels
        groupings = [*lattice.groupings, Block(np.arange(cells), cells)]
        self._layout, self._size = layout, design.coefficient_count
        self._levels = [grouping.levels for grouping in groupings]
        first = [grouping.representatives() for grouping in groupings]
        covers = np.vstack([lattice.covers, np.ones(len(lattice.covers), dtype=np.bool_)])

        def link(fine: int, coarse: int) -> LevelMap:
            return LevelMap(groupings[coarse].take(first[fine]))

        self._coarser = [
            [(g, link(f, g)) for g in np.flatnonzero(covers[f, :f]).tolist()]
            for f in range(len(lattice.groupings))
        ]
        # Means and totals pass through the next finer grouping whose levels are equal in size.
        equal = np.array([np.ptp(grouping.sums()) == 0 for grouping in groupings])
        finer = [
            g + 1 + int((covers[:, g] & equal)[g + 1 :].argmax()) for g in range(len(covers) - 1)
        ]
        self._next = [(f, link(f, g)) for g, f in enumerate(finer)]
        self._batches: list[tuple[int, slice, Ints]] = [
            (0, slice(0, 1), np.zeros(1, dtype=np.intp))
        ]
        for term in design.terms:
            f = layout.place[term.name]
            observed = groupings[f].codes[layout.cells.codes[term.block.representatives()]]
            self._batches.append((f, design.slices[term.name], observed))
        pairs = sum(self._levels[f] * len(links) for f, links in enumerate(self._coarser))
        self.cost = 10.0 * sum(self._levels) + pairs

    def draw(
        self,
        rng: Generator,
        totals: Floats,
        filled: Floats,
        intercept: tuple[float, float],
        sds: Floats,
        variances: Floats,
    ) -> Floats:
        """Coefficients × draws, from the cells' observed `totals` and the intercept's mean and SD.

        The missing rows `filled`, the `sds` and the strata's `variances` have a column a draw.
        """
        replicates, draws = self._layout.replicates, sds.shape[1]
        spreads = [np.full(draws, float(intercept[1])), *sds[:-1]]
        simulated = [np.zeros((levels, draws)) for levels in self._levels]
        for (f, _, _), spread in zip(self._batches, spreads, strict=True):
            _add_normal(rng, simulated[f], np.ascontiguousarray(spread))
        simulated[0] += intercept[0]
        prior = [simulated[f].copy() for f, _, _ in self._batches]
        for g, (f, link) in enumerate(self._next):
            link.add(simulated[f], simulated[g])
        _add_normal(rng, simulated[-1], sds[-1] / np.sqrt(replicates))

        gap = np.subtract(totals[:, None] / replicates, simulated[-1], out=simulated[-1])
        count = len(filled)
        transfer(
            gap, self._layout.missing, filled, np.arange(count), np.full(count, 1 / replicates)
        )
        solved = self._strata_of(gap)
        for effects, variance in zip(solved, variances, strict=False):
            effects /= variance

        coefficients = np.empty((self._size, draws))
        rows = replicates * self._levels[-1]
        for (f, part, observed), spread, start in zip(self._batches, spreads, prior, strict=True):
            correction = solved[f].copy()
            for g, link in self._coarser[f]:
                link.add(correction, solved[g])
            correction *= spread**2 * (rows / self._levels[f])
            correction += start
            np.take(correction, observed, axis=0, out=coefficients[part], mode="clip")
        return coefficients

    def _strata_of(self, cells: Floats) -> list[Floats]:
        """Each stratum's part of values on the cells, written on its grouping's levels."""
        parts = [cells] * len(self._levels)
        for g, (f, link) in reversed(list(enumerate(self._next))):
            parts[g] = link.means(parts[f])
        for f, links in enumerate(self._coarser):
            for g, link in links:
                link.subtract(parts[f], parts[g])
        return parts[:-1]


@kernel
def _add_normal(rng: Generator, target: Floats, sds: Floats) -> None:
    for i in range(target.shape[0]):
        for draw in range(target.shape[1]):
            target[i, draw] += sds[draw] * rng.standard_normal()
