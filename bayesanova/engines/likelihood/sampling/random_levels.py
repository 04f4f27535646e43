"""Intervals of a random level's effect that allow for the error in the estimated variances.

Taken as known, a variance that is too low shrinks the levels too far and also narrows their
intervals, to nothing if it is zero. So the error of a prediction is averaged over the values that
each variance could have, as in Box and Tiao (1973, Bayesian Inference in Statistical Analysis,
chapter 7). The variances are taken one at a time, and what they add is summed in squares.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.gaussian import GaussianLikelihood
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.likelihood import Likelihood
from bayesanova.engines.likelihood.sampling.kenward_roger import WorkingModel
from bayesanova.engines.likelihood.search import Point
from bayesanova.engines.likelihood.structured.deviance import StructuredLikelihood

# A variance that is known as well as a mean square of this many df adds about 1% to a width.
_AMPLE_DF = 100.0
# The normal scores of the values that are averaged over. The high ones make the tails.
_SCORES = np.arange(-2.8, 4.1, 0.4)
_CHANCES = special.softmax(-(_SCORES**2) / 2)
# A mean square that lies more standard errors than this below its error term counts as lying there.
_FURTHEST = 15.0


class _Stratum(NamedTuple):
    """A variance, or an eigenvalue of a bar's matrix, seen as that of a balanced one-way layout.

    The variance grows along `way`. With that of a level's error it makes `total`, which `square`
    estimates on `df`.
    """

    way: Floats
    variance: float
    total: float
    square: float
    df: float

    def changes(self) -> Floats:
        """Those of the variance at `_SCORES`: the total is df × square / χ², above the error's."""
        error, df = max(self.total - self.variance, 1e-12 * self.total), self.df
        square = max(self.square, error * np.exp(-_FURTHEST * np.sqrt(2 / df)))
        chances = special.ndtr(-_SCORES) * special.gammainc(df / 2, df / 2 * square / error)
        return np.asarray(df / 2 * square / special.gammaincinv(df / 2, chances) - self.total)

    def shrunk(self, change: Any) -> Any:
        """What a prediction moves in proportion to."""
        return change / (1 + change / self.total)


def prediction_reach(
    likelihood: Likelihood, point: Point, rows: Sequence[Any], tail: float
) -> Floats | float:
    """The half-width that leaves `tail` on each side, or 0 if the variances are as good as known.

    `rows` are sparse arrays on all the model's columns.
    """
    linear, centre = _by_reml(likelihood, point)
    if not (strata := list(_doubtful_strata(linear, centre))):
        return 0.0
    unit, dispersion = linear.unit, linear.dispersion(centre)

    def predicted(x: Floats) -> tuple[Floats, Floats]:
        at = linear.evaluate(x)
        errors = dispersion * np.concatenate([at.equations.quadratic_forms(part) for part in rows])
        return np.concatenate([part @ at.coefficients for part in rows]), errors

    values, variances = predicted(centre.x)
    normal = -special.ndtri(tail)
    squares = known = normal**2 * variances
    for stratum in strata:
        steps = stratum.total * np.sqrt(2 / stratum.df) * np.array([1.0, 4.0])
        near, far = (predicted(centre.x + step * stratum.way) for step in steps)
        # An error's variance has a part that the data shrink, and one that they cannot, such as
        # the mean of the levels. Two more solutions tell them apart, exactly if data are balanced.
        rises, shrunk = np.array([near[1], far[1]]) - variances, stratum.shrunk(steps)
        whole = np.linalg.solve(np.column_stack([steps, shrunk]), rises)[0]
        whole = np.clip(whole, 0.0, np.maximum(rises[1] / steps[1], 0.0))
        changes = stratum.changes()[:, None]
        shares = stratum.shrunk(changes) / shrunk[1]
        errors = variances + changes * whole + shares * (rises[1] - whole * steps[1])
        errors = np.maximum(errors, 0.0) + (shares * (far[0] - values)) ** 2
        squares = squares + np.maximum(_mixture_reach(errors, tail) ** 2 - known, 0.0)
    matrices = linear.matrices
    spare = matrices.design.n - matrices.fixed.rank - sum(s.df for s in strata if s.variance)
    df = np.inf if linear.knows_dispersion else max(spare, matrices.design.residual_df, 1)
    return np.asarray(unit * np.sqrt(squares) * -special.stdtrit(df, tail) / normal)


def _by_reml(
    likelihood: Likelihood, point: Point
) -> tuple[GaussianLikelihood | StructuredLikelihood, Point]:
    """The linear model's restricted likelihood, at the fitted variances."""
    if isinstance(likelihood, Laplace):
        working = WorkingModel(likelihood, point, restricted=True)
        x = np.append(point.x[: likelihood.own.start], 1.0)
        return working, working.evaluate(x / working.unit**2)
    assert isinstance(likelihood, GaussianLikelihood | StructuredLikelihood)
    if likelihood.restricted:
        return likelihood, point
    other = copy(likelihood)
    other.restricted = True
    if isinstance(other, GaussianLikelihood):
        other.df -= other.matrices.fixed.rank
    return other, other.evaluate(point.x)


def _doubtful_strata(linear: Likelihood, point: Point) -> Iterator[_Stratum]:
    """Each matches the restricted likelihood's trace, information and slope along its way."""
    matrices = linear.matrices
    chart = matrices.cone.chart(point.x, point.gradient)
    traces = point.equations.traces / linear.dispersion(point)
    for bar, entries in zip(matrices.bars, matrices.cone.slices, strict=True):
        for k in entries.start + np.flatnonzero(np.isfinite(chart.room[entries])):
            way, variance = chart.axes[:, k], chart.room[k]
            trace, information = way[: len(traces)] @ traces, way @ point.scoring @ way
            if not min(trace, information) > 0:
                continue
            df = float(np.clip(trace**2 / information, 1, bar.levels))
            total = float(max(df / trace, variance))
            if df * (variance / total) ** 2 < _AMPLE_DF:
                square = total * float(1 - way @ point.gradient / trace)
                yield _Stratum(way, variance, total, square, df)


def _mixture_reach(variances: Floats, tail: float) -> Floats:
    """The upper quantile of each column's mixture of normals, by Newton's method on logs."""
    sds = np.sqrt(np.maximum(variances, 1e-30 * variances.max(axis=0) + 1e-300))
    reach = -special.ndtri(tail) * (_CHANCES @ sds)
    for _ in range(50):
        z = reach / sds
        beyond, slope = _CHANCES @ special.ndtr(-z), _CHANCES @ (z * np.exp(-(z**2) / 2))
        step = np.log(beyond / tail) * beyond * np.sqrt(2 * np.pi) / slope
        reach *= np.exp(np.clip(step, -0.5, 0.5))
        if not (np.abs(step) > 1e-5).any():
            break
    return np.asarray(reach)
