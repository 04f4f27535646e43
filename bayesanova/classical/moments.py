"""Variances by Henderson's method 3: mean squares set equal to their expectations."""

from dataclasses import replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.classical.squares import mean_squares, sums_of_squares
from bayesanova.design.skeleton import Skeleton
from bayesanova.design.skeleton_spaces import Step


def moment_variances(skeleton: Skeleton, y: Floats) -> dict[str, float]:
    """Unbiased estimates, so some may be negative. One that the rows cannot isolate is NaN."""
    steps = tuple(_for_moments(step, skeleton) for step in skeleton.steps)
    own = replace(skeleton, steps=tuple(step for step in steps if step.term in skeleton.random))
    own.spaces.plan(own.steps)
    weights = own.combinations(np.eye(len(own.components)))
    estimates = weights @ mean_squares(own, sums_of_squares(own, y))
    estimates[~weights.any(axis=1)] = np.nan
    return dict(zip(own.components, estimates.tolist(), strict=True))


def _for_moments(step: Step, skeleton: Skeleton) -> Step:
    """Also adjust for every fixed term, and for slopes whose covariance would otherwise enter."""
    terms = skeleton.design.terms
    more = {
        m
        for m, term in enumerate(terms)
        if m not in skeleton.random
        or (term.correlated and term.covariates not in ((), terms[step.term].covariates))
    }
    return Step(step.term, step.after | more)
