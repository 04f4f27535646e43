"""No column's name and no level's label chooses a term, a test, a number or a verdict."""

import re

import numpy as np
import pytest

import bayesanova as ba
from bayesanova.api.reporting.report import Report
from bayesanova.output.report.page import Image
from tests.design.test_controls import CONTROLS, ROW, between, trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

LABELS = ["control", "none", "placebo", "0", "check", "nil", "a - b", "treated", "Day 7", "zero"]
# Each with names for A, B and C that suggest a kind of study.
LAYOUTS = {
    "y ~ A + (1 | B)": (ba.layout(B=3, A=6), "variety block"),
    "y ~ B + A": (ba.layout(B=4, A=3), "candidate rep"),
    "y ~ A * B + (1 | C / A)": (ba.layout(C=4, A=3, B=4), "variety harvest block"),
    "y ~ A * B + Error(C / (A * B))": (ba.layout(C=9, A=3, B=2), "week task subject"),
    "y ~ A * B": (ba.layout(A=3, B=3, C=3).iloc[6:], "product dose plot"),
    "y ~ (1 | A) + (1 | B)": (ba.layout(A=8, B=3), "essay judge"),
}


def disguised(data, names, labels):
    """The table under these names and labels, and the new names by the old."""
    named = dict(zip("ABC", names.split(), strict=False))
    relabelled = {
        column: np.array(labels)[data[column].factorize()[0]] for column in named if column in data
    }
    return data.assign(**relabelled).rename(columns=named), named


def findings(formula, data, named, folder):
    """The numbers of the table and the pairs, and the report's verdicts under the old names."""
    result = ba.classical_anova(re.sub("[ABC]", lambda m: named[m[0]], formula), data)
    numbers = [*result.table[["df", "den_df", "F"]].to_numpy().ravel()]
    for term in result.design.fixed_terms[:2]:
        pairs = result.contrasts(term.name)[["estimate", "se", "df", "p"]]
        numbers += [*np.sort(pairs.abs(), axis=0).ravel()]
    head = result.report(folder / "report.html").read_text("utf-8").partition("<nav>")[0]
    for old, new in named.items():
        head = re.sub(rf"\b{new}\b", old, head)
    quoted = r"<p><strong>(?!Warning).*?</strong>|F\(.*?\) = .*?\)|a difference of \S+|for each \w+"
    return numbers, re.findall(quoted, head)


@pytest.mark.parametrize(("seed", "formula"), list(enumerate(LAYOUTS)))
def test_renaming_and_relabelling_change_nothing(seed, formula, tmp_path, monkeypatch):
    # Pictures and simulated checks take most of a report's time.
    monkeypatch.setattr(Image, "of", lambda *_: Image("", "", 1, 1))
    monkeypatch.setattr(Report, "checks", lambda _: iter(()))
    rng, (data, names) = np.random.default_rng(seed), LAYOUTS[formula]
    a, b = (data[name].factorize()[0] for name in "AB")
    data = data.assign(y=a / 2 + b + rng.normal(size=len(data)) * np.where(a, 1, 1 + seed))
    plain = disguised(data, "xc xb xa", rng.permutation(list("pqrstuvwz")))
    loaded = disguised(data, names, LABELS)
    (numbers, verdicts), other = (findings(formula, *one, tmp_path) for one in (plain, loaded))
    assert other == (pytest.approx(numbers, rel=1e-6, nan_ok=True), verdicts) and verdicts


@pytest.mark.parametrize("right", ["t * dose", "dose * t", "t + dose"])
def test_only_the_option_makes_a_control_of_a_level_at_a_shared_dose(right):
    data = trial(CONTROLS["dose 0 shared"]).replace("ctl", "control")
    plain = ba.classical_anova(f"y ~ {right}", data)
    assert ROW not in plain.table.index and plain.table.df["t"] == 2
    assert any('untreated="control"' in note for note in plain.notes) == ("*" in right)
    result = ba.classical_anova(f"y ~ {right}", data.replace("control", "water"), untreated="water")
    treated = data[data.t != "control"]
    assert result.table.ss["t"] == pytest.approx(between(treated, "t"))
    np.testing.assert_allclose(result.means("t")["estimate"], data.groupby("t")["y"].mean())
    np.testing.assert_allclose(
        result.means("dose")["estimate"], treated.groupby("dose")["y"].mean()
    )


def test_a_dose_may_be_the_untreated_level():
    data = trial([("A", 0)])
    means = ba.classical_anova("y ~ t * dose", data, untreated=0).means("t")["estimate"]
    np.testing.assert_allclose(means, data[data.dose > 0].groupby("t")["y"].mean())


@pytest.mark.parametrize("label", ["A", "ctrl"])
def test_an_untreated_level_must_stand_outside_the_factorial(label):
    with pytest.raises(ba.AnovaError, match=f"leave '{label}' so"):
        ba.describe("~ t * dose", trial(CONTROLS["dose 0 shared"]), untreated=label)
