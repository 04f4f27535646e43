"""The chains of each SD, drawn by ArviZ on our own axes."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection, plot_trace
from matplotlib.figure import Figure

from bayesanova.arrays import Floats
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas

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
