"""The likelihood of one random batch by quadrature, where its levels are too small for Laplace.

With two 0/1 outcomes to a level, an effect's conditional distribution is far from normal. The
nodes are those of the trapezoid rule about each level's mode, spread out in the tails, where the
batch's own SD can be many times that at the mode. Each derivative is the conditional expectation of
the derivative at known effects.

If no level's outcomes run against the fixed effects, those and the SD can grow together for ever.
So the deviance is charged the log of the factor by which the batch raises the latent variance.
"""

from collections.abc import Iterator

import numpy as np

from bayesanova.arrays import Floats, runs
from bayesanova.engines.likelihood.matrices import ModelMatrices
from bayesanova.linalg.indicators import sums_all, times_all
from bayesanova.model.approximation import RowLikelihood
from bayesanova.model.families.base import LOGISTIC_VARIANCE

_SPACING = 0.35
_PLACES = _SPACING * np.arange(-18, 19)[:, None]
_NODES = 2 * np.sinh(_PLACES / 2)
_LOG_WIDTHS = np.log(_SPACING * np.cosh(_PLACES / 2) / np.sqrt(2 * np.pi))
_VALUES_AT_ONCE = 2**18
_STEP, _LEAST_VARIANCE = 1e-4, 1e-7


def integrated(
    matrices: ModelMatrices, rows: RowLikelihood, x: Floats, scaled: Floats, weights: Floats
) -> tuple[float, Floats]:
    """The deviance and its gradient at `x`, which is the variance, the family's own and β.

    `scaled` are the modes over the variance, and `weights` the rows' curvatures there.
    """
    (block,), family, first = matrices.random_blocks, rows.family, len(x) - matrices.fixed.rank
    base = matrices.design.offset + times_all(matrices.fixed.blocks, x[first:])
    sd = np.sqrt(max(x[0], _LEAST_VARIANCE))
    information = np.maximum(block.sums(block.multipliers * weights), 0.0)
    spread = 1 / np.sqrt(1 + sd**2 * information)
    effects = sd * scaled[: block.levels] + spread * _NODES

    def etas() -> Iterator[tuple[slice, Floats]]:
        for run in runs(len(_NODES), _VALUES_AT_ONCE // len(base)):
            yield run, base + block.times(sd * effects[run])

    logs = _LOG_WIDTHS + np.log(spread) - effects**2 / 2
    for run, eta in etas():
        densities = np.fmax(family.log_density(eta, *rows.given), -np.inf)
        logs[run] += [np.bincount(block.codes, node, block.levels) for node in densities]
    totals = np.logaddexp.reduce(logs)
    chances, slopes = np.exp(logs - totals), np.zeros(len(x))
    for run, eta in etas():
        shares = chances[run][:, block.codes]
        eta = np.where(shares > 1e-100, eta, 0.0)  # a far node's mean may overflow
        for k, step in enumerate(_STEP * np.eye(first - 1), 1):
            ends = (family.constrain(x[1:first] + way) for way in (step, -step))
            up, down = (family.log_density(eta, *rows.given[:3], params) for params in ends)
            slopes[k] += (shares * (up - down)).sum() / (2 * _STEP)
        scores = shares * family.score(eta, *rows.given)
        slopes[first:] += sums_all(matrices.fixed.blocks, scores.sum(axis=0))
    slopes[0] = (chances * (effects**2 - 1)).sum() / (2 * sd**2) - 0.5 / (LOGISTIC_VARIANCE + x[0])
    return float(np.log1p(x[0] / LOGISTIC_VARIANCE) - 2 * totals.sum()), -2 * slopes
