"""Contrasts that are built factor by factor: polynomial trends, and differences of differences."""

import math
import re
from contextlib import suppress
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csr_array, kron

from bayesanova import limits
from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.terms import Factor
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.estimates.combinations import Sparse
from bayesanova.estimates.comparisons import Comparisons, all_pairs, difference_names, planned
from bayesanova.estimates.grid import Grid
from bayesanova.notes import Note

_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
_MOST_LISTED = 12
# A label that holds one number, such as '0.2', '10 mg' or 'week-4'.
_NUMBERED = re.compile(r"(\D*?)((?:(?<!\w)-)?(?:\d+\.?\d*|(?<!\w)\.\d+)(?:[eE][-+]?\d+)?)(\D*)")


def factorial_contrasts(
    design: Design, grid: Grid, poly: bool, control: Any, sign: str
) -> tuple[Comparisons, Factor, list[Note]]:
    """Every product of one contrast for each of the term's factors, their names, and notes.

    A factor's contrasts are its trends if `poly` and its levels are numbers or, if no factor's
    are, stand for some. Otherwise they are its pairs, or its levels against the `control`.
    """
    cells = grid.cells.take(grid.levels.block.representatives()).codes
    levels = [np.unique(cells[factor.name], return_inverse=True) for factor in grid.term]
    if lone := [f.name for f, (own, _) in zip(grid.term, levels, strict=True) if len(own) < 2]:
        raise AnovaError(
            f"There are no levels of {listed(lone)} to compare. Give two or more values in at=."
        )
    values = [
        _numbers(f, own) if poly else None for f, (own, _) in zip(grid.term, levels, strict=True)
    ]
    # Arms and sexes have codes too, so codes count only where no label holds a number.
    if poly and all(own is None for own in values):
        values = [_codes(design, f, own) for f, (own, _) in zip(grid.term, levels, strict=True)]
    if poly and all(own is None for own in values):
        raise AnovaError(
            f"custom='poly' needs numbers or ordered levels, and those of '{grid.levels.name}' are "
            f"{listed(grid.term[0].labels)}. Recode them, or give the weights with custom=."
        )
    controls = _controls(grid, control)
    matrices, names, notes = [], [], []
    for factor, (codes, _), numbers in zip(grid.term, levels, values, strict=True):
        if numbers is None:
            weights, own = _differences(factor, codes, controls.get(factor.name), sign)
            names.append([f"({name})" for name in own])
        else:
            weights = polynomials(numbers)
            names.append(list(_DEGREES[: len(weights)]))
            notes += _trend_notes(factor.name, numbers, weights)
        matrices.append(csr_array(weights))
    if (count := math.prod(map(len, names))) > limits.CONTRASTS:
        raise LimitError(
            f"There are {count:,} interaction contrasts, and the limit is {limits.CONTRASTS:,}. "
            "Compare with one cell by control=, or choose some levels with at=."
        )
    whole = csr_array(reduce(lambda a, b: kron(a, b, format="csr"), matrices))
    places = np.ravel_multi_index([at for _, at in levels], [len(own) for own, _ in levels])
    present = whole[:, places]
    # Nesting can rule a cell out, and with it every contrast that needs it.
    kept = np.flatnonzero(np.diff(present.indptr) == np.diff(whole.indptr))
    if not len(kept):
        raise AnovaError(
            f"The factors of '{grid.levels.name}' do not cross, so there are no differences of "
            "differences. Leave interaction= out."
        )
    labels = [":".join(parts) for parts in product(*names)]
    return *planned(grid, present[kept], [labels[k] for k in kept]), notes


def polynomials(values: Floats) -> Floats:
    """Degrees × levels: orthogonal polynomials that rise at the top.

    As in emmeans, they are the tables' whole numbers for equal steps, and otherwise of length 1.
    """
    steps = np.diff(np.sort(values))
    is_even = np.allclose(steps, steps[:1], rtol=1e-9, atol=0)
    x = np.array([*map(Fraction, (values.argsort().argsort() if is_even else values).tolist())])
    rows = [x**0]
    for _ in _DEGREES[: len(x) - 1]:
        row = x * rows[-1]
        for lower in rows[-2:]:
            row = row - lower * (row @ lower) / (lower @ lower)
        row = row * math.lcm(*(weight.denominator for weight in row))
        rows.append(row / math.gcd(*map(int, row)))
    if is_even:
        return np.array(rows[1:], dtype=float).reshape(-1, len(x))
    weights = np.array([row / np.abs(row).max() for row in rows[1:]], dtype=float)
    return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True))


def _numbers(factor: Factor, codes: Ints) -> Floats | None:
    """Some levels as distinct numbers, if their labels differ in nothing else."""
    matches = [match for code in codes if (match := _NUMBERED.fullmatch(factor.labels[code]))]
    values = np.array([float(match[2]) for match in matches])
    is_alike = len({(match[1], match[3]) for match in matches}) == 1
    return values if is_alike and len(set(values)) == len(codes) else None


def _codes(design: Design, factor: Factor, codes: Ints) -> Floats | None:
    """The numbers under a file's value labels, or the places of ordered categories."""
    column = design.source.columns[factor.column]
    if factor.made_from:
        return None
    rows = np.flatnonzero(design.kept)[factor.block.representatives()[codes]]
    cells = rows if column.codes is None else column.codes[rows]
    values = np.asarray(column.values[cells], dtype=float)
    if np.isnan(values).any() and column.ordered and not column.is_nominal:
        values = cells.astype(float)
    return values if np.isfinite(values).all() and len(set(values)) == len(codes) else None


def _trend_notes(name: str, values: Floats, weights: Floats) -> list[Note]:
    if not len(weights) or len(values) > _MOST_LISTED:
        return []
    at, linear = (
        ", ".join(f"{x:.4g}" for x in own[values.argsort()]) for own in (values, weights[0])
    )
    return [Note("trend-weights", f"The linear contrast weighs '{name}' at {at} by {linear}.")]


def _differences(
    factor: Factor, codes: Ints, control: int | None, sign: str
) -> tuple[Sparse, tuple[str, ...]]:
    if control is None:
        pairs = all_pairs(np.zeros(len(codes), dtype=np.intp))
        assert pairs.second is not None
        first, second = pairs.first, pairs.second
    else:
        others, own = np.flatnonzero(codes != control), np.flatnonzero(codes == control)
        first, second = np.repeat(others, len(own)), np.tile(own, len(others))
    names = difference_names(Factor(factor.name, codes, factor.labels), first, second, sign)
    each = csr_array((np.ones(len(codes)), (np.arange(len(codes)),) * 2))
    return each[first] - each[second], tuple(names.labels[code] for code in names.codes)


def _controls(grid: Grid, control: Any) -> dict[str, int]:
    """Each factor's control: those of a cell, or the level of the one factor that has it."""
    if control is None:
        return {}
    if isinstance(control, tuple) and len(control) == len(grid.term):
        return {f.name: f.code_of(level) for f, level in zip(grid.term, control, strict=True)}
    found = {}
    for factor in grid.term:
        with suppress(AnovaError):
            found[factor.name] = factor.code_of(control)
    if len(found) == 1:
        return found
    row = np.flatnonzero(grid.levels.codes == grid.levels.code_of(control))[0]
    return {factor.name: int(grid.cells.codes[factor.name][row]) for factor in grid.term}
