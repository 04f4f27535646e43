"""The formula language, before any data are seen."""

import warnings

import numpy as np
import pytest

import bayesanova as ba
from bayesanova.formula.expansion import read_formula

_MARKS = {"bare": "{}", "factor": "C({})", "covariate": "I({})", "slope": "slope({})"}


def expanded(text):
    formula = read_formula(text)

    def spelt(term):
        parts = sorted(term.variables, key=lambda v: formula.order.index(v.expression))
        return ":".join(_MARKS[v.use].format(v.expression) for v in parts)

    return " ".join(f"[{spelt(t)}]" if t.bar is not None else spelt(t) for t in formula.terms)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a + b + a", "a b"),
        ("a * b * c", "a b c a:b a:c b:c a:b:c"),
        ("b:a + a:b + a:a", "b:a a"),
        ("a + b * c", "a b c b:c"),
        ("a * b:c", "a b:c a:b:c"),
        ("(a + b) * c", "a b c a:c b:c"),
        ("(a + b):(c + d)", "a:c a:d b:c b:d"),
        ("a / b / c", "a a:b a:b:c"),
        ("a / (b + c)", "a a:b a:c"),
        ("(a + b) / c", "a b a:b:c"),
        ("a * b / c", "a b a:b a:b:c"),
        ("a / b * c", "a c a:b a:c a:b:c"),
        ("a + b %in% a", "a a:b"),
        ("(a + b + c)^2", "a b c a:b a:c b:c"),
        ("(a + b)**99", "a b a:b"),
        ("a * b - b:a", "a b"),
        ("a * b - a + a", "b a:b a"),
        ("C(a) * b - a:b", "C(a) b"),
        ("a + (1 | a) - a", "[C(a)]"),
        ("1", ""),
        ("(1 | a/b)", "[C(a)] [C(a):C(b)]"),
        ("(1 | a) + (1 | a:b)", "[C(a)] [C(a):C(b)]"),
        ("(x | g)", "[C(g)] [slope(x):C(g)]"),
        ("(1 + x || g)", "[C(g)] [slope(x):C(g)]"),
        ("(0 + x | g)", "[slope(x):C(g)]"),
        ("(x - 1 | g)", "[slope(x):C(g)]"),
        ("(log(x) | g)", "[C(g)] [I(log(x)):C(g)]"),
        ("n + Error(block / plot)", "n [C(block)] [C(block):C(plot)]"),
        ("Error(s / (a * b))", "[C(s)] [C(s):C(a)] [C(s):C(b)] [C(s):C(a):C(b)]"),
        ("factor(a) + as.factor(b) + C(C) + C", "C(a) C(b) C(C) C"),
        ("x + I(x^2) + scale(x)", "x I(x^2) I(scale(x))"),
        ("I((a+b)/2) + I(a+b/2) + I(-a^2)", "I((a + b)/2) I(a + b/2) I(-a^2)"),
        ("`plot id` * `a:b` + `1`", "plot id a:b plot id:a:b 1"),
        ("Sepal.Width + .hidden + größe + 温度", "Sepal.Width .hidden größe 温度"),
        ("class + lambda + log + offset + Error + I", "class lambda log offset Error I"),
        ("a +\n\tb ", "a b"),
    ],
)
def test_expansion(right, terms):
    assert expanded(f"y ~ {right}") == terms


@pytest.mark.parametrize(
    ("right", "has_intercept"),
    [("a", True), ("0 + a", False), ("a - 1", False), ("-1 + a", False), ("a + (0 + x | g)", True)],
)
def test_the_intercept(right, has_intercept):
    assert read_formula(f"y ~ {right}").has_intercept == has_intercept


def test_bars_keep_their_terms_together():
    terms = read_formula("y ~ (x | a/b) + (z || c)").terms
    assert [term.bar for term in terms] == [0, 0, 1, 1, 2, 2]
    assert [term.correlated for term in terms] == [True] * 4 + [False] * 2


