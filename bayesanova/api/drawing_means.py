"""Takes from a result the means that a picture shows, and the data to draw beneath them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesanova.api.drawing import BAR, mean_axis
from bayesanova.api.result import Result
from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.nesting import Cells
from bayesanova.errors import AnovaError
from bayesanova.estimates.grid import Grid, Names, reference_grid
from bayesanova.estimates.means import means as mean_table
from bayesanova.estimates.raw import Raw, raw_means
from bayesanova.estimates.scales import untransform, with_one_number
from bayesanova.linalg.indicators import Indicators, cross
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.output.plots.canvas import MOST_NAMED, Target
from bayesanova.output.plots.categories import stacked
from bayesanova.output.plots.lines import Across, Observed, interaction
from bayesanova.output.plots.means import means

_CURVE_POINTS = 25
# 0/1 data are drawn as proportions, in this many bands of the covariate.
_BANDS = 8


@dataclass(frozen=True)
class MeansPlot:
    """The options of `plot_means` and `plot_interaction` beyond those that choose the means."""

    scale: str = "response"
    prob: float = 0.95
    pooled: bool = False
    letters: bool = False
    adjust: str | None = None
    log: bool = False
    ax: Target = None

    def table(self, result: Result, term: Names, by: Names, at: Mapping[str, Any]) -> pd.DataFrame:
        if self.adjust is not None and not self.letters:
            raise AnovaError("adjust= chooses the letters, so it needs letters=True.")
        estimates = result._estimates_for(self.pooled)
        return mean_table(
            estimates, term, by, at, self.scale, self.prob, self.adjust, lettered=self.letters
        )


def pooling_note(design: Design, table: pd.DataFrame, factors: Sequence[str]) -> Note:
    """Whether a table's estimates are pooled. Without a posterior, only random terms are."""
    for note in table.attrs["notes"]:
        if note.code in ("pooled", "unpooled"):
            return Note(note.code, note)
    if any(t.random and set(t.factor_names) <= set(factors) for t in design.batches):
        return Note("pooled", "Pooled estimates: the levels of a random term are shrunk together.")
    return Note("unpooled", "Unpooled estimates: fixed terms are not shrunk.")


def draw_means(
    result: Result,
    term: str,
    by: Names,
    at: Mapping[str, Any],
    plot: MeansPlot,
    table: pd.DataFrame | None = None,
) -> Figure:
    """`table` saves working out the means again."""
    design, grid = result.design, reference_grid(result.estimates.nesting, term, by, at)
    table = plot.table(result, term, by, at) if table is None else table
    if len(table) > grid.cells.count:
        if plot.letters or plot.log:
            raise AnovaError("Stacked probabilities have no letters or log. Use scale='score'.")
        return _draw_categories(design, grid, table, plot.ax)
    raw, values = _raw(result.model, grid, plot.scale), _level_values(design, grid)
    if values is not None and len(table) <= MOST_NAMED and _is_uneven(values):
        # Rows are equally spaced, so these levels run along the horizontal axis instead.
        observed = None
        if raw is not None:
            own = raw.groups < len(table)
            homes = raw.groups[own]
            x, lines = values[grid.levels.codes[homes]], grid.families.codes[homes]
            observed = Observed(x, raw.values[own], lines, raw.units)
        return _draw_lines(result, grid, table, plot, observed, is_joined=False)
    return means(
        [", ".join(row) if grid.by else row for row in table.index],
        _points(table, plot),
        raw,
        groups=grid.families.codes,
        term=", ".join(table.index.names),
        axis=mean_axis(result.model, plot.scale),
        prob=plot.prob,
        letters=list(table["letters"]) if plot.letters else (),
        log=plot.log,
        remarks=_remarks(design, grid, table, plot),
        ax=plot.ax,
    )


def draw_interaction(
    result: Result, term: str, by: Names, at: Mapping[str, Any], plot: MeansPlot
) -> Figure:
    design = result.design
    plot = replace(plot, scale=with_one_number(result.model, plot.scale))
    across, *others = _variables(result, term, by, at)
    if across not in design.factors and across not in at:
        values = design.numbers(across)
        at = {**at, across: np.linspace(values.min(), values.max(), _CURVE_POINTS)}
    table = plot.table(result, across, others, at)
    grid = reference_grid(result.estimates.nesting, across, others, at)
    observed = _observed(result.model, grid, plot.scale) if across in grid.numbers else None
    return _draw_lines(result, grid, table, plot, observed, is_joined=True)


def _draw_lines(
    result: Result,
    grid: Grid,
    table: pd.DataFrame,
    plot: MeansPlot,
    observed: Observed | None,
    is_joined: bool,
) -> Figure:
    lines, levels = grid.families, grid.levels
    points = np.full((lines.levels, levels.levels, len(BAR)), np.nan)
    points[lines.codes, levels.codes] = _points(table, plot)
    letters = np.full(points.shape[:2], "", dtype=object)
    letters[lines.codes, levels.codes] = table["letters"]
    names = [", ".join(row[:-1]) for row in table.index[lines.representatives()] if grid.by]
    is_curve = is_joined and levels.name in grid.numbers
    values = _level_values(result.design, grid)
    return interaction(
        Across(levels.name, levels.labels, values, is_curve, is_joined),
        names or [""],
        points,
        observed,
        by=", ".join(factor.name for factor in grid.by),
        axis=mean_axis(result.model, plot.scale),
        prob=plot.prob,
        letters=letters,
        log=plot.log,
        remarks=_remarks(result.design, grid, table, plot),
        ax=plot.ax,
    )


