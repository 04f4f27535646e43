"""Under a link, the likelihood to profile: that of Cox and Reid (1987, JRSS B 49).

ML takes the fixed coefficients as known, so its SDs are low where they use up many of a batch's
levels, and its dispersion where they use up many rows. Adding the log determinant of their
information to the deviance allows for that. For a Gaussian response it would give REML.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.henderson import Equations
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.sampling.kenward_roger import pseudo_inverse
from bayesanova.engines.likelihood.search import Point, minimise
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.linalg.threads import blas_threads_for

_STEP = 1e-6
# In standard errors. An adjustment that moves the optimum less is left out, so that the intervals
# of most fits are those of R.
_SLIGHT = 0.2


def adjusted_for_fixed(solution: Solution) -> Solution:
    """The fit whose profiles give intervals."""
    laplace, point = solution.likelihood, solution.point
    if not isinstance(laplace, Laplace) or laplace.own.stop == 0:
        return solution
    other, restriction = laplace.variant(point), _Restriction(laplace, point)
    evaluate = other.objective.evaluate
    other.objective = other.objective._replace(evaluate=partial(restriction.of, evaluate))
    with suppress(np.linalg.LinAlgError), blas_threads_for(laplace.matrices.pattern.width):
        pull = restriction.added(point).gradient - point.gradient
        if pull @ pseudo_inverse(point.scoring) @ pull / 2 > _SLIGHT**2:
            best = minimise(other.objective, point.x, tolerance=1e-8)
            # With extra zeros, Laplace's deviance has false pits where a mode loses its curvature.
            if best.converged and evaluate(best.point.x).deviance > point.deviance - 1e-6:
                return Solution(other, best)
    return solution


class _Restriction:
    """log|X'V⁻¹X| and its gradient. The rows' weights are those at the fitted means."""

    def __init__(self, laplace: Laplace, point: Point) -> None:
        self.laplace, self.fitted = laplace, point.x[laplace.own]
        self.eta = laplace.matrices.design.offset + laplace.matrices.times(point.coefficients)

    def of(self, evaluate: Callable[[Floats], Point], x: Floats) -> Point:
        return self.added(evaluate(x))

    def added(self, point: Point) -> Point:
        laplace, x, gradient = self.laplace, point.x, np.zeros(len(point.x))
        value, by_reml, by_ml = self._at(x)
        gradient[: laplace.own.start] = by_reml.traces - by_ml.traces
        for k in laplace.own.start + np.flatnonzero(laplace.kinds == "positive"):
            gradient[k] = (self._at(x + _STEP * (np.arange(len(x)) == k))[0] - value) / _STEP
        return replace(point, deviance=point.deviance + value, gradient=point.gradient + gradient)

    def _at(self, x: Floats) -> tuple[float, Equations, Equations]:
        laplace, matrices = self.laplace, self.laplace.matrices
        # Only a dispersion is orthogonal to the coefficients, as the adjustment requires.
        rows = laplace.rows_at(np.where(laplace.kinds == "positive", x[laplace.own], self.fitted))
        products = matrices.products(replace(rows, is_newton=False).near(self.eta).weights)
        by_reml, by_ml = (
            Equations(matrices, products, x[: laplace.own.start], restricted)
            for restricted in (True, False)
        )
        return by_reml.log_determinant - by_ml.log_determinant, by_reml, by_ml
