"""An interaction plot: the means across one factor, with a line for each level of another."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesanova.arrays import Floats
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas
from bayesanova.plots.rows import segments

_MOST_TICKS = 30


def interaction(
    across: Sequence[str] | Floats,
    lines: Sequence[str],
    points: Floats,
    *,
    names: tuple[str, str],
    axis: str,
    prob: float,
    ax: Target = None,
) -> Figure:
    """`points` is lines × across × (low, estimate, high), and `names` are across's and lines'.

    `across` holds a factor's labels, or the values of a covariate.
    """
    is_curve = isinstance(across, np.ndarray)
    is_named = len(lines) <= 2 * len(style.COLOURS)
    width = 4.6 if is_curve else float(np.clip(1.5 + 0.07 * len(across) * len(lines), 4.6, 8))
    beside = min(2.0, style.inches([*lines, names[1]], style.SMALL)) + 0.5
    page = canvas(ax, (width + beside * is_named, 3.7))
    style.name_axes(page.ax, names[0], axis)
    x = np.asarray(across, dtype=float) if is_curve else np.arange(len(across), dtype=float)
    if not isinstance(across, np.ndarray):
        extra = _name_levels(page.ax, across, width - 0.7 if page.is_ours else None)
        page.grow(extra)
    page.ax.grid(axis="y", color=style.FAINT, linewidth=0.6)
    if not is_named:
        y, opacity = points[..., 1], float(np.clip(30 / len(lines), 0.05, 0.6))
        segments(page.ax, (x[:-1], x[1:]), (y[:, :-1], y[:, 1:]), color=style.BLUE, alpha=opacity)
        return page.finish(f"Each line is one of the {len(lines):,} levels of {names[1]}.")

    keys: dict[str, Artist] = {}
    for k, (name, line) in enumerate(zip(lines, points, strict=True)):
        low, estimate, high = line.T
        colour, marker, dash = style.series(k)
        at = x
        if is_curve:
            page.ax.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
        else:
            at = x + min(0.08, 0.4 / len(lines)) * (k - (len(lines) - 1) / 2)
            segments(page.ax, (at, at), (low, high), color=colour, lw=1, alpha=0.7)
        (keys[name],) = page.ax.plot(at, estimate, color=colour, linestyle=dash, gid="point")
        keys[name].set(marker=marker, markevery=[0, -1] if is_curve else None, ms=5, lw=1.4)
    if names[1]:
        style.legend(page.ax, keys, names[1])
    return page.finish(
        f"{'Bands' if is_curve else 'Bars'} are {prob:.0%} intervals.",
        "A gap is a mean that cannot be estimated." * bool(np.isnan(points[..., 1]).any()),
    )


def _name_levels(ax: Axes, labels: Sequence[str], width: float | None) -> float:
    """Name the levels, slanting them if they are crowded. Returns the inches that this costs."""
    ticks = range(0, len(labels), math.ceil(len(labels) / _MOST_TICKS))
    room = (width or style.room(ax)) / len(ticks)
    named = [labels[k] for k in ticks]
    ax.set_xlim(-0.5, len(labels) - 0.5)
    words = [word for name in named for word in name.split()]
    fits = all(len(style.wrapped(name, room)) <= style.LABEL_LINES for name in named)
    if fits and style.inches(words) <= room:
        ax.set_xticks(ticks, [style.label(name, room) for name in named], **style.text())
        return 0.0
    named = [style.label(name, 2.6, lines=1 if room < 0.6 else 2) for name in named]
    ax.set_xticks(ticks, named, **style.text(rotation=45, ha="right", rotation_mode="anchor"))
    return 0.7 * style.inches(named)
