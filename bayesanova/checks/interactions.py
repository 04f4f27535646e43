"""Whether the formula lacks an interaction, a slope for each level of a factor, or a curve."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, islice, product

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.remedies import advice
from bayesanova.checks.replicates import ALONG, IN_A_FIELD, Replicates, TestStatistic, finding
from bayesanova.design.terms import Covariate, Factor, lies_within
from bayesanova.formula.syntax import Expression
from bayesanova.linalg.indicators import Indicators, cross, parents, sparse
from bayesanova.linalg.span import Span
from bayesanova.notes import Note

_MOST_LEVELS = 12
_MOST_PAIRS = 40
_MOST_FACTORS = 8
_FEWEST_ROWS_PER_CELL, _FEWEST_OUTCOMES_PER_CELL = 2, 5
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
        squares = sums[:, varies] ** 2 @ (1 / lengths[varies])
        say = partial(_on_slopes, data, factor, covariate)
        yield _explained(data, slopes_name(factor.name, covariate.name), squares, say)


def _explained(
    data: Replicates, name: str, squares: Floats, say: Callable[[], Note], *broader: str
) -> TestStatistic:
    """The share of each data set's residual sum of squares that a term would take."""
    share = squares / np.maximum(data.squares, 1e-12)
    # Most of a single outcome is noise, however large the effect.
    matters = data.design.is_binary or share[0] - share[1:].mean() > _SHARE_THAT_MATTERS
    return TestStatistic(name, np.cbrt(share), say, matters, broader)


def _on_slopes(data: Replicates, factor: Factor, covariate: Covariate) -> Note:
    return finding(
        "fit",
        f"The slope of '{covariate.name}' differs between the levels of '{factor.name}', so their "
        "differences depend on it. "
        f"Use {data.call.with_interaction([factor], covariate.expression)}.",
    )


def lack_of_fit(data: Replicates) -> Iterator[TestStatistic]:
    """The two-way cells that the model leaves out, and a bend in each slope."""
    yield from _cells(data)
    yield from _bends(data)


def _cells(data: Replicates) -> Iterator[TestStatistic]:
    design = data.design
    columns = dict.fromkeys(f for term in design.terms for f in term.factors if not f.made_from)
    factors = sorted(columns, key=lambda factor: factor.levels)[:_MOST_FACTORS]
    fixed = {f for term in design.fixed_terms for f in term.factors}
    batches = [data.within(term.block) for term in design.batches if not term.covariates]
    fewest = _FEWEST_OUTCOMES_PER_CELL if design.is_binary else _FEWEST_ROWS_PER_CELL
    root = data.root[data.informative]
    for a, b in combinations(factors, 2):
        # Every fit screens for a missing stratum, but single outcomes say too little to it.
        if not (fixed >= {a, b} or design.is_binary):
            continue
        cells = cross([data.within(a.block), data.within(b.block)])
        is_modelled = any(parents(batch, cells) is not None for batch in batches)
        if not is_modelled and cells.levels * fewest <= len(cells.codes):
            sums = data.residuals[:, data.informative] @ sparse([cells._replace(values=root)])
            say = partial(_on_cells, data, a, b, fixed >= {a, b})
            name = f"cells of {a.name}:{b.name}"
            yield _explained(data, name, sums**2 @ (1 / cells.sums(root**2)), say)


def _on_cells(data: Replicates, a: Factor, b: Factor, is_fixed: bool) -> Note:
    add = data.call.with_interaction if is_fixed else data.call.with_batch
    return finding(
        "fit",
        f"The cells of '{a.name}:{b.name}' vary more than the model allows, which points to an "
        f"interaction. {advice(add([a, b]), 'Look at their raw means.')}",
    )


def _bends(data: Replicates) -> Iterator[TestStatistic]:
    """Each covariate that is the only one of its column, and rises with it."""
    covariates = data.design.covariates.values()
    uses = Counter(column for covariate in covariates for column in covariate.expression.columns)
    for covariate in covariates:
        if covariate.expression.inverse() is None or uses[covariate.expression.columns[0]] > 1:
            continue
        values = covariate.values[data.rows]
        bend = data.root * (values - values.mean()) ** 2
        left = data.refitted(bend, np.ones(len(bend)))
        if left @ left > 1e-8 * (bend @ bend):
            squares = (data.residuals @ left) ** 2 / (left @ left)
            say = partial(_on_bend, data, covariate)
            broader = (IN_A_FIELD, ALONG.format(*covariate.expression.columns))
            yield _explained(data, f"curve in {covariate.name}", squares, say, *broader)


def _on_bend(data: Replicates, covariate: Covariate) -> Note:
    square = Expression("operator", "^", (covariate.expression, Expression("number", "2")))
    link = data.model.family.link.name
    what = "The response" if link == "identity" else f"The {link} of the mean"
    remedy = advice(data.call.with_interaction([], square), "Plot the residuals against it.")
    return finding("fit", f"{what} is not a straight line in '{covariate.name}'. {remedy}")
