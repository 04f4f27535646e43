"""What a user could set side by side in one result. Each relation takes a case and its answers."""

from itertools import combinations

import numpy as np
import pandas as pd

import bayesanova as ba
from tests.audit.agreement.answers import (
    INTERVAL,
    codes_of,
    require,
    same,
    summarises,
    width,
    within,
)
from tests.audit.generator import needs


def _pairs(values):
    first, second = np.triu_indices(values.shape[-1], 1)
    return values[..., first] - values[..., second]


def _is_clear(table):
    return ((table["low"] > 0) | (table["high"] < 0)).to_numpy()


def _one_posterior(*tables):
    """An average over sparse levels pools them and says so, which makes it another estimate."""
    notes = [{n for n in t.attrs["notes"] if n.code == "pooled-in-average"} for t in tables]
    needs(all(each == notes[0] for each in notes))


def _summary(ask, column, **options):
    table = ask("summary", **options)[[column, f"{column}_low", f"{column}_high"]]
    return table.set_axis(INTERVAL, axis=1)


def contrasts_are_differences_of_means(case, ask):
    needs(case.factors)
    for scale in dict.fromkeys(["link", case.scale]):
        means = ask.values("means", "a", scale=scale)
        summarises(f"means on {scale}", ask("means", "a", scale=scale), means)
        pairs = ask("contrasts", "a", scale=scale, adjust="none")
        summarises(f"contrasts on {scale}", pairs, _pairs(means))


def a_contrast_is_the_same_however_asked(case, ask):
    needs(case.factors)
    pair = ask("contrasts", "a", scale="link", adjust="none").iloc[:1]
    custom = ask("contrasts", "a", scale="link", custom={"first": {"a00": 1, "a01": -1}})
    control = ask("contrasts", "a", scale="link", control="a01", adjust="none").iloc[:1]
    same("custom", custom, pair, 1e-6 * width(pair))
    same("control", control, pair, 1e-6 * width(pair))


def scales_follow_from_the_link(case, ask):
    needs(case.factors and not case.study.family.is_linear)
    links = ask.values("means", "a", scale="link")
    summarises("ratios", ask("contrasts", "a", scale="ratio", adjust="none"), _pairs(links), np.exp)
    if case.has_plain_mean:
        summarises("typical", ask("means", "a", scale="typical"), links, case.study.family.mean)


def categories_add_up_to_the_score(case, ask):
    needs(case.factors and case.scale == "score")
    scores = np.unique(case.data["y"])
    chances = ask.values("means", "a").reshape(-1, case.factors["a"], len(scores))
    same("sum of the chances", np.nan_to_num(chances.sum(axis=2), nan=1), 1, 1e-5)
    summarises("score", ask("means", "a", scale="score"), chances @ scores)


def letters_follow_the_contrasts(case, ask):
    needs(case.factors)
    for options in [{}, {"adjust": "none"}, *[{"by": "b"}] * ("a:b" in case.study.fixed)]:
        means, pairs = (
            ask("means", "a", scale=case.scale, **options),
            ask("contrasts", "a", **options),
        )
        groups = means["letters"].to_numpy().reshape(-1, case.factors["a"])
        both = [pair for letters in groups for pair in combinations(letters, 2)]
        is_apart = np.array([not set(one) & set(other) for one, other in both])
        is_lettered = np.array([all(pair) for pair in both])
        require((is_apart == _is_clear(pairs))[is_lettered], f"letters with {options}")


def p_values_follow_the_intervals(case, ask):
    needs(case.factors and not ask.is_bayesian)
    for options in [{}, {"control": "a00"}]:
        p = ask("contrasts", "a", **options)["p"].to_numpy()
        row = np.nan_to_num(abs(p - 0.1), nan=1).argmin()
        if 1e-4 < p[row] < 0.9:
            table = ask("contrasts", "a", **options, prob=1 - p[row]).iloc[[row]]
            nearest = table[["low", "high"]].abs().min(axis=1)
            same(f"the limit at prob = 1 - p, with {options}", nearest, 0, 1e-3 * width(table))


def the_chance_of_a_sign_follows_the_draws(case, ask):
    needs(case.factors and ask.is_bayesian)
    draws, table = ask.values("contrasts", "a"), ask("contrasts", "a")
    summarises("draws", ask("contrasts", "a", adjust="none"), draws)
    same("prob_positive", table["prob_positive"], np.heaviside(draws, 0).mean(axis=0))


