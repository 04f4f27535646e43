"""The `LogFlat` prior as a PyMC distribution."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt


def log_flat(floor: float, ceiling: float, size: int | None) -> Any:
    """An unnamed distribution, as from `.dist()`. asinh(sd / floor) is uniform."""
    return pm.CustomDist.dist(
        pt.constant(floor, dtype="float64"),
        pt.constant(ceiling, dtype="float64"),
        dist=_draw,
        logp=_log_density,
        support_point=_start,
        size=size,
        class_name="LogFlat",
    )


def _draw(floor: Any, ceiling: Any, size: Any) -> Any:
    return floor * pt.sinh(pm.Uniform.dist(0.0, pt.arcsinh(ceiling / floor), size=size))


def _log_density(sd: Any, floor: Any, ceiling: Any) -> Any:
    density = -0.5 * pt.log(sd**2 + floor**2) - pt.log(pt.arcsinh(ceiling / floor))
    return pt.switch((sd >= 0) & (sd <= ceiling), density, -pt.inf)


def _start(sd: Any, size: Any, floor: Any, ceiling: Any) -> Any:
    return pt.full_like(sd, pt.minimum(4 * floor, ceiling / 2))
