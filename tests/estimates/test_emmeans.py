"""Numbers from R 4.2 with lme4 1.1-31 and emmeans 1.8.4, on the bundled data.

o <- oats[-c(1, 6, 11, 30, 47), ]; o$nitrogen <- factor(o$nitrogen)
m <- lmer(yield ~ variety * nitrogen + (1 | block / variety), o)
l <- lm(log(breaks) ~ wool * tension, warpbreaks)

Every table is `summary(..., infer = TRUE)` of the call beside it.
"""

import numpy as np
import pytest

import bayesanova as ba

INTERVAL = ["estimate", "se", "df", "low", "high"]


def close(expected, rel=2e-5):
    return pytest.approx(np.array(expected), rel=rel, abs=0)


@pytest.fixture(scope="module")
def oats():
    data = ba.datasets.load("oats").drop(index=[0, 5, 10, 29, 46])
    return ba.mixed_model("yield ~ variety * nitrogen + (1 | block / variety)", data)


@pytest.fixture(scope="module")
def breaks():
    return ba.classical_anova("log(breaks) ~ wool * tension", ba.datasets.load("warpbreaks"))


def test_means(oats):
    # emmeans(m, "nitrogen")
    means = oats.means("nitrogen")
    assert means.index.tolist() == ["0", "0.2", "0.4", "0.6"]
    assert means.loc[["0", "0.6"], INTERVAL].to_numpy() == close(
        [
            [79.520577, 7.8932689, 6.3929346, 60.490588, 98.550566],
            [123.388889, 7.8440091, 6.2427574, 104.374768, 142.403010],
        ]
    )
    assert means["letters"].tolist() == ["a", "b", "c", "c"]


def test_means_at_a_level(oats):
    # emmeans(m, "variety", at = list(nitrogen = "0.6"))
    row = oats.means("variety", at={"nitrogen": 0.6}).loc["Victory", INTERVAL]
    assert row.tolist() == close([118.5, 9.5620697, 12.9946, 97.841532, 139.15847])


@pytest.mark.parametrize(
    ("adjust", "low", "p"),
    [
        (None, -31.015534, [9.4698747e-4, 1.9507015e-3, 4.3032683e-1]),
        ("holm", -31.447272, [5.1176525e-4, 7.1340815e-4, 1.3415175e-1]),
        ("Šidák", -31.409698, [1.0230941e-3, 2.1383168e-3, 5.7864253e-1]),
    ],
)
def test_pairs(oats, adjust, low, p):
    # pairs(emmeans(m, "nitrogen"), adjust = ...)
    pairs = oats.contrasts("nitrogen", adjust=adjust)
    first = pairs.loc["0 - 0.2", INTERVAL[:4]]
    assert first.tolist() == close([-18.8297832, 4.5499301, 40.778295, low])
    assert pairs.loc[["0 - 0.2", "0.2 - 0.4", "0.4 - 0.6"], "p"].to_numpy() == close(p, 1e-4)


def test_against_a_control(oats):
    # contrast(emmeans(m, "nitrogen"), "trt.vs.ctrl", adjust = "mvt"), which simulates
    row = oats.contrasts("nitrogen", control=0).loc["0.2 - 0"]
    assert row[INTERVAL].tolist() == close([18.829783, 4.5499301, 40.778295, 7.723, 29.936], 2e-3)
    assert row["p"] == pytest.approx(5.26e-4, abs=5e-5)


def test_a_planned_contrast(oats):
    # contrast(emmeans(m, "nitrogen"), list(linear = c(-3, -1, 1, 3)))
    table = oats.contrasts("nitrogen", custom={"linear": {0: -3, 0.2: -1, "0.4": 1, 0.6: 3}})
    row = table.loc["linear"]
    assert row[INTERVAL].tolist() == close([149.81599, 13.818854, 40.294591, 121.89341, 177.73858])
    assert row["p"] == close(1.6252867e-13, 1e-3)


def test_effects(oats):
    # contrast(emmeans(m, "variety"), "eff")
    row = oats.effects("variety").loc["Victory", INTERVAL[:3]]
    assert row.tolist() == close([-6.73154502, 4.1020260, 9.9023204])


def test_a_transformed_response(breaks):
    # e <- emmeans(l, "tension", by = "wool"); summary(e, type = "response")
    row = breaks.means("tension", by="wool").loc[("B", "high"), INTERVAL]
    assert row.tolist() == close([18.249755, 2.2751008, 48, 14.203614, 23.448509])
    # summary(pairs(e), type = "response")
    row = breaks.contrasts("tension", by="wool", scale="ratio").loc[("B", "low / high")]
    assert row.tolist() == close([1.45969395, 0.95298249, 2.2358296, 0.25734777, 48, 0.0914255712])
    # pairs(regrid(e))
    row = breaks.contrasts("tension", by="wool", scale="response").loc[("A", "low - medium")]
    assert row.tolist() == close([18.606806, 4.4481649, 32.765447, 5.8543367, 48, 0.0071851436])


def test_a_link():
    # emmeans(glm(breaks ~ wool + tension, poisson, warpbreaks), "tension", type = "response")
    data = ba.datasets.load("warpbreaks")
    fit = ba.mixed_model("breaks ~ wool + tension", data, family="poisson")
    means = fit.means("tension", scale="typical")
    expected = [36.196735, 1.4175612, np.inf, 33.522320, 39.084516]
    assert means.loc["low", INTERVAL].tolist() == close(expected)


@pytest.mark.parametrize(("observation", "low"), [(False, 12.4271495), (True, -5.40469423)])
def test_predictions(observation, low):
    # predict(lm(breaks ~ wool + tension, warpbreaks), new, interval = "confidence" or "prediction")
    fit = ba.classical_anova("breaks ~ wool + tension", ba.datasets.load("warpbreaks"))
    row = fit.predict({"wool": ["B"], "tension": ["high"]}, observation=observation).iloc[0]
    assert row[["estimate", "low"]].tolist() == close([18.7777778, low])
