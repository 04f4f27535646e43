"""The answers to a study that was written down otherwise, taken back and set beside the first."""

import re
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.audit.agreement.answers import (
    MOST_ERRORS,
    Refused,
    codes_of,
    monte_carlo_scores,
    require,
    same,
    width,
    within,
)
from tests.audit.agreement.changes import translated

# A search stops within this share of an interval's width, or of a figure's size. One whose optimum
# is at the end of a range has a flat likelihood there, and stops further off.
_ROUNDING, _FLAT = 1e-3, 2e-2
_AT_AN_END = {"parameter-at-limit", "zero-residual", "endless-range", "too-sparse"}
_IN_UNITS = ["estimate", "low", "high", "se"]
_SQUARED = ["variance", "ss", "ms"]
_PURE = ["df", "den_df", "interval_df", "F", "chisq", "p", "p_gg", "p_hf", "epsilon", "mauchly_p"]
_PURE += ["eta2", "partial_eta2", "omega2", "partial_omega2", "generalised_eta2"]
# Notes that rest on Monte Carlo error, or that are about the way in which the study is written.
_BY_CHANCE = {"not-converged", "fewer-draws", "frequencies"}


class Question(NamedTuple):
    """`kind` says what the values are.

    A "mean" on the response's scale, or a "link" on the model's, moves with its origin. A
    "difference" of those has their sign, an "sd" has none, and a "pure" number has no units.
    """

    kind: str
    member: str
    arguments: tuple = ()
    options: tuple = ()

    def __str__(self):
        return f"{self.member}{self.arguments} with {dict(self.options)}"

    def put_to(self, ask, names, **more):
        arguments = translated(list(self.arguments), names)
        options = {name: translated(value, names) for name, value in self.options}
        return ask(self.member, *arguments, **options, **more)


def questions(case, changed):
    """All that should be the same after these changes."""

    def question(kind, member, *arguments, **options):
        return Question(kind, member, arguments, tuple(options.items()))

    study, keeps_origin = case.study, changed.x[1] == 0
    # The threshold that is fixed at zero is the one nearest the median, counting from below.
    has_link = case.scale != "score" or changed.link[0] > 0
    if case.factors:
        yield question("mean", "means", "a", scale=case.scale)
        yield question("difference", "contrasts", "a")
        yield question("difference", "contrasts", "a", control="a00")
        yield question("difference", "effects", "a")
    if "a:b" in study.fixed:
        yield question("mean", "means", "a", by="b", scale=case.scale)
    if has_link:
        yield question("link", "means", "Intercept", scale="link")
    if study.has_covariate:
        yield question("difference", "slopes", "x")
    if "a:I(x)" in study.fixed:
        yield question("difference", "slopes", "x", by="a")
    if keeps_origin and has_link and changed.link[1] == 0:
        yield question("difference", "coefficients")
    yield question("mean", "predict", scale=case.scale)
    yield question("pure", "tests")
    yield question("pure", "sphericity")
    yield question("pure", "effect_sizes")
    yield question("pure", "shares")
    if changed.weight == 1:
        yield question("sd", "table")
    if keeps_origin:
        yield question("pure", "tests", ss_type=3)
    if keeps_origin or study.traits["layout"] != "correlated slopes":
        yield question("sd", "variances")
        for batch in study.batches[:1]:
            if batch.row != ".row":
                yield question("difference", "effects", batch.row)
    if study.batches and changed.weight == 1:
        yield question("sd", "precision")
        yield question("pure", "reliability", study.batches[0].row)
    if study.correlations and "sp_exp" not in case.formula:
        yield question("pure", "residual_parameters")


def _keys(index, names):
    """Each label as its sorted words in the first case's terms, and -1 where a pair is reversed."""
    back, keys, signs = {new: old for old, new in names.items()}, [], []
    for label in index:
        text = translated(str(label), back)
        first, is_pair, second = text.partition(" - ")
        keys.append(" ".join(sorted(re.findall(r"\.?\w+", text))))
        signs.append(-1.0 if is_pair and first > second else 1.0)
    return pd.Index(keys), np.array(signs)


def _conversion(question, case, keys):
    """The multiple and the shift that took each row's value from the first case's to this one's."""
    if question.kind == "pure":
        return np.ones(len(keys)), 0.0
    multiple, shift = case.mean if question.kind == "mean" else case.link
    words = [key.split() for key in keys]
    powers = [("x" in each or question.member == "slopes") * (1 + ("2" in each)) for each in words]
    multiples = multiple / case.x[0] ** np.array(powers) if question.member != "table" else multiple
    multiples = multiples * np.ones(len(keys))
    if question.kind == "sd":
        multiples = abs(multiples) * [case.weight ** (("Residual" in each) / 2) for each in words]
    return multiples, shift * (question.kind in ("mean", "link"))


def _taken_back(table, question, case):
    """The table in the first case's names and units."""
    table = pd.DataFrame(table)
    keys, signs = _keys(table.index, case.names)
    multiples, shift = _conversion(question, case, keys)
    columns = {name: table[name].to_numpy() for name in table}
    back = {name: columns[name] for name in [*_PURE, "letters"] if name in columns}
    back |= {name: columns[name] / multiples**2 for name in _SQUARED if name in columns}
    if "estimate" in columns:
        estimate, *ends = ((columns[name] - shift) / multiples * signs for name in _IN_UNITS[:3])
        back |= {"estimate": estimate, "low": np.minimum(*ends), "high": np.maximum(*ends)}
    if "se" in columns:
        back["se"] = columns["se"] / abs(multiples)
    return pd.DataFrame(back, keys)


