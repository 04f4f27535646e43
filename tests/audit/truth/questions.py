"""What a user asks of a result with default settings, and how far each answer is right."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import bayesanova as ba
from tests.audit.generator.study import needs, stream
from tests.audit.truth import values
from tests.audit.verdicts import verdicts

# Warnings that state a fact about the data or the fit, and so are not false on a true model.
FACTS = {
    "confounded",
    "separation",
    "not-estimable",
    "pairs-after-f",
    "endless-range",
    "check-prior",
    "extreme-variance",
    "too-sparse",
}
_PREDICTED_ROWS = 6


class Answer(NamedTuple):
    """The share of its intervals or verdicts that are wrong.

    `error` is the mean of the estimates' errors in standard errors, and `width` the intervals'.
    """

    wrong: float
    error: float = np.nan
    width: float = np.nan
    detail: str = ""


class Question(NamedTuple):
    """`ask(study, sample, result)` gives an `Answer`, or finds the question `Unsuited`."""

    ask: Callable
    # The most that may be wrong.
    aim: float
    # Whether its estimates should have no bias.
    is_centred: bool


QUESTIONS = {}


def question(name, aim=0.07, is_centred=False):
    def register(ask):
        QUESTIONS[name] = Question(ask, aim, is_centred)
        return ask

    return register


def _intervals(table, truth, columns=("estimate", "low", "high"), families=None):
    """A missing estimate is no claim, but a missing limit is wrong.

    With a number of `families`, each is wrong if any of its intervals is.
    """
    middle, low, high = (np.atleast_1d(table[name]).astype(float) for name in columns)
    truth, is_given = np.ravel(truth), ~np.isnan(middle)
    needs(is_given.any())
    is_wrong = is_given & ~((low <= truth) & (truth <= high))
    with np.errstate(all="ignore"):
        errors = 1.96 * (middle - truth) / np.where(middle > truth, middle - low, high - middle)
        width = np.median((high - low)[is_given])
    error = np.nan_to_num(errors[is_given]).clip(-4, 4).mean()
    if families:
        is_wrong, is_given = (each.reshape(families, -1).any(1) for each in (is_wrong, is_given))
    return Answer(is_wrong[is_given].mean(), error, width)


@lru_cache(maxsize=8)
def _once(result, method, *arguments, **options):
    """An answer that several questions read."""
    return getattr(result, method)(*arguments, **options)


def _scale(study):
    return "score" if study.family.name == "ordinal" else "response"


@question("pairs")
def _pairs(study, sample, result):
    needs(study.factors)
    truth = values.pairs(values.link_means(study, sample.data, ["a"]))
    return _intervals(_once(result, "contrasts", "a"), truth, families=1)


@question("pairs within levels")
def _pairs_within(study, sample, result):
    needs("a:b" in study.fixed)
    means = values.link_means(study, sample.data, ["b", "a"]).reshape(study.factors["b"], -1)
    return _intervals(result.contrasts("a", by="b"), values.pairs(means), families=len(means))


@question("against a control")
def _against_a_control(study, sample, result):
    needs(study.factors and study.factors[last := list(study.factors)[-1]] > 2)
    means = values.link_means(study, sample.data, [last])
    table = result.contrasts(last, control=f"{last}00")
    return _intervals(table, means[1:] - means[0], families=1)


def _first_less_last(study, result, **options):
    weights = {"a00": 1, f"a{study.factors['a'] - 1:02}": -1}
    return result.contrasts("a", custom={"ends": weights}, **options)


@question("one difference", is_centred=True)
def _difference(study, sample, result):
    needs(study.factors)
    means = values.link_means(study, sample.data, ["a"])
    return _intervals(_first_less_last(study, result), means[0] - means[-1])


@question("width beside Student's")
def _width(study, sample, result):
    """Where the exact interval is known, a narrow one shows in one fit, and not in thousands."""
    is_plain = study.family.name == "gaussian" and study.family.is_linear and not study.options
    needs(is_plain and study.fixed == ["a"] and not study.others)
    groups = sample.data.groupby("a")["y"]
    df, sizes = len(sample.data) - len(groups), groups.size()
    variance = ((sample.data["y"] - groups.transform("mean")) ** 2).sum() / df
    exact = 2 * stats.t.ppf(0.975, df) * np.sqrt(variance * (1 / sizes.iloc[[0, -1]]).sum())
    found = _first_less_last(study, result).iloc[0]
    width = found["high"] - found["low"]
    return Answer(float(width < 0.92 * exact), width=width)


@question("difference of means")
def _difference_of_means(study, sample, result):
    needs(study.factors and study.family.link)
    means = values.response_means(study, sample.data, ["a"])
    return _intervals(_first_less_last(study, result, scale=_scale(study)), means[0] - means[-1])


@question("means", is_centred=True)
def _means(study, sample, result):
    factors = list(study.factors)[:1]
    table = _once(result, "means", ":".join(factors) or "Intercept", scale=_scale(study))
    answer = _intervals(table, values.response_means(study, sample.data, factors))
    # A skewed posterior's median need not be centred on the truth.
    return answer._replace(error=np.nan) if study.family.link else answer


@question("cell means")
def _cell_means(study, sample, result):
    needs("a:b" in study.fixed)
    table = result.means("a", by="b", scale=_scale(study))
    return _intervals(table, values.response_means(study, sample.data, ["b", "a"]))


@question("slopes", is_centred=True)
def _slopes(study, sample, result):
    needs(study.has_covariate)
    truth = values.slopes(study, sample.data)
    if "a:I(x)" in study.fixed:
        return _intervals(result.slopes("x", by="a"), truth)
    return _intervals(result.slopes("x"), truth.mean())


@question("coefficients")
def _coefficients(study, sample, result):
    needs(study.has_covariate and "I(x^2)" not in study.fixed)
    slope = values.slopes(study, sample.data).mean()
    truth = {"x": slope}
    # The intercept of ratings depends on which threshold is fixed.
    if study.family.name != "ordinal":
        truth["Intercept"] = study.level + np.mean(study.cells) - slope * study.x_origin
    return _intervals(result.coefficients().loc[list(truth)], list(truth.values()))


def _some_rows(sample):
    return np.linspace(0, len(sample.data) - 1, _PREDICTED_ROWS).astype(int)


@question("predictions")
def _predictions(study, sample, result):
    truth = study.family.mean(sample.eta) * (1 - study.extra_zeros(sample.data))
    return _intervals(result.predict(scale=_scale(study)), truth)


@question("new observations")
def _new_observations(study, sample, result):
    eta = pd.Series(sample.eta, sample.data.index).reindex(study.table.index, fill_value=0)
    fresh = study.respond(stream(sample.data["y"].sum()), eta.to_numpy()) / study.family.trials
    rows = sample.data.iloc[_some_rows(sample)]
    return _intervals(result.predict(rows, observation=True), fresh[rows.index])


def _first_batch(study):
    """Its levels are those of one column, and its SD is not zero."""
    needs(study.batches and len((batch := study.batches[0]).group) == 1)
    needs(study.sigmas[batch.row] > 0 and _has_plain_rows(study))
    return batch.row


def _has_plain_rows(study):
    """A bar with a factor whose levels have residual SDs of their own is read as several traits."""
    return "a|g" not in study.sigmas or "sigma_by" not in study.options


def _levels(sample, row):
    return pd.Series(sample.effects[row]).groupby(sample.data[row].to_numpy()).mean()


@question("random effects")
def _random_effects(study, sample, result):
    row = _first_batch(study)
    needs(isinstance(result, ba.Fit) or study.x_origin == 0)
    table = result.effects(row)
    return _intervals(table, _levels(sample, row)[table.index])


def _sigmas(study, result, are_residuals):
    needs(not isinstance(result, ba.ClassicalAnova) and _has_plain_rows(study))
    truth = pd.Series(values.sigmas(study), dtype=float)
    truth = truth[
        [sd > 0 and row.startswith("Residual") == are_residuals for row, sd in truth.items()]
    ]
    if isinstance(result, ba.MixedModel) and "x|g" in truth and study.x_origin:
        truth = truth.drop("g")
    needs(len(truth))
    if isinstance(result, ba.MixedModel):
        return _intervals(_once(result, "intervals").reindex(truth.index), truth)
    columns = ("sigma", "sigma_low", "sigma_high")
    return _intervals(result.summary().reindex(truth.index), truth, columns)


@question("σ")
def _random_sigmas(study, sample, result):
    return _sigmas(study, result, are_residuals=False)


@question("residual σ")
def _residual_sigmas(study, sample, result):
    return _sigmas(study, result, are_residuals=True)


@question("residual correlation")
def _residual_correlation(study, sample, result):
    needs(truth := study.residual_parameters)
    return _intervals(result.residual_parameters().loc[list(truth)], list(truth.values()))


def _finite_sds(result, truth):
    needs(isinstance(result, ba.Fit) and truth)
    table = result.summary().loc[list(truth)]
    return _intervals(table, list(truth.values()), ("s", "s_low", "s_high"))


def _real_batches(study):
    needs(study.traits["allocation"] != "empty cell")
    rows = [row for row in values.fixed_rows(study) if "x" not in row]
    return [row for row in rows if values.effects(study, row).any()]


@question("s of fixed terms")
def _fixed_s(study, sample, result):
    return _finite_sds(result, {row: values.finite_sd(study, row) for row in _real_batches(study)})


@question("s of random terms")
def _random_s(study, sample, result):
    row = _first_batch(study)
    needs(not study.factors or sample.data.groupby(row)["a"].nunique().max() > 1)
    return _finite_sds(result, {row: _levels(sample, row).std()})


def _plain_variances(study):
    """Those of a model with random intercepts and at most one residual SD."""
    needs(not any(mark in row for row in study.sigmas for mark in "|[") and not study.correlations)
    return pd.Series(study.sigmas, dtype=float) ** 2


@question("shares")
def _shares(study, sample, result):
    needs(isinstance(result, ba.Fit) and not study.has_covariate and "weights" not in study.options)
    parts = _plain_variances(study)
    for row in _real_batches(study):
        parts[row] = np.mean(values.effects(study, row) ** 2)
    # A share of 0 or 1 is at the end of its range, where no central interval reaches.
    needs(len(parts := parts[parts > 0]) > 1)
    return _intervals(result.shares().reindex(parts.index), parts / parts.sum())


@question("precision")
def _precision(study, sample, result):
    variances = _plain_variances(study).rename({"Residual": "repeatability"})
    needs(study.batches)
    if study.family.link is None:
        variances["total"] = variances.sum()
    variances = variances[variances > 0]
    needs(len(variances))
    return _intervals(result.precision().reindex(variances.index), variances**0.5)


@question("reliability")
def _reliability(study, sample, result):
    row, variances = _first_batch(study), _plain_variances(study)
    needs(study.family.link is None)
    table = result.reliability(row, n=1).loc["agreement"]
    return _intervals(table, variances[row] / variances.sum())


@question("letters")
def _letters(study, sample, result):
    """They are wrong if two equal means share none."""
    needs(study.factors)
    gaps = values.pairs(values.link_means(study, sample.data, ["a"]))
    is_equal = np.abs(gaps) < 1e-6 * study.unit
    needs(is_equal.any())
    letters = _once(result, "means", "a", scale=_scale(study))["letters"].fillna("")
    are_apart = [
        bool(one and other) and set(one).isdisjoint(other)
        for k, one in enumerate(letters)
        for other in letters.iloc[k + 1 :]
    ]
    return Answer(float((is_equal & are_apart).any()))


@question("tests")
def _tests(study, sample, result):
    """The p value that a reader is told to quote, for each row with no effect."""
    needs(not isinstance(result, ba.Fit))
    p = [result._test_p(result.design.term(row)) for row in _kept(result, values.null_rows(study))]
    needs(p := [each for each in p if each is not None])
    return Answer(np.mean(np.less(p, 0.05)))


def _kept(result, rows):
    return [row for row in rows if row in result.design.row_names]


@question("report's verdicts")
def _verdicts(study, sample, result):
    """One is wrong if it calls a null effect clear, or an effect of 50 residual SDs not so."""
    null, huge = _kept(result, values.null_rows(study)), []
    if study.traits["pattern"] == "huge beside small" and study.family.is_linear:
        huge = ["x"] if study.has_covariate else list(study.factors)[-1:]
    needs(null or huge)
    said = verdicts(result)
    is_clear = {row: text.startswith(("clear", "a clear")) for row, text in said.items()}
    wrong = [is_clear[row] for row in null if row in said]
    wrong += [said[row].startswith("no clear") for row in huge if row in said]
    needs(wrong)
    return Answer(np.mean(wrong))


def _alarms(codes):
    false = sorted(set(codes) - FACTS)
    return Answer(float(bool(false)), detail=" ".join(false))


@question("warnings", aim=0.05)
def _warnings(study, sample, result):
    notes = [
        *result.notes,
        *(_once(result, "contrasts", "a").attrs["notes"] if study.factors else ()),
    ]
    return _alarms(note.code for note in notes if note.serious)


@question("check()", aim=0.05)
def _findings(study, sample, result):
    return _alarms(note.code for note in result.check())
