"""F tests of repeated measures, corrected for contrasts that differ in variance or correlate.

Each unit's means are turned into orthonormal contrasts of a row's within-unit factors. The row's
F test takes their covariance to be spherical, and epsilon says how far it is from that (Greenhouse
and Geisser 1959; Huynh and Feldt 1976, with Lecoutre's 1991 correction for several groups).

Treatments that were randomised within blocks have the same layout and need no correction, which
with few blocks would cost most of their power. So the data decide, unless the user says.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.terms import Factor, Term, cell_labels
from bayesanova.engines.classical.table import Analysis
from bayesanova.errors import AnovaError, listed, unknown
from bayesanova.linalg.indicators import constant, cross, parents
from bayesanova.linalg.span import Span
from bayesanova.notes import Note
from bayesanova.tables.numbers import p_statement

COLUMNS = ("epsilon", "df", "den_df", "F", "p_gg", "p_hf", "mauchly_p")
# Epsilon needs a matrix with a row and a column for each cell.
_MOST_CELLS = 1_000
_ALPHA = 0.05
# The level at which epsilon shows non-sphericity. A needless correction costs most on few df.
_LEVEL, _LEVEL_ON_FEW_DF, _FEW_DF = 0.1, 0.05, 3
# With fewer of the coarsest units, an empty cell is more likely a lost plot than a missed visit.
_MANY_UNITS = 8


class Sphericity(NamedTuple):
    """The table's own notes say why any other row within units has no correction.

    Its `attrs["corrected"]` are the rows whose corrected test is the one to report.

    corrected: those rows, with their units.
    reversals: the notes on rows that are significant only without their correction.
    gaps:      why there is no correction, where a reader would miss one.
    """

    table: pd.DataFrame
    corrected: dict[str, "Repeats"]
    reversals: list[Note]
    gaps: list[Note]


class Repeats(NamedTuple):
    """Units, and the factors of a row that vary within them. `places` are in units × cells."""

    unit: Term
    factors: tuple[Factor, ...]
    places: Ints
    counts: Ints


def sphericity(analysis: Analysis, repeated: Collection[str] | None = None) -> Sphericity:
    """The corrected test of each fixed row that has more than one contrast within units.

    `repeated` names the factors that need it; None leaves that to the data.
    """
    skeleton = analysis.skeleton
    design = skeleton.design
    # Coarsest first, since id:a is no subject where id is one.
    units = sorted(
        (t for t in design.batches if t.random and not t.covariates), key=lambda t: t.levels
    )
    fixed = {factor for term in design.fixed_terms for factor in term.factors}

    @cache
    def varying(unit: Term) -> frozenset[Factor]:
        return varying_within(design, unit)

    @cache
    def gap_in(unit: Term) -> str | None:
        whole = repeats_in(
            unit, tuple(f for f in design.factors.values() if f in varying(unit) & fixed)
        )
        return _gap(whole) if whole else None

    if repeated:
        _require_within(repeated, fixed, [factor for unit in units for factor in varying(unit)])
    rows, pooled, gaps, corrected = {}, [], [], {}
    for row, step in enumerate(skeleton.steps):
        term = design.terms[step.term]
        if term.random:
            continue
        candidates = []
        for unit in units:
            factors = tuple(f for f in term.factors if f in varying(unit))
            if math.prod(f.levels - 1 for f in factors) < 2 or not (
                own := repeats_in(unit, factors)
            ):
                continue
            is_named = any(factor.name in (repeated or ()) for factor in factors)
            candidates += [unit] * (is_named or repeated is None)
            scatter = _scatter(analysis, row, own, varying(unit))
            if scatter is not None:
                cells = math.prod(f.levels for f in varying(unit) & fixed)
                rows[term.name] = _corrected(analysis, row, scatter, cells)
                df = analysis.tests.den_df[row] / len(scatter)
                is_shown = rows[term.name][-1] < _ALPHA or _has_low_epsilon(scatter, df)
                if is_named or (repeated is None and is_shown):
                    corrected[term.name] = own
                break
        else:
            if gap := next(filter(None, map(gap_in, candidates)), None):
                gaps.append((term.name, gap))
            elif candidates:
                pooled.append(term.name)
    index = pd.Index(list(rows), name="source", dtype=str)
    table = pd.DataFrame(np.reshape(list(rows.values()), (-1, len(COLUMNS))), index, COLUMNS)
    reasons = []
    if gaps:
        text = (
            f"There is no sphericity correction for {listed(name for name, _ in gaps)}, because "
            f"{gaps[0][1]}. If these are repeated measures, mixed_model() with a term such as "
            "us(time | id) needs no correction, and keeps the incomplete units."
        )
        reasons.append(Note("no-sphericity", text))
    notes = [note for note in reasons if units[0].levels >= _MANY_UNITS]
    if pooled:
        text = (
            f"There is no sphericity correction for {listed(pooled)}. It needs equally many rows "
            "in every cell of every unit, and an error term of its own for each row, as "
            "Error(id / (a * b)) gives."
        )
        reasons.append(Note("no-sphericity", text))
    table.attrs |= {"notes": tuple(reasons), "corrected": tuple(corrected)}
    reversals = _reversals(analysis, table if repeated is None else table.loc[list(corrected)])
    return Sphericity(table, corrected, list(reversals), reasons if repeated else notes)


def _require_within(names: Iterable[str], fixed: set[Factor], varying: list[Factor]) -> None:
    known = {factor.name: factor for factor in fixed}
    for name in names:
        if name not in known:
            raise unknown("fixed factor, for repeated=, called", name, sorted(known))
        if known[name] not in varying:
            raise AnovaError(
                f"repeated= names '{name}', which varies within no random term. Write the units "
                "that were measured repeatedly as one, as in (1 | id)."
            )


def varying_within(design: Design, unit: Term) -> frozenset[Factor]:
    return frozenset(f for f in design.factors.values() if parents(unit.block, f.block) is None)


def between_units(design: Design, unit: Term, terms: Iterable[Term]) -> Span:
    """On the units: the span of the terms, without their factors that vary within units."""
    one, first = constant(unit.levels), unit.block.representatives()
    blocks, varying = [one], varying_within(design, unit)
    for term in terms:
        parts = cross([one, *(f.block.take(first) for f in term.factors if f not in varying)])
        blocks.append(parts._replace(values=None if term.values is None else term.values[first]))
    return Span(blocks, None)


def repeats_in(unit: Term, factors: tuple[Factor, ...]) -> Repeats | None:
    """None unless the units hold a fair share of the cells."""
    cells = math.prod(factor.levels for factor in factors)
    if cells > _MOST_CELLS or unit.levels * cells > 2 * len(unit.codes):
        return None
    shape = (unit.levels, *(factor.levels for factor in factors))
    places = np.ravel_multi_index((unit.codes, *(factor.codes for factor in factors)), shape)
    counts = np.bincount(places, minlength=unit.levels * cells).reshape(unit.levels, cells)
    return Repeats(unit, factors, places, counts)


def _gap(repeats: Repeats) -> str | None:
    """The first empty cell in words. Blocks that are all incomplete were planned so."""
    unit, factors, _, counts = repeats
    is_short = (counts == 0).any(axis=1)
    if not is_short.any() or is_short.all():
        return None
    level, cell = np.argwhere(counts == 0)[0]
    codes = np.array([np.unravel_index(cell, [factor.levels for factor in factors])])
    others = f", and {is_short.sum() - 1} more lack a cell" if is_short.sum() > 1 else ""
    label = cell_labels(factors, codes)[0]
    return f"level '{unit.labels[level]}' of '{unit.name}' has no value at '{label}'{others}"


def _scatter(
    analysis: Analysis, row: int, repeats: Repeats, varying: frozenset[Factor]
) -> Floats | None:
    """The contrasts' residual sums of squares and products, if they are the row's error term."""
    from scipy.linalg import helmert

    skeleton, (unit, factors, places, counts) = analysis.skeleton, repeats
    errors = np.flatnonzero(skeleton.errors[row])
    if len(errors) != 1 or np.isnan(analysis.tests.F[row]) or np.ptp(counts):
        return None
    centred = analysis.y - analysis.y.mean()
    means = np.bincount(places, centred).reshape(counts.shape) / counts
    scores = reduce(np.kron, [helmert(factor.levels) for factor in factors]) @ means.T
    # What differs between the units, and has its interaction with these factors in the model.
    terms = (t for t in skeleton.design.terms if t.name != skeleton.names[errors[0]])
    interacting = (term for term in terms if varying & {*term.factors} == {*factors})
    span = between_units(skeleton.design, unit, interacting)
    left = span.residuals(scores)
    scatter: Floats = left @ left.T * counts[0, 0] * skeleton.design.size[0]
    has_df = len(scores) * (unit.levels - span.rank) == skeleton.df[errors[0]]
    has_squares = math.isclose(scatter.trace(), analysis.sums[errors[0]], rel_tol=1e-6)
    return scatter if has_df and has_squares else None


def _corrected(analysis: Analysis, row: int, scatter: Floats, cells: int) -> list[float]:
    from scipy.special import fdtrc

    df, den_df, ratio = analysis.skeleton.df[row], analysis.tests.den_df[row], analysis.tests.F[row]
    size = len(scatter)
    spare, shares = den_df / size, np.linalg.eigvalsh(scatter / scatter.trace())
    epsilon = 1 / (size * shares @ shares)
    above, below = (spare + 1) * size * epsilon - 2, size * (spare - size * epsilon)
    huynh_feldt = min(above / below, 1) if below > 1e-9 else 1 if spare > 1 else math.nan
    p_gg, p_hf = (fdtrc(e * df, e * den_df, ratio) for e in (epsilon, huynh_feldt))
    return [
        epsilon,
        epsilon * df,
        epsilon * den_df,
        ratio,
        p_gg,
        p_hf,
        mauchly(shares, spare, cells),
    ]


def _has_low_epsilon(scatter: Floats, df: float) -> bool:
    """John's test of sphericity, which unlike Mauchly's needs no more units than levels.

    Its statistic, the sum of the eigenvalues' squared shares, is taken to follow the beta
    distribution that has its exact range, mean and variance.
    """
    from scipy.special import betaincc

    size = len(scatter)
    if df < 2:
        return False
    total, least = df * size, 1 / min(df, size)
    mean = (df + size + 1) / (total + 2)
    spread = 2 * (df**2 + size**2) + 5 * (total + df + size + 1)
    square = (total * (df + size + 1) ** 2 + 4 * spread) / ((total + 2) * (total + 4) * (total + 6))
    shape = (mean - least) * (1 - mean) / (square - mean**2) - 1
    a, b = shape * np.array([mean - least, 1 - mean]) / (1 - least)
    found = (((scatter / scatter.trace()) ** 2).sum() - least) / (1 - least)
    return bool(
        betaincc(a, b, np.clip(found, 0, 1)) < (_LEVEL if df > _FEW_DF else _LEVEL_ON_FEW_DF)
    )


def mauchly(shares: Floats, df: float, cells: int) -> float:
    """Mauchly's test by Box's series to its second term. NaN if the covariance is singular."""
    from scipy.special import chdtrc

    size = len(shares)
    if shares.min() < 1e-12:
        return math.nan
    scaled_df = df - (2 * size**2 + size + 2) / (6 * size)
    statistic = max(-scaled_df * np.log(size * shares).sum(), 0)
    # Textbooks have 3 × size here. R has the number of cells, and users compare with R.
    second = (size + 2) * (size - 1) * (size - 2) * (2 * size**3 + 6 * size**2 + 3 * cells + 2)
    weight = second / (288 * (size * scaled_df) ** 2)
    first, later = chdtrc(size * (size + 1) / 2 - 1 + np.array([0, 4]), statistic)
    return float(min(first + weight * (later - first), 1))


def _reversals(analysis: Analysis, table: pd.DataFrame) -> Iterator[Note]:
    plain = dict(zip(analysis.skeleton.names, analysis.tests.p, strict=True))
    lost = {
        name: f"'{name}' ({p_statement(p)})"
        for name, p in table["p_gg"].items()
        if plain[name] < _ALPHA <= p
    }
    corrected = table.attrs["corrected"]
    if tests := [text for name, text in lost.items() if name in corrected]:
        text = (
            f"Corrected for non-sphericity, the test of {' and of '.join(tests)} is no longer "
            f"significant at {_ALPHA}. Report that one, unless the levels were assigned at random "
            "within each unit."
        )
        yield Note("sphericity", text)
    if names := [name for name in lost if name not in corrected]:
        text = (
            f"The plain test of {listed(names)} stands, since the data show no non-sphericity. A "
            "few units can hide it, so for repeated measures see p_gg, which is not significant "
            f"at {_ALPHA}."
        )
        yield Note("sphericity", text)
