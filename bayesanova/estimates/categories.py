"""The labels and notes of an ordinal response's tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesanova.estimates.scales import is_score
from bayesanova.model.families.ordinal import Ordinal
from bayesanova.model.model import Model
from bayesanova.notes import Note


def by_category(model: Model, index: pd.Index, count: int) -> pd.Index:
    """The labels of a table that has each row of `index` once, or once for each category."""
    if count < 2:
        return index
    response, rows = model.design.observed, index.repeat(count)
    outer = rows if isinstance(rows, pd.MultiIndex) else pd.MultiIndex.from_arrays([rows])
    return pd.MultiIndex(
        [*outer.levels, response.categories],
        [*outer.codes, np.tile(np.arange(count), len(index))],
        names=[*(name or "row" for name in outer.names), response.name],
    )


def interleaved(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One table from one for each curve, with the curves innermost."""
    if len(tables) == 1:
        return tables[0]
    values = np.stack([table.to_numpy() for table in tables], axis=1)
    joined = pd.DataFrame(values.reshape(-1, values.shape[2]), columns=tables[0].columns)
    joined.attrs = tables[0].attrs
    return joined


def as_given(model: Model, codes: pd.DataFrame) -> pd.DataFrame:
    """Simulated categories as the data have them: numbers, or ordered labels."""
    labels = model.design.observed.categories
    try:
        given, kind = [float(label) for label in labels], "float64"
    except ValueError:
        given, kind = [*labels], pd.CategoricalDtype(labels, ordered=True)  # type: ignore[list-item]
    return codes.apply(lambda column: column.map(dict(enumerate(given)))).astype(kind)


def category_notes(model: Model, scale: str, observation: bool = False) -> list[Note]:
    """What a table of an ordinal response holds."""
    family, name = model.family, model.design.observed.name
    if not isinstance(family, Ordinal):
        return []
    text = f"Estimates are of each category's probability; scale='score' gives the mean '{name}'."
    if scale.casefold() == "link" and not observation:
        text = (
            f"The logit is the log odds that '{name}' is above {family.categories[family.pivot]}."
        )
    elif is_score(scale) or observation:
        low, high = (f"'{family.categories[k]}' counts {family.ratings[k]:g}" for k in (0, -1))
        what = "a new observation's" if observation else "the mean"
        text = f"Estimates are of {what} score, in which {low} and {high}."
    return [Note("ordinal-scale", text)]
