"""`anova_many`: one design and many responses, of which each worker keeps only summaries."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesanova.api.description import design_notes
from bayesanova.api.preparation import options_from, with_layout_warning, with_reading
from bayesanova.api.summary import (
    SLOPE_COLUMNS,
    SUMMARY_COLUMNS,
    row_sizes,
    slope_numbers,
    summary_numbers,
)
from bayesanova.arguments import check_run_size, settle_seed, tail_of, whole_number
from bayesanova.arrays import Bools, Floats, runs
from bayesanova.checks.rewriting import Call
from bayesanova.checks.screens import FAULTS, Screens
from bayesanova.design.build import columns_needed
from bayesanova.design.design import Design, Options
from bayesanova.design.refusals import require_residual_variation
from bayesanova.design.response import Reader
from bayesanova.design.variables import Variables
from bayesanova.engines.gibbs.independence import sampler as independence
from bayesanova.engines.gibbs.run import Sampler
from bayesanova.errors import AnovaError, listed
from bayesanova.estimates.from_posterior import PosteriorEstimates
from bayesanova.estimates.scales import interval_points
from bayesanova.estimates.shares import share_draws
from bayesanova.estimates.unpooled import pooling_moves_slopes, unpooled
from bayesanova.estimates.weights import has_uncertain_weights
from bayesanova.formula.expansion import read_formula
from bayesanova.formula.syntax import Expression
from bayesanova.io.read import column_names, open_data, read_table
from bayesanova.io.table import Column, Table
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.model.families import family_named
from bayesanova.model.model import Model, check_priors, read_model, specify
from bayesanova.model.priors import Prior, Priors
from bayesanova.notes import Note, warn
from bayesanova.posterior.draws import Posterior, finite_kind, sampling_notes
from bayesanova.posterior.finite import TermSds
from bayesanova.progress import Progress
from bayesanova.tables.frame import tabular
from bayesanova.workers import run_tasks

COLUMNS = (
    "n",
    "levels",
    "df",
    *SUMMARY_COLUMNS,
    *SLOPE_COLUMNS,
    "share",
    "share_low",
    "share_high",
)
# The name under which each response in turn joins the design's table.
_SLOT = "the response"


class ResponseFit(NamedTuple):
    """`numbers` is sources × `COLUMNS`; a response that failed has neither.

    `faults` are the warnings on what the response shows the model to lack.
    """

    status: str
    message: str = ""
    sources: tuple[str, ...] = ()
    numbers: Floats | None = None
    faults: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Job:
    """Everything that the responses share. `formula` has no left side."""

    formula: str
    table: Table
    options: Options
    priors: Priors
    seed: int
    draws: int | None
    chains: int
    ess: float
    finite: str
    prob: float
    notes: tuple[Note, ...] = ()

    def model(self, missing: Bools) -> Model:
        """The model for responses that lack these rows, with a stand-in response."""
        values: Floats = np.ones(len(missing))
        if family_named(self.options.family).is_ordered:
            values = np.asarray(np.cumsum(~missing) % 2.0)
        stand_in = Column(_SLOT, "numbers", self.table.rows, missing, values)
        table = replace(self.table, columns={**self.table.columns, _SLOT: stand_in})
        return read_model(
            f"`{_SLOT}` {self.formula}", table, replace(self.options, event=None, levels=None)
        )

    @blas_threads_for()
    def __call__(self, columns: Sequence[Column]) -> list[ResponseFit]:
        """Fit the responses. Neighbours that lack the same rows share a design and a sampler."""
        outcomes = []
        shared: _Shared | None = None
        for column in columns:
            if column.missing.all():
                outcomes.append(ResponseFit("all missing", f"'{column.name}' has no values."))
                continue
            try:
                if shared is None or not np.array_equal(shared.missing, column.missing):
                    shared = _Shared(self, column.missing)
                outcomes.append(shared.fit(column))
            except AnovaError as error:
                outcomes.append(ResponseFit("error", str(error)))
        return outcomes


class _Shared:
    def __init__(self, job: Job, missing: Bools) -> None:
        self.job, self.missing = job, missing
        model = self.model = job.model(missing)
        design = model.design
        self.sampler = Sampler(model) if model.family.is_gaussian else None
        self.plan: independence.IndependencePlan | None = None
        self.written = read_formula(job.formula)
        self.call = replace(Call.of(model, "anova_many"), options=job.options, priors=job.priors)
        self.screens = Screens(design, many=True)
        # Missing rows can change the design, as when a level goes or terms become confounded.
        self.notes = [
            note for note in design.notes if note not in job.notes and note.code != "missing-values"
        ]
        self.terms = TermSds(design) if design.covariate_terms else None
        self._unpools: bool | None = None
        self.sizes = np.column_stack([np.full(len(design.row_names), design.n), row_sizes(design)])

    def fit(self, column: Column) -> ResponseFit:
        job, design = self.job, self.model.design
        table = replace(job.table, columns={**job.table.columns, column.name: column})
        variables = Variables(self.written, table, design.kept)
        weights = None if job.options.weights is None else design.size
        written = Expression("column", column.name)
        constant = ResponseFit("constant", f"'{column.name}' has the same value in every row.")
        if design.observed.categories and variables.factor(column.name).levels < 2:
            return constant
        response = self.model.family.read(
            Reader(written, variables, weights, job.options.event, job.options.levels)
        )
        has_exposure = design.offset_sum is not None or (
            response.trials is not None and weights is not None
        )
        if np.ptp(response.values) == 0 and not has_exposure:
            return constant
        design = self.model.with_response(response).design
        if has_exposure:
            require_residual_variation(design)
        model = specify(design, job.priors)
        posterior = self._sample(model, _own_seed(job.seed, column.name))
        summary = summary_numbers(posterior, job.finite, job.prob)
        shares = interval_points(share_draws(model, posterior).T.copy(), job.prob)
        doubts = [note for note in sampling_notes(posterior, job.ess) if note.serious]
        status = "not converged" if doubts else "ok"
        slopes = np.full_like(shares, np.nan)
        if self.terms is not None:
            slopes = slope_numbers(self.terms, self._for_slopes(model, posterior), job.prob)
        numbers = np.hstack([self.sizes, summary, slopes, shares])
        faults = self.screens.faults(replace(self.call, model=model))
        message = " ".join([*doubts, *faults, *self.notes])
        return ResponseFit(status, message, design.row_names, numbers, faults)

    def _for_slopes(self, model: Model, posterior: Posterior) -> Posterior:
        """The draws that a `Fit` takes its slopes from. The design alone says if they differ."""
        assert self.terms is not None
        if self._unpools is None:
            self._unpools = pooling_moves_slopes(model) or has_uncertain_weights(model)
        if not self._unpools:
            return posterior
        return unpooled(PosteriorEstimates(model, posterior)).for_slopes(self.terms)

    def _sample(self, model: Model, seed: int) -> Posterior:
        job, sampler = self.job, self.sampler or Sampler(model)
        sample = partial(
            sampler.sample, model, seed=seed, chains=job.chains, ess=job.ess, threads=1
        )
        # Only a run that is watched for convergence can tell that the proposals suit it.
        if job.draws is None and (self.plan or independence.applies(model)):
            self.plan = self.plan or independence.IndependencePlan(model)
            quick = independence.IndependenceSampler(model, self.plan)
            if quick.is_accurate:
                posterior = sample(plenty=1.5, gibbs=quick, most=int(10 * job.ess / job.chains))
                if not posterior.hit_cap:
                    return posterior
        require_residual_variation(model.design)
        return sample(draws=job.draws, plenty=2.8)


def _own_seed(seed: int, name: str) -> int:
    """A seed that depends on the response's name, and so not on its place or its neighbours."""
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:8])


