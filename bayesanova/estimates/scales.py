"""The intervals of a table, and the way back from the linear predictor to the response."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesanova import limits
from bayesanova.arguments import option, tail_of
from bayesanova.arrays import Floats, runs
from bayesanova.errors import AnovaError, LimitError
from bayesanova.formula.syntax import FUNCTIONS
from bayesanova.model.families.base import IDENTITY, LOG
from bayesanova.model.model import Model
from bayesanova.notes import Note

type Transform = Callable[[Any], Any]

INTERVAL_COLUMNS = ["estimate", "low", "high"]


def untransform(model: Model) -> Transform | None:
    """What undoes a transformation of the response such as `log(y)`, if one can be undone."""
    expression = model.design.observed.expression
    plain = expression.kind == "column" or model.family.has_trials
    plain |= bool(model.design.observed.categories)
    return None if plain else expression.inverse()


def own_scales(model: Model) -> tuple[str, ...]:
    """The scales that only this response has."""
    return ("score",) if model.design.observed.categories else ()


def is_score(scale: str) -> bool:
    return scale.casefold().endswith("score")


def to_response(model: Model, scale: str = "response") -> Transform | None:
    """The increasing function from the linear predictor to `scale`, or None if they are one."""
    link, undo = model.family.link, untransform(model)
    if option("scale", scale, ("response", "link", *own_scales(model))) == "link":
        return None
    if link is IDENTITY and undo is None:
        return None

    def back(eta: Any) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            return link.inverse(eta) if undo is None else undo(link.inverse(eta))

    return back


def mean_scale(model: Model, scale: str, *others: str) -> str:
    """The scale of some means, if it is known or among `others`."""
    own = [prefix + name for name in own_scales(model) for prefix in ("", "typical_")]
    return option("scale", scale, ("response", "link", "typical", "population", *own, *others))


def with_one_number(model: Model, scale: str) -> str:
    """The `mean_scale`, with the mean score in place of each category's probability."""
    if (scale := mean_scale(model, scale)) == "link" or not model.family.is_ordered:
        return scale
    return "typical_score" if scale.startswith("typical") else "score"


def is_population(model: Model, scale: str) -> bool:
    """Whether means are averaged on the response scale. Under a link they are by default."""
    is_default = scale in ("response", *own_scales(model)) and not model.family.has_residual
    return is_default or (scale == "population" and to_response(model) is not None)


def to_ratio(model: Model) -> Transform:
    """The function that takes a difference of linear predictors to a ratio or an odds ratio."""
    expression = model.design.observed.expression
    if model.family.link.ratios:
        return np.exp
    if expression.kind == "call" and expression.head in ("log", "log2", "log10"):
        return FUNCTIONS[expression.head][1]
    raise AnovaError(
        "scale='ratio' needs a log or logit link, or a response such as log(y). Leave scale out "
        "for differences."
    )


def _slope(back: Transform, at: Floats, se: Floats) -> Floats:
    """The derivative of `back`, for the delta method."""
    step = np.where(se > 0, np.minimum(se, 1 + np.abs(at)), 1.0) * 1e-4
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray((back(at + step) - back(at - step)) / (2 * step))


def transformed(table: pd.DataFrame, back: Transform | None) -> pd.DataFrame:
    """A table of estimates taken through an increasing function."""
    if back is None:
        return table
    with np.errstate(over="ignore"):
        changed = {name: back(table[name].to_numpy()) for name in INTERVAL_COLUMNS}
    if "se" in table:
        se = table["se"].to_numpy()
        changed["se"] = se * _slope(back, table["estimate"].to_numpy(), se)
    return table.assign(**changed)


def link_scale(model: Model) -> str:
    """The scale of the linear predictor, in words."""
    link = model.family.link.name
    name = f"'{model.design.observed.name}'" if model.family.has_residual else f"the {link} link"
    return f"the scale of {name}"


def scale_notes(model: Model, scale: str) -> list[Note]:
    """What a transformed response means for estimates on the response scale."""
    response = model.design.observed
    if scale == "population" and to_response(model) is not None:
        return []
    transforms = response.expression.kind != "column" and len(response.expression.columns) == 1
    transforms &= not response.categories
    if scale.casefold() == "link" or not transforms or model.family.has_trials:
        return []
    column = response.expression.columns[0]
    if untransform(model) is None:
        text = f"Estimates are of '{response.name}', which cannot be taken back to '{column}'."
    else:
        text = (
            f"Estimates are taken back from '{response.name}' to '{column}'. After a curved "
            f"transformation they describe the median of '{column}' rather than its mean."
        )
    return [Note("back-transformed", text)]


# A table is computed from about this many values, but never from fewer draws than this.
_VALUES = 40_000_000
_FEWEST_DRAWS = 400
_VALUES_AT_ONCE = 1_000_000


def affordable_draws(rows: int) -> int:
    return max(_FEWEST_DRAWS, _VALUES // max(rows, 1))


def require_room(rows: int, draws: int) -> None:
    if 8 * rows * draws > limits.DRAW_BYTES:
        raise LimitError(
            f"{draws:,} draws of {rows:,} rows pass the limit of {limits.DRAW_BYTES // 2**20:,} "
            "MB. Choose some levels with at=."
        )


def row_runs(rows: int, draws: int) -> list[slice]:
    """The rows, in runs whose draws fit in a few megabytes."""
    return runs(rows, _VALUES_AT_ONCE // draws)


def interval_points(draws: Floats, prob: float) -> Floats:
    """Rows × (median, low, high). It sorts the draws in place, which beats `np.quantile`."""
    tail = tail_of(prob)
    draws.sort(axis=1)
    places = np.array([0.5, tail, 1 - tail]) * (draws.shape[1] - 1)
    below, above = (draws[:, end(places).astype(np.intp)] for end in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        return np.where(above == below, below, below + (places % 1) * (above - below))


def interval_table(
    pieces: Iterable[Floats], prob: float, regions: Mapping[str, tuple[float, float]] | None = None
) -> pd.DataFrame:
    """The median, the interval and the probability of each open region, from rows × draws."""
    regions = regions or {}
    tables = []
    for draws in pieces:
        points = interval_points(draws, prob)
        inside = [((draws > low) & (draws < high)).mean(axis=1) for low, high in regions.values()]
        tables.append(np.column_stack([points, *inside]))
    return pd.DataFrame(np.vstack(tables), columns=[*INTERVAL_COLUMNS, *regions])


def percent_of_mean(model: Model, sds: Floats) -> Floats:
    """Coefficients of variation, from SDs on the model's scale. NaN where they mean nothing.

    On a log scale they are those of a lognormal variable, and need no mean.
    """
    design, expression = model.design, model.design.observed.expression
    is_logged = expression.kind == "call" and expression.head in ("log", "log2", "log10")
    if model.family.link is LOG or (is_logged and model.family.has_residual):
        with np.errstate(over="ignore"):
            return np.asarray(100 * np.sqrt(np.expm1((sds * np.log(to_ratio(model)(1.0))) ** 2)))
    y = design.observed.values
    is_amount = model.family.has_residual and y.min() >= 0 and y.any()
    return 100 * sds / (np.average(y, weights=design.size) if is_amount else np.nan)
