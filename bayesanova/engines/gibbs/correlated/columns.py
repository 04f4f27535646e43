"""The dense columns: those whose coefficients are not folded into the clusters' covariances."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse as sp

from bayesanova import limits
from bayesanova.arrays import Floats, end_to_end
from bayesanova.design.terms import Term
from bayesanova.errors import LimitError
from bayesanova.linalg.indicators import Indicators, constant, restrict, sparse
from bayesanova.model.model import Model

# Up to this size a dense product is quicker than SciPy's call for a sparse one.
_SMALL = 120


class DenseColumns:
    """M holds the intercept and slopes of `JointPrior`, some batches and, last, the response.

    A main effect's columns are sums of its interaction's, so M = BT for a `basis` B with fewer
    entries in a row. Cross-products cost the square of that number.

    places: each batch's columns in M.
    rows:   for each of the batches' columns, which SD it has.
    squares: each column's sum of squares, with the rows weighted by their levels' scales.
    intercept_mean: that of its prior, since the response is centred. The others' are zero.
    """

    def __init__(self, model: Model, terms: Sequence[Term], sds: Mapping[Term, int]) -> None:
        design, fixed, normals = model.design, model.fixed_matrix, model.prior.normals
        self._model, self.width = model, len(normals) + sum(term.levels for term in terms) + 1
        if self.width - 1 > limits.CORRELATED_COLUMNS:
            largest = max(terms or design.terms, key=lambda term: term.levels)
            raise LimitError(
                f"Beside {model.residual.written}, the terms that span units can have "
                f"{limits.CORRELATED_COLUMNS:,} coefficients, and these have {self.width - 1:,}. "
                f"The largest is '{largest.name}'. Drop it, or use random terms for the structure."
            )
        self._means = np.array([normal.mean for normal in normals])
        self.precisions = np.array([normal.sd**-2 for normal in normals])
        # About any other centre, the squares of a level in far smaller units would lose its digits.
        weights = design.size / (model.level_scales.rows**2 if model.level_scales else 1.0)
        centre = np.average(design.less_offset - fixed @ self._means, weights=weights)
        self._means[0] += centre
        self.intercept_mean = -float(centre)
        places = end_to_end((term.levels for term in terms), start=len(normals))
        self.places = {t: np.r_[place] for t, place in zip(terms, places, strict=True)}
        self.rows = np.repeat([sds[t] for t in terms], [t.levels for t in terms]).astype(np.intp)
        self._targets = np.r_[np.arange(0), *(design.slices[term.name] for term in terms)]
        self._slopes = design.slope_places

        whole = constant(design.n)
        blocks = [whole, *(whole._replace(values=column) for column in fixed.T[1:])]
        blocks += [term.centred_block for term in terms]
        response = whole._replace(values=design.less_offset - fixed @ self._means)
        self.squares = np.concatenate([b.sums(weights * b.multipliers) for b in blocks])
        basis, sums = _basis(blocks)
        self.basis = sparse([*basis, response])
        self._map = sp.block_diag([sums, [[1.0]]], format="csr")
        self._map = self._map.toarray() if self.width <= _SMALL else self._map
        self._back = self._map.T

    def products(self, h: Floats) -> Floats:
        """M'V⁻¹M, from each H for which H + H' = B'V⁻¹B."""
        if self.width <= _SMALL:
            half = self._back @ h @ self._map
        else:
            half = np.array([self._back @ (self._back @ one).T for one in h])
        return np.ascontiguousarray(half + half.transpose(0, 2, 1))

    def residuals(self, drawn: Floats) -> Floats:
        """Rows × draws. Each column of `drawn` has the coefficients, and -1 for the response."""
        return np.asarray(self.basis @ (self._map @ -drawn))

    def place(self, drawn: Floats, out: Floats) -> None:
        """Write those coefficients where the design has them."""
        prior, count = self._model.prior, len(self._means)
        locations = self._means[:, None] + drawn[:count]
        out[self._slopes] = slopes = prior.basis @ locations[1:]
        out[0] = locations[0] - prior.means @ slopes
        out[self._targets] = drawn[count:-1]


def _basis(blocks: list[Indicators]) -> tuple[list[Indicators], Any]:
    """The blocks that no larger one spans, and the matrix that makes all the blocks from those."""
    basis: list[Indicators] = []
    homes = {}
    for k in sorted(range(len(blocks)), key=lambda k: -blocks[k].levels):
        block = blocks[k]
        found = ((j, restrict(block, fine)) for j, fine in enumerate(basis) if fine.levels > 1)
        own = len(basis), Indicators(np.arange(block.levels), block.levels)
        homes[k] = next(((j, weights) for j, weights in found if weights is not None), own)
        basis += [block] * (homes[k] is own)
    grid: list[list[Any]] = [[None] * len(blocks) for _ in basis]
    for k, (j, weights) in homes.items():
        grid[j][k] = sparse([weights])
    return basis, sp.block_array(grid)