def read_responses(
    responses: Any, data: Any, table: Table, missing: Sequence[str] | None
) -> list[Column]:
    """The columns that a list names in `data`, or those of a second table but for the design's."""
    if isinstance(responses, np.ndarray) and responses.ndim == 2:
        responses = {str(k): column for k, column in enumerate(responses.T)}
    if isinstance(responses, list | tuple | pd.Index | np.ndarray):
        source, names = data, [str(name) for name in responses]
        if used := [name for name in names if name in table.columns]:
            raise AnovaError(f"'{used[0]}' is in the formula, so it cannot be a response too.")
    elif isinstance(responses, str) and responses in column_names(data):
        return read_responses([responses], data, table, missing)
    else:
        source = open_data(responses)
        names = [name for name in column_names(source) if name not in table.columns]
    if not names:
        raise AnovaError("There are no responses. Give a list of columns, or a second table.")
    found = read_table(source, names, missing=missing)
    if len(found) != len(table):
        raise AnovaError(
            f"The responses have {len(found):,} rows and the data {len(table):,}. They need a row "
            "for each observation and a column for each response; transpose them if need be."
        )
    columns = list(found.columns.values())
    if not isinstance(responses, pd.DataFrame) or found.index.equals(table.index):
        return columns
    order = _matching_rows(found.index, table.index)
    return columns if order is None else [column.take(order, table.rows) for column in columns]


