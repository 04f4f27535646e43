"""The REML and ML deviances when residuals are correlated, or differ in their variances.

V = ZGZ' + DKD, where D holds each row's SD and K a correlation matrix for each unit. The parameters
are the bars' covariances, the residual variances and then the `Coordinates` of K. Henderson's
equations hold with (DKD)⁻¹ for W, and the search uses the average information, as in `gaussian`.
Arrays for a stack are units × rows × columns, and their rows are divided by D.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.design.repeated import Stack
from bayesanova.engines.likelihood.cone import Cone, unit_diagonal
from bayesanova.engines.likelihood.gaussian import GaussianLikelihood
from bayesanova.engines.likelihood.henderson import Equations
from bayesanova.engines.likelihood.likelihood import Likelihood, scoring_from
from bayesanova.engines.likelihood.matrices import ModelMatrices
from bayesanova.engines.likelihood.search import Objective, Point, minimise
from bayesanova.engines.likelihood.structured.coordinates import Slopes, Space, coordinates_of
from bayesanova.engines.likelihood.structured.unit_columns import UnitColumns
from bayesanova.model.correlation import (
    Autoregressive,
    Correlated,
    Decaying,
    Exponential,
    by_pattern,
)

# A residual variance of zero stands for this share of its rough value, so that it has an inverse.
_FLOOR = 1e-6
_SINGULAR = 1e-9
# A range this many times the greatest distance stands for an endless one.
_ENDLESS = 1e4
# A finite difference is this many standard errors long. Many parameters get one each, not two.
_DIFFERENCE, _MANY = 1e-4, 20


class StructuredLikelihood(Likelihood):
    """`variances` and `correlations` say where those lie among the parameters."""

    def __init__(self, matrices: ModelMatrices, restricted: bool) -> None:
        self.matrices, self.restricted = matrices, restricted
        self.residual = matrices.model.residual
        plain = GaussianLikelihood(matrices, restricted)
        self.baseline, self.unit, self.y = plain.baseline, plain.unit, plain.y
        self.constant = plain.df * (np.log(2 * np.pi) + 2 * np.log(self.unit))

        variances, residuals = self._rough(plain)
        self.coordinates = coordinates = coordinates_of(self.residual, residuals)
        self.columns = UnitColumns(matrices, coordinates.stacks)
        space = Space(matrices.cone, self.residual.groups.levels, coordinates, self._limit())
        self.space = space
        self.variances, self.correlations = space.variances, space.correlations
        self.objective = Objective(self.evaluate, space, slack=1e-11)
        self._start = np.append(variances, coordinates.start)
        self.floors = _FLOOR * self._start[self.variances]

    def _rough(self, plain: GaussianLikelihood) -> tuple[Floats, Floats]:
        """Variances from the fit with independent residuals, and what it leaves, standardised."""
        matrices, groups = self.matrices, self.residual.groups
        x, left = plain.start(), self.y
        if matrices.bars:
            point = minimise(plain.objective, x, tolerance=0.1).point
            if not plain.objective.is_floored(point.x):
                x, left = point.x, left - matrices.times(point.coefficients)
        left = left * np.sqrt(matrices.weights / np.mean(matrices.weights * left**2))
        shares = groups.sums(left**2) / groups.sums()
        shares[shares < 1e-20] = 1.0  # rows that are fitted exactly say nothing of their variance
        return np.append(x[:-1], x[-1] * shares), left / np.sqrt(groups.times(shares))

    @cached_property
    def _fits_units(self) -> bool:
        """Whether the fixed terms fit each unit's mean, as the intercept does a single field's."""
        assert isinstance(self.residual, Correlated)
        probe = np.sin(1.0 + self.residual.repeated.unit.codes**2)
        return bool(np.abs(self.matrices.fixed.least_squares(probe)[1]).max() < 1e-9)

    def _limit(self) -> float:
        """A nugget keeps the likelihood finite at an endless range, and so do fitted means."""
        residual = self.residual
        if isinstance(residual, Decaying) and (self.matrices.design.nugget or self._fits_units):
            return float(self.coordinates.of((residual.of_range(_ENDLESS * residual.extent),))[0])
        return 1.0

    def restart(self, point: Point) -> Floats | None:
        """A search creeps along the ridge on which the variance grows with a long range."""
        x, limit = point.x.copy(), self.space.limit
        if limit == 1 or not self._fits_units or x[-1] < limit**_ENDLESS:
            return None
        x[self.variances] *= (1 - x[-1]) / (1 - limit)
        x[-1] = limit
        return x

    def start(self) -> Floats:
        return self._start

    def other_starts(self, best: Point) -> Iterator[Floats]:
        for correlations in self.coordinates.other_starts():
            yield np.append(self._start[: self.variances.stop], correlations)
        if self.matrices.bars:
            variances, shares = self._start[self.variances], self.matrices.cone.identity()
            yield np.concatenate([3 * shares, variances, 0.5 * self._start[self.correlations]])
            alone = variances / variances.mean()
            yield np.concatenate([0 * shares, alone, self._correlations_without_bars(alone)])

    def _correlations_without_bars(self, variances: Floats) -> Floats:
        if not isinstance(self.residual, Correlated):
            return np.empty(0)
        standard = self.y / np.sqrt(self.residual.groups.times(variances))
        return self.coordinates.of((self.residual.start(standard),))

    def _is_doubtful(self, point: Point) -> bool:
        is_quick = self.matrices.design.n < 1000
        return super()._is_doubtful(point) or (is_quick and bool(self.coordinates.other_starts()))

    def completed(self, covariances: Floats, other: Likelihood, point: Point) -> Floats:
        theirs, rows = other.matrices.model.residual, self.residual.groups.representatives()
        variances = theirs.row_sds(other.residual_variances(point))[rows]
        x = np.append(covariances, variances) * (other.unit / self.unit) ** 2
        if type(theirs) is type(self.residual):
            return np.append(x, self.coordinates.of(other.residual_values(point)))
        return np.append(x, np.zeros(self.coordinates.count))

    def residual_variances(self, point: Point) -> Floats:
        return point.x[self.variances]

    def residual_values(self, point: Point) -> tuple[Any, ...]:
        return self.coordinates.values(point.x[self.correlations])

    def unbounded(self, point: Point) -> Bools:
        """The residual variances at whose zero the likelihood rises without bound."""
        is_floored = point.x[self.variances] <= 2 * self.floors
        return np.asarray(is_floored & (point.gradient[self.variances] * self.floors > 0.1))

    def is_degenerate(self, point: Point) -> bool:
        return bool(self.unbounded(point).any()) or self.is_singular(point.x)

    def is_singular(self, x: Floats, below: float = _SINGULAR) -> bool:
        """Whether a unit's earlier residuals leave less than this share of a later one's variance.

        Very close points do that to a correlation that decays, which is then no fault.
        """
        residual = self.residual
        if isinstance(residual, Exponential) or (
            isinstance(residual, Autoregressive) and residual.is_close.any()
        ):
            return False
        factors = map(np.linalg.cholesky, self.coordinates.correlations(x[self.correlations]))
        return any(np.diagonal(own, axis1=1, axis2=2).min() ** 2 < below for own in factors)

    def evaluate(self, x: Floats) -> Point:
        state, matrices = State(self, x), self.matrices
        average, (traces, squares) = state.average_information(), state.sides
        # Only where a derivative of V is positive do the two sides show the scale of its average.
        count = matrices.cone.count if self.coordinates.count else len(x)
        rest = np.arange(len(x)) >= count
        levels: list[float] = [bar.levels for bar in matrices.bars]
        levels += [np.inf] * rest.sum() if rest.any() else self.residual.groups.sums().tolist()
        cone = Cone([*matrices.cone.sizes, *[1] * (len(x) - matrices.cone.count)])
        sides = (np.where(rest, 1.0, side) for side in (traces, squares))
        scoring = scoring_from(average, next(sides), next(sides), cone, levels)
        # Without a slope the search ends, where it would otherwise creep on through rounding error.
        is_lost = state.least_pivot < _SINGULAR and self.is_singular(x)
        found = (state.deviance, (traces - squares) * (not is_lost), scoring, average)
        return Point(x, *found, False, state.equations, state.coefficients)

    def observed_information(self, point: Point) -> tuple[Floats, Floats]:
        """Some axes, as columns, and the deviance's second derivatives along them.

        Those are differences of the gradient. The axes leave out any parameter at a bound, and are
        nearly uncorrelated, so that the error of a difference is not magnified.
        """
        space = self.space
        chart = space.chart(point.x, point.gradient)
        chart.movable[-1] &= not space.is_at_limit(point.x)
        free = np.eye(len(point.x))[:, chart.free]
        least = np.diag(0.01 / np.maximum(chart.size, 1.0) ** 2)
        rough = chart.axes.T @ point.scoring @ chart.axes + chart.bend + least
        square, scale = unit_diagonal(free.T @ rough @ free)
        sizes, turn = np.linalg.eigh(square)
        steps = free / scale @ turn / np.sqrt(np.maximum(np.abs(sizes), 1e-15))

        def slope(step: Floats, length: float) -> Floats:
            traces, squares = State(self, space.move(chart, length * step)).sides
            return (traces - squares - point.gradient) / length

        slopes = np.array([slope(step, _DIFFERENCE) for step in steps.T])
        if len(slopes) <= _MANY:
            slopes = 2 * slopes - [slope(step, 2 * _DIFFERENCE) for step in steps.T]
        axes = chart.axes @ steps
        information = slopes @ axes + steps.T @ chart.bend @ steps
        return axes, (information + information.T) / 2


class State:
    """The equations and their solution at the parameters `x`.

    For each stack: `matrices` and `inverses` hold its patterns' K and K⁻¹, `columns` is D⁻¹M, and
    `solved` is K⁻¹D⁻¹M. `left` is the residuals over D, and `pulls` is K⁻¹ times those.
    """

    def __init__(self, likelihood: StructuredLikelihood, x: Floats) -> None:
        self.likelihood, self.x, model = likelihood, x, likelihood.matrices
        self.stacks, self.groups = likelihood.coordinates.stacks, likelihood.residual.groups
        self.variances = np.maximum(x[likelihood.variances], likelihood.floors)
        self.sds = sds = np.sqrt(self.groups.times(self.variances) / model.weights)
        self.matrices = likelihood.coordinates.correlations(x[likelihood.correlations])
        self.deviance = float(likelihood.constant + 2 * np.log(sds).sum())
        self.least_pivot = 1.0
        for stack, matrices in zip(self.stacks, self.matrices, strict=True):
            pivots = np.diagonal(np.linalg.cholesky(matrices), axis1=1, axis2=2)
            self.least_pivot = min(self.least_pivot, pivots.min() ** 2)
            self.deviance += 2 * np.log(pivots).sum(axis=1) @ np.bincount(stack.pattern)
        self.inverses = [np.linalg.inv(matrices) for matrices in self.matrices]

        parts = zip(self.stacks, likelihood.columns.values, strict=True)
        self.columns = [values / sds[stack.rows, None] for stack, values in parts]
        self.solved = list(map(by_pattern, self.stacks, self.inverses, self.columns))
        products = likelihood.columns.products(self.columns, self.solved)
        self.equations = Equations(model, products, x[: model.cone.count], likelihood.restricted)
        sums = model.sums(self._solve(likelihood.y / sds) / sds)
        self.coefficients, self.scaled = self.equations.solve(sums)
        self.left = (likelihood.y - model.times(self.coefficients)) / sds
        self.pulls = self._solve(self.left)
        self.deviance += self.equations.log_determinant
        self.deviance += float(self.left @ self.pulls + self.coefficients @ self.scaled)

    def _solve(self, vector: Floats) -> Floats:
        """K⁻¹v."""
        result = np.empty(len(vector))
        for stack, inverses in zip(self.stacks, self.inverses, strict=True):
            result[stack.rows] = by_pattern(stack, inverses, vector[stack.rows, None])[..., 0]
        return result

    @cached_property
    def slopes(self) -> list[Slopes]:
        return self.likelihood.coordinates.slopes(self.x[self.likelihood.correlations])

    @cached_property
    def sides(self) -> tuple[Floats, Floats]:
        """tr(PV_i) and y'PV_iPy, whose difference is the gradient."""
        likelihood, model = self.likelihood, self.likelihood.matrices
        spread = likelihood.columns.times_inverse(self.solved, self.equations)
        free, own = np.empty(len(self.left)), np.zeros((2, likelihood.coordinates.count))
        for stack, columns, part in zip(self.stacks, self.columns, spread, strict=True):
            free[stack.rows] = 1 - np.einsum("urc,urc->ur", columns, part)
        for k, (places, rates) in enumerate(self.slopes):
            stack = self.stacks[k]
            pulls = self.pulls[stack.rows, None]
            projection = np.bincount(stack.pattern)[:, None, None] * self.inverses[k]
            projection -= _pattern_sums(stack, spread[k], self.solved[k])
            at = np.broadcast_to(places, rates.shape).ravel()
            own[0] += np.bincount(at, (rates * projection).ravel(), own.shape[1])
            squares = rates * _pattern_sums(stack, pulls, pulls)
            own[1] += np.bincount(at, squares.ravel(), own.shape[1])
        traces = self.groups.sums(free) / self.variances
        squares = self.groups.sums(self.left * self.pulls) / self.variances
        return (
            np.concatenate([self.equations.traces, traces, own[0]]),
            np.concatenate([model.forms(self.scaled, self.scaled), squares, own[1]]),
        )

    def average_information(self) -> Floats:
        """y'PV_iPV_jPy, from the vectors V_iPy."""
        likelihood, model, count = self.likelihood, self.likelihood.matrices, len(self.x)
        of_bars = likelihood.columns.whole @ model.directions(self.scaled).T / self.sds[:, None]
        result, solved = np.zeros((count, count)), np.empty((len(self.left), count))
        for k, stack in enumerate(self.stacks):
            rows = stack.rows
            groups = self.groups.codes[rows]
            halves = (groups[..., None] == np.arange(self.groups.levels)) / (2 * self.variances)
            pulls = self.pulls[rows, None]
            of_variances = halves * self.left[rows, None]
            of_variances += by_pattern(stack, self.matrices[k], halves * pulls)
            vectors = np.dstack([of_bars[rows], of_variances, *self._of_correlations(k, pulls)])
            solved[rows] = part = by_pattern(stack, self.inverses[k], vectors)
            result += vectors.reshape(-1, count).T @ part.reshape(-1, count)
        solved /= self.sds[:, None]
        sums = (likelihood.columns.whole.T @ solved).T
        result -= sums @ self.equations.solve(sums)[0].T
        return (result + result.T) / 2

    def _of_correlations(self, k: int, pulls: Floats) -> Iterator[Floats]:
        """K_i times a stack's pulls, for each coordinate i along the last axis."""
        stack, count = self.stacks[k], self.likelihood.coordinates.count
        if count == 1:
            yield by_pattern(stack, self.slopes[k].rates, pulls)
        elif count:
            slopes = self.slopes[k]
            places, rates = slopes.places[stack.pattern], slopes.rates[stack.pattern]
            places += count * np.arange(pulls.size).reshape(pulls.shape)
            sums = np.bincount(places.ravel(), (rates * pulls.mT).ravel(), count * pulls.size)
            yield sums.reshape(*stack.rows.shape, count)

    def changes(self, direction: Floats) -> list[Floats]:
        """D⁻¹ṘR⁻¹M for each stack, where Ṙ is the derivative of R along a direction."""
        likelihood, found = self.likelihood, []
        growth = self.groups.times(direction[likelihood.variances] / (2 * self.variances))
        for k, stack in enumerate(self.stacks):
            own = growth[stack.rows, None]
            change = by_pattern(stack, self.matrices[k], own * self.solved[k])
            change += own * self.columns[k]
            if self.slopes:
                places, rates = self.slopes[k]
                moved = rates * direction[likelihood.correlations][places]
                change += by_pattern(stack, moved, self.solved[k])
            found.append(change)
        return found


def _pattern_sums(stack: Stack, left: Floats, right: Floats) -> Floats:
    """For each pattern, the sum of left × right' over its units."""
    starts = np.flatnonzero(np.diff(stack.pattern, prepend=-1))
    if len(starts) == len(left):
        return left @ right.mT
    if 20 * len(starts) > len(left) and left.shape[1] < 30:
        return np.add.reduceat(left @ right.mT, starts)
    parts = zip(np.split(left, starts[1:]), np.split(right, starts[1:]), strict=True)
    return np.array([np.tensordot(a, b, ([0, 2], [0, 2])) for a, b in parts])
