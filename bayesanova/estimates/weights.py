"""The error that estimates owe to uncertain weights, where levels have residual SDs of their own.

A draw weighs the rows by its own covariance, under which those weights are the best. So a term
that averages over the levels seems more precise than it is in repeated samples, by as much as
Kackar and Harville (1984, JASA 79) add to a likelihood's variance. To make that up, each draw gains
the change that another draw's weights would make to the estimates from a simulated response.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.design.design import Design
from bayesanova.linalg.indicators import sparse
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.model import Model
from bayesanova.model.priors import Held
from bayesanova.posterior.draws import Posterior

# With this many rows in each level for each one that it is weighed against, 2% of a width is left.
_AMPLE = 50
# The change makes up the first order. This much more gives 95% coverage with 12 units at 6 times.
_STRETCH = 1.4
_MOST_PAIRS, _FEWEST_PAIRS = 100, 8
# Rows times columns squared, over all the pairs: about half a second.
_WORK = 2e9
# This share is added to the diagonal, since the columns of unpooled batches are dependent.
_RIDGE = 1e-11


def has_uncertain_weights(model: Model) -> bool:
    """Whether that error may matter, and the model is small enough to find it."""
    repeated, groups = model.design.repeated, model.residual.groups
    rivals = groups.levels if repeated and repeated.is_heterogeneous else 2
    is_scant = groups.levels > 1 and groups.sums().min() < _AMPLE * rivals
    return bool(is_scant and _pairs(model.design) >= _FEWEST_PAIRS)


def _pairs(design: Design) -> int:
    return min(_MOST_PAIRS, int(_WORK / design.n / design.coefficient_count**2))


def allowing_for_weights(model: Model, posterior: Posterior) -> Posterior:
    """The posterior with that error in its coefficients."""
    if not has_uncertain_weights(model):
        return posterior
    pairs, shape = _pairs(model.design), posterior.coefficients.shape
    rng, count = np.random.default_rng([posterior.seed, 1]), shape[0] * shape[1]
    with blas_threads_for():
        errors = np.vstack(list(_errors(model, posterior, rng, pairs, -(-count // pairs))))
    errors = errors[rng.permutation(len(errors))[:count]].reshape(shape)
    return replace(posterior, coefficients=posterior.coefficients + _STRETCH * errors)


def _errors(
    model: Model, posterior: Posterior, rng: np.random.Generator, pairs: int, count: int
) -> Iterator[Floats]:
    """For each pair of draws, `count` changes in the coefficients."""
    structure, first = model.residual, len(model.design.terms)
    root, is_pooled = _prior_root(model, posterior)
    matrix = sparse(model.columns())
    columns = (matrix @ root[: matrix.shape[1]]).T
    sds = np.concatenate(posterior.sigma)[:, first:]
    values = [np.concatenate(posterior.extras[block.name]) for block in structure.parameters]

    def given(draw: int) -> tuple[Floats, list[Floats]]:
        return structure.row_sds(sds[draw]), [own[draw] for own in values]

    def estimator(draw: int) -> Callable[[Floats], Floats]:
        white = structure.whiten(columns, *given(draw))
        gram = white @ white.T
        gram += np.diag(_RIDGE * gram.diagonal() + (is_pooled | (gram.diagonal() == 0)))
        return lambda y: np.linalg.solve(gram, white @ structure.whiten(y, *given(draw)).T)

    draws = rng.choice(len(sds), pairs + 1)
    for draw, (best, other) in zip(draws, pairwise(map(estimator, draws)), strict=False):
        y = structure.simulate(rng, count, *given(draw))
        y += rng.standard_normal((count, is_pooled.sum())) @ columns[is_pooled]
        yield (root @ (other(y) - best(y))).T


def _prior_root(model: Model, posterior: Posterior) -> tuple[Floats, Bools]:
    """The coefficients in terms of independent ones, and which of those have variance one.

    The others have flat priors. What the user's prior holds in place is left out.
    """
    design, count = model.design, model.design.coefficient_count
    root, is_pooled = np.zeros((count, count)), np.zeros(count, dtype=bool)
    root[0, 0] = 1.0
    for term in design.covariate_terms:
        if term.name not in model.prior.named:
            place = design.slices[term.name].start
            root[[0, place], place] = -term.block.multipliers.mean(), 1.0
    extras = {name: np.concatenate(own) for name, own in posterior.extras.items()}
    for bar in model.random_effects:
        sds, correlations = model.spreads(bar, np.concatenate(posterior.sigma), extras)
        lower = np.median(sds, axis=0)[:, None] * np.linalg.cholesky(correlations.mean(axis=0))
        places = np.r_[*(design.slices[term.name] for term in bar.terms)]
        root[np.ix_(places, places)] = np.kron(lower, np.eye(bar.levels))
        is_pooled[places] = not isinstance(model.prior.sds[bar.terms[0].row], Held)
    design.fill_factor_slopes(root)
    is_used = root.any(axis=0)
    return root[:, is_used], is_pooled[is_used]
