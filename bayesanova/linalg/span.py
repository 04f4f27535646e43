"""Least squares on blocks of columns, which need not be independent."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats, Ints
from bayesanova.errors import LimitError
from bayesanova.linalg.covariates import orthonormal
from bayesanova.linalg.indicators import (
    Indicators,
    constant,
    maximal,
    parents,
    restrict,
    sparse,
    sums_all,
    times_all,
)

# A column is dependent when less than this share of its squared length is new.
_TOLERANCE = 1e-10
# A covariate is constant within a level when less than this share of its length is new.
_ROUNDING = 1e-12
_CHUNK_ENTRIES = 2**22
# Cross-tabulations up to this many entries are quicker dense than sparse.
_DENSE_ENTRIES = 100_000


class Span:
    """The weighted column space of some blocks.

    The largest grouping is absorbed in closed form, with any slopes on it: `absorbed` holds them as
    blocks A with orthonormal (or zero) columns. The other blocks B are `remainder`, and only their
    Gram matrix after absorption, B'WB - C'C with C = A'WB, is ever dense.

    `coded` adds further blocks Z, with their coefficients confined to the range of Z'W(I - P)Z for
    the projection P of another span. If that holds their margins, they are coded to sum to zero.
    """

    def __init__(
        self,
        blocks: Sequence[Indicators],
        weights: Floats | None = None,
        coded: "tuple[Sequence[Indicators], Span] | None" = None,
    ) -> None:
        self.weights = np.ones(len(blocks[0].codes)) if weights is None else weights
        self._given = blocks
        largest, free = split_largest(essential(blocks, absorbing=True))
        confined = [conditioned(block, blocks) for block in coded[0]] if coded else []
        self.remainder = free + confined
        columns = sum(block.levels for block in self.remainder)
        if columns > limits.DENSE_COLUMNS:
            raise LimitError(
                f"This needs a dense matrix of {columns:,} columns, one for each level crossed "
                f"with the largest batch, and the limit is {limits.DENSE_COLUMNS:,}. Leave a large "
                "batch out, or use the Bayesian fit, which has no such limit."
            )
        self.absorbed = _orthonormal_within(largest, self.weights)
        self.rank = sum(int(np.count_nonzero(b.sums(b.multipliers))) for b in self.absorbed)
        self._kept: Ints = np.empty(0, dtype=np.intp)
        self._coding = coded[1]._new_directions(confined) if coded else np.empty((0, 0))
        self._free = columns - len(self._coding)
        if self.remainder:
            gram = cross_product(self.remainder, self.remainder, self.weights)
            self._overlap = cross_product(self.absorbed, self.remainder, self.weights)
            schur = self._recoded(self._recoded(_dense(gram) - inner_products(self._overlap)).T)
            lengths = gram.diagonal()
            lengths = np.append(lengths[: self._free], lengths[self._free :] @ self._coding**2)
            if len(lengths):
                self._kept, self._factor = independent_columns(schur, lengths)
            self.rank += len(self._kept)

    def residuals(self, vector: Floats) -> Floats:
        """What the weighted least-squares fit leaves of a vector, or of each row of a matrix."""
        from scipy.linalg.lapack import dpotrs

        left = _less(vector, self.absorbed, self.weights)
        if not len(self._kept):
            return left
        ends = np.cumsum([block.levels for block in self.remainder])
        for _ in range(2):  # the second pass repairs the rounding of the normal equations
            sums = self._recoded(_sums(self.remainder, self.weights * left).T)
            solution = np.zeros_like(sums)
            solution[self._kept] = dpotrs(self._factor, sums[self._kept], lower=1)[0]
            solution = np.concatenate(
                [solution[: self._free], self._coding @ solution[self._free :]]
            )
            for block, end in zip(self.remainder, ends, strict=True):
                left = left - block.times(solution[end - block.levels : end].T)
            left = _less(left, self.absorbed, self.weights)
        return left

    def left_over(self, block: Indicators) -> float:
        """tr Z'W(I - P)Z: the squared length that the fit leaves of all a block's columns."""
        block = conditioned(block, self._given)
        length = self.weights @ block.multipliers**2
        overlap = cross_product(self.absorbed, [block], self.weights)
        left = length - (overlap**2).sum()
        if len(self._kept):
            left -= sum((part**2).sum() for part in self._whitened([block], overlap))
        return float(left) if left > _TOLERANCE * length else 0.0

    def _new_directions(self, blocks: Sequence[Indicators]) -> Floats:
        """A basis of the range of Z'W(I - P)Z, with a unit row for each independent column."""
        from scipy.linalg import cho_solve

        blocks = [conditioned(block, self._given) for block in blocks]
        gram = cross_product(blocks, blocks, self.weights)
        overlap = cross_product(self.absorbed, blocks, self.weights)
        schur = _dense(gram) - inner_products(overlap)
        if len(self._kept):
            schur -= inner_products(np.hstack(list(self._whitened(blocks, overlap))))
        kept, factor = independent_columns(schur, gram.diagonal())
        basis = np.zeros((len(schur), len(kept)))
        basis[kept, np.arange(len(kept))] = 1.0
        if len(kept):
            others = np.setdiff1d(np.arange(len(schur)), kept)
            basis[others] = cho_solve((factor, True), schur[np.ix_(kept, others)]).T
        return basis

    def _whitened(self, blocks: Sequence[Indicators], overlap: Any) -> Iterator[Floats]:
        """The blocks' columns in an orthonormal basis of the remainder, some at a time."""
        from scipy.linalg.lapack import dtrtrs

        direct = cross_product(self.remainder, blocks, self.weights)
        step = max(1, _CHUNK_ENTRIES // direct.shape[0])
        if step < direct.shape[1]:
            direct, overlap = (m.tocsc() if hasattr(m, "tocsc") else m for m in (direct, overlap))
        for start in range(0, direct.shape[1], step):
            part = slice(start, start + step)
            products = _dense(direct[:, part]) - _dense(self._overlap.T @ overlap[:, part])
            yield dtrtrs(self._factor, self._recoded(products)[self._kept], lower=1)[0]

    def _recoded(self, products: Floats) -> Floats:
        """Turn products with the remainder (first axis) into those with its coded columns."""
        if not len(self._coding):
            return products
        return np.concatenate([products[: self._free], self._coding.T @ products[self._free :]])


def conjugate_gradients(
    left: Floats,
    rough_fit: Callable[[Floats], Floats],
    inner: Callable[[Floats, Floats], Any],
    *,
    tolerance: float,
    floor: Floats | float,
    steps: int,
) -> Floats:
    """Reduce each column of `left`, in place, to its least-squares residuals on some columns Z.

    `rough_fit(v)` is ZM⁻¹Z'Wv for a preconditioner M, and `inner` is u'Wv. A column is finished
    once its rough fit explains under `tolerance` of its sum of squares, or that is below `floor`.
    """
    direction, previous = np.zeros_like(left), np.full(left.shape[1:], np.inf)
    for _ in range(steps):
        fit = rough_fit(left)
        gain, squares = inner(left, fit), inner(left, left)
        active = (gain > tolerance * squares) & (squares > floor)
        if not active.any():
            break
        direction *= gain / previous
        direction += fit
        left -= gain / np.where(active, inner(direction, direction), np.inf) * direction
        previous = np.where(active, gain, np.inf)
    return left


def iterated_residuals(
    blocks: Sequence[Indicators],
    y: Floats,
    weights: Floats,
    tolerance: float = 0.0,
    steps: int = 500,
) -> Floats:
    """Rough weighted least-squares residuals, for blocks too large for `Span`.

    It stops once the fit could gain only a fraction of one df, or the SD is under `tolerance`.
    """
    lengths = np.concatenate([block.sums(weights * block.multipliers) for block in blocks])
    scale = 1 / np.where(lengths > 0, lengths, 1.0)
    return conjugate_gradients(
        y.copy(),
        lambda left: times_all(blocks, scale * sums_all(blocks, weights * left)),
        lambda a, b: (weights * a) @ b,
        tolerance=min(1e-4, 0.3 / len(y)),
        floor=max(tolerance**2 * float(weights.sum()), 1e-26 * float(weights @ y**2)),
        steps=steps,
    )


def residuals_on(blocks: Sequence[Indicators], y: Floats, weights: Floats) -> Floats:
    """`iterated_residuals` on an intercept and some blocks."""
    return iterated_residuals(essential([constant(len(y)), *blocks]), y - y.mean(), weights)


def essential(blocks: Sequence[Indicators], absorbing: bool = False) -> list[Indicators]:
    """Fewer and better-conditioned blocks with the same span, largest first.

    Absorbing the largest grouping conditions its slopes, so `absorbing` leaves them as they are.
    """
    if all(block.values is not None for block in blocks):
        return maximal(blocks)
    batches = maximal([block for block in blocks if block.levels > 1 or block.values is None])
    covariates = [
        block
        for block in blocks
        if block.levels == 1 and block.values is not None
        if all(block.values is not batch.values for batch in batches)
        if all(restrict(block, batch) is None for batch in batches)
    ]
    result = [
        block if absorbing and block.codes is batches[0].codes else conditioned(block, batches[:k])
        for k, block in enumerate(batches)
    ]
    if covariates:
        spanned = [block.values for block in batches if block.values is not None]
        places, basis = orthonormal([*spanned, *(block.multipliers for block in covariates)])
        new = (column for k, column in zip(places, basis, strict=True) if k >= len(spanned))
        result += [Indicators(covariates[0].codes, 1, column) for column in new]
    return result


def conditioned(block: Indicators, others: Sequence[Indicators]) -> Indicators:
    """Slopes on the residuals of their covariate on the others, within each level.

    Only blocks on the same or a finer grouping take part, so that the span of them all is
    unchanged. This keeps a calendar year and its powers from drowning in rounding error.
    """
    if block.values is None:
        return block
    spanned = {
        id(other.values): Indicators(block.codes, block.levels, other.values)
        for other in sorted(others, key=lambda other: other.values is not None)
        if parents(other, block) is not None
    }
    ones = np.ones(len(block.codes))
    basis = _orthonormal_within(list(spanned.values()), ones)
    return Indicators(block.codes, block.levels, _new_part(block, basis, ones))


def _orthonormal_within(blocks: Sequence[Indicators], weights: Floats) -> list[Indicators]:
    """Gram-Schmidt within each level of blocks that group the rows alike."""
    basis: list[Indicators] = []
    for block in blocks:
        values = _new_part(block, basis, weights)
        lengths = np.sqrt(np.bincount(block.codes, weights * values**2, block.levels))
        scale = 1 / np.where(lengths > 0, lengths, 1.0)
        basis.append(Indicators(block.codes, block.levels, values * scale[block.codes]))
    return basis


def _new_part(block: Indicators, basis: Sequence[Indicators], weights: Floats) -> Floats:
    """The block's values less their fit on the basis; zero in a level where that is rounding."""
    if not basis:
        return block.multipliers
    values = _less(_less(block.multipliers, basis, weights), basis, weights)
    new = np.bincount(block.codes, weights * values**2, block.levels)
    return values * (new > _ROUNDING**2 * block.sums(weights * block.multipliers))[block.codes]


def _less(vector: Floats, basis: Sequence[Indicators], weights: Floats) -> Floats:
    for block in basis:
        vector = vector - block.times(_sums([block], weights * vector))
    return vector


def _sums(blocks: Sequence[Indicators], vector: Floats) -> Floats:
    """Z'v for v along the last axis."""
    if vector.ndim > 1:
        return np.asarray(vector @ sparse(blocks))
    return sums_all(blocks, vector)


def split_largest(blocks: Sequence[Indicators]) -> tuple[list[Indicators], list[Indicators]]:
    """The blocks that group the rows as the first does, and the others."""
    if blocks[0].values is None and blocks[0].levels == 1:  # covariates are quicker as a matrix
        return list(blocks[:1]), list(blocks[1:])
    same = [b.levels == blocks[0].levels and parents(b, blocks[0]) is not None for b in blocks]
    return (
        [block for block, is_same in zip(blocks, same, strict=True) if is_same],
        [block for block, is_same in zip(blocks, same, strict=True) if not is_same],
    )


def cross_product(left: Sequence[Indicators], right: Sequence[Indicators], weights: Floats) -> Any:
    """L'WR, as a dense array when small and a sparse one otherwise."""
    entries = sum(block.levels for block in left) * sum(block.levels for block in right)
    many = len(left) * len(right) > 64
    covariates = [sum(block.levels == 1 for block in blocks) for blocks in (left, right)]
    if many and min(covariates) > 4 and entries < _CHUNK_ENTRIES:
        return _with_dense_covariates(left, right, weights)
    if entries > _DENSE_ENTRIES or many:
        return (sparse(left).T * weights) @ sparse(right)

    def table(a: Indicators, b: Indicators) -> Floats:
        pairs = Indicators(a.codes * b.levels + b.codes, a.levels * b.levels, a.values)
        return pairs.sums(weights * b.multipliers).reshape(a.levels, b.levels)

    return np.vstack([np.hstack([table(a, b) for b in right]) for a in left])


def _with_dense_covariates(
    left: Sequence[Indicators], right: Sequence[Indicators], weights: Floats
) -> Floats:
    """L'WR, with the single columns on both sides multiplied as dense matrices."""

    def parts(blocks: Sequence[Indicators]) -> list[tuple[Ints, Any]]:
        is_single = np.repeat([b.levels == 1 for b in blocks], [b.levels for b in blocks])
        single = np.array([block.multipliers for block in blocks if block.levels == 1]).T
        wide = [block for block in blocks if block.levels > 1]
        found: list[tuple[Ints, Any]] = [(np.flatnonzero(is_single), single)]
        return [*found, (np.flatnonzero(~is_single), sparse(wide))] if wide else found

    product = np.empty([sum(block.levels for block in blocks) for blocks in (left, right)])
    for (rows, a), (columns, b) in itertools.product(parts(left), parts(right)):
        product[np.ix_(rows, columns)] = _dense((a.T * weights) @ b)
    return product


def independent_columns(gram: Floats, lengths: Floats) -> tuple[Ints, Floats]:
    """A largest independent set of columns, and the lower Cholesky factor of their Gram matrix.

    `lengths` are the squared lengths that each column had before anything was taken from it.
    """
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(np.where(lengths > 0, lengths, 1.0))
    scaled = gram / scale / scale[:, None]
    # LAPACK takes its first pivot whatever the tolerance.
    if scaled.diagonal().max() <= _TOLERANCE:
        return np.empty(0, dtype=np.intp), np.empty((0, 0))
    factor, pivots, rank, _ = dpstrf(scaled.T, tol=_TOLERANCE, lower=1, overwrite_a=True)
    kept = pivots[:rank] - 1
    return kept, np.tril(factor[:rank, :rank]) * scale[kept, None]


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


def inner_products(matrix: Any) -> Floats:
    """M'M. A sparse product loses to a dense one long before the matrix is full."""
    if hasattr(matrix, "nnz") and matrix.nnz > 0.1 * matrix.shape[0] * matrix.shape[1]:
        matrix = matrix.toarray()
    return _dense(matrix.T @ matrix)


# Shares of a column's length. Between the two, whether a direction is new is left to `Span`.
_PLAINLY_NEW = 1e-4
_PLAINLY_OLD = 1e-11


def added_last(blocks: Sequence[Indicators], base: Span) -> list[Floats] | None:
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