def adjusting_only_widens(case, ask):
    needs(case.factors)
    plain, adjusted = ask("contrasts", "a", adjust="none"), ask("contrasts", "a")
    slack = 1e-4 * width(plain)
    same("estimates", adjusted["estimate"], plain["estimate"], slack)
    for end in ("low", "high"):
        within(f"plain {end}", plain[end], adjusted["low"] - slack, adjusted["high"] + slack)
        if case.factors["a"] == 2:
            same(f"one pair's {end}", adjusted[end], plain[end], slack)


def the_lsd_is_half_an_interval(case, ask):
    needs(case.factors and "lsd" in (means := ask("means", "a", scale=case.scale)).attrs)
    half = np.nanmean(width(ask("contrasts", "a", adjust="none"))) / 2
    # A posterior's LSD takes it to be symmetric.
    same("LSD", means.attrs["lsd"], half, share=0.15 if ask.is_bayesian else 1e-6)


def cells_average_to_margins(case, ask):
    needs(list(case.factors) == ["a", "b"])
    margins, cells = ask("means", "a", scale="link"), ask("means", "a", by="b", scale="link")
    at = ask("means", "a", at={"b": "b00"}, scale="link")[INTERVAL]
    same("at=", at, cells.loc["b00", INTERVAL], 1e-6 * width(at)[:, None])
    _one_posterior(margins, cells)
    values = ask.values("means", "a", by="b", scale="link").reshape(-1, *cells.index.levshape)
    summarises("margins", margins, values.mean(axis=1))


def cells_average_to_the_populations_means(case, ask):
    needs(list(case.factors) == ["a", "b"] and case.study.family.link)
    margins, cells = (ask("means", "a", scale=case.scale, **by) for by in ({}, {"by": "b"}))
    values = ask.values("means", "a", by="b", scale=case.scale).reshape(-1, *cells.index.levshape)
    # Sparse cells are treated otherwise in an average, but never so as to leave its interval.
    average = np.median(values.mean(axis=1), axis=0)
    within("the cells' average", average, margins["low"], margins["high"])


def effects_are_means_less_their_average(case, ask):
    needs(case.factors)
    means = ask.values("means", "a", scale="link")
    summarises("effects", ask("effects", "a"), means - means.mean(axis=1, keepdims=True))
    grand = ask("means", "Intercept", scale="link")
    _one_posterior(grand, ask("means", "a", scale="link"))
    summarises("grand mean", grand, means.mean(axis=1, keepdims=True))


def the_intercept_is_the_grand_mean(case, ask):
    needs(not case.study.has_covariate)
    grand = ask("means", "Intercept", scale="link")
    same("intercept", ask("coefficients")["estimate"], grand["estimate"], 1e-6 * width(grand))


def slopes_are_those_of_the_means(case, ask):
    needs(case.study.has_covariate)
    step = case.data["x"].std()
    at = {"x": [case.data["x"].mean() - step, case.data["x"].mean() + step]}
    ends = ask.values("means", "x", at=at, scale="link")
    summarises("slope", slope := ask("slopes", "x"), np.diff(ends) / (2 * step))
    if "I(x^2)" not in case.study.fixed:
        found = ask("coefficients").loc["x", "estimate"]
        same("coefficient", found, slope["estimate"], 1e-6 * width(slope))
    if "a:I(x)" in case.study.fixed and not ask.is_bayesian:
        pairs = ask("contrasts", "a", slope="x")
        summarises("pairs of slopes", pairs, _pairs(ask.values("slopes", "x", by="a")))


def the_summarys_slope_is_that_of_slopes(case, ask):
    needs(ask.is_bayesian and case.study.has_covariate and "I(x^2)" not in case.study.fixed)
    slope = ask("slopes", "x")[INTERVAL]
    found = _summary(ask, "slope").loc[["x"]]
    if "a:I(x)" in case.study.fixed or np.allclose(found, slope, 0, 1e-6 * width(slope)):
        same("slope", found, slope, 1e-6 * width(slope))
    elif ask.has_converged:
        # Where pooling moves it by under a quarter of its SD, the summary spares a second run.
        near = ask("slopes", "x", prob=min(ask.median_band + 0.1, 0.999))
        within("slope", found["estimate"], near["low"], near["high"])


