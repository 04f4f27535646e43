"""Residuals under any family."""

from typing import Any

import numpy as np
from scipy import special

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.estimates.scales import option, untransform
from bayesanova.families import Family


def per_trial(family: Family, y: Any, size: Any) -> Any:
    """A response on the scale of its mean, which for successes is a proportion."""
    return y / np.maximum(size, 1) if family.support == "successes" else y


def noise_sd(family: Family, eta: Floats, size: Floats, sd: Any, shape: float) -> Floats:
    """The SD of `per_trial(y)` about its mean; for Student's t, its scale."""
    mean = family.link.inverse(eta)
    match family.name:
        case "binomial":
            variance = family.link.slope(eta) / np.maximum(size, 1)
        case "poisson":
            variance = mean
        case "negative_binomial":
            variance = mean + mean**2 / shape
        case "gamma":
            variance = mean**2 / (shape * size)
        case _:
            variance = sd**2 / size
    return np.asarray(np.sqrt(np.maximum(variance, np.finfo(float).tiny)))


def row_residuals(
    design: Design, kind: str, eta: Floats, sd: Floats, shape: float, rng: np.random.Generator
) -> Floats:
    """One kind of residual for the complete rows, at point estimates of the parameters."""
    kind = option("kind of residual", kind, ("response", "model", "pearson", "quantile"))
    family, size = design.family, design.size
    observed, mean = per_trial(family, design.observed.values, size), family.link.inverse(eta)
    undo = untransform(design)
    if kind == "response" and undo is not None:
        return np.asarray(undo(observed) - undo(mean))
    if kind in ("response", "model"):
        return np.asarray(observed - mean)
    pearson: Floats = (observed - mean) / noise_sd(family, eta, size, sd, shape)
    if kind == "pearson" or family.is_gaussian:
        return pearson
    y = design.observed.values
    below = _cdf(family, y, pearson, mean, size, shape)
    if not family.is_continuous:
        # Dunn and Smyth's randomised residual: uniform over the step that the count occupies.
        before = np.where(y > 0, _cdf(family, np.maximum(y - 1, 0), pearson, mean, size, shape), 0)
        below = before + rng.random(len(y)) * (below - before)
    return np.asarray(special.ndtri(np.clip(below, 1e-15, 1 - 1e-15)))


def _cdf(family: Family, y: Floats, pearson: Floats, mean: Floats, size: Floats, b: float) -> Any:
    match family.name:
        case "binomial":
            return special.bdtr(y, size.astype(np.int64), mean)
        case "poisson":
            return special.pdtr(y, mean)
        case "negative_binomial":
            return special.betainc(b, y + 1, b / (b + mean))
        case "gamma":
            return special.gammainc(b * size, y * b * size / mean)
    return special.stdtr(b, pearson)
