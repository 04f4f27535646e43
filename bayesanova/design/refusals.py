"""What cannot be analysed: an exact fit, an absurd offset, unlike responses in a comparison."""

from collections.abc import Mapping

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.design.terms import Response
from bayesanova.design.variables import spelt
from bayesanova.errors import AnovaError, listed
from bayesanova.linalg.indicators import Indicators, constant
from bayesanova.linalg.rank import rank
from bayesanova.linalg.span import Span, essential, iterated_residuals, split_largest


def require_same_response(designs: Mapping[str, Design]) -> None:
    """Raise an `AnovaError` unless these named designs model the same values in the same way."""
    (first, reference), *others = designs.items()
    for name, design in others:
        ours, theirs = reference.observed, design.observed
        if design.n != reference.n:
            fault = (
                f"use {reference.n:,} and {design.n:,} rows. Drop the rows that are incomplete for "
                "either formula, and fit both again"
            )
        elif not any(np.array_equal(a, b) for a in _as_read(ours) for b in _as_read(theirs)):
            fault = (
                f"model different values, '{ours.name}' and '{theirs.name}'. Fit both to the same "
                "rows in the same order, with the same transformation of the response"
            )
        elif (
            ours.trials is not None
            and theirs.trials is not None
            and (ours.trials != theirs.trials).any()
        ):
            fault = "have different numbers of trials. Fit both to the same data"
        elif design.response_type.is_continuous != reference.response_type.is_continuous:
            fault = (
                f"are {reference.options.family} and {design.options.family}: one gives "
                "densities and the other probabilities. Compare families for counts only with one "
                "another"
            )
        else:
            continue
        raise AnovaError(f"'{first}' and '{name}' cannot be compared, because they {fault}.")


def _as_read(response: Response) -> list[Floats]:
    """Its values. Those of categories are codes, so it is also the numbers that they stand for."""
    if not response.categories:
        return [response.values]
    return [response.values, np.take(response.ratings, response.values.astype(np.intp))]


def require_zeros(design: Design) -> None:
    """Raise an `AnovaError` if extra zeros are to be modelled, and there are no zeros at all."""
    if design.inflation and design.response and design.response.values.all():
        raise AnovaError(
            f"'{design.response.name}' has no zeros, so it has no extra ones to model. Leave out "
            "zero_inflation=."
        )


# No exposure has a log this large, and no two have logs this far apart.
_LARGEST_OFFSET, _WIDEST_OFFSET = 50.0, 25.0


def require_offset_on_link_scale(design: Design) -> None:
    """Raise an `AnovaError` for an offset that cannot be a log, such as the exposure itself."""
    offset, link = design.offset, design.response_type.link.name
    if design.offset_sum is None or link == "identity":
        return
    if np.abs(offset).max() > _LARGEST_OFFSET or np.ptp(offset) > _WIDEST_OFFSET:
        remedy = f"If it is an exposure, write offset(log({spelt(design.offset_sum)}))."
        if offset.min() < 0:
            remedy = "Put it on that scale, or make it a covariate."
        raise AnovaError(
            f"An offset is added to the {link} of the mean, and '{design.offset_sum}' runs from "
            f"{offset.min():.4g} to {offset.max():.4g}, which is absurd on that scale. {remedy}"
            + " Leave out the rows where it is 0."
            * (offset.min() == 0).item()
        )


# Residuals this small beside the response's SD, or beside its size, are rounding error.
_BESIDE_SPREAD = 1e-9
_BESIDE_SIZE = 4e-16
_SMALL_REMAINDER, _FEW_BLOCKS = 300, 30


def require_residual_variation(design: Design) -> None:
    """Raise an `AnovaError` if a continuous response leaves its noise nothing to explain."""
    if not design.response_type.is_continuous:
        return
    response = design.observed
    y = design.response_type.link.forward(response.values) - design.offset
    if np.ptp(y) <= _BESIDE_SIZE * np.abs(y).max():
        raise AnovaError(
            f"'{response.name}' is constant, so there is no residual variation, or any other, "
            "to analyse."
        )
    if design.residual_df and fits_within(design, y, rounding_floor(y)):
        spanned = {name for term in design.terms for name in term.within}
        raise AnovaError(
            f"There is no residual variation: '{response.name}' is fitted exactly by "
            f"{listed(term.name for term in design.terms if term.name not in spanned)}. Look for "
            "values that were copied or computed from one another, or leave out the finest term."
        )
    if (repeated := design.repeated) is not None:
        blocks = [constant(design.n), repeated.unit.block, *(term.block for term in design.terms)]
        if _fits(blocks, y, rounding_floor(y)) and rank(blocks) < design.n:
            raise AnovaError(
                f"There is no residual variation within each '{repeated.unit.name}', so the "
                f"correlations of {repeated.written} would be 1. Keep one row for each unit."
            )
    if design.sigma_by is None:
        return
    remedy = "Drop sigma_by, or merge the level with another."
    if repeated is not None and repeated.is_heterogeneous:
        remedy = "Leave out those rows, as is usual for the baseline of a change from baseline."
    for code, label in enumerate(design.sigma_by.labels):
        part = design.blocks_on(design.sigma_by.rows[code])
        own = y[design.sigma_by.rows[code]]
        # A level with no residual df is always fitted exactly, but its SD draws on the other
        # levels.
        if np.ptp(own) == 0 or (_fits(part, own, rounding_floor(own)) and rank(part) < len(own)):
            raise AnovaError(
                f"There is no residual variation where {design.sigma_by.name} is '{label}', so "
                f"its SD cannot be estimated. {remedy}"
            )


def rounding_floor(y: Floats) -> float:
    """The size of residuals that are only rounding error in y."""
    return float(_BESIDE_SPREAD * y.std() + _BESIDE_SIZE * np.abs(y).max())


def fits_within(design: Design, y: Floats, tolerance: float) -> bool:
    """Whether the SD of the least-squares residuals, every term fixed, is at most `tolerance`."""
    if (layout := design.layout) is not None:
        cells = layout.cells
        if (y - y[cells.representatives()][cells.codes]).std() > 2 * tolerance:
            return False
        if layout.replicates == 1 and not len(layout.missing):
            left = layout.lattice.sums_of_squares(cells.sums(y - y.mean()))[1]
            return bool(left <= design.n * tolerance**2)
    return _fits([constant(design.n), *(term.block for term in design.terms)], y, tolerance)


def _fits(blocks: list[Indicators], y: Floats, tolerance: float) -> bool:
    kept = essential(blocks)
    rest = split_largest(kept)[1]
    if len(rest) <= _FEW_BLOCKS and sum(block.levels for block in rest) <= _SMALL_REMAINDER:
        left = Span(kept).residuals(y - y.mean())
    else:
        left = iterated_residuals(kept, y - y.mean(), np.ones(len(y)), tolerance)
    return bool(left.std() <= tolerance)
