"""Contrasts of marginal means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesanova.design.design import Design
from bayesanova.design.terms import Factor, Term
from bayesanova.errors import AnovaError, listed
from bayesanova.estimates import scales
from bayesanova.estimates.averages import Means
from bayesanova.estimates.base import Estimates, with_notes
from bayesanova.estimates.categories import (
    by_category,
    category_notes,
    interleaved,
)
from bayesanova.estimates.combinations import LinearFunctions
from bayesanova.estimates.comparisons import (
    Comparisons,
    Custom,
    adjustment,
    against_control,
    all_pairs,
    custom_weights,
    difference_names,
    planned,
)
from bayesanova.estimates.draws import labelled_draws, with_draws
from bayesanova.estimates.factorial_contrasts import factorial_contrasts
from bayesanova.estimates.grid import (
    Grid,
    Names,
    Settings,
    marginal_means,
    marginal_slopes,
    split_term,
)
from bayesanova.estimates.means import NO_ADJUSTMENT, averaging_notes
from bayesanova.estimates.population import on_scale
from bayesanova.estimates.scales import require_room
from bayesanova.estimates.zeros import (
    WHOLE_SCALES,
    compared_scale,
    require_in_count_part,
    zeros_notes,
)
from bayesanova.model.model import Model
from bayesanova.notes import Note
from bayesanova.tables.numbers import p_statement

type TestP = Callable[[Term], float | None]


@dataclass(frozen=True)
class Request:
    """The options of `Result.contrasts` beyond those that choose the means."""

    control: Any
    custom: Custom | str | None
    adjust: str | None
    scale: str | None
    rope: float | tuple[float, float] | None
    prob: float
    slope: str | None
    interaction: bool


class _Question(NamedTuple):
    """What is compared with what, as linear predictors and on the `scale` that is asked for."""

    estimates: Estimates
    grid: Grid
    rows: LinearFunctions
    comparisons: Comparisons
    index: pd.Index
    scale: str
    parts: Sequence[Means]
    ratio: scales.Transform | None
    slope: str | None
    notes: list[Note]


def contrasts(
    estimates: Estimates, term: Names, by: Names, at: Settings, request: Request, test_p: TestP
) -> pd.DataFrame:
    """See `Result.contrasts`."""
    asked = _ask(estimates, term, by, at, request)
    estimates, grid, rows, comparisons, index, scale, parts, ratio, slope, own = asked
    factors = [factor.name for factor in grid.term]
    usual = None if comparisons.kind == "custom" else estimates.default_adjustment(grid)
    adjust = adjustment(usual if request.adjust is None else request.adjust, comparisons.kind)
    pooled = estimates.pools(factors)
    comparisons = replace(
        comparisons, adjust="none" if pooled else adjust, rope=_rope(request.rope, ratio)
    )
    tables = [estimates.compare(part, comparisons, request.prob) for part in parts]
    table = scales.transformed(interleaved(tables), ratio)
    table = table.set_axis(by_category(estimates.model, index, len(parts)))
    # A row's test sees neither slopes nor differences in the extra zeros.
    is_tested = slope is None and compared_scale(estimates.nesting, grid) == "link"
    alpha = 1 - request.prob
    notes = [
        *own,
        *estimates.pooling_notes(factors),
        *[NO_ADJUSTMENT] * (pooled and request.adjust is not None and adjust != "none"),
        *estimates.gap_notes(rows.combined(comparisons.weights), tables[0].set_axis(index)),
        *(
            _unprotected_notes(estimates.design, grid, comparisons, test_p, alpha)
            if is_tested
            else ()
        ),
        *_weight_notes(comparisons),
        *averaging_notes(estimates, grid, slope),
        *_scale_notes(estimates.model, scale),
        *zeros_notes(estimates.model, scale),
    ]
    return with_notes(table, notes)


def contrast_draws(
    estimates: Estimates, term: Names, by: Names, at: Settings, request: Request
) -> Any:
    """`contrasts` as a `DataArray` of draws."""
    asked = _ask(estimates, term, by, at, request)
    posterior = with_draws(asked.estimates, "draws=True")
    weights = asked.comparisons.weights
    require_room(weights.shape[0], posterior.draw_count)
    draws = [posterior.contrast_draws(part, weights) for part in asked.parts]
    return labelled_draws(posterior, list(map(asked.ratio or np.asarray, draws)), asked.index)


def _ask(estimates: Estimates, term: Names, by: Names, at: Settings, request: Request) -> _Question:
    term, slope = _term_and_slope(estimates.design, term, at, request.slope)
    estimates, grid = estimates.on_grid(term, by, at)
    usual = compared_scale(estimates.nesting, grid) if slope is None else "link"
    whole = WHOLE_SCALES if estimates.design.inflation else ()
    scale = usual if request.scale is None else request.scale
    scale = scales.mean_scale(estimates.model, scale, "ratio", *whole)
    ratio = scales.to_ratio(estimates.model) if scale.endswith("ratio") else None
    is_linear = scale in ("link", "ratio") or scales.to_response(estimates.model) is None
    comparisons, names, notes = _comparisons(estimates.design, grid, request, "/" if ratio else "-")
    require_in_count_part(estimates.design, [factor.name for factor in grid.term], scale)
    if slope is None:
        rows = marginal_means(estimates.nesting, grid, estimates.centred)
    else:
        if not is_linear:
            raise AnovaError("Slopes are compared on the scale of the model. Leave scale out.")
        rows = marginal_slopes(estimates.nesting, grid, estimates.centred, slope)
        if abs(rows.combined(comparisons.weights).mix).max() <= 1e-12 * abs(rows.mix).max():
            raise AnovaError(
                f"In this model the slope on '{slope}' is the same at every level of "
                f"'{grid.levels.name}'. Add their interaction to the formula to compare slopes."
            )
        text = f"These contrasts compare slopes on '{slope}'."
        if request.slope is None:
            text += " To compare means, give it values with at=."
        notes.append(Note("slopes-compared", text))
    parts, _, averaged = on_scale(estimates, grid, rows, "link" if is_linear else scale, True)
    index, notes = grid.index(names, comparisons.first), [*notes, *averaged]
    return _Question(estimates, grid, rows, comparisons, index, scale, parts, ratio, slope, notes)


def _term_and_slope(
    design: Design, term: Names, at: Settings, slope: str | None
) -> tuple[Names, str | None]:
    """'x:a' names a batch of slopes, as it does in the table, unless `at` gives x some values."""
    others, free = split_term(design, term, at)
    if not (free and others):
        return term, slope
    if len(free) > 1 or slope not in (None, *free):
        raise AnovaError(
            f"Say what to compare: the slopes on one covariate, as in "
            f"contrasts('{':'.join(others)}', slope='{free[0]}'), or the means at some values "
            f"of {listed(free)}, with at=."
        )
    return others, free[0]


def _comparisons(
    design: Design, grid: Grid, request: Request, sign: str
) -> tuple[Comparisons, Factor, list[Note]]:
    custom, control = request.custom, request.control
    poly = isinstance(custom, str) and custom.casefold() == "poly"
    if custom is not None and control is not None and not (poly and request.interaction):
        raise AnovaError("Give control= or custom=, not both.")
    if request.interaction and (len(grid.term) < 2 or not (poly or custom is None)):
        raise AnovaError(
            "interaction=True needs a term such as 'a:b'. It takes custom='poly', but no weights."
        )
    if poly and len(grid.term) != 1 and not request.interaction:
        raise AnovaError(
            "custom='poly' is for one factor. Put others in by=, or use interaction=True."
        )
    notes: list[Note] = []
    if poly or request.interaction:
        chosen, names, notes = factorial_contrasts(design, grid, poly, control, sign)
    elif custom is not None:
        chosen, names = planned(grid, custom_weights(grid, custom), list(map(str, custom)))
    else:
        chosen = (
            all_pairs(grid.families.codes) if control is None else against_control(grid, control)
        )
        assert chosen.second is not None
        names = difference_names(grid.levels, chosen.first, chosen.second, sign)
    if not len(chosen):
        raise AnovaError(
            f"There are no levels of '{grid.levels.name}' to compare. Check by= and at=; a "
            "covariate needs two or more values in at=."
        )
    return chosen, names, notes


def _rope(rope: Any, ratio: scales.Transform | None) -> tuple[float, float] | None:
    """The region's ends, on the scale of the differences."""
    if rope is None:
        return None
    ends = pd.to_numeric(pd.Series(rope), errors="coerce").to_numpy(dtype=float)
    if len(ends) == 1:
        ends = np.append(-ends if ratio is None else 1 / np.maximum(ends, 1e-300), ends)
    if len(ends) != 2 or not ends[0] < ends[1] or (ratio is not None and ends[0] <= 0):
        example = "rope=2 or rope=(-1, 3)" if ratio is None else "rope=1.25 or rope=(0.9, 1.2)"
        raise AnovaError(f"rope must give a region, as in {example}; it is {rope!r}.")
    low, high = ends if ratio is None else np.log(ends) / np.log(ratio(1.0))
    return float(low), float(high)


