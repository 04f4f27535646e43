"""Whether the response has the distribution that its family assumes."""

from collections.abc import Iterator

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.replicates import Replicates
from bayesanova.checks.spread import HEAVY_TAILS, log_or_root
from bayesanova.checks.symptoms import Symptom, finding
from bayesanova.tables.numbers import number

# The share of rows at an extreme value that shows it to be a floor or a ceiling.
_PILED_UP = 0.05


def tails(data: Replicates) -> Iterator[Symptom]:
    """Skewness and kurtosis of the residuals."""
    family, values = data.design.family, data.standardised
    if not family.is_continuous:
        return
    squares = values**2
    skewness = np.einsum("ij,ij->i", squares, values) / values.shape[1]
    excess = skewness - skewness[1:].mean()
    if excess[0] > 0 and family.has_residual:
        remedy = f"Try {log_or_root(data)}."
    else:
        remedy = "Look at the most extreme rows, and try another transformation or family."
    text = (
        f"The residuals are skewed to the {'right' if excess[0] > 0 else 'left'}: their skewness "
        f"is {skewness[0]:.2f} where the model gives about {abs(skewness[1:].mean()):.1f}. {remedy}"
    )
    yield Symptom("skewness", np.abs(excess), finding("skew", text), abs(excess[0]) > 0.4)
    if family.name == "student_t":
        return
    kurtosis = np.maximum(np.einsum("ij,ij->i", squares, squares) / values.shape[1], 1)
    worst = int(squares[0].argmax())
    row = data.rows[data.informative[worst]]
    text = (
        f"The residuals have heavier tails than the model allows: the largest outlier, in "
        f"{data.design.row_name(row)}, is {abs(values[0, worst]):.1f} SDs out. Check such "
        'rows for errors, or use anova(..., family="student_t"), which gives them less weight.'
    )
    matters = kurtosis[0] > 1.25 * np.median(kurtosis[1:])
    yield Symptom(HEAVY_TAILS, np.log(kurtosis), finding("tails", text), matters)


def dispersion(data: Replicates) -> Iterator[Symptom]:
    """Pearson's χ², for the families whose variance is fixed by the mean."""
    design, family = data.design, data.design.family
    is_free = any(term.levels == design.n for term in design.batches) or family.shape is not None
    if family.is_continuous or is_free or data.design.is_binary:
        return
    squares = np.maximum(np.einsum("ij,ij->i", data.residuals, data.residuals), 1e-12)
    ratio = squares[0] / squares[1:].mean()
    own_level = "a batch with one level for each row, as in (1 | row)"
    if ratio < 1:
        remedy = "Intervals are then too wide; a Gaussian model of the response may serve better."
    elif family.is_binomial:
        remedy = f"Intervals are then too narrow. Add {own_level}."
    else:
        remedy = (
            f'Intervals are then too narrow. Use family="negative_binomial", or add {own_level}.'
        )
    text = (
        f"The counts show {'over' if ratio > 1 else 'under'}dispersion: their variance is "
        f"{number(ratio, 2)} times what the {family.name} family allows. {remedy}"
    )
    roots = np.cbrt(squares)
    statistic = np.abs(roots - np.median(roots))
    yield Symptom("dispersion", statistic, finding("dispersion", text), not 0.8 < ratio < 1.15)


def zeros(data: Replicates) -> Iterator[Symptom]:
    """The number of zero counts, against the number that each data set's own refit expects."""
    family = data.design.family
    if family.is_continuous or data.design.is_binary:
        return
    is_zero = data.responses == 0
    # The covariance of being zero with a row's error says how a refit moves the expected zeros.
    covariance = -is_zero.mean(axis=0) * family.link.inverse(data.eta) / data.sd
    excess = is_zero.sum(axis=1) - (data.errors - data.residuals) @ covariance
    excess -= excess[1:].mean()
    observed = int(is_zero[0].sum())
    if excess[0] < 0:
        remedy = "If zeros cannot be recorded, model the count less one."
    else:
        remedy = 'model whether the count is zero with family="binomial", and the rest apart'
        is_poisson = family.name == "poisson"
        remedy = (
            f'Try family="negative_binomial", or {remedy}.' if is_poisson else f"M{remedy[1:]}."
        )
    text = (
        f"There are {observed:,} zeros in {len(data.rows):,} rows, where the model expects about "
        f"{max(observed - excess[0], 0):,.0f}. {remedy}"
    )
    matters = abs(excess[0]) > max(0.01 * len(data.rows), 0.1 * observed, 1)
    yield Symptom("zeros", np.abs(excess), finding("zeros", text), matters)


def bounds(data: Replicates) -> Iterator[Symptom]:
    """Simulated values past a floor or a ceiling that the response evidently has."""
    design = data.design
    if not design.family.is_continuous:
        return
    y = design.observed.values
    low, high = _evident_range(y, design.observed.expression.kind == "column")
    below, above = (data.responses < low).mean(axis=1), (data.responses > high).mean(axis=1)
    outside = below + above
    if not outside.any():
        return
    sides = {f"below {low:g}": below[1:].mean(), f"above {high:g}": above[1:].mean()}
    where = " or ".join(side for side, share in sides.items() if share > 0.1 * outside.mean())
    if above.mean() > 0.1 * outside.mean():
        remedy = (
            'If it counts successes, use family="binomial". Otherwise a logit of its share of the '
            "range may help; the means are little affected, but predictions near the ends are."
        )
    elif low == 0 and design.family.has_residual:
        remedy = f"Try {log_or_root(data)}."
    else:
        remedy = "Try a transformation of its distance from that floor."
    share_zero = (y == 0).mean()
    piled = f", and {share_zero:.0%} of its values are zeros" if share_zero >= _PILED_UP else ""
    text = (
        f"{outside[1:].mean():.0%} of simulated values lie {where}, outside the range that "
        f"'{design.observed.name}' evidently has{piled}. {remedy}"
    )
    yield Symptom("range", -outside, finding("range", text), bool(outside[1:].mean() > 0.01))


def _evident_range(y: Floats, is_untransformed: bool) -> tuple[float, float]:
    """Zero for a positive response, 1 or 100 for a share, or an extreme where values pile up."""
    low, high = -np.inf, np.inf
    if is_untransformed and y.min() >= 0:
        low, high = 0.0, min(end for end in (1.0, 100.0, np.inf) if y.max() <= end)
    piled = max(_PILED_UP * len(y), 4)
    # Rounding also makes ties, but then fewer at an extreme than beside it.
    counts = np.unique(y, return_counts=True)[1]
    if len(counts) > 1 and counts[0] >= max(piled, counts[1] / 2):
        low = float(y.min())
    if len(counts) > 1 and counts[-1] >= max(piled, counts[-2] / 2):
        high = float(y.max())
    return low, high
