"""Reliability and heritability, by generalisability theory (Brennan 2001).

A unit's score is the mean of its observations. The facets are the factors that vary within a unit.
Each batch adds its variance to the score's error, over the number of its levels that are averaged.
Where all units share those levels, they disturb agreement but not consistency. Fixed conditions
left of a bar recur in any repeat of the study, so a unit's effects in them are part of its truth.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.nesting import Nesting, lineage
from bayesanova.design.terms import RESIDUAL, Term, lies_within
from bayesanova.errors import AnovaError, LimitError, listed, unknown
from bayesanova.estimates.scores import conditions_of, scores_of
from bayesanova.estimates.variances import Variances, effect_batches, interval_rows
from bayesanova.io.table import in_formula
from bayesanova.linalg.indicators import Indicators, cross
from bayesanova.notes import Note, warn

type Sizes = float | Sequence[float] | Mapping[str, float | Sequence[float]] | None
type VariancesOf = Callable[[tuple[Term, ...]], Variances]

KINDS = ("consistency", "agreement")
_MOST_PLANS = 1000
_CURVE_POINTS = 20
_CULLIS_SECONDS = 60.0
# A batch that adds less than this to a score, beside the unit's own, cancels but for rounding.
_CANCELLED = 1e-12
# The least share of the total at which a variance is taken, and the step of a finite difference.
_LEAST, _STEP = 1e-7, 1e-4


def require_independent(design: Design) -> None:
    if design.repeated is not None:
        raise AnovaError(
            f"With {design.repeated.written} the residuals are not independent errors of "
            "measurement, and do not average out as such. Refit with random terms such as "
            "(1 | unit) in its place."
        )


def measured_batch(design: Design, name: str, batches: Sequence[Term]) -> Term:
    """The one of some batches whose levels are measured, by its row or by its innermost factor."""
    holding = [term for term in batches if name in term.factor_names and not term.covariates]
    term = min(holding, key=lambda term: len(term.factors)) if holding else design.term(name)
    if term not in batches:
        raise unknown("batch of effects called", name, [term.name for term in batches])
    return term


def reliability(
    design: Design, variances_of: VariancesOf, name: str, n: Sizes, prob: float, curve: bool = False
) -> pd.DataFrame:
    """See `Result.reliability`. For a `curve`, some facet takes several numbers."""
    require_independent(design)
    slopes = tuple(term for term in design.batches if term.random and term.covariates)
    unit = measured_batch(design, name, effect_batches(design, every=True) + slopes)
    batches = effect_batches(design, every=not unit.random) + slopes * bool(unit.covariates)
    study = _Study(variances_of(batches), unit)
    variances, sizes = study.variances, study.sizes(n)
    if curve and not any(map(np.ndim, sizes.values())):
        sizes = study.widened(sizes)
    swept = {facet: own for facet, own in sizes.items() if np.ndim(own)}
    if (count := math.prod(map(len, swept.values()))) > _MOST_PLANS:
        raise LimitError(f"n gives {count:,} plans, and the limit is {_MOST_PLANS:,}.")
    plans = [sizes | dict(zip(swept, plan, strict=True)) for plan in product(*swept.values())]
    true = study.truth(plans[0])
    rows = [
        variances.share(true, error, prob)
        for plan in plans
        for error in (study.planned_errors(plan) if plan else study.own_errors())
    ]
    notes = [*study.notes(plans[0], swept), *variances.notes()]
    if variances.is_negative(true, max(prob, 0.95)):
        rows = [0 * row for row in rows]
        text = (
            f"The measurements of each '{unit.name}' disagree: its scores differ less than error "
            "alone would make them, so they have no reliability. Reverse any items that are keyed "
            "the other way, and check that the values were not ranked or centred within a unit."
        )
        notes.append(Note("items-disagree", text, serious=True))
    warn(notes)
    index = pd.Index(KINDS, name="coefficient")
    if swept:
        index = pd.MultiIndex.from_product([*swept.values(), KINDS], names=[*swept, index.name])
    return interval_rows(rows, index, notes)


class _Study:
    """How the units of one batch were measured. Errors are weights on the variances."""

    def __init__(self, variances: Variances, unit: Term) -> None:
        self.variances, self.unit, self.design = variances, unit, variances.model.design
        self._scores = scores_of(self.design, unit)
        self._fixed_by_unit = self._set_by(unit)
        used = {name for term in self.design.terms for name in term.factor_names}
        self.facets = [k for k in self.design.factors if k in used - self._fixed_by_unit]
        own = (t for t in variances.batches if self._is_of_unit(t))
        conditions = {factor.name for term in own for factor in conditions_of(self.design, term)}
        sampled = {t.factors[0].name for t in self.design.random_terms if len(t.factors) == 1}
        self._conditions = [k for k in self.facets if k in conditions - sampled]
        self._sampled = [k for k in self.facets if k not in self._conditions]
        self._averaging = {term: self._scores.averaging(term) for term in variances.batches}
        self._parents = Nesting(self.design).parents
        self._is_cullis = False

    def _set_by(self, term: Term) -> set[str]:
        return {name for name, f in self.design.factors.items() if lies_within(term, f)}

    def _true(self, plan: Mapping[str, float]) -> list[Term]:
        """The batches that a repeat would keep. A plan that counts conditions draws them anew."""
        kept = self._fixed_by_unit.union(k for k in self._conditions if k not in plan)
        return [
            term
            for term, (_, part) in self._averaging.items()
            if part > _CANCELLED and kept.issuperset(term.factor_names) and self._is_of_unit(term)
        ]

    def _is_of_unit(self, term: Term) -> bool:
        """Whether a batch's levels belong to a unit or a group of units, and are not common."""
        return bool(self._set_by(term) & self._scores.settled)

    def _varies_with(self, factor: str) -> bool:
        """Whether a random batch lets the units differ in that factor's effects."""
        wanted = {factor, *self.unit.factor_names}
        return any(set(term.factor_names) == wanted for term in self.design.random_terms)

    def truth(self, plan: Mapping[str, float]) -> Floats:
        """The weights that give the variance of the true scores."""
        parts = [absolute for _, absolute in self._averaging.values()]
        return self.variances.only(self._true(plan)) * [*parts, 0.0]

    def sizes(self, n: Sizes) -> dict[str, Any]:
        """The number of levels, or a list of such, for each facet that the user names."""
        names = [*self.facets, RESIDUAL]
        if isinstance(n, Real) and n == 1:
            return dict.fromkeys(names, 1)
        first = [*self._sampled, RESIDUAL][0]
        if not isinstance(n, Mapping | None) and len(self._sampled) > 1:
            raise AnovaError(
                f"Say what n counts, as in n={{'{first}': 3}}. It may name {listed(names)}."
            )
        sizes = {}
        for key, given in (
            n if isinstance(n, Mapping) else {} if n is None else {first: n}
        ).items():
            # With no facet in the model, any new name can only mean the replicates.
            name = key if self._sampled or key in self.design.factors else RESIDUAL
            if name not in names or name in sizes:
                raise unknown(f"factor that varies within '{self.unit.name}' called", key, names)
            values = list(given) if isinstance(given, Iterable) else [given]
            if not values or not all(
                isinstance(v, Real) and 1 <= float(v) < math.inf for v in values
            ):
                raise AnovaError(f"n for '{key}' must be 1 or more, or a list of such: {given!r}.")
            sizes[name] = list(dict.fromkeys(values)) if isinstance(given, Iterable) else given
        return sizes

    def widened(self, sizes: Mapping[str, float]) -> dict[str, Any]:
        """The sizes, with the first facet that they leave free running from 1 to twice its own."""
        counts = self._counts([*self.facets, RESIDUAL], sizes)
        free = [k for k in counts if k not in sizes and k in (self._sampled or [RESIDUAL])]
        facet = [*free, *sizes][0]
        levels = np.linspace(1, max(2 * counts[facet], _CURVE_POINTS / 2), _CURVE_POINTS)
        return {**sizes, facet: np.unique(levels.round().astype(int)).tolist()}

    def own_errors(self) -> tuple[Floats, Floats]:
        """The errors of consistency and of agreement in this study."""
        true, noise = self._true({}), self._scores.noise
        pairs = [(0.0, 0.0) if term in true else pair for term, pair in self._averaging.items()]
        relative, absolute = np.array([*pairs, (noise, noise)]).T
        cullis = self._cullis_errors()
        self._is_cullis = cullis is not None
        return (relative, absolute) if cullis is None else (cullis, cullis + absolute - relative)

    def planned_errors(self, plan: Mapping[str, float]) -> tuple[Floats, Floats]:
        """The same with other numbers of levels, where all units share a facet that is named."""
        true, pairs = self._true(plan), []
        for term, (relative, absolute) in self._averaging.items():
            if term in true or absolute <= _CANCELLED:
                pairs.append((0.0, 0.0))
                continue
            facets = [name for name in self.facets if name in self._set_by(term)]
            is_shared = relative < absolute and set(facets) <= set(plan)
            weight = self._planned(absolute, facets, plan)
            pairs.append((0.0 if is_shared else weight * relative / absolute, weight))
        noise = self._planned(self._scores.noise, [*self.facets, RESIDUAL], plan)
        relative_errors, absolute_errors = np.array([*pairs, (noise, noise)]).T
        return relative_errors, absolute_errors

    def _planned(self, weight: float, facets: Sequence[str], plan: Mapping[str, float]) -> float:
        """A variance's weight under a plan. An effect's is this study's `weight`, in proportion."""
        single = (
            1.0 if self._scores.are_means else weight * math.prod(self._counts(facets, {}).values())
        )
        return single / math.prod(self._counts(facets, plan).values())

    def _counts(self, facets: Sequence[str], plan: Mapping[str, float]) -> dict[str, float]:
        """Each facet's levels within those before it: as planned, or this study's harmonic mean."""
        ordered = lineage(
            sorted(facets, key=lambda k: (k == RESIDUAL, k not in plan)), self._parents
        )
        cells: Indicators = self.unit.block._replace(values=None)
        counts = {}
        for name in (name for name in ordered if name in facets):
            if name == RESIDUAL:
                each = cells.sums(self.design.size)
            else:
                outer, cells = cells, cross([cells, self.design.factors[name].block])
                each = np.bincount(outer.codes[cells.representatives()]).astype(float)
            counts[name] = plan.get(name, 1 / float(np.mean(1 / each)))
        return counts

    def _cullis_errors(self) -> Floats | None:
        """Weights that give Cullis's heritability, or None where plain averages serve or must.

        That is 1 less the mean error variance of two BLUPs' difference over 2σ², which equals the
        batch's effective df over its df. The error that it implies scales with the variances, so
        its tangent at their estimates is a weighted sum, exact there and close over their range.
        """
        design, batches = self.design, self.variances.batches
        is_even = design.is_balanced and np.ptp(self.unit.block.sums(design.size)) == 0
        has_slopes = any(t.random and (t.covariates or t.varying) for t in design.terms)
        if (
            (is_even and np.ptp(design.size) == 0)
            or has_slopes
            or len(self._true({})) > 1
            or not self._scores.are_means
            or not self.variances.estimate.any()
        ):
            return None
        from bayesanova.engines.likelihood.henderson import Equations
        from bayesanova.engines.likelihood.matrices import ModelMatrices

        try:
            matrices = ModelMatrices(self.variances.model, batches, design.size, _CULLIS_SECONDS)
        except LimitError:
            return None
        products = matrices.products(design.size)
        places = [batches.index(bar.terms[0]) for bar in matrices.bars]
        if (own := batches.index(self.unit)) not in places:  # the fixed terms span it
            return None

        def error(variances: Floats) -> float:
            equations = Equations(matrices, products, variances[places] / variances[-1], True)
            precision = equations.traces[places.index(own)] / variances[-1] / self.unit.df
            return float(1 / precision - variances[own])

        estimate = self.variances.estimate
        at = np.maximum(estimate, _LEAST * estimate.sum())
        centre, steps = error(at), _STEP * (at + at[-1] / design.size.sum() * self.unit.levels)
        slopes = np.array([error(at + step) - centre for step in np.diag(steps)]) / steps
        return np.asarray(slopes * centre / (slopes @ at))

    def notes(self, sizes: Mapping[str, float], swept: Mapping[str, Any]) -> Iterator[Note]:
        name = self.unit.name
        counts = self._counts([*self.facets, RESIDUAL], sizes)
        parts = [
            f"{'n' if k in swept else format(size, '.3g')} {'replicate' if k == RESIDUAL else k}"
            for k, size in counts.items()
            if size != 1 or k in sizes
        ]
        over = " × ".join(parts) or "1 replicate"
        text = f"A score is the mean for one '{name}' over {over}."
        if not self._scores.are_means:
            each = "" if self.unit.covariates else " in each condition"
            text = f"A score is one unit's own estimate of '{name}', from {over}{each}."
        if self._is_cullis:
            text += " The study is unbalanced, so scores are BLUPs, as in Cullis's heritability."
        if others := [term.name for term in self._true(sizes) if term is not self.unit]:
            text += f" Its true value includes {listed(others)}."
        fixed_factors = {f for t in self.design.fixed_terms for f in t.factor_names}
        if repeats := [k for k in self._sampled if k in fixed_factors and self._varies_with(k)]:
            text += (
                f" Its interaction with {listed(repeats)} counts as error. If a repeat would use "
                f"the same levels, write ({in_formula(repeats[0])} | {name})."
            )
        yield Note("score", text)
        counted = {tuple(term.factor_names) for term in self.variances.batches}
        fixed = [t.name for t in self.design.batches if not t.random and not t.covariates]
        if fixed := [k for k in self._sampled if k in fixed and (k,) not in counted]:
            text = (
                f"Agreement does not count the fixed differences between levels of {listed(fixed)} "
                f"as error. To count them, write (1 | {in_formula(fixed[0])})."
            )
            yield Note("fixed-left-out", text)
