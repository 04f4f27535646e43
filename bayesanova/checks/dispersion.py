"""Whether counts vary more than the Poisson or the binomial family allows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.checks.rewriting import Call
from bayesanova.checks.strata import Missing
from bayesanova.checks.working_fit import left_by_fit, on_rows, rank_on, residual_df, working_fit
from bayesanova.design.build import ROW
from bayesanova.design.design import Design
from bayesanova.linalg.indicators import Indicators, constant
from bayesanova.linalg.span import essential, iterated_residuals
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.tables.numbers import number, p_statement

# Under 5%, since with many small counts the test runs over its level.
_LEVEL = 0.025
_TRUNCATED_STEPS = 10
RATIO_THAT_MATTERS = 1.15


def has_fixed_dispersion(model: Model) -> bool:
    """Whether the mean alone sets the variance, in rows that could show otherwise."""
    design = model.design
    is_free = any(term.levels == design.n for term in design.batches)
    return "dispersion" in model.family.checks and not (is_free or design.is_binary)


def overdispersion(missing: Missing) -> Iterator[Note]:
    """Dean's (1992) score test, with every term fixed, any missing strata among them."""
    design = missing.call.design
    if not has_fixed_dispersion(missing.call.model):
        return
    from scipy.special import chdtrc

    family = missing.call.model.family
    blocks = [*(term.block for term in design.terms), *missing.blocks]
    if design.inflation is None:
        df, fit = residual_df(design) - missing.df, partial(_about_fit, missing.call.model)
    else:
        rows = np.flatnonzero(design.observed.values)
        blocks = [constant(design.n), *blocks]
        df, blocks = len(rows) - rank_on(rows, blocks), on_rows(rows, blocks)
        fit = partial(_about_truncated_fit, design, rows)
    if df <= 0:
        return
    # Subtracting from each squared error its regression on the error steadies small counts.
    errors, variance, skew, free = fit(blocks)
    weights = free / (1 + variance)
    expected = weights * variance * left_by_fit(blocks, variance, df)
    if expected.sum() < 0.5:
        return
    ratio = float(weights @ (errors**2 - skew * errors)) / expected.sum()
    # The χ² with the statistic's mean and variance.
    chi_df = expected.sum() ** 2 / float(expected @ (weights * variance * free))
    p = float(chdtrc(chi_df, max(chi_df * ratio, 0.0)))
    if p < _LEVEL and ratio > RATIO_THAT_MATTERS:
        yield Note(
            "overdispersion",
            f"The counts show overdispersion: their variance is {number(ratio, 2)} times what the "
            f"{family.name} family allows ({p_statement(p)}), so p values are too small and "
            f"intervals too narrow. Use {with_free_dispersion(missing.call)}.",
            serious=True,
        )


def _about_fit(model: Model, blocks: list[Indicators]) -> tuple[Floats, Floats, Any, Any]:
    """Each row's error and variance, that regression, and the share of a χ²'s variance left."""
    family, y, size = model.family, model.design.observed.values, model.design.size
    eta = working_fit(model, blocks).eta
    mean, variance = family.link.inverse(eta), size * family.link.slope(eta)
    skew, free = (1 - 2 * mean, 1 - 1 / size) if family.has_trials else (1.0, 1.0)
    return y - size * mean, variance, skew, free


def _about_truncated_fit(
    design: Design, rows: Ints, blocks: list[Indicators]
) -> tuple[Floats, Floats, Any, Any]:
    """As `_about_fit` for the counts above zero, which extra zeros leave as they are."""
    y, offset, columns = design.observed.values[rows], design.offset[rows], essential(blocks)
    eta = np.log(y)
    for step in range(_TRUNCATED_STEPS):
        rate = np.exp(np.maximum(eta, -12))
        mean = rate / -np.expm1(-rate)
        variance = mean * (1 + rate - mean)
        working = eta + (y - mean) / variance - offset
        change = working + offset - iterated_residuals(columns, working, variance) - eta
        if step and np.abs(change * variance).max() < 0.01:
            break
        eta += np.clip(change, -2, 2) if step else change
    skew = 1 + rate - mean + mean * (rate - variance) / variance
    # The share runs from 4/3 at the lowest rates to 1.
    return y - mean, variance, skew, 1 + np.exp(-rate) / 3


def with_free_dispersion(call: Call) -> Call:
    """A family with room for it if there is one, or else a level for each row."""
    if wider := call.model.family.overdispersed:
        return call.with_options(family=wider)
    return call.with_term(f"(1 | {ROW})")
