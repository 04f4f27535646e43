"""Finite-population SDs from draws of the coefficients, whichever sampler made them."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Self

import numpy as np

from bayesanova.arrays import Floats, Ints, runs
from bayesanova.design.centring import centred_slopes
from bayesanova.design.constraints import constraint_blocks, spanned_terms
from bayesanova.design.design import Design
from bayesanova.design.nesting import Nesting
from bayesanova.design.terms import Term
from bayesanova.linalg.batched import Projection, add_residual_moments, inner
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.cells import PooledRows, find_cells
from bayesanova.model.model import Model
from bayesanova.posterior.draws import FINITE_KINDS, Posterior, thinning
from bayesanova.posterior.margins import Margin, keeps_its_mean, level_weights, margins

_CHUNK_ENTRIES = 2**19
_FEW_COEFFICIENTS = 60
_POOLED_ENTRIES = 5000


class TermSds:
    """s for each term. It depends on the design alone, so many responses can share one."""

    def __init__(self, design: Design) -> None:
        self._terms = design.terms
        self._slices = design.slices
        self._projections: dict[str, Projection] = {}
        self._finer: dict[Term, list[Margin]] = {term: [] for term in design.terms}
        self._with_mean = [term for term in design.batches if keeps_its_mean(design, term)]
        nesting, weights = Nesting(design), {}
        for batch in design.batches:
            spanned = spanned_terms(batch, design.terms)
            self._projections[batch.name] = Projection(constraint_blocks(batch, spanned))
            if not batch.random and (spanned or batch.covariates):
                weights[batch] = level_weights(nesting, batch)
                for term, margin in margins(design, batch, spanned, weights[batch]):
                    self._finer[term].append(margin)
        # A covariate row's s is its centred slope, which draws on the terms of higher degree too.
        self._slopes: dict[Term, list[Margin]] = {term: [] for term in design.covariate_terms}
        count = design.coefficient_count
        for term in (term for term in design.terms if term.covariates and not term.random):
            places = np.arange(term.levels) + design.slices[term.name].start
            for row, weight in centred_slopes(design.terms, term).items():
                margin = Margin(places, 0 * places, weight * weights.get(term, np.ones(1)))
                (self._finer if term.is_batch else self._slopes)[row].append(margin)

        self._dense: tuple[Floats, Floats, Ints] | None = None
        # For a small design, one matrix does in a single step what takes many short passes.
        if self._terms and count <= _FEW_COEFFICIENTS:
            places, maps, df = zip(*self._vectors(np.eye(count)), strict=True)
            sizes = [len(each) for each in maps]
            averages = np.repeat(np.diag(1 / np.array(df)), sizes, axis=1)
            # Each kind of each row is the last of the maps that stand for it.
            sources = np.empty((len(FINITE_KINDS), len(self._terms)), dtype=np.intp)
            for k, place in enumerate(places):
                sources[place] = k
            self._dense = np.vstack(maps), averages, sources

    def __call__(self, coefficients: Floats, out: Floats) -> None:
        """Fill `out[kind, row, draw]` from coefficients × draws."""
        if self._dense is None:
            for place, vectors, df in self._vectors(coefficients):
                out[place] = np.sqrt(inner(vectors, vectors) / df)
            return
        maps, averages, sources = self._dense
        mapped = maps @ coefficients
        out[:, : len(self._terms)] = np.sqrt(averages @ np.square(mapped, out=mapped))[sources]

    def slopes(self, coefficients: Floats) -> Floats:
        """Each row's signed slope, whose size is its marginal s; NaN for a batch.

        The coefficients lie along the last axis, and so do the rows.
        """
        slopes = np.full((*coefficients.shape[:-1], len(self._terms)), np.nan)
        for term, own in self._slopes.items():
            parts = (coefficients[..., m.places] @ m.weights for m in [*own, *self._finer[term]])
            slopes[..., self._terms.index(term)] = sum(parts)
        return slopes

    def _vectors(self, coefficients: Floats) -> Iterator[tuple[tuple[slice, int], Floats, int]]:
        """Some kinds of one row, the linear map whose root mean square they are, and its df."""
        every, marginal, plain = slice(None), slice(1, 2), slice(2, 3)
        for row, term in enumerate(self._terms):
            own = coefficients[self._slices[term.name]]
            if not term.is_batch:
                own = np.zeros_like(own)
                for margin in self._slopes[term]:
                    margin.add(own, coefficients)
            project = self._projections.get(term.name, np.asarray)
            yield (every, row), project(own), term.df
            if self._finer[term] or term in self._with_mean:
                effects = own.copy()
                for margin in self._finer[term]:
                    margin.add(effects, coefficients)
                if term in self._with_mean:
                    yield (marginal, row), project(effects) + effects.mean(axis=0), term.df + 1
                else:
                    yield (marginal, row), project(effects), term.df
            if term.df < term.levels - 1:
                yield (plain, row), own - own.mean(axis=0), term.levels - 1


class FiniteSds:
    """Every row's s of each kind: the terms', and the SD of the weighted residuals."""

    def __init__(
        self, model: Model, cells: PooledRows | None = None, terms: TermSds | None = None
    ) -> None:
        design = self._design = model.design
        self._terms = terms or TermSds(design)
        if not design.residual_names:
            return
        is_pooled = pools_covariates(design)
        cells = self._cells = cells or find_cells(model, batches_only=is_pooled)
        self._roots = cells.block.sums(np.sqrt(design.size))
        within = self._pool(design)
        # Covariates go last, since only they need multipliers.
        terms_in_order = sorted(design.terms, key=lambda term: term.values is not None)
        blocks = [term.centred_block.take(cells.rows) for term in terms_in_order]
        self._places = np.empty((len(cells.rows), len(blocks)), dtype=np.uint32)
        self._covariates = None
        if is_pooled:
            self._covariates = _WithinCells(design, cells, within)
            for term, means in zip(design.covariate_terms, self._covariates.means, strict=True):
                k = terms_in_order.index(term)
                blocks[k] = blocks[k]._replace(values=means)
        for k, (term, block) in enumerate(zip(terms_in_order, blocks, strict=True)):
            self._places[:, k] = block.codes + design.slices[term.name].start
        values = [block.values for block in blocks if block.values is not None]
        self._values = np.array(values).reshape(len(values), len(cells.rows)).T.copy()

    def _pool(self, design: Design) -> Floats:
        """Take in the response, and return it about its cells' means."""
        cells, y = self._cells, design.less_offset
        self._origin = float(y.mean())
        y = y - self._origin
        self._weights, self._means, self._within = cells.pool(y, design.size)
        y -= cells.block.times(self._means)
        self._sums = np.bincount(cells.noise, cells.block.sums(np.sqrt(design.size) * y))
        return y

    def with_response(self, design: Design) -> Self:
        """For the same design with other values, unless it `pools_covariates`."""
        other = copy(self)
        if design.residual_names:
            other._pool(design)
        return other

    def __call__(self, coefficients: Floats) -> Floats:
        """kinds × rows × draws, from coefficients × draws."""
        design, draws = self._design, coefficients.shape[1]
        out = np.empty((len(FINITE_KINDS), len(design.row_names), draws))
        self._terms(coefficients, out)
        if design.residual_names:
            sums = np.repeat(self._sums[:, None], draws, axis=1)
            squares = np.repeat(self._within[:, None], draws, axis=1)
            if self._covariates is not None:
                sums[0], squares[0] = self._covariates.moments(coefficients)
            cells = (self._means, self._weights, self._roots, self._cells.noise)
            model = (self._origin - coefficients[0], coefficients, self._places, self._values)
            add_residual_moments(sums, squares, np.empty(draws), *cells, *model)
            rows = self._cells.noise_rows[:, None]
            out[:, len(design.terms) :] = np.sqrt(np.abs(squares - sums**2 / rows) / (rows - 1))
        return out


