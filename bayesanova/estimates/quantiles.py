"""Summaries of draws, a few rows at a time so that memory stays bounded."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from bayesanova.arguments import tail_of
from bayesanova.arrays import Floats, runs
from bayesanova.estimates.scales import INTERVAL_COLUMNS

# A table is computed from about this many values, but never from fewer draws than this.
_VALUES = 40_000_000
_FEWEST_DRAWS = 400
_VALUES_AT_ONCE = 1_000_000


def affordable_draws(rows: int) -> int:
    return max(_FEWEST_DRAWS, _VALUES // max(rows, 1))


def row_runs(rows: int, draws: int) -> list[slice]:
    """The rows, in runs whose draws fit in a few megabytes."""
    return runs(rows, _VALUES_AT_ONCE // draws)


def interval_points(draws: Floats, prob: float) -> Floats:
    """Rows × (median, low, high). It sorts the draws in place, which beats `np.quantile`."""
    tail = tail_of(prob)
    draws.sort(axis=1)
    places = np.array([0.5, tail, 1 - tail]) * (draws.shape[1] - 1)
    below, above = (draws[:, end(places).astype(np.intp)] for end in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        return np.where(above == below, below, below + (places % 1) * (above - below))


def interval_table(
    pieces: Iterable[Floats], prob: float, regions: Mapping[str, tuple[float, float]] | None = None
) -> pd.DataFrame:
    """The median, the interval and the probability of each open region, from rows × draws."""
    regions = regions or {}
    tables = []
    for draws in pieces:
        points = interval_points(draws, prob)
        inside = [((draws > low) & (draws < high)).mean(axis=1) for low, high in regions.values()]
        tables.append(np.column_stack([points, *inside]))
    return pd.DataFrame(np.vstack(tables), columns=[*INTERVAL_COLUMNS, *regions])
