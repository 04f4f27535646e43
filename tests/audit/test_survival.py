"""The survival audit on a few studies, and on a product that is spoilt on purpose."""

import warnings

import numpy as np
import pytest

import bayesanova as ba
from tests.audit import survival
from tests.audit.running import Audit
from tests.audit.survival.calls import Visit
from tests.audit.survival.mishaps import MISHAPS, case
from tests.audit.survival.verdicts import is_ample

_PLAIN = {"family": "gaussian", "layout": "pens", "fixed": "one factor", "option": "none"}


def test_a_few_studies_survive():
    outcome = survival.run(Audit((1, 2, 4, 6), effort=0.3), required={"Fit.means", "describe"})
    assert not outcome.faults
    assert "`MixedModel`" in outcome.measured


def test_a_new_method_joins_unasked_and_must_return(monkeypatch):
    monkeypatch.setattr(ba.Fit, "novel", lambda self, term, prob=0.9: 1 / 0, raising=False)
    assert "Fit.novel" in survival.everything()
    faults = survival.run(Audit((1,), effort=0), required={"Fit.novel"}).faults
    assert faults[0] == "Fit.novel never returned"
    assert faults[1].startswith("exception from Fit.novel(term=")


def refuse(table):
    raise ba.AnovaError("No.")


def note(table, code, text):
    table.attrs["notes"] = (ba.notes.Note(code, text),)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda table: None, None),
        (refuse, "wrongly refused"),
        (lambda table: 1 / 0, "exception"),
        (lambda table: warnings.warn("overflow", RuntimeWarning, stacklevel=1), "warning"),
        (lambda table: table.__setitem__("low", np.nan), "unexplained NaN"),
        (lambda table: table.__setitem__("estimate", np.inf), "unexplained NaN"),
        (lambda table: note(table, "letters", "SED = nan."), "NaN in words"),
        (lambda table: note(table, "not-converged", "R-hat is 2."), "not converged"),
    ],
)
def test_each_kind_of_fault_is_caught(spoil, fault, monkeypatch):
    def spoilt(self, real=ba.MixedModel.coefficients):
        table = real(self)
        spoil(table)
        return table

    monkeypatch.setattr(ba.MixedModel, "coefficients", spoilt)
    calls = Visit(case("plain", [], **_PLAIN), only={"MixedModel.coefficients"}).run()
    assert {kind for call in calls for kind, _ in call.faults} == {fault} - {None}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_each_mishap_changes_some_study(mishap):
    spoilt = next(each for k in range(60) if (each := case(k, [mishap])).mishaps)
    tidy = case(spoilt.name, [])
    is_alike = (spoilt.formula, spoilt.options) == (tidy.formula, tidy.options)
    assert not (is_alike and spoilt.data.equals(tidy.data))


def test_a_study_with_holes_may_not_be_refused_unless_it_lacks_noise():
    assert is_ample(case("plain", ["holes"], **_PLAIN, size="moderate"), "Classical")
    assert not is_ample(case("plain", ["values copied within levels"], **_PLAIN), "Classical")
