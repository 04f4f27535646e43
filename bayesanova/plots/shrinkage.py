"""How far pooling moves each level's effect from what its own rows say."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bayesanova.arrays import Floats, Ints
from bayesanova.plots import style
from bayesanova.plots.canvas import Canvas, Target, canvas
from bayesanova.plots.rows import MOST_NAMED, Rows, bars, dots, segments, subsample


def shrinkage(
    labels: Sequence[str],
    raw: Floats,
    pooled: Floats,
    counts: Ints,
    *,
    term: str,
    axis: str,
    prob: float,
    remark: str = "",
    ax: Target = None,
) -> Figure:
    """Join each `raw` effect to its `pooled` one (low, estimate, high); `counts` are its rows.

    With too many levels to name, the pooled effects are plotted against the raw ones.
    """
    if len(labels) > MOST_NAMED:
        page = canvas(ax, (5.0, 4.4))
        return page.finish(*_scatter(page, raw, pooled[:, 1], counts, term, axis), remark)
    order = np.argsort(-pooled[:, 1], kind="stable")
    raw, pooled = raw[order], pooled[order]
    rows = Rows.of([labels[k] for k in order], pitch=np.interp(len(raw), [6, 30], [0.34, 0.22]))
    page = canvas(ax, rows.size())
    rows.mark(page.ax)
    page.ax.axvline(0, color=style.GREY, lw=0.8)
    below = rows.y + 0.08
    segments(page.ax, (raw, pooled[:, 1]), (below, rows.y - 0.02), color=style.RED, lw=0.9)
    dots(page.ax, raw, below, style.RED, "s", ms=3.5, gid="raw")
    bars(page.ax, rows.y - 0.02, pooled)
    style.name_axes(page.ax, axis, term)
    pooled_key = style.key(style.BLUE, hollow=True, line="-")
    style.legend(
        page.ax, {"raw": style.key(style.RED, "s"), f"pooled, with {prob:.0%} interval": pooled_key}
    )
    return page.finish(remark)


def _scatter(
    page: Canvas, raw: Floats, pooled: Floats, counts: Ints, term: str, axis: str
) -> tuple[str, ...]:
    """Draw the points, and return the sentences that explain them."""
    shown = subsample(len(raw), 5000)
    # Levels with few rows are pooled the most, so the sizes are told apart.
    edges = np.unique(np.quantile(counts, [1 / 3, 2 / 3, 1], method="lower"))
    bands = np.searchsorted(edges, counts)
    page.ax.axline((0, 0), slope=1, color=style.GREY, lw=0.8)
    page.ax.axhline(0, color=style.GREY, lw=0.8)
    keys = {}
    for band, most in enumerate(edges):
        colour, marker, _ = style.series(band)
        members, fewest = shown[bands[shown] == band], counts[bands == band].min()
        look = {"ms": 3.5, "mew": 0, "alpha": 0.6, "rasterized": len(shown) > 1000}
        dots(page.ax, raw[members], pooled[members], colour, marker, gid="point", **look)
        span = f"{most:,.0f}" if fewest == most else f"{fewest:,.0f} to {most:,.0f}"
        keys[f"{span} row{'s' * int(most > 1)}"] = style.key(colour, marker)
    style.name_axes(page.ax, f"raw {axis}", f"pooled {axis}")
    style.legend(page.ax, keys)
    return (
        f"Each point is one of the {len(raw):,} levels of {term}.",
        f"{len(shown):,} are shown." * (len(shown) < len(raw)),
        "Without pooling, all would lie on the diagonal.",
    )
