"""Pictures of each SD: its prior beside its posterior, its likelihood profile and its trace."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection, plot_trace
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtri

from bayesanova.arrays import Floats
from bayesanova.errors import AnovaError
from bayesanova.output.plots import style
from bayesanova.output.plots.canvas import RowAxis, Target, canvas, density, ridge
from bayesanova.output.plots.display import axis_end, slopes_explained


class Curves(NamedTuple):
    """One unknown's draws and log prior. A coefficient's axis takes in the prior's `bulk`."""

    name: str
    draws: Floats
    log_prior: Callable[[Floats], Floats]
    axis: str
    bulk: Floats = np.empty(0)


# An axis reaches at most this many widths of a coefficient's posterior beyond it.
_REACH = 3.0
_AXIS_INCHES = 0.55


def priors(
    sds: Sequence[Curves], units: Floats, coefficients: Sequence[Curves], ax: Target = None
) -> Figure:
    """A panel for all the SDs, whose `units` are as in `Sources`, and one for each coefficient."""
    panels = [sds] * bool(sds) + [[own] for own in coefficients]
    pitch = float(np.interp(len(sds) + len(coefficients), [4, 20], [0.6, 0.34]))
    rows = [RowAxis.of([own.name for own in panel], pitch=pitch) for panel in panels]
    width, heights = max(own.size()[0] for own in rows), [own.height + 0.12 for own in rows]
    page = canvas(ax, (width, 0.3 + sum(heights) + _AXIS_INCHES * len(rows)), len(rows), 1)
    if page.is_overlaid:
        raise AnovaError(f"Each coefficient has its own scale, so ax= needs {len(rows)} Axes.")
    if page.is_ours and (grid := page.ax.get_gridspec()):
        grid.set_height_ratios(heights)
    for axes, panel, own in zip(page.panels, panels, rows, strict=True):
        own.mark(axes)
        style.name_axes(axes, panel[0].axis)
        factors = np.nan_to_num(units, nan=1.0) if panel is sds else np.ones(1)
        axes.set_xlim(_sd_range(sds, factors) if panel is sds else _range(panel[0]))
        for curves, y, factor in zip(panel, own.y, factors, strict=True):
            _ridges(axes, curves, factor, y, 0.8 * pitch)
    colours = {"prior": style.GREY, "posterior": style.BLUE}
    style.legend(page.ax, {name: Patch(color=c, alpha=0.5, lw=0) for name, c in colours.items()})
    return page.finish(
        "Each curve is scaled to its own peak. Where the two fall away together, the prior is "
        "what limits the estimate.",
        slopes_explained([own.name for own in sds], units),
    )


def _sd_range(sds: Sequence[Curves], factors: Floats) -> tuple[float, float]:
    quartile, tail = np.quantile([own.draws for own in sds], [0.75, 0.99], axis=1) * factors
    return 0.0, axis_end(np.minimum(2 * quartile, 1.2 * tail), tail)


def _range(curves: Curves) -> tuple[float, float]:
    low, high = np.quantile(curves.draws, [0.001, 0.999])
    ends = np.r_[1.5 * low - high / 2, 1.5 * high - low / 2, curves.bulk]
    ends = ends.clip(low - _REACH * (high - low), high + _REACH * (high - low))
    return float(ends.min()), float(ends.max())


def _ridges(ax: Axes, curves: Curves, factor: float, y: float, rise: float) -> None:
    low, high = ax.get_xlim()
    grid = np.linspace(low + (high - low) / 1000, high, 200)
    logs = curves.log_prior(grid / factor)
    ridge(ax, grid, np.exp(logs - logs.max()), y + rise / 2, rise, style.GREY)
    # A long tail would take up the resolution.
    draws = curves.draws * factor
    ridge(ax, *density(draws[draws < 2 * high - low], low), y + rise / 2, rise, style.BLUE)


def profiles(curves: Mapping[str, pd.DataFrame], *, criterion: str, ax: Target = None) -> Figure:
    """A panel for each table of sd and deviance, or all on one axes if given only one."""
    columns = 2 if len(curves) == 4 else min(len(curves), 3)
    size = (max(4.2, 0.4 + 2.4 * columns), 0.5 + 2.1 * math.ceil(len(curves) / columns))
    page = canvas(ax, size, len(curves), columns)
    cut = ndtri(0.975) ** 2
    keys: dict[str, Artist] = {}
    for k, (axes, (name, curve)) in enumerate(zip(page.panels, curves.items(), strict=True)):
        colour, _, dash = style.series(k if page.is_overlaid else 0)
        curve = curve.dropna().drop_duplicates("sd").sort_values("sd")
        sd, deviance = curve["sd"].to_numpy(float), curve["deviance"].to_numpy(float).clip(0)
        # The signed root of the deviance is nearly straight, so few points give a true curve.
        root = PchipInterpolator(sd, np.sign(sd - sd[deviance.argmin()]) * np.sqrt(deviance))
        x = np.linspace(sd[0], sd[-1], 200)
        x = x[root(x) ** 2 < 1.6 * cut]
        keys[name] = axes.plot(x, root(x) ** 2, color=colour, linestyle=dash, gid="profile")[0]
        axes.axhline(cut, color=style.GREY, lw=0.8, linestyle="--")
        axes.set_ylim(0, 1.5 * cut)
        axes.locator_params(nbins=5)
        y = f"rise in {criterion}" * (k % columns == 0)
        style.name_axes(axes, "SD", y, "" if page.is_overlaid else name)
    if page.is_overlaid:
        style.legend(page.ax, keys, "Source")
    return page.finish("The SDs at which a curve lies below the dashed line form its 95% interval.")


_MOST_DRAWS = 1000


def traces(names: Sequence[str], draws: Floats, *, remark: str = "", ax: Target = None) -> Figure:
    """A panel for each name, from `draws` with the axes (chain, draw, name)."""
    columns = 1 if len(names) <= 3 else 2
    size = (1.6 + 3.6 * columns, 0.4 + 1.35 * math.ceil(len(names) / columns))
    page = canvas(ax, size, len(names), columns)
    chains, length, _ = draws.shape
    step = math.ceil(length / _MOST_DRAWS)
    data = xr.Dataset(
        {"sigma": (("chain", "draw", "row"), draws[:, ::step])},
        {"chain": range(chains), "draw": range(0, length, step), "row": range(len(names))},
    )
    panels = xr.Dataset({"sigma": ("row", np.array(page.panels))}, {"row": data["row"]})
    collection = PlotCollection(
        data,
        xr.DataTree.from_dict({"plot": panels}),
        aes={"color": ["chain"]},
        color=[style.series(chain)[0] for chain in range(chains)],
        backend="matplotlib",
    )
    plot_trace(
        xr.DataTree.from_dict({"posterior": data}),
        plot_collection=collection,
        visuals={
            "trace": {"linewidth": 0.5, "alpha": 0.7},
            **dict.fromkeys(("title", "xlabel", "ticklabels", "divergence"), False),
        },
    )
    for k, (axes, name) in enumerate(zip(page.panels, names, strict=True)):
        axes.set_xlim(0, length)
        axes.set_ylim(bottom=0 if draws[..., k].min() < draws[..., k].max() / 2 else None)
        axes.locator_params(nbins=4)
        style.name_axes(axes, "draw" * (k >= len(names) - columns), "σ" * (k % columns == 0), name)
    return page.finish(
        "Each colour is a chain. Chains that have mixed overlap and do not drift.",
        f"One draw in {step} is shown." * (step > 1),
        remark,
    )
