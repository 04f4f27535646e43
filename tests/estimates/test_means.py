import numpy as np
import pandas as pd
import pytest

import bayesanova as ba
from bayesanova import limits
from bayesanova.errors import LimitError
from tests.noted import codes

LIMITS = ["estimate", "low", "high"]


def with_noise(data, seed=0, **columns):
    data = pd.DataFrame(data).assign(**columns)
    return data.assign(y=np.random.default_rng(seed).normal(10, 2, len(data)))


def crossed(replicates=2, **levels):
    index = pd.MultiIndex.from_product([list(v) for v in levels.values()], names=list(levels))
    return pd.concat([index.to_frame(index=False)] * replicates, ignore_index=True)


def draws_of(fit, name):
    columns = fit.posterior.coefficients.reshape(-1, fit.design.coefficient_count)
    if name == "Intercept":
        return columns[:, 0]
    return pd.DataFrame(columns[:, fit.design.slices[name]], columns=fit.design.term(name).labels)


def summary(draws):
    return pytest.approx(np.quantile(draws, [0.5, 0.025, 0.975]))


@pytest.fixture(scope="module")
def oats():
    formula = "yield ~ variety * nitrogen + (1 | block / variety)"
    return ba.anova(formula, ba.datasets.load("oats"), seed=1)


@pytest.fixture(scope="module")
def gap():
    return with_noise(crossed(3, a="pqr", b="xy", c="uv").query("not (a == 'r' and b == 'y')"))


def test_bayesian_means_average_the_interaction_and_leave_out_random_batches(oats):
    cells = draws_of(oats, "variety:nitrogen").filter(like="Victory")
    mean = draws_of(oats, "Intercept") + draws_of(oats, "variety")["Victory"]
    mean += draws_of(oats, "nitrogen").mean(axis=1) + cells.mean(axis=1)
    means = oats.means("variety", pooled=True)
    assert list(means) == [*LIMITS, "letters"]
    assert means.loc["Victory", LIMITS].tolist() == summary(mean)
    assert codes(means) == ["letters", "pooled", "averaged-interaction"]

    mean += draws_of(oats, "block")["II"] + draws_of(oats, "variety:block")["Victory:II"]
    assert oats.means("block:variety", pooled=True).loc["Victory:II", LIMITS].tolist() == summary(
        mean
    )


def test_by_at_and_cells_agree(oats):
    cell = oats.means("nitrogen:variety").loc["Victory:0.2", LIMITS].tolist()
    assert oats.means("variety", by="nitrogen").loc[("0.2", "Victory"), LIMITS].tolist() == cell
    assert oats.means("variety", at={"nitrogen": 0.2}).loc["Victory", LIMITS].tolist() == cell
    two = oats.means("variety", at={"C(nitrogen)": [0.2, 0.6]})
    assert two.index.names == ["nitrogen", "variety"]
    assert len(two) == 6
    assert two.loc[("0.2", "Victory"), LIMITS].tolist() == pytest.approx(cell)


def test_bayesian_contrasts_give_the_probability_of_sign_and_of_equivalence(oats):
    cells = draws_of(oats, "variety:nitrogen")
    variety = draws_of(oats, "variety")
    gain = variety["Marvellous"] - variety["Victory"] + cells["Marvellous:0"] - cells["Victory:0"]
    table = oats.contrasts(
        "variety", at={"nitrogen": 0}, control="Victory", rope=(-2, 5), pooled=True
    )
    row = table.loc["Marvellous - Victory"]
    assert row[LIMITS].tolist() == summary(gain)
    assert row["prob_positive"] == pytest.approx((gain > 0).mean())
    assert row["prob_rope"] == pytest.approx(gain.between(-2, 5).mean())
    assert "no-adjustment" in codes(oats.contrasts("variety", adjust="holm", pooled=True))


