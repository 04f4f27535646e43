"""Running every check, and showing what it found."""

from collections.abc import Iterable
from typing import Self

import pandas as pd

from bayesanova.checks import serial, shape, spread
from bayesanova.checks.calibration import THRESHOLD, Symptom, adjusted_p
from bayesanova.checks.convergence import convergence
from bayesanova.checks.priors import leaning
from bayesanova.checks.replicates import Replicates, replicate
from bayesanova.estimates.base import Estimates
from bayesanova.estimates.drawn import Drawn
from bayesanova.notes import Note
from bayesanova.tables.sections import Printable, Section

_KINDS = (spread.spread, shape.tails, shape.dispersion, shape.zeros, shape.bounds, serial.serial)
_FEWEST_RESIDUALS = 4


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
        verdict = [] if self else ["Nothing stands out."]
        sections = [Section("Checks", [self._scope, *verdict], notes=tuple(self))]
        if self.rows is not None:
            text = (
                "The last two columns say how far a row leans on its prior: at 0 the data decide, "
                "and at 1 the prior does."
            )
            sections.append(Section(text=[text], table=self.rows))
        return sections


def check(estimates: Estimates) -> Findings:
    """See `Result.check`."""
    data = replicate(estimates)
    tested = _tested(data)
    surprising = [symptom for symptom, p in tested if p <= THRESHOLD and symptom.matters]
    repeats = spread.explained(estimates, [symptom.name for symptom in surprising])
    findings = [symptom.finding for symptom in surprising if symptom.name not in repeats]
    rows = None
    if isinstance(estimates, Drawn) and estimates.design.row_names:
        mixing, unmixed = convergence(estimates.design, estimates.posterior)
        leans, leaned = leaning(estimates.specification, estimates.posterior)
        rows = mixing.join(leans.round(2)).rename_axis("source")
        findings = [*unmixed, *findings, *leaned]
    p = pd.Series({symptom.name: p for symptom, p in tested}, dtype=float, name="p")
    return Findings(findings, p.rename_axis("check"), rows, _scope(data, len(tested)))


def _tested(data: Replicates) -> list[tuple[Symptom, float]]:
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


def _scope(data: Replicates, comparisons: int) -> str:
    if not comparisons:
        return "The data leave nothing that could be compared with simulations from the fit."
    some = len(data.rows) < data.design.n
    return (
        f"{f'A sample of {len(data.rows):,} rows was' if some else 'The data were'} compared with "
        f"{len(data.responses) - 1} simulations from the fit, at one overall "
        f"{THRESHOLD:.0%} threshold."
    )
