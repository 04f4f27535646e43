"""Precision studies, as in CLSI EP05, and gauge studies, as in the AIAG's MSA manual."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.design.design import Design
from bayesanova.design.terms import lies_within
from bayesanova.errors import AnovaError, listed
from bayesanova.estimates.base import with_notes
from bayesanova.estimates.reliability import VariancesOf, measured_batch, require_independent
from bayesanova.estimates.scales import percent_of_mean
from bayesanova.estimates.variances import effect_batches, interval_rows
from bayesanova.notes import Note
from bayesanova.tables.numbers import number

# A gauge's spread is this many SDs.
_SPREAD = 6


def precision(design: Design, variances_of: VariancesOf, prob: float) -> pd.DataFrame:
    """See `Result.precision`."""
    require_independent(design)
    # In `day / run` the runs are random only for being nested, and the days are meant as well.
    declared = [t for t in design.batches if t.random and t.name not in design.inferred_random]
    variances = variances_of(effect_batches(design, every=not declared))
    batches = variances.batches
    sums = [
        variances.only(residual=True),
        *(variances.only([term]) for term in batches),
        variances.only(batches, residual=True),
    ]
    notes = list(variances.notes())
    if fixed := [t.name for t in effect_batches(design, every=True) if t not in batches]:
        text = f"The total leaves out the fixed differences between levels of {listed(fixed)}."
        notes.append(Note("fixed-left-out", text))
    if len(batches) > 1:
        outer, *inner = sorted(batches, key=lambda term: term.levels)
        if all(lies_within(term, outer) for term in inner):
            middle, low, high = map(number, variances.sd(variances.only(inner, True), prob))
            text = f"Within one '{outer.name}' the SD is {middle} ({low} to {high})."
            notes.append(Note("within-precision", text))
    index = pd.Index(["repeatability", *(term.name for term in batches), "total"], name="source")
    table = interval_rows([variances.sd(weights, prob) for weights in sums], index, notes)
    table[["cv", "cv_low", "cv_high"]] = percent_of_mean(variances.model, table.to_numpy())
    return table


def gauge(
    design: Design,
    variances_of: VariancesOf,
    names: str | Sequence[str],
    tolerance: Any,
    prob: float,
) -> pd.DataFrame:
    """See `Result.gauge`."""
    require_independent(design)
    width, names = _width(tolerance), [names] if isinstance(names, str) else list(names)
    # Operators who differ add to a gauge's error even if the formula calls them fixed.
    batches = effect_batches(design, every=True)
    parts = [measured_batch(design, name, batches) for name in names]
    if not parts:
        raise AnovaError("Name the batch of parts, as in gauge('part').")
    parts += [term for term in batches if set(term.factor_names) <= set(names)]
    variances = variances_of(batches)
    part, repeatability = variances.only(parts), variances.only(residual=True)
    total = variances.only(variances.batches, residual=True)
    sums = {
        "repeatability": repeatability,
        "reproducibility": total - part - repeatability,
        "gauge": total - part,
        "part": part,
        "total": total,
    }
    sds = np.array([variances.sd(weights, prob) for weights in sums.values()])
    shares = np.array([variances.share(own, total - own, prob) for own in sums.values()])
    of_part = shares[list(sums).index("part")]
    with np.errstate(divide="ignore"):
        categories = np.sqrt(2 * of_part / (1 - of_part))
    notes = list(variances.notes())
    if outer := [t.name for t in batches if t not in parts and lies_within(parts[0], t)]:
        text = (
            f"The differences between levels of {listed(outer)} count as reproducibility. If they "
            f"are the parts' own, name those too: {[*outer, *names]}."
        )
        notes.append(Note("gauge-nested", text))
    index = pd.Index([*sums, "distinct_categories"], name="source")
    table = interval_rows([*sds, categories], index, notes)
    percents = np.vstack([100 * np.sqrt(shares), np.full(3, np.nan)])
    table[["percent_total", "percent_low", "percent_high"]] = percents
    if width is not None:
        used = 100 * _SPREAD * sds / width
        table["percent_tolerance"] = np.append(used[:, 0], np.nan)
        middle, low, high = map(number, used[list(sums).index("gauge")])
        text = f"{_SPREAD} gauge SDs take {middle}% of the tolerance ({low}% to {high}%)."
        with_notes(table, [Note("tolerance", text)])
    return table


def _width(tolerance: Any) -> float | None:
    if tolerance is None:
        return None
    ends = pd.to_numeric(pd.Series(tolerance), errors="coerce").to_numpy(dtype=float)
    width = ends[0] if len(ends) == 1 else ends[1] - ends[0] if len(ends) == 2 else np.nan
    if not 0 < width < np.inf:
        raise AnovaError(
            "tolerance is the width of the specification or its two limits, as in tolerance=0.4 "
            f"or tolerance=(9.8, 10.2); it is {tolerance!r}."
        )
    return float(width)
