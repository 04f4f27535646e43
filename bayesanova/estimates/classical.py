"""The estimates of the classical table."""

from collections.abc import Collection, Iterator
from functools import partial

from bayesanova.estimates.absorbed import AbsorbedSolution, term_to_absorb
from bayesanova.estimates.error_terms import ErrorTerms
from bayesanova.estimates.from_likelihood import LikelihoodEstimates
from bayesanova.estimates.from_strata import strata_solution
from bayesanova.estimates.grid import Grid
from bayesanova.model.model import Model
from bayesanova.notes import Note

# Tukey's method keeps its level with separate errors if they have this many more df than pairs.
_SPARE_DF = 3


class ClassicalEstimates(LikelihoodEstimates):
    """Least squares in the table's strata, with its `errors`."""

    def __init__(self, model: Model, errors: ErrorTerms) -> None:
        dense, term = partial(strata_solution, model, errors), term_to_absorb(errors.analysis)
        super().__init__(dense() if term is None else AbsorbedSolution(model, errors, term, dense))
        self._errors = errors

    def default_adjustment(self, grid: Grid) -> str | None:
        pairs = grid.levels.levels * (grid.levels.levels - 1) // 2
        is_short = any(
            unit.df < pairs + _SPARE_DF
            and set(row) & set(grid.term)
            and all(factor.name in grid.cells.codes for factor in row)
            for unit in self._errors.of_units
            for row in unit.rows
        )
        return "sidak" if is_short and pairs > 1 else None

    def pooling_notes(self, factors: Collection[str] = ()) -> Iterator[Note]:
        rows = (row for unit in self._errors.of_units for row in unit.rows)
        if any(factor.name in factors for row in rows for factor in row):
            yield Note(
                "separate-errors",
                "Where the F test is corrected for non-sphericity, each mean and contrast has its "
                "own error, as in a paired t test.",
            )
