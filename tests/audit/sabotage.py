"""Faults put in on purpose, to show that the audit can fail."""

from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial, wraps
from types import FunctionType
from unittest import mock

from bayesanova.api.fit import Fit
from bayesanova.api.result import Result
from bayesanova.compiled import kernel
from bayesanova.engines.gibbs.sweep import chains, loop


@contextmanager
def _altered_estimates(change, owner=Result):
    """`change` takes a table of means, contrasts or slopes, and gives its new columns."""

    def altered(method):
        @wraps(method)
        def call(*arguments, **options):
            table = method(*arguments, **options)
            return table.assign(**change(table))

        return call

    with ExitStack() as patches:
        for name in ("means", "contrasts", "slopes"):
            patches.enter_context(mock.patch.object(owner, name, altered(getattr(owner, name))))
        yield


def _narrow(table):
    return {end: 0.85 * table[end] + 0.15 * table["estimate"] for end in ("low", "high")}


def _bias(table):
    error = table.get("se", (table["high"] - table["low"]) / 3.92)
    return {name: table[name] + error / 3 for name in ("estimate", "low", "high")}


def _leave_the_residuals(data, state, responses):
    pass


@cache
def _drifting_sweeps():
    """The sweeps of a model with a link, compiled so that rounding errors in residuals compound."""
    sound = loop.metropolis_sweeps.function
    names = sound.__globals__ | {"rebuild_residuals": _leave_the_residuals}
    drifting = kernel(wraps(sound)(FunctionType(sound.__code__, names)))
    drifting.origin = _drifting_sweeps
    return drifting


# By name, a context manager under which the product is wrong.
SABOTAGES = {
    "narrow": partial(_altered_estimates, _narrow),
    "narrow-bayesian": partial(_altered_estimates, _narrow, Fit),
    "bias": partial(_altered_estimates, _bias),
    "drift": lambda: mock.patch.object(chains, "metropolis_sweeps", _drifting_sweeps()),
}


def sabotaged(name):
    return SABOTAGES[name]() if name else nullcontext()
