"""One study by two routes: another analysis, the command line, a report, or a saved fit."""

import contextlib
import io
import pickle
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayesanova as ba
from bayesanova.cli import main
from tests.audit.agreement.answers import INTERVAL, Answers, codes_of, require, same, width, within
from tests.audit.generator import needs
from tests.audit.verdicts import answers_of

_COMMANDS = {ba.Fit: "fit", ba.MixedModel: "reml", ba.ClassicalAnova: "table"}


def _main_questions(case):
    """As (method, argument)."""
    asked = [("means", "a"), ("contrasts", "a")] * bool(case.factors)
    return asked + [("slopes", "x")] * case.study.has_covariate


def _table(ask):
    return ask("table" if isinstance(ask.result, ba.ClassicalAnova) else "summary")


def the_classical_table_is_remls(case, asks):
    """Without random terms, or with balanced ones whose moment estimates are all positive."""
    needs("Classical" in asks and "Likelihood" in asks)
    classical, reml = asks["Classical"], asks["Likelihood"]
    variances = classical("variances")
    if case.study.batches:
        needs(case.is_balanced and not case.study.has_covariate and (variances > 0).all())
    same("variances", reml("variances")[variances.index], variances, share=1e-4)
    tests = reml("tests")[["F", "df", "den_df", "p"]]
    same("tests", tests, classical("table").loc[tests.index, list(tests)], 1e-12, 1e-3)
    same("fitted", reml("fitted"), classical("fitted"), 1e-4 * variances.iloc[-1] ** 0.5, 1e-4)
    for question in _main_questions(case):
        one, other = classical(*question), reml(*question)
        columns = ["estimate"] if "separate-errors" in codes_of(one) else INTERVAL
        same(f"{question}", one[columns], other[columns], 1e-4 * width(one)[:, None])


def the_posterior_is_centred_on_least_squares(case, asks):
    """Where the estimates do not depend on the variances."""
    needs("Classical" in asks and "Bayesian" in asks)
    needs(not case.study.batches or (case.is_balanced and not case.study.has_covariate))
    bayesian = asks["Bayesian"]
    needs(_main_questions(case) and bayesian.has_converged)
    for question in _main_questions(case):
        near = bayesian(*question, prob=bayesian.median_band)
        within(f"{question}", asks["Classical"](*question)["estimate"], near["low"], near["high"])


def the_cross_check_quotes_the_analyses(case, asks):
    needs("Bayesian" in asks and "Likelihood" in asks and case.takes("cross-check", 0.3))
    table, summary = asks["Bayesian"]("cross_check"), asks["Bayesian"]("summary")
    same("posterior", table[["sigma", "s"]], summary[["sigma", "s"]])
    needs("Classical" in asks or case.study.family.link or case.study.correlations)
    p = asks["Classical"]("table")["p"] if "Classical" in asks else asks["Likelihood"]("tests")["p"]
    same("p", table["p"][p.index], p, 1e-12, 1e-3)


# Each with the analysis under which it is counted.
BETWEEN_ANALYSES = {
    the_classical_table_is_remls: "Classical",
    the_posterior_is_centred_on_least_squares: "Bayesian",
    the_cross_check_quotes_the_analyses: "Bayesian",
}


def a_kept_result_gives_the_same_numbers(case, ask):
    needs(case.takes("keeping", 0.15))
    if ask.is_bayesian and case.takes("saving", 0.7):
        with TemporaryDirectory() as folder:
            ask.result.save(Path(folder, "fit.nc"))
            again = Answers(ba.load(Path(folder, "fit.nc")))
    else:
        again = Answers(pickle.loads(pickle.dumps(ask.result)))
    require(str(again.result) == str(ask.result), "the printed result")
    for question in [*_main_questions(case), ("coefficients",), ("residuals", "quantile")]:
        one, other = ask(*question), again(*question)
        require(one.equals(other) and one.attrs == other.attrs, f"{question}")


