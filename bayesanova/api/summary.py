"""The Bayesian table, as numbers and as it is printed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.api.description import stratum_breaks
from bayesanova.arrays import Floats
from bayesanova.design.design import Design
from bayesanova.errors import LimitError, listed
from bayesanova.estimates.scales import interval_points
from bayesanova.estimates.weights import has_uncertain_weights
from bayesanova.linalg.rank import rank
from bayesanova.model.model import Model
from bayesanova.model.parameters import CONTRAST_SD, CORRELATION
from bayesanova.posterior.draws import Posterior, finite_kind
from bayesanova.posterior.finite import TermSds
from bayesanova.tables.numbers import intervals
from bayesanova.tables.sections import Section

SUMMARY_COLUMNS = (
    *("s", "s_low", "s_high", "sigma", "sigma_low", "sigma_high", "ess", "rhat"),
    *("s_marginal", "s_marginal_low", "s_marginal_high"),
)
SLOPE_COLUMNS = ("slope", "slope_low", "slope_high")


def summary_table(
    model: Model, posterior: Posterior, finite: str, prob: float, slopes: Floats | None = None
) -> pd.DataFrame:
    design = model.design
    columns: dict[str, Any] = dict(zip(("levels", "df"), row_sizes(design).T, strict=True))
    columns |= zip(SUMMARY_COLUMNS, summary_numbers(posterior, finite, prob).T, strict=True)
    if slopes is not None:
        columns |= zip(SLOPE_COLUMNS, slopes.T, strict=True)
    return pd.DataFrame(columns, pd.Index(design.row_names, name="source"))


def slope_numbers(terms: TermSds, posterior: Posterior, prob: float) -> Floats:
    """Rows × `SLOPE_COLUMNS`, which are NaN but for covariates."""
    points = _points(terms.slopes(posterior.coefficients), prob)
    residuals = posterior.sigma.shape[2] - len(points)
    return np.pad(points, [(0, residuals), (0, 0)], constant_values=np.nan)


def summary_numbers(posterior: Posterior, finite: str, prob: float) -> Floats:
    """Rows × `SUMMARY_COLUMNS`."""
    rows = posterior.sigma.shape[2]
    kinds = (posterior.finite[finite_kind(finite)], posterior.sigma, posterior.finite["marginal"])
    s, sigma, marginal = _points(np.concatenate(kinds, axis=2), prob).reshape(3, rows, 3)
    diagnostics = (values[:rows] for values in posterior.diagnostics)
    return np.column_stack([s, sigma, *diagnostics, marginal])


def row_sizes(design: Design) -> np.ndarray:
    """Rows × (levels, df)."""
    sizes = [(term.levels, term.df) for term in design.terms]
    if design.sigma_by is not None:
        sizes += zip(np.bincount(design.sigma_by.codes), _df_by_level(design), strict=True)
    elif design.residual_names:
        sizes.append((design.n, design.residual_df))
    return np.array(sizes, dtype=np.int64).reshape(-1, 2)


def _df_by_level(design: Design) -> list[int]:
    """Each `sigma_by` level's own residual df, and a share by rows of those that span levels."""
    assert design.sigma_by is not None
    rows = np.bincount(design.sigma_by.codes)
    try:
        own = rows - [rank(design.blocks_on(level)) for level in design.sigma_by.rows]
    except LimitError:
        own = np.zeros_like(rows)
    shared = np.rint((design.residual_df - own.sum()) * rows.cumsum() / design.n).astype(int)
    return list(own + np.diff(shared, prepend=0))


def table_sections(
    model: Model, posterior: Posterior, finite: str, slopes: Floats | None
) -> list[Section]:
    """The table of s and sigma as medians with intervals, and the lines that explain it."""
    design = model.design

    def cells(draws: Floats) -> list[str]:
        return intervals(_points(draws, 0.95).tolist())

    columns: dict[str, Any] = {
        "df": row_sizes(design)[:, 1],
        "s": cells(posterior.finite[finite_kind(finite)]),
        "sigma": cells(posterior.sigma),
    }
    lines = [
        "Medians [95% intervals]. s is the SD of the levels at hand, and sigma that of the "
        "population they come from."
    ]
    if slopes is not None:
        columns["slope"] = intervals(slopes.tolist())
        lines[0] += " A covariate's s is its slope without the sign."
        if model.prior.unpools_slopes and any(not term.random for term in design.batches):
            lines[0] += " They can differ, as s pools the fixed terms and the slope does not."
        if has_uncertain_weights(model):
            lines[0] += " Only the slope's interval allows for the error in the rows' weights."
    if not model.family.has_residual:
        lines.append(f"All are on the {model.family.link.name} scale.")
    if sloped := [term.name for term in design.terms if term.covariates]:
        lines.append(f"Slopes ({listed(sloped)}) are per unit of their covariate.")
    lines += _origin_lines(design)
    for block in model.parameters.extras:
        # The residuals' correlations, and those of factors' effects, have tables of their own.
        if block not in model.residual.parameters and block.name != CONTRAST_SD:
            values = cells(posterior.stacked([block]))
            shown = model.shown_pairs if block.name == CORRELATION else range(block.size)
            lines += [f"The {block.titles[k]} is {values[k]}." for k in shown]
    lines.append(_sampling_line(posterior))
    table = pd.DataFrame(columns, pd.Index(design.row_names, name="source"))
    return [Section(table=table, breaks=stratum_breaks(design)), Section(text=lines)]


def _origin_lines(design: Design) -> Iterator[str]:
    """Where on its covariates a row is measured, if slopes make that matter."""
    if any(term.centring for term in design.terms if term.is_batch or len(term.centring) > 1):
        random = any(term.centring and term.bar is not None for term in design.batches)
        yield (
            "Rows that a slope interacts with are measured at its covariate's mean."
            + " mixed_model() gives the variance of intercepts where the covariate is 0." * random
        )
    for batch, intercepts in design.uncentred_slopes.items():
        if abs(batch.block.multipliers.mean()) > 0.1 * batch.unit:
            yield f"'{intercepts.name}' is the spread where {batch.slope_of} is 0."


def _sampling_line(posterior: Posterior) -> str:
    chains, draws, _ = posterior.sigma.shape
    ess, rhat = posterior.convergence
    origin = {"collapsed": "collapsed sampler", "nuts": "NUTS"}.get(posterior.sampler)
    how = f" ({origin}, seed {posterior.seed})" if origin else ""
    return f"{chains} × {draws:,} draws{how}: smallest ESS {ess:,.0f}, largest R-hat {rhat:.3f}."


def _points(draws: Floats, prob: float) -> Floats:
    chains, count, rows = draws.shape
    return interval_points(draws.reshape(chains * count, rows).T.copy(), prob)
