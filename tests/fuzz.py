"""Sends random small designs through all three analyses: `python -m tests.fuzz [N] [FIRST_SEED]`.

A refusal by `AnovaError` is a sound answer, unless the design plainly has enough data. That is a
fault, as is any other exception or warning, a NaN that no note explains, a fit that does not
converge, or a slow design. The exit status is 1 after any.
"""

import sys
import time
import traceback
import warnings
from collections import Counter

import numpy as np
import pandas as pd

import bayesanova as ba
from tests.random_designs import random_case

FAULTS = ("exception", "warning", "wrongly refused", "unexplained NaN", "not converged", "slow")
# A design that takes more CPU seconds than this is tried again, in case Numba was compiling.
SLOW_SECONDS = 10.0

_NO_TEST = {"unreplicated-units", "no-df", "no-df-left", "no-error-term", "no-variation"}
_NO_TEST |= {"negative-error", "no-residual-df", "no-likelihood-test"}
_NOT_CONVERGED = {"not-converged", "likelihood-not-converged"}


def examine(seed):
    """What became of one design, as (analysis, outcome, detail) for every outcome."""
    case = random_case(seed)
    for analysis in (_bayesian, _classical, _mixed):
        name = analysis.__name__.lstrip("_")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", ba.AnovaWarning)
            try:
                outcomes = list(analysis(case, seed))
            except ba.AnovaError as error:
                outcomes = [("wrongly refused" if is_ample(case) else "refused", str(error))]
            except Exception as error:
                outcomes = [("exception", f"{error!r} at {_origin(error)}")]
        outcomes += {("warning", f"{w.message} at {w.filename}:{w.lineno}") for w in caught}
        yield from ((name, *outcome) for outcome in outcomes)


def is_ample(case):
    """Whether the response is Gaussian, and keeps some noise under a model wider than any tried."""
    if case.options.keys() & {"family", "sigma_by"}:
        return False
    factors, y = case.data[list(case.factors)], case.data["y"].to_numpy()
    columns = [pd.get_dummies(factors.agg(":".join, axis=1)).to_numpy(float)]
    if "x" in case.data:
        x = (case.data["x"] - case.data["x"].mean()).to_numpy()[:, None]
        columns += [x**2, x * pd.get_dummies(factors).to_numpy(float)]
    matrix = np.hstack(columns)
    coefficients, _, rank, _ = np.linalg.lstsq(matrix, y)
    return len(y) - rank >= 2 and np.std(y - matrix @ coefficients) > 1e-3


def _bayesian(case, seed):
    fit = ba.anova(case.formula, case.data, seed=seed, progress=False, **case.options)
    table = fit.summary()
    has_sigma = table.drop(index=[term.name for term in fit.design.covariate_terms])
    yield from _finite("s", table[["s", "s_low", "s_high"]])
    yield from _finite("sigma", has_sigma.drop(columns=has_sigma.filter(like="slope")))
    checked = fit.cross_check()
    rows = checked.loc[[term.name for term in fit.design.batches]]
    notes = (*fit.notes, *checked.attrs["notes"])
    absent = {"left-out", "no-counterpart"}
    yield from _finite("cross-check REML", rows["reml"], notes, absent)
    if fit.model.family.is_gaussian:
        yield from _finite("cross-check F", rows[["F", "p"]], notes, absent | _NO_TEST)
    yield from _shared(fit)


def _classical(case, seed):
    options = _frequentist(case)
    if options.pop("family", None):
        return
    result = ba.classical_anova(case.formula, case.data, ss_type=1 + seed % 3, **options)
    yield from _finite("sums of squares", result.table[["df", "ss"]])
    yield from _finite("F", result.table[["F", "p"]][:-1], result.notes, _NO_TEST)
    yield from _finite("moments", result.variances, result.notes, {"no-moment"})
    yield from _shared(result)


def _mixed(case, seed):
    options = _frequentist(case)
    if options.get("family") not in (None, "binomial", "poisson"):
        return
    result = ba.mixed_model(case.formula, case.data, **options)
    yield from _finite("variances", [*result.variances, result.criterion])
    tests = result.tests()
    yield from _finite("tests", tests, (*result.notes, *tests.attrs["notes"]), _NO_TEST)
    yield from _shared(result)


def _frequentist(case):
    return {name: value for name, value in case.options.items() if name != "sigma_by"}


def _shared(result):
    """What every result offers: its printed forms, and the means of a term."""
    str(result), result._repr_html_()
    if codes := _NOT_CONVERGED.intersection(note.code for note in result.notes):
        yield "not converged", ", ".join(codes)
    yield "fitted", ""
    for term in [term for term in result.design.batches if not term.covariates][:1]:
        try:
            means = result.means(term.name)
        except ba.AnovaError as error:
            yield "means refused", str(error)
        else:
            notes = means.attrs["notes"]
            explained = {"not-estimable"}
            yield from _finite("means", means[["estimate", "low", "high"]], notes, explained)


def _finite(what, values, notes=(), explanations=frozenset()):
    codes = {note.code for note in notes}
    if not np.isfinite(np.asarray(values, dtype=float)).all() and not codes & explanations:
        yield "unexplained NaN", f"{what}, with the notes {sorted(codes)}"


def _origin(error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "bayesanova" in frame.filename] or frames
    return f"{own[-1].filename}:{own[-1].lineno}"


def _timed(seed):
    start = time.process_time()
    outcomes = list(examine(seed))
    return outcomes, time.process_time() - start


def main(count=2000, first=0):
    counts, slowest = Counter(), (0.0, first)
    for seed in range(first, first + count):
        outcomes, seconds = _timed(seed)
        if seconds > SLOW_SECONDS:
            seconds = _timed(seed)[1]
        if seconds > SLOW_SECONDS:
            outcomes.append(("all", "slow", f"{seconds:.0f} s"))
        slowest = max(slowest, (seconds, seed))
        for analysis, outcome, detail in outcomes:
            counts[analysis, outcome] += 1
            if outcome in FAULTS:
                case = random_case(seed)
                design = f"{case.formula}, {len(case.data)} rows, {case.options}"
                print(f"{seed} {analysis}, {outcome}: {detail} [{design}]", flush=True)
        if (done := seed + 1 - first) % 100 == 0:
            print(f"{done:,} done", file=sys.stderr)
    print(f"{count:,} designs. The slowest, seed {slowest[1]}, took {slowest[0]:.1f} CPU seconds.")
    for (analysis, outcome), number in sorted(counts.items()):
        print(f"{analysis:10} {outcome:16} {number:6,}")
    faults = sum(number for (_, outcome), number in counts.items() if outcome in FAULTS)
    print(f"Faults: {faults}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
