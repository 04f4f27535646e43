"""Sums of squares and their F tests, for one response or for many at once."""

from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.skeleton.table import Skeleton
from bayesanova.design.variation import rounding_floor


class Tests(NamedTuple):
    """Each is NaN for a row with no test. `error` is the mean square that divides the row's."""

    error: Floats
    den_df: Floats
    F: Floats
    p: Floats


def sums_of_squares(skeleton: Skeleton, y: Floats) -> Floats:
    """Each row's sum of squares, for y along the last axis. Rounding error is set to zero."""
    sums = skeleton.spaces.squares(y - y.mean(axis=-1, keepdims=True), skeleton.steps)
    floor = rounding_floor(y) ** 2 * skeleton.design.size.sum()
    return np.where((sums > floor) & (skeleton.df > 0), sums, 0.0)


def mean_squares(skeleton: Skeleton, sums: Floats) -> Floats:
    """Zero for a row with no df."""
    return sums / np.maximum(skeleton.df, 1)


def satterthwaite(weights: Floats, means: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Weighted sums of mean squares and their df. A sum that is not positive is NaN."""
    total = means @ weights.T
    total = np.where(total > 0, total, np.nan)
    # Relative to the largest, so that the squares neither overflow nor vanish.
    unit = means.max(axis=-1, keepdims=True) + np.finfo(float).tiny
    spread = ((means / unit) ** 2 / np.maximum(df, 1)) @ weights.T**2
    is_single = np.count_nonzero(weights, axis=1) == 1
    return total, np.where(is_single, (weights != 0) @ df, (total / unit) ** 2 / spread)


def f_tests(skeleton: Skeleton, means: Floats) -> Tests:
    """Exact F tests where one row is the error term, and Satterthwaite's quasi-F elsewhere."""
    from scipy.special import fdtrc

    error, den_df = satterthwaite(skeleton.errors, means, skeleton.df)
    ratio = means / error
    return Tests(error, den_df, ratio, fdtrc(skeleton.df, den_df, ratio))
