"""Named rows down the page, with intervals across: the layout that most of the pictures share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from bayesanova.arrays import Floats, Ints
from bayesanova.plots import style

# The five points of a bar: the ends of its 95% and 50% intervals about the median.
POINTS = (0.025, 0.25, 0.5, 0.75, 0.975)
BARS_EXPLAINED = "Points are medians; thick bars are 50% intervals and thin bars 95%."
# With more rows than this, a picture stops naming them.
MOST_NAMED = 60
_LINE_INCHES, _GAP_INCHES = 0.16, 0.12


@dataclass(frozen=True)
class Rows:
    """Positions in inches from the top: `y` of each row, and `rules` between groups of rows."""

    labels: list[str]
    y: Floats
    rules: Floats
    height: float

    @classmethod
    def of(
        cls, names: Sequence[str], groups: ArrayLike | None = None, pitch: ArrayLike = 0.26
    ) -> Self:
        """Give each row `pitch` inches, or more if its name takes several lines."""
        labels = [style.label(str(name)) for name in names]
        lines = np.array([label.count("\n") + 1 for label in labels])
        heights = np.maximum(pitch, lines * _LINE_INCHES + 0.05)
        group = np.zeros(len(labels)) if groups is None else np.asarray(groups)
        gaps = np.append(False, group[1:] != group[:-1]) * _GAP_INCHES
        bottoms = np.cumsum(heights + gaps)
        rules = (bottoms - heights - gaps / 2)[gaps > 0]
        return cls(labels, bottoms - heights / 2, rules, float(bottoms[-1]))

    def size(self, across: float = 4.2, extra: float = 0.9) -> tuple[float, float]:
        """Inches for a figure with `across` beside the names and `extra` above and below."""
        return style.inches(self.labels) + across + 0.4, self.height + extra

    def mark(self, ax: Axes, *, named: bool = True, pad: float = 6) -> None:
        """Set the vertical axis, with the names `pad` points to its left."""
        ax.set_ylim(self.height + 0.06, -0.06)
        if named:
            ax.set_yticks(self.y, self.labels, **style.text())
        else:
            ax.set_yticks([])
        ax.tick_params(axis="y", length=0, pad=pad)
        ax.grid(axis="x", color=style.FAINT, linewidth=0.6)
        across = ax.get_yaxis_transform()
        segments(ax, (0, 1), (self.rules, self.rules), color=style.GREY, lw=0.6, transform=across)


def segments(
    ax: Axes, x: tuple[ArrayLike, ArrayLike], y: tuple[ArrayLike, ArrayLike], **look: Any
) -> Line2D:
    """Straight lines from (x[0], y[0]) to (x[1], y[1]), as one artist."""
    x0, x1, y0, y1, gap = np.broadcast_arrays(*x, *y, np.nan)
    xs, ys = np.stack([x0, x1, gap], axis=-1).ravel(), np.stack([y0, y1, gap], axis=-1).ravel()
    return ax.plot(xs, ys, solid_capstyle="butt", **look)[0]


def dots(
    ax: Axes, x: ArrayLike, y: ArrayLike, colour: str, marker: str = "o", **look: Any
) -> Line2D:
    """Markers that no line joins."""
    return ax.plot(x, y, linestyle="", color=colour, marker=marker, **{"ms": 5, **look})[0]


def bars(
    ax: Axes, y: Floats, points: Floats, colour: str = style.BLUE, marker: str = "o", gid: str = ""
) -> None:
    """A bar for each row of `points`: five `POINTS`, or three for a 95% interval alone."""
    segments(ax, (points[:, 0], points[:, -1]), (y, y), color=colour, lw=1.2, gid=f"{gid}thin")
    if points.shape[1] == len(POINTS):
        segments(ax, (points[:, 1], points[:, 3]), (y, y), color=colour, lw=4, gid=f"{gid}thick")
    middle = points[:, points.shape[1] // 2]
    size = (6 if len(y) <= 16 else 5) * (1 if marker == "o" else 0.85)
    dots(ax, middle, y, colour, marker, ms=size, mfc="white", mew=1.3, zorder=4, gid=f"{gid}point")


def ridge(ax: Axes, x: Floats, density: Floats, base: float, rise: float, colour: str) -> None:
    """A density standing on the line `base`, scaled so that its peak is `rise` above it."""
    top = base - rise * density / (density.max() or 1.0)
    ax.fill_between(x, base, top, color=colour, alpha=0.35, linewidth=0)
    ax.plot(x, top, color=colour, lw=0.9)


def density(values: Floats, low: float, high: float = np.inf) -> tuple[Floats, Floats]:
    """A kernel estimate, up to a factor, of the density of values that lie between two bounds."""
    first, lower, upper, last = np.quantile(values, [0.001, 0.25, 0.75, 0.99])
    width = 0.8 * (upper - lower) * len(values) ** -0.2 or 0.01 * (last - first or 1.0)
    ends = max(low, first - 3 * width), min(high, last + 3 * width)
    counts, edges = np.histogram(values, 256, ends)
    x = (edges[:-1] + edges[1:]) / 2
    # Mirror images in the bounds keep the mass that smoothing would carry past them.
    sources = np.stack([x, 2 * low - x, 2 * high - x])
    return x, np.exp(-0.5 * ((x[:, None, None] - sources) / width) ** 2).sum(axis=1) @ counts


def subsample(count: int, most: int) -> Ints:
    """At most `most` of the numbers below `count`, picked at random but the same every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