def the_command_line_gives_the_same_numbers(case, ask):
    needs(case.takes("command line", 0.1))
    flags = [f"--{name.replace('_', '-')}={np.ravel(x)[0]}" for name, x in case.options.items()]
    flags += ["--format=csv", *["--seed=0"] * ask.is_bayesian]
    questions = [None, *_main_questions(case)]
    question = questions[len(case.data) % len(questions)]
    expected = ask(*question) if question else _table(ask)
    flags += [f"--{question[0]}={question[1]}"] if question else []
    with TemporaryDirectory() as folder:
        case.data.to_csv(path := Path(folder, "data.csv"), index=False)
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()),
        ):
            status = main([_COMMANDS[type(ask.result)], str(path), case.formula, *flags])
    require(status == 0, f"the exit status with {flags}")
    found, expected = pd.read_csv(io.StringIO(out.getvalue())), expected.select_dtypes("number")
    same(f"{flags}", found[list(expected)], expected.astype(float), share=1e-9)


def many_responses_are_each_a_fit(case, ask):
    needs(ask.is_bayesian and case.response == "y" and case.takes("many", 0.25))
    # Its ESS may be as low as 400, so its medians have 1.2 times the error.
    near = ask("summary", prob=min(1.2 * ask.median_band, 0.999))
    shares = ask("shares", prob=min(1.2 * ask.median_band, 0.999))
    table = ba.anova_many(case.formula[2:], case.data, ["y"], seed=1, n_jobs=1, **case.options)
    needs(ask.has_converged and (table["status"] == "ok").all())
    same("df", table[["levels", "df"]], near[["levels", "df"]])
    for name in table.columns.intersection(["s", "sigma", "slope"]):
        within(name, table[name], near[f"{name}_low"], near[f"{name}_high"])
    within("share", table["share"], shares["low"], shares["high"])


def _quoted(text):
    """Each 'estimate [low, high]' of a sentence, and the size of its last digits."""
    found = np.array(re.findall(r"(\S+) \[(\S+), (\S+?)\]", text)).reshape(-1, 3)

    def last_digit(number):
        digits, _, power = number.partition("e")
        return 10.0 ** (int(power or 0) - len(digits.partition(".")[2]))

    return found.astype(float), np.reshape([last_digit(each) for each in found.flat], (-1, 3))


def the_reports_answer_is_the_tables(case, ask):
    needs(case.takes("report", 0.3) and _main_questions(case))
    found = {answer.lead.rpartition(": ")[0]: answer for answer in answers_of(ask.result)}
    if "a" in found and "Greenhouse" not in found["a"].text + str(found.get("a:b", "")):
        means = ask("means", "a", scale=case.scale).dropna(subset="estimate")
        needs(len(means) > 1)
        ends = means.sort_values("estimate")[INTERVAL].iloc[[-1, 0]]
        quoted, digits = _quoted(found["a"].text)
        same("the highest and lowest means", quoted[:2], ends, digits[:2])
        require(re.findall(r"a (a\d\d)", found["a"].text)[:2] == list(ends.index), "their names")
        pairs = ask("contrasts", "a").dropna(subset="estimate")
        _verdict(found["a"], ((pairs["low"] > 0) | (pairs["high"] < 0)).any())
    if "x" in found and "I(x^2)" not in case.study.fixed:
        slope, (quoted, digits) = ask("slopes", "x")[INTERVAL], _quoted(found["x"].text)
        same("the slope", quoted[:1], slope, digits[:1])
        _verdict(found["x"], (slope["low"] > 0).item() or (slope["high"] < 0).item())


def _verdict(answer, is_clear):
    """It is clear, or not, only if the table and the p value that it quotes both say so."""
    signs = [is_clear]
    if "apart from" not in answer.text:
        signs += [float(p) < 0.05 for p in re.findall(r"p [=<] (0\.\d+|1\.0+)", answer.text)[:1]]
    said = "no clear" if not any(signs) else "clear" if all(signs) else "some sign"
    require(re.search(f": (a )?{said}", answer.lead), f"'{answer.lead}' beside {signs}")


ROUTES = (
    a_kept_result_gives_the_same_numbers,
    the_command_line_gives_the_same_numbers,
    many_responses_are_each_a_fit,
    the_reports_answer_is_the_tables,
)
