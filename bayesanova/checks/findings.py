"""Running every check, and showing what it found."""

from collections.abc import Iterable
from typing import Self

import pandas as pd

from bayesanova.checks import shape
from bayesanova.checks.correlation import by_distance
from bayesanova.checks.differences import unequal_differences
from bayesanova.checks.interactions import lack_of_fit, unequal_slopes
from bayesanova.checks.posterior import convergence, prior_sensitivity
from bayesanova.checks.proportional_odds import proportional_odds
from bayesanova.checks.replicates import (
    THRESHOLD,
    Replicates,
    TestStatistic,
    adjusted_p,
    replicate,
    stands_out,
)
from bayesanova.checks.rewriting import Call
from bayesanova.checks.serial import serial
from bayesanova.checks.spread import spread
from bayesanova.checks.zeros import zeros
from bayesanova.estimates.base import Estimates
from bayesanova.estimates.from_posterior import PosteriorEstimates
from bayesanova.linalg.threads import blas_threads_for
from bayesanova.notes import Note
from bayesanova.tables.frame import as_table
from bayesanova.tables.sections import Printable, Section

_KINDS = (
    spread,
    shape.tails,
    shape.dispersion,
    zeros,
    shape.bounds,
    proportional_odds,
    lack_of_fit,
    unequal_slopes,
    serial,
    by_distance,
)
_FEWEST_RESIDUALS = 4
_SEVERAL = "One fault can show in several ways, so try one remedy and check again."


class Findings(Printable, tuple[Note, ...]):
    """A tuple of sentences, each with its remedy, that prints with what was examined.

    p:    the p value of each comparison with the simulations, adjusted for all the others.
    rows: for a Bayesian fit, each row's convergence and how far it leans on its prior.

    >>> import bayesanova as ba
    >>> breaks = ba.datasets.load("warpbreaks")
    >>> findings = ba.mixed_model("breaks ~ wool * tension", breaks, family="poisson").check()
    >>> [finding.code for finding in findings]
    ['check-dispersion']
    """

    p: pd.Series
    rows: pd.DataFrame | None
    _scope: str

    def __new__(
        cls, findings: Iterable[Note], p: pd.Series, rows: pd.DataFrame | None, scope: str
    ) -> Self:
        self = super().__new__(cls, findings)
        self.p, self.rows, self._scope = p, rows, scope
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (tuple(self), self.p, self.rows, self._scope)

    def sections(self) -> list[Section]:
        verdict = {0: ["Nothing stands out."], 1: []}.get(len(self), [_SEVERAL])
        sections = [Section("Checks", [self._scope, *verdict], notes=tuple(self))]
        if self.rows is not None:
            text = (
                "The last two columns say how far a row leans on its prior: at 0 the data decide, "
                "and at 1 the prior does."
            )
            sections.append(Section(text=[text], table=self.rows))
        return sections


@blas_threads_for()
def check(estimates: Estimates, call: Call) -> Findings:
    """See `Result.check`. `call` gave these estimates, and every remedy starts from it."""
    data = replicate(estimates, call)
    tested = _tested(data)
    findings = _reported(tested)
    # Serial correlation makes the differences unequal too, and has a remedy of its own.
    if not any(note.code == "check-serial" for note in findings):
        findings += [note for note, _ in unequal_differences(call)]
    rows = None
    if isinstance(estimates, PosteriorEstimates) and estimates.design.row_names:
        mixing, unmixed = convergence(call, estimates.posterior)
        leans, leaned = prior_sensitivity(call, estimates.model, estimates.posterior)
        rows = as_table(mixing.join(leans.round(2)).rename_axis("source"))
        findings = [*unmixed, *findings, *leaned]
    p = pd.Series({symptom.name: p for symptom, p in tested}, dtype=float, name="p")
    return Findings(findings, p.rename_axis("check"), rows, _scope(data, len(tested)))


def _tested(data: Replicates) -> list[tuple[TestStatistic, float]]:
    if len(data.informative) < _FEWEST_RESIDUALS:
        return []
    kinds = [symptoms for kind in _KINDS if (symptoms := list(kind(data)))]
    if not kinds:
        return []
    return [
        pair
        for symptoms, p in zip(kinds, adjusted_p(kinds), strict=True)
        for pair in zip(symptoms, p.tolist(), strict=True)
    ]


def _reported(tested: list[tuple[TestStatistic, float]]) -> list[Note]:
    """The surprising symptoms, each told as the broadest one that accounts for it."""
    by_name = {symptom.name: symptom for symptom, _ in tested}

    def told(symptom: TestStatistic) -> list[str]:
        broader = [by_name[name] for name in symptom.broader if name in by_name]
        shown = [other for other in broader if other.matters and stands_out(other.statistic)]
        return [name for other in shown for name in told(other)] or [symptom.name]

    surprising = [symptom for symptom, p in tested if p <= THRESHOLD and symptom.matters]
    names = dict.fromkeys(name for symptom in surprising for name in told(symptom))
    return [by_name[name].finding() for name in names]


def _scope(data: Replicates, comparisons: int) -> str:
    if not comparisons:
        return "The model can reproduce any such data, so simulations from it can reveal no fault."
    some = len(data.rows) < data.design.n
    return (
        f"{f'A sample of {len(data.rows):,} rows was' if some else 'The data were'} compared with "
        f"{len(data.responses) - 1} simulations from the fit, at one overall "
        f"{THRESHOLD:.0%} threshold."
    )
