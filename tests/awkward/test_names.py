"""No column's name and no level's label chooses a term, a test, a number or a verdict."""

import numpy as np
import pytest

import bayesanova as ba
from tests.design.test_controls import CONTROLS, ROW, between, trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")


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
