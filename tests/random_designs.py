"""Seeded small designs, as untidy as people's own: nested, with holes, tiny, and full of ties."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

_OTHER_FAMILIES = ("student_t", "gamma", "binomial", "poisson", "negative_binomial")
_MOST_ROWS = 150


@dataclass(frozen=True)
class Case:
    """`terms` are the summands of the formula, and `factors` the columns of labels."""

    data: pd.DataFrame
    response: str
    terms: tuple[str, ...]
    factors: tuple[str, ...]
    options: dict

    @property
    def formula(self):
        return f"{self.response} ~ {' + '.join(self.terms)}"


def random_case(seed, gaussian=False):
    rng = np.random.default_rng(seed)
    data = _factors(rng)
    factors = tuple(data.columns)
    terms = _factor_terms(rng, factors)
    if rng.random() < 0.3:
        terms += _covariate_terms(rng, data, factors)
    options = {}
    if rng.random() < 0.15:
        options["random"] = [name for name in _used(factors, terms) if rng.random() < 0.3]
    family = "gaussian" if gaussian or rng.random() < 0.75 else str(rng.choice(_OTHER_FAMILIES))
    response = _response(rng, data, factors, family)
    if family != "gaussian":
        options["family"] = family
    if family in ("gaussian", "student_t", "gamma") and rng.random() < 0.15:
        data["w"] = rng.choice([0.5, 1.0, 2.0, 10.0], len(data))
        options["weights"] = "w"
    if not gaussian and family in ("gaussian", "student_t") and rng.random() < 0.06:
        options["sigma_by"] = factors[0]
    return Case(data, response, tuple(terms), factors, options)


def _factors(rng):
    """One to five factors, some nested with labels of their own, less some cells and rows."""
    names = "abcde"[: rng.integers(1, 6)]
    sizes = rng.integers(2, [0, 9, 6, 5, 4, 4][len(names)], len(names))
    if rng.random() < 0.05:
        sizes[rng.integers(len(names))] = 1
    cells = pd.DataFrame(itertools.product(*map(range, sizes)), columns=list(names))
    for k, name in enumerate(names):
        cells[name] = name + cells[name].astype(str)
        if k and rng.random() < 0.2:
            cells[name] = cells[names[rng.integers(k)]] + cells[name]
    if rng.random() < 0.35:
        cells = cells.sample(frac=rng.uniform(0.55, 0.95), random_state=rng)
    data = cells.loc[cells.index.repeat(rng.integers(1, 5 if len(cells) < 40 else 3))]
    rows = len(data)
    if (chance := rng.random()) < 0.4:
        rows = rng.integers(2, 12) if chance < 0.1 else round(rows * rng.uniform(0.6, 0.98))
    rows = min(max(2, rows), len(data), _MOST_ROWS)
    return data.sample(rows, random_state=rng).reset_index(drop=True)


def _factor_terms(rng, factors):
    names = [str(name) for name in rng.permutation(factors)]
    grouping = [names.pop() for _ in range(rng.integers(min(len(names), 2) + 1))]
    terms = []
    if names:
        operator = str(rng.choice([" + ", " * ", " / ", ":", "^"], p=[0.3, 0.35, 0.15, 0.05, 0.15]))
        if operator == "^":
            terms.append(f"({' + '.join(names)})^2" if len(names) > 1 else names[0])
        else:
            terms += names if operator == " + " else [operator.join(names)]
    for name in grouping:
        other = str(rng.choice(factors))
        forms = [f"(1 | {name})", f"(1 | {name}/{other})", f"(1 | {name}:{other})"]
        terms.append(forms[0 if other == name else rng.choice(3, p=[0.55, 0.3, 0.15])])
    return terms


def _covariate_terms(rng, data, factors):
    group = str(rng.choice(factors))
    codes = pd.factorize(data[group], sort=True)[0]
    data["x"] = [
        rng.normal(size=len(data)),
        rng.normal(size=codes.max() + 1)[codes],
        rng.integers(0, 4, len(data)) * 1.0,
        rng.integers(1990, 2020, len(data)) * 1.0,
    ][rng.choice(4, p=[0.45, 0.2, 0.2, 0.15])]
    extras = [
        "",
        "I(x^2)",
        f"{group}:I(x)",
        f"(x | {group})",
        f"(x || {group})",
        f"(0 + x | {group})",
    ]
    return list(filter(None, ["I(x)", str(rng.choice(extras))]))


def _response(rng, data, factors, family):
    """Adds the response's columns to the data, and returns the left of the formula."""
    rows = len(data)
    eta = np.zeros(rows)
    for name in factors:
        codes = pd.factorize(data[name], sort=True)[0]
        eta += rng.choice([0.0, 0.3, 1.0]) * rng.normal(size=codes.max() + 1)[codes]
    if family == "binomial":
        trials = rng.choice([1, 5, 40])
        data["y"] = rng.binomial(trials, 1 / (1 + np.exp(-eta)))
        data["failures"] = trials - data["y"]
        return "y" if trials == 1 else "cbind(y, failures)"
    if family in ("poisson", "negative_binomial"):
        spread = rng.gamma(3, 1 / 3, rows) if family == "negative_binomial" else 1.0
        data["y"] = rng.poisson(rng.choice([0.3, 3, 100]) * spread * np.exp(eta))
    elif family == "gamma":
        data["y"] = rng.gamma(4, np.exp(eta) / 4)
    else:
        y = rng.choice([1, 1, 1, 30]) * eta + rng.normal(size=rows)
        data["y"] = np.rint(y / rng.choice([1, 3])) if rng.random() < 0.3 else y
    return "y"


def _used(factors, terms):
    return [name for name in factors if name in "".join(terms)]
