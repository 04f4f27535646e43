"""The observed response beside responses simulated from the fit."""

from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesanova.arrays import Floats
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas
from bayesanova.plots.rows import dots, segments


def simulated(observed: Floats, replicates: Floats, *, axis: str, ax: Target = None) -> Figure:
    """A histogram of `observed`, with each bin's count over the rows of `replicates`."""
    is_whole = bool((observed == np.round(observed)).all() and np.abs(observed).max() < 1e12)
    is_count = is_whole and min(observed.min(), replicates.min()) == 0
    is_skewed = is_count and observed.max() > max(16, 8 * np.median(observed))
    edges = _doubling(observed) if is_skewed else _edges(observed, replicates, is_whole)
    places = np.arange(len(edges)) - 0.5 if is_skewed else edges
    centres, width = (places[:-1] + places[1:]) / 2, places[1] - places[0]

    def counts(values: Floats) -> Floats:
        bins = np.searchsorted(edges[1:-1], values, side="right")
        return np.bincount(bins, minlength=len(centres)).astype(float)

    low, middle, high = np.quantile(
        [counts(row) for row in replicates], [0.025, 0.5, 0.975], axis=0
    )
    page = canvas(ax, (5.4, 3.4))
    boxes = page.ax.bar(centres, counts(observed), 0.92 * width, color="#CCCCCC", linewidth=0)
    segments(page.ax, (centres, centres), (low, high), color=style.BLUE, lw=1.2, gid="thin")
    dots(page.ax, centres, middle, style.BLUE, ms=4, clip_on=False, gid="point")
    page.ax.set_ylim(bottom=0)
    if is_skewed:
        spans = [f"{a + 0.5:.0f}" + f"–{b - 0.5:.0f}" * bool(b - a > 1) for a, b in pairwise(edges)]
        page.ax.set_xticks(centres, spans, rotation=45 * (len(spans) > 9))
    else:
        page.ax.xaxis.set_major_locator(MaxNLocator(7, integer=is_whole, steps=[1, 2, 5, 10]))
    page.ax.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    style.name_axes(page.ax, axis, "rows")
    style.legend(page.ax, {"observed": boxes[0], "simulated": style.key(style.BLUE, line="-")})
    spills = min(observed.min(), replicates.min()) < edges[0] or (
        max(observed.max(), replicates.max()) > edges[-1]
    )
    return page.finish(
        f"The median and 95% interval of each count over {len(replicates)} simulated data sets.",
        "The end bins take in all values beyond them." * bool(spills),
    )


def _doubling(counts: Floats) -> Floats:
    """Bins of 0, 1, 2–3, 4–7 and so on, which keep the zeros apart from a long tail."""
    return np.array([-0.5, *(2**k - 0.5 for k in range(int(counts.max()).bit_length() + 1))])


def _edges(observed: Floats, replicates: Floats, is_whole: bool) -> Floats:
    """Equal bins over nearly all the values. For whole numbers each bin holds equally many."""
    sample = replicates.ravel()[:: max(1, replicates.size // 100_000)]
    ends = np.array([np.quantile(values, [0.005, 0.995]) for values in (observed, sample)])
    # A wild simulation must not squeeze the data into one bin.
    reach = np.ptp(observed) or 1.0
    low = max(ends.min(), observed.min() - reach)
    high = min(ends.max(), observed.max() + reach)
    count = int(np.clip(1.3 * np.sqrt(len(observed)), 6, 30))
    if not is_whole:
        return np.linspace(low, high if high > low else low + reach, count + 1)
    low, high = np.round(low), np.round(high)
    width = 1.0 if high - low < 16 else np.ceil((high - low + 1) / count)
    return np.asarray(low - 0.5 + width * np.arange((high - low) // width + 2))
