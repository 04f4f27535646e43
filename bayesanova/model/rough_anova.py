"""A quick analysis of variance on the link scale, good to about a factor of two.

The random rows are measured after the fixed terms are fitted, so they ignore those effects' size.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import groupby

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.linalg.indicators import Indicators, constant
from bayesanova.linalg.span import essential, iterated_residuals, residuals_on
from bayesanova.model.families.base import Family

_SCORING_STEPS = 12
_POLISHING_STEPS = 8
# Below this share of the response's SD, what is left of it is rounding error.
_ROUNDING = 1e-9


class RoughAnova:
    """`explained` is the SD of the fixed terms' fit, and `unexplained` that of what they leave."""

    def __init__(self, design: Design, family: Family) -> None:
        self._design, self._family = design, family
        fitted, residuals, self.weights = _fit_fixed_terms(design, family)
        self.explained, self.unexplained = float(fitted.std()), float(residuals.std())
        if self.unexplained <= _ROUNDING * self.explained:
            self.unexplained = self.explained
        self._residuals = residuals
        self._is_even = design.is_balanced and not np.ptp(self.weights)
        random = [term for term in design.batches if term.random]
        self._squares, self._left = self._sweep(random, residuals)
        if random and not design.is_balanced:
            columns = _columns(design, design.terms)
            self._left = iterated_residuals(
                columns, self._left, self.weights, steps=_POLISHING_STEPS
            )
        # A fixed row's mean square is needed only as the error of a coarser one.
        if any(term.within and not term.random for term in design.batches):
            self._squares |= self._sweep([t for t in design.batches if not t.random], fitted)[0]

    @cached_property
    def residual_square(self) -> float | None:
        """The residual mean square, unless the terms fit every row."""
        df = self._design.residual_df
        return self._unless_rounding(float(self.weights @ self._left**2) / df if df else 0.0)

    @cached_property
    def noise(self) -> float:
        """The residual mean square or, failing that, the finest batch's. Counts have at least 1."""
        if not self._family.is_continuous:
            return max(self.residual_square or 1.0, 1.0)
        finest = max(self._squares, key=lambda t: (t.levels, self._squares[t]), default=None)
        nearest = self._unless_rounding(self._squares[finest]) if finest else None
        whole = (self.unexplained or 1.0) ** 2 * float(self.weights.mean())
        return self.residual_square or nearest or whole

    def standard_error(self, batch: Term) -> float:
        """That of one level's mean or slope, from the largest mean square within the levels."""
        finer = (t for t in self._squares if batch.name in t.within and t.random >= batch.random)
        # Under `(a | g)` the conditions' effects sum to zero, and so leave the mean of g alone.
        squares = [self._squares[t] for t in finer if not t.varying or t.bar != batch.bar]
        return self._per_level(batch, max([self.noise, *squares]))

    def level_sd(self, batch: Term) -> float:
        """The SD of a random batch's level means or slopes, their noise included."""
        sd = self._per_level(batch, self._squares[batch])
        if self._family.is_continuous or batch.covariates:
            return sd
        # A count's working residual cannot fall below -1, however poor its level.
        expected = batch.block.sums(self.weights)
        seen = np.maximum(batch.block.sums(self.weights * (1 + self._residuals)), 0.0)
        return max(sd, float(np.log((seen + 0.5) / (expected + 0.5)).std(ddof=1)))

    @property
    def quietest(self) -> float:
        """The smallest residual SD among any levels of `sigma_by`, over their average."""
        if self._design.sigma_by is None:
            return 1.0
        block, squares = self._design.sigma_by.block, self.weights * self._left**2
        shares = block.sums(squares) / block.sums() / squares.mean()
        return float(np.sqrt(shares[(block.sums() > 1) & (shares > 1e-20)].min(initial=1.0)))

    def _per_level(self, batch: Term, square: float) -> float:
        information = self.weights @ batch.centred_block.multipliers**2 / batch.levels
        return float(np.sqrt(square / information))

    def _unless_rounding(self, square: float) -> float | None:
        least = (_ROUNDING * self.unexplained) ** 2 * self.weights.mean()
        return float(square) if square > least else None

    def _sweep(self, batches: list[Term], values: Floats) -> tuple[dict[Term, float], Floats]:
        """Take out each batch's level means, coarsest first: its mean square, and what is left.

        Among equals the strongest goes first. In an unbalanced design it would otherwise leak into
        the rest, by an amount that the order of the formula chose.
        """

        def depth(term: Term) -> tuple[bool, int]:
            return bool(term.covariates), len(term.within)

        def measured(term: Term) -> tuple[float, Floats]:
            block = term.centred_block
            sums = block.sums(self.weights * values)
            means = sums / np.maximum(block.sums(self.weights * block.multipliers), 1e-300)
            return float(sums @ means) / max(term.df, 1), means

        squares = {}
        for _, group in groupby(sorted(batches, key=depth), depth):
            equals = list(group)
            if len(equals) > 1 and not self._is_even:
                equals.sort(key=lambda term: -measured(term)[0])
            for term in equals:
                squares[term], means = measured(term)
                values = values - term.centred_block.times(means)
        return squares, values


def spread_over_noise(design: Design, values: Floats) -> float:
    """The SD of some values over their residual SD, with every term fitted."""
    left = residuals_on([term.block for term in design.terms], values, design.size)
    squares = float(left @ left)
    return float(np.sqrt(values.var(ddof=1) * design.residual_df / squares)) if squares else 1.0


def _fit_fixed_terms(design: Design, family: Family) -> tuple[Floats, Floats, Floats]:
    """The fitted values about their mean and less any offset, the residuals, and their weights."""
    columns = _columns(design, design.fixed_terms)

    def fit(values: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        values = values - design.offset
        values -= weights @ values / weights.sum()
        residuals = iterated_residuals(columns, values, weights)
        return values - residuals, residuals, weights

    y, size = design.observed.values, design.size
    if family.is_continuous:
        return fit(family.link.forward(y), size)
    eta = family.rough_eta(y, size)
    # Half an event in all keeps the fit finite where the terms predict some rows perfectly.
    y, size = family.with_events(y, size, 0.5 * size / size.sum())
    for _ in range(_SCORING_STEPS):
        weights, working = family.linearised(eta, y, size)
        fitted, residuals, _ = found = fit(working, weights)
        # A logit may double in one step, but a count's log would overshoot.
        reach = np.maximum(2.0, np.abs(eta) * family.has_trials)
        change = np.clip(working - residuals - eta, -reach, reach)
        eta = eta + change
        if np.sqrt(np.mean(change**2)) < 0.1 * max(1.0, float(fitted.std())):
            break
    return found


def _columns(design: Design, terms: Iterable[Term]) -> list[Indicators]:
    return essential([constant(design.n), *(term.block for term in terms)])
