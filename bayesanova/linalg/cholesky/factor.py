"""The blocked Cholesky factor of C = M'WM + diag(penalty), and the parts of its inverse."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dtrtrs

from bayesanova.arrays import Floats
from bayesanova.linalg.blocks import Block
from bayesanova.linalg.cholesky.pattern import Coupling, Edge
from bayesanova.linalg.cholesky.products import Products


class Cholesky:
    """C = L D L', with the chain eliminated in closed form and the remainder by LAPACK.

    pivots:  the diagonal of D; `data` is the same before each column's own penalty is added.
    chain[k, l], edges[k]: the column of L under each level of block k.
    schur:   the dense columns after the chain's elimination, without their penalty.
    lower:   the ordinary Cholesky factor of `schur` with its penalty.

    Methods that take `count` work on the first `count` columns of C and hold the others at zero.
    Raises `LinAlgError` if C is not positive definite.
    """

    def __init__(self, products: Products, penalty: Floats) -> None:
        self.pattern = pattern = products.pattern
        self.penalty = penalty
        self.pivots = np.empty(pattern.size)
        self.data: list[Floats] = []
        self.chain, self.edges = dict(products.chain), list(products.edges)
        self.schur = products.dense.copy() if pattern.depth else products.dense
        for k in range(pattern.depth):
            self._eliminate(k)
        square = self.schur.copy()
        square.ravel()[:: pattern.width + 1] += penalty[pattern.dense]
        self.lower, failed = dpotrf(square.T, lower=1, overwrite_a=1)
        self.pivots[pattern.dense] = self.lower.diagonal() ** 2
        if failed or not np.isfinite(self.pivots.sum()):
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    def _eliminate(self, k: int) -> None:
        pattern, chain, edges = self.pattern, self.chain, self.edges
        edge = pattern.edges[k]
        self.data.append(np.maximum(chain.pop((k, k)), 0.0))
        pivots = self.pivots[pattern.slices[k]] = self.data[k] + self.penalty[pattern.slices[k]]
        for m in range(k + 1, pattern.depth):
            ratio = chain[k, m] / pivots
            for n in range(m, pattern.depth):
                chain[m, n] = chain[m, n] - pattern.levels[k, m].sums(ratio * chain[k, n])
            edges[m] = edges[m] - pattern.entries[k, m].sums(ratio[edge.rows] * edges[k])
            chain[k, m] = ratio
        scale = (1 / np.sqrt(pivots))[edge.rows]
        halved = edges[k] * scale
        edge.subtract_gram(halved, self.schur)
        edges[k] = halved * scale

    @cached_property
    def _links(self) -> list[list[Coupling]]:
        return [self.pattern.links(k, self.chain, edge) for k, edge in enumerate(self.edges)]

    def solve(self, result: Floats, count: int | None = None) -> Floats:
        """Each row of a matrix times C⁻¹, in place."""
        start, count = self.pattern.dense.start, self.pattern.size if count is None else count
        for own, links in zip(self.pattern.slices, self._links, strict=False):
            for link in links:
                result[:, link.columns] -= link.outwards(result[:, own])
            result[:, own] /= self.pivots[own]
        if count > start:
            lower = self.lower[: count - start, : count - start]
            result[:, start:count] = dpotrs(lower, result[:, start:count].T, lower=1)[0].T
        result[:, count:] = 0.0
        return self._substitute_back(result)

    def colour(self, noise: Floats) -> Floats:
        """Turn rows of independent standard normals into draws with covariance C⁻¹."""
        dense = self.pattern.dense
        result = noise / np.sqrt(self.pivots)
        result[:, dense] = dtrtrs(self.lower, noise[:, dense].T, lower=1, trans=1)[0].T
        return self._substitute_back(result)

    def _substitute_back(self, result: Floats) -> Floats:
        for k in reversed(range(self.pattern.depth)):
            for link in self._links[k]:
                result[:, self.pattern.slices[k]] -= link.inwards(result[:, link.columns])
        return result

    def dense_inverse(self, count: int) -> Floats:
        """The dense columns' block of C⁻¹."""
        width, used = self.pattern.width, count - self.pattern.dense.start
        if not used:
            return np.zeros((width, width))
        half = dpotri(self.lower[:used, :used], lower=1)[0]
        square: Floats = np.zeros((width, width))
        np.add(half, half.T, out=square[:used, :used])
        square.ravel()[:: width + 1] /= 2
        return square

    def quadratic_forms(self, rows: Any, dense_inverse: Floats) -> Floats:
        """l'C⁻¹l for each row l of a SciPy CSR array, which stays sparse throughout."""
        pattern = self.pattern
        parts = {
            own.start: rows[:, own] for own in [*pattern.slices[: pattern.depth], pattern.dense]
        }
        total = np.zeros(rows.shape[0])
        for own, links in zip(pattern.slices, self._links, strict=False):
            part = parts[own.start]
            total += part.power(2) @ (1 / self.pivots[own])
            for link in links:
                parts[link.columns.start] = parts[link.columns.start] - part @ link.sparse()
        return total + quadratic_forms(parts[pattern.dense.start], dense_inverse)


