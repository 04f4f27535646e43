"""What the head of a report says, for each of the three results."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesanova as ba
from bayesanova.cli import main
from bayesanova.tables.numbers import degrees, interval, number
from tests.drawn import page_text

OATS, BREAKS = ba.datasets.load("oats"), ba.datasets.load("warpbreaks")


@pytest.fixture
def read(tmp_path):
    """A result's page, the words above its contents, and the leads of its answers."""

    def read(result):
        page = result.report(tmp_path / "report.html").read_text("utf-8")
        head = page.partition("<nav>")[0]
        assert "Not shown" not in page
        return page, page_text(head), re.findall("<p><strong>(.*?)</strong>", head)

    return read


def test_a_trial_opens_with_its_treatment_and_tukeys_interval(read):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"Block": np.repeat(list("pqrs"), 3), "spray": list("abc") * 4})
    data["y"] = np.repeat([0, 9, 20, 31], 3) + np.tile([0, 5, 0.2], 4) + rng.normal(size=12)
    page, head, leads = read(ba.classical_anova("y ~ spray + Block", data))
    cells = data.pivot_table("y", "Block", "spray").to_numpy()
    means = cells.mean(axis=0)
    error = np.sum((cells - means - cells.mean(axis=1, keepdims=True) + cells.mean()) ** 2) / 6
    gap, half = np.ptp(means), stats.studentized_range.ppf(0.95, 3, 6) * np.sqrt(error / 4)
    assert leads == ["spray: clear differences", "Block: clear differences", "Residual"]
    assert f"a difference of {interval(gap, gap - half, gap + half)}" in head
    assert f"2 differed clearly (F(2, 6) = {number(4 * means.var(ddof=1) / error)}" in head
    assert page.index("Means of spray") < page.index("Means of Block")
    assert "letters" in page and "unpooled" in head


def test_a_clear_interaction_leads_with_its_corrected_test(read):
    data = pd.DataFrame({"id": np.repeat(range(12), 4), "week": np.tile([0, 1, 4, 12], 12)})
    data["arm"] = np.where(data["id"] < 6, "drug", "placebo")
    walks = np.random.default_rng(0).normal(size=(12, 4)).cumsum(axis=1).ravel()
    data["y"] = walks + (data["arm"] == "drug") * data["week"]
    result = ba.classical_anova("y ~ arm * week + (1 | id)", data)
    _, head, leads = read(result)
    df, den_df = map(degrees, result.sphericity.loc["arm:week", ["df", "den_df"]])
    assert leads[0] == "arm:week: a clear interaction"
    assert f"F({df}, {den_df})" in head and "F(3, 30)" not in head
    assert "drug - placebo was highest for week 12" in head and "Averaged over week" in head


def test_slopes_that_differ_come_first(read):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"diet": list("ab") * 15, "age": rng.uniform(20, 60, 30)})
    data["y"] = data["age"] * np.tile([0.1, 0.4], 15) + rng.normal(size=30)
    _, head, leads = read(ba.mixed_model("y ~ diet * age", data))
    own = [np.polyfit(g["age"], g["y"], 1)[0] for _, g in data.groupby("diet")]
    assert leads[0] == "diet:age: a clear difference in slope"
    assert f"a difference of {number(own[1] - own[0])} [" in head
    assert f"At age = {number(data['age'].mean())}" in head


def test_counts_are_compared_by_ratios_and_warned_of_once(read):
    page, head, _ = read(ba.mixed_model("breaks ~ wool", BREAKS, family="poisson"))
    totals = BREAKS.groupby("wool")["breaks"].sum()
    assert f"a ratio of {totals['A'] / totals['B']:.2f}" in head and "χ²(1)" in head
    assert "before relying on this" in head and page.count("show overdispersion") == 1


def test_a_study_of_variances_opens_with_them(read):
    _, head, leads = read(ba.mixed_model("yield ~ (1 | batch)", ba.datasets.load("dyestuff")))
    assert leads == ["Variation: most from the residual", "Total"]
    assert "batch (SD 42.0 [" in head and "42%" in head and "observation was 64.9" in head


def test_many_levels_leave_the_page_short(read):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"line": np.repeat([f"L{k}" for k in range(150)], 2)})
    data["y"] = np.repeat(np.arange(150.0), 2) + rng.normal(0, 0.1, 300)
    page, head, _ = read(ba.classical_anova("y ~ line", data))
    assert "highest for line L149" in head and "among 150 levels" in head
    assert re.sub("(?s)<details>.*?</details>", "", page).count("<tr") < 20


@pytest.mark.parametrize("command", ["table", "reml"])
def test_the_command_line_writes_it(command, tmp_path):
    OATS.to_csv(data := tmp_path / "oats.csv", index=False)
    formula = "yield ~ nitrogen + (1 | block / variety)"
    main([command, str(data), formula, "--report", str(tmp_path / "oats.html")])
    assert "F(3, 51) = 41.1" in (tmp_path / "oats.html").read_text("utf-8").partition("<nav>")[0]


@pytest.mark.parametrize("repeated", [None, "harvest"])
def test_a_small_trial_is_corrected_only_if_the_user_says_so(read, repeated):
    data, name = ba.layout(rep=3, harvest=list("abcdef")), "harvest"
    is_corrected = repeated is not None
    noise = np.random.default_rng(0).normal(size=(3, 6))
    noise -= noise.mean(axis=0) + noise.mean(axis=1, keepdims=True) - noise.mean()
    effects = np.arange(6) - 2.5
    # F is 3.8, which is significant on 5 and 10 df, but not on the 2 and 4 that three reps allow.
    effects *= np.sqrt(3.8 * (noise**2).sum() / 10 / (3 * effects.var(ddof=1)))
    data["y"] = (noise + effects + np.arange(3)[:, None]).ravel()
    result = ba.classical_anova(f"y ~ {name} + (1 | rep)", data, repeated=repeated)
    assert result.table.loc[name, "p"] < 0.05 < result.sphericity.loc[name, "p_gg"]
    _, head, _ = read(result)
    assert ("Greenhouse" in head) == is_corrected != ("F(5, 10) = 3.80" in head)
    assert any("stands, since the data show no" in note for note in result.notes) != is_corrected


