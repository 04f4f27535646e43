"""Gelman's ANOVA display: the standard deviation of each source of variation, with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayesanova.arrays import Floats, Ints
from bayesanova.errors import AnovaError, listed
from bayesanova.output.plots import style
from bayesanova.output.plots.canvas import (
    BARS_EXPLAINED,
    POINTS,
    RowAxis,
    Target,
    axes_in,
    bars,
    canvas,
    density,
    dots,
    ridge,
    segments,
)

# With fewer df than this, the upper tail of a σ is mostly its prior's, and may be cut.
_FEW_DF = 5
_SHIFT = 0.11
# Past this many rows the eye needs a line to follow each one across.
_FEW_ROWS = 10
_MARKS = {"reml": ("REML", "v", -1), "moments": ("moments", "^", 1)}


@dataclass(frozen=True)
class Series:
    """One estimate for every source: rows of five `POINTS`, NaN where a source has none."""

    name: str
    points: Floats
    colour: str = style.BLUE
    marker: str = "o"


@dataclass(frozen=True)
class Sources:
    """The table's rows. `units` puts each in the response's units: a covariate's SD, else NaN."""

    names: Sequence[str]
    df: Ints
    strata: Sequence[int]
    units: Floats

    @property
    def factors(self) -> Floats:
        return np.nan_to_num(self.units, nan=1.0)


def display(
    sources: Sources,
    axis: str,
    *,
    finite: Floats | None = None,
    finite_name: str = "s",
    sigma: Floats | None = None,
    marks: pd.DataFrame | None = None,
    ax: Target = None,
) -> Figure:
    """Draw a panel for `finite` and one for `sigma`, or both on one axes if given only one.

    Each array has a row of `POINTS` for each source, per unit of any covariate. `marks` has the
    columns reml and moments, which go on the last panel.
    """
    scale = sources.factors[:, None]
    panels: dict[str, list[Series]] = {}
    if finite is not None:
        panels[f"Finite population, {finite_name}"] = [Series(finite_name, finite * scale)]
    if sigma is not None:
        panels["Superpopulation, σ"] = [Series("σ", sigma * scale, style.GREEN, "D")]
    every = [series for panel in panels.values() for series in panel]
    marks = pd.DataFrame() if marks is None else (marks * scale).dropna(axis=1, how="all")
    limit = _limit(every, sources.df, marks)

    if len(axes_in(ax)) == 1 and len(panels) > 1:
        panels = {"": every}
    stacked = np.max([_present(panel).sum(axis=0) for panel in panels.values()], axis=0)
    pitch = np.interp(len(sources.names), [2, 6, 20], [0.42, 0.3, 0.21]) + 0.07 * (not marks.empty)
    rows = RowAxis.of(sources.names, sources.strata, pitch + _SHIFT * np.maximum(stacked - 1, 0))
    page = canvas(ax, rows.size(1.2 + 2.8 * len(panels), 0.95), len(panels))

    cut = False
    for axes, (title, panel) in zip(page.panels, panels.items(), strict=True):
        _frame(axes, rows, sources if axes is page.ax else None, limit)
        heights = _heights(rows, panel)
        for series, y in zip(panel, heights, strict=True):
            cut |= _draw(axes, series, y, limit)
        keys: dict[str, Artist] = {}
        if len(panel) > 1:
            keys = {s.name: style.key(s.colour, s.marker, hollow=True, line="-") for s in panel}
        if axes is page.panels[-1]:
            keys |= _mark(axes, marks, heights[-1 if sigma is not None else 0], limit)
        style.name_axes(axes, x=axis)
        has_legend = len(panel) > 1 or not marks.empty
        axes.set_title(title, loc="left", pad=20 if has_legend else 6, **style.text(weight="bold"))
        if keys:
            style.legend(axes, keys)
    return page.finish(
        "s is the finite-population SD and σ the superpopulation SD." * ("" in panels),
        BARS_EXPLAINED,
        "An arrow gives the end of an interval that runs past the axis." * cut,
        "A negative moment estimate is marked at zero." * bool((marks < 0).any(axis=None)),
        slopes_explained(sources.names, sources.units, "†"),
    )


