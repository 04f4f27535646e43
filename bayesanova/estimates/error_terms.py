"""The error of a classical estimate: from the mean squares, or from the units' own values.

Mean squares give all contrasts of a row one error. Where the row's F test is corrected for
non-sphericity that is wrong, so an estimate with a part in that row takes its variance from the
covariance of the units' cell means instead. For a pair that is the paired t test.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.design.projections import varying_block
from bayesanova.design.terms import Factor, Term
from bayesanova.engines.classical.sphericity import Repeats, between_units, varying_within
from bayesanova.engines.classical.table import Analysis, satterthwaite
from bayesanova.estimates.combinations import Sparse
from bayesanova.linalg.indicators import Indicators, cross, parents, sparse

_ROUNDING = 1e-9
# An estimate that is orthogonal to this many random contrasts of a row has no part in it.
_PROBES = 6


class UnitError(NamedTuple):
    """The covariance of some units' cell means, on `df`, as columns with unit-variance effects.

    rows:   for each corrected row, its factors that vary within the units.
    probes: columns in which an estimate has weights only if it has a part in one of those rows.
    covers: which of the table's variances the covariance takes the place of.
    """

    rows: list[tuple[Factor, ...]]
    columns: Sparse
    probes: Sparse
    covers: Bools
    df: int


@dataclass(frozen=True, eq=False)
class ErrorTerms:
    """`corrected` has the units and factors of each row whose F test is corrected."""

    analysis: Analysis
    corrected: Mapping[str, Repeats]

    @cached_property
    def of_units(self) -> list[UnitError]:
        """Finest first, since a coarser unit's covariance allows for the finer ones'."""
        rows: dict[Term, dict[tuple[Factor, ...], None]] = {}
        for repeats in sorted(self.corrected.values(), key=lambda each: -each.unit.levels):
            rows.setdefault(repeats.unit, {})[repeats.factors] = None
        found = (_unit_error(self.analysis, unit, list(sets)) for unit, sets in rows.items())
        return [error for error in found if error is not None]

    @cached_property
    def columns(self) -> list[Sparse]:
        """Each random term's, and then each `UnitError`'s columns and probes."""
        skeleton = self.analysis.skeleton
        random = (sparse([varying_block(skeleton.design.terms[m])]) for m in skeleton.random)
        return [*random, *(part for unit in self.of_units for part in (unit.columns, unit.probes))]

    def variances(self, squares: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The variances and df of estimates, from their squared loadings on each of `columns`
        and, last, on the residuals. Both are NaN where the mean squares give no positive variance.
        """
        count, noise = len(self.analysis.skeleton.random), squares[-1]
        multipliers = np.column_stack([*squares[:count], noise])
        variances, df = pooled, pooled_df = self._pooled(multipliers)
        pairs = zip(squares[count:-1:2], squares[count + 1 :: 2], strict=True)
        for unit, (within, probed) in zip(self.of_units, pairs, strict=True):
            # What the units share, such as a block's effect on a mean, is still the table's.
            shared = pooled - self._pooled(multipliers * unit.covers)[0]
            has_shared = np.abs(shared) > _ROUNDING * pooled
            # Two levels that are equal in every unit must not differ by their rounding errors.
            total = np.maximum(within, _ROUNDING * pooled) + np.maximum(shared, 0.0) * has_shared
            is_part = probed > _ROUNDING * noise
            variances = np.where(is_part, total, variances)
            df = np.where(is_part, np.where(has_shared, np.fmin(pooled_df, unit.df), unit.df), df)
        return variances, df

    def _pooled(self, multipliers: Floats) -> tuple[Floats, Floats]:
        """From what each estimate multiplies the table's variances by."""
        skeleton, size = self.analysis.skeleton, multipliers[:, -1:]
        targets = multipliers / np.where(size > 0, size, 1.0)
        targets[targets < _ROUNDING * skeleton.ems.max(axis=0)] = 0.0
        error, df = satterthwaite(skeleton.combinations(targets), self.analysis.means, skeleton.df)
        return size[:, 0] * error, df


def _unit_error(analysis: Analysis, unit: Term, rows: list[tuple[Factor, ...]]) -> UnitError | None:
    """None unless every unit has every cell, and some df are left between the units."""
    design = analysis.skeleton.design
    varying = varying_within(design, unit)
    cells = cross([f.block for t in design.fixed_terms for f in t.factors if f in varying])
    places = Indicators(unit.codes * cells.levels + cells.codes, unit.levels * cells.levels)
    inside = [t for t in design.random_terms if parents(t.block, unit.block) is not None]
    between = between_units(design, unit, [t for t in design.terms if t not in inside])
    counts, df = places.sums(), unit.levels - between.rank
    if not (counts.all() and df):
        return None
    means = (places.sums(analysis.y - analysis.y.mean()) / counts).reshape(unit.levels, -1)
    root = np.linalg.qr(between.residuals(means.T).T, mode="r") / math.sqrt(df)

    rng, scale = np.random.default_rng(0), math.sqrt(unit.levels / design.size.sum())

    def contrast(factor: Factor) -> Floats:
        weights = rng.normal(size=factor.levels)
        return np.asarray((weights - weights.mean())[factor.codes])

    probes = [scale * np.prod([*map(contrast, row)], axis=0) for row in rows * _PROBES]
    return UnitError(
        rows,
        sparse([unit.block._replace(values=column[cells.codes]) for column in root]),
        sparse([unit.block._replace(values=probe) for probe in probes]),
        np.array([*(design.terms[m] in inside for m in analysis.skeleton.random), True]),
        df,
    )
