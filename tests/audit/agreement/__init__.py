"""No two answers to one study contradict each other, however it is asked or written down."""

import warnings
from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np

import bayesanova as ba
from tests.audit.agreement import invariance
from tests.audit.agreement.answers import Answers, Disagreement, require
from tests.audit.agreement.case import Case
from tests.audit.agreement.changes import CHANGES
from tests.audit.agreement.relations import RELATIONS, every_table_is_in_order
from tests.audit.agreement.routes import BETWEEN_ANALYSES, ROUTES
from tests.audit.generator import Unsuited, study
from tests.audit.generator.study import ANALYSES, stream
from tests.audit.running import Outcome, markdown

# The share of the studies that have time for the Bayesian analysis.
_BAYESIAN_SHARE = 0.36
_ENOUGH_FOR_ALL = 300
_WITHIN, _ROUTES, _CHANGED = "Within one result", "By two routes", "Written down otherwise"
# The mean square of the differences between two posteriors, in Monte Carlo errors, should be 1.03.
# Those of one study move together, so each study counts once, with about this SD.
_MEAN_SQUARE, _SD_OF_A_STUDY = 1.03, 0.6


class Examination:
    """What one study was asked, what disagreed, and how far its two posteriors were apart."""

    def __init__(self, case):
        self.case, self.counts, self.faults, self.scores = case, Counter(), [], []
        self.changed, self.changes = case, []
        for change, share in CHANGES.items():
            if case.takes(change.__name__, share):
                with suppress(Unsuited):
                    self.changed = change(
                        self.changed, stream(case.study.name, "to", change.__name__)
                    )
                    self.changes.append(change.__name__.replace("_", " "))

    def check(self, kind, analysis, relation, *arguments):
        try:
            found = relation(*arguments)
        except Unsuited:
            return None
        except Disagreement as error:
            what = (
                f"after changing {', '.join(self.changes)}"
                if kind == _CHANGED
                else relation.__name__
            )
            self.faults.append(f"{self.case.study}; {analysis}, {what}: {error}")
            found = None
        self.counts[kind, analysis, relation.__name__] += 1
        return found

    def examine(self, analyses):
        case, asks = self.case, {}
        for analysis in analyses:
            ask, again = _answers(case, analysis, 0), _answers(self.changed, analysis, 1)
            self.check(_CHANGED, analysis, require, (ask is None) == (again is None), "one refusal")
            if ask is None or again is None:
                continue
            asks[analysis], both = ask, (case, ask, self.changed, again)
            for kind, relations in ((_WITHIN, RELATIONS), (_ROUTES, ROUTES)):
                for relation in relations:
                    self.check(kind, analysis, relation, case, ask)
            self.check(_CHANGED, analysis, invariance.same_notes, *both)
            for question in invariance.questions(case, self.changed):
                self.check(_CHANGED, analysis, invariance.same_answer, question, *both)
            if ask.is_bayesian:
                self.scores = self.check(_CHANGED, analysis, invariance.posterior_scores, *both)
            self.check(_WITHIN, analysis, every_table_is_in_order, case, ask)
        for relation, analysis in BETWEEN_ANALYSES.items():
            self.check(_ROUTES, analysis, relation, case, asks)


def _answers(case, analysis, seed):
    with suppress(ba.AnovaError):
        return Answers(case.fit(analysis, seed))
    return None


def _examined(effort, name):
    case = Case.of(study(name))
    # Sampling a field with a nugget takes as long as a hundred other studies.
    is_sampled = case.takes("Bayesian", _BAYESIAN_SHARE * effort) and ".row" not in case.formula
    found = Examination(case)
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        found.examine([each for each in case.study.analyses if is_sampled or each != "Bayesian"])
    scores = np.asarray(found.scores if found.scores is not None else [])
    return found.counts, found.faults, scores


def run(audit):
    found = audit.map(partial(_examined, audit.effort), audit.names)
    counts = sum((each[0] for each in found), Counter())
    faults = [fault for each in found for fault in each[1]]
    totals, made = Counter(), {name for _, _, name in counts}
    for (kind, analysis, _), count in counts.items():
        totals[kind, analysis] += count
    rows = [
        [kind, *(f"{totals[kind, analysis]:,}" for analysis in ANALYSES)]
        for kind in (_WITHIN, _ROUTES, _CHANGED)
    ]
    text = f"Of {counts.total():,} comparisons on {len(found)} studies, {len(faults)} disagree."
    # A refused question is passed over, so a product that refused them all would never disagree.
    if len(found) >= _ENOUGH_FOR_ALL:
        unmade = {each.__name__ for each in (*RELATIONS, *ROUTES, *BETWEEN_ANALYSES)} - made
        faults += [f"No study got as far as {name}." for name in sorted(unmade)]
    if scores := [each[2] for each in found if len(each[2])]:
        square = np.mean([np.mean(each**2) for each in scores])
        text += (
            f" In {len(scores)} studies the posterior was sampled as written both ways. The two "
            f"differ by {square**0.5:.2f} Monte Carlo errors in root mean square, and by "
            f"{max(abs(each).max() for each in scores):.1f} at most."
        )
        if square > _MEAN_SQUARE + 5 * _SD_OF_A_STUDY / len(scores) ** 0.5:
            faults.append(f"Posteriors that should be the same differ by {square**0.5:.2f} errors.")
    return Outcome(f"{markdown(['Comparisons', *ANALYSES], rows)}\n\n{text}", faults)