def test_the_response_and_offsets():
    formula = read_formula("cbind(ill, n - ill) ~ a + offset(log(t)) + offset(u)")
    assert str(formula.response) == "cbind(ill, n - ill)"
    assert str(formula.offset) == "log(t) + u"
    assert formula.columns == ("ill", "n", "a", "t", "u")
    assert read_formula("~ a").response is read_formula("a").response is None


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a - b - 1", 3 - 2 - 1),
        ("a / b * 4", 6),
        ("-a^2", -9),
        ("b^a^2", 512),
        ("b^-1 + 1e1", 10.5),
        ("a - (b - 1)", 2),
        ("(-b)^2", 4),
        ("sqrt(exp(2 * log(a)))", 3),
    ],
)
def test_arithmetic_has_its_usual_meaning_and_prints_as_it_reads(text, value):
    expression = read_formula(f"I({text}) ~ g").response
    assert expression.evaluate({"a": np.array(3.0), "b": np.array(2.0)}) == pytest.approx(value)
    assert read_formula(f"I({expression}) ~ g").response == expression


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends where it needs a column name"),
        ("y ~ a +", "ends where it needs a column name"),
        ("y ~ (a + b", "closing bracket"),
        ("y ~ a ~ b", "'~' at character 7"),
        ("y = a", "Write '~' after the response"),
        ("y ~ plot id", "backticks"),
        ("y ~ data$a", "backticks"),
        ("y ~ .", "Name each of them"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ (a + b)^1.5", "whole number"),
        ("y ~ 2 * a", "not a term"),
        ("y ~ ns(x, 2)", r"ns\(\) is not supported.*poly"),
        ("y ~ abs(x)", r"abs\(\) is not supported.*as a column"),
        ("y ~ poly(x, z)", "one covariate and a whole number"),
        ("y ~ poly(x, 2.5)", "one covariate and a whole number"),
        ("y ~ log(poly(x, 2))", "cannot be used at that place"),
        ("y | n ~ a", r"Only trials\(\) can follow"),
        ("y | trials(n) + resp_weights(w) ~ a", r"weights\(\) is not supported.*frequencies="),
        ("y ~ mgcv::s(x, k = 5, bs = 'cr')", r"^s\(\) is not supported.*smooth"),
        ("y ~ at(site, 'A'):block", r"^at\(\).*\(1 \| site:block\)"),
        ("y ~ (1 | mm(a, b, weights = cbind(v, w)))", r"^mm\(\).*several levels"),
        ("Surv(t, status == 2) ~ a", r"^Surv\(\).*offset\(log\(time\)\)"),
        ("y ~ ar1(row):ar1(column)", r"sp_exp\(row, column\)"),
        ("y ~ exp(place + 0 | g)", r"write sp_exp"),
        ("y ~ log(x, 2)", "takes one argument"),
        ("y ~ C(a, Sum)", "takes one argument"),
        ("y ~ C(a + b)", "a column's name and nothing else"),
        ("y ~ I(a:b)", "not arithmetic"),
        ("y ~ I(3)", "names no column"),
        ("y ~ pre - post", r"I\(a - b\)"),
        ("y ~ a * (1 | g)", "can only be added"),
        ("y ~ a:offset(t)", "can only be added"),
        ("y ~ (0 | g)", r"\(1 \| group\)"),
        ("y ~ (1 | a | b)", "brackets of its own"),
        ("y ~ (1 | log(g))", "Only grouping columns"),
        ("cbind(a, b, c) ~ g", "takes two columns"),
        ("C(y) ~ g", "cannot be used at that place"),
        (["y ~ a"], "must be a string"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ba.AnovaError, match=message):
        read_formula(text)


@pytest.mark.parametrize("text", ["y ~ a + 1 | g", "y ~ x | g", "y ~ a * b + x || g"])
def test_a_bar_without_brackets_is_not_taken_for_random_slopes(text):
    with pytest.raises(ba.AnovaError, match="brackets of its own"):
        read_formula(text)


_ATOMS = ["a", "b", "x", "y", "1", "0", "2", "`a`", "C", ".", "1e999", "`", "'", "\x00", "é", "٣"]
_JOINS = ["+", "+", "-", "*", ":", "/", "^", "|", "||", "%in%", ",", "~", "**", " ", "="]
_CALLS = ["", "", "", "I", "C", "log", "exp", "scale", "offset", "Error", "cbind", "eval", "-"]


def babble(rng, depth):
    """Text that is nearly a formula, since random characters would stop at the first token."""
    if depth == 0 or rng.random() < 0.25:
        return _ATOMS[min(rng.geometric(0.25), len(_ATOMS)) - 1]
    text = (
        babble(rng, depth - 1) + rng.choice(_JOINS[: rng.choice([8, 15])]) + babble(rng, depth - 1)
    )
    return rng.choice([text, f"{rng.choice(_CALLS)}({text})", f"{rng.choice(_CALLS)}(x)"])


def test_any_string_gets_a_design_or_a_refusal():
    rng = np.random.default_rng(0)
    data = {"a": list("pq") * 6, "b": list("uuvvww") * 2, "x": rng.random(12), "y": rng.random(12)}
    read = 0
    for _ in range(2500):
        text = f"{babble(rng, 1) if rng.random() < 0.2 else 'y'} ~ {babble(rng, 3)}"
        if rng.random() < 0.1:
            text = "".join(rng.permutation(list(text))[: rng.integers(12)])
        try:
            read += ba.describe(text, data).n == 12
        except ba.AnovaError:
            continue
    assert 300 < read < 2200


@pytest.mark.parametrize(
    "text",
    [
        "y ~ I(open('{path}', 'w'))",
        "y ~ __import__('pathlib').Path('{path}').touch()",
        "y ~ `open('{path}', 'w')`",
        "I(`open('{path}', 'w')`) ~ x",
        "y ~ {{open('{path}', 'w')}}",
        "y ~ x.__class__",
        "y ~ np.log(x)",
        "y ~ I(x * pi)",
    ],
)
def test_a_formula_is_never_run(text, tmp_path):
    with pytest.raises(ba.AnovaError):
        ba.describe(text.format(path=tmp_path / "made"), {"x": [1, 2, 4], "y": [1, 5, 2]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "is_warned"),
    [
        ("~ rep + (1 | block)", True),
        ("~ rep + block", True),
        ("~ rep + (1 | rep:block)", False),
        ("~ rep + (1 | block) + (1 | rep:block)", False),
        ("~ rep + (1 | column)", False),
    ],
)
def test_blocks_numbered_afresh_in_each_replicate_are_pointed_out(formula, is_warned):
    data = ba.layout(rep=3, block=4, column=2)
    with warnings.catch_warnings(action="ignore"):
        notes = [note for note in ba.describe(formula, data).notes if note.code == "reused-labels"]
    assert ["write (1 | rep:block)" in note for note in notes] == [True] * is_warned
