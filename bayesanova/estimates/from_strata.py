"""The classical estimates: least squares in the table's strata, with the table's error terms.

Each fixed term is estimated after the random terms that its row is adjusted for, so within blocks
wherever the F test is. An estimate is then w'y for some weights w, and its variance is
Σ σ²_m |Z_m'w|² + σ²|w|². The combination of mean squares with that expectation is its error term,
with Satterthwaite's df; see `error_terms.py`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.linalg import null_space

from bayesanova.arrays import Bools, Floats, runs
from bayesanova.design.constraints import spanned_terms
from bayesanova.design.projections import OrthogonalStrata
from bayesanova.design.terms import Term
from bayesanova.engines.classical.skeleton import Skeleton
from bayesanova.engines.classical.table import Analysis
from bayesanova.engines.likelihood.fitting import fit_likelihood
from bayesanova.engines.likelihood.fixed import FixedPart
from bayesanova.engines.likelihood.sampling.kenward_roger import Forms
from bayesanova.engines.likelihood.search import Optimum
from bayesanova.engines.likelihood.solution import Estimate, Solution
from bayesanova.estimates.error_terms import ErrorTerms
from bayesanova.linalg.cholesky import quadratic_forms
from bayesanova.linalg.indicators import Indicators, constant, sparse
from bayesanova.linalg.span import Span
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.model import Model

_CHUNK_ENTRIES = 2**22
_ROUNDING = 1e-9
# Mean squares ignore correlations, so they are used only while correlations change a variance by
# less than this share.
_CORRELATED_SHARE = 0.05


def within_strata(skeleton: Skeleton) -> list[tuple[list[Indicators], list[Term]]]:
    """The columns of each set of random terms, with the fixed terms estimated within them."""
    design = skeleton.design
    within: dict[frozenset[int], list[Term]] = {}
    for step in () if isinstance(skeleton.spaces, OrthogonalStrata) else skeleton.steps:
        if step.term not in skeleton.random and (key := step.after & {*skeleton.random}):
            within.setdefault(key, []).append(design.terms[step.term])
    return [
        ([constant(design.n), *(design.terms[m].block for m in sorted(random))], terms)
        for random, terms in within.items()
    ]


class LeastSquares:
    """β = H'Wy on the basis of the fixed part, where H = Σ_k (I - P_k) X A_k.

    P_0 is zero, for ordinary least squares. Each other P_k projects on some random terms, and its
    part corrects the fixed terms that are estimated within them. In an orthogonal design there
    is nothing to correct.
    """

    def __init__(self, analysis: Analysis, fixed: FixedPart) -> None:
        skeleton, design = analysis.skeleton, analysis.skeleton.design
        self._fixed, self._weights = fixed, design.size
        self._x = sparse(fixed.blocks)
        self._gram = ((self._x.T * self._weights) @ self._x).toarray()
        self._corrections: list[tuple[Span, Floats]] = []
        ordinary = np.eye(fixed.rank)
        for blocks, terms in within_strata(skeleton):
            span = Span(blocks, design.weights)
            information = self._products(self._x, [span])
            correction = self._correction(information, terms)
            ordinary -= information @ correction
            self._corrections.append((span, correction))
        self._ordinary = np.linalg.solve(self._gram, ordinary)
        centre = analysis.y.mean()
        self.coefficients = self.loadings(np.atleast_2d(analysis.y - centre).T)[0]
        self.coefficients[0] += centre

    def noise(self) -> Floats:
        """H'WH: the covariance of the coefficients for a residual variance of one."""
        total = self._ordinary.T @ self._gram @ self._ordinary
        parts = [([], self._ordinary), *(([span], a) for span, a in self._corrections)]
        for (j, (one, a)), (k, (other, b)) in combinations_with_replacement(enumerate(parts), 2):
            if k:
                product = a.T @ self._products(self._x, [*other, *one]) @ b
                total += product if j == k else product + product.T
        return np.asarray(total)

    def loadings(self, columns: Any) -> Floats:
        """Z'WH: how the effect of each column enters each coefficient."""
        total = (columns.T * self._weights) @ self._x @ self._ordinary
        for span, correction in self._corrections:
            total += self._products(columns, [span]) @ correction
        return np.asarray(total)

    def _products(self, columns: Any, spans: Sequence[Span]) -> Floats:
        """The columns' weighted products with what the spans, in turn, leave of X."""
        parts = []
        for run in runs(self._fixed.rank, _CHUNK_ENTRIES // len(self._weights)):
            left = self._x[:, run].T.toarray()
            for span in spans:
                left = span.residuals(left)
            parts.append(columns.T @ (left * self._weights).T)
        return np.hstack(parts)

    def _correction(self, information: Floats, terms: Sequence[Term]) -> Floats:
        """From the normal equations within some random terms to the effects of `terms` alone."""
        codings, owners = self._coding
        # SciPy's pinvh takes the QR algorithm, which is many times slower with thousands of levels.
        values, vectors = np.linalg.eigh(codings.T @ information @ codings)
        kept = np.abs(values) > _ROUNDING
        inverse = vectors[:, kept] / values[kept] @ vectors[:, kept].T
        own = np.isin(owners, [term.name for term in terms])
        return np.asarray(codings @ inverse[:, own] @ codings[:, own].T)

    @cached_property
    def _coding(self) -> tuple[Floats, list[str]]:
        """Each term's effects, summing to zero and about their covariates' means, on the basis.

        So coded, a term adds nothing to the marginal means of the terms above it.
        """
        fixed = self._fixed
        columns = {t: fixed.coordinates[:, fixed.slices[t.name]] for t in fixed.terms}
        plain = {t.factors: columns[t] for t in fixed.terms if t.values is None}
        plain[()] = fixed.coordinates[:, :1]
        codings, owners = [], []
        for term, own in columns.items():
            if term.values is not None and term.factors in plain:
                own = own - term.values.mean() * plain[term.factors]
            margins = [*spanned_terms(term, fixed.terms).values()]
            margins += [constant(term.levels)] * (term.values is None)
            codings.append(own @ null_space(sparse(margins).T.toarray()) if margins else own)
            owners += [term.name] * codings[-1].shape[1]
        coded = np.hstack([plain[()], *codings])
        lengths = np.sqrt(quadratic_forms(coded.T, self._gram))
        return coded / np.where(lengths > 0, lengths, 1.0), ["", *owners]


def strata_solution(model: Model, errors: ErrorTerms) -> Solution:
    reml = fit_likelihood(model, "reml")
    # Without random terms, REML is least squares already.
    return StrataSolution(reml, errors) if reml.random else reml


class StrataSolution(Solution):
    """A REML solution whose functions of the fixed coefficients are the classical ones.

    Random effects stay REML's predictions. So does the variance of an estimate for which the mean
    squares have no positive combination.
    """

    def __init__(self, reml: Solution, errors: ErrorTerms) -> None:
        super().__init__(reml.likelihood, Optimum(reml.point, reml.converged))
        self._errors = errors

    @blas_threads_for()
    def estimate(self, rows: Any, adjusted: bool = True) -> Estimate:
        if self._weights_random(rows):
            return super().estimate(rows, adjusted)
        parts = []
        for part in self._chunks(rows):
            fixed, estimable = self._fixed(part)
            values = fixed @ self._least_squares.coefficients
            parts.append(self._judged(values, partial(quadratic_forms, fixed), estimable))
        return Estimate(*map(np.concatenate, zip(*parts, strict=True)))

    def _of_differences(
        self, values: Callable[[Floats], Floats], forms: Forms, estimable: Bools
    ) -> Estimate:
        return self._judged(values(self._least_squares.coefficients), forms, estimable)

    @blas_threads_for()
    def covariance(self, rows: Any) -> Floats:
        if self._weights_random(rows):
            return super().covariance(rows)
        fixed, _ = self._fixed(rows)
        square = fixed @ self._by_reml[0] @ fixed.T
        sds = np.sqrt(np.maximum(square.diagonal(), 0.0))
        scale = self.estimate(rows).se / np.where(sds > 0, sds, 1.0)
        return np.asarray(square * scale * scale[:, None])

    def _judged(self, values: Floats, forms: Forms, estimable: Bools) -> Estimate:
        """Estimates with the standard errors and df of their error terms."""
        variances, df = self._errors.variances([forms(square) for square in self._components])
        whole, correlated = map(forms, self._by_reml)
        lacking = np.isnan(variances) | (np.abs(correlated) > _CORRELATED_SHARE * whole)
        if lacking.any():
            variances = np.where(lacking, np.maximum(whole, 0.0), variances)
            df = np.where(lacking, self.sampling.degrees(forms), df)
        return Estimate(*(np.where(estimable, c, np.nan) for c in (values, variances**0.5, df)))

    @cached_property
    def _least_squares(self) -> LeastSquares:
        return LeastSquares(self._errors.analysis, self.matrices.fixed)

    @cached_property
    def _components(self) -> list[Floats]:
        """The coefficients' covariance from each of the errors' columns, and from the residuals."""
        loadings = map(self._least_squares.loadings, self._errors.columns)
        return [*(each.T @ each for each in loadings), self._least_squares.noise()]

    @cached_property
    def _by_reml(self) -> tuple[Floats, Floats]:
        """That covariance under REML's variances, and the part of it that correlations make."""
        own = self.residual_sd**2 * self._components[-1]
        shared = np.zeros_like(own)
        for k, bar in enumerate(self.matrices.bars):
            loadings = [self._least_squares.loadings(sparse([block])) for block in bar.blocks]
            matrix = self.likelihood.unit**2 * self.matrices.cone.matrix(self.point.x, k)
            for (a, b), entry in np.ndenumerate(matrix):
                part = own if a == b else shared
                part += entry * loadings[a].T @ loadings[b]
        return own + shared, shared
