"""Whether counts have as many zeros as the model expects, and in the right places."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.dispersion import has_fixed_dispersion, with_free_dispersion
from bayesanova.checks.replicates import Replicates, TestStatistic, finding
from bayesanova.checks.rewriting import Call
from bayesanova.design.terms import Factor
from bayesanova.linalg.indicators import renumber, sparse
from bayesanova.notes import Note

_MOST_LEVELS = 12


def zeros(data: Replicates) -> Iterator[TestStatistic]:
    """The number of zero counts, against the number that each data set's own refit expects."""
    design = data.design
    if "zeros" not in data.model.family.checks or design.is_binary:
        return
    is_zero = data.responses == 0
    # Subtract the zeros that a refit would explain, by regressing being zero on each row's error.
    covariance = -is_zero.mean(axis=0) * data.mean / data.sd
    if design.inflation is not None:
        covariance = (is_zero * data.errors).mean(axis=0)
    unexplained = is_zero - (data.errors - data.residuals) * covariance
    unexplained -= unexplained[1:].mean(axis=0)
    excess, observed = unexplained.sum(axis=1), int(is_zero[0].sum())
    say = partial(_on_all, data, observed, excess[0])
    yield TestStatistic("zeros", np.abs(excess), say, _matters(excess[0], observed, data))
    if design.inflation is None:
        return
    fixed = (design.factors[name] for name in data.nesting.fixed)
    for factor in fixed:
        is_new = not factor.made_from and factor.name not in design.inflation.factors
        if is_new and factor.levels <= _MOST_LEVELS:
            yield _by_level(data, factor, unexplained)


def _matters(excess: float, observed: int, data: Replicates) -> bool:
    return bool(abs(excess) > max(0.01 * len(data.rows), 0.1 * observed, 1))


def _on_all(data: Replicates, observed: int, excess: float) -> Note:
    if excess < 0:
        remedy = "If zeros cannot be recorded, the fitted rates are too high where they are low."
    else:
        wider = _overdispersed(data, observed)
        remedy = "Analyse whether the count is zero as a 0/1 response, and the other rows apart."
        remedy = f"Use {wider}." if wider else remedy
        if not data.model.family.has_trials and data.design.inflation is None:
            hint = 'Overdispersion could explain them; if it does not, add zero_inflation="1".'
            inflated = data.call.with_options(zero_inflation="1")
            remedy = f"{hint} {remedy}" if wider else f"Use {inflated}."
    return finding(
        "zeros",
        f"There are {observed:,} zeros in {len(data.rows):,} rows, where the model expects about "
        f"{max(observed - excess, 0):,.0f}. {remedy}",
    )


def _by_level(data: Replicates, factor: Factor, unexplained: Floats) -> TestStatistic:
    """A χ² for a chance of an extra zero that differs between the levels."""
    groups = renumber(factor.codes[data.rows], factor.levels)
    excess = unexplained @ sparse([groups])
    variances = np.maximum(excess[1:].var(axis=0), 0.1)
    excess -= np.outer(excess.sum(axis=1), variances / variances.sum())
    worst = int(np.argmax(excess[0] ** 2 / variances))
    observed = int(groups.sums((data.responses[0] == 0) * 1.0)[worst])

    def say() -> Note:
        label = factor.labels[factor.codes[data.rows[groups.representatives()[worst]]]]
        return finding(
            "zeros",
            f"The share of extra zeros differs between the levels of '{factor.name}': '{label}' "
            f"has {observed:,} zeros, where the model expects about "
            f"{max(observed - excess[0, worst], 0):,.0f}. Use {data.call.with_inflation(factor)}.",
        )

    statistic = np.cbrt(excess**2 @ (1 / variances))
    matters = _matters(excess[0, worst], observed, data)
    return TestStatistic(f"zeros by {factor.name}", statistic, say, matters)


def _overdispersed(data: Replicates, observed: int) -> Call | None:
    """A model with free dispersion, if that would give about as many zeros as there are."""
    from scipy.special import betaln

    family, size = data.model.family, data.design.size[data.rows]
    if not has_fixed_dispersion(data.model):
        return None
    mean = np.maximum(data.mean, 1e-8)
    excess = max(data.squares[0] / data.squares[1:].mean() - 1, 1e-6)
    if family.has_trials:  # the beta-binomial's chance of no success
        total = max((size.mean() - 1) / excess - 1, 0.1)
        a, b = total * mean, total * np.maximum(1 - mean, 1e-8)
        chances, call = np.exp(betaln(a, b + size) - betaln(a, b)), data.call
    else:
        theta = mean.mean() / excess
        chances, call = (1 + mean / theta) ** -theta, data.call
    is_enough = observed < chances.sum() + 2.5 * np.sqrt(chances @ np.abs(1 - chances))
    return with_free_dispersion(call) if is_enough else None
