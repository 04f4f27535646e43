"""A scenario, the questions put to it, and how often the answers are right."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesanova as ba
from tests.coverage.simulation import gaussian, units

ANALYSES = {"Bayesian": ba.anova, "REML": ba.mixed_model, "Classical": ba.classical_anova}
MODELS = ("Bayesian", "REML")


class Study(NamedTuple):
    """One replicate. `eta` and each of `effects` have a true value for every row of the layout."""

    data: pd.DataFrame
    eta: np.ndarray
    effects: dict


class Answer(NamedTuple):
    """Whether each interval, or family of them, covered; whether each null one or test erred."""

    covers: tuple = ()
    errs: tuple = ()
    width: float = np.nan


def intervals(table, truth, low="low", high="high"):
    """The answer of some intervals that are alike, whose coverage is averaged. NaN is a miss."""
    low, high = np.atleast_1d(table[low]), np.atleast_1d(table[high])
    covers = (low <= np.asarray(truth)) & (np.asarray(truth) <= high)
    return Answer((covers.mean(),), (), np.median(high - low))


@dataclass(frozen=True)
class Scenario:
    """`mean` is the fixed part of the linear predictor, and `sds` the SD of each kind of unit.

    A key of `sds` such as 'x|g' is a slope on x, about its mean. The first question, if there is a
    `term`, is `contrasts(term, **asked)` with the test of `null_term`, a row that has no effect.
    Further `questions`, by name, take a result and its `Study`, and give an `Answer`, or None if
    that analysis cannot be asked.
    """

    formula: str
    table: pd.DataFrame
    mean: Callable
    term: str | None = None
    sds: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)
    respond: Callable = gaussian
    options: dict = field(default_factory=dict)
    null_term: str | None = None
    analyses: tuple = tuple(ANALYSES)
    questions: dict = field(default_factory=dict)

    def simulate(self, rng):
        eta, effects = np.asarray(self.mean(self.table), dtype=float), {}
        for name, sd in self.sds.items():
            x, _, group = name.rpartition("|")
            column = self.table[x] - self.table[x].mean() if x else 1
            effects[name] = units(rng, self.table, group, sd)
            eta = eta + np.asarray(column * effects[name])
        return Study(self.respond(rng, self.table, eta), eta, effects)

    def true_contrasts(self):
        """Families × contrasts, in the order of the table that `contrasts` returns."""
        table = self.table
        if at := self.asked.get("at"):
            ends = [np.mean(self.mean(table.assign(**{self.term: x}))) for x in at[self.term]]
            return np.array([[ends[0] - ends[1]]])
        # As in a marginal mean, the cells count equally, however many rows they have.
        factors = [name for name in table if name in (self.term, self.asked.get("by"))]
        fixed = [name for name in table if name in self.formula.replace("*", " ").split()]
        values = pd.Series(np.asarray(self.mean(table), dtype=float), table.index)
        cells = values.groupby([table[name] for name in dict.fromkeys(factors + fixed)]).mean()
        cells = cells.rename("truth").reset_index()
        family = cells[self.asked["by"]] if "by" in self.asked else np.zeros(len(cells))
        means = cells["truth"].groupby([family, cells[self.term]]).mean().unstack()
        if "control" in self.asked:
            control = means.pop(self.asked["control"])
            return means.sub(control, axis=0).to_numpy()
        if "custom" in self.asked:
            weights = pd.DataFrame(self.asked["custom"]).reindex(means.columns).fillna(0)
            return (means @ weights).to_numpy()
        return np.column_stack([means[a] - means[b] for a, b in combinations(means, 2)])

    def all_questions(self):
        if self.term is None:
            return self.questions
        truth = self.true_contrasts()

        def contrasts(result, study):
            found = result.contrasts(self.term, **self.asked)
            low, high = (found[end].to_numpy().reshape(truth.shape) for end in ("low", "high"))
            covers, is_null = (low <= truth) & (truth <= high), np.abs(truth) < 1e-12
            errs = (is_null & ~covers).any(axis=1)[is_null.any(axis=1)].tolist()
            if self.null_term and not isinstance(result, ba.Fit):
                errs.append(not p_value(result, self.null_term) >= 0.05)
            return Answer(covers.all(axis=1), errs, np.median(high - low))

        return {"contrasts": contrasts} | self.questions


def p_value(result, term):
    table = result.table if isinstance(result, ba.ClassicalAnova) else result.tests()
    return table.loc[term, "p"]


def answers(scenario, analysis, seeds):
    """By question, the `Answer` for each seed."""
    questions = scenario.all_questions()
    found = {name: [] for name in questions}
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        for seed in seeds:
            study = scenario.simulate(np.random.default_rng(seed))
            seeded = {"seed": seed} if analysis == "Bayesian" else {}
            result = ANALYSES[analysis](scenario.formula, study.data, **scenario.options, **seeded)
            for name, question in questions.items():
                if (answer := question(result, study)) is not None:
                    found[name].append(answer)
    return {name: own for name, own in found.items() if own}


class Rates(NamedTuple):
    """The worst coverage and the worst rate of errors, NaN if none can be, and the median width."""

    coverage: float
    errors: float
    width: float
    replicates: int

    @classmethod
    def of(cls, answers):
        covers, errs, widths = zip(*answers, strict=True)
        covered, erred = np.mean(covers, axis=0), np.mean(errs, axis=0)
        worst = min(covered, default=np.nan), max(erred, default=np.nan)
        return cls(*worst, pd.Series(widths).median(), len(answers))

    @property
    def misses(self):
        return self.coverage < 0.93 or self.errors > 0.07

    def __str__(self):
        rates = " / ".join(f"{100 * rate:.1f}" for rate in self[:2] if not np.isnan(rate))
        if np.isnan(self.coverage):
            rates = f"– / {rates}"
        return rates if np.isnan(self.width) else f"{rates} ({self.width:.3g})"


def rates(scenario, analysis, replicates):
    """By question, its `Rates`."""
    return {k: Rates.of(own) for k, own in answers(scenario, analysis, range(replicates)).items()}
