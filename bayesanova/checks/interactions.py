"""Whether a covariate's slope differs between the levels of a fixed factor, as ANCOVA denies."""

from collections.abc import Iterator
from functools import partial
from itertools import islice, product

import numpy as np

from bayesanova.checks.replicates import Replicates, TestStatistic, finding
from bayesanova.design.terms import Covariate, Factor, lies_within
from bayesanova.linalg.indicators import Indicators, sparse
from bayesanova.linalg.span import Span
from bayesanova.notes import Note

_MOST_LEVELS = 12
_MOST_PAIRS = 40
# The least share of the residual variance that is worth reporting.
_SHARE_THAT_MATTERS = 0.02


def slopes_name(factor: str, covariate: str) -> str:
    return f"slopes of {covariate} by {factor}"


def unequal_slopes(data: Replicates) -> Iterator[TestStatistic]:
    """A score statistic for each such interaction that the formula lacks."""
    design = data.design
    main = [term for term in design.fixed_terms if term.order == 1]
    factors = [
        f for term in main for f in term.factors if not f.made_from and f.levels <= _MOST_LEVELS
    ]
    covariates = [covariate for term in main for covariate in term.covariates]
    total = np.maximum(np.einsum("ij,ij->i", data.residuals, data.residuals), 1e-12)
    for factor, covariate in islice(product(factors, covariates), _MOST_PAIRS):
        columns = covariate.expression.columns
        has_slopes = (
            t for t in design.batches for c in t.covariates if c.expression.columns == columns
        )
        if factor.name in columns or any(
            not t.random and lies_within(t, factor) for t in has_slopes
        ):
            continue
        levels = factor.block.take(data.rows)
        # Less each level's mean, under the refit's weights.
        values = Span([levels], data.root**2).residuals(covariate.values[data.rows]) * data.root
        lengths = levels.sums(values**2)
        if np.count_nonzero(varies := lengths > 1e-12 * covariate.values.var()) < 2:
            continue
        sums = data.residuals @ sparse([Indicators(levels.codes, levels.levels, values)])
        share = sums[:, varies] ** 2 @ (1 / lengths[varies]) / total
        yield TestStatistic(
            slopes_name(factor.name, covariate.name),
            np.cbrt(share),
            partial(_finding, data, factor, covariate),
            share[0] - share[1:].mean() > _SHARE_THAT_MATTERS,
        )


def _finding(data: Replicates, factor: Factor, covariate: Covariate) -> Note:
    return finding(
        "fit",
        f"The slope of '{covariate.name}' differs between the levels of '{factor.name}', so their "
        "differences depend on it. "
        f"Use {data.call.with_interaction([factor], covariate.expression)}.",
    )
