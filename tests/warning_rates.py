"""How often each fit's warnings fire: `python -m tests.warning_rates [REPLICATES]`."""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import bayesanova as ba
from bayesanova.api.preparation import prepare, response_notes
from bayesanova.model.model import Model


def crossed(**levels):
    labels = [[f"{name}{k}" for k in range(count)] for name, count in levels.items()]
    return pd.MultiIndex.from_product(labels, names=list(levels)).to_frame(index=False)


def effects(rng, data, *columns):
    codes = data.groupby(list(columns)).ngroup().to_numpy()
    return rng.normal(size=codes.max() + 1)[codes]


def response(rng, eta, family):
    if family == "binomial":
        return (rng.logistic(size=len(eta)) < eta) * 1
    return rng.poisson(np.exp(1 + eta)) if family == "poisson" else rng.normal(eta)


ITEMS = crossed(s=20, a=2, item=20)
PLOTS = crossed(s=12, a=2, plot=3, r=4).eval("plot = s + a + plot", engine="python")
YEARS = crossed(s=15, r=10).assign(x=np.tile(2000.5 + np.arange(10), 15))
# Each has its layout, formula, family, and the SD of the subjects' own effects of `a` or slopes.
DESIGNS = {
    "items": (ITEMS, "a + (1|s) + (1|item)", "gaussian", 0.4),
    "binary": (ITEMS, "a + (1|s) + (1|item)", "binomial", 1.1),
    "unreplicated": (crossed(s=20, a=2, b=4), "a * b + (1|s)", "gaussian", 1.3),
    "counts": (
        crossed(s=12, a=3, r=6).sample(frac=0.8, random_state=0),
        "a + (1|s)",
        "poisson",
        0.6,
    ),
    "plots": (PLOTS.sample(frac=0.8, random_state=0), "a + (1|s) + (1|plot)", "gaussian", 1.2),
    "slopes": (YEARS, "I(x) + (1|s)", "gaussian", 0.25),
}


def simulated(name, rng, is_missing):
    data, _, family, sd = DESIGNS[name]
    if "x" in data:
        own, common = effects(rng, data, "s") * (data.x - 2005), 0.2 * (data.x - 2005)
    else:
        own, common = effects(rng, data, "s", "a"), 0.8 * (data.a == "a0")
    eta = sum(0.5 * effects(rng, data, unit) for unit in ("s", "item", "plot") if unit in data)
    return data.assign(y=response(rng, eta + (sd * own if is_missing else common), family))


def dispersed(family, rng, is_over):
    """Two groups of ten, with no difference between them."""
    data = crossed(a=2, r=10)
    noise = rng.normal(0, 0.7 * is_over, len(data))
    if family == "poisson":
        return data.assign(y=rng.poisson(10 * np.exp(noise)))
    return data.assign(y=rng.binomial(30, 1 / (1 + np.exp(noise))))


# Each has its layout, formula, and the rows that are noisy.
SPREADS = {
    "small group": (crossed(a=3, r=24).query("a != 'a0' or r < 'r14'"), "a", "a == 'a0'"),
    "equal groups": (crossed(a=3, r=10), "a", "a == 'a0'"),
    "small cell": (
        crossed(a=2, b=2, r=24).query("a != 'a0' or b != 'b0' or r < 'r14'"),
        "a * b",
        "a == 'a0' and b == 'b0'",
    ),
    "blocks": (crossed(s=6, a=3, r=4).query("a != 'a0' or r == 'r0'"), "a + (1|s)", "a == 'a0'"),
    "complete blocks": (crossed(s=6, a=5), "a + (1|s)", "a == 'a0'"),
}


def spread(name, rng, is_unequal):
    """No effects but the blocks'. Errors with one SD have the tails of t on 5 df."""
    data, _, noisy = SPREADS[name]
    blocks = effects(rng, data, "s") if "s" in data else 0
    errors = rng.normal(0, 1 + 2 * data.eval(noisy)) if is_unequal else rng.standard_t(5, len(data))
    return data.assign(y=blocks + errors)


def rates(formula, family, make, count):
    """The shares warned with the fault, significant yet unwarned with it, and warned without it."""
    rng = np.random.default_rng(0)

    def is_warned(data):
        notes = response_notes(Model(prepare(formula, data, family=family)), "mixed_model")
        return any(note.serious for note in notes)

    unwarned = [data for data in (make(rng, True) for _ in range(count)) if not is_warned(data)]
    p = [ba.mixed_model(formula, data, family=family).tests()["p"].iloc[0] for data in unwarned]
    alarms = sum(is_warned(make(rng, False)) for _ in range(count))
    shares = np.array([count - len(unwarned), np.less(p, 0.05).sum(), alarms]) / count
    return " | ".join([f"`{formula}`", family, *(f"{share:.0%}" for share in shares)])


def main(count=400):
    warnings.simplefilter("ignore", ba.AnovaWarning)
    for name, (_, right, family, _) in DESIGNS.items():
        make = partial(simulated, name)
        print(name, "|", rates(f"y ~ {right}", family, make, count), flush=True)
    for name, (_, right, _) in SPREADS.items():
        make = partial(spread, name)
        print(name, "|", rates(f"y ~ {right}", "gaussian", make, count), flush=True)
    for family, left in (("poisson", "y"), ("binomial", "cbind(y, 30 - y)")):
        make = partial(dispersed, family)
        print("dispersion |", rates(f"{left} ~ a", family, make, count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
