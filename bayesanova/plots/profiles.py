"""The likelihood profile of each SD in a mixed model."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtri

from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas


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
