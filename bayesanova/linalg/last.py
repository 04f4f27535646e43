"""What each of many small blocks adds when it enters last, from one factorisation of them all."""

from collections.abc import Sequence

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.linalg.blocks import Block
from bayesanova.linalg.span import Span

# Shares of a column's length. Between the two, whether a direction is new is left to `Span`.
_PLAINLY_NEW = 1e-4
_PLAINLY_OLD = 1e-11


def added_last(blocks: Sequence[Block], base: Span) -> list[Floats] | None:
    """For each block, a basis of what it adds to `base` and to all the other blocks.

    A basis has a row for each direction, orthonormal under the weights. `base` must hold the
    constant. The answer is None if the blocks overlap, or nearly so, in what they add to it.
    """
    from scipy.linalg import qr, solve_triangular

    root = np.sqrt(base.weights)
    columns = np.vstack([block.times(np.eye(block.levels)) for block in blocks])
    columns -= columns.mean(axis=1, keepdims=True)
    ends = np.cumsum([block.levels for block in blocks])[:-1]
    own = []
    for whole, left in zip(
        *(np.split(m, ends) for m in (columns, base.residuals(columns))), strict=True
    ):
        _, sizes, directions = np.linalg.svd(left * root, full_matrices=False)
        length = np.linalg.norm(whole * root)
        if ((sizes > _PLAINLY_OLD * length) & (sizes <= _PLAINLY_NEW * length)).any():
            return None
        own.append(directions[sizes > _PLAINLY_NEW * length])
    if not 0 < sum(map(len, own)) < len(root):
        return None
    q, r = qr(np.vstack(own).T, mode="economic", overwrite_a=True)
    if np.abs(r.diagonal()).min() < _PLAINLY_NEW:
        return None
    # Each row of the pseudo-inverse is orthogonal to every column but its own.
    duals = np.split(solve_triangular(r, q.T), np.cumsum([len(basis) for basis in own])[:-1])
    return [np.linalg.qr(dual.T)[0].T / root for dual in duals]
