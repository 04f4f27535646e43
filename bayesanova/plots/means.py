"""Estimated means with their intervals, over the raw means of the groups."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesanova.arrays import Floats, Ints
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas
from bayesanova.plots.raw import Raw, thinned
from bayesanova.plots.rows import MOST_NAMED, Rows, bars, dots, segments

_DOTS_A_ROW = 60


def means(
    labels: Sequence[str],
    points: Floats,
    raw: Raw,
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
        f"estimate and {prob:.0%} interval": style.key(style.BLUE, hollow=True, line="-"),
        "raw mean": style.key(style.INK, "|"),
    }
    missing = np.isnan(points[:, 1])
    if len(labels) > MOST_NAMED:
        page = canvas(ax, (6.0, 3.8))
        _ranked(page.ax, points, raw.means)
        style.name_axes(page.ax, f"{len(labels):,} levels of {term}, by estimate", axis)
        style.legend(page.ax, keys | {"raw mean": style.key(style.GREY, ".")})
        return page.finish(f"{missing.sum():,} cannot be estimated." * bool(missing.any()))

    rows = Rows.of(labels, groups, np.interp(len(labels), [4, 24], [0.44, 0.26]))
    page = canvas(ax, rows.size())
    rows.mark(page.ax)
    shown = _units_shown(raw, len(labels))
    if shown.size:
        jitter = np.random.default_rng(0).uniform(0.06, 0.13, shown.size)
        y = rows.y[raw.groups[shown]] + jitter
        dots(page.ax, raw.values[shown], y, style.GREY, ms=4, mew=0, alpha=0.8, gid="units")
        keys[raw.units] = style.key(style.GREY, ".")
    dots(page.ax, raw.means, rows.y + 0.095, style.INK, "|", ms=8, mew=1.3, gid="raw")
    bars(page.ax, rows.y - 0.02, points)
    across = page.ax.get_yaxis_transform()
    for height in rows.y[missing]:
        look = style.text(style.SMALL, color=style.MUTED, va="center", transform=across)
        page.ax.text(0.02, height, "cannot be estimated", **look)
    style.name_axes(page.ax, axis, term)
    style.legend(page.ax, keys)
    is_sample = shown.size < np.isfinite(raw.values).sum()
    return page.finish(f"A row shows at most {_DOTS_A_ROW} of its {raw.units}." * is_sample)


def _units_shown(raw: Raw, count: int) -> Ints:
    finite = np.isfinite(raw.values)
    members = [np.flatnonzero((raw.groups == group) & finite) for group in range(count)]
    return np.concatenate([units[thinned(len(units), _DOTS_A_ROW)] for units in members])


def _ranked(ax: Axes, points: Floats, raw: Floats) -> None:
    order = np.argsort(points[:, 1])
    ranks = thinned(len(order), 3000)
    low, estimate, high = points[order[ranks]].T
    x, width = ranks + 1, float(np.clip(150 / len(ranks), 0.3, 1.0))
    segments(ax, (x, x), (low, high), color=style.BLUE, lw=width, alpha=0.35, gid="thin")
    dots(ax, x, raw[order[ranks]], style.GREY, ms=3, mew=0, gid="raw")
    dots(ax, x, estimate, style.BLUE, ms=2.5, mew=0, gid="point")
