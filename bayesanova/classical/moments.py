"""Variances by Henderson's method 3: mean squares set equal to their expectations."""

from dataclasses import replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.classical.squares import mean_squares, sums_of_squares
from bayesanova.design.skeleton.spaces import Step, Strata
from bayesanova.design.skeleton.table import Skeleton

_MOST_ROUNDS = 1000


def moment_variances(skeleton: Skeleton, y: Floats) -> dict[str, float]:
    """Unbiased estimates, so some may be negative. One that the rows cannot isolate is NaN."""
    terms = skeleton.design.terms
    found = _solved(skeleton, y, apart_from_slopes=False)
    # Only a correlated bar's own rows are taken where its covariates are zero. For any other row
    # the covariance cancels against the error term.
    if correlated := [terms[m].name for m in skeleton.random if terms[m].correlated]:
        at_zero = _solved(skeleton, y, apart_from_slopes=True)
        found |= {name: at_zero[name] for name in correlated}
    return found


def _solved(skeleton: Skeleton, y: Floats, apart_from_slopes: bool) -> dict[str, float]:
    steps = tuple(_for_moments(step, skeleton, apart_from_slopes) for step in skeleton.steps)
    own = replace(skeleton, steps=tuple(step for step in steps if step.term in skeleton.random))
    own.spaces.plan(own.steps)
    weights = own.combinations(np.eye(len(own.components)))
    estimates = weights @ mean_squares(own, sums_of_squares(own, y))
    estimates[~weights.any(axis=1)] = np.nan
    return dict(zip(own.components, estimates.tolist(), strict=True))


def balanced_reml(skeleton: Skeleton, y: Floats) -> dict[str, float] | None:
    """REML from the mean squares alone, or None unless each row is a random, balanced stratum.

    Each mean square is then its expectation times χ²/df, so Fisher scoring is weighted least
    squares on the expected mean squares, with no variance let below zero.
    """
    spaces, df = skeleton.spaces, skeleton.df
    if not (isinstance(spaces, Strata) and spaces.lattice.is_balanced and skeleton.is_error.all()):
        return None
    # Rows that share df, or that straddle a batch, are not strata.
    sizes = [skeleton.design.n / skeleton.design.terms[m].levels for m in skeleton.random]
    is_whole = np.isclose(skeleton.ems[:, :-1], sizes) | (skeleton.ems[:, :-1] == 0)
    if df.sum() != skeleton.design.n - 1 or not is_whole.all():
        return None
    from scipy.optimize import nnls

    means = mean_squares(skeleton, sums_of_squares(skeleton, y))
    expected = np.maximum(means, means[-1])
    for _ in range(_MOST_ROUNDS if means[-1] else 0):
        root = np.sqrt(df) / expected
        variances = nnls(skeleton.ems * (root * means[-1])[:, None], means * root)[0] * means[-1]
        fitted = skeleton.ems @ variances
        if np.allclose(fitted, expected, rtol=1e-10, atol=0):
            return dict(zip(skeleton.components, variances.tolist(), strict=True))
        expected = np.sqrt(fitted * expected)  # half a step, since a whole one can oscillate
    return None


def _for_moments(step: Step, skeleton: Skeleton, apart_from_slopes: bool) -> Step:
    """Also adjust for every fixed term, and perhaps for slopes whose covariance would enter."""
    terms = skeleton.design.terms
    more = {
        m
        for m, term in enumerate(terms)
        if m not in skeleton.random
        or (
            apart_from_slopes
            and term.correlated
            and term.covariates not in ((), terms[step.term].covariates)
        )
    }
    return Step(step.term, step.after | more)
