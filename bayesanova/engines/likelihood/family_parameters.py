"""A family's own parameters in a Laplace fit: their estimates and profile-likelihood intervals."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.search import Point, minimise
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.engines.likelihood.spring import with_spring
from bayesanova.errors import AnovaError
from bayesanova.linalg.threads import blas_threads_for

_STIFFNESS = 1e3
# On the scale of a log or a logit, a profile that is still low this far out has no end.
_FURTHEST = 40.0


def estimates(solution: Solution) -> pd.DataFrame:
    """`estimate, se`. A parameter at the end of its range has that value, and no standard error."""
    titles = [title for block in solution.model.family.blocks for title in block.titles]
    family = solution.sampling.family
    se = np.where(family.run_off, np.nan, np.sqrt(solution.params_covariance.diagonal()))
    return pd.DataFrame({"estimate": family.limits, "se": se}, pd.Index(titles, name="source"))


def intervals(solution: Solution, prob: float) -> pd.DataFrame:
    """`estimate, low, high`, where the deviance has risen by the χ² quantile on 1 df."""
    table, root = estimates(solution), float(ndtri(0.5 + prob / 2))
    if not solution.model.family.is_ordered:  # only thresholds have their own bias reduced
        solution = solution.unreduced
    with blas_threads_for(solution.matrices.pattern.width):
        ends = [
            [_Profile(solution, k).end(side * root) for side in (-1, 1)] for k in range(len(table))
        ]
    table[["low", "high"]] = ends
    return table.drop(columns="se")


class _Profile:
    """That of one parameter or, if it is positive, of its log."""

    def __init__(self, solution: Solution, place: int) -> None:
        assert isinstance(solution.likelihood, Laplace)
        self.likelihood, self.place = solution.likelihood, place
        self.best = self.last = solution.point
        self.is_positive = self.likelihood.kinds[place] == "positive"
        self.centre, slope = self._measure(self.best.x)
        self.unit = float(np.linalg.norm(slope))
        se = np.sqrt(solution.params_covariance[place, place])
        se /= solution.params[place] if self.is_positive else 1.0
        self.step = self.unit if solution.sampling.family.run_off[place] else min(se, self.unit)

    def _measure(self, x: Floats) -> tuple[float, Floats]:
        """Its value and its gradient in all the parameters."""
        own, slope = self.likelihood.own, np.zeros(len(x))
        count = own.stop - own.start
        moved = x[own, None] + 1e-7 * np.eye(count, count + 1)
        values = self.likelihood.family.constrain(moved)[self.place]
        values = np.log(values) if self.is_positive else values
        slope[own] = (values[:-1] - values[-1]) / 1e-7
        return float(values[-1]), slope

    def _root_of_rise(self, target: float) -> float:
        """That at the point where a spring holds it near `target`, which is kept as `last`."""
        likelihood = self.likelihood

        def sprung(point: Point, sign: int = 1) -> Point:
            value, slope = self._measure(point.x)
            return with_spring(point, value - target, slope, sign * _STIFFNESS / self.step**2)

        held = likelihood.objective._replace(evaluate=lambda x: sprung(likelihood.evaluate(x)))
        inside = likelihood.restart(self.last)
        start = sprung(self.last) if inside is None else inside
        self.last = sprung(minimise(held, start, tolerance=1e-6).point, -1)
        return float(np.sqrt(max(self.last.deviance - self.best.deviance, 0.0)))

    def end(self, root: float) -> float:
        """The value at which the signed root of the rise is `root`."""
        from scipy.optimize import brentq

        known = {self.centre: -abs(root)}

        def gap(target: float) -> float:
            if target not in known:
                try:
                    known[target] = self._root_of_rise(target) - abs(root)
                except np.linalg.LinAlgError:
                    known[target] = abs(root)
                except AnovaError:  # so high a precision is lost in rounding, and is no limit
                    known[target] = -abs(root)
            return known[target]

        inner, stride = self.centre, 1.1 * root * self.step
        while gap(inner + stride) < 0:
            inner, stride = inner + stride, 1.3 * stride
            if abs(inner - self.centre) > _FURTHEST * self.unit:
                return max(root * np.inf, 0.0 if self.is_positive else -np.inf)
        self._root_of_rise(brentq(gap, inner, inner + stride, xtol=1e-3 * self.step))
        return float(self.likelihood.params(self.last)[self.place])
