"""Saved fits of many kinds of formula and table, with the numbers that their writer gave.

This script writes `format-N.tar.xz` in the format of the bayesanova that it imports, for the cases
named as its arguments, or for all. A released format's archive may only be written by that release:

    git worktree add ../first 2ab38c7
    PYTHONPATH=../first python tests/storage/saved/readings.py

The data are simulated. The draws are few or arbitrary, since only their meaning is under test.
"""

import inspect
import json
import sys
import tarfile
import tempfile
import warnings
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import bayesanova as ba
from bayesanova.model.model import Model


@dataclass
class Case:
    """`data` lacks the response `y`, which is simulated. `new` holds rows to predict."""

    formula: str
    data: dict
    new: dict
    options: dict = field(default_factory=dict)
    file: str | None = None


def crossed(**levels):
    return dict(zip(levels, map(list, zip(*product(*levels.values()), strict=True)), strict=True))


def wavy(count, mean=0.0):
    return (mean + np.sin(np.arange(count) * 1.7)).round(3).tolist()


AGES = crossed(g="pqrs", age=range(20, 25)) | {"z": wavy(20, 3)}
AGE = {"g": ["q", "s"], "age": [0, 31.5], "z": [1.0, 2.0]}
ITEMS = crossed(s="abcd", i="wxyz", copy=[1, 2]) | {"x": wavy(32, 2)}
WEEKS = crossed(feed="ABC", week=[0, 1, 2, 5], copy=[1, 2])
WEEK = {"feed": ["A", "C"], "week": [0, 7]}
CAGES = crossed(cage="abcdef", rat=[1, 2, 3]) | {"diet": list("LLLLLLLLHHHHHHHHHH")}
CONTROL = {
    "t": ["ctl", "A", "A", "B", "B"] * 3,
    "dose": [0, 1, 2, 1, 2] * 3,
    "treated": ["no", "yes", "yes", "yes", "yes"] * 3,
    "block": sorted("pqr" * 5),
}
DOSE = {"t": ["ctl", "B"], "dose": [0, 2], "treated": ["no", "yes"], "block": ["p", "r"]}
SITES = crossed(site="abcde", plot=[1, 2, 3])
SITES["ph"] = np.repeat([5.1, 6.4, 5.8, 7.2, 6.9], 3).tolist()
TIMES = [timedelta(minutes=m) for m in (30, 120, 600, 1500)]
PLAIN = crossed(a="pqr", g="tuvw", copy=[1, 2])
PLAIN |= {"x": wavy(24, 2), "w": [1, 2, 0.5] * 8, "hours": [1, 2, 3, 5] * 6}
ROW = {"a": ["q", "p"], "g": ["t", "w"], "x": [0.0, 4.0], "hours": [1, 9]}
NPK = crossed(copy=[1, 2], n="01", p="01", k="01")
NPK["block"] = [
    f"{c}{(n + p + k).count('1') % 2}" for c, n, p, k in zip(*NPK.values(), strict=True)
]
NAMES = crossed(us="ab", cs="pqr", ar1=[1, 2]) | {"poly": wavy(12), "trials": wavy(13, 4)[1:]}

