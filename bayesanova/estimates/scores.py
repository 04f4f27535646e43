"""What is measured of each unit: its mean, or its own effect or slope, as weights on its rows."""

from dataclasses import dataclass, replace

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.factor_slopes import add_bases
from bayesanova.design.terms import Factor, Term, lies_within
from bayesanova.errors import AnovaError
from bayesanova.linalg.indicators import Indicators, cross, parents
from bayesanova.linalg.regression import regression_weights


@dataclass(frozen=True, eq=False)
class Scores:
    """`count` units' scores. An effect with several df has a score for each contrast.

    weights: contrasts × rows: each row's part in its unit's score.
    settled: the factors that do not vary within a unit.
    """

    design: Design
    units: Indicators
    count: int
    weights: Floats
    settled: frozenset[str]
    are_means: bool

    @property
    def noise(self) -> float:
        """What the residual's variance adds to a score's, on average."""
        return float(np.sum(self.weights**2 / self.design.size)) / len(self.weights) / self.count

    def averaging(self, term: Term) -> tuple[float, float]:
        """What a batch's variance adds to half that of two units' difference, and to one unit's."""

        def squares(levels: Indicators) -> float:
            sums = [levels.sums(weights * term.centred_values) for weights in self.weights]
            return float(np.sum(np.square(sums))) / len(sums) / self.count

        absolute = squares(cross([self.units, term.block]))
        if any(lies_within(term, self.design.factors[name]) for name in self.settled):
            return absolute, absolute
        common = squares(cross([term.block]))
        return max(self.count * absolute - common, 0.0) / (self.count - 1), absolute


def conditions_of(design: Design, term: Term) -> tuple[Factor, ...]:
    """The factors that stand left of a term's `|` or `||`."""
    bar = _bar(design, term)
    return tuple(f for f in term.factors if not all(f in other.factors for other in bar))


def _bar(design: Design, term: Term) -> list[Term]:
    return [term] if term.bar is None else [t for t in design.batches if t.bar == term.bar]


def scores_of(design: Design, term: Term) -> Scores:
    """A batch's levels' means or, for a row such as `a|g` or `x|g`, each unit's estimate of it."""
    conditions = conditions_of(design, term)
    units = cross([factor.block for factor in term.factors if factor not in conditions])
    settled = frozenset(k for k, f in design.factors.items() if parents(units, f.block) is not None)
    if not (conditions or term.covariates):
        weights = regression_weights(units, [np.ones(design.n)], design.size)
        return Scores(design, units, units.levels, weights, settled, True)

    bar = [replace(t, varying=conditions_of(design, t)) for t in _bar(design, term)]
    slopes = [own for t in add_bases(bar, False) for own in t.contrasts if own.covariates]
    columns = [np.ones(design.n), *(own.centred_values / own.unit for own in slopes)]
    fits = regression_weights(units, columns, design.size)[1:]
    wanted = [k for k, own in enumerate(slopes) if own.row == term.name]
    # A unit that lacks a condition, or has one value of the covariate, has no score.
    gains = np.array([units.sums(fits[k] * columns[1 + k]) for k in wanted])
    has_score = np.isclose(gains, 1).all(axis=0)
    if has_score.sum() < 2:
        raise AnovaError(
            f"Fewer than two units have the rows to estimate '{term.name}' for themselves, so it "
            "has no reliability. effects() gives each unit's pooled estimate."
        )
    weights = np.array([fits[k] / slopes[k].unit for k in wanted]) * has_score[units.codes]
    return Scores(design, units, int(has_score.sum()), weights, settled, False)
