"""The default sampler against NUTS: `python -m tests.against_nuts [DRAWS] [NAME ...]`.

The two share the model's description and no sampling code. For each quantity and quantile, z is
the difference between their shares of draws below that point, in Monte Carlo standard errors.
"""

import sys
import warnings

import numpy as np

import bayesanova as ba
from bayesanova.posterior.diagnostics import ess_and_rhat
from tests import correlated_cases, model_cases

QUANTILES = (0.1, 0.5, 0.9)
# A model has about a hundred comparisons, which pass this by chance once in 160 seeds.
LARGEST_Z = 4

# By name: the formula, the table and the options of `ba.anova`.
MODELS = {
    family: (formula, model_cases.TABLE, {"family": family, **options})
    for family, (formula, options) in model_cases.CASES.items()
}
MODELS["split_plot"] = (ba.datasets.about("oats").formula, ba.datasets.load("oats")[5:], {})
MODELS["two_arms_of_ratings"] = (
    "y ~ arm",
    {"arm": ["a"] * 8 + ["b"] * 8, "y": [2, 3, 2, 3, 3, 4, 3, 3, 4, 4, 4, 1, 5, 5, 1, 4]},
    {"family": "ordinal"},
)
MODELS["factor_slopes"] = ("y ~ a + (a | g)", model_cases.TABLE, {})
MODELS["us"] = ("y ~ arm * visit + us(visit | id)", correlated_cases.TRIAL, {})
MODELS["ar1"] = ("y ~ arm + (1 | id) + ar1(week | id)", correlated_cases.trial(lasting=1), {})
MODELS |= {
    name: (formula, correlated_cases.TRIAL, options)
    for name, (formula, options) in correlated_cases.CASES.items()
    if name not in MODELS
}


def share_below(draws, points):
    """For each column, the share of its draws below its point, and the ESS of that share."""
    below = (draws < points).astype(float)
    return below.mean(axis=(0, 1)), ess_and_rhat(below)[0]


def quantities(fit):
    posterior, rows = fit.posterior, fit.design.row_names
    named = {f"sigma {row}": posterior.sigma[..., rows.index(row)] for row in fit.model.prior.sds}
    for kind, s in posterior.finite.items():
        named |= {f"{kind} s {row}": s[..., k] for k, row in enumerate(rows)}
    for name, values in posterior.extras.items():
        named |= {f"{name} {k}": x.T for k, x in enumerate(np.atleast_3d(values).T)}
    firsts = {"Intercept": 0} | {row: place.start for row, place in fit.design.slices.items()}
    named |= {f"first of {row}": posterior.coefficients[..., k] for row, k in firsts.items()}
    return named


def z_scores(one, other):
    """By quantity and quantile."""
    named, others = quantities(one), quantities(other)
    ours, theirs = (np.dstack([each[name] for name in others]) for each in (named, others))
    found = {}
    for p in QUANTILES:
        points = np.quantile(theirs, p, axis=(0, 1))
        (a, a_ess), (b, b_ess) = share_below(ours, points), share_below(theirs, points)
        z = (a - b) / np.sqrt(p * (1 - p) * (1 / a_ess + 1 / b_ess))
        found |= {(name, p): z[k] for k, name in enumerate(others)}
    return found


def disagreements(one, other):
    return {key: z for key, z in z_scores(one, other).items() if not abs(z) < LARGEST_Z}


def both_fits(name, each=None):
    """By NUTS, and by the default sampler, with `each` draws in both chains if that is given."""
    formula, table, options = MODELS[name]
    return [
        ba.anova(formula, table, sampler=sampler, draws=each or draws, chains=2, seed=1, **options)
        for sampler, draws in [("nuts", 1500), ("collapsed", 6000)]
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", ba.AnovaWarning)
    print("| Model | Comparisons | Largest z | Where | NUTS's divergences |\n|---|--:|--:|---|--:|")
    agreed = True
    each = next((int(word) // 2 for word in sys.argv[1:] if word.isdigit()), None)
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or MODELS:
        nuts, default = both_fits(name, each)
        scores = z_scores(nuts, default)
        sizes = np.abs(list(scores.values()))
        quantity, p = list(scores)[sizes.argmax()]
        agreed &= sizes.max() < LARGEST_Z
        found = f"{sizes.max():.1f} | `{quantity}` at {p} | {nuts.posterior.divergences}"
        print(f"| {name} | {len(scores)} | {found} |", flush=True)
    sys.exit(0 if agreed else 1)
