"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

The log likelihood of every row under every draw can be gigabytes, so rows go through in runs.
With correlated residuals, a row's density is that given the other rows of its unit (Bürkner, Gabry
and Vehtari 2021, Computational Statistics 36).
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats, Ints, runs
from bayesanova.design.design import Design
from bayesanova.design.refusals import require_same_response
from bayesanova.errors import AnovaError
from bayesanova.linalg.batched import inner
from bayesanova.linalg.indicators import sparse
from bayesanova.model.correlation import Correlated
from bayesanova.model.model import Model
from bayesanova.notes import Note, warn
from bayesanova.posterior.draws import Posterior
from bayesanova.posterior.psis import leave_out
from bayesanova.workers import cores

_RUN_ENTRIES = 2**17
# Past this many rows × draws, fewer draws are used, down to the least that PSIS can work with.
_MOST_ENTRIES, _FEWEST_DRAWS, _ENOUGH_DRAWS = 10**8, 100, 1000
# Differences in elpd below this are too small to rank models by, as ArviZ also holds.
_SMALL_DIFFERENCE = 4


class Pointwise(NamedTuple):
    """For each row: its leave-one-out log density, its share of p, and its Pareto k; and its mean
    with and without it. `r2` is Bayesian R² for each draw."""

    elpd: Floats
    p: Floats
    k: Floats
    fitted: Floats
    predicted: Floats
    r2: Floats


def compare_fits(fits: Mapping[str, tuple[Model, Posterior]]) -> pd.DataFrame:
    """A row for each fit, best first, with notes in `attrs["notes"]`.

    elpd, se, p:    the expected log predictive density, its error, and the effective parameters.
    elpd_diff, dse: the shortfall from the best fit, and its standard error.
    rmse, r2:       in sample, on the scale modelled; R² is the median of Var(fit) / (Var(fit) +
                    Var(residual)). With `loo_`, each row is predicted without itself.
    high_k:         the rows whose estimate cannot be trusted.
    """
    designs = {name: model.design for name, (model, _) in fits.items()}
    require_same_response(designs)
    results = {name: pointwise(*fit) for name, fit in fits.items()}
    ranked = sorted(results, key=lambda name: -results[name].elpd.sum())
    rows = []
    for rank, name in enumerate(ranked):
        own, y = results[name], _amounts(fits[name][0])
        difference = own.elpd - results[ranked[0]].elpd
        rows.append(
            {
                "rank": rank,
                "elpd": own.elpd.sum(),
                "se": np.sqrt(len(y) * own.elpd.var(ddof=1)),
                "p": own.p.sum(),
                "elpd_diff": difference.sum(),
                "dse": np.sqrt(len(y) * difference.var(ddof=1)),
                "rmse": np.sqrt(np.mean((y - own.fitted) ** 2)),
                "loo_rmse": np.sqrt(np.mean((y - own.predicted) ** 2)),
                "r2": np.median(own.r2),
                "loo_r2": 1 - np.var(y - own.predicted) / np.var(y) if np.ptp(y) else np.nan,
                "high_k": int((own.k > min(0.7, 1 - 1 / np.log10(len(own.r2)))).sum()),
            }
        )
    table = pd.DataFrame(rows, pd.Index(ranked, name="model"))
    table.attrs["notes"] = tuple(_notes(table, designs, results))
    warn(table.attrs["notes"])
    return table


