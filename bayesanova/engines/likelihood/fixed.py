"""A well-conditioned basis of the fixed part, and the way between it and the design's columns."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrs, dtrtrs

from bayesanova.arrays import Bools, Floats, Ints, end_to_end
from bayesanova.design.centring import is_lower
from bayesanova.design.design import Design
from bayesanova.design.level_scales import LevelScales
from bayesanova.design.terms import Product, Term
from bayesanova.engines.likelihood.cone import unit_diagonal
from bayesanova.linalg.cholesky import gram_of
from bayesanova.linalg.covariates import centred_gram
from bayesanova.linalg.indicators import Indicators, constant, parents, sums_all, times_all
from bayesanova.linalg.span import independent_columns

# A slope's column is rounding error when less than this share of its squared length is left.
_VANISHED = 1e-25
_ROUNDING = 1e-10
_FAR = 30
# Of more covariates than this, those with a variance inflation under the next are not swept out.
_MANY_COVARIATES, _LITTLE_INFLATION = 12, 100


class _Sweep(NamedTuple):
    """The columns `target` had the columns `source`, times `multiples`, taken from them."""

    source: slice
    target: slice
    multiples: Floats


class FixedPart:
    """The intercept and the fixed terms, as `rank` independent columns.

    Slopes are first made orthogonal to the columns within their levels, which keeps a calendar year
    and its square apart. Then the columns of R's treatment coding are preferred. Neither step
    changes |X'V⁻¹X| from that coding's, so the REML criterion is R's.

    columns: where the fixed columns, dependent ones included, lie in the design's coefficients.
    slices:  where each term lies among those.
    kept:    which of those make up `blocks`, the basis. The first is always the intercept.
    """

    def __init__(
        self,
        design: Design,
        terms: Sequence[Term],
        weights: Floats,
        scales: LevelScales | None = None,
    ) -> None:
        self.weights = weights
        degrees = {term: sum(is_lower(other, term) for other in terms) for term in terms}
        self.terms = sorted(terms, key=lambda t: (degrees[t], -t.levels * bool(t.covariates)))
        self._given = [constant(design.n), *(term.block for term in self.terms)]
        self._spans = end_to_end(block.levels for block in self._given)
        self.slices = {t.name: span for t, span in zip(self.terms, self._spans[1:], strict=True)}
        places = [design.slices[term.name] for term in self.terms]
        self.columns = np.concatenate([[0], *(np.arange(at.start, at.stop) for at in places)])

        self._sweeps: list[_Sweep] = []
        swept, self._apart = [self._given[0]], _apart(self._given)
        for term in self.terms:
            swept.append(self._swept(term, swept) if term.covariates else term.block)
        self._gram = gram_of(swept, weights)
        preferred = np.concatenate([[True], *(_coded(term, scales) for term in self.terms)])
        self.kept = _independent(self._gram, preferred)
        self.rank = len(self.kept)
        self._lower = np.linalg.cholesky(self._gram[self.kept][:, self.kept])
        chosen = np.zeros(len(preferred), dtype=bool)
        chosen[self.kept] = True
        parts = zip(swept, self._spans, strict=True)
        self.blocks = [_some_columns(b, chosen[span]) for b, span in parts if chosen[span].any()]

    def _swept(self, term: Term, earlier: Sequence[Indicators]) -> Indicators:
        block, target = term.block, self.slices[term.name]
        # A slope that finer slopes add up to is written as their sum. Sweeping it in parts would
        # leave a remainder that could enter the basis, at a scale that is not R's.
        if self._take(term, term.covariates, 1.0):
            return block._replace(values=np.zeros(len(block.codes)))
        values = block.multipliers
        for product, multiple in term.centring if _is_far(term) else ():
            if self._take(term, product, multiple):
                values = values - multiple * math.prod(covariate.values for covariate in product)
        for k, (source, span) in enumerate(zip(earlier, self._spans, strict=False)):
            if k in self._apart or (parent := parents(source, block)) is None:
                continue
            lengths = source.sums(self.weights * source.multipliers)
            ratios = source.sums(self.weights * values) / np.where(lengths > 0, lengths, 1.0)
            values = values - source.times(ratios)
            multiples = np.zeros((source.levels, block.levels))
            multiples[np.arange(source.levels), parent] = ratios
            self._sweeps.append(_Sweep(span, target, multiples))
        left = Indicators(block.codes, block.levels, values)
        vanished = left.sums(values) <= _VANISHED * block.sums(block.multipliers)
        return left._replace(values=values * ~vanished[block.codes]) if vanished.any() else left

    def _take(self, term: Term, product: Product, multiple: float) -> bool:
        """Record that a term's columns lose a multiple of a product, if earlier ones make it up."""
        products = [(), *(other.covariates for other in self.terms[: self.terms.index(term)])]
        for own, block, span in zip(products, self._given, self._spans, strict=False):
            # Slopes on the same covariates differ if a caller has centred some of them.
            is_same = own == product and (own != term.covariates or block.values is term.values)
            if is_same and (parent := parents(block, term.block)) is not None:
                sums, target = multiple * np.eye(term.levels)[parent], self.slices[term.name]
                taken = [(s.source, s.multiples @ sums) for s in self._sweeps if s.target == span]
                self._sweeps += [_Sweep(at, target, by) for at, by in [*taken, (span, sums)]]
                return True
        return False

    def solve(self, right: Floats) -> Floats:
        """(X'WX)⁻¹ times a vector or some columns, for the basis X."""
        return np.asarray(dpotrs(self._lower, right, lower=1)[0])

    def least_squares(self, vector: Floats) -> tuple[Floats, Floats]:
        """The weighted least-squares coefficients of a vector on the basis, and its residuals."""
        coefficients = self.solve(sums_all(self.blocks, self.weights * vector))
        return coefficients, vector - times_all(self.blocks, coefficients)

    def expand(self, coefficients: Floats) -> Floats:
        """Coefficients of all the fixed columns that give the same fit, along the first axis."""
        result = np.zeros((len(self.columns), *coefficients.shape[1:]))
        result[self.kept] = coefficients
        for source, target, multiples in reversed(self._sweeps):
            result[source] -= multiples @ result[target]
        return result

    def reduce(self, functionals: Floats) -> tuple[Floats, Bools]:
        """Rows of weights on the fixed columns as weights on the basis, and which are estimable."""
        swept = functionals.copy()
        for source, target, multiples in self._sweeps:
            swept[:, target] -= swept[:, source] @ multiples
        reduced = swept.take(self.kept, axis=1)
        dropped = np.delete(np.arange(len(self.columns)), self.kept)
        mismatch = np.abs(swept[:, dropped] - reduced @ self._aliases[:, dropped])
        if not mismatch.any():
            return reduced, np.ones(len(reduced), dtype=bool)
        size = (np.abs(functionals) / self._units).max(axis=1, keepdims=True)
        return reduced, (mismatch <= 10 * _ROUNDING * size * self._units[dropped]).all(axis=1)

    @cached_property
    def coordinates(self) -> Floats:
        """Each of the design's fixed columns as a combination of the basis."""
        result = self._aliases.copy() if self._sweeps else self._aliases
        for source, target, multiples in self._sweeps:
            result[:, target] += self._aliases[:, source] @ multiples
        return result

    @cached_property
    def centred_coordinates(self) -> Floats:
        """As `coordinates`, with the slopes that lie far from zero centred.

        As written, a year's powers are so nearly parallel that rounding hides their rank.
        """
        result = self.coordinates
        if far := [term for term in self.terms if _is_far(term)]:
            result = result.copy()
            columns = [term.block._replace(values=term.centred_values) for term in far]
            sums = gram_of([*self.blocks, *columns], self.weights)[: self.rank, self.rank :]
            places = np.r_[*(self.slices[term.name] for term in far)]
            result[:, places] = self.solve(sums)
        return result

    @cached_property
    def scales(self) -> Floats:
        """The length of each column of the basis."""
        return np.sqrt(self._gram.diagonal()[self.kept])

    @cached_property
    def _aliases(self) -> Floats:
        """Each swept column as a combination of the basis. Most of these are whole numbers."""
        result = np.zeros((self.rank, len(self.columns)))
        result[np.arange(self.rank), self.kept] = 1.0
        if len(dropped := np.delete(np.arange(len(self.columns)), self.kept)):
            found = self.solve(self._gram[np.ix_(self.kept, dropped)])
            whole, lengths = np.round(found), np.sqrt(self._gram.diagonal()[dropped])
            error = np.abs(found - whole) * self.scales[:, None]
            result[:, dropped] = np.where(error <= 10 * _ROUNDING * lengths, whole, found)
        return result

    @cached_property
    def _units(self) -> Floats:
        """The typical size of each fixed column's entries."""
        sizes = [np.abs(block.multipliers).mean() or 1.0 for block in self._given]
        return np.repeat(sizes, [block.levels for block in self._given])