def test_links_are_undone_draw_by_draw():
    formula = "cbind(cases, healthy) ~ period + (1 | herd)"
    fit = ba.anova(formula, ba.datasets.load("cbpp"), family="binomial", seed=1)
    logit = draws_of(fit, "period").add(draws_of(fit, "Intercept"), axis=0)
    risk = 1 / (1 + np.exp(-logit))
    assert fit.means("period", scale="link", pooled=True).loc["2", LIMITS].tolist() == summary(
        logit["2"]
    )
    exact = np.quantile(risk["2"], [0.5, 0.025, 0.975])
    assert fit.means("period", scale="typical", pooled=True).loc[
        "2", LIMITS
    ].tolist() == pytest.approx(exact, rel=1e-3)
    pairs = fit.contrasts("period", pooled=True)
    assert pairs.loc["1 - 2", LIMITS].tolist() == summary(logit["1"] - logit["2"])
    differences = fit.contrasts("period", scale="typical", pooled=True)
    assert differences.loc["1 - 2", LIMITS].tolist() == summary(risk["1"] - risk["2"])
    ratios = fit.contrasts("period", scale="ratio", rope=2, pooled=True).loc["1 / 2"]
    assert ratios["prob_rope"] == pytest.approx(
        ((logit["1"] - logit["2"]).abs() < np.log(2)).mean()
    )


@pytest.mark.parametrize("patches", ["ppqqqrrssttt", "ppqqqppqqrrr"])
def test_a_nested_factor_is_averaged_within_its_parent(patches):
    data = with_noise({"treat": list("aaaaabbbbbbb"), "patch": list(patches)})
    result = ba.classical_anova("y ~ treat / patch", data, random=[])
    cells = data.groupby(["treat", "patch"])["y"].mean()
    means = cells.groupby("treat").mean()
    assert result.means("treat")["estimate"].tolist() == pytest.approx(means.tolist())
    assert result.means("treat:patch")["estimate"].tolist() == pytest.approx(cells.tolist())
    assert result.coefficients().loc["Intercept", "estimate"] == pytest.approx(means.mean())
    inner = result.design.terms[1].name
    assert result.effects(inner)["estimate"].tolist() == pytest.approx((cells - means).tolist())


def test_means_of_a_nested_random_factor_keep_its_parent():
    data = with_noise(crossed(3, patch="pqrstu"), treat=lambda d: np.where(d.patch < "s", "a", "b"))
    fit = ba.anova("y ~ treat + (1 | patch)", data, seed=1)
    mean = draws_of(fit, "Intercept") + draws_of(fit, "treat")["b"] + draws_of(fit, "patch")["t"]
    assert fit.means("patch", pooled=True).loc["t", LIMITS].tolist() == summary(mean)
    assert fit.means("patch", at={"treat": "b"}).index.tolist() == ["s", "t", "u"]
    assert len(fit.contrasts("patch", by="treat")) == 6
    with pytest.raises(ba.AnovaError, match="never occur together"):
        fit.means("Intercept", at={"treat": "a", "patch": "t"})


def test_a_factorial_plus_control_invents_no_means():
    treated = crossed(3, form="fgh", dose="lm").assign(kind="treated")
    control = pd.DataFrame({"form": "none", "dose": "nil", "kind": ["control"] * 4})
    data = with_noise(pd.concat([treated, control], ignore_index=True))
    for formula in ("y ~ form * dose", "y ~ kind + form * dose"):
        means = ba.classical_anova(formula, data).means("form")["estimate"]
        assert means.tolist() == pytest.approx(data.groupby("form")["y"].mean().tolist())


