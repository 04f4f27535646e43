"""SDs, and their sums and ratios. The residual SD is 1 throughout."""

from functools import partial

import numpy as np

import bayesanova as ba
from tests.coverage.simulation import crossed, gaussian, nothing
from tests.coverage.study import Scenario, intervals


def bayesian(question):
    return lambda result, study: question(result, study) if isinstance(result, ba.Fit) else None


def sigma(row, truth):
    def question(result, study):
        if isinstance(result, ba.Fit):
            return intervals(result.summary().loc[row], truth, "sigma_low", "sigma_high")
        return intervals(result.precision().loc[row.replace("Residual", "repeatability")], truth)

    return question


def s(row, truth):
    """`truth` gives the s of a study's true effects."""
    return bayesian(
        lambda fit, study: intervals(fit.summary().loc[row], truth(study), "s_low", "s_high")
    )


def spread(unit):
    return lambda study: study.data.assign(u=study.effects[unit]).groupby(unit)["u"].mean().std()


def noise(study):
    return (study.data["y"] - study.eta).std()


def asked(method, row, truth, *arguments, **options):
    def question(result, study):
        return intervals(getattr(result, method)(*arguments, **options).loc[row], truth)

    return question


def _lost(count, rng, table, eta):
    return gaussian(rng, table, eta).drop(rng.choice(len(table), count, replace=False))


def _gauge(operator, lost=0):
    others = operator**2 + 0.5**2
    questions = {
        "reproducibility SD": asked("gauge", "reproducibility", others**0.5, "part"),
        "gauge SD": asked("gauge", "gauge", (others + 1) ** 0.5, "part"),
        "agreement": asked("reliability", "agreement", 9 / (10 + others), "part", n=1),
    }
    if operator:
        questions["operators' σ"] = sigma("operator", operator)
    return Scenario(
        "y ~ (1|part) + (1|operator) + (1|part:operator)",
        crossed(part=10, operator=3, trial=2),
        nothing,
        sds={"part": 3, "operator": operator, "part:operator": 0.5},
        respond=partial(_lost, lost),
        questions=questions,
    )


def _days(day):
    total = day**2 + 0.7**2 + 1
    return Scenario(
        "y ~ (1|day/run)",
        crossed(day=20, run=2, replicate=2),
        nothing,
        sds={"day": day, "day:run": 0.7},
        questions={
            "days' σ": sigma("day", day),
            "days' s": s("day", spread("day")),
            "residual σ": sigma("Residual", 1),
            "total SD": asked("precision", "total", total**0.5),
            "ICC": asked("reliability", "agreement", day**2 / total, "day", n=1),
            "days' share": bayesian(asked("shares", "day", day**2 / total)),
        },
    )


def _treatments(effects, replicates):
    part = np.var(effects)
    return Scenario(
        "y ~ t",
        crossed(t=len(effects), rep=replicates),
        lambda table: np.repeat(effects, replicates),
        analyses=("Bayesian",),
        questions={
            "s": s("t", lambda study: np.std(effects, ddof=1)),
            "residual s": s("Residual", noise),
            "share": asked("shares", "t", part / (part + 1)),
        },
    )


SCENARIOS = {
    "Gauge: 3 operators": _gauge(1),
    "Gauge: 3 operators who are alike": _gauge(0),
    "Gauge: 3 operators, 9 rows lost": _gauge(1, 9),
    "Precision: 20 days": _days(1),
    "Precision: 20 days that differ little": _days(0.25),
    "Shares: 4 treatments take 75%": _treatments(np.array([-3, -1, 1, 3]) * 0.6**0.5, 10),
    "Shares: one of 10 treatments stands out by 3 SD": _treatments([3] + [0] * 9, 3),
    "Shares: 3 treatments differ little": _treatments([-0.3, 0, 0.3], 6),
    "Shares: a small effect beside a huge one, 2 × 2": Scenario(
        "y ~ a * b",
        crossed(a=2, b=2, rep=5),
        lambda t: 50 * (t["a"] == "a1") + 2 * (t["b"] == "b1"),
        analyses=("Bayesian",),
        questions={"s": s("b", lambda study: 2**0.5), "share": asked("shares", "b", 1 / 627)},
    ),
    "Reliability: 20 people in 2 conditions": Scenario(
        "y ~ cond + (cond|id)",
        crossed(id=20, cond=2, trial=10),
        nothing,
        sds={"id": 0.5, "id:cond": 0.5},
        questions={
            "of the mean": asked("reliability", "consistency", 0.375 / (0.375 + 1 / 20), "id"),
            "of the effect": asked("reliability", "consistency", 0.25 / 0.35, "cond|id"),
        },
    ),
}
