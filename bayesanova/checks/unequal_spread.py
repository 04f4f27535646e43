"""Finding levels of a fixed term that are noisier than the pooled error which they are given.

A level's mean absolute residual is set against that of the rest, after Levene (1960). Their ratio
is roughly an F, whose df shrink as the residuals' tails grow heavier (Box 1953).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.checks.rewriting import Call
from bayesanova.checks.working_fit import (
    QuickFits,
    is_orthogonal,
    left_by_fit,
    residual_df,
    terms_above,
)
from bayesanova.design.design import Design
from bayesanova.design.refusals import rounding_floor
from bayesanova.design.terms import Factor, Term, cell_labels, lies_within
from bayesanova.errors import listed
from bayesanova.linalg.indicators import Indicators, cross, restrict
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

# With more levels than this, a residual SD for each makes a table that nobody can read. Their
# differences show as heavy tails instead.
MOST_SPREADS = 50
_MOST_TERMS = 15
# Under 5%, to leave room for the approximation in small groups with heavy tails.
_LEVEL = 0.03
# How many times its stated variance a level's contrast with the rest, or its mean, must have. A 95%
# interval then covers 92% or 89%.
_CONTRAST_MATTERS, _MEAN_MATTERS = 1.25, 1.5
# The df that a level needs to be tested, and that all of them need together.
_FEWEST_DF, _FEWEST_IN_ALL = 0.9, 4
# Means of fewer rows vary more under the model too, so the levels' units must be about as large.
_MOST_UNEVEN = 1.2


class Grouping(NamedTuple):
    """The cells of some factors, as `block` on the units of a stratum, and each cell's df."""

    factors: tuple[Factor, ...]
    block: Indicators
    df: Floats

    @property
    def name(self) -> str:
        return ":".join(factor.column for factor in self.factors)


class ErrorStratum(NamedTuple):
    """The levels of `unit`, or the rows if it is None. `sds` are those of their residuals."""

    unit: Term | None
    sds: Floats
    groupings: list[Grouping]


class Noisy(NamedTuple):
    """A grouping's noisiest `level`, and the mean size of the residuals in each level."""

    p: float
    stratum: ErrorStratum
    grouping: Grouping
    level: int
    sizes: Floats

    @property
    def rest(self) -> float:
        return float(_of_the_rest(self.sizes, self.grouping.df)[self.level])


def error_strata(design: Design) -> list[ErrorStratum]:
    """The rows with every fixed grouping, and then the units that some are tested against."""
    if not design.response_type.is_gaussian or design.repeated or design.sigma_by:
        return []
    terms = [
        term
        for term in sorted(design.fixed_terms, key=lambda term: term.order)
        if not term.covariates and term.levels <= MOST_SPREADS
        if not any(factor.made_from for factor in term.factors)
    ][:_MOST_TERMS]
    tested: dict[Term | None, list[Term]] = {None: terms} if terms else {}
    # Random slopes and conditions give the units unequal variances by design.
    if not any(term.covariates or term.varying for term in design.random_terms):
        units = sorted(design.random_terms, key=lambda term: term.levels)
        for term in terms:
            within = (u for u in units if term.levels < u.levels and lies_within(u, term))
            if (unit := next(within, None)) and unit.levels < design.n and _are_even(unit, term):
                tested.setdefault(unit, []).append(term)
    strata = (_stratum(design, unit, terms) for unit, terms in tested.items())
    return [stratum for stratum in strata if stratum.groupings]


def _are_even(unit: Term, term: Term) -> bool:
    levels = term.block.take(unit.block.representatives())
    noise = levels.sums(1 / unit.block.sums()) / levels.sums()
    return bool(noise.max() <= _MOST_UNEVEN * noise.min())


def _stratum(design: Design, unit: Term | None, terms: Sequence[Term]) -> ErrorStratum:
    rows = slice(None) if unit is None else unit.block.representatives()
    cells = [Indicators(term.codes[rows], term.levels) for term in terms]
    count, df = len(cells[0].codes), residual_df(design) if unit is None else unit.df
    if is_orthogonal(design):
        left = np.full(count, df / count)
        shares = [np.full(block.levels, df / block.levels) for block in cells]
    else:
        blocks, weights = [term.block for term in terms_above(design, unit)], design.size
        if unit is not None:
            blocks = [on_units for block in blocks if (on_units := restrict(block, unit.block))]
            weights = unit.block.sums(weights)
        left = left_by_fit(blocks, weights, df)
        shares = [block.sums(left) for block in cells]
    groupings = map(Grouping, (term.factors for term in terms), cells, shares)
    kept = [g for g in groupings if (g.df >= _FEWEST_DF).sum() > 1 and df >= _FEWEST_IN_ALL]
    return ErrorStratum(unit, np.sqrt(left), kept)


def noisy_level(strata: Sequence[ErrorStratum], fits: QuickFits) -> Noisy | None:
    """The clearest such level. Its grouping is crossed with any other that would still show one."""
    if not strata:
        return None
    level = _LEVEL / sum(len(stratum.groupings) for stratum in strata)
    in_rows, in_units = None, []
    for stratum in strata:
        residuals = _residuals(stratum, fits)
        if (noisy := _noisiest(stratum, residuals, level)) is None:
            continue
        floor = rounding_floor(fits.model.design.less_offset)
        if noisy.sizes.max() <= floor:
            continue
        if stratum.unit is not None:
            in_units.append(noisy)
            continue
        evened = residuals / noisy.grouping.block.times(np.maximum(noisy.sizes, floor))
        second = _noisiest(stratum, evened, level)
        in_rows = (second and _crossed(noisy, second, residuals)) or noisy
    return next((noisy for noisy in in_units if not _comes_from_rows(noisy, fits)), in_rows)


