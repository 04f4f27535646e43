"""Names for the array types used throughout, and how things are laid out along an axis."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def end_to_end(sizes: Iterable[int], start: int = 0) -> list[slice]:
    """Where parts of these sizes lie, one after another.

    >>> end_to_end([2, 3], start=1)
    [slice(1, 3, None), slice(3, 6, None)]
    """
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=start))]


def runs(count: int, length: int) -> list[slice]:
    """`count` items in runs of at most `length`, and of at least one, so that memory stays bounded.

    >>> runs(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    step = max(1, length)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def correlation_matrices(pairs: Floats, size: int) -> Floats:
    """The matrices whose correlations lie along the last axis, in the order of `combinations`.

    >>> correlation_matrices(np.array([0.5]), 2).tolist()
    [[1.0, 0.5], [0.5, 1.0]]
    """
    first, second = np.triu_indices(size, 1)
    matrices = np.ones((*pairs.shape[:-1], size, size))
    matrices[..., first, second] = matrices[..., second, first] = pairs
    return matrices