def quadratic_forms(rows: Any, square: Floats) -> Floats:
    """l'Al for a symmetric A and each row l of a NumPy array or a SciPy CSR array."""
    if isinstance(rows, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", rows @ square, rows))
    at = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    edge = Edge(at, rows.indices.astype(np.intp), rows.shape)
    if len(at) == np.prod(rows.shape):  # `Edge` would take the entries to be in order
        return quadratic_forms(rows.toarray(), square)
    return edge.row_sums(rows.data * edge.times(rows.data, square))


class Inverse:
    """The entries of C⁻¹ on the pattern of the factor, by Takahashi's recurrences.

    `explained` is 1 - penalty × diag(C⁻¹), the share of each column that the data determine. It is
    computed without that subtraction, so that it keeps its digits under an enormous penalty.
    """

    def __init__(self, factor: Cholesky, count: int) -> None:
        self.factor = factor
        self.pattern = pattern = factor.pattern
        self.dense = factor.dense_inverse(count)
        self.chain: dict[tuple[int, int], Floats] = {}
        self.edges: dict[int, Floats] = {}
        self.explained = np.empty(pattern.size)
        self.explained[pattern.dense] = np.einsum("ij,ij->i", factor.schur, self.dense)
        for k in reversed(range(pattern.depth)):
            self._extend(k)

    def _extend(self, k: int) -> None:
        pattern, factor, chain = self.pattern, self.factor, self.chain
        edge, below, later = pattern.edges[k], factor.edges[k], range(k + 1, pattern.depth)
        own = -edge.times(below, self.dense)
        excess = np.zeros(edge.shape[0])
        for m in later:
            inherited = pattern.entries[k, m].spread(self.edges[m])
            own -= factor.chain[k, m][edge.rows] * inherited
            shared = -edge.row_sums(below * inherited)
            for n in later:
                low, high = sorted((m, n))
                shared -= factor.chain[k, n] * pattern.levels[k, low].spread(chain[low, high])
            chain[k, m] = shared
            excess -= factor.chain[k, m] * shared
        excess -= edge.row_sums(below * own)
        columns = pattern.slices[k]
        self.edges[k], chain[k, k] = own, 1 / factor.pivots[columns] + excess
        self.explained[columns] = (
            factor.data[k] / factor.pivots[columns] - factor.penalty[columns] * excess
        )

    def alongside(self, k: int, m: int) -> Floats:
        """The entry at each level, for two blocks of one grouping and on one side of the chain."""
        if k < self.pattern.depth:
            return self.chain[min(k, m), max(k, m)]
        return self.dense[self.pattern.within_dense(k), self.pattern.within_dense(m)].diagonal()

    def leverages(self, blocks: Sequence[Block]) -> Floats:
        """m'C⁻¹m for each row m of the model matrix, given its leading blocks."""
        pattern, depth = self.pattern, self.pattern.depth
        total = np.zeros(len(pattern.slots[0]) if depth else len(blocks[0].codes))
        for k, first in enumerate(blocks):
            row = np.zeros(len(total))
            for m, second in enumerate(blocks[k:], k):
                if m < depth:
                    entries = self.chain[k, m][first.codes]
                elif k < depth:
                    entries = pattern.entries[0, k].spread(self.edges[k])[pattern.slots[m - depth]]
                else:
                    square = self.dense[pattern.within_dense(k), pattern.within_dense(m)]
                    entries = square[first.codes, second.codes]
                if second.values is not None:
                    entries *= second.values
                row += entries if m == k else 2 * entries
            total += row if first.values is None else row * first.values
        return total
