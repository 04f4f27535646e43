"""Profile likelihoods of the SDs, and the intervals that they give.

To hold a variance near a value, a stiff spring is added to the deviance. Wherever the search then
settles is exactly a point of the profile, and the spring's tension is the profile's slope there.
This needs no constraint, and so works for a variance inside a covariance matrix too.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.cone import pack, unit_diagonal
from bayesanova.engines.likelihood.search import Point, minimise
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.engines.likelihood.spring import STIFFNESS, with_spring
from bayesanova.errors import AnovaError
from bayesanova.linalg.threads import blas_threads_for

_STEPS = 40
# A variance that can grow to this many times the response's has no upper limit.
_UNBOUNDED = 1e10
_ON_RIDGE = 25


class Knot(NamedTuple):
    """A point of a profile: the deviance's rise above its least, and its slope in the variance."""

    variance: float
    rise: float
    slope: float
    point: Point
    curvature: float


class Profile:
    """The profile of one row's SD, by the criterion that was fitted."""

    def __init__(self, solution: Solution, name: str) -> None:
        self.likelihood, self._best = solution.likelihood, solution.point
        self._weights = _variance_weights(solution, name)
        self._scale = float(np.abs(self._weights).max())
        self._weights /= self._scale
        self._scale *= self.likelihood.unit**2
        self._ridge, self._wall = _ridge(solution)
        self._most = self._wall / max(self._ridge) if self._ridge @ self._weights else _UNBOUNDED
        self._centre = self._knot(self._best, 0.0)
        if self._centre.variance == 0:
            axis = self._weights / (self._weights @ self._weights)
            self._centre = self._centre._replace(slope=max(float(self._best.gradient @ axis), 0.0))

    def interval(self, prob: float) -> tuple[float, float]:
        """The SDs at which the deviance has risen by the χ² quantile on 1 df."""
        root = float(ndtri(0.5 + prob / 2))
        low, high = (self._reach(self._centre, side * root, 1e-5) for side in (-1, 1))
        return self._sd(low), self._sd(high) if high.rise > 0.99 * root**2 else np.inf

    def curve(self) -> list[tuple[float, float]]:
        """SDs with the deviance's rise, out to about the 99% limits or to zero."""
        points, slow = {self._sd(self._centre): 0.0}, self.likelihood.matrices.seconds > 0.01
        for side in (-1, 1):
            knot = self._centre
            for root in (1.3, 2.6) if slow else (0.3, 0.7, 1.1, 1.6, 2.1, 2.6):
                knot = self._reach(knot, side * root, 0.1)
                points.setdefault(self._sd(knot), knot.rise)
                if knot.rise < (root - 0.1) ** 2:
                    break
        return sorted(points.items())

    def _sd(self, knot: Knot) -> float:
        if self._positive and self.likelihood.objective.is_floored(knot.point.x):
            return 0.0
        return float(np.sqrt(knot.variance * self._scale))

    def _reach(self, knot: Knot, root: float, tolerance: float) -> Knot:
        """Where the signed root of the rise is `root`, or the end of the profile on that side."""
        objective = self.likelihood.objective
        inner, outer = knot.variance, np.inf if root > 0 else -np.inf
        for _ in range(_STEPS):
            gap = abs(root) - np.sqrt(knot.rise)
            at_zero = knot.variance <= 0 or (self._positive and objective.is_floored(knot.point.x))
            ended = at_zero if root < 0 else knot.variance > min(self._most, objective.ceiling / 10)
            if abs(gap) < tolerance or (gap > 0 and ended):
                break
            inner, outer = (knot.variance, outer) if gap > 0 else (inner, knot.variance)
            target = self._guess(knot, root)
            if gap > 0 and abs(outer - inner) < 0.1 * abs(target - inner):
                outer = np.inf * np.sign(root)  # the point beyond was a poorer local optimum
            if not min(inner, outer) < target < max(inner, outer):
                target = (
                    (inner + outer) / 2 if np.isfinite(outer) else inner * 10.0 ** np.sign(root)
                )
            if self._positive:
                target = max(target, knot.variance / 20)
            try:
                reached, converged = self._minimise_near(knot, max(target, 0.0), tolerance / 1000)
            except (np.linalg.LinAlgError, AnovaError):  # as when a shape passes its range
                break
            # A search that stops short overstates the rise, and so would invent an upper limit.
            if not converged and outer == np.inf:
                break
            knot = reached
        return knot

    @property
    def _positive(self) -> bool:
        """Whether this is the residual variance, which cannot be set to zero."""
        return self.likelihood.objective.floor is not None and bool(self._weights[-1])

    def _guess(self, knot: Knot, root: float) -> float:
        """Newton's step on the signed root, which is nearly linear in log(variance + shift)."""
        if knot.rise > 0.01 and knot.slope * root > 0:
            step = (abs(root) - np.sqrt(knot.rise)) * 2 * np.sqrt(knot.rise) / knot.slope
        else:
            pull, left = abs(knot.slope), max(root**2 - knot.rise, 0.0)
            step = np.sign(root) * 2 * left / (pull + np.sqrt(pull**2 + 2 * knot.curvature * left))
        reach = knot.variance + 1 / np.sqrt(knot.curvature)
        return float(knot.variance + reach * np.expm1(np.clip(step / reach, -5.0, 3.0)))

    def _minimise_near(self, near: Knot, target: float, tolerance: float) -> tuple[Knot, bool]:
        objective, weights = self.likelihood.objective, self._weights
        reach = near.variance + 1 / np.sqrt(near.curvature)
        growth = max((reach + target - near.variance) / reach, 0.05)
        stiffness = STIFFNESS * near.curvature / growth**2
        # Below zero the spring keeps pulling, and the cone's boundary holds the variance there.
        rest_point = target + near.slope / stiffness if target > 0 else -1e-2 * reach

        def sprung(point: Point, sign: int = 1) -> Point:
            stretch = float(weights @ point.x - rest_point)
            return with_spring(point, stretch, weights, sign * stiffness)

        def walled(point: Point, sign: int = 1) -> Point:
            stretch = float(self._ridge @ point.x - self._wall)
            if stretch <= 0 or self._ridge @ weights:
                return point
            return with_spring(point, stretch, self._ridge, sign / self._wall**2)

        held = objective._replace(evaluate=lambda x: walled(sprung(objective.evaluate(x))))
        with blas_threads_for(self.likelihood.matrices.pattern.width):
            inside = self.likelihood.restart(near.point)
            start = walled(sprung(near.point)) if inside is None else inside
            point, converged = minimise(held, start, tolerance=tolerance)
        slope = float(-stiffness * (weights @ point.x - rest_point))
        return self._knot(sprung(walled(point, -1), -1), slope), converged

    def _knot(self, point: Point, slope: float) -> Knot:
        square, scale = unit_diagonal(point.scoring)
        square += 1e-6 * np.eye(len(scale))
        spread = (self._weights / scale) @ np.linalg.solve(square, self._weights / scale)
        variance = max(float(self._weights @ point.x), 0.0)
        if variance < 1e-12 * np.abs(self._weights) @ np.abs(point.x):
            variance = 0.0
        rise = max(point.deviance - self._best.deviance, 0.0)
        curvature = 1 / abs(float(spread))
        if self.likelihood.matrices.design.nugget is not None:
            # With no correlation the two variances trade freely, but only within their sum.
            curvature = max(curvature, (10 / (1 + variance)) ** 2)
        return Knot(variance, rise, slope, point, curvature)