def test_an_empty_cell_leaves_a_frequentist_mean_missing(gap):
    result = ba.classical_anova("y ~ a * b + c", gap)
    with pytest.warns(ba.AnovaWarning, match="'r' cannot be estimated"):
        means = result.means("a")
    assert means["estimate"].isna().tolist() == [False, False, True]
    assert means["letters"].tolist() == ["a", "a", ""]
    assert result.contrasts("a")["p"].isna().tolist() == [False, True, True]
    # The empty cell weighs the same in both means of c, so their difference does not need it.
    assert result.means("c")["estimate"].isna().all()
    difference = gap.query("c == 'u'")["y"].mean() - gap.query("c == 'v'")["y"].mean()
    assert result.contrasts("c")["estimate"].item() == pytest.approx(difference)


def test_an_empty_cell_is_drawn_from_its_batch(gap):
    data = gap.assign(y=gap.y + 8 * ((gap.a == "p") == (gap.b == "x")))
    fit = ba.anova("y ~ a * b + c", data, seed=1, draws=2500)
    with pytest.warns(ba.AnovaWarning, match="'r:y'.*drawn"):
        cell = fit.means("a:b", prob=0.8, pooled=True).loc["r:y", LIMITS]
    sigma = fit.posterior.sigma[..., fit.design.row_names.index("a:b")].ravel()
    mean = draws_of(fit, "Intercept") + draws_of(fit, "a")["r"] + draws_of(fit, "b")["y"]
    mean += draws_of(fit, "c").mean(axis=1) + np.random.default_rng(0).normal(0, sigma)
    assert [(mean < end).mean() for end in cell] == pytest.approx([0.5, 0.1, 0.9], abs=0.02)
    difference = draws_of(fit, "c")["u"] - draws_of(fit, "c")["v"]
    assert fit.contrasts("c", pooled=True).iloc[0][LIMITS].tolist() == summary(difference)


def test_powers_of_a_covariate_follow_its_column():
    data = with_noise(crossed(15, g="ab"), x=np.linspace(1, 9, 30) ** 2, t=np.linspace(1, 2, 30))
    result = ba.classical_anova("y ~ g + x + I(x^2) + offset(t)", data)
    matrix = np.column_stack([data.g == "a", data.g == "b", data.x, data.x**2])
    a, _, slope, curve = np.linalg.lstsq(matrix, data.y - data.t)[0]
    for at, x in ((None, data.x.mean()), ({"x": 20}, 20)):
        mean = result.means("g", at=at).loc["a", "estimate"]
        assert mean == pytest.approx(a + slope * x + curve * x**2)
    step = result.contrasts("x", at={"x": [3, 1]})
    assert step.loc["3 - 1", "estimate"] == pytest.approx(2 * slope + 8 * curve)


def test_a_dose_that_is_both_a_number_and_a_factor_follows_the_factor():
    data = with_noise(crossed(3, dose=[1, 2, 4, 8], g="ab"))
    result = ba.classical_anova("y ~ g + I(dose) + I(dose^2) + C(dose)", data)
    for factor in ("dose", "g"):
        raw = data.groupby(factor)["y"].mean()
        assert result.means(factor)["estimate"].tolist() == pytest.approx(raw.tolist())


def test_bayesian_slopes_agree_with_least_squares_when_the_data_are_strong():
    data = with_noise(crossed(200, g="abc"), x=np.linspace(50, 60, 600))
    data["y"] += data.x * data.g.map({"a": 1.0, "b": 3.0, "c": 8.0})
    fit, squares = ba.anova("y ~ g * x", data, seed=1), ba.classical_anova("y ~ g * x", data)
    questions = [
        lambda result: result.coefficients(),
        lambda result: result.effects("g:x"),
        lambda result: result.effects("g"),
        lambda result: result.means("g", at={"x": 52}),
        lambda result: result.predict({"g": ["c"], "x": [59.0]}),
    ]
    for ask in questions:
        exact = ask(squares)
        errors = (ask(fit)[LIMITS] - exact[LIMITS]).div(exact["se"], axis=0)
        assert errors.abs().max(axis=None) < 0.3
    slopes = [np.polyfit(part.x, part.y, 1)[0] for _, part in data.groupby("g")]
    assert squares.coefficients().loc["x", "estimate"] == pytest.approx(np.mean(slopes))
    assert squares.effects("g:x")["estimate"].to_numpy() == pytest.approx(slopes - np.mean(slopes))


