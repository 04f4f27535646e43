"""Correlated slopes on a covariate that lies far from zero, such as a calendar year.

The intercept at zero is then all but a multiple of the slope, so that neither SD can move alone and
their covariance is singular to rounding. The sweep samples the intercept at the covariates' means
instead, under the same prior, and its draws are turned back here.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from bayesanova.arrays import Floats, correlation_matrices
from bayesanova.bayes.collapsed.chain import Chunk
from bayesanova.design.design import Design
from bayesanova.design.terms import Term


def find_pivots(group: Sequence[Term]) -> dict[Term, float]:
    """The mean of each slope's covariate, if the group is one such bar."""
    if group[0].covariates or any(not t.correlated or t.bar != group[0].bar for t in group):
        return {}
    means = {term: float(term.block.multipliers.mean()) for term in group[1:]}
    return means if any(abs(mean) > term.unit for term, mean in means.items()) else {}


def turn_back(design: Design, pivots: dict[Term, float], chunk: Chunk) -> None:
    """Restate each such bar's intercepts, their SD and their correlations at zero, in place."""
    parameters, coefficients = chunk
    end = len(design.row_names) + 2
    for bar in (bar for bar in design.bars if bar[0].correlated):
        first, second = np.transpose(list(combinations(range(len(bar)), 2)))
        correlations, end = parameters[:, end : end + len(first)], end + len(first)
        if bar[1] not in pivots:
            continue
        rows = [design.terms.index(term) for term in bar]
        sds = parameters[:, rows]
        shear: Floats = np.eye(len(bar))
        for k, term in enumerate(bar[1:], 1):
            shear[0, k] = -pivots[term]
            coefficients[design.slices[bar[0].name]] -= (
                pivots[term] * coefficients[design.slices[term.name]]
            )
        matrix = correlation_matrices(correlations, len(bar))
        covariance = shear @ (matrix * sds[:, :, None] * sds[:, None, :]) @ shear.T
        sds = parameters[:, rows] = np.sqrt(np.einsum("dkk->dk", covariance))
        correlations[:] = covariance[:, first, second] / sds[:, first] / sds[:, second]
