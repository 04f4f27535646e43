"""Levels that have residual SDs of their own, such as stacked traits, need not share a unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.terms import Factor, Term
from bayesanova.linalg.indicators import parents
from bayesanova.linalg.span import residuals_on


class LevelScales(NamedTuple):
    """For each level of `by`, a rough SD, which follows its unit."""

    by: Factor
    sds: Floats

    @property
    def rows(self) -> Floats:
        """That of each row's level, over their root mean square."""
        return np.asarray(self.sds / np.sqrt(np.mean(self.sds**2)))[self.by.codes]

    def tells_apart(self, factor: Factor) -> bool:
        """Whether the levels of a factor are those of `by`, or group or split them."""
        pairs = (factor.block, self.by.block), (self.by.block, factor.block)
        return any(parents(*pair) is not None for pair in pairs)


def level_scales(by: Factor, y: Floats | None, terms: Sequence[Term]) -> LevelScales:
    """The SD that the terms outside bars leave in each level. Without a response all are 1."""
    if y is None:
        return LevelScales(by, np.ones(by.levels))
    block, counts = by.block, by.block.sums()

    def sds(values: Floats, negligible: float) -> Floats:
        found = np.sqrt(block.sums(values**2) / counts)
        # A level that is fitted exactly says nothing of its unit.
        return np.where(found > negligible, found, found.max() or 1.0)

    centred = y - block.times(block.sums(y) / counts)
    whole = sds(centred, 1e-14 * np.abs(y).max())
    blocks = [block, *(term.block for term in terms if term.bar is None)]
    left = residuals_on(blocks, centred / block.times(whole), np.ones(len(y)))
    return LevelScales(by, whole * sds(left, 1e-9))
