"""The part on truth, where it is cheapest: one question, put to the classical analysis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.audit import truth
from tests.audit.generator import studies
from tests.audit.running import Audit
from tests.audit.truth.cells import Cell
from tests.audit.truth.questions import QUESTIONS
from tests.audit.truth.trials import Trial, answers


@pytest.fixture
def audit():
    plain = [s for s in studies(300) if s.formula == "y ~ a" and not s.options]
    name = int(max(plain, key=lambda study: len(study.table)).name)
    return Audit((name,), 20, analyses=("Classical",), questions=("one difference",))


def test_exact_intervals_pass(audit):
    assert truth.run(audit).faults == []


def test_a_bias_of_a_third_of_a_standard_error_is_caught(audit, monkeypatch):
    monkeypatch.setattr(truth, "ROUNDS", ())
    faults = truth.run(replace(audit, effort=75, sabotage="bias")).faults
    assert any("biased" in fault for fault in faults)


@pytest.mark.parametrize(
    ("sabotage", "question", "fault"),
    [
        ("narrow", "width beside Student's", "Likelihood, width beside Student's"),
        ("narrow-bayesian", "one difference", "times as wide"),
    ],
)
def test_intervals_15_percent_too_narrow_are_caught(audit, monkeypatch, sabotage, question, fault):
    monkeypatch.setattr(truth, "ROUNDS", ())
    brief = replace(audit, effort=0.5, analyses=(), questions=(question,))
    assert truth.run(brief).faults == []
    assert fault in "".join(truth.run(replace(brief, sabotage=sabotage)).faults)


@pytest.mark.parametrize(("coverage", "misses"), [(0.95, False), (0.93, False), (0.904, True)])
def test_a_cell_misses_if_its_intervals_are_15_percent_too_narrow(coverage, misses):
    wrong = np.arange(1500) >= 1500 * coverage
    assert Cell("", "Classical", "means", pd.DataFrame({"wrong": wrong})).misses == misses


def test_every_question_is_asked_of_some_study():
    names = ["A small effect beside a huge one", "Two or three operators of a gauge", 16]
    names += ["csh on few patients", "A huge effect in few blocks", "One of many levels stands out"]
    asked = {question for name in names for question in answers(Trial(name, range(1)))["question"]}
    assert asked == set(QUESTIONS)
