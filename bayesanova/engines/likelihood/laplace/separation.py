"""Rows that the fixed terms predict perfectly, and the half event that keeps their fit finite."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.design.design import Design
from bayesanova.design.terms import Term
from bayesanova.engines.likelihood.fixed import FixedPart
from bayesanova.linalg.cholesky import gram_of
from bayesanova.linalg.indicators import sums_all, times_all
from bayesanova.linalg.span import independent_columns
from bayesanova.model.approximation import Approximation, Iterate, RowLikelihood
from bayesanova.model.covariance import random_effects_terms
from bayesanova.model.model import Model


class Finite(NamedTuple):
    """The `rows` to fit, the `separated` ones that were altered, and a fit of X to them."""

    rows: RowLikelihood
    separated: Bools
    coefficients: Floats


def finite_response(model: Model, fixed: FixedPart) -> Finite:
    """The response, with half an event shared out for each direction in which the fit runs off.

    A binomial response gains as many non-events. For one empty group this is Haldane's correction.
    """
    family, y, size = model.family, model.design.observed.values, model.design.size
    rows = RowLikelihood(family, y, size, params=family.start)
    coefficients, drift = _regression(model, fixed, rows)
    separated = (np.abs(drift) > 0.1) & (size > 0) & (not family.is_continuous)
    if separated.any():
        lengths = gram_of(fixed.blocks, size).diagonal()
        held = len(independent_columns(gram_of(fixed.blocks, size * ~separated), lengths)[0])
        added = 0.5 * max(1, fixed.rank - held) * separated / separated.sum()
        y, size = family.with_events(y, size, added)
        rows = replace(rows, y=y, size=size)
        coefficients, _ = _regression(model, fixed, rows)
    return Finite(rows, separated, coefficients)


def without_rows(design: Design, rows: Bools, fixed: FixedPart) -> Design:
    """What the likelihood reads of a design, on the other rows. Levels may be left with none.

    A factor left of a bar becomes its contrasts, which are slopes like any other.
    """

    def rest(values: Floats | None) -> Floats | None:
        return None if values is None else values[~rows]

    def shortened(term: Term) -> Term:
        random = term not in fixed.terms
        values = rest(term.columns(centred=term.bar is None and random).values)
        return replace(term, codes=term.codes[~rows], values=values, centring=(), random=random)

    terms = [shortened(part) for term in design.terms for part in term.contrasts]
    kept, response = design.kept.copy(), design.observed
    kept[kept] = ~rows
    return replace(
        design,
        terms=tuple(_without_repeated_slopes(terms)),
        response=replace(response, values=response.values[~rows], trials=rest(response.trials)),
        offset=design.offset[~rows],
        inflation=design.inflation and design.inflation.take(~rows),
        kept=kept,
        layout=None,
    )


def _without_repeated_slopes(terms: list[Term]) -> list[Term]:
    """Less the correlated slopes that others make up, as when a condition has lost its rows."""
    for bar in random_effects_terms([term for term in terms if term.random]):
        if bar.pairs:
            columns = np.array([term.block.multipliers for term in bar.terms])
            gram = columns @ columns.T
            spare = np.delete(range(bar.size), independent_columns(gram, gram.diagonal())[0])
            terms = [term for term in terms if term not in [bar.terms[k] for k in spare]]
    return terms


def _regression(model: Model, fixed: FixedPart, rows: RowLikelihood) -> tuple[Floats, Floats]:
    """Newton's method without random terms, and the change in eta that it would make next.

    That change vanishes at a maximum, but stays near 1 in rows that are on their way to infinity.
    """
    blocks, offset = fixed.blocks, model.design.offset

    def solve(current: Iterate, near: Approximation) -> Iterate:
        gram = gram_of(blocks, near.weights)
        gram += np.diag(1e-14 * gram.diagonal() + 1e-200)
        step = np.linalg.solve(gram, sums_all(blocks, near.score))
        return Iterate(
            current.coefficients + step, current.scaled, near.eta + times_all(blocks, step)
        )

    rough, _ = fixed.least_squares(model.family.rough_eta(rows.y, rows.size) - offset)
    start = Iterate(rough, np.zeros(len(rough)), offset + times_all(blocks, rough))
    for current, near, target in rows.irls(start, start.eta, solve):
        drift = target.eta - current.eta
        # A measurement cannot be separated, so a rough fit will do.
        if near.score @ drift < (1e-2 if model.family.is_continuous else 1e-6):
            break
    return current.coefficients, drift
