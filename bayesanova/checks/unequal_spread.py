"""Finding levels of a fixed term that are noisier than the pooled error which they are given.

A level's mean absolute residual is set against that of the rest, after Levene (1960). Their ratio
is roughly an F, whose df shrink as the residuals' tails grow heavier (Box 1953).

A few rows can hide their noise, and it is just then that they make a null effect look clear. So
weaker evidence is enough if the level differs from the rest only under the pooled error.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.checks.level_apart import LevelApart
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
# Significance levels, each divided among the groupings. The first only earns a closer look. The
# second is enough if a verdict turns on it, and the third in any case.
_WORTH_A_LOOK, _WEAK, _CLEAR = 0.5, 0.08, 0.02
_ALPHA = 0.05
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
    """The levels of `unit`, or the rows if it is None. `sds` are those of their residuals.

    `apart` keeps each level that has had a closer look, for the design's other responses.
    """

    unit: Term | None
    sds: Floats
    groupings: list[Grouping]
    apart: dict[tuple[str, int], LevelApart]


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
        weights = design.size if unit is None else unit.block.sums(design.size)
        left = left_by_fit(_blocks_on(unit, terms_above(design, unit)), weights, df)
        shares = [block.sums(left) for block in cells]
    groupings = map(Grouping, (term.factors for term in terms), cells, shares)
    kept = [g for g in groupings if (g.df >= _FEWEST_DF).sum() > 1 and df >= _FEWEST_IN_ALL]
    return ErrorStratum(unit, np.sqrt(left), kept, {})


def _blocks_on(unit: Term | None, terms: Sequence[Term]) -> list[Indicators]:
    blocks = (term.block if unit is None else restrict(term.block, unit.block) for term in terms)
    return [block for block in blocks if block]


def noisy_level(strata: Sequence[ErrorStratum], fits: QuickFits) -> Noisy | None:
    """The clearest such level. Its grouping is crossed with any other that would still show one."""
    if not strata:
        return None
    count = sum(len(stratum.groupings) for stratum in strata)
    in_rows, in_units = None, []
    for stratum in strata:
        residuals = _residuals(stratum, fits)
        if (noisy := _noisiest(stratum, residuals, _WORTH_A_LOOK / count)) is None:
            continue
        design = fits.model.design
        floor = rounding_floor(design.less_offset)
        if noisy.sizes.max() <= floor or not _bears_a_closer_look(noisy, residuals, design, count):
            continue
        if stratum.unit is not None:
            in_units.append(noisy)
            continue
        evened = residuals / noisy.grouping.block.times(np.maximum(noisy.sizes, floor))
        second = _noisiest(stratum, evened, _CLEAR / count)
        in_rows = (second and _crossed(noisy, second, residuals)) or noisy
    return next((noisy for noisy in in_units if not _comes_from_rows(noisy, fits)), in_rows)


def _residuals(stratum: ErrorStratum, fits: QuickFits) -> Floats:
    """Each row's residual at weight 1, or each unit's mean residual."""
    fit = fits[stratum.unit]
    if stratum.unit is None:
        is_weighted = fits.model.design.weights is not None
        return fit.residuals * np.sqrt(fit.weights) if is_weighted else fit.residuals
    return _unit_means(stratum.unit, fit.residuals, fit.weights)


def _unit_means(unit: Term, values: Floats, weights: Floats) -> Floats:
    return unit.block.sums(weights * values) / unit.block.sums(weights)


def _noisiest(stratum: ErrorStratum, residuals: Floats, level: float) -> Noisy | None:
    weighted, found = np.abs(residuals) * stratum.sds, []
    for grouping in stratum.groupings:
        df = np.maximum(grouping.df, 1e-9)
        sizes, is_tested = grouping.block.sums(weighted) / df, df >= _FEWEST_DF
        if (matters := is_tested & _matters(sizes**2, df)).any():
            ratio = sizes / np.maximum(_of_the_rest(sizes, df), 1e-9 * sizes.max())
            p = _p_of(ratio, df, df.sum() - df, _noise(residuals, stratum.sds))
            p = np.where(matters, p * _multiples(df), np.inf)
            found.append(Noisy(float(p.min()), stratum, grouping, int(p.argmin()), sizes))
    return min((one for one in found if one.p < level), key=lambda one: one.p, default=None)


def _p_of(ratio: Any, df: Any, rest_df: Any, noise: float) -> Any:
    from scipy.special import fdtrc

    return fdtrc(2 * df / noise, 2 * rest_df / noise, ratio)


def _multiples(df: Floats) -> Floats:
    """What adjusts each p for the levels, of which small ones, where the harm is, count most."""
    return np.asarray(df * (1 / df[df >= _FEWEST_DF]).sum())


def _bears_a_closer_look(noisy: Noisy, residuals: Floats, design: Design, count: int) -> bool:
    """Test the level again with its residuals parted from the rest's, as one of `count` tests."""
    grouping, unit, apart = noisy.grouping, noisy.stratum.unit, _apart(noisy, design)
    if min(apart.df) < 1:
        return False
    parted, inside = apart.parted(residuals), apart.inside
    sums = [np.abs(parted[side]) @ apart.sds[side] for side in (inside, ~inside)]
    ratio = sums[0] / apart.df[0] / max(sums[1] / apart.df[1], 1e-9 * sums[0])
    # The tails look too heavy if the level is noisy, and too light once it is scaled to the rest.
    noises = [_noise(r, apart.sds) for r in (parted, parted / np.where(inside, ratio, 1))]
    p = (
        _p_of(ratio, *apart.df, np.average(noises, weights=(2, 1)))
        * _multiples(grouping.df)[noisy.level]
        * count
    )
    if not _CLEAR <= p < _WEAK:
        return bool(p < _CLEAR)
    y = design.less_offset if unit is None else _unit_means(unit, design.less_offset, design.size)
    return apart.is_clear_only_if_pooled(y, parted, _ALPHA / (grouping.block.levels - 1))


def _apart(noisy: Noisy, design: Design) -> LevelApart:
    stratum, grouping, unit = noisy.stratum, noisy.grouping, noisy.stratum.unit
    if (key := (grouping.name, noisy.level)) not in stratum.apart:
        terms = terms_above(design, unit)
        others = [t for t in terms if t.random or set(t.factors).isdisjoint(grouping.factors)]
        weights = design.size if unit is None else np.ones(unit.levels)
        inside = grouping.block.codes == noisy.level
        blocks = _blocks_on(unit, terms), _blocks_on(unit, others)
        stratum.apart[key] = LevelApart(inside, *blocks, weights, stratum.sds)
    return stratum.apart[key]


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


def _has_separate_errors(call: Call, grouping: Grouping) -> bool:
    """Whether the classical table corrects its test, and gives each pair an error of its own."""
    from bayesanova.checks.differences import classical_sphericity

    corrected = map(call.design.term, classical_sphericity(call).corrected)
    return any(term.factors == grouping.factors for term in corrected)


def unequal_spread(call: Call, noisy: Noisy | None) -> Iterator[Note]:
    if noisy is None:
        return
    grouping, unit = noisy.grouping, noisy.stratum.unit
    if call.analysis == "classical_anova" and _has_separate_errors(call, grouping):
        return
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