def _apart(blocks: Sequence[Indicators]) -> set[int]:
    """Which of many covariates are so far from the others' span that no sweep needs them."""
    places = [k for k, block in enumerate(blocks) if block.levels == 1 and block.values is not None]
    if len(places) <= _MANY_COVARIATES:
        return set()
    square = unit_diagonal(centred_gram([blocks[k].multipliers for k in places])[2])[0]
    inflations = np.linalg.inv(square + _ROUNDING * np.eye(len(places))).diagonal()
    return set(np.compress(inflations < _LITTLE_INFLATION, places).tolist())


def _is_far(term: Term) -> bool:
    """Whether a slope lies so far from zero that it must be centred before any algebra."""
    return bool(term.centring) and np.abs(term.block.multipliers).max() > _FAR * term.unit


def _coded(term: Term, scales: LevelScales | None) -> Bools:
    """The cells that treatment coding gives a column.

    Where levels have scales of their own, the reference is the one of least scale. Its rows weigh
    the most, and would swamp the others in any column that it shared as a difference.
    """
    references = [
        factor.codes[scales.rows.argmin()] if scales and scales.tells_apart(factor) else 0
        for factor in term.factors
    ]
    return np.asarray((term.cells != references).all(axis=1))


def _independent(gram: Floats, preferred: Bools) -> Ints:
    """A basis among the columns, with the first and as many as possible of the preferred ones."""
    first, rest = np.flatnonzero(preferred), np.flatnonzero(~preferred)
    lengths = gram.diagonal()[first]
    lengths[0] /= 2  # the intercept then looks the longest, and is taken first
    found, lower = independent_columns(gram[first][:, first], lengths)
    kept = first[found]
    if len(rest):
        overlap = dtrtrs(lower, gram[kept][:, rest], lower=1)[0]
        left = gram[rest][:, rest] - overlap.T @ overlap
        kept = np.append(kept, rest[independent_columns(left, gram.diagonal()[rest])[0]])
    return np.sort(kept)


def _some_columns(block: Indicators, chosen: Bools) -> Indicators:
    """The chosen columns. Rows of the others hold a zero in a neighbouring column."""
    if chosen.all():
        return block
    places = np.maximum(chosen.cumsum() - 1, 0)
    return Indicators(
        places[block.codes], int(chosen.sum()), block.multipliers * chosen[block.codes]
    )
