"""Intervals of the residuals' correlations, on Fisher's z stretched to their bounds."""

import numpy as np
from scipy.special import ndtri

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.sampling.kenward_roger import pseudo_inverse
from bayesanova.engines.likelihood.sampling.structured import StructuredSampling
from bayesanova.engines.likelihood.spring import profile_end
from bayesanova.linalg.threads import blas_threads_for

# With a standard error of z below this, Wald's interval is as good as the profile's.
_PRECISE = 0.04
_LONGEST_STEP = 0.4
# A z beyond this is a perfect correlation.
_PERFECT = 7.0


def correlation_limits(sampling: StructuredSampling, bound: float, tail: float) -> Floats:
    """The lower and upper limits of each coordinate, which lies between `bound` and 1.

    A lone correlation gets its profile's, since it can trade with the variances. Those of an
    unstructured matrix get Fisher's own, in which z has 2 df fewer than the information says.
    """
    likelihood, point, directions = sampling.likelihood, sampling.point, sampling.directions
    own, variances = likelihood.correlations, (directions**2).sum(axis=0)
    if len(directions) < len(variances):  # the observed information holds what is at a bound
        variances = 2 * pseudo_inverse(point.hessian).diagonal()
    middle, half = (1 + (bound or -1.0)) / 2, (1 - (bound or -1.0)) / 2
    r = (point.x[own] - middle) / half
    z, root = np.arctanh(r), float(-ndtri(tail))
    errors = np.sqrt(variances[own]) / half / (1 - r**2)
    errors[errors == 0] = np.inf

    def measure(x: Floats) -> tuple[float, Floats]:
        at = (x[-1] - middle) / half
        return float(np.arctanh(at)), np.eye(len(x))[-1] / half / (1 - at**2)

    def profiled(side: int) -> float:
        furthest = z[0] if side < 0 and bound == 0 else _PERFECT - side * z[0]
        step = min(errors[0], _LONGEST_STEP)
        with blas_threads_for(likelihood.matrices.pattern.width):
            end = profile_end(likelihood, point, measure, side * root, step, furthest)
        return side * np.inf if end is None else measure(end.x)[0]

    if len(z) == 1 and errors[0] > _PRECISE:
        ends = np.array([[profiled(-1)], [profiled(1)]])
    else:
        ends = z + np.outer([-root, root], np.maximum(errors**-2 - 2, 1e-4) ** -0.5)
    return np.asarray(np.maximum(middle + half * np.tanh(ends), bound))
