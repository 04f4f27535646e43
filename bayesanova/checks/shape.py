"""Whether the response has the distribution that its family assumes."""

from collections.abc import Iterator

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks import remedies
from bayesanova.checks.dispersion import (
    RATIO_THAT_MATTERS,
    has_fixed_dispersion,
    with_free_dispersion,
)
from bayesanova.checks.remedies import SKEWNESS_THAT_MATTERS, advice
from bayesanova.checks.replicates import IN_A_FIELD, Replicates, TestStatistic, finding
from bayesanova.checks.rewriting import Call
from bayesanova.checks.spread import HEAVY_TAILS
from bayesanova.design.design import Design
from bayesanova.design.variables import spelt
from bayesanova.linalg.indicators import by_value, constant, cross
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

_RANGE = "range"
# The share of rows at an extreme value that shows it to be a floor or a ceiling.
_PILED_UP = 0.05
# Whole numbers between two ends are a rating scale if it has no more points than 0 to 10 has.
_MOST_RATINGS = 11


def tails(data: Replicates) -> Iterator[TestStatistic]:
    """Skewness and kurtosis of the residuals."""
    family, values = data.model.family, data.standardised
    if "skewness" not in family.checks:
        return
    squares = values**2
    skewness = np.einsum("ij,ij->i", squares, values) / values.shape[1]
    excess = skewness - skewness[1:].mean()

    def on_skew() -> Note:
        calls = (one.call for one in remedies.transformations(data) if one.skew < 1)
        remedy = advice(
            next(calls, None),
            "No usual transformation removes that. Means are little affected, but predictions are."
            + remedies.poor_patch(data) * bool(excess[0] < 0),
        )
        return finding(
            "skew",
            f"The residuals are skewed to the {'right' if excess[0] > 0 else 'left'}: their "
            f"skewness is {skewness[0]:.2f} where the model gives about "
            f"{abs(skewness[1:].mean()):.1f}. {remedy}",
        )

    def on_tails() -> Note:
        worst = int(squares[0].argmax())
        row = data.design.row_name(data.rows[data.informative[worst]])
        call = data.call if family.has_residual else remedies.on_log_scale(data)
        # Student's t takes no covariance term, and would fit a majority of tied rows exactly.
        remedy = f"To give them less weight, use {call.bayesian(family='student_t')}."
        if data.design.repeated is not None or _mostly_tie(data.design):
            remedy = "Refit without them to see whether a conclusion rests on them."
        return finding(
            "tails",
            f"The residuals have heavier tails than the model allows: the largest outlier, in "
            f"{row}, is {abs(values[0, worst]):.1f} SDs out. Check such rows for errors. {remedy}",
        )

    # Neither a transformation nor heavier tails can spread out a pile at one end.
    is_piled = np.isfinite(_evident_range(data.design.observed.values, False)).any()
    broader = (IN_A_FIELD, _RANGE) if is_piled else (IN_A_FIELD,)
    matters = abs(excess[0]) > SKEWNESS_THAT_MATTERS
    yield TestStatistic("skewness", np.abs(excess), on_skew, matters, broader)
    if "kurtosis" in family.checks:
        kurtosis = np.maximum(np.einsum("ij,ij->i", squares, squares) / values.shape[1], 1)
        matters = kurtosis[0] > 1.25 * np.median(kurtosis[1:])
        yield TestStatistic(HEAVY_TAILS, np.log(kurtosis), on_tails, matters, broader)


def _mostly_tie(design: Design) -> bool:
    """Whether most rows repeat the commonest value of their cell of the fixed factors."""
    cells = cross([constant(design.n), *(f.block for t in design.fixed_terms for f in t.factors)])
    alike = cross([cells, by_value(design.observed.values)])
    most = np.zeros(cells.levels)
    np.maximum.at(most, cells.codes[alike.representatives()], alike.sums())
    return bool(2 * (most - 1).sum() > design.n - cells.levels)


