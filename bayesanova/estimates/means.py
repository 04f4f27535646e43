"""Marginal and cell means, coefficients, and the effects of a batch."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.arguments import option
from bayesanova.arrays import Floats, Ints
from bayesanova.design.nesting import Cells, Nesting
from bayesanova.design.terms import INTERCEPT, Term
from bayesanova.errors import listed
from bayesanova.estimates.averages import Means
from bayesanova.estimates.base import Estimates, with_notes
from bayesanova.estimates.categories import by_category, category_notes, interleaved
from bayesanova.estimates.combinations import LinearFunctions, assemble, direct, own_effects
from bayesanova.estimates.comparisons import (
    ADJUSTMENTS,
    Comparisons,
    adjustment,
    all_pairs,
    pair_count,
    some_pairs,
)
from bayesanova.estimates.grid import (
    Grid,
    Names,
    Settings,
    averaged,
    column_mean,
    held_parts,
    marginal_means,
    marginal_slopes,
    reference_grid,
    slope_variable,
)
from bayesanova.estimates.multiplicity import compact_letters
from bayesanova.estimates.population import on_scale
from bayesanova.estimates.scales import (
    INTERVAL_COLUMNS,
    link_scale,
    mean_scale,
    percent_of_mean,
    scale_notes,
    to_response,
    transformed,
)
from bayesanova.estimates.zeros import compared_scale, require_in_count_part, zeros_notes
from bayesanova.linalg.indicators import Indicators, constant, sparse
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

NO_ADJUSTMENT = Note(
    "no-adjustment",
    "adjust= is ignored here: pooling the levels already allows for many comparisons.",
)
# The SED and LSD of a larger table come from a sample of this many pairs.
_MOST_SPREAD_PAIRS = 300
# To find the clearest interaction, this many are weighed, each by this many of its effects.
_MOST_INTERACTIONS, _MOST_EFFECTS = 10, 40
_ONE_SD = 0.6827


def means(
    estimates: Estimates,
    term: Names,
    by: Names,
    at: Settings,
    scale: str,
    prob: float,
    adjust: str | None = None,
    sort: bool | str = False,
    lettered: bool = True,
) -> pd.DataFrame:
    """See `Result.means`. Unless `lettered`, the letters are blank, and no time goes on pairs."""
    model, scale = estimates.model, mean_scale(estimates.model, scale)
    estimates, grid = estimates.on_grid(term, by, at)
    method = adjustment(estimates.default_adjustment(grid) if adjust is None else adjust, "pairs")
    direction = _direction(sort)
    rows = marginal_means(estimates.nesting, grid, estimates.centred)
    shown = on_scale(estimates, grid, rows, scale)
    tables = [transformed(estimates.summarise(part, prob), shown.back) for part in shown.parts]
    factors, families = [factor.name for factor in grid.term], grid.families.codes
    pooled = estimates.pools(factors)
    is_ignored = pooled and adjust is not None and method != "none"
    method = "none" if pooled else method
    # Letters come from the contrasts that `contrasts` gives by default.
    usual = "link" if scale == "link" else compared_scale(estimates.nesting, grid)
    (compared,) = on_scale(estimates, grid, rows, usual, to_compare=True).parts
    each = len(tables)
    # Probabilities of categories are put in order by their mean place.
    keys = (direction or 1) * np.arange(1, each + 1) @ np.array([t["estimate"] for t in tables])
    letters, notes = np.full(len(rows), "", dtype=object), list[Note]()
    if lettered:
        letters, notes = _letters(estimates, compared, keys, families, method, prob)
    notes += estimates.gap_notes(rows, tables[0].set_axis(grid.index()))
    table = _with_walds_df(interleaved(tables), model).assign(letters=letters.repeat(each))
    table = table.set_axis(by_category(model, grid.index(), each))
    figures = _figures(estimates, compared, families, prob)
    where = f", on {link_scale(model)}" * (to_response(model) is not None)
    table.attrs |= {name: float(np.mean(values)) for name, values in figures.items()}
    notes = [
        *_figure_notes(figures, where, method if letters.any() else None, prob),
        *estimates.pooling_notes(factors),
        *[NO_ADJUSTMENT] * is_ignored,
        *notes,
        *averaging_notes(estimates, grid),
        *shown.notes,
        *scale_notes(model, scale),
        *category_notes(model, scale),
        *zeros_notes(model, scale),
    ]
    if direction:
        table = table.iloc[np.lexsort((keys.repeat(each), families.repeat(each)))]
    return with_notes(table, notes)


def _with_walds_df(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """A binomial or Poisson mean keeps emmeans's `df`, so a wider interval's stand beside them."""
    family = model.family
    if family.has_residual or family.blocks or not np.isfinite(table.get("df", np.inf)).any():
        return table
    return table.assign(df=table["df"] * np.inf, interval_df=table["df"])


def _direction(sort: bool | str) -> int:
    """1 for rising order, -1 for falling, and 0 for the levels' own."""
    if not isinstance(sort, str):
        return int(bool(sort))
    return 1 if option("order", sort, ("ascending", "descending")) == "ascending" else -1


