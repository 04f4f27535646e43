"""Arguments for any public call, by the names of its parameters."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import bayesanova as ba
from tests.audit.generator.study import Unsuited, needs
from tests.audit.survival.mishaps import Case

_CHANCE_OF_OPTION = 0.25


@dataclass
class Caller:
    """A user with a case, and perhaps a result of it. `given` are the arguments so far."""

    case: Case
    result: object
    folder: Path
    rng: np.random.Generator
    given: dict = field(default_factory=dict)

    def arguments(self, function, fixed):
        """Those that `function` needs, and some of its options. A switch needs no entry."""
        needed = dict(fixed)
        for name, parameter in inspect.signature(function).parameters.items():
            is_needed = parameter.default is parameter.empty
            if name in fixed:
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                needed |= self.case.options
            elif name in self.case.options:
                needed[name] = self.case.options[name]
            elif name in SETTINGS:
                needed[name] = SETTINGS[name]
            elif is_needed:
                needs(name in VALUES)
                needed[name] = self.given[name] = VALUES[name](self)
            elif self.rng.random() < _CHANCE_OF_OPTION:
                self._choose(name, parameter)
        return needed, {name: value for name, value in self.given.items() if name not in needed}

    def _choose(self, name, parameter):
        if name in _BAYESIAN and not isinstance(self.result, ba.Fit) and self.rng.random() < 0.9:
            return
        try:
            if isinstance(parameter.default, bool):
                self.given[name] = not parameter.default
            elif name in VALUES:
                self.given[name] = VALUES[name](self)
        except Unsuited:
            pass

    def pick(self, *choices):
        needs(choices)
        return choices[self.rng.integers(len(choices))]

    @property
    def design(self):
        return self.result.design

    @property
    def other_factors(self):
        return [name for name in self.design.factors if name not in self._named]

    @property
    def labels(self):
        """Those of the term that was asked about, if it is a factor."""
        needs(self.given.get("term") in self.design.factors)
        return self.design.factors[self.given["term"]].labels

    @property
    def _named(self):
        return self.given.get("term", "").split(":")


def _one_of(*choices):
    return lambda caller: caller.pick(*choices)


def _row(caller):
    return caller.pick(*caller.design.row_names)


def _term(caller):
    """Mostly a fixed factor."""
    factors = [term for term in caller.design.fixed_terms if not term.covariates]
    terms = [*factors, *factors, *caller.design.terms]
    return caller.pick(*terms).name


def _random_term(caller):
    return caller.pick(*(caller.design.random_terms or caller.design.terms)).name


def _covariate(caller):
    needs(caller.design.covariates)
    return "x"


def _at(caller):
    choices = [{name: caller.design.factors[name].labels[-1]} for name in caller.other_factors]
    for name in {"x", "hours"}.intersection(caller.design.source.columns):
        values = caller.design.numbers(name)
        choices += [{name: values.max()}, {name: [values.min(), values.mean()]}]
    return caller.pick(*sorted(choices, key=list))


def _custom(caller):
    return caller.pick("poly", {"ends": {caller.labels[0]: 1, caller.labels[-1]: -1}})


def _sizes(caller):
    facet = caller.pick("Residual", *(term.name for term in caller.design.random_terms))
    return caller.pick(1, {facet: 3}, {facet: [1, 2, 8]})


def _data(caller):
    """The case's table for a function, and for a method some rows, with perhaps a new level."""
    data = caller.case.data
    if not hasattr(caller.result, "predict"):
        return data
    rows = data.iloc[:: max(len(data) // 4, 1)]
    return caller.pick(rows, *(rows.assign(**{name: "new"}) for name in caller.case.groups))


def _priors(caller):
    sd = float(caller.case.data["y"].std()) if caller.case.response == "y" else 1.0
    sd = sd if caller.case.family in ("gaussian", "student_t") else 1.0
    needs(sd > 0)
    return caller.pick(ba.HalfNormal(2 * sd), ba.HalfCauchy(sd), ba.Uniform(10 * sd))


def _scale(caller):
    scores = ["score", "typical_score"] if caller.case.family == "ordinal" else []
    wholes = ["whole_link", "whole_ratio"] if "zero_inflation" in caller.case.options else []
    return caller.pick("response", "link", "typical", "population", "ratio", *scores, *wholes)


# Each gives a value, or finds the case `Unsuited`.
VALUES = {
    "formula": lambda caller: caller.case.formula,
    "data": _data,
    "path": lambda caller: caller.folder / "written",
    "priors": _priors,
    "ss_type": _one_of(1, 2, 3),
    "repeated": lambda caller: caller.pick([], caller.case.used[:1]),
    "method": _one_of("ml", "ml", "satterthwaite", "wald"),
    "df": _one_of("satterthwaite"),
    "term": _term,
    "terms": _row,
    "unit": _random_term,
    "part": _random_term,
    "covariate": _covariate,
    "slope": _covariate,
    "by": lambda caller: caller.pick(*caller.other_factors),
    "at": _at,
    "control": lambda caller: caller.pick(*caller.labels),
    "custom": _custom,
    "adjust": _one_of("tukey", "dunnett", "sidak", "holm", "bonferroni", "none"),
    "scale": _scale,
    "rope": _one_of(0.1, (-1, 2)),
    "prob": _one_of(0.5, 0.9, 0.999),
    "n": _sizes,
    "tolerance": _one_of(5, (1, 3)),
    "count": _one_of(1, 3),
    "finite": _one_of("projected", "plain"),
    "kind": _one_of("model", "pearson", "quantile", "finite", "super"),
}
# Always passed, so that calls are repeatable, quiet and short.
SETTINGS = {"seed": 0, "progress": False, "n_jobs": 1, "simulations": 40}
# Other results refuse these, so they are seldom asked.
_BAYESIAN = {"pooled", "draws", "finite", "rope"}