def slopes_explained(names: Sequence[str], units: Floats, prefix: str = "") -> str:
    """A sentence on the rows that were multiplied by a covariate's SD; empty if there are none."""
    by_unit: dict[str, list[str]] = {}
    for name, unit in zip(names, units, strict=True):
        if np.isfinite(unit):
            by_unit.setdefault(f"{unit:.3g}", []).append(name)
    if not by_unit:
        return ""
    each = "; ".join(f"{listed(names)} by {unit}" for unit, names in by_unit.items())
    return f"{prefix}Slopes are multiplied by their covariate's SD" + (
        f": {each}." if len(by_unit) <= 4 else "."
    )


def axis_end(needed: Floats, wanted: Floats) -> float:
    """The end of an axis that holds all of `needed`, and those of `wanted` that cost little."""
    reach = float(np.nanmax(needed))
    return 1.04 * float(np.max(wanted[wanted <= 1.4 * reach], initial=reach)) or 1.0


def _limit(every: Sequence[Series], df: Ints, marks: pd.DataFrame) -> float:
    """One end for every panel: all medians fit, and all intervals but those of a few-df σ."""
    highs = np.array([series.points[:, -1] for series in every])
    may_cut = np.array([(df < _FEW_DF) & (series.name == "σ") for series in every])
    medians = np.array([series.points[:, 2] for series in every])
    whole = highs[~may_cut & np.isfinite(highs)]
    needed = [whole if whole.size else highs, np.fmin(1.25 * medians, highs), marks.to_numpy(float)]
    ends = np.array([series.points[:, -2:] for series in every])
    return axis_end(np.concatenate([part.ravel() for part in needed]), ends)


def _present(panel: Sequence[Series]) -> Floats:
    return np.array([np.isfinite(series.points[:, 2]) for series in panel], dtype=float)


def _heights(rows: RowAxis, panel: Sequence[Series]) -> Floats:
    """Where each series goes: those that a row has are stacked about its middle."""
    present = _present(panel)
    return np.asarray(rows.y + _SHIFT * (present.cumsum(axis=0) - (present.sum(axis=0) + 1) / 2))


def _frame(ax: Axes, rows: RowAxis, sources: Sources | None, limit: float) -> None:
    """Set the axes and, given `sources`, the columns of names and df to their left."""
    ax.set_xlim(0, limit)
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    if len(rows.y) > _FEW_ROWS:
        segments(ax, (0, limit), (rows.y, rows.y), color=style.FAINT, lw=0.6, zorder=1)
    if sources is None:
        rows.mark(ax, named=False)
        return
    df = [f"{count:,}" for count in sources.df]
    pad = 72 * style.inches([*df, "df"]) + 20
    rows.mark(ax, pad=pad)
    for y, count, unit in zip(rows.y, df, sources.units, strict=True):
        _beside(ax, count, (0, y), -8, ha="right")
        if np.isfinite(unit):
            _beside(ax, "†", (0, y), 3 - pad)
    for heading, offset in (("Source", -pad), ("df", -8)):
        _beside(ax, heading, (0, -0.06), offset, ha="right", va="bottom", color=style.MUTED)


def _beside(ax: Axes, words: str, at: tuple[float, float], offset: float, **look: Any) -> None:
    """Write `offset` points to the side of an edge of the axes, at the height of a row."""
    ax.annotate(
        words,
        at,
        (offset, 0),
        xycoords=ax.get_yaxis_transform(),
        textcoords="offset points",
        annotation_clip=False,
        **{**style.text(), "va": "center_baseline", **look},
    )


def _draw(ax: Axes, series: Series, y: Floats, limit: float) -> bool:
    """Draw the bars, and say whether any was cut short."""
    bars(ax, y, series.points, series.colour, series.marker, f"{series.name} ")
    ax.lines[-1].set_clip_on(False)
    ax.lines[-1].set_in_layout(False)
    highs = series.points[:, -1]
    cut = np.flatnonzero(highs > limit)
    for k in cut:
        end = np.format_float_positional(highs[k], 2, fractional=False, trim="-")
        _beside(ax, end, (1, y[k]), 5, fontsize=style.SMALL, color=style.MUTED)
    if cut.size:
        dots(ax, np.full(cut.size, limit), y[cut], series.colour, ">", clip_on=False)
    return bool(cut.size)


