"""Replicates of one study, each put to some analyses and questions."""

import warnings
from typing import NamedTuple

import pandas as pd

import bayesanova as ba
from tests.audit.generator import study
from tests.audit.generator.study import Unsuited
from tests.audit.truth.named import NAMED
from tests.audit.truth.questions import QUESTIONS, Answer

REFUSED, CRASHED = "refused", "crashed"


class Trial(NamedTuple):
    """With no `analyses` or `questions`, it takes all that suit the study."""

    name: int | str
    replicates: range
    analyses: tuple = ()
    questions: tuple = ()


def study_of(name):
    return study(name, **(NAMED[name].traits if name in NAMED else {}))


def cost(name, analysis):
    """Rough seconds for a fit and all its questions. A clock would make the audit differ by run."""
    design = study_of(name)
    seconds = 0.04 * (1 + len(design.fixed)) ** 0.9 * (1 + len(design.batches)) ** 0.7
    seconds *= (7 if analysis == "Bayesian" else 4) if design.correlations else 1
    seconds *= 1 if design.family.name == "gaussian" else 1.8
    is_slow = design.family.name == "ordinal" or "zero_inflation" in design.options
    return seconds * (2.3 if is_slow else 1)


def answers(trial):
    """A table with a row for each replicate, analysis and question."""
    design, rows = study_of(trial.name), []
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        for replicate in trial.replicates:
            sample = design.simulate(replicate)
            for analysis in trial.analyses or design.analyses:
                for name, answer in _asked(design, sample, analysis, replicate, trial.questions):
                    rows.append((trial.name, replicate, analysis, name, *answer))
    return pd.DataFrame(
        rows, columns=["study", "replicate", "analysis", "question", *Answer._fields]
    )


def _asked(design, sample, analysis, seed, questions):
    try:
        result = design.fit(analysis, sample.data, seed)
    except Exception as error:
        yield _failure(error, "the fit")
        return
    for name in questions or QUESTIONS:
        try:
            yield name, QUESTIONS[name].ask(design, sample, result)
        except Unsuited:
            continue
        except Exception as error:
            yield _failure(error, name)


def _failure(error, where):
    kind = REFUSED if isinstance(error, ba.AnovaError) else CRASHED
    return kind, Answer(1.0, detail=f"{where}: {error!r}")
