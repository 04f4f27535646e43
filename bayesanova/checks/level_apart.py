"""One level's residuals, parted from those of the rest.

A block's mean passes the noise of a wild level on to the others, which hides it: among three
treatments no SD can look more than twice the rest's. So the rest are fitted again by themselves,
and the level is left with the df and the sum of squares that they give up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.checks.working_fit import left_by_fit, on_rows, rank_on
from bayesanova.linalg.indicators import Indicators, constant
from bayesanova.linalg.span import essential, residuals_on


@dataclass(eq=False)
class LevelApart:
    """What that needs of the design. `inside` marks the level's rows.

    blocks:   the columns of the fit, whose residuals have the SDs `pooled_sds` at weight 1.
    adjusted: those among them that the level's contrast with the rest is adjusted for.
    """

    inside: Bools
    blocks: Sequence[Indicators]
    adjusted: Sequence[Indicators]
    weights: Floats
    pooled_sds: Floats

    @cached_property
    def _rest(self) -> list[Indicators]:
        blocks = essential([constant(len(self.inside)), *self.blocks])
        return on_rows(np.flatnonzero(~self.inside), blocks)

    @cached_property
    def df(self) -> tuple[int, int]:
        """The level's and the rest's."""
        count = int((~self.inside).sum())
        rest = count - rank_on(np.arange(count), self._rest)
        return round(float(self.pooled_sds @ self.pooled_sds)) - rest, rest

    @cached_property
    def sds(self) -> Floats:
        """Those of the `parted` residuals."""
        left, inside = self.pooled_sds**2, self.inside
        left[inside] *= self.df[0] / left[inside].sum()
        left[~inside] = left_by_fit(self._rest, self.weights[~inside], self.df[1])
        return np.sqrt(left)

    def parted(self, residuals: Floats) -> Floats:
        """Both these and the result are at weight 1."""
        inside, weights = self.inside, self.weights[~self.inside]
        rest = residuals_on(self._rest, residuals[~inside] / np.sqrt(weights), weights)
        rest *= np.sqrt(weights)
        given_up = max(float(residuals @ residuals - rest @ rest), 0.0)
        parted = residuals * np.sqrt(given_up / (residuals[inside] @ residuals[inside]))
        parted[~inside] = rest
        return np.asarray(parted)

    @cached_property
    def _contrast(self) -> Floats:
        return residuals_on(self.adjusted, self.inside.astype(float), self.weights)

    def is_clear_only_if_pooled(self, y: Floats, parted: Floats, alpha: float) -> bool:
        """Whether the level differs from the rest by Student's test, and not by Welch's."""
        from scipy.special import fdtrc

        sides, df = (self.inside, ~self.inside), np.array(self.df)
        lengths = np.array([(self.weights * self._contrast**2)[side].sum() for side in sides])
        # The contrast of a factor between units is not tested against their rows.
        if lengths.sum() < 1e-3 * self.weights[self.inside].sum():
            return False
        square = ((self.weights * self._contrast) @ (y - y.mean())) ** 2
        sums = np.array([parted[side] @ parted[side] for side in sides])
        parts = lengths * sums / df
        student = fdtrc(1, df.sum(), square / (lengths.sum() * sums.sum() / df.sum()))
        welch = fdtrc(1, parts.sum() ** 2 / (parts**2 / df).sum(), square / parts.sum())
        return bool(student < alpha < welch)
