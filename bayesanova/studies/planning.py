"""`power`: what a planned study could detect, and how precisely it would measure each source."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesanova import limits
from bayesanova.api.description import design_notes
from bayesanova.api.fit import Fit
from bayesanova.api.preparation import describe
from bayesanova.arguments import settle_seed, whole_number
from bayesanova.arrays import Floats, runs
from bayesanova.design.terms import Response
from bayesanova.engines.classical.skeleton import skeleton_of
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.errors import AnovaError, LimitError, listed
from bayesanova.formula.syntax import Expression
from bayesanova.model.covariance import Independent
from bayesanova.model.model import Model, specify
from bayesanova.model.priors import Priors
from bayesanova.notes import Note
from bayesanova.progress import Progress
from bayesanova.studies.assumptions import Effects, Scenario, from_fit, stated
from bayesanova.studies.rejection import Planned, Study, planned_contrasts
from bayesanova.tables.frame import tabular
from bayesanova.workers import run_tasks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesanova.output.plots.canvas import Target

# Enough draws that an interval's width has far less Monte Carlo error than sampling variation.
_CHAINS, _DRAWS = 2, 500


def interval_widths(
    truth: Scenario, priors: Priors, seed: np.random.SeedSequence, count: int
) -> Floats:
    """count × rows: the width of each 95% interval of s in `count` simulated studies."""
    rng = np.random.default_rng(seed)
    states = rng.integers(len(truth.sds), size=count)
    responses = truth.means(rng, states) + truth.noise(rng, states)
    plain = replace(truth.design, offset=np.zeros(truth.design.n), offset_sum=None)
    models = [
        Model(plain).with_response(Response("y", y, Expression("column", "y"))) for y in responses
    ]
    sampler, widths = Sampler(models[0]), []
    for model in models:
        posterior = sampler.sample(
            specify(model.design, priors),
            seed=int(rng.integers(2**63)),
            draws=_DRAWS,
            chains=_CHAINS,
            threads=1,
        )
        low, high = np.quantile(posterior.finite["marginal"], [0.025, 0.975], axis=(0, 1))
        widths.append(high - low)
    return np.array(widths)


type Job = Callable[[np.random.SeedSequence, int], Floats]


class _Work(NamedTuple):
    """Jobs are sized by the layout alone, so that the workers play no part in the result.

    Past `long_rows` simulated rows, worker processes repay their start-up.
    """

    title: str
    per_job: int
    long_rows: float


_TESTS, _FITS = _Work("Simulating", 250, 5e7), _Work("Fitting", 5, 5e5)
_ENTRIES_PER_JOB = 2**21
_STUDIES_PER_FIT, _FEWEST_FITS = 40, 10
_RESPONSE = re.compile(r"^(?:`[^`]*`|[^`~])*~")


@tabular
def power(
    formula: str,
    layout: Any,
    sd: float | Mapping[str, float] | Fit,
    *,
    effects: Effects | None = None,
    contrasts: Planned | None = None,
    alpha: float = 0.05,
    random: Sequence[str] | None = None,
    weights: str | None = None,
    simulations: int = 2000,
    exact: bool = True,
    widths: bool = True,
    priors: Priors = None,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The power of each row's F test in a planned study, and the expected width of its s interval.

    layout:      a table of the planned rows, or `{name: table}` to compare allocations.
    sd:          by row name, σ of each random row and "Residual", and s of any fixed row with an
                 effect. Or an earlier `Fit`, over whose posterior the results are averaged.
    effects:     in place of a fixed row's s, its levels' effects or means, or a covariate's slope.
    contrasts:   `{name: {term: {level: weight}}}`; each gets a row of its own.
    simulations: studies simulated where no formula is exact. One in 40 is fitted, for `s_width`.
    exact:       False simulates every test.
    widths:      False leaves out the Bayesian fits, which take `priors`.

    `power_se` and `s_width_se` are Monte Carlo errors. The work runs on joblib, so `n_jobs` or
    `joblib.parallel_config` spreads it; the numbers depend on the seed alone.

    >>> import bayesanova as ba
    >>> plan = ba.layout(treat=4, patch=4, quadrat=5)
    >>> sd = {"treat": 15, "treat:patch": 17, "Residual": 17}
    >>> table = ba.power("~ treat + (1 | treat:patch)", plan, sd, widths=False)
    >>> print(table.loc["treat", "power"].round(2), table.loc["treat", "method"])
    0.49 noncentral F
    """
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise AnovaError(f"alpha is the level of the tests, between 0 and 1; it is {alpha!r}.")
    simulations = whole_number("simulations", simulations, 2)
    seed = settle_seed(seed)
    right_side = _RESPONSE.sub("~", formula, count=1) if isinstance(formula, str) else formula

    def table_for(planned: Any) -> tuple[pd.DataFrame, list[Note]]:
        design = describe(right_side, planned, random=random, weights=weights)
        Model(design).residual.require(
            [Independent], "power calculation", "Plan with a random term such as (1 | id)."
        )
        if design.factor_slopes:
            raise AnovaError(
                f"power() plans F tests, which take '{design.factor_slopes[0].name}' as an "
                "independent batch. Write || for |."
            )
        truth = (
            from_fit(design, sd, effects) if isinstance(sd, Fit) else stated(design, sd, effects)
        )
        skeleton = skeleton_of(design)
        study = Study(skeleton, truth, planned_contrasts(skeleton, truth, contrasts), alpha, exact)
        run = _Runner(design.n, seed, n_jobs, progress)
        table = _power_table(study, simulations, run)
        table["s_width"] = table["s_width_se"] = np.nan
        if widths:
            from bayesanova.studies.planning import interval_widths

            fits = max(_FEWEST_FITS, simulations // _STUDIES_PER_FIT)
            found = run(partial(interval_widths, truth, priors), fits, _FITS)
            table.loc[skeleton.names, ["s_width", "s_width_se"]] = np.c_[_mean_and_error(found)]
        return table, [*design_notes(design), *_notes(study)]

    if _is_comparison(layout):
        results = {name: table_for(planned) for name, planned in layout.items()}
        tables = [table for table, _ in results.values()]
        table = pd.concat(
            tables, keys=pd.Index(list(results), tupleize_cols=False), names=["layout"]
        )
        notes = [note for _, own in results.values() for note in own]
    else:
        table, notes = table_for(layout)
    table.attrs.update(notes=tuple(dict.fromkeys(notes)), alpha=alpha, seed=seed)
    return table


def plot_power(table: pd.DataFrame, ax: Target = None) -> Figure:
    """Draw the table from `power`: curves if its layouts are named by numbers, else dots.

    >>> import bayesanova as ba
    >>> plans = {n: ba.layout(treat=3, replicate=n) for n in (4, 8, 16)}
    >>> table = ba.power("~ treat", plans, {"treat": 0.5, "Residual": 1}, widths=False)
    >>> figure = ba.plot_power(table)
    """
    from bayesanova.output.plots.power import power_picture

    if not isinstance(table, pd.DataFrame) or not {"power", "power_se", "s_width"} <= set(table):
        raise AnovaError("plot_power() draws the table that power() returns, or some of its rows.")
    return power_picture(table, ax)


def _power_table(study: Study, simulations: int, run: _Runner) -> pd.DataFrame:
    skeleton = study.skeleton
    # If a few random patterns of effects give one power, then every pattern does.
    chances = study.chances(np.random.SeedSequence(0), 4)
    is_stated = len(study.truth.sds) == 1
    is_settled = study.is_exact & is_stated & (np.ptp(chances, axis=0) < 1e-10)
    first = chances[0]
    if (study.is_tested & ~is_settled).any():
        chances = run(study.chances, simulations, _TESTS)
    mean, error = _mean_and_error(chances)
    # A simulation in which every study rejected, or none did, still has an error.
    error[~study.is_exact] = np.maximum(error[~study.is_exact], 1 / simulations)

    is_random = np.zeros(len(study.names), dtype=bool)
    is_random[list(skeleton.random)] = True
    method = np.select(
        [~study.is_tested, ~study.is_exact, ~is_settled, is_random],
        ["", "simulation", "averaged F", "scaled F"],
        "noncentral F",
    )
    columns = {
        "n": skeleton.design.n,
        "df": study.df.astype(int),
        "error_term": [skeleton.in_words(row) for row in study.errors],
        "den_df": np.where(study.is_tested, study.den_df, np.nan),
        "sd": study.assumed(),
        "power": np.where(is_settled, first, mean),
        "power_se": np.where(is_settled, 0.0, error),
        "method": [name or None for name in method.tolist()],
    }
    return pd.DataFrame(columns, pd.Index(study.names, name="source"))


@dataclass(frozen=True)
class _Runner:
    """Repeats a job on joblib, in parts that each have a random stream of their own."""

    rows: int
    seed: int
    n_jobs: int | None
    progress: bool | None

    def __call__(self, job: Job, count: int, work: _Work) -> Floats:
        if count * self.rows > limits.SIMULATED_ROWS:
            raise LimitError(
                f"{count:,} studies of {self.rows:,} rows are past the limit of "
                f"{limits.SIMULATED_ROWS:,} simulated rows. Lower simulations=."
            )
        parts = runs(count, min(work.per_job, _ENTRIES_PER_JOB // self.rows))
        sizes = [part.stop - part.start for part in parts]
        streams = np.random.SeedSequence(self.seed).spawn(len(sizes))
        tasks = (partial(job, *part) for part in zip(streams, sizes, strict=True))
        bar, is_long = Progress(work.title, self.progress), count * self.rows > work.long_rows
        return np.concatenate(run_tasks(tasks, count, bar, self.n_jobs, is_long))


def _mean_and_error(results: Floats) -> tuple[Floats, Floats]:
    return results.mean(axis=0), results.std(axis=0, ddof=1) / np.sqrt(len(results))


def _notes(study: Study) -> list[Note]:
    truth, terms = study.truth, study.truth.design.terms
    notes = []
    if len(truth.sds) > 1:
        text = (
            "Power is averaged over the earlier fit's posterior, so it allows for effects that are "
            "smaller or larger than they looked. The sd column holds posterior medians."
        )
        notes.append(Note("power-averaged", text))
    if untested := [term.name for m, term in enumerate(terms) if not study.is_tested[m]]:
        text = f"This layout gives {listed(untested)} no F test, so there is no power to report."
        notes.append(Note("power-no-test", text))
    assumed = zip(study.names, study.assumed(), study.is_tested, strict=True)
    if null := [name for name, sd, is_tested in assumed if is_tested and sd == 0]:
        text = f"No effect is assumed for {listed(null)}, so its power is the test's error rate."
        notes.append(Note("power-null", text))
    return notes


def _is_comparison(layout: Any) -> bool:
    """Whether it is a mapping of tables, and not one table given as a mapping of columns."""
    if not isinstance(layout, Mapping) or not layout:
        return False
    return all(
        isinstance(value, Mapping | str | os.PathLike) or hasattr(value, "columns")
        for value in layout.values()
    )


def layout(**levels: int | Iterable[Any]) -> pd.DataFrame:
    """Every combination of some factors' levels, once, with the first factor slowest.

    A count gives the labels 1, 2, 3 and so on. Labels restart within every other factor, so a
    formula says what is nested, as in `treat + (1 | treat:patch)`. A list of numbers stays numeric.

    >>> import bayesanova as ba
    >>> ba.layout(treat=["control", "cleared"], patch=4, quadrat=5).shape
    (40, 3)
    """
    if not levels:
        raise AnovaError("layout() needs at least one factor, as in layout(treat=4, replicate=6).")
    labels = {name: _labels(name, given) for name, given in levels.items()}
    shape = [len(values) for values in labels.values()]
    if math.prod(shape) > limits.LAYOUT_ROWS:
        raise LimitError(
            f"This layout would have {math.prod(shape):,} rows, and the limit is "
            f"{limits.LAYOUT_ROWS:,}. Give a nested factor its levels within one parent only."
        )
    codes = np.unravel_index(np.arange(math.prod(shape)), shape)
    columns = {}
    for (name, values), rows in zip(labels.items(), codes, strict=True):
        is_numeric = pd.api.types.is_any_real_numeric_dtype(values)
        stays = is_numeric and not isinstance(levels[name], Integral)
        columns[name] = values[rows] if stays else pd.Categorical.from_codes(rows, values)
    return pd.DataFrame(columns)


def _labels(name: str, given: Any) -> pd.Index:
    if isinstance(given, Integral) and not isinstance(given, bool) and 1 <= int(given) < 2**62:
        return pd.RangeIndex(1, int(given) + 1)
    if isinstance(given, Iterable) and not isinstance(given, str):
        labels = pd.Index(list(given), tupleize_cols=False)
        if len(labels) and labels.is_unique and not labels.hasnans:
            return labels
    raise AnovaError(
        f"'{name}' needs a number of levels, 1 or more, or a list of distinct labels; "
        f"it was given {given!r}."
    )