def a_test_of_one_df_is_its_contrast(case, ask):
    needs(not ask.is_bayesian)
    is_classical, compared = isinstance(ask.result, ba.ClassicalAnova), {}
    if case.factors.get("a") == 2 and "a:I(x)" not in case.study.fixed:
        compared["a"] = ask("contrasts", "a", scale="link")
    if case.factors == {"a": 2, "b": 2} and "a:b" in case.study.fixed:
        compared["a:b"] = ask("contrasts", "a:b", scale="link", interaction=True)
    if case.study.has_covariate and "I(x^2)" not in case.study.fixed:
        compared["x"] = ask("slopes", "x")
    needs(compared)
    tests = case.fit("Classical", ss_type=3).table if is_classical else ask("tests", ss_type=3)
    for row, table in compared.items():
        both = table["p"].item(), tests["p"].get(row, np.nan)
        if not np.isnan(both).any() and "separate-errors" not in codes_of(table):
            same(f"p of {row}", *both, 1e-12, 1e-4)


def ranks_follow_the_draws(case, ask):
    needs(case.factors and ask.is_bayesian)
    ranks, means = ask("ranks", "a").dropna(), ask.values("means", "a", scale=case.scale)
    means = means[:, ~np.isnan(means[0])]
    needs(means.size)
    is_highest = means == means.max(axis=1, keepdims=True)
    same("prob_highest", ranks["prob_highest"], is_highest.mean(axis=0), 1e-3)


def fitted_values_are_the_predictions(case, ask):
    fitted, predicted = ask("fitted"), ask("predict", scale=case.scale)
    # A posterior's fitted value takes each of several parameters at its median.
    share = 0.1 if ask.is_bayesian and not case.has_plain_mean else 1e-6
    same("fitted", fitted, predicted["estimate"], share * width(predicted))
    trials = 15 if "cbind" in case.study.response else 1
    same("residuals", fitted + ask("residuals"), case.data["y"] / trials, 1e-9 * fitted.abs())
    needs(".row" not in case.formula)  # another table's rows have effects of their own
    again = ask.result.predict(case.data[::-7], scale=case.scale)[INTERVAL]
    same("new rows", again, predicted[INTERVAL][::-7], 1e-5 * width(again)[:, None])


def predictions_add_up_means_and_effects(case, ask):
    needs(list(case.factors) in (["a"], ["a", "b"]) and not case.study.has_covariate)
    needs(not (ask.is_bayesian and case.study.batches) and "(a | g)" not in case.study.others)
    # A classical table's predictions are REML's, which in unbalanced blocks has other means.
    is_classical = isinstance(ask.result, ba.ClassicalAnova)
    needs(not (is_classical and case.study.batches) or case.is_balanced)
    by, rows = {"by": "b"} if "b" in case.factors else {}, case.data
    total = _at_rows(ask("means", "a", **by, scale="link"), rows, list(case.factors)[::-1])
    for batch in case.study.batches:
        needs(batch.row in ask.result.design.row_names and batch.row != ".row")
        effects = ask("effects", batch.row)
        total = total + _at_rows(effects, rows, effects.index.name.split(":"))
    predicted = ask("predict", scale="link")
    total = total + case.study.offset(rows)
    same("predict", predicted["estimate"], total, 1e-5 * width(predicted))


def _at_rows(table, rows, columns):
    labels = [":".join(np.atleast_1d(label)) for label in table.index]
    wanted = rows[columns[0]].str.cat(rows[columns[1:]], ":") if columns[1:] else rows[columns[0]]
    return table["estimate"].set_axis(labels)[wanted].to_numpy()


def an_observation_varies_more_than_its_mean(case, ask):
    needs(case.study.family.link is None)
    rows = case.data[:5]
    mean, single = (ask.result.predict(rows, observation=each) for each in (False, True))
    within("the mean's width", width(mean), 0, 1.05 * width(single))
    within("the mean", mean["estimate"], single["low"], single["high"])


def s_is_the_sd_of_the_pooled_means(case, ask):
    needs(case.factors and ask.is_bayesian and case.study.traits["allocation"] != "empty cell")
    needs("empty-cell-drawn" not in codes_of(ask("means", "a", scale="link", pooled=True)))
    means = ask.values("means", "a", scale="link", pooled=True)
    summarises("s", _summary(ask, "s").loc[["a"]], means.std(axis=1, ddof=1, keepdims=True))


def _sds(ask):
    if ask.is_bayesian:
        return ask("summary")["sigma"]
    return ask("variances").clip(lower=0) ** 0.5


def precision_has_the_tables_sds(case, ask):
    needs(case.has_only_intercepts)
    table = ask("precision")["estimate"].rename({"repeatability": "Residual"})
    rows = table.index.intersection(_sds(ask).index)
    same("SDs", table[rows], _sds(ask)[rows], 1e-6 * table["total"])
    if not ask.is_bayesian:
        same("total", table["total"] ** 2, (table.drop("total") ** 2).sum(), share=1e-6)
    within("each part", table, 0, table["total"])