def _mark(ax: Axes, marks: pd.DataFrame, y: Floats, limit: float) -> dict[str, Artist]:
    """Point at each bar from above and below with the other methods' estimates."""
    keys: dict[str, Artist] = {}
    for column in marks:
        name, marker, side = _MARKS[column]
        x = np.clip(marks[column].to_numpy(float), 0, limit)
        dots(ax, x, y + 0.1 * side, style.INK, marker, ms=4, clip_on=False, gid=column)
        keys[name] = style.key(style.INK, marker)
    return keys


_FEWEST_FOR_DENSITY = 30


def shares(table: pd.DataFrame, prob: float, ax: Target = None) -> Figure:
    """A bar for each row of `table`, which has the columns estimate, low and high."""
    rows = RowAxis.of(list(table.index), pitch=np.interp(len(table), [4, 20], [0.34, 0.24]))
    page = canvas(ax, rows.size(extra=0.65))
    _share_axes(page.ax, rows, table["high"].max())
    page.ax.barh(rows.y, table["estimate"], 0.16, color=style.BLUE, alpha=0.22, linewidth=0)
    bars(page.ax, rows.y, table[["low", "estimate", "high"]].to_numpy(float))
    page.ax.lines[-1].set_clip_on(False)
    return page.finish(f"Points are medians and lines are {prob:.0%} intervals.")


def plot_shares(table: pd.DataFrame, *, ax: Target = None) -> Figure:
    """How each source's share of the variance is spread over the responses of `anova_many`.

    Responses that could not be fitted are left out, and counted in the caption.

    >>> import pandas as pd
    >>> import bayesanova as ba
    >>> table = pd.DataFrame({"response": ["u", "u", "v", "v"], "source": ["batch", "Residual"] * 2,
    ...                       "share": [0.2, 0.8, 0.6, 0.4]})
    >>> [label.get_text() for label in ba.plot_shares(table).axes[0].get_yticklabels()]
    ['batch', 'Residual']
    """
    needed = ("response", "source", "share")
    if not isinstance(table, pd.DataFrame) or not set(needed) <= set(table.columns):
        raise AnovaError(
            f"plot_shares takes the table from anova_many, with the columns {listed(needed)}. "
            "For one response, call the fit's own plot_shares()."
        )
    fitted = table.dropna(subset="share")
    if fitted.empty:
        raise AnovaError("No response has shares to plot. The column 'status' says why.")
    grouped = fitted.groupby("source", sort=False, observed=True)["share"]
    spreads = {str(source): values.to_numpy(float) for source, values in grouped}
    rows = RowAxis.of(list(spreads), pitch=np.interp(len(spreads), [5, 20], [0.6, 0.36]))
    page = canvas(ax, rows.size(extra=0.65))
    _share_axes(page.ax, rows, fitted["share"].max())
    rise = float(np.diff(rows.y, prepend=-rows.y[0]).min()) - 0.18
    base = rows.y + rise / 2 - 0.05
    for y, values in zip(base, spreads.values(), strict=True):
        if len(values) >= _FEWEST_FOR_DENSITY:
            ridge(page.ax, *density(values, 0, 1), y, rise, style.BLUE)
        else:
            dots(page.ax, values, np.full(len(values), y - 0.04), style.GREY, "|", ms=8)
    bars(page.ax, base + 0.08, np.array([np.quantile(v, POINTS) for v in spreads.values()]))
    count = fitted["response"].nunique()
    left_out = table["response"].nunique() - count
    return page.finish(
        f"The spread over {count:,} response{'s' * (count > 1)}: points are medians; thick bars "
        "hold the middle 50% and thin bars 95%.",
        f"{left_out:,} more could not be fitted." * bool(left_out),
    )


def _share_axes(ax: Axes, rows: RowAxis, largest: float) -> None:
    rows.mark(ax)
    ax.set_xlim(0, 1 if largest > 0.8 else 1.06 * largest)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    style.name_axes(ax, "share of the variance")
