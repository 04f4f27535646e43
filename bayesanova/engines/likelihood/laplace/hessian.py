"""The covariance of a Laplace fit's estimates, and which of the family's parameters ran off."""

from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.search import Point
from bayesanova.linalg.threads import blas_threads_for

# The seconds that differences of the gradient in β may take.
_HESSIAN_SECONDS = 5.0
# This takes a log or a logit as good as to infinity.
_FAR = 20.0


class FamilyEstimates(NamedTuple):
    """The family's parameters at an optimum.

    limits:     their values or, for those that `run_off`, where they would end.
    covariance: that of their values and then of β. What runs off is held.
    whole:      that of all the search's parameters, the variances among them.
    """

    limits: Floats
    run_off: Bools
    covariance: Floats
    whole: Floats = np.empty((0, 0))


def family_estimates(laplace: Laplace, point: Point) -> FamilyEstimates:
    """The family's parameters, with their covariance and that of β by the delta method."""
    constrain, own, size = laplace.family.constrain, point.x[laplace.own], len(laplace.first)
    flat = laplace.flat_axes(point)
    if not (flat.size and _levels_off(laplace, point, flat)):
        flat = flat[:, [_levels_off(laplace, point, axis[:, None]) for axis in flat.T]]
    jacobian = np.eye(size + laplace.matrices.fixed.rank)
    slopes = jacobian[:size, :size] = laplace.jacobian(point)
    along = slopes @ flat / np.linalg.norm(slopes, axis=1, keepdims=True)
    run_off = np.linalg.norm(along, axis=1) > 0.05
    ends = np.copysign(np.inf, along @ ((own - laplace.first) @ flat))
    ends = np.where(laplace.kinds == "positive", np.maximum(ends, 0.0), ends)
    with blas_threads_for(laplace.matrices.pattern.width):
        whole, count = _covariance(laplace, point, flat), laplace.own.start
        covariance = jacobian @ whole[count:, count:] @ jacobian.T
    # Rounding can leave a held parameter's variance just below zero.
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0.0))
    return FamilyEstimates(np.where(run_off, ends, constrain(own)), run_off, covariance, whole)


def _levels_off(laplace: Laplace, point: Point, axes: Floats) -> bool:
    x = point.x.copy()
    outward = axes @ ((x[laplace.own] - laplace.first) @ axes)
    x[laplace.own] += _FAR * outward / max(np.linalg.norm(outward), 1e-9)
    try:
        return laplace.evaluate(x, curved=False).deviance < point.deviance + 1e-4
    except np.linalg.LinAlgError:
        return False


def _covariance(laplace: Laplace, point: Point, held: Floats) -> Floats:
    """That of all the parameters, from the whole Hessian by differences of the gradient.

    With very many fixed effects their own block stays at X'V⁻¹X, which is close to it.
    """
    matrices, count, first = laplace.matrices, laplace.matrices.cone.count, laplace.own.stop
    chart = matrices.cone.chart(point.x, point.gradient)
    axes, free = chart.axes, chart.free
    if held.size:
        axes[laplace.own, laplace.own] = np.linalg.svd(held)[0]
        free[count : count + held.shape[1]] = False
    hessian = axes.T @ point.scoring @ axes

    def inverted(square: Floats, among: Bools) -> Floats:
        moving, part = axes[:, among], square[among][:, among]
        # A direction with no information then has a vast variance, and raises no error.
        part += np.diag(1e-14 * np.abs(part.diagonal()) + 1e-100)
        return np.asarray(2 * moving @ np.linalg.inv(part) @ moving.T)

    conditional = inverted(hessian, free & (np.arange(len(free)) >= count))
    if not free[:count].any():
        return conditional
    affordable = 3 * matrices.seconds * matrices.fixed.rank < _HESSIAN_SECONDS
    gradient = laplace.polished(point)
    # A mode is found to a share of its distance from the last one, so the long steps go last.
    places = np.flatnonzero(free[: None if affordable else first])
    for k in sorted(places, key=lambda k: count <= k < first):
        is_own = bool(count <= k < first)
        step = (3e-3 if is_own else 1e-5) / np.sqrt(hessian[k, k])
        try:
            moved = laplace.evaluate(point.x + step * axes[:, k], curved=False, whole=is_own)
        except np.linalg.LinAlgError:
            return conditional
        hessian[:, k] = (moved.gradient - gradient) @ axes / step
    # The gradient in the family's parameters is itself a difference, so only their own, longer
    # steps rise above its rounding.
    hessian[laplace.own] = hessian[:, laplace.own].T.copy()
    if not affordable:
        hessian[:first, first:] = hessian[first:, :first].T
    hessian = (hessian + hessian.T) / 2 + chart.bend
    try:
        np.linalg.cholesky(hessian[free][:, free])
    except np.linalg.LinAlgError:
        return conditional
    return inverted(hessian, free)