def _ridge(solution: Solution) -> tuple[Floats, float]:
    """The weights of a variance that can grow for ever with its range, and where to stop it.

    The ridge is curved, so a search crawls along it, and nearly level, so that little is lost.
    """
    design, x = solution.design, solution.point.x
    if design.repeated is None or not design.repeated.decays:
        return np.zeros(len(x)), np.inf
    weights = np.zeros(len(x))
    first, count = solution.matrices.cone.count, len(design.residual_names)
    weights[first : first + count] = 1 / count
    far = _ON_RIDGE * design.less_offset.var() / solution.likelihood.unit**2
    return weights, max(float(far), float(weights @ x))


def _variance_weights(solution: Solution, name: str) -> Floats:
    """A row's variance as a linear function of the parameters, but for the response's unit."""
    matrices, weights = solution.matrices, np.zeros(len(solution.point.x))
    if name in (residuals := solution.design.residual_names):
        weights[matrices.cone.count + residuals.index(name)] = solution.design.size.mean()
    for bar, own in zip(matrices.bars, matrices.cone.slices, strict=True):
        for term, row in zip(bar.terms, bar.scaling, strict=True):
            if term.row == name:
                weights[own] += pack(np.outer(row, row)) / len(solution.design.term(name).contrasts)
    return weights
