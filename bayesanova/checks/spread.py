"""Whether the residuals spread alike across groups and across fitted values."""

from collections.abc import Iterator

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.replicates import Replicates
from bayesanova.checks.symptoms import Symptom, finding, stands_out
from bayesanova.design.terms import Factor
from bayesanova.linalg.blocks import Block, parents, sparse
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

HEAVY_TAILS = "heavy tails"
_NAME = "spread by {}"
_FEWEST_ROWS_PER_LEVEL = 3
# In a smaller group one outlier enlarges every residual.
_FEWEST_ROWS_TO_DILUTE = 10
_RATIO_THAT_MATTERS = 1.3
# Of the variation in the residuals' sizes.
_SHARE_THAT_MATTERS = 0.004
_NO_VARIANCE = 1e-8


def spread(data: Replicates) -> Iterator[Symptom]:
    """Differences of spread between each factor's levels, and its trend with the mean."""
    design = data.design
    if not design.family.is_continuous:
        return
    # Roots keep a few outliers from passing for a difference of spread.
    sizes = np.sqrt(np.abs(data.standardised))
    sizes -= sizes.mean(axis=1, keepdims=True)
    sizes /= np.sqrt(np.maximum(np.einsum("ij,ij->i", sizes, sizes), 1e-12))[:, None]
    squares = data.standardised**2
    for factor in design.factors.values():
        groups = data.within(factor.block)
        is_modelled = design.sigma_by and parents(design.sigma_by.block, factor.block) is not None
        if not is_modelled and 1 < groups.levels <= len(groups.codes) / _FEWEST_ROWS_PER_LEVEL:
            yield _by_group(data, factor, groups, sizes, squares)

    eta = data.eta[data.informative]
    if np.ptp(eta) > 0:
        ranks = np.sort(eta).searchsorted(eta) / len(eta)
        ranks -= ranks.mean()
        yield Symptom("spread with the mean", np.abs(sizes @ ranks), *_trend_finding(data, ranks))


def _by_group(
    data: Replicates, factor: Factor, groups: Block, sizes: Floats, squares: Floats
) -> Symptom:
    """Bartlett's statistic finds the misfit. It also responds to heavy tails, so the factor is
    blamed only if an ANOVA of the residuals' sizes, after Levene, agrees."""
    members, counts = sparse([groups]), groups.sums()
    variances = np.maximum(squares @ members / counts, _NO_VARIANCE)
    bartlett = np.cbrt(-np.log(variances) @ counts)
    explained = (sizes @ members) ** 2 @ (1 / counts)
    agrees = stands_out(explained) and explained[0] - explained[1:].mean() > _SHARE_THAT_MATTERS

    # A level with very few rows has too rough an SD to quote.
    quoted = np.flatnonzero(counts >= min(np.sort(counts)[-2], _FEWEST_ROWS_PER_LEVEL))
    ends = quoted[np.argsort(variances[0, quoted])[[0, -1]]]
    rows = data.rows[data.informative[groups.representatives()[ends]]]
    calm, wild = (factor.labels[code] for code in factor.codes[rows])
    least, most = variances[0, ends]
    ratio = np.sqrt(most / least)
    size = f"the SD in '{wild}' is {number(ratio, 2)} times that in '{calm}'"
    remedy = f'Give each level its own residual SD with anova(..., sigma_by="{factor.name}").'
    if not data.design.family.has_residual:
        remedy = f'Analyse log({data.design.observed.name}) with sigma_by="{factor.name}".'
    if least <= _NO_VARIANCE:
        size = f"it is greatest in '{wild}', and there is none in '{calm}'"
        remedy += " A level without any must first be merged or left out."
    text = f"The residual spread differs between the levels of '{factor.name}': {size}. {remedy}"
    broader = [*map(_NAME.format, data.nesting.parents[factor.name])]
    if counts.mean() < _FEWEST_ROWS_TO_DILUTE:
        broader.append(HEAVY_TAILS)
    return Symptom(
        _NAME.format(factor.name),
        bartlett,
        finding("spread", text),
        agrees and ratio > _RATIO_THAT_MATTERS,
        tuple(broader),
    )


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
    return finding("spread-mean", text), bool(ratio > _RATIO_THAT_MATTERS)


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