def pointwise(model: Model, posterior: Posterior) -> Pointwise:
    """One fit's leave-one-out results for each of its rows."""
    design = model.design
    y, amounts = design.observed.values, _amounts(model)
    total = posterior.coefficients.shape[0] * posterior.coefficients.shape[1]
    if total < _FEWEST_DRAWS:
        raise AnovaError(f"LOO needs at least {_FEWEST_DRAWS} draws. Fit again with more draws.")
    count = min(total, max(_ENOUGH_DRAWS, _MOST_ENTRIES // design.n))
    used = np.divmod(np.arange(count) * total // count, posterior.coefficients.shape[1])

    coefficients = np.ascontiguousarray(posterior.coefficients[used].T)
    sds = posterior.sigma[:, :: posterior.thin][used].T[len(design.terms) :]
    params = posterior.stacked(model.family.blocks)[:, :: posterior.thin][used].T
    values = posterior.stacked(model.residual.parameters)[:, :: posterior.thin][used]
    matrix = sparse(model.columns())
    coefficients = coefficients[: matrix.shape[1]]  # the rest are contrasts, already counted

    by_row, origin = np.empty((5, design.n)), amounts.mean()

    def fill(units: Ints) -> Floats:
        """Fill in these rows, and return each draw's sums and squares of their fits and errors."""
        run = units.ravel()
        family = model.family.on_rows(run)
        eta = matrix[run] @ coefficients + design.offset[run, None]
        sd = sds[model.residual.groups.codes[run]] if len(sds) > 1 else sds[0] if len(sds) else 1.0
        size = design.size[run, None]
        expected = mean = family.mean(eta, params) * (size if family.has_trials else 1)
        if isinstance(model.residual, Correlated):
            unit = sd / np.sqrt(size)
            shift, left = _given_others(model.residual, units, (y[run, None] - eta) / unit, values)
            expected = eta = eta + shift * unit
            sd = sd * left
        log_density = family.log_density(eta, y[run, None], size, sd, params)
        weights, elpd, within, k = leave_out(log_density)
        predicted = np.einsum("ij,ij->i", weights, expected)
        by_row[:, run] = elpd, within - elpd, k, mean.mean(axis=1), predicted
        parts = (mean - origin, amounts[run, None] - mean)
        return np.array([[part.sum(axis=0), inner(part, part)] for part in parts])

    with ThreadPoolExecutor(cores()) as pool:
        moments = np.asarray(sum(pool.map(fill, _whole_units(model, _RUN_ENTRIES // count))))
    explained, left = moments[:, 1] / design.n - (moments[:, 0] / design.n) ** 2
    total_variance = np.maximum(explained + left, np.finfo(float).tiny)
    return Pointwise._make([*by_row, np.maximum(explained, 0) / total_variance])


def _amounts(model: Model) -> Floats:
    """What the fitted values estimate: the response as it is, but for a category's score."""
    return np.asarray(model.family.per_trial(model.design.observed.values, 1.0))


def _whole_units(model: Model, rows: int) -> Iterator[Ints]:
    """Runs of about this many rows, as units × rows. An independent row is a unit of its own."""
    repeated = model.design.repeated
    stacks = [s.rows for s in repeated.stacks] if repeated else [np.arange(model.design.n)[:, None]]
    for stack in stacks:
        yield from (stack[run] for run in runs(len(stack), rows // stack.shape[1]))


def _given_others(structure: Correlated, units: Ints, errors: Floats, values: Floats) -> Floats:
    """The mean and SD of each standardised error given its unit's others, as rows × draws."""
    times, pattern = np.unique(structure.repeated.time.codes[units], axis=0, return_inverse=True)
    by_draw = errors.T.reshape(-1, *units.shape)
    moments = np.empty((2, *by_draw.shape))
    for some in runs(len(values), _RUN_ENTRIES // (units.size * units.shape[1])):
        precisions = np.linalg.inv(structure.drawn_correlations(times, values[some]))[:, pattern]
        own = np.einsum("dujj->duj", precisions)
        pull = np.einsum("dujk,duk->duj", precisions, by_draw[some])
        moments[:, some] = by_draw[some] - pull / own, own**-0.5
    return moments.reshape(2, len(values), -1).transpose(0, 2, 1)


def _notes(
    table: pd.DataFrame, designs: Mapping[str, Design], results: Mapping[str, Pointwise]
) -> Iterator[Note]:
    for name, count in table["high_k"].items():
        if count:
            design, k = designs[name], results[name].k
            worst = design.row_name(int(k.argmax()))
            text = (
                f"In '{name}', the Pareto k of {count:,} of the {design.n:,} rows is too high "
                f"(the worst is {k.max():.2f}, at {worst}), so its elpd is likely too good. Such "
                "rows are outliers, or nearly alone in a level."
            )
            yield Note("pareto-k", text, serious=True)
    for name, row in table.iloc[1:].iterrows():
        if -row["elpd_diff"] < max(_SMALL_DIFFERENCE, 2 * row["dse"]):
            text = (
                f"'{table.index[0]}' and '{name}' predict about equally well: their elpd differ "
                f"by {-row['elpd_diff']:.1f}, with a standard error of {row['dse']:.1f}."
            )
            yield Note("loo-close", text)
