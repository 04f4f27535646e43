"""The whole posterior, from a table to its summary, against other samplers and lme4."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from benchmarks import data
from benchmarks.contenders import Problem, bambi, bayes_factor, mcmcglmm, ours, rstanarm
from benchmarks.table import Row, Workload, compare, within
from benchmarks.timing import Timing, time_r

TWO_WAY = Problem("y ~ a * b", data.two_way, ("a", "b", "a:b"))
OATS = Problem(
    "y ~ variety * nitrogen + (1 | block / variety)",
    data.oats_with_gaps,
    ("variety", "nitrogen", "variety:nitrogen", "block", "variety:block"),
)
INSTEVAL = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
_LABELS = {TWO_WAY: "Two-way, 192 rows", OATS: "Oats less 7 rows"}


@cache
def _bambi(problem: Problem, quick: bool) -> Timing:
    """Several workloads are set against these two, and one measurement serves them all."""
    return bambi(problem, quick, repeats=3)


def _converged(row: Row, timing: Timing) -> Row:
    """A quick time counts only with an ESS of 1,000."""
    return row._replace(verdict="MISSED") if timing.ess is not None and timing.ess < 1000 else row


def two_way(quick: bool) -> Iterator[Row]:
    label, timing = _LABELS[TWO_WAY], ours(TWO_WAY, repeats=15)
    yield compare(label, timing, _bambi(TWO_WAY, quick), 500)
    yield compare(label, timing, rstanarm(TWO_WAY, quick), 500)
    yield compare(label, timing, bayes_factor(TWO_WAY), 2)


def oats(quick: bool) -> Iterator[Row]:
    label, timing = _LABELS[OATS], ours(OATS, repeats=15)
    yield compare(label, timing, _bambi(OATS, quick), 300)
    yield compare(label, timing, mcmcglmm(OATS), 20)


def nuts(quick: bool) -> Iterator[Row]:
    for problem, label in _LABELS.items():
        timing = ours(problem, sampler="nuts", draws=1000, repeats=1 if quick else 3)
        yield compare(f"{label}, by NUTS", timing, _bambi(problem, quick), 2)
        divergent = float(timing.remark.partition(" ")[0] or "nan")
        yield within(f"{label}, by NUTS", timing, divergent, 4, " divergent")


def bernoulli(quick: bool) -> Iterator[Row]:
    rows = 500 if quick else 2015
    problem = Problem(
        "y ~ sex * minority + (1 | age) + (1 | edu) + (1 | age:edu) + (1 | region) + (1 | state)",
        partial(data.poll, rows),
        ("sex", "minority", "sex:minority", "age", "edu", "age:edu", "region", "state"),
        family="binomial",
    )
    yield compare(f"Bernoulli poll, {rows:,} rows", ours(problem), bambi(problem, quick), 30)


def ticks(quick: bool) -> Iterator[Row]:
    problem = Problem(
        "y ~ year + I(height) + (1 | location) + (1 | brood) + (1 | chick)",
        data.ticks,
        ("year", "location", "brood", "chick"),
        (("height", None),),
        "poisson",
    )
    yield compare("Poisson, grouseticks", ours(problem), bambi(problem, quick), 30)


def sleep(quick: bool) -> Iterator[Row]:
    slopes = (("days", None), ("days", "subject"))
    problem = Problem("y ~ days + (days | subject)", data.sleep, ("subject",), slopes)
    timing = ours(problem, repeats=9)
    yield compare("Correlated slopes, sleepstudy", timing, bambi(problem, quick, repeats=3), 20)


def insteval(quick: bool) -> Iterator[Row]:
    problem = Problem(INSTEVAL, partial(data.insteval, 3000 if quick else None))
    timing = ours(problem)
    lme4 = time_r("lme4's REML", "lme4.R", problem.data(), INSTEVAL, needs=["lme4"], repeats=2)
    yield _converged(compare("InstEval", timing, lme4, 2), timing)


def five_way(quick: bool) -> Iterator[Row]:
    levels = {name: min(k, 4) if quick else k for name, k in data.FIVE_WAY.items()}
    formula = f"y ~ ({' + '.join(levels)})^4"
    whole = ours(Problem(formula, partial(data.five_way, levels)))
    small = replace(_bambi(TWO_WAY, quick), who="Bambi on the two-way", ess=None)
    yield _converged(compare("Five-way, balanced", whole, small, 1), whole)
    gaps = ours(Problem(formula, partial(data.five_way, levels, 0.02)), repeats=1)
    row = within("Five-way, 2% missing", gaps, gaps.seconds / whole.seconds, 15, "× balanced")
    yield _converged(row, gaps)


def million(quick: bool) -> Iterator[Row]:
    rows, formula = 50_000 if quick else 1_000_000, "y ~ (1 | user) + (1 | item) + (1 | site)"
    small, large = (Problem(formula, partial(data.crossed, n)) for n in (rows // 10, rows))
    timing = ours(large, repeats=0, cap=240)
    peak = (timing.peak_bytes or float("nan")) / 1e9
    yield _converged(within(f"{rows:,} crossed rows, peak memory", timing, peak, 2, " GB"), timing)
    tenth, whole = ours(small, draws=250), ours(large, draws=250, repeats=1, cap=240)
    label = f"{rows:,} rows against {rows // 10:,}, 4 × 250 draws"
    yield within(label, whole, whole.seconds / tenth.seconds, 13, "× the time")


WORKLOADS: dict[str, Workload] = {
    "two-way": two_way,
    "oats": oats,
    "nuts": nuts,
    "bernoulli": bernoulli,
    "ticks": ticks,
    "sleep": sleep,
    "insteval": insteval,
    "five-way": five_way,
    "million": million,
}
