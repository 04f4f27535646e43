"""Fitted values, residuals, predictions and simulations, aligned with the user's rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import eye_array

from bayesanova import limits
from bayesanova.arguments import whole_number
from bayesanova.arrays import Bools, Floats, Ints
from bayesanova.design.design import Design
from bayesanova.design.frequencies import stand_ins
from bayesanova.design.new_rows import NewRows, own_rows, read_new_rows
from bayesanova.errors import LimitError
from bayesanova.estimates import scales
from bayesanova.estimates.averages import Averages
from bayesanova.estimates.base import Estimates, with_notes
from bayesanova.estimates.categories import as_given, by_category, category_notes, interleaved
from bayesanova.estimates.combinations import at_rows
from bayesanova.estimates.curves import response_curves
from bayesanova.estimates.zeros import zeros_notes
from bayesanova.linalg.indicators import by_value, cross
from bayesanova.model.model import Model
from bayesanova.notes import Note


def fitted(estimates: Estimates, scale: str) -> pd.Series:
    """See `Result.fitted`."""
    design = estimates.design
    back = scales.to_response(estimates.model, scale)
    values = estimates.eta if back is None else back(estimates.eta)
    if back is not None and _has_own_curve(estimates.model):
        values = estimates.model.family.mean(estimates.eta, estimates.noise[1])
        values = (scales.untransform(estimates.model) or np.asarray)(values)
    values = _aligned(values, design.kept)[_stand_ins(design)]
    return _once(design, pd.Series(values, design.index, name="fitted"))


def residuals(estimates: Estimates, kind: str) -> pd.Series:
    """See `Result.residuals`."""
    design = estimates.design
    values = _aligned(estimates.residuals(kind), design.kept)
    return _once(design, pd.Series(values, design.index, name="residual"))


def simulate(estimates: Estimates, count: int, scale: str) -> pd.DataFrame:
    """See `Result.simulate`."""
    design = estimates.design
    undo = _observation_scale(estimates.model, scale)
    count = whole_number("count", count, 1)
    if count > (most := limits.DRAW_BYTES // (8 * len(design.kept))):
        raise LimitError(f"At most {most:,} data sets of this size fit in memory. Ask for fewer.")
    values = estimates.simulate(count).T
    table = pd.DataFrame(_aligned(undo(values) if undo else values, design.kept), design.index)
    return as_given(estimates.model, table) if design.observed.categories else table


def predict(
    estimates: Estimates, data: Any, new_levels: bool, observation: bool, scale: str, prob: float
) -> pd.DataFrame:
    """See `Result.predict`."""
    design = estimates.design
    new = own_rows(design) if data is None else read_new_rows(design, data, new_levels, observation)
    rows, places = at_rows(design, new, estimates.centred)
    model = estimates.model
    back, each = scales.to_response(model, scale), 1
    if observation:
        table = estimates.observe(rows.take(places), new, prob)
        table = scales.transformed(table, _observation_scale(model, scale))
    elif back is not None and _has_own_curve(model):
        # Rows that are alike are worked out once.
        inflation: list[Any] = [] if new.inflation is None else [*new.inflation.T]
        alike = cross([by_value(places), *map(by_value, [new.offset, *inflation])])
        first, curves = alike.representatives(), response_curves(model, scale)
        means = Averages(
            rows.take(places[first]),
            eye_array(len(first), format="csr"),
            curves[0],
            inflation=None if new.inflation is None else new.inflation[first],
            offset=new.offset[first],
            logged=new.inflation is not None,
        )
        tables = [estimates.summarise(replace(means, curve=curve), prob) for curve in curves]
        table, each = interleaved([own.take(alike.codes) for own in tables]), len(curves)
        table = scales.transformed(table, np.exp if means.logged else None)
    else:
        table = estimates.summarise(rows, prob).take(places)
        table[scales.INTERVAL_COLUMNS] += new.offset[:, None]
        table = scales.transformed(table, back)
    wide = pd.DataFrame(_aligned(table.to_numpy().reshape(len(places), -1), new.kept), new.index)
    if data is None:
        wide = _once(design, wide.iloc[_stand_ins(design)].set_axis(wide.index))
    values = wide.to_numpy().reshape(-1, table.shape[1])
    aligned = pd.DataFrame(values, by_category(model, wide.index, each), table.columns)
    aligned.attrs = table.attrs
    notes = [
        *estimates.pooling_notes(),
        *_incomplete_notes(design, new, is_own=data is None),
        *_row_notes(design, new, table[::each]),
        *(_marginal_notes(design) if observation else ()),
        *scales.scale_notes(model, scale),
        *category_notes(model, scale, observation),
        *(() if observation else zeros_notes(model, scale)),
    ]
    return with_notes(aligned, notes)


def _has_own_curve(model: Model) -> bool:
    """Whether the mean is something other than the inverse of the link."""
    return model.family.is_ordered or model.design.inflation is not None


def _observation_scale(model: Model, scale: str) -> scales.Transform | None:
    """An observation never goes through the link, so only a transformation is left to undo."""
    return scales.untransform(model) if scales.to_response(model, scale) else None


def _stand_ins(design: Design) -> Ints:
    """The row whose estimate each takes: one with a frequency of 0 borrows that of its like."""
    others = {*design.observed.expression.columns, design.options.frequencies}
    predictors = [name for name in design.source.columns if name not in others]
    return stand_ins(design.source, design.kept, ~design.kept & ~design.lost, predictors)


def _once(design: Design, table: Any) -> Any:
    """One row for each of the user's, where `frequencies` made several."""
    return table if design.copies is None else table.iloc[design.copies.cumsum() - design.copies]


def _aligned(values: Floats, kept: Bools) -> Floats:
    whole = np.full((len(kept), *values.shape[1:]), np.nan)
    whole[kept] = values
    return whole


def _incomplete_notes(design: Design, new: NewRows, is_own: bool) -> list[Note]:
    kept = _once(design, pd.Series(new.kept[_stand_ins(design)])) if is_own else new.kept
    if kept.all():
        return []
    which = "a missing value"
    which += ", or in a cell whose frequencies are all 0," * (is_own and design.copies is not None)
    text = f"Rows with {which} have no prediction: {(~kept).sum():,} of {len(kept):,}."
    return [Note("predict-incomplete", text)]


def _marginal_notes(design: Design) -> list[Note]:
    if design.repeated is None:
        return []
    text = (
        f"Each observation has a fresh residual: although {design.repeated.written} correlates "
        "them, the residuals already seen are not used to sharpen it."
    )
    return [Note("predict-fresh-residual", text)]


def _row_notes(design: Design, new: NewRows, table: pd.DataFrame) -> list[Note]:
    notes = []
    counts = {term.name: new.blocks[term.name].levels - term.levels for term in design.batches}
    if any(counts.values()):
        where = ", ".join(f"{count:,} of '{name}'" for name, count in counts.items() if count)
        notes.append(Note("predict-new-levels", f"Some levels are new to the fit: {where}."))
    if missing := int(table["estimate"].isna().sum()):
        text = (
            f"The fixed terms cannot estimate {missing:,} of the rows, which are left missing. A "
            "new level or an empty cell can be predicted only from a random batch, or by a "
            "Bayesian fit with pooled=True."
        )
        notes.append(Note("not-estimable", text, serious=True))
    return notes
