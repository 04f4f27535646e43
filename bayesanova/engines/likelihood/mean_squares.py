"""Mean squares for a likelihood fit, which has none: Thompson's approximate stratum variances.

In a balanced design the information on the variances is Σ df_j e_j e_j' / θ_j², where e_j holds
stratum j's multipliers and θ_j its expected mean square. With the coarsest batch first the e_j are
triangular, so a Cholesky factor of the information gives back the strata and their df. For any
other design it gives combinations of the variances that are nearly independent and nearly χ².
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from bayesanova.arrays import Floats
from bayesanova.design.terms import Term
from bayesanova.engines.likelihood.cone import pack, unit_diagonal
from bayesanova.engines.likelihood.gaussian import GaussianLikelihood
from bayesanova.engines.likelihood.iterative import gaussian_optimum
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.sampling.kenward_roger import WorkingModel, pseudo_inverse
from bayesanova.engines.likelihood.search import Point
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.engines.likelihood.structured.deviance import StructuredLikelihood
from bayesanova.linalg.threads import blas_threads_for


def variance_weights(solution: Solution, batches: Sequence[Term]) -> Floats:
    """Batches × parameters: each one's variance, at the mean of any slopes' covariates."""
    matrices = solution.matrices
    weights = np.zeros((len(batches), len(solution.point.x)))
    for bar, own in zip(matrices.bars, matrices.cone.slices, strict=True):
        for k, batch in enumerate(batches):
            for term in (term for term in batch.contrasts if term in bar.terms):
                row = np.array([_mean_multiple(other, term) for other in bar.terms]) @ bar.scaling
                weights[k, own] += pack(np.outer(row, row)) / len(batch.contrasts)
    return weights


def _mean_multiple(slope: Term, term: Term) -> float:
    """What a coefficient of one term of a bar adds to another's, at the covariates' mean."""
    count = len(term.covariates)
    if count > bool(term.owner):  # a batch of slopes, whose centring takes in the higher ones
        return 1.0 if slope is term else dict(slope.centring).get(term.covariates, 0.0)
    if [c.name for c in slope.covariates[: bool(slope.owner)]] != [c.name for c in term.covariates]:
        return 0.0
    return float(np.mean(math.prod(covariate.values for covariate in slope.covariates[count:])))


def mean_squares(solution: Solution, batches: Sequence[Term]) -> tuple[Floats, Floats, Floats]:
    """Weights from the mean squares to the variances, the mean squares, and their df.

    The variances are the batches' and then the residual's, which under a link is 1 and known. It
    raises `LinAlgError` if the data cannot tell them apart.
    """
    with blas_threads_for(solution.matrices.pattern.width):
        fitted, information, gradient, unit = _restricted(solution)
    order = np.argsort([*(term.levels for term in batches), np.inf], kind="stable")
    own = variance_weights(solution, batches)[:, : solution.matrices.cone.count]
    weights = block_diag(own, np.eye(len(fitted) - own.shape[1])[-1])[order]
    square, scale = unit_diagonal(information)
    inverse = np.linalg.inv(square + 1e-12 * np.eye(len(scale)))
    # A step of Fisher scoring frees a variance that the search held at zero, as a mean square may
    # lie below its error term.
    free = fitted - inverse @ (gradient / scale) / scale
    covariance, errors = unit_diagonal((weights / scale) @ inverse @ (weights / scale).T)
    root = np.linalg.cholesky(np.linalg.inv(covariance)).T / errors
    fitted, free = weights @ fitted, weights @ free
    multipliers = root / root.diagonal()[:, None]
    df = (root @ fitted) ** 2
    means = np.maximum(multipliers @ free, 1e-6 * np.abs(multipliers @ fitted))
    if not solution.model.family.is_gaussian:
        df[-1] = np.inf
    return np.linalg.inv(multipliers)[np.argsort(order)], means * unit**2, df


def _restricted(solution: Solution) -> tuple[Floats, Floats, Floats, float]:
    """The parameters, REML's expected information and gradient there, and their unit.

    Under a link they are the working model's. Its REML gradient less its ML gradient is what the
    fixed effects cost, and that is added to the gradient of the real likelihood.
    """
    likelihood, point = solution.likelihood, solution.point
    if isinstance(likelihood, GaussianLikelihood):
        if not likelihood.restricted:
            likelihood, (point, _) = gaussian_optimum(solution.matrices, restricted=True)
        return point.x, likelihood.informations(point)[0], point.gradient, likelihood.unit
    if isinstance(likelihood, StructuredLikelihood):
        return _averaged(likelihood, point)
    assert isinstance(likelihood, Laplace)
    count = solution.matrices.cone.count
    by_reml, by_ml = (WorkingModel(likelihood, point, restricted) for restricted in (True, False))
    x = np.append(point.x[:count], 1.0)
    restricted, plain = (own.evaluate(x / own.unit**2) for own in (by_reml, by_ml))
    information = by_reml.informations(restricted)[0] / by_reml.unit**4
    # Information without end on the residual holds it at 1.
    information[-1, -1] *= 1e12
    gradient = restricted.gradient / by_reml.unit**2 - plain.gradient / by_ml.unit**2
    gradient[:count] += point.gradient[:count]
    # Of 0/1 outcomes and ratings the real likelihood can say far less than the working model does.
    working = 2 * pseudo_inverse(information[:count, :count]).diagonal()
    real = solution.sampling.family.whole.diagonal()[:count]
    shares = np.append(np.divide(working, real, np.ones(count), where=real > working), 1.0)
    return x, information * np.sqrt(np.outer(shares, shares)), gradient * shares, 1.0


def _averaged(
    likelihood: StructuredLikelihood, point: Point
) -> tuple[Floats, Floats, Floats, float]:
    """As `_restricted`, with the residual's parameters reduced to its average variance."""
    matrices, counts = likelihood.matrices, likelihood.residual.groups.sums()
    if not likelihood.restricted:
        likelihood = StructuredLikelihood(matrices, restricted=True)
        point = likelihood.maximise().point
    weights = np.eye(matrices.cone.count + 1, len(point.x))
    weights[-1, likelihood.variances] = counts / counts.sum()
    spread = weights @ pseudo_inverse(point.scoring)
    information = np.linalg.inv(spread @ weights.T)
    return weights @ point.x, information, information @ spread @ point.gradient, likelihood.unit
