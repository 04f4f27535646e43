"""The distribution of the largest |t| in a family of contrasts, for Tukey's and Dunnett's tests.

With known variance, P(max |z| > w) is one integral. It is tabulated as an excess over the single
test's 2Φ(-w), which runs smoothly from 1 to the number of contrasts. With df degrees of freedom,
the adjusted p is the plain one times the mean of that excess at w = t s, over the distribution of
the estimated scale s given that the single test rejects. So tiny p values keep their precision.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special
from scipy.interpolate import BarycentricInterpolator, CubicSpline

from bayesanova.arrays import Floats

_W = np.linspace(0, 14, 281)
_NODES = np.linspace(0, 1, 256)
# Past this many df, t is normal to within rounding.
_MOST_DF = 1e9
# Below this many, critical values overflow, and an interval says nothing anyway.
_LEAST_DF = 0.25
# With more distinct values than these, the answer is interpolated between as many.
_DF_POINTS = 14
_T_POINTS = 256
_LOADING_POINTS = 16


def two_sided_p(t: Floats, df: Floats) -> Floats:
    return np.asarray(2 * special.stdtr(df, -np.abs(t)))


def critical_t(alpha: Any, df: Floats) -> Floats:
    """The |t| that a single test passes with probability `alpha`."""
    return np.asarray(-special.stdtrit(df, alpha / 2))


class MaximumT:
    """The largest |t| of `count` contrasts, from P(max |z| > w) on the grid of w."""

    def __init__(self, exceedance: Floats, count: int) -> None:
        self.count = count
        self._log_excess = CubicSpline(_W, np.log(exceedance / (2 * special.ndtr(-_W))))

    def p(self, t: Floats, df: Floats) -> Floats:
        """The chance that the largest |t| passes each of these."""
        size = np.log1p(np.minimum(np.abs(t), 1e12))
        if len(t) <= _T_POINTS:
            excess = self._log_mean_excess(np.expm1(size), df)
        else:
            # The excess changes quickly only at moderate t, so the points crowd there.
            points = np.sinh(_NODES * np.arcsinh(max(size.max(), 1.0)))

            def at_df(nu: float) -> Any:
                values = self._log_mean_excess(np.expm1(points), np.full(len(points), nu))
                return CubicSpline(points, values)(size)

            excess = _across_df(at_df, df)
        return np.minimum(two_sided_p(t, df) * np.exp(excess), 1.0)

    def critical(self, alpha: float, df: Floats) -> Floats:
        """The |t| that the largest passes with probability `alpha`."""

        def at_df(nu: float) -> Any:
            from scipy.optimize import brentq

            one = np.array([nu])
            single, bonferroni = np.log(critical_t(alpha / np.array([1, self.count]), one))

            def gap(log_t: float) -> float:
                return float(self.p(np.exp([log_t]), one)[0]) - alpha

            return brentq(gap, single - 0.01, bonferroni + 0.01, xtol=1e-10)

        return np.exp(_across_df(at_df, df))

    def _log_mean_excess(self, t: Floats, df: Floats) -> Floats:
        """The trapezoid rule in log s, over all the mass of both the plain and the adjusted p."""
        t, nu = t[:, None], np.clip(df, _LEAST_DF, _MOST_DF)[:, None]
        mode, reach = -0.5 * np.log1p(t**2 / nu), 6 / np.sqrt(nu)
        start = mode - reach - 16 / nu
        log_s = start + _NODES * (mode + reach + np.minimum(-mode, 2) - start)
        w = t * np.exp(log_s)
        weight = nu * (log_s - np.expm1(2 * log_s) / 2) + special.log_ndtr(-w)
        weight = np.exp(weight - weight.max(axis=1, keepdims=True))
        excess = np.exp(self._log_excess(np.minimum(w, _W[-1])))
        return np.asarray(np.log((weight * excess).sum(axis=1) / weight.sum(axis=1)))


def _across_df(at_df: Callable[[float], Any], df: Floats) -> Floats:
    """A function that is smooth in df, for each row at its own df."""
    log_df = np.log(np.clip(df, _LEAST_DF, _MOST_DF))
    distinct, codes = np.unique(log_df.round(8), return_inverse=True)
    if len(distinct) <= _DF_POINTS:
        return np.asarray(sum((codes == k) * at_df(np.exp(x)) for k, x in enumerate(distinct)))
    # Chebyshev points in 1/√df, in which the approach to the normal limit is nearly polynomial.
    x = np.exp(-log_df / 2)
    points = x.min() + np.ptp(x) * (1 + np.cos(np.linspace(0, np.pi, _DF_POINTS))) / 2
    shares = BarycentricInterpolator(points, np.eye(_DF_POINTS), rng=0)(x)
    return np.asarray(sum(shares[:, k] * at_df(point**-2) for k, point in enumerate(points)))


@lru_cache(maxsize=32)
def tukey(means: int) -> MaximumT:
    """All pairs of equally precise, independent means: the studentised range over √2."""
    span = np.sqrt(2) * _W[:, None]
    step = 16 * _NODES[1]
    largest = span / 2 - 8 + 16 * _NODES
    below = special.log_ndtr(largest)
    # Given the largest mean, the chance that some other lies more than `span` beneath it.
    far = np.minimum(np.exp(special.log_ndtr(largest - span) - below), 1 - 1e-16)
    any_far = -np.expm1((means - 1) * np.log1p(-far))
    density = means * np.exp((means - 1) * below - largest**2 / 2) / np.sqrt(2 * np.pi)
    return MaximumT(step * (density * any_far).sum(axis=1), means * (means - 1) // 2)


@lru_cache(maxsize=256)
def dunnett(loadings: tuple[float, ...]) -> MaximumT:
    """Contrasts whose correlations are products of their `loadings` on one common factor."""
    values, counts = np.unique(loadings, return_counts=True)
    if len(values) > _LOADING_POINTS:
        groups = np.array_split(np.sort(loadings), _LOADING_POINTS)
        values, counts = np.array([[group.mean(), len(group)] for group in groups]).T
    w = _W[:, None]
    common = (w + 8) * _NODES
    log_inside = np.zeros_like(common)
    for loading, count in zip(values, counts, strict=True):
        spread = np.sqrt(1 - loading**2)
        outside = sum(special.ndtr((side * loading * common - w) / spread) for side in (-1, 1))
        log_inside += count * np.log1p(-np.minimum(outside, 1 - 1e-16))
    density = np.exp(-(common**2) / 2) / np.sqrt(2 * np.pi)
    return MaximumT(2 * np.trapezoid(-np.expm1(log_inside) * density, common), len(loadings))


def common_loadings(covariance: Floats) -> tuple[float, ...]:
    """The one-factor model nearest to some contrasts' correlations, by least squares.

    It is exact when the means are independent or equally correlated.
    """
    sd = np.sqrt(covariance.diagonal())
    correlation = covariance / sd / sd[:, None] - np.eye(len(sd))
    loadings = np.sqrt(np.abs(correlation).sum(axis=1) / (len(sd) - 1))
    for _ in range(60):
        others = np.maximum(loadings @ loadings - loadings**2, 1e-12)
        loadings = np.clip((loadings + correlation @ loadings / others) / 2, -0.999, 0.999)
    return tuple(np.sort(np.abs(loadings)).round(6).tolist())
