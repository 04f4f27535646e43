"""Every public call that a case allows, found by introspection, and what became of each."""

import inspect
import re
import sys
import tempfile
import time
import traceback
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import bayesanova as ba
from tests.audit.generator.study import ANALYSES, Unsuited, needs, stream
from tests.audit.survival.arguments import Caller
from tests.audit.survival.verdicts import faults_of, is_ample

RESULTS = {"Bayesian": ba.Fit, "Likelihood": ba.MixedModel, "Classical": ba.ClassicalAnova}

# The share of the cases on which a call is made, by the start of its name. Dear ones are rare.
SHARES = {
    "plot_random": 0.2,
    "plot_residual_cov": 0.1,
    "plot_rootogram": 0.05,
    "plot": 0.015,
    "report": 0.03,
    "build_model": 0.02,
    "pymc_model": 0.02,
    "idata": 0.05,
    "save": 0.02,
    "load": 0.03,
    "from_draws": 0.05,
    "anova_many": 0.1,
    "power": 0.2,
    "profile": 0.1,
    "intervals": 0.15,
    "compare": 0.1,
    "check": 0.2,
    "": 0.3,
}
# Members that a model may lack the parts for. All others must answer if there are enough data.
_FOR_SOME_MODELS = (
    "(plot_)?(icc|gauge|precision|reliability|profile|rootogram|shrinkage|slopes"
    "|r[a-z]*_covariance|residual_parameters)"
)


class Call(NamedTuple):
    """`outcome` is "returned", "refused" or "failed". `faults` are pairs of a kind and a detail."""

    name: str
    written: str
    outcome: str
    faults: list
    seconds: float


def members(result):
    """The names of a result's public methods and properties, or of its class's."""
    return [name for name in dir(result) if not name.startswith("_")]


def everything():
    """The name of every call that must return at least once."""
    methods = {f"{kind.__name__}.{name}" for kind in RESULTS.values() for name in members(kind)}
    return methods | {function.__name__ for function in ANALYSES.values()} | set(FUNCTIONS)


class Visit:
    """The calls made on one case. `only` names those to make, in place of a share of all."""

    def __init__(self, case, effort=1.0, only=None):
        self.case, self.effort, self.only, self.calls = case, effort, only, []

    def run(self):
        with tempfile.TemporaryDirectory() as folder:
            self.folder, results = Path(folder), {}
            for analysis, function in ANALYSES.items():
                is_owed = is_ample(self.case, analysis)
                result = self.ask(function.__name__, function, is_owed=is_owed)
                if result is not None:
                    results[analysis] = result
                    self._use(result, is_owed)
            for name, use in FUNCTIONS.items():
                if self._is_due(name):
                    try:
                        use(self, results)
                    except Unsuited:
                        continue
        return self.calls

    def _use(self, result, has_enough):
        for member in members(result):
            if not self._is_due(name := f"{type(result).__name__}.{member}"):
                continue
            is_owed = has_enough and not re.fullmatch(_FOR_SOME_MODELS, member)
            if inspect.isfunction(inspect.getattr_static(result, member)):
                self.ask(name, getattr(result, member), result, is_owed)
            else:
                self.watch(name, lambda member=member: getattr(result, member), {}, result, is_owed)

    def _is_due(self, name):
        if self.only is not None:
            return name in self.only
        member = name.rpartition(".")[2]
        share = next(share for start, share in SHARES.items() if member.startswith(start))
        return stream(self.case.name, name, "due").random() < share * self.effort

    def ask(self, name, function, result=None, is_owed=False, **fixed):
        """Call with some options, and with fewer for as long as they are refused."""
        caller = Caller(self.case, result, self.folder, stream(self.case.name, name))
        try:
            needed, options = caller.arguments(function, fixed)
        except Unsuited:
            return None
        if "term" in needed:
            is_owed &= needed["term"] in {"a", "b"}.intersection(result.design.factors)
        while True:
            value = self.watch(name, function, needed | options, result, is_owed and not options)
            if self.calls[-1].outcome != "refused" or not options:
                return value
            del options[caller.pick(*options)]

    def watch(self, name, function, arguments, result=None, is_owed=False):
        """The value of one call, which is also shown as a notebook would show it, or None."""
        value, outcome, faults = None, "returned", []
        start, modules = time.process_time(), len(sys.modules)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", ba.AnovaWarning)
            try:
                value = function(**arguments)
                _show(value)
            except ba.AnovaError as error:
                outcome = "refused"
                faults += [("wrongly refused", str(error))] if is_owed else []
                self.refusal = str(error)
            except Exception as error:
                outcome, faults = "failed", [("exception", f"{error!r} at {_origin(error)}")]
        # A call that imports a large library would be blamed for it.
        seconds = time.process_time() - start if len(sys.modules) < modules + 100 else 0.0
        faults += sorted({("warning", f"{w.message} at {w.filename}:{w.lineno}") for w in caught})
        if outcome == "returned":
            faults += faults_of(name, value, result, self.case)
        self.calls.append(Call(name, self._written(name, arguments), outcome, faults, seconds))
        return value

    def _written(self, name, arguments):
        plain = {"formula", "data", "seed", "progress", "n_jobs", "path", *self.case.options}
        shown = (
            f"{key}={value!r}"
            for key, value in arguments.items()
            if key not in plain and len(repr(value)) < 80
        )
        return f"{name}({', '.join(shown)})"


