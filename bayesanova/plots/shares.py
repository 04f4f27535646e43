"""Each source's share of the variance: for one response, and across many."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayesanova.errors import AnovaError, listed
from bayesanova.plots import style
from bayesanova.plots.canvas import Target, canvas
from bayesanova.plots.rows import POINTS, Rows, bars, density, dots, ridge

_FEWEST_FOR_DENSITY = 30


def shares(table: pd.DataFrame, prob: float, ax: Target = None) -> Figure:
    """A bar for each row of `table`, which has the columns estimate, low and high."""
    rows = Rows.of(list(table.index), pitch=np.interp(len(table), [4, 20], [0.34, 0.24]))
    page = canvas(ax, rows.size(extra=0.65))
    _frame(page.ax, rows, table["high"].max())
    page.ax.barh(rows.y, table["estimate"], 0.16, color=style.BLUE, alpha=0.22, linewidth=0)
    bars(page.ax, rows.y, table[["low", "estimate", "high"]].to_numpy(float))
    page.ax.lines[-1].set_clip_on(False)
    return page.finish(f"Points are medians and lines are {prob:.0%} intervals.")


def plot_shares(table: pd.DataFrame, *, ax: Target = None) -> Figure:
    """How each source's share of the variance is spread over the responses of `anova_many`.

    Responses that could not be fitted are left out, and counted in the caption.

    >>> import pandas as pd
    >>> import bayesanova as ba
    >>> table = pd.DataFrame({"response": ["u", "u", "v", "v"], "source": ["batch", "Residual"] * 2,
    ...                       "share": [0.2, 0.8, 0.6, 0.4]})
    >>> [label.get_text() for label in ba.plot_shares(table).axes[0].get_yticklabels()]
    ['batch', 'Residual']
    """
    needed = ("response", "source", "share")
    if not isinstance(table, pd.DataFrame) or not set(needed) <= set(table.columns):
        raise AnovaError(
            f"plot_shares takes the table from anova_many, with the columns {listed(needed)}. "
            "For one response, call the fit's own plot_shares()."
        )
    fitted = table.dropna(subset="share")
    if fitted.empty:
        raise AnovaError("No response has shares to plot. The column 'status' says why.")
    grouped = fitted.groupby("source", sort=False, observed=True)["share"]
    spreads = {str(source): values.to_numpy(float) for source, values in grouped}
    rows = Rows.of(list(spreads), pitch=np.interp(len(spreads), [5, 20], [0.6, 0.36]))
    page = canvas(ax, rows.size(extra=0.65))
    _frame(page.ax, rows, fitted["share"].max())
    rise = float(np.diff(rows.y, prepend=-rows.y[0]).min()) - 0.18
    base = rows.y + rise / 2 - 0.05
    for y, values in zip(base, spreads.values(), strict=True):
        if len(values) >= _FEWEST_FOR_DENSITY:
            ridge(page.ax, *density(values, 0, 1), y, rise, style.BLUE)
        else:
            dots(page.ax, values, np.full(len(values), y - 0.04), style.GREY, "|", ms=8)
    bars(page.ax, base + 0.08, np.array([np.quantile(v, POINTS) for v in spreads.values()]))
    count = fitted["response"].nunique()
    left_out = table["response"].nunique() - count
    return page.finish(
        f"The spread over {count:,} response{'s' * (count > 1)}: points are medians; thick bars "
        "hold the middle 50% and thin bars 95%.",
        f"{left_out:,} more could not be fitted." * bool(left_out),
    )


def _frame(ax: Axes, rows: Rows, largest: float) -> None:
    rows.mark(ax)
    ax.set_xlim(0, 1 if largest > 0.8 else 1.06 * largest)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    style.name_axes(ax, "share of the variance")
