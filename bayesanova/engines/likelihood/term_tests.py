"""Kenward-Roger, Satterthwaite and Wald tests of the fixed terms.

`design.hypotheses` says which terms each is adjusted for. Hypotheses are written in the basis of
the fixed part, so their cost does not grow with the number of rows.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.special import chdtrc, fdtrc

from bayesanova.arrays import Floats
from bayesanova.design.hypotheses import steps_of, type_notes
from bayesanova.design.projections import Spans, Step
from bayesanova.design.terms import Term
from bayesanova.engines.likelihood.fixed import FixedPart
from bayesanova.engines.likelihood.matrices import ModelMatrices
from bayesanova.engines.likelihood.sampling import many_fixed
from bayesanova.engines.likelihood.sampling.kenward_roger import Reference, sandwich
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.errors import listed
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.notes import Note
from bayesanova.tables.numbers import p_statement

# The sine of the angle below which a column lies in a span.
_DEPENDENT = 1e-11
_SECONDS = 120
# From this many terms on, one factorisation serves all those that are adjusted for every other.
_MANY_TERMS = 12


class Hypothesis(NamedTuple):
    """`rows` measure a term. `beyond` measure what neither it nor its null model can fit.

    In a model with many columns, `rows` may be a SciPy sparse array.
    """

    rows: Any
    beyond: Floats

    def contrasts(self, fixed: FixedPart) -> Any:
        """The rows that least squares leaves uncorrelated with `beyond`, and so ignore that.

        They depend on the design alone, as in SAS and lmerTest, and on no estimated variance.
        """
        if not len(self.beyond):
            return self.rows
        shared = fixed.solve(self.beyond.T).T
        return (
            self.rows
            - np.linalg.solve(shared @ self.beyond.T, shared @ self.rows.T).T @ self.beyond
        )


def hypotheses(matrices: ModelMatrices, ss_type: int) -> dict[Term, Hypothesis]:
    """One for each fixed term, in the table's order. A term with no df left has no rows."""
    fixed = matrices.fixed
    terms = [term for term in matrices.design.terms if term in fixed.terms]
    steps = steps_of(
        terms, Spans(terms, matrices.design.n, matrices.design.weights, _SECONDS), ss_type
    )
    # Only Type III can tell centred slopes from those written.
    coordinates = fixed.coordinates if ss_type == 3 else fixed.centred_coordinates
    coordinates = coordinates * fixed.scales[:, None]
    columns = [coordinates[:, fixed.slices[term.name]] for term in terms]
    is_large = fixed.rank >= many_fixed.MANY_COLUMNS
    shared = _Whole(coordinates) if len(terms) >= _MANY_TERMS and not is_large else None
    found = {}
    for term, step, own in zip(terms, steps, columns, strict=True):
        if is_large and not step.coded:
            null = np.hstack([coordinates[:, :1], *(columns[m] for m in sorted(step.after))])
            rows, beyond = _by_coordinates(null, own)
            found[term] = Hypothesis((rows * fixed.scales).tocsr(), beyond * fixed.scales)
            continue
        if shared is not None and len(step.after) == len(terms) - 1:
            sides = _split(shared.complement_of_all_but(fixed.slices[term.name]), own)
        else:
            sides = _hypothesis(step, coordinates[:, :1], columns)
        rows, beyond = (side.T for side in sides)
        found[term] = Hypothesis(
            _against_first(rows, term, own) * fixed.scales, beyond * fixed.scales
        )
    return found


class _Whole:
    """All the fixed columns, which span the space, written in a basis chosen from among them."""

    def __init__(self, coordinates: Floats) -> None:
        unit = _unit(coordinates)
        self._basis = qr(unit, mode="r", pivoting=True, check_finite=False)[1][: len(unit)]
        self._duals = np.linalg.inv(unit[:, self._basis])
        self._written = self._duals @ unit

    def complement_of_all_but(self, own: slice) -> Floats:
        """As `_complement`. It lies among the duals of the basis columns that are left out."""
        left_out = (own.start <= self._basis) & (self._basis < own.stop)
        space, triangle = np.linalg.qr(self._duals[left_out].T)
        met = np.linalg.solve(triangle.T, np.delete(self._written[left_out], own, axis=1))
        axes, sizes, _ = np.linalg.svd(met, full_matrices=len(met) > met.shape[1])
        return np.asarray(space @ axes[:, np.count_nonzero(sizes > 10 * _DEPENDENT) :])


