"""Means that include the extra zeros of a zero-inflated count."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesanova.design.design import Design
from bayesanova.design.nesting import Nesting
from bayesanova.design.terms import lies_within
from bayesanova.errors import AnovaError, listed
from bayesanova.estimates.grid import Grid, inflation_at
from bayesanova.linalg.indicators import Indicators, sparse
from bayesanova.model.model import Model
from bayesanova.notes import Note

# As "link" and "ratio", for the log of a mean that includes the extra zeros.
WHOLE_SCALES = ("whole_link", "whole_ratio")


def _is_whole(scale: str) -> bool:
    return scale.casefold() not in ("link", "ratio")


def over_zeros(nesting: Nesting, grid: Grid) -> tuple[Grid, Indicators]:
    """A grid split by the factors on which any extra zeros depend, and the parts' shares."""
    inflation = nesting.design.inflation
    cells, shares = nesting.expanded(grid.cells, inflation.factors if inflation else ())
    return replace(grid, cells=cells), shares


def compared_scale(nesting: Nesting, grid: Grid) -> str:
    """The scale of letters, and by default of contrasts.

    It is the model's, unless the means differ in their extra zeros, which that scale cannot see.
    A difference of the means themselves would lose power to the error of their common level.
    """
    if (inflation := nesting.design.inflation) is None:
        return "link"
    points, shares = over_zeros(nesting, grid)
    centred = np.asarray(inflation_at(nesting, points)) - inflation.matrix.mean(axis=0)
    columns = sparse([shares]).T @ centred
    others = columns[grid.families.representatives()[grid.families.codes]]
    differ = np.abs(columns - others)[:, 1:] > 1e-6 * inflation.matrix.std(axis=0)[1:]
    return "whole_link" if differ.any() else "link"


def require_in_count_part(design: Design, columns: Collection[str], scale: str) -> None:
    """Refuse to compare the count part along columns on which only the extra zeros depend."""
    if design.inflation is None or _is_whole(scale) or not columns:
        return
    factors = [factor for term in design.terms for factor in term.factors]
    used = {c for t in design.terms for each in t.covariates for c in each.expression.columns}
    used |= {k for k, f in design.factors.items() if any(lies_within(own, f) for own in factors)}
    if not used.intersection(columns):
        raise AnovaError(
            f"Only the extra zeros depend on {listed(columns)}, so the count part is the same "
            "throughout. Leave scale out of means or contrasts, to include them."
        )


def zeros_notes(model: Model, scale: str) -> list[Note]:
    """Which part of a zero-inflated count a table describes."""
    if model.design.inflation is None:
        return []
    text = "Estimates include the extra zeros; scale='link' describes the count part alone."
    if not _is_whole(scale):
        text = "Estimates describe the count part, without the extra zeros."
    return [Note("extra-zeros", text)]