def test_a_difference_in_the_extra_zeros_alone_is_found(read):
    data = pd.DataFrame({"light": np.repeat(["long", "short"], 80)})
    data["y"] = np.tile(np.random.default_rng(0).poisson(8, 40), 4) * np.repeat([0, 1], [40, 120])
    data.loc[159, "y"] = 0
    fit = ba.mixed_model("y ~ light", data, family="poisson", zero_inflation="light")
    assert fit.tests().loc["light", "p"] > 0.5 and "tests of the count part" in str(fit)
    _, head, leads = read(fit)
    assert leads[0] == "light: a clear difference"
    long, short = data.groupby("light")["y"].mean()
    assert f"a ratio of {short / long:.2f} [" in head


def test_a_long_trial_gives_the_ends_of_its_residual_sds(read):
    rng = np.random.default_rng(0)
    data = ba.layout(id=20, week=5)
    data["arm"], week = np.repeat(["a", "b"], 50), np.tile(np.arange(5), 20)
    own = np.repeat(np.tile(rng.normal(0, 10, 10), 2), 5) * (1 + week / 4)
    data["y"] = own + rng.normal(0, 0.5, 100) + (data["arm"] == "a") * 3 * (week == 2)
    _, head, leads = read(ba.mixed_model("y ~ arm * week + csh(week | id)", data))
    assert leads[0] == "arm:week: a clear interaction" and "but their change is" in head
    assert re.search(r"the residual \(from SD [^()]* for week 1 to SD [^()]* for week 5\)", head)


def test_a_study_of_raters_gives_its_intraclass_correlations(read):
    rng, data = np.random.default_rng(0), ba.layout(essay=12, judge=3)
    scores = rng.normal(0, 2, (12, 1)) + rng.normal([0, 1, 3], 1, (12, 3))
    result = ba.classical_anova("y ~ (1 | essay) + (1 | judge)", data.assign(y=scores.ravel()))
    _, head, leads = read(result)
    essays, error = result.table["ms"][["essay", "Residual"]]
    assert leads[-1] == "Reliability" and "one observation for each essay" in head
    one, mean = (float(x) for x in re.findall(r"was ([\d.]+) \[[^]]*\] for consistency", head))
    expected = (essays - error) / (essays + 2 * error), 1 - error / essays
    assert (one, mean) == pytest.approx(expected, abs=0.005)


def test_a_mean_over_a_clear_interaction_is_quoted_with_its_own_test(read):
    rng, data = np.random.default_rng(0), ba.layout(id=16, word=["real", "made"], trial=3)
    own = rng.normal(size=(16, 2)) * [0.3, 2] + np.repeat([[0, 0], [3, -3]], 8, axis=0)
    data = data.assign(task=np.repeat(["name", "decide"], 48), y=rng.normal(own.repeat(3), 0.3))
    data = data[np.tile([True, True, True, True, False, False], 16)]
    model = ba.mixed_model("y ~ task * word + (word | id)", data)
    _, head, leads = read(model)
    t = stats.ttest_ind(*data["y"].to_numpy().reshape(2, 8, 4) @ [1, 1, 1, 3]).statistic
    assert model.tests().loc["task", "p"] < 0.001
    assert "Report those tests, from ss_type=3" in " ".join(str(model).split())
    assert "task: no clear difference" in leads and f"F(1, 14) = {number(t**2)}" in head


def test_a_fits_report_quotes_separate_errors_beside_a_corrected_test(read):
    data = ba.layout(id=12, drink=["a", "b", "c - d"])
    noise = np.random.default_rng(0).normal(size=(12, 3)) * [6, 0.3, 0.3]
    wide = noise - noise.mean(axis=0) + [0.5, 0, 1]
    _, head, leads = read(ba.anova("y ~ drink + (1 | id)", data.assign(y=wide.ravel()), seed=1))
    half = stats.studentized_range.ppf(0.95, 3, 11) / 2**0.5 * stats.sem(wide[:, 2] - wide[:, 1])
    assert f"a difference of {interval(1, 1 - half, 1 + half)}" in head
    assert leads[0] == "drink: some sign of a difference" and "the classical ones" in head


def test_a_test_that_leaves_the_control_out_does_not_overrule_its_pairs(read):
    data = ba.layout(product=["p", "q", "water"], dose=2, plot=4).iloc[:-4]
    data["y"] = np.tile([1, 2, 3, 4], 5) + 9.0 * (data["product"] == "water")
    _, head, leads = read(ba.classical_anova("y ~ product * dose", data, untreated="water"))
    assert "product: clear differences" in leads and "] for control and 2.50 [" in head


def test_only_means_whose_extra_zeros_differ_have_their_test_set_aside(read):
    rng, data = np.random.default_rng(0), ba.layout(light=2, soil=2, pot=30)
    data["y"] = rng.poisson(8, 120) * (rng.random(120) > np.repeat([0.1, 0.6], 60))
    fit = ba.mixed_model("y ~ light + soil", data, family="poisson", zero_inflation="light")
    _, head, _ = read(fit)
    found = re.findall(r"for (\w+) \d: a ratio of [^(]*\((apart)?", head)
    assert found == [("light", "apart"), ("soil", "")]
    assert "Means are the population's" in head
