"""Finding levels of a fixed term that are noisier than the pooled error which they are given.

A level's mean absolute residual is set against that of the rest, after Levene (1960). Their ratio
is roughly an F, whose df shrink as the residuals' tails grow heavier (Box 1953).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Floats
from bayesanova.checks.rewriting import Call
from bayesanova.checks.working_fit import QuickFits, left_by_fit, residual_df, terms_above
from bayesanova.design.design import Design
from bayesanova.design.refusals import rounding_floor
from bayesanova.design.terms import Factor, Term, cell_labels, lies_within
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
_FEWEST_DF = 0.9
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
    """The levels of `unit`, or the rows if it is None. `left` is one less each one's leverage."""

    unit: Term | None
    left: Floats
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
    blocks = [term.block for term in terms_above(design, unit)]
    if unit is None:
        left = left_by_fit(blocks, design.size, residual_df(design))
    else:
        between = [on_units for block in blocks if (on_units := restrict(block, unit.block))]
        left = left_by_fit(between, unit.block.sums(design.size), unit.df)
    rows = slice(None) if unit is None else unit.block.representatives()
    cells = ((term.factors, Indicators(term.codes[rows], term.levels)) for term in terms)
    groupings = (Grouping(factors, block, block.sums(left)) for factors, block in cells)
    return ErrorStratum(unit, left, [g for g in groupings if (g.df >= _FEWEST_DF).sum() > 1])


def noisy_level(strata: Sequence[ErrorStratum], fits: QuickFits) -> Noisy | None:
    """The clearest such level. Its grouping is crossed with any other that would still show one."""
    if not strata:
        return None
    level = _LEVEL / sum(len(stratum.groupings) for stratum in strata)
    floor = rounding_floor(fits.model.design.less_offset)
    in_rows, in_units = None, []
    for stratum in strata:
        residuals = _residuals(stratum, fits)
        if np.abs(residuals).max() <= floor or not (noisy := _noisiest(stratum, residuals, level)):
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
        return fit.residuals * np.sqrt(fit.weights)
    units = stratum.unit.block
    return units.sums(fit.weights * fit.residuals) / units.sums(fit.weights)


def _noisiest(stratum: ErrorStratum, residuals: Floats, level: float) -> Noisy | None:
    sizes, df = np.abs(residuals), stratum.left.sum()
    weighted = sizes * np.sqrt(stratum.left)
    # The squared CV of the sizes, at least that of normal ones. With skewed errors, the error of
    # the fitted means adds to it.
    influence = sizes - np.sign(residuals) @ stratum.left / df * residuals
    noise = max(influence @ influence * df / weighted.sum() ** 2 - 1, np.pi / 2 - 1)
    found = (_test(stratum, grouping, weighted, noise) for grouping in stratum.groupings)
    return min((one for one in found if one.p < level), key=lambda one: one.p, default=None)


def _test(stratum: ErrorStratum, grouping: Grouping, weighted: Floats, noise: float) -> Noisy:
    """Its p is adjusted for the levels, among which the small ones, where the harm is, count most."""
    from scipy.special import fdtrc

    df = np.maximum(grouping.df, 1e-9)
    sizes, rows = grouping.block.sums(weighted) / df, grouping.block.sums()
    rest, share = _of_the_rest(sizes, df), rows / rows.sum()
    pooled = sizes**2 @ df / df.sum()
    of_contrast = (1 - share) * sizes**2 + share * _of_the_rest(sizes**2, df)
    matters = (of_contrast > _CONTRAST_MATTERS * pooled) | (sizes**2 > _MEAN_MATTERS * pooled)
    ratio = sizes / np.maximum(rest, 1e-9 * sizes.max())
    p = fdtrc(2 * df / noise, 2 * (df.sum() - df) / noise, ratio)
    is_tested = df >= _FEWEST_DF
    p = np.where(matters & is_tested, p * rows * (is_tested / rows).sum(), np.inf)
    return Noisy(float(p.min()), stratum, grouping, int(p.argmin()), sizes)


def _of_the_rest(values: Floats, df: Floats) -> Floats:
    """For each level, the mean of the others' values."""
    return np.asarray((values @ df - values * df) / (df.sum() - df))


def _crossed(first: Noisy, second: Noisy, residuals: Floats) -> Noisy | None:
    """The cells of both groupings, if each has the df for an SD of its own."""
    stratum, block = first.stratum, cross([first.grouping.block, second.grouping.block])
    factors = tuple(dict.fromkeys([*first.grouping.factors, *second.grouping.factors]))
    df = block.sums(stratum.left)
    if block.levels > MOST_SPREADS or df.min() < _FEWEST_DF:
        return None
    sizes = block.sums(np.abs(residuals) * np.sqrt(stratum.left)) / df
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
    rows = grouping.block.representatives()
    rows = rows if unit is None else unit.block.representatives()[rows]
    cells = np.column_stack([factor.codes[rows] for factor in grouping.factors])
    labels = cell_labels(grouping.factors, cells)
    remedy = f"Use {call.by_likelihood(sigma_by=grouping.name)}."
    if unit is not None:
        remedy = (
            f"Average the rows of each '{unit.name}', and fit those means without that term and "
            f'with sigma_by="{grouping.name}".'
        )
    y = call.design.less_offset
    if (is_flat := (noisy.sizes <= rounding_floor(y)) | (grouping.df < 1e-6)).any():
        remedy = (
            f"No SD can be fitted to '{labels[is_flat.argmax()]}', which has no spread, so leave its "
            f"rows out or merge it with another level. Then: {remedy}"
        )
    ratio = noisy.sizes[noisy.level] / noisy.rest if noisy.rest > rounding_floor(y) else np.inf
    yield Note(
        "unequal-spread",
        f"The spread differs between the levels of '{grouping.name}': "
        f"{'residuals' if unit is None else f'''the means of '{unit.name}' '''.strip()} vary "
        f"{f'{number(ratio, 2)} times as much' if ratio < np.inf else 'far more'} in "
        f"'{labels[noisy.level]}' as in the rest. The model gives all one SD, so intervals for that "
        f"level are too narrow, and p values can be too small. {remedy}",
        serious=True,
    )
