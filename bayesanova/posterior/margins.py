"""What a fixed batch's effects add to the coarser rows under the classical side conditions.

The model leaves a main effect and its interactions free to trade a constant, and a trend and its
lack of fit a slope. The data identify only the sum, which the marginal s gives to the coarser row.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.nesting import Cells, Nesting
from bayesanova.design.terms import Term
from bayesanova.linalg.batched import transfer
from bayesanova.linalg.indicators import Indicators
from bayesanova.linalg.regression import regression_weights


class Margin(NamedTuple):
    """Each coefficient of a finer batch, at `places`, adds `weights` of itself to a level."""

    places: Ints
    levels: Ints
    weights: Floats

    def add(self, effects: Floats, coefficients: Floats) -> None:
        transfer(effects, self.levels, coefficients, self.places, self.weights)


def level_weights(nesting: Nesting, batch: Term) -> Floats:
    """Each level's part in a marginal mean: nested levels divide their parent's equally."""
    rows, factors = batch.block.representatives(), nesting.design.factors
    names = [*batch.factor_names, *nesting.implied(batch)]
    cells = Cells(batch.levels, {name: factors[name].codes[rows] for name in names})
    weights = np.ones(batch.levels)
    for name in names:
        if above := [parent for parent in nesting.parents[name] if parent in names]:
            outer, inner = cells.only(above).groups(), cells.only([*above, name]).groups()
            weights /= np.bincount(outer.codes[inner.representatives()])[outer.codes]
    return np.asarray(weights / weights.sum())


def margins(
    design: Design, batch: Term, spanned: Mapping[str, Indicators], weights: Floats
) -> Iterator[tuple[Term, Margin]]:
    """The batch's part in each row that it spans.

    That is its mean in each of the row's levels or, beside slopes on covariates that the batch's
    levels determine, its regression on them there.
    """
    rows, part = batch.block.representatives(), design.slices[batch.name]
    alike: dict[frozenset[str], list[Term]] = {}
    for term in (term for term in design.terms if term.name in spanned):
        if not batch.covariates or (term.is_batch and term.covariates == batch.covariates):
            alike.setdefault(frozenset(term.factor_names), []).append(term)
    for terms in alike.values():
        slopes = [term for term in terms if term.covariates != batch.covariates]
        columns = [np.ones(batch.levels), *(t.centred_values[rows] / t.unit for t in slopes)]
        fits = regression_weights(spanned[terms[0].name]._replace(values=None), columns, weights)
        for term in terms:
            fit = fits[1 + slopes.index(term)] / term.unit if term in slopes else fits[0]
            yield term, Margin(np.arange(part.start, part.stop), spanned[term.name].codes, fit)


def keeps_its_mean(design: Design, batch: Term) -> bool:
    """Whether it is a batch of slopes whose common slope has no coarser row, as in `a / x`."""
    if not (batch.is_batch and batch.covariates) or batch.within:
        return False
    return all(term.covariates != batch.covariates for term in design.covariate_terms)