def dispersion(data: Replicates) -> Iterator[TestStatistic]:
    """Pearson's χ², for the families whose variance is fixed by the mean."""
    if not has_fixed_dispersion(data.model):
        return
    squares = np.maximum(data.squares, 1e-12)
    ratio = squares[0] / squares[1:].mean()

    def say() -> Note:
        call = with_free_dispersion(data.call) if ratio > 1 else _as_gaussian(data)
        remedy = advice(call, "Look for counts that were copied or computed from one another.")
        return finding(
            "dispersion",
            f"The counts show {'over' if ratio > 1 else 'under'}dispersion: their variance is "
            f"{number(ratio, 2)} times what the {data.model.family.name} family allows, so "
            f"intervals are too {'narrow' if ratio > 1 else 'wide'}. {remedy}",
        )

    roots = np.cbrt(squares)
    statistic = np.abs(roots - np.median(roots))
    yield TestStatistic("dispersion", statistic, say, not 0.8 < ratio < RATIO_THAT_MATTERS)


def _as_gaussian(data: Replicates) -> Call:
    """A model of the proportion, or of the root of the rate, with a variance of its own."""
    design, written = data.design, data.design.observed.expression
    response = spelt(written)
    if written.head == "cbind":
        successes, failures = map(spelt, written.arguments)
        response = f"({successes}) / ({successes} + {failures})"
    elif not data.model.family.has_trials:
        exposure = f" / exp({spelt(design.offset_sum)})" if design.offset_sum else ""
        response = f"sqrt(({response}){exposure})" if exposure else f"sqrt({response})"
    return remedies.with_response(data, response).without_offset()


def bounds(data: Replicates) -> Iterator[TestStatistic]:
    """Simulated values past a floor or a ceiling that the response evidently has."""
    design = data.design
    if "bounds" not in data.model.family.checks:
        return
    y = design.observed.values
    low, high = _evident_range(y, design.observed.expression.kind == "column")
    below, above = (data.responses < low).mean(axis=1), (data.responses > high).mean(axis=1)
    outside = below + above
    if not outside.any():
        return
    sides = {f"below {low:g}": below[1:].mean(), f"above {high:g}": above[1:].mean()}
    where = " or ".join(side for side, share in sides.items() if share > 0.1 * outside.mean())

    def say() -> Note:
        share_zero = (y == 0).mean()
        piled = f", and {share_zero:.0%} of its values are zeros" if share_zero >= _PILED_UP else ""
        remedy = advice(
            _within_range(data, low, high if above.mean() > 0.1 * outside.mean() else np.inf),
            "Means are little affected, but predictions near the ends are.",
        )
        return finding(
            "range",
            f"{outside[1:].mean():.0%} of simulated values lie {where}, outside the range that "
            f"'{design.observed.name}' evidently has{piled}. {remedy}",
        )

    yield TestStatistic(_RANGE, -outside, say, bool(outside[1:].mean() > 0.01))


def _within_range(data: Replicates, low: float, high: float) -> Call | None:
    """A model that keeps to the range. No transformation can spread out a pile at one end."""
    design, y = data.design, data.design.observed.values
    name = spelt(design.observed.expression)
    if design.observed.expression.kind != "column" or design.offset_sum is not None:
        return None
    if not np.isfinite(_evident_range(y, is_untransformed=False)).any():
        if high == np.inf:
            return next((one.call for one in remedies.transformations(data)), None)
        if low < y.min() and y.max() < high:
            return remedies.with_response(data, f"log({name} / ({high:g} - {name}))")
    if (y != np.rint(y)).any() or design.weights is not None or low < 0:
        return None
    # Only Gaussian residuals take a covariance term.
    if design.repeated is not None:
        return None
    if high - low < _MOST_RATINGS:
        call = data.call.with_response(name).by_likelihood()
        return call.with_options(
            family="binomial" if (low, high) == (0, 1) else "ordinal", sigma_by=None
        )
    if high == np.inf:
        counts = data.call.with_response(f"{name} - {low:.0f}" if low else name)
        return counts.bayesian(family="negative_binomial", sigma_by=None)
    successes = f"{name} - {low:.0f}" if low else name
    call = data.call.with_response(f"cbind({successes}, {high:.0f} - {name})")
    call = call.bayesian() if call.analysis == "classical_anova" else call
    return call.with_options(family="binomial", sigma_by=None)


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
