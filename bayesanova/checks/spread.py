"""Whether the residuals' spread differs between levels, or follows the fitted values."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.checks import remedies
from bayesanova.checks.remedies import SD_RATIO_THAT_MATTERS, advice
from bayesanova.checks.replicates import IN_A_FIELD, Replicates, TestStatistic, finding, stands_out
from bayesanova.checks.unequal_spread import MOST_SPREADS
from bayesanova.design.terms import Factor, lies_within
from bayesanova.linalg.indicators import Indicators, sparse
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

HEAVY_TAILS = "heavy tails"
_NAME = "spread by {}"
_FEWEST_ROWS_PER_LEVEL = 3
# An SD for each subject needs more, or one whose few ratings happen to tie would stand out.
_FEWEST_ROWS_PER_UNIT = 4
# In a smaller group one outlier enlarges every residual.
_FEWEST_ROWS_TO_DILUTE = 10
# The least share of the variation in the residuals' sizes that is worth reporting.
_SHARE_THAT_MATTERS = 0.004
_NO_VARIANCE = 1e-8
_LARGEST_RATIO = 1e3


def spread(data: Replicates) -> Iterator[TestStatistic]:
    """Differences of spread between each factor's levels, and its trend with the mean."""
    design = data.design
    if "spread" not in data.model.family.checks:
        return
    # Square roots keep a few outliers from passing for a difference of spread.
    sizes = np.sqrt(np.abs(data.standardised))
    sizes -= sizes.mean(axis=1, keepdims=True)
    sizes /= np.sqrt(np.maximum(np.einsum("ij,ij->i", sizes, sizes), 1e-12))[:, None]
    squares = data.standardised**2
    fixed = {factor for term in design.fixed_terms for factor in term.factors}
    for factor in (factor for factor in design.factors.values() if not factor.made_from):
        groups = data.within(factor.block)
        is_modelled = design.sigma_by and lies_within(design.sigma_by, factor)
        fewest = _FEWEST_ROWS_PER_LEVEL if factor in fixed else _FEWEST_ROWS_PER_UNIT
        most = min(len(groups.codes) / fewest, MOST_SPREADS)
        if not is_modelled and 1 < groups.levels <= most:
            yield _by_group(data, factor, groups, sizes, squares)

    if data.ranks.any():
        low, high = remedies.sd_by_half(data, squares[0])
        matters = max(high / low, low / high) > SD_RATIO_THAT_MATTERS
        say = partial(_on_trend, data, high / low)
        yield TestStatistic(
            "spread with the mean", np.abs(sizes @ data.ranks), say, matters, (IN_A_FIELD,)
        )


def _by_group(
    data: Replicates, factor: Factor, groups: Indicators, sizes: Floats, squares: Floats
) -> TestStatistic:
    """Bartlett's statistic finds the misfit. It also responds to heavy tails, so the factor is
    blamed only if an ANOVA of the residuals' sizes, after Levene, agrees."""
    members, counts = sparse([groups]), groups.sums()
    variances = np.maximum(squares @ members / counts, _NO_VARIANCE)
    bartlett = np.cbrt(-np.log(variances) @ counts)
    explained = (sizes @ members) ** 2 @ (1 / counts)
    agrees = stands_out(explained) and explained[0] - explained[1:].mean() > _SHARE_THAT_MATTERS

    # A level with very few rows has too rough an SD to quote.
    quoted = np.flatnonzero(counts >= min(np.sort(counts)[-2], _FEWEST_ROWS_PER_LEVEL))
    order = quoted[np.argsort(variances[0, quoted])]
    rows = data.rows[data.informative[groups.representatives()[order]]]
    by_code = dict(zip(factor.codes[rows].tolist(), variances[0, order].tolist(), strict=True))
    least, most = variances[0, order[[0, -1]]]
    broader = [IN_A_FIELD, *map(_NAME.format, data.nesting.parents[factor.name])]
    if counts.mean() < _FEWEST_ROWS_TO_DILUTE:
        broader.append(HEAVY_TAILS)
    return TestStatistic(
        _NAME.format(factor.name),
        bartlett,
        partial(_on_groups, data, factor, by_code),
        agrees and np.sqrt(most / least) > SD_RATIO_THAT_MATTERS,
        tuple(broader),
    )


def _on_groups(data: Replicates, factor: Factor, variances: dict[int, float]) -> Note:
    """`variances` are those of the residuals, by the level's code and from the least up."""
    calm, *_, wild = variances
    opening = f"The residual spread differs between the levels of '{factor.name}'"
    calm_label, wild_label = (f"'{factor.labels[code]}'" for code in (calm, wild))
    if variances[calm] <= _NO_VARIANCE:
        return finding(
            "spread",
            f"{opening}: it is greatest in {wild_label}, and there is none in {calm_label}. No SD "
            "can be fitted to such a level, so leave its rows out or merge it with another.",
        )
    # The level that lies further from the middle is set against all the others.
    codes, middle = factor.codes[data.rows], np.median(list(variances.values()))
    is_wild_odd = variances[wild] * variances[calm] >= middle**2 or factor.levels == 2
    ratio = _sd_ratio(data, codes == wild if is_wild_odd else codes != calm)
    if factor.levels > 2:
        others = "the other levels"
        calm_label, wild_label = (others, wild_label) if is_wild_odd else (calm_label, others)
    size = number(ratio, 2) if ratio < 0.9 * _LARGEST_RATIO else "many"
    remedy = advice(
        remedies.with_sigma_by(data, factor),
        "Not every level can have an SD of its own, so give sigma_by a coarser grouping.",
    )
    text = f"{opening}: the SD in {wild_label} is {size} times that in {calm_label}. {remedy}"
    return finding("spread", text)


def _sd_ratio(data: Replicates, wild: Bools) -> float:
    """The REML estimate of the SD in some rows over that in the rest.

    The plain ratio of the residuals' sizes is too small, since each subject's mean passes some of
    the noise of its wild rows to its calm ones. So find the ratio at which weighted residuals are
    as large on both sides as those of the simulations.
    """
    from scipy.optimize import brentq

    def excess(log_ratio: float) -> float:
        sd = np.where(wild, np.exp(log_ratio), 1.0)
        squares = data.refitted(np.vstack([data.errors[0] / sd, data.errors[1:100]]), sd) ** 2
        inside, outside = (squares[:, side].sum(axis=1) for side in (wild, ~wild))
        return float(inside[0] * outside[1:].mean() - outside[0] * inside[1:].mean())

    low = 0.0
    for high in np.linspace(0, np.log(_LARGEST_RATIO), 8):
        if excess(high) <= 0:
            return float(np.exp(high and brentq(excess, low, high, xtol=0.005)))
        low = high
    return _LARGEST_RATIO


def _on_trend(data: Replicates, ratio: float) -> Note:
    remedy = advice(
        remedies.for_trend(data),
        "No usual transformation evens it. If the variance of each row is known, give weights."
        + remedies.poor_patch(data) * bool(ratio < 1),
    )
    return finding(
        "spread-mean",
        f"The residual spread {'grows' if ratio > 1 else 'shrinks'} with the fitted value, by a "
        f"factor of {number(max(ratio, 1 / ratio), 2)} between the lower and the upper half. "
        f"{remedy}",
    )
