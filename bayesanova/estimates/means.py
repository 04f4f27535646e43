"""Marginal and cell means."""

import pandas as pd

from bayesanova.errors import listed
from bayesanova.estimates.averaging import marginal_means
from bayesanova.estimates.base import Estimates, with_notes
from bayesanova.estimates.grid import Grid, Names, Settings, reference_grid
from bayesanova.estimates.nesting import Nesting
from bayesanova.estimates.scales import scale_notes, to_response, transformed
from bayesanova.notes import Note


def means(
    estimates: Estimates, term: Names, by: Names, at: Settings, scale: str, prob: float
) -> pd.DataFrame:
    """See `Result.means`."""
    back = to_response(estimates.design, scale)
    grid = reference_grid(estimates.nesting, term, by, at)
    rows = marginal_means(estimates.nesting, grid, estimates.centred)
    table = estimates.summarise(rows, prob)
    estimates.letters(rows, table, grid.families.codes, prob)
    table = transformed(table, back).set_axis(grid.index())
    notes = [
        *estimates.gap_notes(rows, table),
        *averaging_notes(estimates.nesting, grid),
        *scale_notes(estimates.design, scale),
    ]
    return with_notes(table, notes)


def averaging_notes(nesting: Nesting, grid: Grid) -> list[Note]:
    """A reminder that averaging over an interaction can hide it."""
    asked = {factor.name for factor in grid.term}
    hidden = {
        name: None
        for term in nesting.design.batches
        if not term.random and asked.intersection(term.factor_names)
        for name in term.factor_names
        if name not in grid.cells.codes and not asked.intersection(nesting.parents[name])
    }
    if not hidden:
        return []
    text = (
        f"'{grid.levels.name}' interacts with {listed(hidden)}, which these results average over. "
        f'If the interaction is large, look within its levels: by="{next(iter(hidden))}".'
    )
    return [Note("averaged-interaction", text)]
