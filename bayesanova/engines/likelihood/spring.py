"""A stiff spring, which holds a function of the parameters near a value for its profile."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.likelihood import Likelihood
from bayesanova.engines.likelihood.search import Point, minimise
from bayesanova.errors import AnovaError

STIFFNESS = 1e3

# From the parameters, a function's value and its gradient.
type Measure = Callable[[Floats], tuple[float, Floats]]


def with_spring(point: Point, stretch: float, slope: Floats, stiffness: float) -> Point:
    """The point with a spring's energy added. `slope` is the gradient of its stretch."""
    spring = stiffness * np.outer(slope, slope)
    return replace(
        point,
        deviance=point.deviance + stiffness * stretch**2 / 2,
        gradient=point.gradient + stiffness * stretch * slope,
        scoring=point.scoring + spring,
        hessian=point.hessian + spring,
    )


def profile_end(
    likelihood: Likelihood, best: Point, measure: Measure, root: float, step: float, furthest: float
) -> Point | None:
    """Where the signed root of the deviance's rise is `root`, along a measure that has no bounds.

    `step` is about its standard error. It is None if the profile is still low `furthest` away.
    """
    from scipy.optimize import brentq

    objective, last, centre = likelihood.objective, best, measure(best.x)[0]
    known = {centre: -abs(root)}

    def settled(target: float) -> Point:
        def sprung(point: Point, sign: int = 1) -> Point:
            value, slope = measure(point.x)
            return with_spring(point, value - target, slope, sign * STIFFNESS / step**2)

        held = objective._replace(evaluate=lambda x: sprung(objective.evaluate(x)))
        inside = likelihood.restart(last)
        start = sprung(last) if inside is None else inside
        return sprung(minimise(held, start, tolerance=1e-6).point, -1)

    def gap(target: float) -> float:
        nonlocal last
        if target not in known:
            try:
                last = settled(target)
                known[target] = np.sqrt(max(last.deviance - best.deviance, 0.0)) - abs(root)
            except np.linalg.LinAlgError:
                known[target] = abs(root)
            except AnovaError:  # so high a precision is lost in rounding, and is no limit
                known[target] = -abs(root)
        return known[target]

    inner, stride = centre, 1.1 * root * step
    while gap(inner + stride) < 0:
        inner, stride = inner + stride, 1.3 * stride
        if abs(inner - centre) > furthest:
            return None
    end = brentq(gap, inner, inner + stride, xtol=1e-3 * step)
    known.pop(end, None)
    gap(end)
    return last
