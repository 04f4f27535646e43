"""Messages on the command line name flags where Python has keywords and calls."""

import ast
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import bayesanova as ba
from bayesanova.cli import main
from bayesanova.cli.flags import Flags
from bayesanova.cli.parser import build_parser
from bayesanova.tables.sections import paragraph


def respell(message, line="fit 'my data.csv' 'y ~ n_jobs + seed'"):
    arguments = build_parser().parse_args(shlex.split(line))
    return Flags(arguments.commands, arguments).respell(message)


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ('Say which, as in event="Y".', "Say which, as in --event Y."),
        ('event="it\'s $5"', """--event 'it'"'"'s $5'"""),
        ('Use event="-", or drop weights=.', "Use --event=-, or drop --weights."),
        ("The model's random=[] isn't 'x'.", "The model's --random \"[]\" isn't 'x'."),
        ("missing=['NA', 'n/a'] and draws=2000.", "--missing NA,n/a and --draws 2000."),
        ("at={'dose': 2.5, 'sex': ...}", "--at dose=2.5 --at sex=..."),
        ('priors={"a": ba.HalfNormal(2)}', '--prior "a=HalfNormal(2)"'),
        ("Give control= or rope=.", "Give --control or Python's rope=."),
        ("progress=False", "--no-progress"),
        ("Drop sigma_by, or see check().", "Drop --sigma-by, or see --check."),
        ('fit.means("a", by="b c")', '--means a --by "b c"'),
        ("Use ba.anova, not mixed_model().", "Use bayesanova fit, not bayesanova reml."),
        ('anova(..., family="student_t")', "bayesanova fit --family student_t"),
        ("ss_type=1", "--ss-type 1 (with bayesanova table)"),
        ("method='wald'", "--tests wald (with bayesanova reml)"),
        ("layout(a=2, b=3)", "--layout a=2 b=3"),
        ("Use ba.compare or build_model().", "Use Python's ba.compare or build_model() in Python."),
        ("Pass new_levels=True.", "Pass new_levels=True in Python."),
        (
            'ba.mixed_model("y ~ `a b`", data, method="ml").contrasts("a", control="x").',
            "bayesanova reml \"my data.csv\" 'y ~ `a b`' --method ml --contrasts a --control x.",
        ),
    ],
)
def test_python_becomes_flags(python, shell):
    assert respell(python) == shell


@pytest.mark.parametrize(
    "message",
    [
        "The level 'family=\"x\"' of 'sigma_by' and 'O'Neil check()' is odd.",
        'Write "y ~ C(sigma_by)" or log(y) ~ I(x^2) + (1|n_jobs), with cbind(a, b).',
        "Where dose=2 and seed=dry, p = 0.3 (see --at NAME=VALUE, or --sd block=2).",
        "In Python, pass pandas.read_csv(..., sep=, decimal=) or reset_index(drop=True).",
        "Each plot(s) of the power (or fit) has a check (2 = 2).",
    ],
)
def test_the_users_own_text_is_left_alone(message):
    assert respell(message) == message


def test_a_whole_call_becomes_a_command_that_runs(capsys):
    counts = pd.DataFrame({"t": list("aaabbb"), "y": [1, "-", 9, 4, 6, 0]})
    counts.to_csv("my data.csv", index=False)
    call = 'ba.mixed_model("y ~ t", data, family="poisson")'
    program, *words = shlex.split(respell(call, "table 'my data.csv' 'y ~ t' --missing=-"))
    assert (program, main(words)) == ("bayesanova", 0)
    assert "poisson" in capsys.readouterr().out.lower()


def test_errors_and_notes_are_respelt(capsys):
    pd.DataFrame({"t": list("aabb"), "y": list("PQPQ")}).to_csv("d.csv", index=False)
    assert main(["reml", "d.csv", "y ~ t", "--family", "binomial"]) == 2
    assert "--event Q" in capsys.readouterr().err
    ba.datasets.load("warpbreaks").to_csv("d.csv", index=False)
    command = ["reml", "d.csv", "log(breaks) ~ wool + tension", "--contrasts", "wool"]
    assert main([*command, "--format", "csv"]) == 0
    assert "--scale response" in " ".join(capsys.readouterr().err.split())
    assert main([*command, "--format", "csv", "--scale", "ratio"]) == 0
    # The ratio of the geometric means of the two wools.
    assert ",1.164" in capsys.readouterr().out


def test_a_call_or_a_command_is_not_wrapped(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    call = 'ba.anova("cbind(k, n) ~ a * b + (1 | g)", data, family="binomial", event="a b")'
    for pasted in (call, respell(call)):
        lines = paragraph(f"Counts are better served by {pasted}. Then look at the fit again.")
        assert f"  {pasted}." in lines.splitlines()


def test_a_command_for_many_responses_names_them_again():
    call = 'ba.anova_many("~ t", data, responses, family="poisson")'
    assert respell(call, "many d.csv '~ t' --responses a b") == (
        'bayesanova many d.csv "~ t" --responses a,b --family poisson'
    )


def test_no_message_in_the_source_keeps_a_keyword_that_has_a_flag():
    keywords = "family|event|random|weights|sigma_by|ss_type|draws|control|missing|by|at"
    left, seen = [], 0
    for path in Path(ba.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {id(v) for node in nodes if isinstance(node, ast.JoinedStr) for v in node.values}
        for node in nodes:
            if isinstance(node, ast.JoinedStr | ast.Constant) and id(node) not in skipped:
                parts = getattr(node, "values", [node])
                text = "".join(str(p.value) if isinstance(p, ast.Constant) else "2" for p in parts)
                if " " in text and re.search(rf"\b({keywords})=", text):
                    seen += 1
                    spelt = respell(text)
                    if re.search(rf"\b({keywords})=", spelt) and "Python" not in spelt:
                        left.append(spelt)
    assert seen > 20 and left == []


def test_a_function_in_the_formula_is_not_taken_for_an_option():
    text = respell("at() is not supported. Use weights=.", "fit d.csv 'y | weights(w) ~ at(a)'")
    assert text == "at() is not supported. Use --weights."