def _matching_rows(theirs: pd.Index, ours: pd.Index) -> np.ndarray | None:
    """Where each of our rows is among theirs, or None if one side has only row numbers."""
    if theirs.is_unique and ours.is_unique and (order := theirs.get_indexer(ours)).min() >= 0:
        return np.asarray(order)
    if any(index.equals(pd.RangeIndex(len(index))) for index in (theirs, ours)):
        return None
    raise AnovaError(
        "The responses and the data have different row labels. Give them the same index, or use "
        "reset_index(drop=True) on both if their rows are in the same order."
    )


# A task is about this many rows' worth of responses, and worker processes repay their start-up
# from about `_LONG` on.
_ROWS_PER_TASK = 10_000
_LONG = 1_000
_BY_CHANCE = 0.05


@tabular
def anova_many(
    formula: str,
    data: Any,
    responses: Any,
    *,
    n_jobs: int | None = None,
    seed: int | None = None,
    family: str = "gaussian",
    priors: Priors = None,
    random: Sequence[str] | None = None,
    weights: str | None = None,
    sigma_by: str | None = None,
    draws: int | None = None,
    chains: int = 2,
    ess: int = 400,
    finite: str = "marginal",
    prob: float = 0.95,
    progress: bool | None = None,
    event: object = None,
    levels: Sequence[object] | None = None,
    zero_inflation: str | None = None,
    frequencies: str | None = None,
    untreated: object = None,
    sheet: str | int | None = None,
    missing: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Fit one design to many responses, and return a row for each response and source.

    formula:   has no left side, as in "~ treat + (1 | block)".
    responses: a list of columns of `data`, or a second table with a row for each of its rows.
    n_jobs:    joblib workers. None follows `joblib.parallel_config`, or takes every core for a
               long job. The numbers depend only on the seed and on each response with its name.
    ess:       each response is sampled until every sigma has this ESS and R-hat ≤ 1.01.

    The columns are `response, source, status, n`, those of `Fit.summary(finite, prob)`, the share
    of variation with its interval, and a `message`. `status` is "ok", "not converged", "constant",
    "all missing" or "error"; one bad response stops nothing. Other arguments are those of `anova`.

    >>> import bayesanova as ba
    >>> oats = ba.datasets.load("oats").assign(flat=1.0)
    >>> table = ba.anova_many("~ variety + (1 | block)", oats, ["yield", "flat"], seed=1)
    >>> table.groupby("response")["status"].first().to_dict()
    {'flat': 'constant', 'yield': 'ok'}
    """
    written = read_formula(formula)
    options = options_from(
        family, random, weights, sigma_by, event, levels, zero_inflation, frequencies, untreated
    )
    options = with_reading(options, sheet, missing)
    if written.response is not None:
        raise AnovaError(
            f"With many responses the formula has no left side: leave '{written.response}' out."
        )
    finite = finite_kind(finite)
    tail_of(prob)
    names = columns_needed(written, options)
    data = open_data(data, names, sheet=sheet)
    table = read_table(data, names, missing=options.missing)
    columns = read_responses(responses, data, table, options.missing)
    right_side = formula if formula.lstrip().startswith("~") else f"~ {formula}"
    seed, ess = settle_seed(seed), whole_number("ess", ess, 10)
    model = read_model(formula, table, options)
    design = model.design
    if not design.row_names:
        raise AnovaError("The model has only an intercept, so its table has no rows. Add a term.")
    if design.copies is not None:
        order, table = np.repeat(np.arange(len(table)), design.copies), design.source
        columns = [column.take(order, table.rows) for column in columns]
    warn(design_notes(design))
    shown = with_layout_warning(design, "anova_many")
    sampling = (seed, draws, chains, ess, finite, prob)
    job = Job(right_side, table, options, priors, *sampling, shown.notes)
    check_run_size(draws, chains, len(design.row_names))
    if not all(isinstance(prior, Prior) for prior in check_priors(design, priors).values()):
        raise AnovaError("Many responses need bayesanova's own priors, not PyMC distributions.")

    # Responses that lack the same rows go together, so that their design is built once a task.
    columns_in_turn = sorted(columns, key=lambda column: column.missing.tobytes())
    size = min(_ROWS_PER_TASK // design.n, -(-len(columns) // 8))
    tasks = (partial(job, columns_in_turn[run]) for run in runs(len(columns), size))
    is_long = (
        len(columns) * max(1.0, design.n / 200) * (1 if model.family.is_gaussian else 30) > _LONG
    )
    outcomes = run_tasks(tasks, len(columns), Progress("Responses", progress), n_jobs, is_long)
    by_column = dict(zip(columns_in_turn, chain.from_iterable(outcomes), strict=True))
    return _tidy(shown, {column.name: by_column[column] for column in columns}, seed)


def _on_the_model(outcomes: dict[str, ResponseFit]) -> Iterator[Note]:
    """One note for all the responses that show the same fault in the model."""
    for code, fault in FAULTS.items():
        names = [name for name, o in outcomes.items() if any(n.code == code for n in o.faults)]
        if names:
            first = next(note for note in outcomes[names[0]].faults if note.code == code)
            text = (
                f"{len(names):,} of {len(outcomes):,} responses show {fault}, where up to "
                f"{_BY_CHANCE:.0%} would by chance: {listed(names)}. For '{names[0]}': {first}"
            )
            yield Note(code, text, serious=len(names) > _BY_CHANCE * len(outcomes))


def _tidy(design: Design, outcomes: dict[str, ResponseFit], seed: int) -> pd.DataFrame:
    blank = np.full((len(design.row_names), len(COLUMNS)), np.nan)
    labels = [
        (name, source, outcome.status, outcome.message)
        for name, outcome in outcomes.items()
        for source in outcome.sources or design.row_names
    ]
    table = pd.DataFrame(labels, columns=["response", "source", "status", "message"])
    numbers = np.vstack([blank if o.numbers is None else o.numbers for o in outcomes.values()])
    parts = [table.iloc[:, :3], pd.DataFrame(numbers, columns=COLUMNS), table["message"]]
    table = pd.concat(parts, axis=1)
    if not design.covariate_terms:
        table = table.drop(columns=list(SLOPE_COLUMNS))
    notes = []
    if failed := [name for name, outcome in outcomes.items() if outcome.status != "ok"]:
        text = f"{len(failed):,} of {len(outcomes):,} responses have a status other than 'ok': "
        notes.append(Note("failed-responses", f"{text}{listed(failed)}.", serious=True))
    notes += _on_the_model(outcomes)
    warn(notes)
    table.attrs.update(notes=(*design.notes, *notes), seed=seed)
    return table
