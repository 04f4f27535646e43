"""The population that a mean on the response scale is averaged over.

Each mean is spread over points: the levels of the fixed factors that it does not set, equally, and
the study's own rows of covariates. About each point lie the random effects that it leaves at zero.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.nesting import Cells
from bayesanova.design.terms import Factor
from bayesanova.errors import listed
from bayesanova.estimates.averages import Averages, Means, Scatter
from bayesanova.estimates.base import Estimates
from bayesanova.estimates.combinations import LinearFunctions
from bayesanova.estimates.curves import response_curves
from bayesanova.estimates.grid import Grid, inflation_at, left_out, marginal_means
from bayesanova.estimates.scales import Transform, is_population, to_response
from bayesanova.estimates.zeros import WHOLE_SCALES, over_zeros
from bayesanova.linalg.indicators import Indicators, by_value, constant, cross, parents, sparse
from bayesanova.notes import Note

# A table with more points than this has its combinations of levels sampled.
_MOST_POINTS = 50_000
_FEWEST_SAMPLED = 64


class OnScale(NamedTuple):
    """A table's means: `back` of its `parts`, of which an ordinal response has one a category."""

    parts: Sequence[Means]
    back: Transform | None = None
    notes: Sequence[Note] = ()


def on_scale(
    estimates: Estimates, grid: Grid, rows: LinearFunctions, scale: str, to_compare: bool = False
) -> OnScale:
    """The means whose linear predictors are `rows`. Those `to_compare` never have a `back`."""
    model, nesting = estimates.model, estimates.nesting
    if scale == "link" or (back := to_response(model)) is None:
        return OnScale([rows])
    notes, scatter = [], None
    if is_population(model, scale):
        points, shares, rows = _spread(estimates, grid)
        scatter = _scatter(estimates, points)
        notes = _population_notes(estimates, points, scatter)
    else:
        points, shares = over_zeros(nesting, grid)
        rows = rows.take(shares.codes)
    inflation = inflation_at(nesting, points)
    is_one_point = len(rows) == grid.cells.count and scatter is None and inflation is None
    if is_one_point and not (to_compare or model.family.is_ordered):
        return OnScale([rows], back)
    weights, curves = sparse([shares]).T.tocsr(), response_curves(model, scale)
    if inflation is not None and not (to_compare or is_population(model, scale)):
        logs = Averages(rows, weights, curves[0], inflation=inflation, logged=True)
        return OnScale([logs], np.exp)
    means = Averages(rows, weights, curves[0], scatter, inflation, logged=scale in WHOLE_SCALES)
    return OnScale([replace(means, curve=curve) for curve in curves], None, notes)


def _population_notes(estimates: Estimates, points: Grid, scatter: Scatter | None) -> list[Note]:
    names = [name for name in points.cells.codes if name in points.averaged]
    columns = [name for name in names if name in points.numbers]
    factors = [name for name in names if name not in points.numbers]
    over = [
        "the random effects" * bool(scatter and scatter.products),
        "the residual" * estimates.model.family.has_residual,
        f"the study's own values of {listed(columns)}" * bool(columns),
        f"the levels of {listed(factors)}, equally" * bool(factors),
    ]
    if not any(over):
        return []
    text = (
        f"Means are the population's: averaged over {', and over '.join(filter(None, over))}. "
        "scale='typical' gives those of a typical unit."
    )
    return [Note("population-means", text)]