CASES = {
    # Slopes, and where their covariates are centred.
    "slopes_far_from_zero": Case("y ~ age + (age | g)", AGES, AGE),
    "independent_slopes": Case("y ~ age + z + (age + z || g)", AGES, AGE),
    "slopes_apart": Case("y ~ I(age) + (1 | g) + (0 + age | g)", AGES, AGE),
    "slopes_alone": Case("y ~ I(age) + (0 + age | g)", AGES, AGE),
    "slopes_of_a_product": Case("y ~ age * z + (age * z | g)", AGES, AGE),
    "no_fixed_slope": Case("y ~ (x | s) + (x | i)", ITEMS, {"s": ["a"], "i": ["z"], "x": [0.5]}),
    "no_shared_margin": Case(
        "y ~ s:C(copy) + i:C(copy)",
        {name: column[3:] for name, column in ITEMS.items()},
        {"s": ["b"], "i": ["z"], "copy": [2]},
    ),
    "lines_from_one_point": Case("y ~ I(week) + I(week):feed", WEEKS, WEEK),
    "lines_alone": Case("y ~ I(week):feed", WEEKS, WEEK),
    "separate_lines": Case("y ~ feed * I(week)", WEEKS, WEEK),
    "curve": Case("y ~ week + I(week^2)", WEEKS, WEEK),
    "curves": Case("y ~ feed * (week + I(week^2))", WEEKS, WEEK),
    "no_intercept": Case("y ~ 0 + z + (1 | g)", AGES, AGE),
    "cell_means": Case("y ~ feed - 1", WEEKS, WEEK),
    # Roles, strata and rows that were merged or dropped.
    "mislabelled_row": Case("y ~ diet + Error(cage)", CAGES, {"diet": ["H"], "cage": ["f"]}),
    "birthday": Case(
        "y ~ I(age) + Error(cage)",
        CAGES | {"age": [20] * 3 + [31] * 3 + [24, 24, 25] + [40] * 3 + [28] * 3 + [35] * 3},
        {"age": [30], "cage": ["f"]},
    ),
    "control_and_factorial": Case("y ~ t * dose", CONTROL, DOSE),
    "control_in_blocks": Case("y ~ treated / (t * dose) + (1 | block)", CONTROL, DOSE),
    "nested": Case(
        "y ~ half / g + a",
        PLAIN | {"half": ["l", "l", "l", "l", "r", "r", "r", "r"] * 3},
        ROW | {"half": ["l", "r"]},
    ),
    "declared_random": Case("y ~ a * g", PLAIN, ROW, {"random": ["g"]}),
    "all_fixed": Case("y ~ a / g", PLAIN, ROW, {"random": []}),
    "split_plot": Case("y ~ a * copy + Error(g / a / copy)", PLAIN, ROW | {"copy": [1, 2]}),
    "confounded_with_blocks": Case(
        "y ~ n * p * k + Error(block)", NPK, {"n": ["0"], "p": ["1"], "k": ["1"], "block": ["10"]}
    ),
    "unreplicated_units": Case(
        "y ~ a + same + x + I(2 * x) + (1 | tank)",
        PLAIN | {"tank": [a.upper() for a in PLAIN["a"]], "same": ["k"] * 24},
        ROW,
    ),
    "factor_and_covariate": Case(
        "y ~ I(week) + C(week) + feed", WEEKS, {"feed": ["A"], "week": [5]}
    ),
    # Factor or covariate, and labels.
    "open_ended_label": Case(
        "y ~ C(parity)", {"parity": ["0", "1", "2", "3+"] * 3}, {"parity": ["3+", "1"]}, file="csv"
    ),
    "percent_signs": Case(
        "y ~ cover",
        {"cover": [f"{k}%" for k in (4, 9, 15, 23, 38, 42, 57, 66, 71, 88, 93, 42, 9)]},
        {"cover": ["42%", "9%"]},
        file="csv",
    ),
    "currency": Case(
        "y ~ pay", {"pay": ["$1,200", "$950", "$3,000", "$80"] * 2}, {"pay": ["$950"]}, file="csv"
    ),
    "site_values": Case("y ~ ph + (1 | site)", SITES, {"ph": [6.4], "site": ["b"]}),
    "entry_numbers": Case(
        "y ~ block + entry",
        {"block": list("aaaaabbbbb"), "entry": [1, 2, 3, 4, 5, 1, 2, 6, 7, 8]},
        {"block": ["a", "b"], "entry": [7, 2.5]},
    ),
    "rounding_error": Case(
        "y ~ dose",
        {"dose": [0.1, 0.3, 0.1 + 0.2, 0.2 * 3] * 3},
        {"dose": [0.2 * 3, 0.3, 0.1 + 0.2]},
    ),
    "number_spellings": Case(
        "y ~ C(code)", {"code": ["01", "1.0", "2", "10"] * 3}, {"code": ["10", "01"]}, file="csv"
    ),
    "offset_twice": Case(
        "y ~ a + offset(log(hours)) + offset(log(hours))", PLAIN, ROW, {"family": "poisson"}
    ),
    "durations": Case("y ~ wait", {"wait": TIMES * 3}, {"wait": TIMES[1:]}),
    "durations_in_a_workbook": Case("y ~ wait", {"wait": TIMES * 3}, {}, file="xlsx"),
    "categorical_order": Case(
        "y ~ size",
        {"size": pd.Categorical(["mid", "low", "top"] * 3, ["top", "unused", "low", "mid"])},
        {"size": ["low", "top"]},
    ),
    "categorical_in_parquet": Case(
        "y ~ size", {"size": ["mid", "top", "low"] * 3}, {"size": ["low", "top"]}, file="parquet"
    ),
    "dates_and_flags": Case(
        "y ~ day * lit",
        crossed(day=pd.date_range("2020-02-28", periods=3), lit=[True, False], copy=[1, 2]),
        {"day": [pd.Timestamp("2020-02-29")], "lit": [False]},
    ),
    "columns_named_like_functions": Case(
        "y ~ us * cs + poly + log(trials) + (1 | ar1)",
        NAMES,
        {"us": ["b"], "cs": ["q"], "poly": [0.2], "trials": [3], "ar1": [2]},
    ),
    "missing_cells": Case(
        "log(y) ~ a + scale(x) + (1 | g)", PLAIN | {"x": [None, *wavy(22), None]}, ROW, file="csv"
    ),
    # Families, weights and priors.
    "student_t": Case("y ~ a + (x | g)", PLAIN, ROW, {"family": "student_t", "weights": "w"}),
    "gamma": Case("y ~ a + (1 | g)", PLAIN, ROW, {"family": "gamma", "weights": "w"}),
    "poisson": Case(
        "y ~ a + (x | g) + (1 | a:g:copy)", PLAIN, ROW | {"copy": [1, 2]}, {"family": "poisson"}
    ),
    "negative_binomial": Case("y ~ a * x", PLAIN, ROW, {"family": "negative_binomial"}),
    "successes": Case("cbind(y, 30 - y + hours) ~ a + (1 | g)", PLAIN, ROW, {"family": "binomial"}),
    "proportions": Case(
        "share ~ a + (1 | g)",
        PLAIN | {"share": [0.25, 0.5, 1, 0, 0.75, 0.5] * 4, "trials": [4, 8, 12] * 8},
        ROW,
        {"family": "binomial", "weights": "trials"},
    ),
    "events": Case(
        "fate ~ a + (1 | g)",
        PLAIN | {"fate": ["dead", "alive", "Dead"] * 8},
        ROW,
        {"family": "binomial", "event": "dead"},
    ),
    "sigma_by": Case(
        "y ~ a + (1 | g)",
        PLAIN | {"w": [0, *PLAIN["w"][1:]]},
        ROW,
        {"sigma_by": "hours", "weights": "w"},
    ),
    "own_priors": Case(
        "y ~ a + x + I(hours) + (x | g)",
        PLAIN,
        ROW,
        {
            "priors": {
                "a": ba.Uniform(4),
                "g": ba.HalfCauchy(2),
                "x|g": ba.HalfNormal(1),
                "x": ba.Normal(0.5, 1),
                "Intercept": ba.Normal(9, 2),
            }
        },
    ),
    "pooled_prior": Case("y ~ a + (x || g)", PLAIN, ROW, {"priors": ba.PooledHalfCauchy()}),
    "thinned": Case("y ~ a + (x | g)", PLAIN, ROW, {"family": "student_t"}),
    "pymc_priors": Case("y ~ a + x + (1 | g)", PLAIN, ROW),
}


