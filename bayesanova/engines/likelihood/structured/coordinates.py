"""The residuals' correlations as a search sees them: coordinates, matrices and derivatives."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesanova.arrays import Floats, Ints, end_to_end
from bayesanova.design.repeated import Stack
from bayesanova.engines.likelihood.cone import Chart, Cone
from bayesanova.model.correlation import (
    Autoregressive,
    Correlated,
    Decaying,
    Exponential,
    Unstructured,
)
from bayesanova.model.covariance import ResidualStructure

# A correlation of exactly zero has no logarithm.
_TINY = 1e-12
# From a coordinate nearer to 1, a search would creep towards the range that it began by finding.
_FAR_START = 1 - 1e-5


class Slopes(NamedTuple):
    """For each entry of the patterns' matrices, the one coordinate that moves it, and how fast."""

    places: Ints
    rates: Floats


class Coordinates:
    """For residuals without correlation, where each row is a unit of its own.

    is_positive: whether the one coordinate has zero as a bound.
    start:       where a search begins.
    """

    count, is_positive = 0, False
    start: Floats = np.empty(0)

    def __init__(self, residual: ResidualStructure) -> None:
        rows = np.arange(len(residual.weights))
        self.stacks: tuple[Stack, ...] = (
            Stack(rows[:, None], 0 * rows, np.zeros((1, 1), dtype=np.intp)),
        )

    def values(self, x: Floats) -> tuple[Any, ...]:
        """As the methods of a `ResidualStructure` take them."""
        return ()

    def of(self, values: tuple[Any, ...]) -> Floats:
        """The inverse of `values`."""
        return np.empty(0)

    def other_starts(self) -> list[Floats]:
        """Places from which another optimum may be reached, where there often is one."""
        return []

    def correlations(self, x: Floats) -> list[Floats]:
        """For each stack, its patterns' matrices. Raises `LinAlgError` outside the bounds."""
        return [np.ones((1, 1, 1))]

    def slopes(self, x: Floats) -> list[Slopes]:
        return []

    def ends(self, growth: Floats) -> tuple[Any, Any]:
        """From a number for each residual variance, those at the two ends of each correlation."""
        return (growth.mean(),) * 2


class _WithinUnits(Coordinates):
    def __init__(self, residual: Correlated, rough: Any) -> None:
        self.residual, self.stacks = residual, residual.stacks
        self.count, self.start = residual.parameters[0].size, self.of((rough,))

    def correlations(self, x: Floats) -> list[Floats]:
        if np.abs(x).max() >= 1:
            raise np.linalg.LinAlgError("A correlation lies between -1 and 1.")
        return [self.residual.correlations(stack.times, *self.values(x)) for stack in self.stacks]


class Pairs(_WithinUnits):
    """The correlations of an unstructured matrix are their own coordinates."""

    def values(self, x: Floats) -> tuple[Any, ...]:
        return (x,)

    def of(self, values: tuple[Any, ...]) -> Floats:
        return np.asarray(values[0])

    def slopes(self, x: Floats) -> list[Slopes]:
        assert isinstance(self.residual, Unstructured)
        places = (self.residual.places(stack.times) for stack in self.stacks)
        return [Slopes(np.maximum(own, 0), (own >= 0).astype(float)) for own in places]

    def ends(self, growth: Floats) -> tuple[Any, Any]:
        first, second = np.triu_indices(len(growth), 1)
        return growth[first], growth[second]


class Nearest(_WithinUnits):
    """The one coordinate is the correlation across the shortest distance, `step`.

    Unlike a range, that has a slope where the residuals are independent, so a search can end there.
    A distance far below the `rough` range would leave it no digits, and is passed over.
    """

    def __init__(self, residual: Correlated, rough: Any) -> None:
        self.is_positive, self.step = residual.bounds[0] == 0, 1.0
        if isinstance(residual, Autoregressive):
            self.step = float(np.gcd.reduce(residual.neighbours[2].astype(np.int64)))
        elif isinstance(residual, Exponential):
            self.step = max(float(residual.neighbours[2].min()), 1e-3 * rough)
        super().__init__(residual, rough)

    def values(self, x: Floats) -> tuple[Any, ...]:
        size = max(abs(x[0]), _TINY)
        if isinstance(self.residual, Exponential):
            return (-self.step / math.log(size) if size < 1 else math.inf,)
        return (math.copysign(size ** (1 / self.step), x[0]),)

    def of(self, values: tuple[Any, ...]) -> Floats:
        if isinstance(self.residual, Exponential):
            return np.exp([-self.step / values[0]])
        return np.array([values[0] ** self.step])

    def other_starts(self) -> list[Floats]:
        residual = self.residual
        if not isinstance(residual, Decaying) or residual.spacing == self.step:
            return []
        near = [self.of((residual.of_range(share * residual.spacing),)) for share in (0.4, 10)]
        return [*(x for x in near if x[0] < _FAR_START), np.array([0.2])]

    def slopes(self, x: Floats) -> list[Slopes]:
        (value,) = self.values(x)
        rate = abs(value) / self.step / max(abs(x[0]), _TINY)
        if isinstance(self.residual, Exponential):
            rate *= value
        rates = (rate * self.residual.derivatives(stack.times, value)[0] for stack in self.stacks)
        return [Slopes(np.zeros((1, 1, 1), dtype=np.intp), own) for own in rates]


class Space(Cone):
    """The bars' covariances, then the residual `variances`, then the `correlations`.

    A step is straight in the residuals' covariances, not in their correlations. Where those are
    high, the likelihood has a narrow ridge that only such a step follows.

    limit: where the likelihood stays finite as a correlation nears 1, a search ends at this one.
    """

    def __init__(self, bars: Cone, variances: int, coordinates: Coordinates, limit: float) -> None:
        super().__init__([*bars.sizes, *[1] * (variances + coordinates.is_positive)])
        self.coordinates, self.limit = coordinates, limit
        self.variances, self.correlations = end_to_end([variances, coordinates.count], bars.count)

    def is_at_limit(self, point: Floats) -> bool:
        return self.limit < 1 and bool(1 - abs(point[-1]) < 1.001 * (1 - self.limit))

    def chart(self, point: Floats, gradient: Floats) -> Chart:
        chart = super().chart(point, gradient)
        chart.size[self.correlations] = 1 - chart.size[self.correlations]
        if self.is_at_limit(point):
            chart.movable[-1] = gradient[-1] * point[-1] > 0
        return chart

    def move(self, chart: Chart, step: Floats) -> Floats:
        own, variances = self.correlations, np.maximum(chart.origin[self.variances], 1e-100)
        a, b = self.coordinates.ends(np.clip(1 + step[self.variances] / variances, 0.1, 10))
        if self.coordinates.is_positive and step[own] <= -chart.origin[own]:
            return super().move(chart, step)
        step, start = step.copy(), chart.origin[own]
        step[own] = (start * (a + b) / 2 + step[own]) / np.sqrt(a * b) - start
        if self.limit < 1:
            step[own] = np.clip(start + step[own], -self.limit, self.limit) - start
        return super().move(chart, step)


def coordinates_of(residual: ResidualStructure, residuals: Floats) -> Coordinates:
    """`residuals` are rough ones, of variance one."""
    if not isinstance(residual, Correlated):
        return Coordinates(residual)
    kind = Pairs if isinstance(residual, Unstructured) else Nearest
    return kind(residual, residual.start(residuals))