def _letters(
    estimates: Estimates,
    rows: Means,
    keys: Floats,
    families: Ints,
    method: str,
    prob: float,
) -> tuple[Any, list[Note]]:
    """Compact letters from all the pairs in each family, with 'a' for the lowest key."""
    letters = np.full(len(rows), "", dtype=object)
    if pair_count(families) > (most := estimates.most_lettered_pairs):
        text = f"Letters are left blank, as there are over {most:,} pairs of means."
        return letters, [Note("no-letters", text)]
    pairs = replace(all_pairs(families), adjust=method)
    alike = ~estimates.differ(rows, pairs, prob) if len(pairs) else np.empty(0, dtype=bool)
    sizes = np.bincount(families)
    by_family = np.split(alike, (sizes * (sizes - 1) // 2).cumsum()[:-1])
    for start, size, own in zip(sizes.cumsum() - sizes, sizes, by_family, strict=True):
        square = np.zeros((size, size), dtype=bool)
        square[np.triu_indices(size, 1)] = own
        means = keys[start : start + size]
        order = np.argsort(means, kind="stable")[: np.count_nonzero(~np.isnan(means))]
        letters[start + order] = compact_letters((square | square.T)[np.ix_(order, order)])
    return letters, []


def _figures(estimates: Estimates, rows: Means, families: Ints, prob: float) -> dict[str, Floats]:
    """The `sed` and `lsd` of the pairs that can be compared, and the residual `cv`."""
    pairs = some_pairs(families, _MOST_SPREAD_PAIRS, estimates.rng("pairs"))
    if not pairs.shape[0]:
        return {}
    sed, lsd = estimates.spread(rows, pairs, prob)
    if not (known := sed > 0).any():
        return {}
    figures = {"sed": sed[known], "lsd": lsd[known]}
    if estimates.model.family.is_gaussian:
        sd = np.sqrt(np.mean(estimates.noise[0] ** 2) / estimates.design.size.mean())
        if np.isfinite(cv := percent_of_mean(estimates.model, np.array([sd]))).all():
            figures["cv"] = cv
    return figures


def _figure_notes(
    figures: dict[str, Floats], where: str, method: str | None, prob: float
) -> list[Note]:
    if not figures:
        return []

    def spelt(values: Floats) -> str:
        ends = f" ({number(values.min())} to {number(values.max())})"
        # A posterior's equal SEDs differ by their Monte Carlo error.
        return number(values.mean()) + f" on average{ends}" * bool(
            np.ptp(values) > 0.1 * values.min()
        )

    level = f"{100 * (1 - prob):.3g}%"
    text = f"SED = {spelt(figures['sed'])}, LSD at {level} = {spelt(figures['lsd'])}{where}"
    text += f", CV = {number(figures['cv'][0])}%." if "cv" in figures else "."
    if method is not None:
        by = ADJUSTMENTS[method].partition(" (")[0] or "the LSD"
        text += f" Means that share a letter do not differ by {by}."
    return [Note("letters", text)]


def slopes(estimates: Estimates, name: str, by: Names, at: Settings, prob: float) -> pd.DataFrame:
    """See `Result.slopes`."""
    nesting = estimates.nesting
    # The last of the factors that tell the rows apart stands as the term, to label them.
    apart = [factor.name for factor in reference_grid(nesting, None, by, at).by]
    estimates, grid = estimates.on_grid(apart[-1:], apart[:-1], at)
    rows = marginal_slopes(nesting, grid, estimates.centred, name)
    each = np.arange(len(rows))
    singly = Comparisons("custom", sparse([Indicators(each, len(rows))]), each, each, adjust="none")
    table = estimates.compare(rows, singly, prob)
    table = table.set_axis(grid.index() if apart else pd.Index([name], name="covariate"))
    notes = [*estimates.pooling_notes(apart), *estimates.gap_notes(rows, table)]
    model, column = estimates.model, slope_variable(estimates.design, name)[0]
    if to_response(model) is not None:
        notes.append(Note("contrast-scale", f"Slopes are on {link_scale(model)}."))
    require_in_count_part(model.design, [column], "link")
    notes += zeros_notes(model, "link")
    is_set = column in grid.numbers or nesting.carriers(column, grid.cells.codes)
    if not is_set and _is_curved(estimates, name, column, by, at):
        text = (
            f"The slope changes with '{column}', and is given at its mean, "
            f"{column_mean(model.design, column):.6g}. Choose other values with at=."
        )
        notes.append(Note("slope-at-mean", text))
    return with_notes(table, notes)


def _varies(term: Term, column: str) -> bool:
    return any(column in covariate.expression.columns for covariate in term.covariates)


def _is_curved(estimates: Estimates, name: str, column: str, by: Names, at: Settings) -> bool:
    """Whether the slopes have other weights at the column's mean and at its top."""
    ends = [column_mean(estimates.design, column), estimates.design.numbers(column).max()]
    grid = reference_grid(estimates.nesting, column, by, {**(at or {}), column: ends})
    weights = marginal_slopes(estimates.nesting, grid, estimates.centred, name).matrix()
    return bool(abs(weights[::2] - weights[1::2]).max() > 1e-9 * abs(weights).max())


def averaging_notes(estimates: Estimates, grid: Grid, slope: str | None = None) -> list[Note]:
    """A reminder that averaging can hide an interaction, which suggests the clearest one."""
    nesting, asked = estimates.nesting, {factor.name for factor in grid.term}
    column = slope and slope_variable(nesting.design, slope)[0]
    hidden = {
        term: [
            name
            for name in term.factor_names
            if name not in grid.cells.codes and not asked.intersection(nesting.parents[name])
        ]
        for term in nesting.design.batches
        if not term.random and asked.intersection(term.factor_names)
        if not column or _varies(term, column)
    }
    terms = [term for term, names in hidden.items() if names]
    if not terms:
        return []
    every = list(dict.fromkeys(name for term in terms for name in hidden[term]))
    clearest = terms[0]
    if len(every) > 1:
        simplest = sorted(terms, key=lambda term: len(hidden[term]))[:_MOST_INTERACTIONS]
        clearest = max(simplest, key=lambda term: _clarity(estimates, term))
    by = [*(f.name for f in grid.by if f.name not in grid.numbers), *hidden[clearest]]
    which = f"The clearest is '{clearest.name}'. If it" if len(every) > 1 else "If the interaction"
    text = (
        f"'{grid.levels.name}' interacts with {listed(every)}, which these results average over. "
        f"{which} is large, look within its levels: "
        f"by={json.dumps(by if by[1:] else by[0], ensure_ascii=False)}."
    )
    return [Note("averaged-interaction", text)]


def _clarity(estimates: Estimates, term: Term) -> float:
    """Roughly a fixed batch's F as a normal score, from the mean square of its effects' z."""
    rows = _deviations(estimates.nesting, term, estimates.centred)
    rows = rows.take(np.arange(0, len(rows), 1 + len(rows) // _MOST_EFFECTS))
    effects, low, high = estimates.summarise(rows, _ONE_SD)[INTERVAL_COLUMNS].to_numpy().T
    if not (known := high > low).any():
        return -np.inf
    ratio = np.mean((2 * effects[known] / (high - low)[known]) ** 2)
    # The cube root of χ²/df is nearly normal.
    variance = 2 / (9 * max(term.df, 1))
    return float((np.cbrt(ratio) - 1 + variance) / np.sqrt(variance))


def coefficients(estimates: Estimates, prob: float) -> pd.DataFrame:
    """See `Result.coefficients`."""
    design, estimates = estimates.design, estimates.about(())
    names = pd.Index([INTERCEPT, *(term.name for term in design.covariate_terms)], name="source")
    # Which covariates each row is the slope of; the intercept is the slope of none.
    slopes = [frozenset(), *(frozenset(term.covariates) for term in design.covariate_terms)]
    is_intercept = (np.arange(len(names)) == 0).astype(np.float64)
    parts = [direct(None, constant(len(names))._replace(values=is_intercept))]
    for term in estimates.nesting.terms:
        if not term.random:
            weights = {frozenset(p): weight for p, weight in term.expansion(estimates.centred)}
            values = np.array([weights.get(own, 0.0) for own in slopes])
            parts.append(averaged(estimates.nesting, Cells(len(names), {}), term, values))
    rows = assemble(design, parts)
    table = estimates.summarise_coefficients(rows, prob).set_axis(names)
    notes = [*estimates.pooling_notes(), *estimates.gap_notes(rows, table)]
    return with_notes(table, [*notes, *category_notes(estimates.model, "link")])


def effects(estimates: Estimates, name: str, prob: float) -> pd.DataFrame:
    """See `Result.effects`."""
    design = estimates.design
    term = design.term(name)
    if not term.is_batch:
        return coefficients(estimates, prob).loc[[term.name]]
    estimates = estimates.about(_set_by(estimates.nesting, term))
    if term.random:
        table = estimates.summarise_levels(rows := own_effects(design, term), prob)
    else:
        rows = _deviations(estimates.nesting, term, estimates.centred)
        table = estimates.summarise(rows, prob)
    table = table.set_axis(pd.Index(term.labels, name=term.name))
    notes = [*estimates.pooling_notes(term.factor_names), *estimates.gap_notes(rows, table)]
    return with_notes(table, notes)


def _deviations(nesting: Nesting, term: Term, centred: bool) -> LinearFunctions:
    """A fixed batch's marginal means, or slopes, less those of the fixed terms above it."""
    design = nesting.design
    grid = reference_grid(nesting, term.factor_names)
    # Any other term's share of the means is swept out below, so it need not be added.
    finer = [
        other
        for other in nesting.terms
        if other.is_batch
        and not other.random
        and any(set(product) >= set(term.covariates) for product, _ in other.expansion(centred))
        and set(term.factor_names) <= _set_by(nesting, other)
    ]
    parts = held_parts(nesting, grid, finer, centred, term.covariates)
    # Inclusion and exclusion: take off each margin's means, and put back what two of them share.
    signs: Counter[frozenset[str]] = Counter()
    for margin in _margins(nesting, term):
        for names, sign in list(signs.items()):
            signs[names & margin] -= sign
        signs[margin] -= 1
    rows = assemble(design, parts).plus_group_means(
        [(grid.cells.only(sorted(names)).groups(), sign) for names, sign in signs.items() if sign]
    )
    return rows.take(Cells.of(term).matches(grid.cells)[1])


def _set_by(nesting: Nesting, term: Term) -> frozenset[str]:
    """The factors that a level of the term determines."""
    own = term.factor_names
    return frozenset(own).union(nesting.implied(term), *(nesting.coarser[name] for name in own))


def _margins(nesting: Nesting, term: Term) -> Iterator[frozenset[str]]:
    """The factors of each largest fixed margin within which a batch's effects sum to zero."""
    design = nesting.design
    above = [other for other in map(design.term, term.within) if not other.random]
    covered = {name for other in above for name in other.within}
    yield from (_set_by(nesting, other) for other in above if other.name not in covered)
    common = [set(other.covariates) for other in design.covariate_terms]
    if not above and (not term.covariates or set(term.covariates) in common):
        yield frozenset()