VISITS = crossed(id=[f"p{k}" for k in range(10)], visit=[1, 2, 3])
VISITS |= {"arm": list("aaabbb") * 5, "base": np.repeat(wavy(10), 3).tolist()}
VISIT = {"id": ["p1"], "visit": [2], "arm": ["b"], "base": [0.3]}
VISIT_DATES = VISITS | {
    "visit": list(pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-09"])) * 10
}
COUNTS = PLAIN | {"n": [0, 3, 0, 1, 7, 0, 2, 0] * 3, "rating": [1, 2, 2, 4, 3, 1, 4, 3] * 3}
GAP = {name: column[:-4] for name, column in crossed(a="pq", b="xy", copy=range(4)).items()}

# What format 2 added. These are sampled, briefly.
SINCE_FORMAT_2 = {
    **{
        kind: Case(f"y ~ arm * C(visit) + I(base) + {kind}(visit | id)", VISITS, VISIT)
        for kind in ("us", "cs", "csh", "ar1", "ar1h")
    },
    "uneven_dates": Case("y ~ arm + ar1(visit | id)", VISIT_DATES, {}),
    "field": Case("y ~ a + sp_exp(x, hours) + (1 | .row)", PLAIN, {}),
    "factor_slopes": Case("y ~ a + (a | g)", PLAIN, ROW),
    "levels_as_slopes": Case("y ~ a + (0 + a | g)", PLAIN, ROW),
    "ordinal": Case("rating ~ a + (1 | g)", COUNTS, ROW, {"family": "ordinal"}),
    "beta": Case("I(y / 30) ~ a + x", PLAIN, ROW, {"family": "beta"}),
    "extra_zeros": Case(
        "n ~ a + (1 | g)", COUNTS, ROW, {"family": "poisson", "zero_inflation": "a + x"}
    ),
    "frequencies": Case("y ~ a + (1 | g)", PLAIN, ROW, {"frequencies": "hours"}),
    "named_control": Case(
        "y ~ t * C(dose)",
        CONTROL | {"t": ["control", "A", "A", "B", "B"] * 3, "dose": [1, 1, 2, 1, 2] * 3},
        {},
    ),
    "control_at_zero": Case("y ~ t * dose", CONTROL, DOSE),
    "interaction_without_df": Case("y ~ a * b", GAP, {"a": ["p"], "b": ["y"]}),
    "one_prior_for_all": Case("y ~ a + (1 | g)", PLAIN, ROW, {"priors": ba.HalfNormal(2)}),
}


def numbers(fit, new):
    """What a user can ask of a fit, as tables by name."""
    design = fit.design
    # The first release had only hierarchical estimates, and so no such argument.
    pooled = {"pooled": True} if "pooled" in inspect.signature(fit.means).parameters else {}
    by_row = pooled if "pooled" in inspect.signature(fit.predict).parameters else {}
    asked = {
        "summary": lambda: fit.summary("projected"),
        "marginal": lambda: fit.summary("marginal"),
        "design": lambda: design.table[["levels", "role", "within"]],
        "coefficients": lambda: fit.coefficients(**pooled),
        "fitted": lambda: fit.fitted(**by_row).to_frame("fitted"),
        "predict": lambda: fit.predict(new or None, **by_row),
    }
    for term in design.batches:
        asked[f"effects {term.name}"] = lambda name=term.name: fit.effects(name, **by_row)
    # Earlier releases held a covariate at its mean even where it was constant within each level.
    columns = {c for each in design.covariates.values() for c in each.expression.columns}
    at = {
        c: design.source.columns[c].numbers()[design.kept].mean()
        for c in columns - {*design.factors}
    }
    # They also gave the means of a typical unit.
    scale = "typical" if by_row else "response"
    for term in [term for term in design.batches if not term.covariates][:2]:
        asked[f"means {term.name}"] = lambda name=term.name: fit.means(
            name, None, at, scale, **pooled
        )
        asked[f"contrasts {term.name}"] = lambda name=term.name: fit.contrasts(
            name, None, at, scale="link", **pooled
        )
    return {name: _plain(table) for name, table in _answered(asked)} | {"rows": rows(design)}


def rows(design):
    """How each row was read."""
    terms = design.terms
    bars = {
        term.name: bar.terms[0].name for bar in Model(design).random_effects for term in bar.terms
    }
    return {
        "index": [term.name for term in terms],
        "bar": [bars.get(term.name) for term in terms],
        "correlated": [term.correlated for term in terms],
        "testable": [term.testable for term in terms],
        "stratum": [term.stratum for term in terms],
    }


def log_density(fit):
    """The PyMC model's log density at the first draw."""
    from pymc.model.transform.conditioning import remove_value_transforms

    model = remove_value_transforms(fit.pymc_model)
    # The first release kept the complete draws of a thinned fit in this group alone.
    draws = fit.idata.children.get("posterior_thinned", fit.idata.posterior)
    draw = draws.isel(chain=0, draw=0)
    point = {variable.name: draw[variable.name].to_numpy() for variable in model.free_RVs}
    return float(model.compile_logp(mode="FAST_COMPILE")(point))


def _answered(asked):
    for name, ask in asked.items():
        try:
            yield name, ask()
        except ba.AnovaError:
            continue


def _plain(table):
    return {"index": list(map(str, table.index))} | {str(k): x.tolist() for k, x in table.items()}


def _source(case, folder):
    data = pd.DataFrame(case.data)
    data["y"] = np.random.default_rng(len(data)).integers(3, 25, len(data))
    if case.file is None:
        return data
    path = folder / f"table.{case.file}"
    if case.file == "parquet":
        import polars as pl

        pl.from_pandas(data).with_columns(pl.col(pl.String).cast(pl.Categorical)).write_parquet(
            path
        )
    elif case.file == "xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        for row in [list(data), *data.itertuples(index=False)]:
            book.active.append(row)
        book.save(path)
    else:
        data.to_csv(path, index=False)
    return path


def _pymc_priors():
    import pymc as pm

    return {
        "a": pm.Gamma.dist(mu=2, sigma=0.5),
        "g": pm.Truncated.dist(pm.Cauchy.dist(1, 2), lower=0.1),
        "x": pm.Laplace.dist(0, 1),
        "Intercept": pm.StudentT.dist(3, mu=9, sigma=4),
    }


def made_up_fit(formula, data, options):
    from tests.model_cases import made_up_posterior, specification

    spec = specification(formula, data, **options)
    return ba.Fit(spec, replace(made_up_posterior(spec, 6), sampler="collapsed", seed=1))


def _brief_fit(formula, data, options):
    return ba.anova(formula, data, draws=10, chains=2, seed=1, **options)


def _thinned(fit):
    """The fit as NUTS might leave it, if it were too large to keep every coefficient."""
    whole = fit.posterior
    diverged = {"divergences": 2, "sample_stats": {"diverging": np.eye(2, 6) > 0}}
    thinned = {"thin": 2, "coefficients": whole.coefficients[:, ::2]}
    return ba.Fit(fit.model, replace(whole, sampler="nuts", **diverged, **thinned))


def main(names):
    from bayesanova.storage.file import FORMAT

    warnings.simplefilter("ignore", ba.AnovaWarning)
    archive = Path(__file__).with_name(f"format-{FORMAT}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive, "w:xz") as tar:
        folder, expected = Path(scratch), {}
        for name in names:
            case = (CASES | SINCE_FORMAT_2)[name]
            options = {"priors": _pymc_priors()} if name == "pymc_priors" else case.options
            make = made_up_fit if name in CASES else _brief_fit
            fit = make(case.formula, _source(case, folder), options)
            (_thinned(fit) if name == "thinned" else fit).save(folder / f"{name}.nc")
            fit = ba.load(folder / f"{name}.nc")
            expected[name] = {
                "tables": numbers(fit, case.new),
                "log_density": log_density(fit),
            }
        (folder / "numbers.json").write_text(json.dumps(expected))
        for path in [*sorted(folder.glob("*.nc")), folder / "numbers.json"]:
            tar.add(path, path.name)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES | SINCE_FORMAT_2)