def the_icc_is_one_observations_reliability(case, ask):
    needs(case.has_only_intercepts and len(case.study.batches) == 1)
    unit = case.study.batches[0].row
    found, sds = ask("reliability", unit, n=1).loc["agreement"], ask("precision")["estimate"]
    if ask.is_bayesian:
        same("ICC", ask("icc").loc[unit], found, 1e-6)
        if not case.study.fixed and case.study.family.link is None and "w" not in case.data:
            same("share", ask("shares").loc[unit, "estimate"], found["estimate"], 1e-6)
    else:
        same("from precision", (sds[unit] / sds["total"]) ** 2, found["estimate"], 1e-6)
        if isinstance(ask.result, ba.MixedModel):
            same("ICC", ask("icc")[unit], found["estimate"], 1e-6)
    within("agreement", found["estimate"], 0, ask("reliability", unit, n=1)["estimate"].iloc[0])


def a_gauge_has_precisions_sds(case, ask):
    needs(case.study.traits["layout"] == "gauge")
    rows = ["repeatability", "part", "total"]
    same("gauge", ask("gauge", "part").loc[rows, INTERVAL], ask("precision").loc[rows, INTERVAL])


def covariances_have_the_tables_sds(case, ask):
    needs(not isinstance(ask.result, ba.ClassicalAnova))
    if case.study.traits["layout"] == "correlated slopes":
        found = np.diag(ask("random_covariance")) ** 0.5
        same("random", found, _sds(ask)[["g", "x|g"]], share=1e-6)
    else:
        needs(case.study.correlations)
        sds, matrix = _sds(ask).filter(like="Residual"), ask("residual_covariance").to_numpy()
        found = np.diagonal(matrix.reshape(-1, matrix.shape[1], matrix.shape[1]), 0, 1, 2) ** 0.5
        same("residual", [found.min(), found.max()], [sds.min(), sds.max()], share=1e-6)


def profiles_hold_the_variances(case, ask):
    needs(isinstance(ask.result, ba.MixedModel) and case.takes("profile", 0.1))
    variances = ask("variances")
    same("SDs", ask("intervals")["estimate"][variances.index], variances**0.5)


def one_cv(case, ask):
    needs(case.factors and not case.study.batches and isinstance(ask.result, ba.ClassicalAnova))
    same("CV", ask("means", "a", scale=case.scale).attrs.get("cv", np.nan), ask("cv"), share=1e-6)


def every_table_is_in_order(case, ask):
    """This comes last, so as to see all that the others asked for."""
    for (member, arguments, options, _), table in ask.given.items():
        if not isinstance(table, pd.DataFrame):
            continue
        what, columns = f"{member}{arguments} with {options}", dict(table.items())
        for name, values in columns.items():
            middle = "estimate" if name == "low" else name.removesuffix("_low")
            if name == "p" or name.startswith("prob_"):
                within(f"{name} of {what}", values, 0, 1)
            elif middle != name and middle in columns:
                within(what, columns[middle], values, columns[name.replace("low", "high")])
                is_missing = np.isnan(values.to_numpy(float)), columns[middle].isna()
                require(np.equal(*is_missing), f"missing limits in {what}")


RELATIONS = (
    contrasts_are_differences_of_means,
    a_contrast_is_the_same_however_asked,
    scales_follow_from_the_link,
    categories_add_up_to_the_score,
    letters_follow_the_contrasts,
    p_values_follow_the_intervals,
    the_chance_of_a_sign_follows_the_draws,
    adjusting_only_widens,
    the_lsd_is_half_an_interval,
    cells_average_to_margins,
    cells_average_to_the_populations_means,
    effects_are_means_less_their_average,
    the_intercept_is_the_grand_mean,
    slopes_are_those_of_the_means,
    the_summarys_slope_is_that_of_slopes,
    a_test_of_one_df_is_its_contrast,
    ranks_follow_the_draws,
    fitted_values_are_the_predictions,
    predictions_add_up_means_and_effects,
    an_observation_varies_more_than_its_mean,
    s_is_the_sd_of_the_pooled_means,
    precision_has_the_tables_sds,
    the_icc_is_one_observations_reliability,
    a_gauge_has_precisions_sds,
    covariances_have_the_tables_sds,
    profiles_hold_the_variances,
    one_cv,
)
