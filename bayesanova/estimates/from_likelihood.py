"""Estimates from a likelihood solution, whose combinations are normal or t."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesanova.arguments import tail_of
from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.design.new_rows import NewRows
from bayesanova.engines.likelihood.solution import Solution
from bayesanova.errors import AnovaError
from bayesanova.estimates.absorbed import AbsorbedSolution
from bayesanova.estimates.averages import Averages, Means
from bayesanova.estimates.base import Estimates, ParameterDraw, not_estimable
from bayesanova.estimates.combinations import LinearFunctions, Sparse, chunks
from bayesanova.estimates.comparisons import Comparisons
from bayesanova.estimates.multiplicity import Adjustment, critical_t
from bayesanova.estimates.scales import affordable_draws, interval_table, row_runs
from bayesanova.estimates.tangents import Tangent
from bayesanova.notes import Note

_WEIGHTS_AT_ONCE = 4_000_000
_MOST_SIMULATIONS = 10_000
_FURTHEST_DRAW = 5.0


class _Moments(NamedTuple):
    estimate: Floats
    se: Floats
    df: Floats

    def without(self, missing: Bools) -> "_Moments":
        return _Moments(*(np.where(missing, np.nan, column) for column in self))

    def table(self, critical: Floats) -> pd.DataFrame:
        low, high = self.estimate - critical * self.se, self.estimate + critical * self.se
        columns = {"estimate": self.estimate, "low": low, "high": high}
        return pd.DataFrame(columns | {"se": self.se, "df": self.df})


class LikelihoodEstimates(Estimates):
    """A combination that cannot be estimated is missing. New random levels add their variance."""

    centred = False
    points = 20_000

    def __init__(self, solution: Solution | AbsorbedSolution) -> None:
        self.solution, self.model = solution, solution.model
        # Repeatable, without giving every data set of one design the same lucky or unlucky draws.
        self.seed = zlib.crc32(self.design.observed.values.tobytes())

    @property
    def eta(self) -> Floats:
        return self.solution.eta

    @cached_property
    def noise(self) -> tuple[Floats, Floats]:
        return self.model.residual.row_sds(self.solution.residual_sds), self.solution.params

    @property
    def residual_values(self) -> Sequence[Floats]:
        return self.solution.residual_values

    def states(self, rng: np.random.Generator, count: int) -> Iterator[ParameterDraw]:
        if isinstance(self.solution, Solution) and self.solution.is_bias_reduced:
            # In many sparse levels, half events and wide errors would each multiply the total.
            plain = self.solution.unreduced
            yield from [ParameterDraw(plain.eta, self.noise[0], plain.params)] * count
            return
        for _ in range(count):
            eta = self.model.linear_predictor(self.solution.draw(rng, 1)[0], centred=False)
            if not self.model.family.is_gaussian:
                # The normal approximation is wildly wide for a group whose counts are all zero.
                eta = np.clip(eta, self.eta - _FURTHEST_DRAW, self.eta + _FURTHEST_DRAW)
            yield ParameterDraw(eta, *self.noise, self.residual_values)

    def point_estimates(self, rows: LinearFunctions) -> Floats:
        if self.model.family.has_residual:  # the classical estimates are not the solution's own
            return self._moments(rows).estimate
        return rows.at(self.solution.coefficients)

    def summarise(self, rows: Means, prob: float) -> pd.DataFrame:
        if isinstance(rows, LinearFunctions):
            return self._with_plain_errors(self._table(self._moments(rows), prob), rows)
        tangent = self._tangent(rows)
        moments = self._along(tangent, self._moments(tangent.rows))
        critical = critical_t(2 * tail_of(prob), moments.df)
        if rows.logged:
            return moments.table(critical)
        low, high = tangent.interval(moments.se, critical)
        table = moments.table(critical).assign(low=low, high=high)
        return self._with_plain_errors(table, tangent.rows)

    def summarise_coefficients(self, rows: LinearFunctions, prob: float) -> pd.DataFrame:
        """Without Kenward and Roger's addition to the SE, as such a table is usually reported."""
        # A residual structure's uncertain weights can double a variance, so those SEs have it.
        adjusted = self.design.repeated is not None or self.design.sigma_by is not None
        moments = _Moments(*self.solution.estimate(rows.matrix(), adjusted))
        table = self._table(moments.without(self._lacking(rows)), prob)
        return self._with_plain_errors(table, rows)

    def summarise_levels(self, rows: LinearFunctions, prob: float) -> pd.DataFrame:
        """The intervals allow for the error in the variances, and the SEs are the usual ones."""
        table, reach = (
            self.summarise(rows, prob),
            self.solution.level_reach(rows.matrix(), tail_of(prob)),
        )
        low, high = table["estimate"] - reach, table["estimate"] + reach
        return table.assign(low=np.fmin(table["low"], low), high=np.fmax(table["high"], high))

    def spread(self, rows: Means, pairs: Sparse, prob: float) -> tuple[Floats, Floats]:
        if isinstance(rows, LinearFunctions):
            _, se, df = self._moments(rows.combined(pairs))
        else:
            families, first = (np.zeros(count, dtype=np.intp) for count in pairs.shape[::-1])
            _, se, df = self._contrasts(rows, Comparisons("custom", pairs, families, first))[0]
        return se, se * critical_t(2 * tail_of(prob), df)

    def compare(self, rows: Means, comparisons: Comparisons, prob: float) -> pd.DataFrame:
        if comparisons.rope is not None:
            raise AnovaError(
                "rope= needs posterior probabilities, so use it on a fit from anova(). For an "
                "equivalence test here, see whether the interval with prob=0.9 lies in the region."
            )
        alpha = 2 * tail_of(prob)
        moments, adjustment, known, contrasts = self._contrasts(rows, comparisons)
        # Levels of a batch whose variance is zero differ by exactly nothing.
        critical, p = np.zeros(len(comparisons)), np.where(moments.se == 0, 1.0, np.nan)
        critical[known] = adjustment.critical(alpha, moments.df[known])
        p[known] = adjustment.p(moments.estimate[known] / moments.se[known], moments.df[known])
        table = self._with_plain_errors(moments.table(critical).assign(p=p), contrasts)
        table.attrs["notes"] = adjustment.notes()
        if (most := np.max(moments.se[known] / table["se"].to_numpy()[known], initial=1)) > 1.02:
            text = (
                "With few units ML's standard errors are too small, so the intervals and p values "
                f"take them as up to {most:.2f} times those shown."
            )
            table.attrs["notes"] = [*table.attrs["notes"], Note("few-units", text)]
        return table

    def differ(self, rows: Means, pairs: Comparisons, prob: float) -> Bools:
        differ = np.zeros(len(pairs), dtype=bool)
        (estimate, se, df), adjustment, known, _ = self._contrasts(rows, pairs)
        differ[known] = adjustment.p(estimate[known] / se[known], df[known]) < 2 * tail_of(prob)
        return differ

    def observe(self, rows: LinearFunctions, new: NewRows, prob: float) -> pd.DataFrame:
        mean, se, df = self._moments(rows)
        eta, family = mean + new.offset, self.model.family
        if family.is_gaussian:
            spread = np.sqrt(se**2 + self.solution.residual_sds[new.residual] ** 2 / new.size)
            return self._table(_Moments(eta, spread, df), prob)
        rng, draws = self.rng("observe"), min(_MOST_SIMULATIONS, affordable_draws(len(rows)))
        # Evenly spaced quantiles, so that only the response's own noise is left to chance.
        normals = ndtri((np.arange(draws) + 0.5) / draws)
        # Stretched to reach the ends of the mean's own interval, which comes from Student's t.
        se = se * critical_t(2 * tail_of(prob), df) / -ndtri(tail_of(prob))

        def observations(run: slice) -> Floats:
            etas = np.nan_to_num(eta[run, None] + se[run, None] * normals)
            size = new.size[run, None]
            with np.errstate(over="ignore"):
                own = family.on_rows(run, new.inflation)
                drawn = own.draw(rng, etas, size, 1.0, self.noise[1][:, None])
            return np.where(np.isnan(eta[run, None]), np.nan, family.per_trial(drawn, size))

        return interval_table(map(observations, row_runs(len(rows), draws)), prob)

    def gap_notes(self, rows: LinearFunctions, table: pd.DataFrame) -> list[Note]:
        empty = [name for name in rows.unseen if not self.design.term(name).random]
        return not_estimable(table, [*empty, *rows.gaps], "use the Bayesian fit with pooled=True")

    def _table(self, moments: _Moments, prob: float) -> pd.DataFrame:
        return moments.table(critical_t(2 * tail_of(prob), moments.df))

    def _with_plain_errors(self, table: pd.DataFrame, rows: LinearFunctions) -> pd.DataFrame:
        """Under a link a table shows ML's standard errors, as R does, even if units are few."""
        if not isinstance(self.solution, Solution) or self.model.family.has_residual:
            return table
        return table.assign(se=table["se"] / self.solution.widening(rows.matrix()))

    def _moments(self, rows: LinearFunctions) -> _Moments:
        sizes = abs(rows.mix).sign() @ np.diff(rows.basis.indptr)
        pieces = [
            self.solution.estimate(rows.take(r).matrix()) for r in chunks(sizes, _WEIGHTS_AT_ONCE)
        ]
        estimate, se, df = map(np.concatenate, zip(*pieces, strict=True))
        variance = se**2
        is_new = any(self.design.term(name).random for name in rows.unseen)
        for terms, covariance in self.solution.bars if is_new else ():
            if terms[0].name in rows.unseen:
                weights = [rows.unseen_weights(term.name) for term in terms]
                for (i, j), entry in np.ndenumerate(covariance):
                    variance += entry * (weights[i] * weights[j]).sum(axis=1)
        return _Moments(estimate, np.sqrt(variance), df).without(self._lacking(rows))

    def _tangent(self, rows: Averages) -> Tangent:
        offset = 0.0 if rows.offset is None else rows.offset
        return Tangent(self.solution, rows, self.point_estimates(rows.points) + offset)

    def _along(self, tangent: Tangent, linear: _Moments) -> _Moments:
        """The means, from the moments of the part of their error that the coefficients make."""
        square = linear.se**2 + 2 * (tangent.others * tangent.half).sum(axis=1)
        se = np.where(tangent.has_counts, np.sqrt(np.maximum(square, 0.0)), np.nan)
        return _Moments(tangent.values, se, linear.df).without(np.isnan(linear.estimate))

    def _lacking(self, rows: LinearFunctions) -> Bools:
        """Which rows rest on a fixed level without data."""
        fixed = [name for name in rows.unseen if not self.design.term(name).random]
        return np.any([rows.in_gaps(), *map(rows.lacking, fixed)], axis=0)

    def _contrasts(
        self, rows: Means, comparisons: Comparisons
    ) -> tuple[_Moments, Adjustment, Ints, LinearFunctions]:
        """The contrasts, their adjustment, the places of those that it covers, and their rows."""
        weights, tangent = comparisons.weights, None
        if isinstance(rows, Averages):
            tangent = self._tangent(rows)
            rows = tangent.rows
        contrasts = rows.combined(weights)
        if comparisons.second is None:
            moments = self._moments(contrasts)
        else:
            found = self.solution.differences(rows.matrix(), comparisons.first, comparisons.second)
            moments = _Moments(*found).without(self._lacking(contrasts))
        if tangent is not None:
            others, half, df = weights @ tangent.others, weights @ tangent.half, moments.df
            square = moments.se**2 + 2 * (others * half).sum(axis=1)
            if self.design.inflation is not None:
                # By Satterthwaite's rule, as the extra zeros' part of the variance has ample df.
                df = df * np.fmax(square / np.maximum(moments.se**2, 1e-100), 1.0) ** 2
                df = np.where(df > 1e6, np.inf, df)
            estimate = weights @ (tangent.values + 0 * self._moments(rows).estimate)
            moments = _Moments(estimate, np.sqrt(np.maximum(square, 0.0)), df)
            moments = moments.without(~np.isfinite(estimate))
        known = np.flatnonzero(moments.se > 0)

        def covariance(places: Ints) -> Floats:
            found = self.solution.covariance(contrasts.take(places).matrix())
            if tangent is None:
                return found
            added = others[places] @ half[places].T
            return np.asarray(found + added + added.T)

        return moments, Adjustment(comparisons, known, covariance), known, contrasts
