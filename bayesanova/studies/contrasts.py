"""Planned contrasts, as weights on the rows of a layout."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesanova import limits
from bayesanova.arrays import Floats
from bayesanova.design.skeleton.spaces import Step
from bayesanova.design.skeleton.table import Skeleton
from bayesanova.errors import AnovaError, LimitError
from bayesanova.linalg.blocks import constant
from bayesanova.linalg.span import Span
from bayesanova.studies.assumptions import level_values
from bayesanova.studies.truth import Truth

type Planned = Mapping[str, Mapping[str, Any]]


class Contrast(NamedTuple):
    """The estimate is `rows @ y`, and `step` names the terms that it is worked out from."""

    name: str
    rows: Floats
    step: Step


def planned_contrasts(skeleton: Skeleton, truth: Truth, planned: Planned | None) -> list[Contrast]:
    """Read `{name: {term: {level: weight}}}` against a layout."""
    form = "contrasts maps names to a term's weights, as in {'b - a': {'g': {'a': -1, 'b': 1}}}"
    if planned is not None and not isinstance(planned, Mapping):
        raise AnovaError(f"{form}.")
    design, contrasts = skeleton.design, []
    for name, given in (planned or {}).items():
        if not isinstance(given, Mapping) or len(given) != 1:
            raise AnovaError(f"{form}; '{name}' is {given!r}.")
        if str(name) in design.row_names:
            raise AnovaError(
                f"'{name}' is already a row of the table. Give the contrast another name."
            )
        ((source, levels),) = given.items()
        term = design.term(source)
        place = design.terms.index(term)
        if term.random or not term.is_batch:
            raise AnovaError(
                f"A contrast compares the levels of a fixed term, and '{term.name}' is not one."
            )
        if term.name not in truth.coefficients and truth.sds[:, place].any():
            raise AnovaError(
                f"The power of '{name}' depends on which levels of '{term.name}' differ, and an SD "
                f"does not say. Give effects={{'{term.name}': ...}} instead."
            )
        weights = level_values(term, levels, "weights")
        if not weights.any() or abs(weights.sum()) > 1e-9 * np.abs(weights).sum():
            raise AnovaError(f"The weights of '{name}' must add up to zero, and not all be zero.")
        contrasts.append(_least_squares(str(name), skeleton, skeleton.steps[place], weights))
    return contrasts


def _least_squares(name: str, skeleton: Skeleton, step: Step, weights: Floats) -> Contrast:
    """The contrast of a term's level means, adjusted as the term's own row is.

    That is impossible for one which cuts across strata, such as two varieties at one dose in a
    split plot. It is then adjusted only for the fixed terms that share no factor with the term.
    """
    design = skeleton.design
    term = design.terms[step.term]
    if term.levels * design.n > limits.DENSE_COLUMNS**2 / 2:
        raise LimitError(
            f"'{term.name}' has too many levels for the power of a contrast among them."
        )
    others = {m for m in step.after if design.terms[m].name not in term.within}
    apart = {
        m
        for m in others.difference(skeleton.random)
        if set(design.terms[m].factors).isdisjoint(term.factors)
    }
    columns = term.block.times(np.eye(term.levels))
    for after in (others, apart):
        blocks = [constant(design.n), *(design.terms[m].block for m in sorted(after))]
        left = Span(blocks, design.weights).residuals(columns) * design.size
        gram = left @ columns.T
        floor = 1e-10 * (columns**2 @ design.size).max()
        values, vectors = np.linalg.eigh(gram)
        vectors, values = vectors[:, values > floor], values[values > floor]
        solution = vectors @ (weights @ vectors / values)
        if np.abs(gram @ solution - weights).max() < 1e-7 * np.abs(weights).max():
            return Contrast(name, solution @ left, Step(step.term, frozenset(after)))
    raise AnovaError(f"This layout cannot estimate '{name}': it is confounded with another term.")
