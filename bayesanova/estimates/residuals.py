"""Residuals under any family."""

import numpy as np
from scipy import special

from bayesanova.arguments import option
from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.estimates.scales import untransform


def row_residuals(
    design: Design, kind: str, eta: Floats, sd: Floats, shape: float, rng: np.random.Generator
) -> Floats:
    """One kind of residual for the complete rows, at point estimates of the parameters."""
    kind = option("kind of residual", kind, ("response", "model", "pearson", "quantile"))
    family, size = design.family, design.size
    observed, mean = family.per_trial(design.observed.values, size), family.link.inverse(eta)
    undo = untransform(design)
    if kind == "response" and undo is not None:
        return np.asarray(undo(observed) - undo(mean))
    if kind in ("response", "model"):
        return np.asarray(observed - mean)
    pearson: Floats = (observed - mean) / family.noise_sd(eta, size, sd, shape)
    if kind == "pearson" or family.is_gaussian:
        return pearson
    y = design.observed.values
    below = family.cdf(mean, y, size, sd, shape)
    if not family.is_continuous:
        # Dunn and Smyth's randomised residual: uniform over the step that the count occupies.
        before = np.where(y > 0, family.cdf(mean, np.maximum(y - 1, 0), size, sd, shape), 0)
        below = before + rng.random(len(y)) * (below - before)
    return np.asarray(special.ndtri(np.clip(below, 1e-15, 1 - 1e-15)))
