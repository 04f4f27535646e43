"""A family's own parameters in a Laplace fit: their estimates and profile-likelihood intervals."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.engines.likelihood.spring import profile_end
from bayesanova.linalg.threads import blas_threads_for

# On the scale of a log or a logit, a profile that is still low this far out has no end.
_FURTHEST = 40.0


def estimates(solution: Solution) -> pd.DataFrame:
    """`estimate, se`. A parameter at the end of its range has that value, and no standard error."""
    titles = [title for block in solution.model.family.blocks for title in block.titles]
    family = solution.sampling.family
    se = np.where(family.run_off, np.nan, np.sqrt(solution.params_covariance.diagonal()))
    return pd.DataFrame({"estimate": family.limits, "se": se}, pd.Index(titles, name="source"))


def intervals(solution: Solution, profiled: Solution, prob: float) -> pd.DataFrame:
    """`estimate, low, high`, where the deviance has risen by the χ² quantile on 1 df."""
    table, root = estimates(solution), float(ndtri(0.5 + prob / 2))
    if solution.model.family.is_ordered:  # only thresholds have their own bias reduced
        profiled = solution
    with blas_threads_for(solution.matrices.pattern.width):
        ends = [[_end(profiled, k, side * root) for side in (-1, 1)] for k in range(len(table))]
    table[["low", "high"]] = ends
    return table.drop(columns="se")


def _end(solution: Solution, place: int, root: float) -> float:
    """The profile is that of one parameter or, if it is positive, of its log."""
    likelihood = solution.likelihood
    assert isinstance(likelihood, Laplace)
    own, is_positive = likelihood.own, likelihood.kinds[place] == "positive"

    def measure(x: Floats) -> tuple[float, Floats]:
        count, slope = own.stop - own.start, np.zeros(len(x))
        values = likelihood.family.constrain(x[own, None] + 1e-7 * np.eye(count, count + 1))[place]
        values = np.log(values) if is_positive else values
        slope[own] = (values[:-1] - values[-1]) / 1e-7
        return float(values[-1]), slope

    unit = float(np.linalg.norm(measure(solution.point.x)[1]))
    se = np.sqrt(solution.params_covariance[place, place])
    se /= solution.params[place] if is_positive else 1.0
    step = unit if solution.sampling.family.run_off[place] else min(se, unit)
    end = profile_end(likelihood, solution.point, measure, root, step, _FURTHEST * unit)
    if end is None:
        return max(root * np.inf, 0.0 if is_positive else -np.inf)
    return float(likelihood.params(end)[place])