def _residuals(stratum: ErrorStratum, fits: QuickFits) -> Floats:
    """Each row's residual at weight 1, or each unit's mean residual."""
    fit = fits[stratum.unit]
    if stratum.unit is None:
        is_weighted = fits.model.design.weights is not None
        return fit.residuals * np.sqrt(fit.weights) if is_weighted else fit.residuals
    units = stratum.unit.block
    return units.sums(fit.weights * fit.residuals) / units.sums(fit.weights)


def _noisiest(stratum: ErrorStratum, residuals: Floats, level: float) -> Noisy | None:
    """Each p is adjusted for the levels, of which the small ones, where the harm is, count most."""
    from scipy.special import fdtrc

    weighted, found = np.abs(residuals) * stratum.sds, []
    for grouping in stratum.groupings:
        df = np.maximum(grouping.df, 1e-9)
        sizes, is_tested = grouping.block.sums(weighted) / df, df >= _FEWEST_DF
        if (matters := is_tested & _matters(sizes**2, df)).any():
            ratio = sizes / np.maximum(_of_the_rest(sizes, df), 1e-9 * sizes.max())
            noise = _noise(residuals, stratum.sds)
            p = fdtrc(2 * df / noise, 2 * (df.sum() - df) / noise, ratio)
            p = np.where(matters, p * df * (is_tested / df).sum(), np.inf)
            found.append(Noisy(float(p.min()), stratum, grouping, int(p.argmin()), sizes))
    return min((one for one in found if one.p < level), key=lambda one: one.p, default=None)


def _matters(variances: Floats, df: Floats) -> Bools:
    share = df / df.sum()
    pooled = variances @ share
    of_contrast = (1 - share) * variances + share * _of_the_rest(variances, df)
    return np.asarray(
        (of_contrast > _CONTRAST_MATTERS * pooled) | (variances > _MEAN_MATTERS * pooled)
    )


def _noise(residuals: Floats, sds: Floats) -> float:
    """The squared CV of the residuals' sizes, and at least that of normal ones.

    With skewed errors, the error of the fitted means adds to it.
    """
    sizes, df = np.abs(residuals), sds @ sds
    influence = sizes - np.sign(residuals) @ sds**2 / df * residuals
    return max(float(influence @ influence * df / (sizes @ sds) ** 2), np.pi / 2) - 1


def _of_the_rest(values: Floats, df: Floats) -> Floats:
    """For each level, the mean of the others' values."""
    return np.asarray((values @ df - values * df) / (df.sum() - df))


def _crossed(first: Noisy, second: Noisy, residuals: Floats) -> Noisy | None:
    """The cells of both groupings, if each has the df for an SD of its own."""
    stratum, block = first.stratum, cross([first.grouping.block, second.grouping.block])
    factors = tuple(dict.fromkeys([*first.grouping.factors, *second.grouping.factors]))
    df = block.sums(stratum.sds**2)
    if block.levels > MOST_SPREADS or df.min() < _FEWEST_DF:
        return None
    sizes = block.sums(np.abs(residuals) * stratum.sds) / df
    return Noisy(first.p, stratum, Grouping(factors, block, df), int(sizes.argmax()), sizes)


def _comes_from_rows(noisy: Noisy, fits: QuickFits) -> bool:
    """Whether the noise of their rows makes up most of what the level's units vary in excess."""
    design, unit = fits.model.design, noisy.stratum.unit
    assert unit is not None
    is_noisy = noisy.grouping.block.codes[unit.codes] == noisy.level
    sizes = np.abs(fits[None].residuals) * np.sqrt(
        design.size / unit.block.sums(design.size)[unit.codes]
    )
    excess = (sizes[is_noisy].mean() ** 2 - sizes[~is_noisy].mean() ** 2) * design.n
    return bool(2 * excess > (noisy.sizes[noisy.level] ** 2 - noisy.rest**2) * residual_df(design))


def unequal_spread(call: Call, noisy: Noisy | None) -> Iterator[Note]:
    if noisy is None:
        return
    grouping, unit = noisy.grouping, noisy.stratum.unit
    rows, floor = grouping.block.representatives(), rounding_floor(call.design.less_offset)
    what, remedy = "residuals", f"Use {call.by_likelihood(sigma_by=grouping.name)}."
    if unit is not None:
        rows, what = unit.block.representatives()[rows], f"means of '{unit.name}'"
        remedy = (
            f"Average the rows of each '{unit.name}', and fit those means without that term and "
            f'with sigma_by="{grouping.name}".'
        )
    cells = np.column_stack([factor.codes[rows] for factor in grouping.factors])
    labels = cell_labels(grouping.factors, cells)
    y, codes = call.design.less_offset, grouping.block.codes
    codes = codes if unit is None else codes[unit.codes]
    varies = np.bincount(codes, y != y[rows][codes]) > 0
    if (is_flat := ~varies | (noisy.sizes <= floor) | (grouping.df < 1e-6)).any():
        flat = listed(labels[level] for level in np.flatnonzero(is_flat))
        remedy = f"No SD can be fitted to {flat}, for lack of spread, so refit without those rows."
    ratio = noisy.sizes[noisy.level] / max(noisy.rest, floor)
    yield Note(
        "unequal-spread",
        f"The spread differs between the levels of '{grouping.name}': the {what} vary "
        f"{number(ratio, 2) if ratio < 1e3 else 'many'} times as much in '{labels[noisy.level]}' "
        "as in the rest. The model gives them one SD, so intervals for that level are too narrow, "
        f"and p values can be too small. {remedy}",
        serious=True,
    )