def _by_coordinates(null: Floats, own: Floats) -> tuple[Any, Floats]:
    """Sparse rows and `beyond`, where most columns are multiples of a column of the basis.

    Each such column of the term has a row that picks its coefficient. Only the other columns, and
    the coordinates that none picks, need any algebra.
    """
    from scipy import sparse

    is_free = np.ones(len(null), dtype=bool)
    spread = []
    for columns in (null, own):
        is_unit = np.count_nonzero(columns, axis=0) == 1
        sizes = np.abs(columns.sum(axis=1, where=is_unit))
        picked = np.flatnonzero(is_free & columns.any(axis=1, where=is_unit))
        is_free[picked] = False
        spread.append(_unit(columns[:, ~is_unit]))
    rest = np.flatnonzero(is_free)
    axes, values, turn = np.linalg.svd(
        spread[0][rest], full_matrices=len(rest) > spread[0].shape[1]
    )
    count = np.count_nonzero(values > _DEPENDENT)
    # The null model's other columns are cancelled on the coordinates that are left, if they can be.
    shares = spread[0][picked] @ turn[:count].T
    extra, beyond = _split(axes[:, count:], spread[1][rest], is_unit=True)
    place = sparse.eye_array(len(null), format="csr")
    cancelled = sparse.csr_array(shares / values[:count] @ axes[:, :count].T)
    rows = place[picked] - cancelled @ place[rest]
    left = spread[0][picked] - shares @ turn[:count]
    if np.abs(left).max(initial=0.0) > _DEPENDENT:
        _, triangle, order = qr(left.T, mode="economic", pivoting=True)
        lost = np.count_nonzero(np.abs(triangle.diagonal()) > _DEPENDENT)
        multiples = np.linalg.solve(triangle[:lost, :lost], triangle[:lost, lost:]).T
        rows = rows[order[lost:]] - sparse.csr_array(multiples) @ rows[order[:lost]]
        picked = picked[order[lost:]]
    rows = sparse.diags_array(1 / np.where(sizes[picked], sizes[picked], 1.0)) @ rows
    return sparse.vstack([rows, sparse.csr_array(extra.T) @ place[rest]]), beyond.T @ place[rest]


def _against_first(rows: Floats, term: Term, own: Floats) -> Floats:
    """The same hypothesis as contrasts with the first levels, where the cells allow that.

    Only Satterthwaite's df depend on the choice, and this one is lmerTest's.
    """
    weights = rows @ own[:, term.cells.all(axis=1)]
    if 1 < len(weights) == weights.shape[1] and np.linalg.cond(weights) < 1e6:
        return np.linalg.solve(weights, rows)
    return rows


def _hypothesis(step: Step, intercept: Floats, columns: list[Floats]) -> tuple[Floats, Floats]:
    own = columns[step.term]
    null = np.hstack([intercept, *(columns[m] for m in sorted(step.after))])
    if step.coded:
        # Summing to zero: no part along the coefficients that lie in the smaller model's span.
        coded = np.hstack([columns[m] for m in sorted(step.coded)])
        outside = _complement(np.hstack([null, own]))
        seen, _ = _split(outside, coded)
        null = np.hstack([null, coded @ (coded.T @ seen)])
    return _split(_complement(null), own)


def _complement(columns: Floats) -> Floats:
    """An orthonormal basis of what is orthogonal to the columns."""
    basis, triangle, _ = qr(_unit(columns), pivoting=True, check_finite=False)
    return np.asarray(basis[:, np.count_nonzero(np.abs(triangle.diagonal()) > _DEPENDENT) :])


def _split(space: Floats, columns: Floats, is_unit: bool = False) -> tuple[Floats, Floats]:
    """The directions of a space that meet the columns, and the rest.

    The first give orthonormal contrasts of the columns' coefficients, whatever their order.
    """
    axes, sizes, _ = np.linalg.svd(space.T @ (columns if is_unit else _unit(columns)))
    count = np.count_nonzero(sizes > 10 * _DEPENDENT)
    meeting = space @ axes[:, :count]
    triangle = np.linalg.qr(columns.T @ meeting, mode="r")
    return np.linalg.solve(triangle.T, meeting.T).T, space @ axes[:, count:]


def _unit(columns: Floats) -> Floats:
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns / np.where(lengths > 0, lengths, 1.0))


_LEVEL = 0.05
_COLUMNS = {"wald": ["chisq", "df", "p"], "wald-f": ["chisq", "F", "df", "den_df", "p"]}


class _Test(NamedTuple):
    """A Wald statistic, with the F distribution that it is referred to if any."""

    chisq: float
    df: int
    reference: Reference | None = None
    fell_back: bool = False

    @property
    def f(self) -> float:
        return self.chisq * self.reference.scale / self.df if self.reference else np.nan

    @property
    def den_df(self) -> float:
        return self.reference.den_df if self.reference else np.nan

    @property
    def p(self) -> float:
        if self.reference and self.den_df < np.inf:
            return float(fdtrc(self.df, self.den_df, self.f))
        return float(chdtrc(self.df, self.chisq))


