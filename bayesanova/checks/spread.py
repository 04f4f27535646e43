"""Whether the residuals spread alike across groups and across fitted values."""

from collections.abc import Collection, Iterator

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.calibration import Symptom
from bayesanova.checks.replicates import Replicates
from bayesanova.design.terms import Factor
from bayesanova.estimates.base import Estimates
from bayesanova.linalg.blocks import parents, sparse
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

_NAME = "spread by {}"
_FEWEST_ROWS_PER_LEVEL = 3
_RATIO_THAT_MATTERS = 1.3


def spread(data: Replicates) -> Iterator[Symptom]:
    """Levene's statistic on the residuals for each factor, and their trend with the mean."""
    design = data.design
    if not design.family.is_continuous:
        return
    sizes = np.abs(data.standardised)
    sizes -= sizes.mean(axis=1, keepdims=True)
    total = np.maximum(np.einsum("ij,ij->i", sizes, sizes), 1e-12)
    for factor in design.factors.values():
        groups = data.within(factor.block)
        is_modelled = design.sigma_by and parents(design.sigma_by.block, factor.block) is not None
        if not is_modelled and 1 < groups.levels <= len(groups.codes) / _FEWEST_ROWS_PER_LEVEL:
            between = (sizes @ sparse([groups])) ** 2 @ (1 / groups.sums())
            finding = _group_finding(data, factor, between)
            yield Symptom(_NAME.format(factor.name), np.cbrt(between / total), *finding)

    eta = data.eta[data.informative]
    if np.ptp(eta) > 0:
        ranks = np.sort(eta).searchsorted(eta) / len(eta)
        ranks -= ranks.mean()
        trend = sizes @ ranks / np.sqrt(total * (ranks @ ranks))
        yield Symptom("spread with the mean", np.abs(trend), *_trend_finding(data, ranks))


def _group_finding(data: Replicates, factor: Factor, between: Floats) -> tuple[Note, bool]:
    design, rows = data.design, data.rows[data.informative]
    groups = data.within(factor.block)
    counts = groups.sums()
    sd = np.sqrt(groups.sums(data.standardised[0] ** 2) / counts)
    # A level with very few rows has too rough an SD to quote.
    quoted = np.flatnonzero(counts >= min(np.sort(counts)[-2], _FEWEST_ROWS_PER_LEVEL))
    low, high = quoted[sd[quoted].argmin()], quoted[sd[quoted].argmax()]
    labels = [factor.labels[factor.codes[rows[groups.representatives()[k]]]] for k in (low, high)]
    if sd[high] > 100 * sd[low]:
        size = f"it is next to nothing in '{labels[0]}' and greatest in '{labels[1]}'"
    else:
        size = f"the SD in '{labels[1]}' is {number(sd[high] / sd[low], 2)} times that in '{labels[0]}'"
    remedy = f'Give each level its own residual SD with anova(..., sigma_by="{factor.name}").'
    if not design.family.has_residual:
        remedy = f'Analyse log({design.observed.name}) with sigma_by="{factor.name}".'
    text = f"The residual spread differs between the levels of '{factor.name}': {size}. {remedy}"
    # The SD among the levels' spreads, less what chance gives, as a share of the typical spread.
    excess = np.sqrt(max(between[0] - between[1:].mean(), 0) / len(rows))
    matters = sd[high] > _RATIO_THAT_MATTERS * sd[low] and excess > 0.04
    return Note("check-spread", text, serious=True), bool(matters)


def _trend_finding(data: Replicates, ranks: Floats) -> tuple[Note, bool]:
    design, squares = data.design, data.standardised[0] ** 2
    low, high = (max(np.sqrt(squares[half].mean()), 1e-3) for half in (ranks < 0, ranks > 0))
    name, ratio = design.observed.name, max(low, high) / min(low, high)
    if high < low:
        remedy = (
            "Use a milder transformation, another family, or sigma_by for the factor behind it."
        )
    elif design.family.has_residual:
        remedy = f"Try {log_or_root(data)}."
    else:
        remedy = f"Try log({name}) with a Gaussian family and sigma_by for the factor behind it."
    text = (
        f"The residual spread {'grows' if high > low else 'shrinks'} with the fitted value, by a "
        f"factor of {number(ratio, 2)} between the lower and the upper half. {remedy}"
    )
    return Note("check-spread-mean", text, serious=True), bool(ratio > _RATIO_THAT_MATTERS)


def log_or_root(data: Replicates) -> str:
    """The usual remedies for a response whose large values vary most."""
    response = data.design.observed
    y, name = response.values, response.name
    if y.min() < 0 or response.expression.kind != "column":
        return 'another transformation of the response, or family="student_t" in anova()'
    options = f"log({name})" if y.min() > 0 else f"sqrt({name})"
    if (y == np.rint(y)).all():
        return f'{options} as the response, or family="negative_binomial" if it is a count'
    return f"{options} as the response" + (', or family="gamma"' if y.min() > 0 else "")


def explained(estimates: Estimates, names: Collection[str]) -> set[str]:
    """The symptoms that would only repeat one of `names`: a nested factor's, after its parent's."""
    return {
        _NAME.format(factor)
        for factor, outer in estimates.nesting.parents.items()
        if any(_NAME.format(parent) in names for parent in outer)
    }
