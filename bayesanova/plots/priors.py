"""The prior of each SD beside its posterior."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bayesanova.arrays import Floats
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas
from bayesanova.plots.display import axis_end, slopes_explained
from bayesanova.plots.rows import Rows, density, ridge


def priors(
    names: Sequence[str],
    draws: Floats,
    densities: Sequence[Callable[[Floats], Floats]],
    units: Floats,
    *,
    axis: str,
    ax: Target = None,
) -> Figure:
    """A row for each column of `draws`, with its prior density. `units` is as in `Sources`."""
    factors = np.nan_to_num(units, nan=1.0)
    draws = draws * factors
    quartile, tail = np.quantile(draws, [0.75, 0.99], axis=0)
    limit = axis_end(np.minimum(2 * quartile, 1.2 * tail), tail)
    pitch = float(np.interp(len(names), [4, 20], [0.6, 0.34]))
    rows = Rows.of(names, pitch=pitch)
    page = canvas(ax, rows.size())
    rows.mark(page.ax)
    page.ax.set_xlim(0, limit)
    grid, rise = np.linspace(limit / 1000, limit, 200), 0.8 * pitch
    for base, values, prior, factor in zip(
        rows.y + rise / 2, draws.T, densities, factors, strict=True
    ):
        ridge(page.ax, grid, prior(grid / factor), base, rise, style.GREY)
        ridge(page.ax, *density(values, 0), base, rise, style.BLUE)
    style.name_axes(page.ax, axis)
    colours = {"prior": style.GREY, "posterior": style.BLUE}
    style.legend(page.ax, {name: Patch(color=c, alpha=0.5, lw=0) for name, c in colours.items()})
    return page.finish(
        "Each curve is scaled to its own peak. Where the two fall away together, the prior is "
        "what limits σ.",
        slopes_explained(names, units),
    )
