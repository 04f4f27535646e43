"""The estimates of a fit with a link: Laplace's ML, unless sparse levels make that misleading.

Sparse random levels call for quadrature, and sparse fixed ones for bias reduction. Each is used
only if it would move the estimates by much, so that other fits have the numbers of R.
"""

from dataclasses import replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.laplace.bias import adjustment
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.search import Optimum, Point, minimise, step_from
from bayesanova.linalg.indicators import times_all

# In standard errors, for the worst combination of the coefficients. A single mean or contrast has
# only a part of that, and a bias of 0.4 leaves a 95% interval 93%.
SLIGHT = 2 / 3
# Laplace's error grows with the variance that the data leave an effect, and with the share of the
# batch's that this is. Below this product it is not looked for.
_NARROW = 0.25
# A first step that promises less than this is not worth following up.
_NO_GAIN = 0.3
# Past this variance, Laplace's optimum may be a false one, too far off for one step to tell.
_WIDE = 16.0
# The nodes grow too coarse past this variance, and their error hides any smaller gain than this.
_WIDEST, _SLACK = 100.0, 1e-6
# The adjustment can double the slope of the score, so a whole step could swing for ever.
_STEP_SHARE = 0.7
_LONGEST_STEP, _STEPS, _TOLERANCE = 1.5, 200, 1e-10


def allowing_for_sparse_levels(laplace: Laplace, best: Optimum) -> tuple[Laplace, Optimum]:
    """The likelihood to take estimates from, and its optimum, given Laplace's.

    Each remedy gives None if it is not needed.
    """
    for improved in (_by_quadrature, _bias_reduced):
        other = laplace.variant(best.point)
        try:
            found = improved(other, best.point)
        except np.linalg.LinAlgError:
            found = best._replace(converged=False)
        if found is not None and found.converged:
            laplace, best = other, found
        elif found is not None:
            laplace.is_too_sparse = True
    return laplace, best


def _by_quadrature(laplace: Laplace, start: Point) -> Optimum | None:
    if len(laplace.matrices.random_blocks) != 1:
        return None
    unknown = 1 - start.equations.explained[0] / laplace.matrices.bars[0].levels
    if start.x[0] * unknown**2 < _NARROW:
        return None
    laplace.is_integrated = True
    # A profile ends at a tenth of the ceiling.
    laplace.objective = laplace.objective._replace(ceiling=10 * _WIDEST, slack=_SLACK)
    objective = laplace.objective._replace(ceiling=_WIDEST)
    if start.x[0] > _WIDE:
        return minimise(objective, laplace.start())
    point = laplace.evaluate(start.x)
    if point.gradient @ (point.x - step_from(objective, point)) < _NO_GAIN:
        return None
    found = minimise(objective, point)
    return None if _is_slight(laplace, start, found.point.x - start.x) else found


def _bias_reduced(laplace: Laplace, start: Point) -> Optimum | None:
    """Solve the adjusted equations. The likelihood keeps the `tilt` that has its optimum there."""
    point = laplace.evaluate(start.x) if laplace.drop_half_events() else start
    share, last = _STEP_SHARE, np.inf
    for _ in range(_STEPS):
        tilt = adjustment(laplace, point)
        gradient = point.gradient - 2 * tilt
        step = step_from(laplace.objective, replace(point, gradient=gradient)) - point.x
        if last == np.inf and _is_slight(laplace, point, step):
            return None
        if (promise := float(-gradient @ step)) < max(_TOLERANCE, laplace.objective.slack):
            laplace.tilt = tilt
            return minimise(laplace.objective, point.x)
        share, last = share / 2 if promise > last else min(1.2 * share, _STEP_SHARE), promise
        moved = times_all(laplace.matrices.fixed.blocks, step[laplace.own.stop :])
        longest = np.abs(np.append(moved, step[laplace.own])).max()
        point = laplace.evaluate(point.x + step * share / max(1.0, longest / _LONGEST_STEP))
    return Optimum(point, False)


def _is_slight(laplace: Laplace, point: Point, change: Floats) -> bool:
    fixed = change[laplace.own.stop :]
    return bool(fixed @ point.equations.fixed_information @ fixed < SLIGHT**2)
