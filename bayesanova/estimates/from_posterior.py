"""Estimates from posterior draws."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from bayesanova.arrays import Bools, Floats, Ints, runs
from bayesanova.design.new_rows import NewRows, own_rows
from bayesanova.design.terms import Term
from bayesanova.errors import listed
from bayesanova.estimates import shares
from bayesanova.estimates.averages import Averages, Means, Scatter
from bayesanova.estimates.base import Estimates, ParameterDraw, labels_of
from bayesanova.estimates.combinations import LinearFunctions, Sparse, at_rows, pruned
from bayesanova.estimates.comparisons import ADJUSTMENTS, Comparisons, adjustment, all_pairs
from bayesanova.estimates.multiplicity import Stretch, many_differ, reaches
from bayesanova.estimates.scales import (
    affordable_draws,
    interval_table,
    require_room,
    row_runs,
)
from bayesanova.model.covariance import RandomEffectsTerm
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.posterior.draws import Posterior
from bayesanova.posterior.finite import TermSds

_DISTINCT_NORMALS = 256
# Transposing draws × coefficients is quick only in pieces that fit the processor's cache.
_DRAWS_AT_ONCE = 16
_VALUES_AT_ONCE = 2**16
# Letters for a family of more means than this take every posterior as symmetric.
_MOST_SORTED_MEANS = 16


def _cost(rows: Means) -> int:
    """How many linear combinations would take as long as these rows."""
    if isinstance(rows, LinearFunctions):
        return len(rows)
    return max(len(rows), len(rows.points) * (4 if rows.scatter and rows.curve.ends else 1))


class PosteriorEstimates(Estimates):
    """Every estimate is computed draw by draw, and summarised by its median and quantiles.

    held: the fixed batches that are not pooled.
    """

    centred = True
    points = 512
    most_lettered_pairs = 50_000
    held: tuple[Term, ...] = ()

    def __init__(self, model: Model, posterior: Posterior) -> None:
        self.model, self.posterior, self.seed = model, posterior, posterior.seed

    @cached_property
    def _coefficients(self) -> Floats:
        return self.posterior.coefficients.reshape(-1, self.design.coefficient_count)

    def shares(self, prob: float = 0.95) -> pd.DataFrame:
        """Each row's share of the variation among the levels at hand."""
        return shares.shares(self.model, self.posterior, prob)

    def icc(self, prob: float = 0.95) -> pd.DataFrame:
        """Each random batch's share of the random variance."""
        return shares.icc(self.model, self.posterior, prob)

    def for_slopes(self, terms: TermSds) -> Posterior:
        """The draws from which the table of s and σ takes its signed slopes."""
        return self.posterior

    @cached_property
    def _sigma(self) -> Floats:
        return self.posterior.with_coefficients(self.posterior.sigma)

    @cached_property
    def _residual_sd(self) -> Floats:
        """Draws × residual rows, or a column of ones for a family that has none."""
        if not self.design.residual_names:
            return np.ones((len(self._sigma), 1))
        return self._sigma[:, len(self.design.terms) :]

    @cached_property
    def _params(self) -> Floats:
        """The family's parameters × draws."""
        return self.posterior.with_coefficients(self.posterior.stacked(self.model.family.blocks)).T

    @cached_property
    def eta(self) -> Floats:
        new = own_rows(self.design)
        rows, places = at_rows(self.design, new, self.centred)
        if len(self._used(len(rows))) < len(self._coefficients):
            return self.model.linear_predictor(self._coefficients.mean(axis=0))
        return np.asarray(self.summarise(rows, 0.5)["estimate"].to_numpy()[places] + new.offset)

    @cached_property
    def noise(self) -> tuple[Floats, Floats]:
        sd = self.model.residual.row_sds(np.median(self._residual_sd, axis=0))
        return sd, np.median(self._params, axis=1)

    @cached_property
    def _structure(self) -> list[Floats]:
        """The draws of each of the residual structure's parameters."""
        extras, blocks = self.posterior.extras, self.model.residual.parameters
        return [self.posterior.with_coefficients(extras[block.name]) for block in blocks]

    @property
    def residual_values(self) -> Sequence[Floats]:
        # The medians of several correlations need not make a positive definite matrix.
        return [x.mean(axis=0) if x.ndim > 1 else np.median(x, axis=0) for x in self._structure]

    def states(self, rng: np.random.Generator, count: int) -> Iterator[ParameterDraw]:
        row_sds = self.model.residual.row_sds
        for draw in rng.choice(len(self._sigma), count, replace=count > len(self._sigma)):
            eta = self.model.linear_predictor(self._coefficients[draw])
            sd, correlation = row_sds(self._residual_sd[draw]), [x[draw] for x in self._structure]
            yield ParameterDraw(eta, sd, self._params[:, draw], correlation)

    def point_estimates(self, rows: LinearFunctions) -> Floats:
        return rows.at(self._coefficients.mean(axis=0))

    def summarise(self, rows: Means, prob: float) -> pd.DataFrame:
        used = self._used(_cost(rows))
        values = self._evaluator(rows, used)
        table = interval_table((values(run) for run in row_runs(len(rows), len(used))), prob)
        if len(used) < len(self._coefficients) and isinstance(rows, LinearFunctions):
            # The mean of all the draws costs one product, and beats the median of a few.
            table["estimate"] = self.point_estimates(rows)
        if (missing := self._unknown(rows)).any():
            table.loc[missing] = np.nan
        return self._noted(table, used)

    @property
    def draw_count(self) -> int:
        return len(self._coefficients)

    def draws(self, rows: Means, thinned: bool = False) -> Floats:
        """Rows × draws. If `thinned`, a large table has only some of the draws."""
        used = self._used(_cost(rows)) if thinned else np.arange(self.draw_count)
        require_room(len(rows), len(used))
        draws = self._evaluator(rows, used)(slice(None))
        draws[self._unknown(rows)] = np.nan
        return draws

    def contrast_draws(self, rows: Means, weights: Sparse, thinned: bool = False) -> Floats:
        """As `draws`, for weighted sums of the rows. What cannot be estimated may cancel."""
        if isinstance(rows, LinearFunctions):
            return self.draws(rows.combined(weights), thinned)
        return np.asarray(weights @ self.draws(rows, thinned))

    def spread(self, rows: Means, pairs: Sparse, prob: float) -> tuple[Floats, Floats]:
        draws = self.contrast_draws(rows, pairs, thinned=True)
        draws -= draws.mean(axis=1, keepdims=True)
        sds = draws.std(axis=1)
        # One multiple from many rows together has less Monte Carlo error than each row's own.
        some = np.flatnonzero(sds > 0)[:_MOST_SORTED_MEANS]
        multiple = np.quantile(np.abs(draws[some]) / sds[some, None], prob) if len(some) else np.nan
        return sds, sds * multiple

    def compare(self, rows: Means, comparisons: Comparisons, prob: float) -> pd.DataFrame:
        used = self._used(max(_cost(rows), len(comparisons)))
        values, is_linear = self._evaluator(rows, used), isinstance(rows, LinearFunctions)
        if not is_linear:
            values = values(slice(None)).__getitem__
        method = adjustment(comparisons.adjust, comparisons.kind)
        stretch, symmetric = Stretch(method, prob), self._is_symmetric and is_linear
        ends: list[Floats] = []

        def contrasts(some: Comparisons, is_family: bool) -> Iterator[Floats]:
            if isinstance(rows, LinearFunctions):
                missing = self._unknown(rows.combined(some.weights))
            else:
                missing = abs(some.weights) @ self._unknown(rows) > 0
            for run in row_runs(len(some), len(used)):
                weights, means = pruned(some.weights[run])
                draws = weights @ values(means)
                draws[missing[run]] = np.nan
                if method != "none":
                    ends.append(reaches(draws, symmetric, prob))
                    if is_family and (known := ~missing[run]).any():
                        families = some.families[some.first[run]]
                        stretch.add(draws[known], ends[-1][known], families[known])
                yield draws

        regions = {"prob_positive": (0.0, np.inf)}
        if comparisons.rope is not None:
            regions["prob_rope"] = comparisons.rope
        # Tukey's method allows for all the pairs, whichever of them are asked for.
        among_all = method == "tukey" and comparisons.kind != "pairs"
        if among_all:
            for _ in contrasts(all_pairs(comparisons.families), True):
                ends.clear()
        table = interval_table(contrasts(comparisons, not among_all), prob, regions)
        columns = table.to_numpy(copy=True)
        columns[np.isnan(columns[:, 0])] = np.nan
        notes = []
        if stretch.most > 1:
            multiples = stretch.multiples(comparisons.families.max() + 1)
            own, reach = multiples[comparisons.families[comparisons.first], None], np.vstack(ends)
            wider = reach[:, :1] + own * (reach[:, 1:] - reach[:, :1])
            columns[:, 1:3] = np.where(np.isnan(wider), columns[:, 1:3], wider)
            name = ADJUSTMENTS["bonferroni" if method == "holm" else method]
            text = (
                f"Intervals allow for {stretch.most:,} comparisons by {name}. Probabilities are "
                "for one contrast at a time."
            )
            notes.append(Note("adjusted", text))
        return self._noted(pd.DataFrame(columns, columns=table.columns), used, *notes)

    @property
    def _is_symmetric(self) -> bool:
        """Whether an unpooled contrast has a posterior much like a t distribution."""
        return self.model.family.has_residual

    def differ(self, rows: Means, pairs: Comparisons, prob: float) -> Bools:
        sizes = np.bincount(pairs.families)
        by_quantiles = not self._is_symmetric or pairs.adjust == "none" or sizes.max() == 2
        is_stepped = pairs.adjust not in ("none", "tukey")
        is_sorted = by_quantiles and sizes.max() <= _MOST_SORTED_MEANS
        if is_stepped or is_sorted or isinstance(rows, Averages):
            table = self.compare(rows, pairs, prob)
            return np.asarray((table["low"].to_numpy() > 0) | (table["high"].to_numpy() < 0))
        values, known = self._evaluator(rows, self._used(len(rows))), ~self._unknown(rows)
        assert pairs.second is not None
        differ = np.zeros(len(pairs), dtype=bool)
        differ[known[pairs.first] & known[pairs.second]] = np.concatenate(
            [
                many_differ(values(own[known[own]]), pairs.adjust != "none", prob)
                for own in np.split(np.arange(len(rows)), sizes.cumsum()[:-1])
            ]
        )
        return differ

    def observe(self, rows: LinearFunctions, new: NewRows, prob: float) -> pd.DataFrame:
        used = self._used(len(rows))
        values, rng, family = self._evaluator(rows, used), self.rng("observe"), self.model.family
        sd, params = self._residual_sd[used].T, self._params[:, used]
        missing = self._unknown(rows)[:, None]

        def observations(run: slice) -> Floats:
            eta, size = values(run) + new.offset[run, None], new.size[run, None]
            own = family.on_rows(run, new.inflation)
            drawn = own.draw(rng, eta * ~missing[run], size, sd[new.residual[run]], params)
            return np.where(missing[run], np.nan, family.per_trial(drawn, size))

        return self._noted(
            interval_table(map(observations, row_runs(len(rows), len(used))), prob), used
        )

    def missing(self, rows: LinearFunctions) -> Bools:
        """Which rows cannot be estimated. A hierarchical model has something to say of all."""
        return np.zeros(len(rows), dtype=bool)

    def _unknown(self, rows: Means) -> Bools:
        if isinstance(rows, Averages):
            return np.asarray(rows.weights @ self._unknown(rows.points) > 0)
        return self.missing(rows) | rows.in_gaps() if self.held else self.missing(rows)

    def pools(self, factors: Collection[str]) -> bool:
        asked, batches = set(factors), self.design.batches
        own = [term for term in batches if asked == set(term.factor_names)]
        own = own or [term for term in batches if asked.intersection(term.factor_names)]
        return bool(own) and not set(own).intersection(self.held)

    def pooling_notes(self, factors: Collection[str] = ()) -> Iterator[Note]:
        pooled = [t.name for t in self.design.batches if not t.random and t not in self.held]
        if self.pools(factors) or (pooled and not self.held):
            yield Note("pooled", "Pooled estimates: a batch's levels are shrunk together.")
        elif self.held:
            but = f", except {listed(pooled)}" if pooled else ""
            yield Note("unpooled", f"Unpooled estimates: fixed terms are not shrunk{but}.")

    def gap_notes(self, rows: LinearFunctions, table: pd.DataFrame) -> list[Note]:
        notes = [
            Note(
                "empty-cell-drawn",
                f"'{name}' has cells without data, so for {listed(labels_of(table, lacking))} "
                "they are drawn from the batch. Those estimates rest on the model as well as on "
                "the data.",
                serious=True,
            )
            for name in rows.unseen
            if (lacking := rows.lacking(name)).any()
        ]
        if not self.held and (lacking := rows.in_gaps()).any():
            text = (
                f"{listed(rows.gaps)} has cells without data and no df, so for "
                f"{listed(labels_of(table, lacking))} it is taken to be zero. Those estimates rest "
                "on the model as well as on the data."
            )
            notes.append(Note("empty-cell-drawn", text, serious=True))
        return notes

    def _used(self, rows: int) -> Ints:
        """The draws that a table of this many rows is computed from, spread over the chains."""
        total = len(self._coefficients)
        count = min(total, affordable_draws(rows))
        return np.arange(count) * total // count

    def _noted(self, table: pd.DataFrame, used: Ints, *notes: Note) -> pd.DataFrame:
        if len(used) < len(self._coefficients):
            text = (
                f"To keep so many estimates quick, their intervals use {len(used):,} of the "
                f"{len(self._coefficients):,} draws. A smaller question uses more of them."
            )
            notes += (Note("fewer-draws", text),)
        table.attrs["notes"] = notes
        return table

    def _evaluator(self, rows: Means, used: Ints) -> Callable[[slice | Ints], Floats]:
        """A function from some of the rows to their draws, as rows × draws."""
        if isinstance(rows, Averages):
            return self._averager(rows, used)
        seen = rows.basis[:, : rows.seen]
        filled = np.flatnonzero(np.diff(seen.indptr))
        mix, needed = pruned(rows.mix[:, filled])
        known = self._times_draws(seen[filled[needed]], used)
        new = [
            (rows.basis[:, own], self._new_levels(self.design.term(name), own, used))
            for name, own in rows.unseen.items()
        ]

        def values(run: slice | Ints) -> Floats:
            total: Floats = mix[run] @ known
            for basis, draw in new:
                some, averages = pruned(rows.mix[run])
                weights, levels = pruned(basis[averages])
                total += some @ (weights @ draw(levels))
            return total

        return values

    def _averager(self, rows: Averages, used: Ints) -> Callable[[slice | Ints], Floats]:
        eta, params = self._evaluator(rows.points, used), self._params[:, used]

        def values(run: slice | Ints) -> Floats:
            weights, points = pruned(rows.weights[run])
            total, weights = np.zeros((weights.shape[0], len(used))), weights.T.tocsr()
            for part in runs(len(points), _VALUES_AT_ONCE // len(used)):
                some, (shares, means) = points[part], pruned(weights[part])
                variance = self._variance(rows.scatter.take(some), used) if rows.scatter else 0.0
                moved = eta(some) if rows.offset is None else eta(some) + rows.offset[some, None]
                total[means] += shares.T @ rows.responses(moved, variance, params, some)
            return np.log(total) if rows.logged else total

        return values

    def _variance(self, scatter: Scatter, used: Ints) -> Floats:
        """Points × draws of the variance about each, or one row if all have the same."""
        weights, parts = list(scatter.residual.T), list(self._residual_sd[used].T ** 2)
        if not self.model.family.has_residual:
            weights, parts = [], []
        for effects, (sds, correlations) in self.spreads.items():
            for (i, a), (j, b) in product(enumerate(effects.terms), repeat=2):
                if (a, b) in scatter.products:
                    weights.append(scatter.products[a, b])
                    parts.append(sds[used, i] * sds[used, j] * correlations[used, i, j])
        matrix = np.column_stack(weights)
        return np.asarray((matrix if np.ptp(matrix, axis=0).any() else matrix[:1]) @ parts)

    def _times_draws(self, weights: Sparse, used: Ints) -> Floats:
        weights, columns = pruned(weights)
        product = np.empty((weights.shape[0], len(used)))
        step = max(_DRAWS_AT_ONCE, _VALUES_AT_ONCE // (len(columns) + 1))
        for some in runs(len(used), step):
            product[:, some] = weights @ self._coefficients[used[some, None], columns].T
        return product

    def _new_levels(self, term: Term, own: slice, used: Ints) -> Callable[[Ints], Floats]:
        """A function from new levels of a batch to their draws, the same whenever it is asked."""
        effects = next(each for each in self.model.random_effects if term in each.terms)
        bar = effects.terms if effects.pairs else (term,)
        (sds, correlations), k = self.spreads[effects], effects.terms.index(term)
        roots = np.linalg.cholesky(correlations[used])[:, k].T if effects.pairs else 1.0
        loadings = np.atleast_2d(roots * sds[used, k])
        count = own.stop - own.start
        # Random signs on a few rows of normals give any number of uncorrelated ones cheaply.
        shape = (len(bar), min(count, _DISTINCT_NORMALS), len(used))
        rng = self.rng(f"new levels of {bar[0].name}")
        normals = (rng.standard_normal(shape) * loadings[:, None]).sum(axis=0)
        signs = rng.choice([-1.0, 1.0], (count // _DISTINCT_NORMALS + 1, len(used)))
        return lambda k: normals[k % _DISTINCT_NORMALS] * signs[k // _DISTINCT_NORMALS]

    @cached_property
    def spreads(self) -> dict[RandomEffectsTerm, tuple[Floats, Floats]]:
        """Draws of each bar's SDs and correlation matrix."""
        extras = {k: self.posterior.with_coefficients(x) for k, x in self.posterior.extras.items()}
        return {e: self.model.spreads(e, self._sigma, extras) for e in self.model.random_effects}