def pools_covariates(design: Design) -> bool:
    """Whether the residuals' s is quicker from cells within which the covariates vary."""
    is_large = design.n * len(design.covariate_terms) >= _POOLED_ENTRIES
    return is_large and len(design.residual_names) == 1 and design.repeated is None


class _WithinCells:
    """The residuals about their cells' means, as functions of the covariates' slopes."""

    @blas_threads_for()
    def __init__(self, design: Design, cells: PooledRows, y: Floats) -> None:
        terms, roots = design.covariate_terms, np.sqrt(design.size)
        self._places = [design.slices[term.name].start for term in terms]
        self.means, left = np.empty((len(terms), len(cells.rows))), np.empty((len(terms), design.n))
        weighted, totals = cells.block._replace(values=design.size), cells.block.sums(design.size)
        for term, means, row in zip(terms, self.means, left, strict=True):
            values = term.centred_block.multipliers
            means[:] = weighted.sums(values) / totals
            row[:] = roots * (values - cells.block.times(means))
        self._gram, self._sums = left @ left.T, left.sum(axis=1)
        # About a least-squares fit nothing cancels. The ridge is for covariates that do not vary.
        ridge = 1e-9 * (self._gram.diagonal() + self.means.var(axis=1) * design.size.sum())
        self._origin = np.linalg.solve(self._gram + np.diag(ridge + 1e-300), left @ (roots * y))
        y = roots * y - self._origin @ left
        self._total, self._squares, self._products = y.sum(), y @ y, left @ y

    @blas_threads_for()
    def moments(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Σ√w e and Σw e² for each draw."""
        moves = coefficients[self._places] - self._origin[:, None]
        added = inner(moves, self._gram @ moves) - 2 * self._products @ moves
        return self._total - self._sums @ moves, self._squares + added


def draws_at_once(entries: int) -> int:
    """How many draws to work on at once, when each has this many entries."""
    return max(32, _CHUNK_ENTRIES // entries)


def summarise(
    model: Model,
    sigma: Floats,
    coefficients: Floats,
    *,
    sampler: str,
    seed: int,
    extras: Mapping[str, Floats] | None = None,
    divergences: int = 0,
) -> Posterior:
    """The posterior of draws that are already complete, shaped as `Posterior` describes."""
    chains, draws, size = coefficients.shape
    flat, at_once = coefficients.reshape(-1, size), draws_at_once(size)
    finite_sds = FiniteSds(model)
    chunks = (flat[run].T for run in runs(len(flat), at_once))
    finite = np.concatenate(
        [finite_sds(np.array(c, np.float64, order="C")) for c in chunks], axis=2
    )
    by_kind = {k: s.T.reshape(chains, draws, -1) for k, s in zip(FINITE_KINDS, finite, strict=True)}
    thin = thinning(chains, draws, size)
    kept = np.ascontiguousarray(coefficients[:, ::thin])
    return Posterior(sigma, by_kind, kept, sampler, seed, thin, extras or {}, divergences)