def _shared_letters(table):
    """Which pairs share a letter. Levels are compared within each `b`, where there is one."""
    rows = combinations(table["letters"].items(), 2)
    return [bool(set(one) & set(other)) for (i, one), (j, other) in rows if i[3:] == j[3:]]


def _same_tables(what, one, other, share):
    require(list(one) == list(other), f"the columns of {what}")
    for name in one:
        if name == "letters":
            require(_shared_letters(one) == _shared_letters(other), f"the letters of {what}")
        elif name in ("low", "high") and "se" in one:
            # A limit that is far out, as an exponential's can be, is compared by its logarithm.
            ends = (np.arcsinh((t[name] - one["estimate"]) / one["se"]) for t in (other, one))
            same(f"{name} of {what}, in SEs", *ends, share, share)
        elif name in _IN_UNITS:
            same(
                f"{name} of {what}", other[name], one[name], share * one.get("se", width(one)), 1e-9
            )
        else:
            size = one[name].abs().max() if name in _SQUARED else 1.0
            same(f"{name} of {what}", other[name], one[name], 1e-3 * share * size, share)


def _both(question, case, ask, changed, again, **more):
    """The two answers on one index, or None if both results refuse."""
    tables = []
    for each, answers, options in ((case, ask, {}), (changed, again, more)):
        try:
            tables.append(question.put_to(answers, each.names, **options))
        except Refused:
            tables.append(None)
    require((tables[0] is None) == (tables[1] is None), f"only one refuses {question}")
    if tables[0] is None:
        return None
    _same_notes(f"{question}", *map(codes_of, tables))
    one, other = _taken_back(tables[0], question, case), _taken_back(tables[1], question, changed)
    if question.member == "predict":  # a row that stands for several has one prediction
        one = one[one.index.isin(other.index)]
    require(sorted(one.index) == sorted(other.index), f"the rows of {question}")
    return one, other.loc[one.index]


def _same_notes(what, one, other):
    odd = (one ^ other) - _BY_CHANCE
    require(not odd, f"only one has the notes {sorted(odd)} in {what}")


def same_notes(case, ask, changed, again):
    _same_notes("the fit", *({note.code for note in each.result.notes} for each in (ask, again)))


def same_answer(question, case, ask, changed, again):
    """To rounding, or for a posterior with a median that is within its Monte Carlo error."""
    more = {"prob": min(ask.median_band, 0.999)} if ask.is_bayesian else {}
    if (tables := _both(question, case, ask, changed, again, **more)) is None:
        raise Refused
    one, other = tables
    if not ask.is_bayesian:
        is_flat = any(note.code in _AT_AN_END for note in ask.result.notes)
        _same_tables(question, one, other, _FLAT if is_flat else _ROUNDING)
    elif ask.has_converged and again.has_converged:
        require(one["estimate"].isna() == other["estimate"].isna(), f"missing in {question}")
        # The latent SD of a count is given as one number, with an error of its own.
        within(f"the median of {question}", one["estimate"], other["low"], other["high"], 5e-3)


def _draws(case, ask):
    """By name, chains × draws of each s and σ, the means, and the contrasts with one level."""
    posterior, rows = ask.result.posterior, ask.result.design.row_names
    found = {
        Question("sd", "sigma"): (rows, posterior.sigma),
        Question("sd", "s"): (rows, posterior.finite["marginal"]),
    }
    for question in [
        Question("mean", "means", ("a",), (("scale", case.scale),)),
        Question("difference", "contrasts", ("a",), (("control", "a00"),)),
    ][: 2 * bool(case.factors)]:
        draws = question.put_to(ask, case.names, draws=True)
        found[question] = draws[draws.dims[2]].to_numpy(), draws.to_numpy()
    named = {}
    for question, (labels, draws) in found.items():
        keys, signs = _keys(labels, case.names)
        multiples, shift = _conversion(question, case, keys)
        draws = np.moveaxis((draws - shift) / multiples * signs, 2, 0)
        pairs = zip(keys, draws, strict=True)
        # The s of a level's residuals can be the same in every draw, and a covariate has no σ.
        named |= {f"{question.member} of {k}": x for k, x in pairs if x.std() > 1e-9 * abs(x).max()}
    return named


def posterior_scores(case, ask, changed, again):
    """How far the two posteriors part, in Monte Carlo errors."""
    one, other = _draws(case, ask), _draws(changed, again)
    require(one.keys() == other.keys(), f"only one has {sorted(one.keys() ^ other.keys())}")
    if not (ask.has_converged and again.has_converged):
        raise Refused
    scores = {k: monte_carlo_scores(one[k][..., None], other[k][..., None])[:, 0] for k in one}
    for name, each in scores.items():
        within(f"{name}, in Monte Carlo errors", each, -MOST_ERRORS, MOST_ERRORS)
    return np.concatenate([[], *scores.values()])