def _unprotected_notes(
    design: Design, grid: Grid, comparisons: Comparisons, test_p: TestP, alpha: float
) -> list[Note]:
    """The warning for a search among pairs when the row as a whole shows nothing."""
    if comparisons.kind != "pairs" or grid.by or len(comparisons) < 3:
        return []
    asked = {factor.name for factor in grid.term}
    for term in design.batches:
        # The F test of an interaction is not about the differences among its cells.
        is_main = len(asked) == 1 and set(term.factor_names) == asked and not term.covariates
        p = test_p(term) if is_main and not term.random else None
        if p is not None and p > alpha:
            text = (
                f"The overall test of '{term.name}' is not significant ({p_statement(p)}), so "
                "treat any pair that stands out with caution unless it was planned in advance."
            )
            return [Note("pairs-after-f", text, serious=True)]
    return []


def _weight_notes(comparisons: Comparisons) -> list[Note]:
    weights = comparisons.weights
    if (np.abs(weights.sum(axis=1)) <= 1e-9 * abs(weights).sum(axis=1)).all():
        return []
    text = (
        "The weights of a custom contrast do not sum to zero, so it estimates a weighted sum of "
        "means and not a difference between them."
    )
    return [Note("contrast-weights", text, serious=True)]


def _scale_notes(model: Model, scale: str) -> list[Note]:
    link = model.family.link
    if not scale.endswith(("link", "ratio")) or scales.to_response(model) is None:
        return [*scales.scale_notes(model, scale), *category_notes(model, scale)]
    if scale.endswith("ratio"):
        text = f"Contrasts are {link.ratios or 'ratios'}: 1 is no difference."
    else:
        where = scales.link_scale(model)
        text = f"Contrasts are on {where}; scale='response' gives differences of the means."
        text += f" scale='{scale.replace('link', 'ratio')}' gives ratios." * bool(link.ratios)
    return [Note("contrast-scale", text)]
