"""A cell is one question put to one analysis, over one study or all those that share a trait."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tests.audit.misses import KNOWN_MISSES
from tests.audit.truth.named import NAMED
from tests.audit.truth.questions import QUESTIONS
from tests.audit.truth.trials import study_of

EVERY_STUDY = "every study"
NOMINAL = 0.05
# How unlikely a rate must be: under the nominal one to be suspect, under the aim to be a fault.
SUSPECT, FAULT = 0.02, 0.001
# In standard errors. It costs an interval a quarter of a point of coverage.
MOST_BIAS = 0.15
# The mean of fewer errors is too far from normal.
_FEWEST_FOR_BIAS = 20


class Cell(NamedTuple):
    scope: str
    analysis: str
    question: str
    answers: pd.DataFrame

    def __str__(self):
        return f"{self.scope}, {self.analysis}, {self.question}"

    @property
    def rate(self):
        return self.answers["wrong"].mean()

    def chance(self, true_rate):
        """Of so many wrong answers. It errs high where an answer averages several intervals."""
        wrong, count = self.answers["wrong"].sum(), len(self.answers)
        return special.betainc(wrong, count - wrong + 1, true_rate) if wrong else 1.0

    @property
    def aim(self):
        return KNOWN_MISSES.get(str(self), QUESTIONS[self.question].aim)

    @property
    def is_suspect(self):
        return self.rate > self.aim and self.chance(NOMINAL) < SUSPECT

    @property
    def misses(self):
        return self.chance(self.aim) < FAULT

    @property
    def bias(self):
        return self.answers["error"].mean()

    @property
    def is_biased(self):
        count = self.answers["error"].count()
        if not QUESTIONS[self.question].is_centred or count < _FEWEST_FOR_BIAS:
            return False
        # An error in standard errors has an SD of about 1.
        excess = (abs(self.bias) - MOST_BIAS) * np.sqrt(count)
        return special.ndtr(-excess) < FAULT


def width_ratios(answers):
    """By question, the median of the Bayesian intervals' widths over the likelihood's."""
    widths = answers[answers["question"].isin(QUESTIONS)].pivot(
        index=["question", "study", "replicate"], columns="analysis", values="width"
    )
    widths = widths.reindex(columns=["Bayesian", "Likelihood"])
    ratios = (widths["Bayesian"] / widths["Likelihood"]).replace(np.inf, np.nan).dropna()
    return ratios.groupby("question").median()


def scopes(name, analysis, question):
    """A named study stands alone, since it was not drawn as the others were.

    So does a known miss, which would otherwise show again in each cell that holds it.
    """
    own = name if name in NAMED else f"study {name}"
    if name in NAMED or f"{own}, {analysis}, {question}" in KNOWN_MISSES:
        return [own]
    traits = (f"{axis}={entry}" for axis, entry in study_of(name).traits.items())
    return [EVERY_STUDY, own, *traits]


def cells(answers):
    answers = answers[answers["question"].isin(QUESTIONS)]
    each = map(scopes, answers["study"], answers["analysis"], answers["question"])
    scoped = answers.assign(scope=list(each)).explode("scope")
    return [Cell(*key, rows) for key, rows in scoped.groupby(["scope", "analysis", "question"])]
