"""A factorial plus controls, against the cell means and their sums of squares."""

import numpy as np
import pandas as pd
import pytest

import bayesanova as ba

pytestmark = pytest.mark.filterwarnings("ignore::bayesanova.AnovaWarning")

ROW = "control vs treated"
FACTORIAL = [(t, dose) for t in "AB" for dose in (1, 2)]
CONTROLS = {
    "one": [("ctl", 0)],
    "two at one dose": [("ctl", 0), ("sham", 0)],
    "two apart": [("ctl", 0), ("standard", 5)],
    "dose 0 shared": [("ctl", 0), ("A", 0), ("B", 0)],
}


def trial(extra, sites=("s",)):
    cells = [(*cell, site) for cell in extra + FACTORIAL for site in sites]
    rows = [(*cell, f"b{k}") for cell in cells for k in range(4)]
    data = pd.DataFrame(rows, columns=["t", "dose", "site", "block"])
    noise = np.random.default_rng(0).normal(size=len(data))
    return data.assign(y=noise + 5 * data.t.isin(["A", "B"]) + data.dose)


def between(data, groups):
    return ((data.groupby(groups)["y"].transform("mean") - data.y.mean()) ** 2).sum()


@pytest.mark.parametrize("controls", CONTROLS)
@pytest.mark.parametrize("analysis", [ba.classical_anova, ba.mixed_model, ba.anova])
def test_means_use_only_the_cells_that_can_exist(controls, analysis):
    data = trial(CONTROLS[controls])
    options, error = ({"seed": 1}, 0.1) if analysis is ba.anova else ({}, 1e-8)
    named = "ctl" if controls == "dose 0 shared" else None
    result = analysis("y ~ t * dose + (1 | block)", data, untreated=named, **options)
    assert not {"confounded", "empty-cells"} & {note.code for note in result.notes}
    doses = data[data.t != "ctl"] if controls == "dose 0 shared" else data
    for term, rows in (("t", data), ("dose", doses), ("t:dose", data)):
        labels = rows[term.split(":")].astype(str).agg(":".join, axis=1)
        wanted = rows.groupby(labels)["y"].mean().to_dict()
        assert result.means(term)["estimate"].to_dict() == pytest.approx(wanted, abs=error)
    means = data.groupby("t")["y"].mean()
    found = result.contrasts("t", control="ctl").loc["A - ctl", "estimate"]
    assert found == pytest.approx(means["A"] - means["ctl"], abs=error)
    predicted = result.predict(data[["t", "dose", "block"]])["estimate"]
    np.testing.assert_allclose(predicted, result.fitted(), atol=error)


@pytest.mark.parametrize("right", ["t * dose", "dose * t", "t + dose"])
@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_the_table_has_a_row_for_the_control(right, ss_type):
    data = trial(CONTROLS["one"])
    table = ba.classical_anova(f"y ~ {right}", data, ss_type=ss_type).table
    treated = data[data.t != "ctl"]
    wanted = [between(data, data.t == "ctl"), between(treated, "t"), between(treated, "dose")]
    assert table.ss[[ROW, "t", "dose"]].tolist() == pytest.approx(wanted)
    assert table.df.sum() == len(data) - 1
    assert ba.mixed_model(f"y ~ {right}", data).tests().p[ROW] == pytest.approx(
        ba.classical_anova(f"y ~ {right}", data).table.p[ROW]
    )


def test_the_control_interacts_with_a_factor_that_crosses_it():
    data = trial(CONTROLS["one"], sites="uv")
    result = ba.classical_anova("y ~ t * dose * site", data)
    assert result.table.ss.sum() == pytest.approx(((data.y - data.y.mean()) ** 2).sum())
    assert result.table.df[f"{ROW}:site"] == 1 and not result.design.notes
    wanted = data.groupby(["site", "dose"])["y"].mean()
    np.testing.assert_allclose(result.means("dose", by="site")["estimate"], wanted)


def test_a_control_that_borrows_a_label_stays_out_of_that_labels_mean():
    data = trial([("A", 0)])
    data["kind"] = np.where(data.dose == 0, "control", "treated")
    means = ba.classical_anova("y ~ kind + t * dose", data).means("t")["estimate"]
    np.testing.assert_allclose(means, data[data.dose > 0].groupby("t")["y"].mean())


@pytest.mark.parametrize("extra", [[("C", 1)], [("ctl", 1)], [("A", 0)]])
def test_an_ordinary_empty_cell_leaves_its_means_missing(extra):
    result = ba.classical_anova("y ~ t * dose", trial(extra))
    assert ROW not in result.table.index
    assert result.means("t")["estimate"].isna().sum() == 1