def _show(value):
    if hasattr(value, "canvas"):
        import matplotlib.pyplot as plt

        try:
            value.draw_without_rendering()
        finally:
            plt.close(value)
    elif type(value).__module__.startswith("bayesanova") and hasattr(value, "_repr_html_"):
        str(value), value._repr_html_()


def _origin(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "bayesanova" in frame.filename] or frames
    return f"{ours[-1].filename}:{ours[-1].lineno}"


def _plainly(function):
    return lambda visit, results: visit.ask(function.__name__, function)


def _fit(results):
    needs("Bayesian" in results)
    return results["Bayesian"]


def _compare(visit, results):
    """Each result against the model without one of its terms."""
    needs(visit.case.terms)
    terms = list(visit.case.terms)
    del terms[stream(visit.case.name, "compare").integers(len(terms))]
    smaller = replace(visit.case, terms=terms)
    for analysis in ("Bayesian", "Likelihood"):
        if analysis in results:
            function = ANALYSES[analysis]
            if other := visit.ask(function.__name__, function, formula=smaller.formula):
                visit.ask("compare", ba.compare, results={"all": results[analysis], "less": other})


def _anova_many(visit, results):
    y = visit.case.data["y"].reset_index(drop=True)
    responses = pd.DataFrame({"y": y, "holed": y.mask(y.index % 4 == 0), "flat": 1, "none": None})
    data = visit.case.data.drop(columns="y").reset_index(drop=True)
    fixed = {"formula": visit.case.right_side, "data": data, "responses": responses}
    if (table := visit.ask("anova_many", ba.anova_many, **fixed)) is not None:
        visit.ask("plot_shares", ba.plot_shares, table=table)


def _power(visit, results):
    fit = _fit(results)
    needs(visit.case.family == "gaussian")
    stated = dict.fromkeys([*(term.name for term in fit.design.batches), "Residual"], 1.0)
    sd = fit if stream(visit.case.name, "sd").random() < 0.5 else stated
    if (table := visit.ask("power", ba.power, layout=visit.case.data, sd=sd)) is not None:
        visit.ask("plot_power", ba.plot_power, table=table)


def _from_draws(visit, results):
    fit = _fit(results)
    if (idata := visit.watch("Fit.idata", lambda: fit.idata, {}, fit)) is not None:
        visit.ask("from_draws", ba.from_draws, is_owed=True, idata=idata)


def _load(visit, results):
    visit.ask("Fit.save", _fit(results).save, _fit(results), is_owed=True)
    visit.ask("load", ba.load, is_owed=True)


# The public functions besides the analyses. Each takes the visit and its results so far.
FUNCTIONS = {
    "describe": _plainly(ba.describe),
    "bayes_factors": _plainly(ba.bayes_factors),
    "build_model": _plainly(ba.build_model),
    "compare": _compare,
    "anova_many": _anova_many,
    "power": _power,
    "from_draws": _from_draws,
    "load": _load,
}
