"""Rows that lie very close and yet disagree, though other neighbours are correlated.

A correlation that decays cannot fit both. The fit shortens the range or inflates the SD instead.
"""

from collections.abc import Iterator

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.model.correlation import Decaying
from bayesanova.model.model import Model
from bayesanova.notes import Note

# The other neighbours' correlation, in standard errors, from which it is taken as real.
_CLEAR = 2.5
# The close pairs' squared errors, in units of their variance: the least mean, and excess in all.
_TOO_LARGE, _TOO_MUCH = 3.0, 15.0


def close_time_notes(model: Model, coefficients: Floats, centred: bool = True) -> Iterator[Note]:
    """`coefficients` are an estimate, or draws along the first axes."""
    design, structure = model.design, model.residual
    if not isinstance(structure, Decaying) or design.nugget or not structure.is_close.any():
        return
    groups, close = structure.groups, structure.is_close
    mean = coefficients.reshape(-1, design.coefficient_count).mean(axis=0)
    errors = (design.observed.values - model.linear_predictor(mean, centred)) * np.sqrt(design.size)
    errors /= np.sqrt(groups.times(groups.sums(errors**2) / groups.sums())) + 1e-300
    later, earlier, apart = structure.neighbours
    if errors[later[~close]] @ errors[earlier[~close]] < _CLEAR * np.sqrt((~close).sum()):
        return
    decays = apart[close] / structure.likeliest_range(errors, ~close)
    later, earlier = later[close], earlier[close]
    squares = (errors[later] - np.exp(-decays) * errors[earlier]) ** 2 / -np.expm1(-2 * decays)
    if squares.mean() > _TOO_LARGE and (squares - 1).sum() > _TOO_MUCH:
        first, second = (design.row_name(rows[squares.argmax()]) for rows in (earlier, later))
        yield Note(
            "close-times",
            f"{structure.written} expects rows as close as {first} and {second} to agree, and "
            "they do not. That distorts the correlation of all the others, and the intervals. "
            "Add (1 | .row) to the formula for each row's own error, or correct the times.",
            serious=True,
        )
