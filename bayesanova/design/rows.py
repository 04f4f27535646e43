"""Which rows of the table are used."""

import numpy as np

from bayesanova.arrays import Bools
from bayesanova.data.table import Table
from bayesanova.design.formula import Formula
from bayesanova.errors import AnovaError
from bayesanova.notes import Note

# Losing this share of the rows could change a conclusion.
_SERIOUS_LOSS = 0.2


def usable_rows(table: Table, formula: Formula, weights: str | None) -> tuple[Bools, list[Note]]:
    """The rows with nothing missing and some weight, and notes on the others."""
    missing = {name: column.missing for name, column in table.columns.items()}
    kept = np.ones(len(table), dtype=np.bool_)
    for blank in missing.values():
        kept &= ~blank
    counts = ", ".join(f"{int(m.sum()):,} in '{name}'" for name, m in missing.items() if m.any())
    if kept.sum() < 2:
        cause = f" Missing values: {counts}." if counts else ""
        raise AnovaError(f"An analysis needs at least two complete rows, not {kept.sum()}.{cause}")
    notes = []
    if lost := int((~kept).sum()):
        text = f"{_left_out(lost, len(kept))} for missing values: {counts}."
        notes.append(Note("missing-values", text, serious=lost > _SERIOUS_LOSS * len(kept)))

    empty = np.zeros(len(kept), dtype=np.bool_)
    if weights is not None:
        empty |= table.columns[weights].numbers() == 0
    if (response := formula.response) and (response.kind, response.head) == ("call", "cbind"):
        columns = {name: table.columns[name].numbers() for name in response.columns}
        successes, failures = (part.evaluate(columns) for part in response.arguments)
        empty |= (successes == 0) & (failures == 0)
    if lost := int((empty & kept).sum()):
        kept &= ~empty
        if kept.sum() < 2:
            raise AnovaError("An analysis needs at least two rows with some weight or some trials.")
        text = f"{_left_out(lost, len(kept))} for having zero weight or no trials."
        notes.append(Note("empty-rows", text))
    return kept, notes


def _left_out(lost: int, rows: int) -> str:
    return f"{lost:,} of {rows:,} rows {'was' if lost == 1 else 'were'} left out"