def _spread(estimates: Estimates, grid: Grid) -> tuple[Grid, Indicators, LinearFunctions]:
    """The points, each one's mean and its share of that, and their linear predictors."""
    nesting, design, count = estimates.nesting, estimates.design, grid.cells.count
    used = (c for covariate in design.covariates.values() for c in covariate.expression.columns)
    columns = [column for column in dict.fromkeys(used) if column not in grid.numbers]
    names = [*nesting.fixed, *(design.inflation.factors if design.inflation else ())]
    names += [column for column in columns if column in design.factors]
    order = nesting.unset(names, grid.cells)
    columns = [c for c in columns if not nesting.carriers(c, [*grid.cells.codes, *order])]
    each = math.prod(nesting.children_each(name, outer) for name, outer in order.items())
    # The error of using fewer rows must stay well below a mean's own, which falls as 1 / √rows.
    most = max(estimates.points / (count * each), 2 * math.sqrt(design.n / count))
    numbers, weights = _study_rows(estimates, columns, int(most))

    def with_rows(cells: Cells, rows: Ints) -> Grid:
        cells = Cells(cells.count, {**cells.codes, **dict.fromkeys(columns, rows)})
        averaged = frozenset(cells.codes).difference(grid.cells.codes)
        return replace(grid, cells=cells, numbers={**grid.numbers, **numbers}, averaged=averaged)

    def crossed(names: Sequence[str]) -> tuple[Grid, Indicators]:
        cells, homes = nesting.expanded(grid.cells, names)
        cell, row = np.divmod(np.arange(cells.count * len(weights)), len(weights))
        shares = Indicators(homes.codes[cell], count, homes.multipliers[cell] * weights[row])
        return with_rows(cells.take(cell), row), shares

    # With a point for each row of the study, sampling adds little to a mean's own error.
    total = min(max(design.n, 10 * estimates.points), _MOST_POINTS)
    size = max(total // count, _FEWEST_SAMPLED)
    if each == 1 or each * len(weights) <= size:
        points, shares = crossed(list(order))
        return points, shares, marginal_means(nesting, points, estimates.centred)
    # A Latin hypercube, whose average linear predictor is then moved to the exact one.
    rng, homes = np.random.default_rng(0), np.arange(count).repeat(size)
    row, *places = (
        np.tile(rng.permutation(size) + 0.5, count) / size for _ in range(1 + len(order))
    )
    cells = grid.cells.take(homes)
    for (name, outer), place in zip(order.items(), places, strict=True):
        codes = _levels_at(estimates, cells.only(outer), name, place)
        cells = Cells(cells.count, {**cells.codes, name: codes})
    shares = Indicators(homes, count, np.full(len(homes), 1 / size))
    points = with_rows(cells, weights.cumsum().searchsorted(row))
    rows, (whole, exact) = marginal_means(nesting, points, estimates.centred), crossed([])
    wanted = marginal_means(nesting, whole, estimates.centred).combined(sparse([exact]).T.tocsr())
    gaps = wanted.matrix() - rows.combined(sparse([shares]).T.tocsr()).matrix()
    return points, shares, rows.plus(Indicators(homes, count), gaps)


def _fitted(estimates: Estimates, cells: Cells, numbers: dict[str, Floats]) -> Floats:
    grid = Grid(cells, (), (), numbers, frozenset(cells.codes))
    rows = marginal_means(estimates.nesting, grid, estimates.centred)
    return np.nan_to_num(estimates.point_estimates(rows))


def _levels_at(estimates: Estimates, outer: Cells, name: str, place: Floats) -> Ints:
    """Within each cell, the level of a factor that lies this far up the order of their effects."""
    keys = outer.groups()
    distinct = outer.take(keys.representatives())
    levels, origin = estimates.nesting.children(distinct, name, list(outer.codes))
    ranked = levels.codes[name][np.lexsort((_fitted(estimates, levels, {}), origin))]
    sizes = np.bincount(origin)
    starts, steps = (sizes.cumsum() - sizes)[keys.codes], place * sizes[keys.codes]
    return np.asarray(ranked[starts + steps.astype(np.intp)])


def _study_rows(
    estimates: Estimates, columns: Sequence[str], most: int
) -> tuple[dict[str, Floats], Floats]:
    """The distinct rows of some numeric columns, and their shares of the study, or of its trials.

    If there are too many, one stands for each band of their fitted effect. Its share is then
    calibrated to the study's moments (Deville and Särndal 1992, JASA 87).
    """
    design = estimates.design
    if not columns:
        return {}, np.ones(1)
    alike = cross([by_value(design.numbers(column)) for column in columns])
    first = alike.representatives()
    numbers = {column: design.numbers(column)[first] for column in columns}
    weights = alike.sums(design.size if estimates.model.family.has_trials else None)
    weights /= weights.sum()
    slopes = {
        frozenset(term.covariates): term.centred_values[first]
        for term in design.terms
        if term.covariates
        if all(numbers.keys() >= set(each.expression.columns) for each in term.covariates)
    }
    if len(first) <= (most := max(most, 8 + 8 * max(len(slopes), len(columns)))):
        return numbers, weights
    cells = Cells(len(first), dict.fromkeys(columns, np.arange(len(first))))
    effect = _fitted(estimates, cells, numbers)
    order = np.argsort(effect, kind="stable")
    below = weights[order].cumsum()
    # Bands are narrow both where rows are many and in the tails, which can carry a mean count.
    place = below - weights[order] / 2 + (effect[order] - effect.min()) / (np.ptp(effect) or 1.0)
    shares = by_value(np.floor(place * most / 2)).sums(weights[order])
    chosen = order[below.searchsorted(shares.cumsum() - shares / 2)]

    def standard(values: Floats) -> Floats:
        return np.asarray((values - weights @ values) / (values.std() or 1.0))

    plain = [standard(values) for values in (effect, *numbers.values(), *slopes.values())]
    # These settle the variance of the effect at a level that has another slope.
    second = [*(x**2 for x in plain), *(x * plain[0] for x in plain[1:])]
    moments = np.array([np.ones(len(first)), *plain, *second, plain[0] ** 3])
    root, gaps = np.sqrt(shares), moments @ weights - moments[:, chosen] @ shares
    shares += root * np.linalg.lstsq(moments[:, chosen] * root, gaps, rcond=1e-6)[0]
    shares = np.maximum(shares, 0.0)
    return {column: values[chosen] for column, values in numbers.items()}, shares / shares.sum()


def _scatter(estimates: Estimates, grid: Grid) -> Scatter | None:
    """A variance that differs between conditions is averaged over those that are not set."""
    model, design = estimates.model, estimates.design
    unset = left_out(estimates.nesting, grid, estimates.centred)
    if not (unset or model.family.has_residual):
        return None
    held = {c: x for t, x in unset.items() for c in t.contrasts}
    products = {}
    for bar in model.random_effects:
        terms = [term for term in bar.terms if term in held]
        factors = list(dict.fromkeys(factor for term in terms for factor in term.contrasted))
        rows = cross([constant(design.n), *(f.block for f in factors)]).representatives()
        shares = np.ones((grid.cells.count, len(rows)))
        for factor in factors:
            if factor.name in grid.cells.codes:
                shares *= grid.cells.codes[factor.name][:, None] == factor.codes[rows]
        shares = _normalised(shares)
        coding = {t: t.covariates[0].values[rows] if t.owner else np.ones(len(rows)) for t in terms}
        for a, b in product(terms, repeat=2):
            if a is b or bar.pairs:
                products[a, b] = held[a] * held[b] * (shares @ (coding[a] * coding[b]))
    by = design.sigma_by
    residual = np.ones((grid.cells.count, 1)) if by is None else _residual_shares(design, grid, by)
    return Scatter(products, residual)


def _residual_shares(design: Design, grid: Grid, by: Factor) -> Floats:
    """The share of the data behind each residual SD, of those that a mean's levels can have."""
    shares, first = np.tile(by.block.sums(), (grid.cells.count, 1)), by.block.representatives()
    for name, codes in grid.cells.codes.items():
        if name in grid.numbers:
            if name == by.name:
                shares *= grid.numbers[name][codes, None] == design.numbers(name)[first]
        elif (home := parents(design.factors[name].block, by.block)) is not None:
            shares *= home.take(codes, mode="clip")[:, None] == np.arange(by.levels)
        elif (home := parents(by.block, design.factors[name].block)) is not None:
            shares *= codes[:, None] == home
    return _normalised(shares)


def _normalised(shares: Floats) -> Floats:
    """Each row summing to 1. One that names a condition without data takes all alike."""
    shares = shares + ~shares.any(axis=1, keepdims=True)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
