"""A rough normal stand-in for the likelihood. It only guides NUTS, and changes no posterior."""

from typing import Any

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.bayes.specification import Specification

_STEP = 1e-4


def working_response(specification: Specification, matrix: Any) -> tuple[Floats, Floats]:
    """Weights w and products w z, such that z is about N(`matrix` β, σ² / w).

    σ is the residual SD, or 1 for a family without one. z is measured from the offset and from
    `specification.location`. The sparse `matrix` holds every column of the model.
    """
    design = specification.design
    family, y, size = design.family, design.observed.values, design.size
    base = specification.location + design.offset
    if family.is_gaussian:
        return size, size * (y - base)
    fitted, sd, shape = _mode(specification, matrix, base)
    at_mode = (base + fitted, y, size, sd, shape)
    weights = family.information(*at_mode) * sd**2
    return weights, weights * fitted + family.score(*at_mode) * sd**2


def _mode(specification: Specification, matrix: Any, base: Any) -> tuple[Floats, float, float]:
    """The fitted values, residual SD and shape at the mode, with every batch's SD at `scale`."""
    from scipy.optimize import minimize

    design, scale = specification.design, specification.scale
    family, y, size = design.family, design.observed.values, design.size
    squares = matrix.power(2).sum(axis=0)
    precision = np.divide(squares, (matrix != 0).sum(axis=0), where=squares > 0, out=squares * 0)
    steps = scale / np.sqrt(squares + 1e-300)
    # As in REML, fitting a coefficient must not count as evidence of less noise.
    spent = design.n - design.residual_df if family.has_residual else 0

    def density(eta: Floats, logs: Floats) -> float:
        total = family.log_density(eta, y, size, scale * np.exp(logs[0]), np.exp(logs[1])).sum()
        return float(total + spent * logs[0] - 0.5 * (logs[1] - 1) ** 2)

    def loss(point: Floats) -> tuple[float, Floats]:
        beta, logs = point[2:] * steps, point[:2]
        eta = base + matrix @ beta
        pull = precision * beta / scale**2
        value = density(eta, logs)
        slopes = [(density(eta, logs + nudge) - value) / _STEP for nudge in _STEP * np.eye(2)]
        score = family.score(eta, y, size, scale * np.exp(logs[0]), np.exp(logs[1]))
        gradient = np.concatenate([slopes, (matrix.T @ score - pull) * steps])
        return 0.5 * float(pull @ beta) - value, -gradient

    bounds = [(-15, 2), (-5, 15), *[(None, None)] * len(steps)]
    with np.errstate(all="ignore"):
        point = minimize(
            loss, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"maxiter": 300}
        ).x
    sd = scale * np.exp(point[0]) if family.has_residual else 1.0
    return matrix @ (point[2:] * steps), float(sd), float(np.exp(point[1]))