def _points(table: pd.DataFrame, plot: MeansPlot) -> Floats:
    if plot.log and (table["estimate"] <= 0).any():
        raise AnovaError("A log axis needs means above zero. Leave log out.")
    return np.asarray(table[BAR].to_numpy(float))


def _remarks(design: Design, grid: Grid, table: pd.DataFrame, plot: MeansPlot) -> list[str]:
    remarks: list[str] = [pooling_note(design, table, list(grid.cells.codes))]
    if any(note.code == "population-means" for note in table.attrs["notes"]):
        remarks.append("Means are the population's.")
    if plot.letters and len(table) > MOST_NAMED:
        remarks.append("There are too many means for letters; means() gives them.")
    elif plot.letters:
        within = f"Within each {', '.join(f.name for f in grid.by)}, means" if grid.by else "Means"
        said = (note for note in table.attrs["notes"] if note.code == "letters")
        remarks += [within + note.partition(". Means")[2] for note in said if ". Means" in note]
    return remarks


def _level_values(design: Design, grid: Grid) -> Floats | None:
    """The numbers for which a term's levels stand. Those of a random factor are only labels."""
    name, fixed = grid.levels.name, design.fixed_terms
    if len(grid.term) != 1:
        return None
    if name in grid.numbers:
        return grid.numbers[name]
    values = pd.to_numeric(pd.Series(grid.levels.labels), errors="coerce").to_numpy(float)
    is_numeric = np.isfinite(values).all() and len(np.unique(values)) == len(values)
    return values if is_numeric and any(name in term.factor_names for term in fixed) else None


def _is_uneven(values: Floats) -> bool:
    gaps = np.diff(values)
    return len(gaps) > 1 and not np.allclose(gaps, gaps[0], rtol=0.01, atol=0)


def _draw_categories(design: Design, grid: Grid, table: pd.DataFrame, ax: Target) -> Figure:
    response, index, raw = design.observed, grid.index(), None
    if (groups := _rows_by_mean(design, grid)) is not None:
        counts = [
            groups.sums(1.0 * (response.values == k)) for k in range(len(response.categories))
        ]
        raw = (counts / np.maximum(groups.sums(), 1)).T[:-1]
    return stacked(
        [", ".join(row) if grid.by else row for row in index],
        response.categories,
        table["estimate"].to_numpy().reshape(len(index), -1),
        raw,
        groups=grid.families.codes,
        term=", ".join(index.names),
        response=response.name,
        ax=ax,
    )


def _rows_by_mean(design: Design, grid: Grid) -> Indicators | None:
    """The rows behind each mean, unless the means are at several values of a covariate."""
    if any(len(values) > 1 for values in grid.numbers.values()):
        return None
    rows = Cells(design.n, {name: factor.codes for name, factor in design.factors.items()})
    homes, members = grid.cells.matches(rows)
    # Rows that `at` leaves out go to one more group, which is not drawn.
    codes = np.full(design.n, grid.cells.count)
    codes[members] = homes
    return Indicators(codes, grid.cells.count + 1)


def _rescale(model: Model, scale: str) -> Callable[[Any], Any] | None:
    """From a raw mean to the scale of a picture, if there is a way."""
    if scale.casefold() != "link":
        return untransform(model) or np.asarray
    return None if model.design.observed.categories else model.family.link.forward


def _raw(model: Model, grid: Grid, scale: str) -> Raw | None:
    groups, rescale = _rows_by_mean(model.design, grid), _rescale(model, scale)
    return None if groups is None or rescale is None else raw_means(model, groups, rescale)


def _observed(model: Model, grid: Grid, scale: str) -> Observed | None:
    """The rows behind each fitted curve, unless lines differ in a second covariate."""
    design, across, rescale = model.design, grid.levels.name, _rescale(model, scale)
    if rescale is None or any(len(v) > 1 for name, v in grid.numbers.items() if name != across):
        return None
    rows = Cells(design.n, {name: factor.codes for name, factor in design.factors.items()})
    homes, members = grid.cells.take(grid.families.representatives()).matches(rows)
    x, lines = design.numbers(across), np.full(design.n, grid.families.levels)
    lines[members] = homes
    units, words = Indicators(np.arange(design.n), design.n), "observations"
    if design.is_binary:
        bands: Ints = np.searchsorted(np.quantile(x, np.arange(1, _BANDS) / _BANDS), x)
        units = cross([Indicators(lines, grid.families.levels + 1), Indicators(bands, _BANDS)])
        words = f"proportions in bands of {across}"
    y = raw_means(model, units, rescale).means
    x, lines = units.sums(x) / units.sums(), lines[units.representatives()]
    drawn = grid.numbers[across]
    margin = 1e-9 * np.ptp(drawn)
    own = (lines < grid.families.levels) & (x >= drawn.min() - margin) & (x <= drawn.max() + margin)
    return Observed(x[own], y[own], lines[own], words)


def _variables(result: Result, term: str, by: Names, at: Mapping[str, Any]) -> list[str]:
    """What runs across the plot, and then what tells its lines apart."""
    grid = reference_grid(result.estimates.nesting, term, by, at)
    if not grid.term:
        raise AnovaError("Name what runs across the plot, as in plot_interaction('a', by='b').")
    # The grid has the formula's order. A covariate goes across, or else what was named first.
    names = [factor.name for factor in grid.term]
    typed = [part.strip(" `") for part in str(term).split(":")]
    names.sort(key=lambda name: (name not in grid.numbers, name != typed[0]))
    return [*names, *(factor.name for factor in grid.by)]
