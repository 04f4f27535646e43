"""A fitted likelihood in the user's terms: variances, coefficients and their linear functions."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats, Ints, runs
from bayesanova.design.terms import Term
from bayesanova.engines.likelihood.cone import spectrum
from bayesanova.engines.likelihood.laplace.deviance import Laplace
from bayesanova.engines.likelihood.likelihood import Likelihood
from bayesanova.engines.likelihood.sampling.kenward_roger import (
    Forms,
    SamplingDistribution,
)
from bayesanova.engines.likelihood.sampling.many_fixed import ManyFixedSampling, has_many_fixed
from bayesanova.engines.likelihood.sampling.random_levels import prediction_reach
from bayesanova.engines.likelihood.sampling.structured import StructuredSampling
from bayesanova.engines.likelihood.search import Optimum
from bayesanova.engines.likelihood.structured.deviance import StructuredLikelihood
from bayesanova.linalg.cholesky import quadratic_forms
from bayesanova.linalg.threads import blas_threads_for

_CHUNK_ENTRIES = 2**21


class Estimate(NamedTuple):
    """Values of some linear functions of the coefficients, NaN where they are not estimable."""

    estimate: Floats
    se: Floats
    df: Floats


class Solution:
    """The optimum of a likelihood.

    Methods take `rows` of weights on `coefficients`, as a NumPy or SciPy sparse array. Where they
    weight random coefficients, a variance is that of the error of prediction.

    method:      "reml" or "ml".
    random:      the terms that have a variance.
    criterion:   the deviance that was minimised, -2 `loglik`.
    rank:        that of the fixed part. `parameters` adds the variances, the correlations and the
                 family's own to it.
    params:      the family's own parameters, as its methods take them.
    residual_sds: one for each of `design.residual_names`, and `residual_values` the parameters of
                 their correlation, as `model.residual` takes them.
    """

    def __init__(self, likelihood: Likelihood, outcome: Optimum) -> None:
        self.likelihood, self.matrices = likelihood, likelihood.matrices
        self.point, self.converged = outcome
        self.model, design = self.matrices.model, self.matrices.design
        self.design = design
        self.method = "reml" if likelihood.restricted else "ml"
        self.random = tuple(term for term in design.terms if term not in self.matrices.fixed.terms)
        self.rank = self.matrices.fixed.rank
        self.criterion = likelihood.deviance(self.point)
        self.loglik = -self.criterion / 2
        self.parameters = self.rank + self.matrices.cone.count + len(design.residual_names)
        self.parameters += sum(block.size for block in self.model.residual.parameters)
        self.params = likelihood.params(self.point)
        self.parameters += len(self.params)
        self.is_structured = isinstance(likelihood, StructuredLikelihood)
        sampling = StructuredSampling if self.is_structured else SamplingDistribution
        sampling = ManyFixedSampling if has_many_fixed(likelihood) else sampling
        self.sampling = sampling(likelihood, self.point)
        self.residual_vanishes = likelihood.objective.is_floored(self.point.x)
        self._spread = likelihood.unit * float(np.sqrt(likelihood.dispersion(self.point)))
        # The model's weights are the user's over their mean.
        mean_weight = 1.0 if design.weights is None else design.weights.mean()
        self.residual_sd = self._spread * float(np.sqrt(mean_weight))
        self._residual_variances = mean_weight * likelihood.residual_variances(self.point)
        # A variance of zero is left large enough to divide by.
        least = 1e-12 * self._residual_variances.max()
        self.residual_sds = likelihood.unit * np.sqrt(np.maximum(self._residual_variances, least))
        self.residual_values = likelihood.residual_values(self.point)

    @property
    def is_least_squares(self) -> bool:
        """Whether V is known but for its scale, so that F tests are exact."""
        return not (self.matrices.bars or self.is_structured)

    @property
    def is_bias_reduced(self) -> bool:
        return isinstance(self.likelihood, Laplace) and self.likelihood.tilt is not None

    @cached_property
    def unreduced(self) -> "Solution":
        """Without bias reduction, which holds only near its optimum and has no bound afar."""
        if not self.is_bias_reduced:
            return self
        assert isinstance(self.likelihood, Laplace) and self.likelihood.plain is not None
        return Solution(self.likelihood.plain[0], Optimum(self.likelihood.plain[1], self.converged))

    @property
    def reduction(self) -> Floats:
        """To first order, how far bias reduction moved each of the search's parameters."""
        assert isinstance(self.likelihood, Laplace) and self.likelihood.tilt is not None
        return self.sampling.family.whole @ self.likelihood.tilt

    @cached_property
    def bars(self) -> list[tuple[tuple[Term, ...], Floats]]:
        """Each set of correlated terms, or single term, with its covariance matrix."""
        matrices, squared = self.matrices, self.likelihood.unit**2
        found = [
            (
                bar.terms,
                squared * bar.scaling @ matrices.cone.matrix(self.point.x, k) @ bar.scaling.T,
            )
            for k, bar in enumerate(matrices.bars)
        ]
        absorbed = (own for term in matrices.absorbed for own in term.contrasts)
        return [*found, *(((term,), np.zeros((1, 1))) for term in absorbed)]

    @cached_property
    def variances(self) -> dict[str, float]:
        """By row name, in the table's order."""
        found = {
            term: max(float(variance), 0.0)
            for terms, matrix in self.bars
            for term, variance in zip(terms, matrix.diagonal(), strict=True)
        }
        named = {t.name: fmean(found[own] for own in t.contrasts) for t in self.random}
        own = self._residual_variances * self.likelihood.unit**2 * (not self.residual_vanishes)
        return named | dict(zip(self.design.residual_names, own.tolist(), strict=False))

    def covariance_of(self, terms: Sequence[Term]) -> Floats:
        """That of one level's coefficients of some terms."""
        result = np.zeros((len(terms), len(terms)))
        for own, matrix in self.bars:
            chosen = np.array([[a is b for b in own] for a in terms])
            result += chosen @ matrix @ chosen.T
        return result

    @cached_property
    def correlations(self) -> dict[str, float]:
        """By "first,second". A term of zero variance is correlated with nothing.

        With factors left of the bar, they are those of the effects in each pair of conditions.
        """
        result = {}
        for bar, (terms, matrix) in zip(self.matrices.bars, self.bars, strict=False):
            names = [term.name for term in terms]
            if bar.has_factors:
                labels, weights = bar.by_condition()
                names = [f"{label}|{bar.group_name}" for label in labels]
                matrix = weights @ matrix @ weights.T
            sds = np.sqrt(np.maximum(matrix.diagonal(), 0.0))
            for a, b in combinations(range(len(names)), 2):
                value = float(matrix[a, b] / sds[a] / sds[b]) if sds[a] and sds[b] else 0.0
                whole = abs(value) > 1 - 1e-12
                result[f"{names[a]},{names[b]}"] = round(value, 0) if whole else value
        return result

    @cached_property
    def deficient(self) -> list[int]:
        """The bars whose covariance is on the boundary."""
        cone, x = self.matrices.cone, self.point.x
        lowest = (
            x[own.start] if cone.sizes[k] == 1 else spectrum(cone.matrix(x, k))[0][-1]
            for k, own in enumerate(cone.slices)
        )
        return [k for k, value in enumerate(lowest) if value == 0]

    @property
    def singular(self) -> bool:
        vanishes = self.residual_vanishes or not self._residual_variances.all()
        return bool(self.deficient or self.matrices.absorbed or vanishes)

    @cached_property
    def _own(self) -> Floats:
        """The coefficients of the model's columns, in the response's units."""
        result = self.likelihood.unit * self.point.coefficients
        result[self.matrices.random :] += self.likelihood.baseline
        for k in self.deficient:
            if not self.point.x[self.matrices.cone.slices[k]].any():
                result[self.matrices.spans[k]] = 0.0
        return result

    @cached_property
    def coefficients(self) -> Floats:
        """Laid out by `design.slices`: one solution for the fixed terms, BLUPs for the others.

        The first multiply each term's `block`, and the second its `centred_block`.
        """
        return self._laid_out(self._own[:, None])[:, 0]

    @cached_property
    def eta(self) -> Floats:
        """The linear predictor, with the BLUPs and any offset."""
        return self.matrices.times(self._own) + self.design.offset

    def _laid_out(self, own: Floats) -> Floats:
        matrices = self.matrices
        result = np.zeros((self.design.coefficient_count, own.shape[1]))
        result[matrices.fixed.columns] = matrices.fixed.expand(own[matrices.random :])
        for bar, span in zip(matrices.bars, matrices.spans, strict=True):
            parts = np.tensordot(bar.scaling, own[span].reshape(bar.size, bar.levels, -1), 1)
            for term, part in zip(bar.terms, parts, strict=True):
                result[self.design.slices[term.name]] = part
        self.design.fill_factor_slopes(result)
        return result

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """`count` rows of coefficients, each with a normal error of prediction added."""
        errors = self.point.equations.draw(rng.standard_normal((count, len(self._own))))
        return self._laid_out((self._own + self._spread * errors).T).T

    @blas_threads_for()
    def estimable(self, rows: Any) -> Bools:
        return np.concatenate([self._fixed(part)[1] for part in self._chunks(rows)])

    @blas_threads_for()
    def estimate(self, rows: Any, adjusted: bool = True) -> Estimate:
        """With Kenward and Roger's df after REML, and if `adjusted` their standard errors."""
        parts = [self._estimate(part, adjusted) for part in self._chunks(rows)]
        return Estimate(*map(np.concatenate, zip(*parts, strict=True)))

    @blas_threads_for()
    def widening(self, rows: Any) -> Floats:
        """Under a link, the standard errors of `estimate` over ML's, which few units make small."""
        forms = (partial(quadratic_forms, self._fixed(part)[0]) for part in self._chunks(rows))
        return np.sqrt(np.hstack([self.sampling.few_units(each)[1] for each in forms]))

    @blas_threads_for()
    def level_reach(self, rows: Any, tail: float) -> Floats | float:
        """The half-width for random levels' effects, if the variances' error matters; else 0."""
        parts = [self._with_random(part, self._fixed(part)[0]) for part in self._chunks(rows)]
        if any(part is None for part in parts):
            return 0.0
        return prediction_reach(self.likelihood, self.point, parts, tail)

    @blas_threads_for()
    def differences(self, rows: Any, first: Ints, second: Ints) -> Estimate:
        """`estimate` of `rows[first] - rows[second]`, without forming them if they are many."""
        from scipy.sparse import csr_array

        rows = csr_array(rows)
        if rows.shape[0] ** 2 > 20 * len(first) or self._weights_random(rows):
            return self.estimate(rows[first] - rows[second])
        fixed, each = self._fixed(rows)
        estimable = each[first] & each[second]
        neither = np.flatnonzero(~each[first] & ~each[second])
        estimable[neither] = self.estimable(rows[first[neither]] - rows[second[neither]])
        fixed = fixed - fixed[0]  # what all rows share would only cost digits

        def forms(square: Floats) -> Floats:
            pairs = fixed @ square @ fixed.T
            return np.asarray(
                pairs[first, first] + pairs[second, second] - 2 * pairs[first, second]
            )

        def values(coefficients: Floats) -> Floats:
            each = fixed @ coefficients
            return np.asarray(each[first] - each[second])

        return self._of_differences(values, forms, estimable)

    def _of_differences(
        self, values: Callable[[Floats], Floats], forms: Forms, estimable: Bools
    ) -> Estimate:
        """`values` gives the differences from the fixed coefficients."""
        found = values(self._own[self.matrices.random :])
        return self._assembled(found, forms(self.sampling.adjusted), forms, estimable)

    @blas_threads_for()
    def covariance(self, rows: Any) -> Floats:
        """The covariance of the estimates. It means nothing for rows that are not estimable."""
        fixed, _ = self._fixed(rows)
        result = self.likelihood.unit**2 * fixed @ self.sampling.adjusted @ fixed.T
        if (own := self._with_random(rows, fixed)) is not None:
            solved = self.point.equations.solve(own.toarray())[0].T
            result += self._spread**2 * (own @ solved)
            result -= self.likelihood.unit**2 * fixed @ self.sampling.plain @ fixed.T
        return np.asarray(result)

    @property
    def params_covariance(self) -> Floats:
        return self.sampling.family.covariance[: len(self.params), : len(self.params)]

    def fixed_times(self, rows: Any, columns: Floats) -> Floats:
        """The fixed part of some rows, in the likelihood's basis, times a vector or a matrix."""
        return np.concatenate([self._fixed(part)[0] @ columns for part in self._chunks(rows)])

    def _chunks(self, rows: Any) -> list[Any]:
        if not isinstance(rows, np.ndarray):
            rows = rows.tocsr()
        # Solving fills a row with the entries that its levels have in the factor.
        filled = sum(len(edge.rows) // edge.shape[0] for edge in self.matrices.pattern.edges)
        length = _CHUNK_ENTRIES // (len(self.matrices.fixed.columns) + filled)
        return [rows[run] for run in runs(rows.shape[0], length)] or [rows]

    def _fixed(self, rows: Any) -> tuple[Floats, Bools]:
        part = (rows if isinstance(rows, np.ndarray) else rows.tocsr())[
            :, self.matrices.fixed.columns
        ]
        return self.matrices.fixed.reduce(part if isinstance(part, np.ndarray) else part.toarray())

    def _weights_random(self, rows: Any) -> bool:
        places = [self.design.slices[term.name] for bar in self.matrices.bars for term in bar.terms]
        return any(abs(rows[:, place]).sum() for place in places)

    def _with_random(self, rows: Any, fixed: Floats) -> Any:
        """The rows on all the model's columns, as a sparse array; None if they are wholly fixed."""
        if not isinstance(rows, np.ndarray):
            rows = rows.tocsr()
        if not self._weights_random(rows):
            return None
        from scipy import sparse

        parts = []
        for bar in self.matrices.bars:
            given = [sparse.csr_array(rows[:, self.design.slices[term.name]]) for term in bar.terms]
            parts += [
                sum(
                    (weight * part for weight, part in zip(column, given, strict=True)),
                    0 * given[0],
                )
                for column in bar.scaling.T
            ]
        return sparse.hstack([*parts, sparse.csr_array(fixed)], format="csr")

    def _estimate(self, rows: Any, adjusted: bool) -> Estimate:
        fixed, estimable = self._fixed(rows)
        if not isinstance(rows, np.ndarray) and np.count_nonzero(fixed) < 0.02 * fixed.size:
            fixed = type(rows)(fixed)
        covariance, unit = self.sampling.covariance(adjusted), self.likelihood.unit
        values, variances = fixed @ self._own[self.matrices.random :], np.zeros(len(estimable))
        if (own := self._with_random(rows, fixed)) is not None:
            values, covariance = own @ self._own, covariance - self.sampling.plain
            variances = (self._spread / unit) ** 2 * self.point.equations.quadratic_forms(own)
        forms = partial(quadratic_forms, fixed)
        # A Laplace fit's whole Hessian can give less than `plain`, by more than a prediction has.
        variances += np.maximum(forms(covariance), 0.0)
        return self._assembled(values, variances, forms, estimable)

    def _assembled(
        self, values: Floats, variances: Floats, forms: Forms, estimable: Bools
    ) -> Estimate:
        has_link = not self.model.family.is_gaussian
        df, times = (
            self.sampling.few_units(forms) if has_link else (self.sampling.degrees(forms), 1)
        )
        found = (values, self.likelihood.unit * np.sqrt(np.maximum(variances * times, 0.0)), df)
        return Estimate(*(np.where(estimable, column, np.nan) for column in found))
