"""What only a posterior gives: the draws of some means, and their ranks."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesanova.arguments import tail_of
from bayesanova.arrays import Floats
from bayesanova.errors import AnovaError
from bayesanova.estimates.base import Estimates, with_notes
from bayesanova.estimates.categories import by_category
from bayesanova.estimates.grid import Names, Settings, marginal_means
from bayesanova.estimates.means import averaging_notes
from bayesanova.estimates.population import on_scale
from bayesanova.estimates.scales import INTERVAL_COLUMNS, mean_scale, require_room, with_one_number

if TYPE_CHECKING:
    from bayesanova.estimates.from_posterior import PosteriorEstimates


def with_draws(estimates: Estimates, wanted: str) -> "PosteriorEstimates":
    from bayesanova.estimates.from_posterior import PosteriorEstimates

    if not isinstance(estimates, PosteriorEstimates):
        raise AnovaError(f"{wanted} needs a posterior, so use it on a fit from anova().")
    return estimates


def labelled_draws(
    estimates: "PosteriorEstimates", parts: Sequence[Floats], index: pd.Index
) -> Any:
    """Rows × draws, for each category if several, as a `DataArray` with the index's dimensions."""
    import xarray as xr

    require_room(len(index) * len(parts), estimates.draw_count)
    draws = np.stack(parts, axis=1).reshape(-1, estimates.draw_count)
    index = by_category(estimates.model, index, len(parts))
    names = [f"{name}_level" if name in ("chain", "draw") else name for name in index.names]
    levels = [pd.factorize(index.get_level_values(k)) for k in range(index.nlevels)]
    chains = len(estimates.posterior.coefficients)
    sizes = [len(labels) for _, labels in levels]
    require_room(math.prod(sizes), draws.shape[1])
    values = np.full((draws.shape[1], *sizes), np.nan)
    values[:, *(codes for codes, _ in levels)] = draws.T
    values = values.reshape(chains, -1, *sizes)
    coordinates = {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}
    coordinates |= {
        name: own.to_numpy(object) for name, (_, own) in zip(names, levels, strict=True)
    }
    return xr.DataArray(values, coordinates, list(coordinates), name="estimate")


def mean_draws(estimates: Estimates, term: Names, by: Names, at: Settings, scale: str) -> Any:
    """`means` as a `DataArray` of draws."""
    estimates, grid = estimates.on_grid(term, by, at)
    posterior = with_draws(estimates, "draws=True")
    rows = marginal_means(estimates.nesting, grid, estimates.centred)
    parts, back, _ = on_scale(estimates, grid, rows, mean_scale(estimates.model, scale))
    draws = [(back or np.asarray)(posterior.draws(part)) for part in parts]
    return labelled_draws(posterior, draws, grid.index())


def ranks(
    estimates: "PosteriorEstimates",
    term: Names,
    by: Names,
    at: Settings,
    prob: float,
    scale: str = "response",
) -> pd.DataFrame:
    """See `Fit.ranks`."""
    points = [0.5, tail_of(prob), 1 - tail_of(prob)]
    asked, grid = estimates.on_grid(term, by, at)
    estimates = with_draws(asked, "ranks")
    rows = marginal_means(estimates.nesting, grid, estimates.centred)
    shown = on_scale(estimates, grid, rows, with_one_number(estimates.model, scale))
    draws = estimates.draws(shown.parts[0], thinned=True)
    known = np.flatnonzero(~np.isnan(draws[:, 0]))
    columns = np.full((len(rows), 5), np.nan)
    for places in pd.Series(known).groupby(grid.families.codes[known]).indices.values():
        own = known[places]
        order = np.argsort(-draws[own].T, axis=1)
        rank = np.empty_like(order)
        np.put_along_axis(rank, order, np.arange(1, len(own) + 1), axis=1)
        columns[own, :3] = np.quantile(rank, points, axis=0, method="inverted_cdf").T
        columns[own, 3], columns[own, 4] = (rank == 1).mean(axis=0), (rank == len(own)).mean(axis=0)
    table = pd.DataFrame(columns, grid.index(), [*INTERVAL_COLUMNS, "prob_highest", "prob_lowest"])
    if len(known) == len(rows):
        table = table.astype(dict.fromkeys(INTERVAL_COLUMNS, int))
    notes = [
        *estimates.pooling_notes([factor.name for factor in grid.term]),
        *estimates.gap_notes(rows, table),
        *averaging_notes(estimates, grid),
        *shown.notes,
    ]
    return with_notes(table, notes)
