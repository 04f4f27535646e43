"""Henderson's (1975, Biometrics 31) mixed-model equations at one value of the variances.

Here V = W⁻¹ + ZGZ', with G in units of the residual variance, and C = M'WM + G⁻¹ for M = [Z X].
P is V⁻¹ with X projected out when `restricted`, and V⁻¹ itself otherwise.

Each bar's columns are turned to the eigenvectors of its covariance, so that G is diagonal. A zero
variance is raised to one too small to move any sum. Its coefficients b are then tiny but keep all
their digits, so G⁻¹b is exact, and one set of formulas serves the boundary and the interior.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotri

from bayesanova.arrays import Floats
from bayesanova.engines.likelihood.cone import pack, spectrum, turned_axes
from bayesanova.engines.likelihood.matrices import ModelMatrices
from bayesanova.linalg.cholesky import Cholesky, Inverse, Products, turn_columns
from bayesanova.linalg.indicators import Indicators

_TINY_VARIANCE = 1e-40


class Equations:
    """The factored equations. Vectors lie along the last axis, in the model's unturned columns."""

    def __init__(
        self, matrices: ModelMatrices, products: Products, ratios: Floats, restricted: bool
    ) -> None:
        self.matrices = matrices
        self.count = matrices.pattern.size if restricted else matrices.random
        self.turns: dict[int, Floats] = {}
        variances = np.zeros(len(matrices.random_blocks))
        for k, own in enumerate(matrices.cone.slices):
            if matrices.bars[k].size == 1:
                variances[matrices.firsts[k]] = ratios[own.start]
            else:
                values, self.turns[k] = spectrum(matrices.cone.matrix(ratios, k))
                variances[matrices.firsts[k] : matrices.firsts[k + 1]] = values
                products = products.turned(matrices.firsts[k], self.turns[k])
        self.precisions = 1 / np.maximum(variances, _TINY_VARIANCE)
        self.penalty = np.zeros(matrices.pattern.size)
        levels = np.array([block.levels for block in matrices.random_blocks], dtype=np.intp)
        self.penalty[: matrices.random] = np.repeat(self.precisions, levels)
        self.products = products
        self.factor = self._factorise()

    def _factorise(self) -> Cholesky:
        return Cholesky(self.products, self.penalty)

    def _turn(self, vectors: Floats, back: bool = False) -> Floats:
        """Turn the rows of a matrix, in place."""
        for k, turn in self.turns.items():
            turn_columns(vectors, self.matrices.spans[k], turn.T if back else turn)
        return vectors

    def _turned(self, vectors: Floats) -> Floats:
        return self._turn(np.array(vectors, ndmin=2, order="C"))

    @property
    def log_determinant(self) -> float:
        """log|V| + log|W|, plus log|X'V⁻¹X| when restricted."""
        pivots, random = self.factor.pivots, self.matrices.random
        shrunk = np.log(pivots[:random] / self.penalty[:random]).sum()
        return float(shrunk + np.log(pivots[random : self.count]).sum())

    def solve(self, right: Floats, count: int | None = None) -> tuple[Floats, Floats]:
        """x = C⁻¹ right on the first `count` columns, and G⁻¹x. With M'Wy, the second is Z'Py."""
        solved = self.factor.solve(self._turned(right), count)
        scaled = self._turn(solved * self.penalty, back=True)
        return self._turn(solved, back=True).reshape(right.shape), scaled.reshape(right.shape)

    def project(self, vectors: Floats) -> Floats:
        """Each row times Z'PZ, with X projected out whether restricted or not."""
        solved = self.factor.solve(self.products.times(self._turned(vectors)))
        solved *= self.penalty
        return self._turn(solved, back=True)

    def average_information(self, scaled: Floats) -> Floats:
        """s'E_i Z'PZ E_j s for s = Z'Py. It is cheaper to turn the result than the vectors."""
        directions = self.matrices.directions(self._turned(scaled)[0])
        solved = self.factor.solve(self.products.times(directions))
        solved *= self.penalty
        result = directions @ solved.T
        for k, turn in self.turns.items():
            own, axes = self.matrices.cone.slices[k], turned_axes(turn)
            result[own] = axes @ result[own]
            result[:, own] = result[:, own] @ axes.T
        return np.asarray((result + result.T) / 2)

    def draw(self, noise: Floats) -> Floats:
        """Rows with covariance C⁻¹, from standard normal ones."""
        return self._turn(self.factor.colour(noise), back=True)

    def leverages(self) -> Floats:
        """z'C⁻¹z for each observation's row z of Z, for equations that are not restricted."""
        return self.inverse.leverages(self._turned_blocks())

    def fixed_leverages(self) -> Floats:
        """What estimating β adds to those."""
        whole = Inverse(self.factor, self.matrices.pattern.size)
        total = whole.leverages([*self._turned_blocks(), *self.matrices.fixed.blocks])
        return total - self.leverages() if self.matrices.random else total

    def _turned_blocks(self) -> list[Indicators]:
        blocks = list(self.matrices.random_blocks)
        for k, turn in self.turns.items():
            own = self.matrices.bars[k].blocks
            turned = turn.T @ np.stack([block.multipliers for block in own])
            for m, values in enumerate(turned, self.matrices.firsts[k]):
                blocks[m] = own[0]._replace(values=values)
        return blocks

    def quadratic_forms(self, rows: Any) -> Floats:
        """l'C⁻¹l for each row of a SciPy sparse array."""
        from scipy import sparse

        matrices = self.matrices
        if self.turns:
            turns = [
                sparse.kron(self.turns.get(k, np.eye(1)), sparse.eye_array(bar.levels))
                for k, bar in enumerate(matrices.bars)
            ]
            rows = rows @ sparse.block_diag([*turns, sparse.eye_array(matrices.fixed.rank)])
        return self.factor.quadratic_forms(sparse.csr_array(rows))

    @property
    def fixed_information(self) -> Floats:
        """X'V⁻¹X."""
        lower = self.factor.lower[-self.matrices.fixed.rank :, -self.matrices.fixed.rank :]
        return np.asarray(lower @ lower.T)

    @cached_property
    def fixed_covariance(self) -> Floats:
        """(X'V⁻¹X)⁻¹."""
        rank = self.matrices.fixed.rank
        if "inverse" in vars(self) and self.count == self.matrices.pattern.size:
            return self.inverse.dense[-rank:, -rank:]
        half = dpotri(self.factor.lower[-rank:, -rank:], lower=1)[0]
        return np.asarray(half + np.tril(half, -1).T)

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse(self.factor, self.count)

    @cached_property
    def explained(self) -> Floats:
        """The effective degrees of freedom of each random block."""
        starts = [own.start for own in self.matrices.pattern.slices[: len(self.precisions)]]
        if not starts:
            return np.empty(0)
        return np.add.reduceat(self.inverse.explained[: self.matrices.random], starts)

    @cached_property
    def traces(self) -> Floats:
        """tr(P Z E_i Z') for each variance parameter, from Z'PZ = G⁻¹ - G⁻¹C⁻¹G⁻¹."""
        matrices, precisions = self.matrices, self.precisions
        diagonal = self.explained * precisions
        result = np.empty(matrices.cone.count)
        for k, own in enumerate(matrices.cone.slices):
            first, last = matrices.firsts[k : k + 2]
            if k not in self.turns:
                result[own] = diagonal[first]
                continue
            matrix = np.diag(diagonal[first:last])
            for a in range(first, last):
                for b in range(first, a):
                    entry = -self.inverse.alongside(a, b).sum() * precisions[a] * precisions[b]
                    matrix[a - first, b - first] = matrix[b - first, a - first] = entry
            result[own] = pack(self.turns[k] @ matrix @ self.turns[k].T)
        return result

    def dense_information(self) -> Floats:
        """tr(P Z E_i Z' P Z E_j Z') for the parameters of the bars outside the chain."""
        matrices, entries = self.matrices, self.matrices.entries
        if matrices.chained == len(matrices.bars):
            return np.empty((0, 0))
        columns = slice(matrices.pattern.dense.start, matrices.random)
        width, penalty = columns.stop - columns.start, self.penalty[columns]
        projected = self.inverse.dense[:width, :width] * penalty
        projected *= -penalty[:, None]
        projected.ravel()[:: width + 1] = self.inverse.explained[columns] * penalty
        starts = entries.starts[matrices.cone.slices[matrices.chained].start :]
        turned = {k: turn for k, turn in self.turns.items() if k >= matrices.chained}
        if turned:
            for _ in range(2):
                for k, turn in turned.items():
                    span = matrices.spans[k]
                    within = slice(span.start - columns.start, span.stop - columns.start)
                    turn_columns(projected, within, turn.T)
                projected = projected.T.copy()
            own = slice(starts[0], None)
            rows, others = entries.rows[own] - columns.start, entries.columns[own] - columns.start
            projected = projected[others][:, rows] * entries.weights[own]
        projected *= projected.T
        at = starts - starts[0]
        return np.add.reduceat(np.add.reduceat(projected, at, axis=1), at, axis=0)
