"""Conditions whose differences within units vary unequally, so that no one error suits all pairs.

The classical table gives each pair its own error wherever it can correct the F test. Any other
analysis has the errors that its formula says, and so needs another formula.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from bayesanova.checks.rewriting import Call
from bayesanova.design.design import Design
from bayesanova.design.terms import Factor, Term
from bayesanova.engines.classical.skeleton import skeleton_of
from bayesanova.engines.classical.sphericity import Sphericity, mauchly, repeats_in, sphericity
from bayesanova.engines.classical.table import Analysis
from bayesanova.errors import listed
from bayesanova.limits import UNSTRUCTURED_TIMES
from bayesanova.linalg.indicators import constant, cross, parents
from bayesanova.linalg.span import residuals_on
from bayesanova.notes import Note
from bayesanova.tables.numbers import number, p_statement

_LEVEL = 0.01
_SD_RATIO_THAT_MATTERS = 1.5
_FEWEST_UNITS = 8
# Means of fewer rows vary more under the model too, so the levels must have about as many.
_MOST_UNEVEN = 1.2


class _Unequal(NamedTuple):
    factor: Factor
    evidence: str
    has_single_rows: bool


def unequal_differences(call: Call) -> Iterator[tuple[Note, set[str]]]:
    """A warning for each kind of unit, with the names of the factors that it concerns."""
    design = call.design
    if not call.model.family.is_gaussian or design.repeated or design.weights is not None:
        return
    fixed = [t.factors[0] for t in design.batches if len(t.factors) == 1 and not t.random]
    # Slopes, a factor left of a bar and residual SDs each give the pairs errors of their own.
    if any(term.random and term.covariates for term in design.terms):
        return
    free = {design.sigma_by, *(factor for term in design.terms for factor in term.varying)}
    waiting = [f for f in dict.fromkeys(fixed) if 2 < f.levels <= UNSTRUCTURED_TIMES]
    waiting = [factor for factor in waiting if factor not in free]
    units = [t for t in design.batches if t.random and not t.varying and t.levels >= _FEWEST_UNITS]
    # Coarsest first, since id:a is no subject where id is one.
    for unit in sorted(units, key=lambda term: term.levels):
        found = [one for factor in waiting if (one := _unequal(design, unit, factor))]
        if found and call.analysis == "classical_anova":
            allowed_for = classical_sphericity(call).table.index
            found = [one for one in found if one.factor.name not in allowed_for]
        if found:
            factors = [one.factor for one in found]
            waiting = [factor for factor in waiting if factor not in factors]
            text = (
                f"Within '{unit.name}', some levels of {listed(f.name for f in factors)} differ "
                f"more steadily than others: {found[0].evidence}. The model gives all pairs one "
                "error, so some of their intervals are too narrow and others too wide. "
                f"{_remedy(call, unit, found)}"
            )
            yield Note("unequal-differences", text, serious=True), {f.name for f in factors}


def classical_sphericity(call: Call) -> Sphericity:
    repeated = cast(Sequence[str] | None, call.arguments.get("repeated"))
    return sphericity(Analysis(skeleton_of(call.design)), repeated)


def _unequal(design: Design, unit: Term, factor: Factor) -> _Unequal | None:
    """Mauchly's test, on the units that have every level."""
    from scipy.linalg import helmert

    if not (repeats := repeats_in(unit, (factor,))):
        return None
    complete = repeats.counts.all(axis=1)
    counts = repeats.counts[complete]
    if len(counts) < _FEWEST_UNITS:
        return None
    if (noise := (1 / counts).mean(axis=0)).max() > _MOST_UNEVEN * noise.min():
        return None
    fixed = list(design.fixed_terms)
    between = {f for t in fixed for f in t.factors if parents(unit.block, f.block) is not None}
    groups = cross([constant(design.n), *(f.block for f in between)]).levels
    if (df := len(counts) - groups) < factor.levels:
        return None
    y = design.observed.values - design.offset
    left = residuals_on([term.block for term in fixed], y, design.size)
    sums = np.bincount(repeats.places, left, repeats.counts.size).reshape(repeats.counts.shape)
    means = sums[complete] / counts
    sds = {
        (a, b): float(np.std(means[:, a] - means[:, b]) * np.sqrt(len(means) / df))
        for a, b in combinations(range(factor.levels), 2)
    }
    calm, *_, wild = sorted(sds, key=sds.__getitem__)
    if sds[wild] <= _SD_RATIO_THAT_MATTERS * sds[calm] or sds[wild] < 1e-9 * y.std():
        return None
    variances = np.linalg.eigvalsh(np.cov(helmert(factor.levels) @ means.T))
    if not (p := mauchly(variances / variances.sum(), df, factor.levels)) < _LEVEL:
        return None
    ends = (
        f"{number(sds[a, b])} for '{factor.labels[a]} - {factor.labels[b]}'"
        for a, b in (calm, wild)
    )
    evidence = f"the SD of the difference is {' and '.join(ends)} (Mauchly's {p_statement(p)})"
    return _Unequal(factor, evidence, repeats.counts.max() == 1)


def _remedy(call: Call, unit: Term, found: list[_Unequal]) -> str:
    """A covariance for each pair of levels: of the residuals, or of the unit's effects."""
    factors, call = [one.factor for one in found], call.by_likelihood()
    mended = (
        call.with_unstructured(factors[0], unit.factors)
        if found[0].has_single_rows
        else call.with_conditions(factors, unit.factors)
    )
    return f"Use {mended}." if mended.runs() else "Compare two levels at a time, on their own rows."
