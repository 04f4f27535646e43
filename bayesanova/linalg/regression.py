"""A small least-squares fit within each level of a grouping, as a linear map."""

from collections.abc import Sequence

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.linalg.indicators import Indicators


def regression_weights(groups: Indicators, columns: Sequence[Floats], weights: Floats) -> Floats:
    """Columns × points: what each point's value adds to its own group's coefficients.

    The columns should be of like size. Where they are dependent, the shortest solution is taken.
    """
    grams = np.array([[groups.sums(weights * a * b) for a in columns] for b in columns]).T
    inverses = 1 / grams if len(columns) == 1 else np.linalg.pinv(grams, 1e-10, hermitian=True)
    parts = (inverses[groups.codes, k].T * column for k, column in enumerate(columns))
    return np.ascontiguousarray(weights * sum(parts))
