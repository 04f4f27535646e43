"""Residuals against fitted values, and normal Q-Q plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import betaincinv, ndtri

from bayesanova.arrays import Floats
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas
from bayesanova.plots.rows import dots, subsample

_MOST_POINTS = 4000
_EXTREMES = 20
_ROWS_A_BIN = 20


def against_fitted(
    fitted: Floats, residuals: Floats, *, x: str, y: str, ax: Target = None
) -> Figure:
    """A scatter, with the mean and spread of the residuals in bins of the fitted values."""
    page = canvas(ax, (5.0, 3.6))
    largest = np.argsort(np.abs(residuals))[-_EXTREMES:]
    shown = np.union1d(subsample(len(fitted), _MOST_POINTS), largest)
    crowd = np.interp(len(shown), [100, 2000], [0, 1])
    look: dict[str, Any] = {
        "ms": 5 - 2.5 * crowd,
        "mew": 0,
        "alpha": 0.7 - 0.4 * crowd,
        "rasterized": crowd > 0.5,
    }
    page.ax.axhline(0, color=style.GREY, lw=0.8)
    dots(page.ax, fitted[shown], residuals[shown], style.BLUE, gid="point", **look)
    centres, means, sds = _binned(fitted, residuals)
    if len(centres) > 1:
        trend = page.ax.plot(centres, means, color=style.RED, lw=1.4, gid="trend")[0]
        spread = np.column_stack([means - 2 * sds, means + 2 * sds])
        band = page.ax.plot(centres, spread, color=style.RED, lw=0.9, linestyle="--")[0]
        style.legend(page.ax, {"local mean": trend, "± 2 SD": band})
    style.name_axes(page.ax, x, y)
    return page.finish(
        f"The points are the {_EXTREMES} largest residuals and a sample of the rest; the lines "
        f"use all {len(fitted):,}." * (len(shown) < len(fitted))
    )


def _binned(fitted: Floats, residuals: Floats) -> tuple[Floats, Floats, Floats]:
    """Bins of about equal count. Tied fitted values stay together."""
    count = int(np.clip(len(fitted) // _ROWS_A_BIN, 1, 4 + np.log2(len(fitted))))
    bins = np.searchsorted(np.quantile(fitted, np.arange(1, count) / count), fitted)
    sizes = np.bincount(bins)
    kept = sizes >= _ROWS_A_BIN // 4
    centres, means, squares = (
        np.bincount(bins, values)[kept] / sizes[kept]
        for values in (fitted, residuals, residuals**2)
    )
    return centres, means, np.sqrt(np.maximum(squares - means**2, 0))


def quantiles(values: Floats, labels: Sequence[str] = (), *, y: str, ax: Target = None) -> Figure:
    """A normal Q-Q plot with a pointwise 95% band. The most extreme points get their `labels`."""
    n, order = len(values), np.argsort(values)
    # Even steps on the normal scale keep every point in the tails and thin the middle.
    expected = ndtri((np.arange(n) + 0.625) / (n + 0.25))
    steps = np.searchsorted(expected, np.linspace(expected[0], expected[-1], 500))
    ranks = np.arange(n) if n <= 500 else np.unique(np.minimum(steps, n - 1))
    x, observed = expected[ranks], values[order[ranks]]
    centre, sd = values.mean(), values.std(ddof=1)
    low, high = (centre + sd * ndtri(betaincinv(ranks + 1, n - ranks, p)) for p in (0.025, 0.975))

    page = canvas(ax, (4.2, 3.7))
    page.ax.fill_between(x, low, high, color=style.FAINT, linewidth=0, gid="band")
    page.ax.plot(x, centre + sd * x, color=style.GREY, lw=0.9)
    dots(page.ax, x, observed, style.BLUE, ms=5 if n < 100 else 3.5, mew=0, gid="point")
    for end, side, align in ((0, 1, "left"), (-1, -1, "right")) if labels else ():
        page.ax.annotate(
            style.label(labels[order[end]], 2.0, style.SMALL, lines=1),
            (x[end], observed[end]),
            (6 * side, -5 * side),
            textcoords="offset points",
            **style.text(style.SMALL, color=style.MUTED, ha=align, va="center"),
        )
    style.name_axes(page.ax, "normal quantile", y)
    return page.finish("If they are normal, about 95% of the points lie in the band.")
