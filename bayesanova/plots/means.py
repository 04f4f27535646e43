"""Estimated means with their intervals, over the raw means of the groups."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesanova.arrays import Floats, Ints
from bayesanova.estimates.raw import Raw
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas
from bayesanova.plots.rows import MOST_NAMED, Rows, bars, dots, segments, subsample

# More units than this in a row would be a smear, and would stretch the axis until the means merge.
_DOTS_A_ROW = 100


def means(
    labels: Sequence[str],
    points: Floats,
    raw: Raw | None,
    *,
    groups: Ints,
    term: str,
    axis: str,
    prob: float,
    ax: Target = None,
) -> Figure:
    """A row for each mean in `points` (low, estimate, high), with rules between `groups`.

    Too many means to name are set out in order of size.
    """
    keys: dict[str, Artist] = {
        f"estimate, {prob:.0%} interval": style.key(style.BLUE, hollow=True, line="-")
    }
    missing = np.isnan(points[:, 1])
    if len(labels) > MOST_NAMED:
        page = canvas(ax, (6.0, 3.8))
        keys |= _ranked(page.ax, points, raw)
        style.name_axes(page.ax, f"{len(labels):,} levels of {term}, by estimate", axis)
        style.legend(page.ax, keys)
        return page.finish(f"{missing.sum():,} cannot be estimated." * bool(missing.any()))

    rows = Rows.of(labels, groups, np.interp(len(labels), [4, 24], [0.44, 0.26]))
    page = canvas(ax, rows.size(4.9))
    rows.mark(page.ax)
    if raw is not None:
        units = _units(page.ax, raw, rows)
        y = rows.y + (0.095 if units else -0.02)
        dots(page.ax, raw.means[: len(y)], y, style.INK, "|", ms=8, mew=1.3, zorder=5, gid="raw")
        keys |= {"raw mean": style.key(style.INK, "|"), **units}
    bars(page.ax, rows.y - 0.02, points)
    across = page.ax.get_yaxis_transform()
    for height in rows.y[missing]:
        look = style.text(style.SMALL, color=style.MUTED, va="center", transform=across)
        page.ax.text(0.02, height - 0.02, "cannot be estimated", **look)
    style.name_axes(page.ax, axis, term)
    style.legend(page.ax, keys)
    return page.finish()


def _units(ax: Axes, raw: Raw, rows: Rows) -> dict[str, Artist]:
    """Scatter each group's units under its row."""
    shown = np.flatnonzero(np.isfinite(raw.values) & (raw.groups < len(rows.y)))
    if not 1 < np.bincount(raw.groups[shown]).max(initial=0) <= _DOTS_A_ROW:
        return {}
    y = rows.y[raw.groups[shown]] + np.random.default_rng(0).uniform(0.06, 0.13, len(shown))
    dots(ax, raw.values[shown], y, style.GREY, ms=4, mew=0, alpha=0.8, gid="units")
    return {raw.units: style.key(style.GREY, ".")}


def _ranked(ax: Axes, points: Floats, raw: Raw | None) -> dict[str, Artist]:
    order = np.argsort(points[:, 1])
    ranks = subsample(len(order), 2000)
    low, estimate, high = points[order[ranks]].T
    x, width = ranks + 1, float(np.clip(250 / len(ranks), 0.3, 1.0))
    segments(ax, (x, x), (low, high), color=style.BLUE, lw=width, alpha=0.3, gid="thin")
    dots(ax, x, estimate, style.BLUE, ms=2.5, mew=0, zorder=3, gid="point")
    if raw is None:
        return {}
    dots(ax, x, raw.means[order[ranks]], style.INK, ms=2, mew=0, alpha=0.6, gid="raw")
    return {"raw mean": style.key(style.INK, ".")}