class TermTests:
    """The tests of one solution's fixed terms, under one type of hypothesis."""

    def __init__(self, solution: Solution, ss_type: int) -> None:
        self.solution, self.ss_type = solution, ss_type
        self._sampling = solution.sampling

    @cached_property
    def _hypotheses(self) -> dict[Term, Hypothesis]:
        return hypotheses(self.solution.matrices, self.ss_type)

    def table(self, method: str) -> pd.DataFrame:
        """A row for each fixed term, with any remarks in `attrs["notes"]`."""
        with blas_threads_for(self.solution.matrices.pattern.width):
            tests = {term: self._test(term, method) for term in self._hypotheses}
            notes = tuple(self._notes(tests, method))
        columns = _COLUMNS.get(method, ["F", "df", "den_df", "p"])
        if method == "wald-f" and not any(test.den_df < np.inf for test in tests.values()):
            columns = _COLUMNS["wald"]
        table = pd.DataFrame(
            {name: [getattr(test, name.lower()) for test in tests.values()] for name in columns},
            index=pd.Index([term.name for term in tests], name="source"),
        )
        table.attrs["notes"] = notes
        return table

    def _test(self, term: Term, method: str) -> _Test:
        hypothesis, sampling = self._hypotheses[term], self._sampling
        if not term.testable or not hypothesis.rows.shape[0]:
            return _Test(np.nan, hypothesis.rows.shape[0])
        covariance = sampling.covariance(adjusted=method == "kenward-roger")
        rows = hypothesis.contrasts(self.solution.matrices.fixed)
        test = _Test(self._chi_square(rows, covariance), rows.shape[0])
        if method == "wald":
            return test
        if method == "wald-f":
            return test._replace(reference=sampling.few_units_test(self._orthonormal(rows)))
        if self.solution.is_least_squares:
            spare = self.solution.design.n - self.solution.rank
            shrunk = 1.0 if self.solution.method == "reml" else spare / self.solution.design.n
            return test._replace(reference=Reference(spare, shrunk))
        if method == "satterthwaite":
            return test._replace(reference=sampling.satterthwaite(rows))
        if (reference := sampling.kenward_roger(rows)) is not None:
            return test._replace(reference=reference)
        chisq = self._chi_square(rows, sampling.covariance(adjusted=False))
        return _Test(chisq, test.df, sampling.satterthwaite(self._orthonormal(rows)), True)

    def _orthonormal(self, rows: Any) -> Floats:
        """The same hypothesis, with Satterthwaite's df that no order of the levels can move."""
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        square = rows @ self.solution.matrices.fixed.solve(rows.T)
        return np.linalg.solve(np.linalg.cholesky(square), rows)

    def _chi_square(self, rows: Any, covariance: Floats) -> float:
        likelihood, point = self.solution.likelihood, self.solution.point
        fixed = (
            point.coefficients[likelihood.matrices.random :] + likelihood.baseline / likelihood.unit
        )
        values = rows[:, 1:] @ fixed[1:]  # no test weights the intercept, however large it is
        return max(float(values @ np.linalg.solve(sandwich(rows, covariance), values)), 0.0)

    def _notes(self, tests: dict[Term, _Test], method: str) -> Iterator[Note]:
        yield from type_notes(self.solution.design, self.ss_type)
        if untested := [term.name for term, test in tests.items() if np.isnan(test.chisq)]:
            yield Note(
                "no-likelihood-test",
                f"There is no test of {listed(untested)}, which cannot be told apart from other "
                "terms or from the units that received it.",
            )
        if fallen := [term.name for term, test in tests.items() if test.fell_back]:
            yield Note(
                "kenward-roger-fails",
                f"The design is too small for Kenward and Roger's approximation for "
                f"{listed(fallen)}, so Satterthwaite's is shown there.",
            )
        if self.solution.model.family.is_gaussian:
            yield from self._disagreements(tests, method)
        elif few := [term.name for term, test in tests.items() if test.den_df < np.inf]:
            yield Note(
                "few-units",
                f"The test of {listed(few)} rests on few units, so it is an F test, which allows "
                "for ML's variances being too small. tests('wald') takes them as known, as R's "
                "glmer does.",
            )

    def _disagreements(self, tests: dict[Term, _Test], method: str) -> Iterator[Note]:
        default = "kenward-roger" if self.solution.method == "reml" else "satterthwaite"
        for term, test in () if self.solution.is_least_squares else tests.items():
            if method != "wald" and test.p < _LEVEL:
                continue
            other = self._test(term, default if method == "wald" else "wald")
            f_test, wald = (other, test) if method == "wald" else (test, other)
            if wald.p < _LEVEL <= f_test.p:
                yield Note(
                    "wald-disagrees",
                    f"For '{term.name}' the Wald test ({p_statement(wald.p)}) and the F test "
                    f"({p_statement(f_test.p)}) fall on either side of 0.05. Trust the F test: "
                    "Wald's takes the estimated variances as known.",
                )
