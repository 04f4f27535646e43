"""Mean bias reduction, for a fit with many levels that each say little.

Maximum likelihood misplaces each such level a little, and always the same way. Averaging over the
levels shrinks the standard error but not that bias. Firth (1993, Biometrika 80) removes it by
adding a term to the score. For each row this is half the variance of its fitted eta, times the
expectation of (score² - curvature) × the score of the parameter.
"""

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.laplace.row_slopes import row_slopes
from bayesanova.engines.likelihood.search import Point
from bayesanova.linalg.cholesky import quadratic_forms
from bayesanova.linalg.indicators import sums_all
from bayesanova.model.families.base import LOG, LOGIT
from bayesanova.model.families.ordinal import Ordinal, cuts

_FAR = 30.0
# Firth's half event overshoots in a level that expects fewer than two. A third for an empty level
# keeps the bias of a log count under 0.04 down to one expected event, where a half leaves 0.17.
_SEPARATED_SHARE = 2 / 3


def adjustment(laplace: Laplace, point: Point) -> Floats:
    """What is added to the score of each parameter. That of a variance is left as it is."""
    matrices, family, result = laplace.matrices, laplace.family, np.zeros(len(point.x))
    eta = matrices.design.offset + matrices.times(point.coefficients)
    rows = laplace.rows_at(point.x[laplace.own])
    half, weights = point.equations.fixed_leverages() / 2, rows.near(eta).weights
    shares = np.where(laplace.finite.separated, _SEPARATED_SHARE, 1.0)
    if isinstance(family, Ordinal):
        on_cuts = shares * _pull_on_cuts(laplace, family, point, eta, 2 * half)
        pull = -on_cuts.sum(axis=0)
        free = np.delete(on_cuts.sum(axis=1), family.pivot)
        result[laplace.own] = free @ laplace.jacobian(point)
    elif family.link is LOG:
        # A very skewed row can push back only so hard, however high its mean goes.
        pull = np.minimum(shares * half * weights, -family.score(eta + _FAR, *rows.given) / 2)
    else:
        # The slope of the information, plus the covariance of a beta's curvature with its score.
        low, at, high = (family.information(eta + step, *rows.given) for step in (-1e-3, 0, 1e-3))
        pull = shares * half * ((high - low) / 2e-3 + family.is_continuous * np.tanh(eta / 2) * at)
    # The random effects take their share of any pull on the rows.
    taken = point.equations.solve(matrices.sums(pull), matrices.random)[0]
    result[laplace.own.stop :] = sums_all(
        matrices.fixed.blocks, pull - weights * matrices.times(taken)
    )
    return result


def _pull_on_cuts(
    laplace: Laplace, family: Ordinal, point: Point, eta: Floats, variances: Floats
) -> Floats:
    """Cuts × rows: the adjustment of Kosmidis (2014, JRSS B 76), given eta's `variances`.

    Each category's chance is a difference of two logistic curves, in a cut's height above eta.
    """
    matrices, free = laplace.matrices, point.x[laplace.own]
    rows = laplace.rows_at(free)
    if len(free):
        # The heights also vary with the cuts, which eta partly follows.
        scores = row_slopes(rows, free, eta, curved=False).scores
        follows = [matrices.times(point.equations.solve(matrices.sums(s))[0]) for s in scores]
        moves = np.insert(laplace.jacobian(point), family.pivot, 0.0, axis=0)
        spread = 2 * np.linalg.inv(laplace.own_curvature(point))
        variances = variances + [quadratic_forms(m - np.transpose(follows), spread) for m in moves]
    heights = cuts(rows.params)[:, None] - eta
    bends = np.pad(variances / 2 * LOGIT.slope(heights) * np.tanh(-heights / 2), [(1, 1), (0, 0)])
    chances = [family.probability(k, eta, rows.params) for k in range(len(heights) + 1)]
    shares = np.diff(bends, axis=0) / np.maximum(chances, np.finfo(float).tiny)
    return np.asarray(-LOGIT.slope(heights) * np.diff(shares, axis=0))