def test_interaction_effects_are_centred_both_ways():
    data = with_noise(crossed(3, a="pqr", b="wxyz").iloc[5:])
    cells = data.groupby(["a", "b"])["y"].mean().unstack()
    cells = cells - cells.mean()
    expected = cells.sub(cells.mean(axis=1), axis=0).to_numpy().ravel()
    effects = ba.classical_anova("y ~ a * b", data).effects("b:a")
    assert effects["estimate"].to_numpy() == pytest.approx(expected)


def test_levels_of_a_batch_with_no_variance_do_not_differ():
    data = {"g": list("aabbcc"), "y": [1.0, 5, 2, 4, 0, 6]}
    pairs = ba.mixed_model("y ~ (1 | g)", data).contrasts("g")
    assert pairs[[*LIMITS, "p"]].to_numpy() == pytest.approx(np.array([[0, 0, 0, 1]] * 3))


def test_the_full_grid_is_never_formed():
    rng = np.random.default_rng(0)
    names = [f"f{k}" for k in range(14)]
    data = with_noise({name: rng.choice(list("abcdefgh"), 400) for name in names})
    means = ba.classical_anova("y ~ " + " + ".join(names), data).means("f0")
    dummies = pd.get_dummies(data[names], dtype=float)
    solution = np.linalg.lstsq(dummies, data.y)[0]
    expected = solution[:8] + solution[8:].sum() / 8
    assert means["estimate"].to_numpy() == pytest.approx(expected)


def test_too_large_a_table_is_refused(oats, monkeypatch):
    monkeypatch.setattr(limits, "CONTRASTS", 50)
    with pytest.raises(LimitError, match=r"66 pairs.*control="):
        oats.contrasts("variety:nitrogen")
    monkeypatch.setattr(limits, "GRID_CELLS", 50)
    with pytest.raises(LimitError, match="72 combinations"):
        oats.means("variety:nitrogen:block")


def test_custom_contrasts_take_cells_and_warn_of_unbalanced_weights(oats):
    named = oats.contrasts("variety:nitrogen", custom={"c": {"Victory:0": 1, ("Victory", 0.2): -1}})
    pair = oats.contrasts("nitrogen", by="variety", adjust="none").loc[("Victory", "0 - 0.2")]
    assert named.loc["c"].tolist() == pytest.approx(pair.tolist())
    with pytest.warns(ba.AnovaWarning, match="sum to zero"):
        oats.contrasts("variety", custom={"sum": {"Victory": 1, "Marvellous": 1}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "varity"}, "Did you mean 'variety'"),
        ({"by": "variety"}, "both in the term and in by"),
        ({"at": {"nitrogen": 0.3}}, "no level of 'nitrogen' called '0.3'"),
        ({"at": {"variety": "Victory"}}, "no levels of 'variety' to compare"),
        ({"at": "nitrogen"}, "at must map"),
        ({"control": "Victor"}, "Did you mean 'Victory'"),
        ({"control": "Victory", "custom": {"c": {"Victory": 1}}}, "not both"),
        ({"custom": {"c": [1, -1, 0]}}, "custom maps"),
        ({"custom": {"c": {"Victory": "one"}}}, "finite number"),
        ({"adjust": "dunnett"}, "control="),
        ({"adjust": "tuckey"}, "Did you mean 'tukey'"),
        ({"scale": "ratio"}, "log or logit"),
        ({"rope": (3, 1)}, "rope must give a region"),
        ({"prob": 95}, "between 0 and 1"),
    ],
)
def test_bad_requests_name_the_way_out(oats, options, message):
    with pytest.raises(ba.AnovaError, match=message):
        oats.contrasts(**{"term": "variety"} | options)
