"""Lack of fit for a 0/1 response, which has no spread or tails of its own to check."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from bayesanova.checks.replicates import Replicates
from bayesanova.checks.symptoms import Symptom, finding
from bayesanova.linalg.blocks import cross, parents, sparse

_MOST_FACTORS = 8
_FEWEST_ROWS_PER_CELL = 5


def lack_of_fit(data: Replicates) -> Iterator[Symptom]:
    """Overdispersion of the two-way cells that the model leaves out, and a bend in each slope."""
    design = data.design
    if not data.design.is_binary:
        return
    factors = sorted(design.factors.values(), key=lambda factor: factor.levels)[:_MOST_FACTORS]
    batches = [data.within(term.block) for term in design.batches if not term.covariates]
    residuals = data.residuals[:, data.informative]
    for a, b in combinations(factors, 2):
        cells = cross([data.within(a.block), data.within(b.block)])
        is_modelled = any(parents(batch, cells) is not None for batch in batches)
        if not is_modelled and cells.levels * _FEWEST_ROWS_PER_CELL <= len(cells.codes):
            squares = (residuals @ sparse([cells])) ** 2 @ (1 / cells.sums())
            name = f"{a.name}:{b.name}"
            text = (
                f"The rates in the cells of '{name}' vary more than the model allows, which points "
                f"to an interaction. Add {name} or (1 | {name}) to the formula."
            )
            yield Symptom(f"cells of {name}", np.cbrt(squares), finding("fit", text), True)
    for name, covariate in design.covariates.items():
        values = covariate.values[data.rows]
        # The logit's weight for a row is the SD of its response.
        bend = data.residuals @ (data.sd * (values - values.mean()) ** 2)
        if covariate.expression.kind == "column" and bend.std() > 1e-6 * values.var():
            text = f"The log odds are not a straight line in '{name}'. Add a curve: I({name}^2)."
            yield Symptom(f"curve in {name}", np.abs(bend), finding("fit", text), True)
