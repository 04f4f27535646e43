"""The classical estimates when a fixed term has too many levels for dense algebra.

That term is absorbed: its coefficients are its levels' means, less what the other columns put
there. Only the columns that vary within its levels need a matrix, so the interaction of 2,000
varieties with 30 sites needs none.

The estimates are those of `from_strata`. One that is made within some random terms differs from
ordinary least squares only by the residuals' sums over their levels, so it has a few more weights.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, diags_array, hstack

from bayesanova import limits
from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.design.projections import OrthogonalStrata
from bayesanova.design.terms import Term
from bayesanova.engines.classical.table import Analysis
from bayesanova.engines.likelihood.solution import Estimate, Solution
from bayesanova.estimates.coding import Coding
from bayesanova.estimates.combinations import Sparse
from bayesanova.estimates.error_terms import ErrorTerms
from bayesanova.estimates.from_strata import within_strata
from bayesanova.linalg.indicators import Indicators, constant, parents, sparse
from bayesanova.linalg.span import independent_columns, inner_products
from bayesanova.model.model import Model

_MANY_LEVELS = 300
_ROUNDING = 1e-8
# Normal equations lose the digits of a covariate that is this many SDs from zero.
_FAR = 1e3


def term_to_absorb(analysis: Analysis) -> Term | None:
    """The largest fixed batch, if absorbing it is worth while and gives the classical estimates."""
    skeleton = analysis.skeleton
    fixed = list(skeleton.design.fixed_terms)
    largest = max((t for t in fixed if not t.covariates), key=lambda t: t.levels, default=None)
    if largest is None or largest.levels < _MANY_LEVELS:
        return None
    # Mean squares ignore correlations, and only the dense algebra can tell where those matter.
    is_plain = not any(term.correlated for term in skeleton.design.terms)
    is_plain |= isinstance(skeleton.spaces, OrthogonalStrata)
    slopes = [term for term in fixed if term.values is not None]
    is_tame = all(
        len(term.centring) <= 1 and np.abs(term.block.multipliers).max() < _FAR * term.unit
        for term in slopes
    )
    left = sum(term.levels for term in fixed if _varies_within(term, largest))
    random = sum(block.levels for blocks, _ in within_strata(skeleton) for block in blocks)
    columns, most = largest.levels + left, limits.DENSE_COLUMNS
    fits = left <= most and random <= min(most / 8 + columns, most**2 / (2 * columns))
    return largest if is_plain and is_tame and fits else None


def _varies_within(term: Term, absorbed: Term) -> bool:
    return term.values is not None or parents(term.block, absorbed.block) is None


class _Reduced(NamedTuple):
    """Functions as weights on orthonormal directions of the data: one for each absorbed level, and
    the rest. `within` has the weights on the residuals' directions. `gaps` is what they ask of the
    coefficients beyond that, zero if they are estimable.
    """

    weights: Sparse
    within: Floats
    gaps: Sparse


class _Stratum(NamedTuple):
    """Some random columns Z, their products with the fixed part's directions, and two bases T.

    For `new`, the residuals of ZT are orthonormal; for `old`, ZT lies in the fixed part.
    """

    columns: Sparse
    fitted: Sparse
    new: Floats
    old: Floats


class AbsorbedSolution:
    """Stands for a `Solution`. What needs random effects is asked of the dense one."""

    def __init__(
        self, model: Model, errors: ErrorTerms, term: Term, dense: Callable[[], Solution]
    ) -> None:
        self.model, self._errors, self._make_dense = model, errors, dense
        self._analysis = analysis = errors.analysis
        design = model.design
        self.params, self.residual_sd = np.empty(0), float(np.sqrt(analysis.means[-1]))
        self.residual_sds, self.residual_values = np.array([self.residual_sd]), ()
        others = [other for other in design.terms if not other.random and other is not term]
        self._own = design.slices[term.name]
        self._others = np.r_[0:1, *(design.slices[other.name] for other in others)]
        self._random = np.r_[0:0, *(design.slices[t.name] for t in design.random_terms)]

        self._lengths = np.sqrt(term.block.sums(design.size))
        self._levels = sparse([term.block]) @ diags_array(1 / self._lengths)
        columns = sparse([constant(design.n), *(other.block for other in others)])
        self._overlap = csr_array((self._levels.T * design.size) @ columns)
        varies = [False, *(_varies_within(other, term) for other in others)]
        varying = np.flatnonzero(np.repeat(varies, [1, *(other.levels for other in others)]))
        gram = ((columns[:, varying].T * design.size) @ columns[:, varying]).toarray()
        within = gram - (self._overlap[:, varying].T @ self._overlap[:, varying]).toarray()
        nothing = np.empty(0, dtype=np.intp), gram
        kept, lower = independent_columns(within, gram.diagonal()) if len(gram) else nothing
        self._kept, self._columns = varying[kept], columns[:, varying[kept]]
        self._whitening = solve_triangular(lower, np.eye(len(lower)), lower=True)
        # Each of the other columns, less its levels' means, on the directions that remain.
        rows, at = np.indices((len(lower), len(varying))).reshape(2, -1)
        entries = (self._whitening @ within[kept]).ravel()
        self._aliases = csr_array((entries, (rows, varying[at])), (len(lower), columns.shape[1]))
        self._units = np.sqrt((columns**2).sum(axis=0) / np.maximum((columns != 0).sum(axis=0), 1))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dense, name)

    @cached_property
    def _dense(self) -> Solution:
        return self._make_dense()

    def _along(self, columns: Sparse) -> Sparse:
        """Directions × columns: the weighted products of each with each."""
        weighted = diags_array(self.model.design.size) @ columns
        levels = self._levels.T @ weighted
        rest = self._columns.T @ weighted - self._overlap[:, self._kept].T @ levels
        return csr_array(hstack([levels.T, csr_array(rest.T @ self._whitening.T)]).T)

    def _stratum(self, blocks: Sequence[Indicators]) -> _Stratum:
        columns = sparse(blocks)
        fitted, gram = self._along(columns), (columns.T * self.model.design.size) @ columns
        scales = 1 / np.sqrt(np.maximum(gram.diagonal(), 1e-300))[:, None]
        sizes, axes = np.linalg.eigh(scales * (gram.toarray() - inner_products(fitted)) * scales.T)
        axes, is_new = scales * axes, sizes > _ROUNDING
        return _Stratum(columns, fitted, axes[:, is_new] / sizes[is_new] ** 0.5, axes[:, ~is_new])

    @cached_property
    def _strata(self) -> list[tuple[_Stratum, list[Term]]]:
        return [(self._stratum(b), terms) for b, terms in within_strata(self._analysis.skeleton)]

    @cached_property
    def _whole(self) -> _Stratum:
        """All of those strata together."""
        if len(self._strata) == 1:
            return self._strata[0][0]
        blocks = (block for own, _ in within_strata(self._analysis.skeleton) for block in own)
        return self._stratum([constant(self.model.design.n), *blocks])

    def _products(self, columns: Sparse) -> tuple[Sparse, Floats]:
        """The columns' products with the fixed part's directions, and with the residuals'."""
        along, whole = self._along(columns), self._whole
        left = (whole.columns.T * self.model.design.size) @ columns - whole.fitted.T @ along
        return along, np.asarray(whole.new.T @ left)

    @cached_property
    def _corrections(self) -> Floats:
        """Coefficients × the residuals' directions: what estimating within the strata adds."""
        design = self.model.design
        total = np.zeros((design.coefficient_count, self._whole.new.shape[1]))
        for stratum, terms in self._strata:
            coding = Coding(design)
            effects = coding.effects(self._coefficients(stratum.fitted.toarray()))
            new, old = effects @ stratum.new, effects @ stratum.old
            # Of the effects that the stratum cannot tell apart, take the smallest.
            scales = coding.lengths[:, None]
            new -= old @ np.linalg.lstsq(scales * old, scales * new, rcond=_ROUNDING)[0]
            shared = self._products(stratum.columns)[1] @ stratum.new
            total -= coding.coefficients(new, terms) @ shared.T
        return total

    @cached_property
    def _response(self) -> tuple[Floats, Floats]:
        along, within = self._products(csr_array(self._analysis.y[:, None]))
        return along.toarray()[:, 0], within[:, 0]

    @cached_property
    def _loadings(self) -> list[tuple[Sparse, Floats]]:
        """How the effects of each of the errors' columns enter the directions."""
        return [self._products(columns) for columns in self._errors.columns]

    def _coefficients(self, directions: Floats) -> Floats:
        """Those of ordinary least squares, for each column."""
        count = len(self._lengths)
        result = np.zeros((self.model.design.coefficient_count, directions.shape[1]))
        result[self._others[self._kept]] = rest = self._whitening.T @ directions[count:]
        left = directions[:count] - self._overlap[:, self._kept] @ rest
        result[self._own] = left / self._lengths[:, None]
        return result

    @cached_property
    def eta(self) -> Floats:
        if len(self._random):
            return self._dense.eta
        coefficients = self._coefficients(self._response[0][:, None])[:, 0]
        return self.model.linear_predictor(coefficients, centred=False)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        if len(self._random):
            return self._dense.draw(rng, count)
        errors = self.residual_sd * rng.standard_normal((count, len(self._response[0])))
        return self._coefficients((self._response[0] + errors).T).T

    def _reduced(self, rows: Sparse) -> _Reduced:
        levels = rows[:, self._own] @ diags_array(1 / self._lengths)
        left = csr_array(rows[:, self._others] - levels @ self._overlap)
        rest = csr_array(left[:, self._kept] @ self._whitening.T)
        gaps = (left - rest @ self._aliases) @ diags_array(1 / np.maximum(self._units, 1e-300))
        return _Reduced(
            csr_array(hstack([levels, rest])), rows @ self._corrections, csr_array(gaps)
        )

    def _has_random(self, rows: Sparse) -> bool:
        return bool(abs(rows[:, self._random]).sum())

    def _values(self, rows: _Reduced) -> Floats:
        return np.asarray(rows.weights @ self._response[0] + rows.within @ self._response[1])

    def _forms(self, rows: _Reduced, form: Callable[[Any], Floats]) -> list[Floats]:
        """The squares that `ErrorTerms.variances` takes, by a quadratic `form` of some rows."""
        weights, within, _ = rows
        parts = [
            within @ b + weights @ a if within.size else weights @ a for a, b in self._loadings
        ]
        return [*map(form, parts), form(weights) + (form(within) if within.size else 0.0)]

    def _judged(self, values: Floats, multipliers: list[Floats], known: Bools) -> Estimate | None:
        """None if the mean squares have no positive combination for some estimate."""
        variances, df = self._errors.variances(multipliers)
        if len(self._random) and np.isnan(variances[known]).any():
            return None
        return Estimate(*(np.where(known, c, np.nan) for c in (values, variances**0.5, df)))

    def estimate(self, rows: Any, adjusted: bool = True) -> Estimate:
        rows, found = csr_array(rows), None
        if not self._has_random(rows):
            reduced = self._reduced(rows)
            multipliers = self._forms(reduced, lambda part: (part**2).sum(axis=1))
            found = self._judged(self._values(reduced), multipliers, _is_zero(reduced.gaps))
        return found or self._dense.estimate(rows, adjusted)

    def differences(self, rows: Any, first: Ints, second: Ints) -> Estimate:
        rows = csr_array(rows)
        if rows.shape[0] ** 2 > 20 * len(first) or self._has_random(rows):
            return self.estimate(rows[first] - rows[second])
        reduced = self._reduced(rows)
        each = _is_zero(gaps := reduced.gaps)
        known, neither = each[first] & each[second], np.flatnonzero(~each[first] & ~each[second])
        known[neither] = _is_zero(gaps[first[neither]] - gaps[second[neither]])
        products, values = self._forms(reduced, _squares), self._values(reduced)
        multipliers = [p[first, first] + p[second, second] - 2 * p[first, second] for p in products]
        found = self._judged(values[first] - values[second], multipliers, known)
        return found or self._dense.differences(rows, first, second)

    def covariance(self, rows: Any) -> Floats:
        rows = csr_array(rows)
        if self._has_random(rows):
            return self._dense.covariance(rows)
        *sizes, residual = np.maximum(list(self._analysis.variances.values()), 0.0)
        *parts, noise = self._forms(self._reduced(rows), _squares)
        square = sum(
            (size * part for size, part in zip(sizes, parts, strict=False)), residual * noise
        )
        sds = np.sqrt(square.diagonal())
        scale = self.estimate(rows).se / np.where(sds > 0, sds, 1.0)
        return np.asarray(square * scale * scale[:, None])


def _squares(rows: Any) -> Floats:
    return inner_products(rows.T)


def _is_zero(gaps: Sparse) -> Bools:
    return np.asarray(abs(gaps).sum(axis=1) < _ROUNDING * np.sqrt(gaps.shape[1]))
