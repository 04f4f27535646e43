"""Other ways to write one study down. Each takes a case and a generator, and gives a new case."""

import re
from dataclasses import replace

import numpy as np

from tests.audit.generator import needs

# Words that a program might be tempted to read something into.
_COLUMNS = {"a": "subject", "b": "block", "c": "time", "x": "id", "y": "count", "w": "n"}
_COLUMNS |= {"block": "treatment", "id": "dose", "g": "arm", "pen": "week", "farm": "visit"}
_COLUMNS |= {"subject": "variety", "item": "day", "part": "operator", "operator": "part"}
_COLUMNS |= {"day": "plot", "row": "north", "column": "east", "hours": "weight"}
_LABELS = ("placebo", "Baseline", "control", "untreated", "Zink", "mean", "Δ", "water", "T2", "T10")


def translated(text, names):
    """Text, or a list or dict of it, with each word that has a new name replaced."""
    if isinstance(text, str):
        return re.sub(r"(?<![.\w])\w+", lambda word: names.get(word[0], word[0]), text)
    if isinstance(text, dict):
        return {translated(k, names): translated(value, names) for k, value in text.items()}
    return [translated(each, names) for each in text] if isinstance(text, list) else text


def row_order(case, rng):
    return replace(case, data=case.data.sample(frac=1, random_state=rng))


def term_order(case, rng):
    def swapped(term):
        return re.sub(r"(\w+):(I\(x\)|\w+)", r"\2:\1", term)

    return replace(case, terms=[swapped(term) for term in case.terms[::-1]])


def labels(case, rng):
    """They sort in a new order. Visits that are a series run backwards, which is the same model."""
    names = {}
    for column in case.data.select_dtypes(exclude="number"):
        old = sorted(set(case.data[column]))
        places = rng.permutation(len(old))
        if column == "b" and "ar1" in case.formula:
            places = np.arange(len(old))[::-1]
        new = [_LABELS[k] if column == "a" else f"{column}_{k + 1}" for k in places]
        names |= zip(old, new, strict=True)
    columns = {c: case.data[c].map(names) for c in case.data.select_dtypes(exclude="number")}
    return replace(case, data=case.data.assign(**columns), names=case.names | names)


def response_units(case, rng):
    family, y = case.study.family, case.data["y"]
    multiple = 10 ** rng.uniform(-6, 6)
    if family.is_linear:
        shift = multiple * (y.std() * rng.choice([0, 1e5]) - y.mean() * rng.choice([0, 1]))
        link = mean = multiple, shift
    else:
        needs(family.name in ("gaussian", "gamma"))
        link, mean = (1.0, np.log(multiple)), (multiple, 0.0)
    return _with_response(case, mean[0] * y + mean[1], link, mean)


def response_direction(case, rng):
    """Losses for gains, failures for successes, or a rating scale that runs the other way."""
    family = case.study.family
    needs(family.is_linear or family.link == "logit")
    # The intervals of ratings depend a little on the cut nearest the median, of which two may tie.
    gaps = abs(case.data["y"].value_counts().sort_index().cumsum()[:-1] - len(case.data) / 2)
    needs(family.name != "ordinal" or (gaps == gaps.min()).sum() == 1)
    top = {"ordinal": 6, "binomial": 1, "beta": 1}.get(family.name, 0)
    trials = 15 if "cbind" in case.response else 1
    return _with_response(case, top * trials - case.data["y"], (-1.0, 0.0), (-1.0, top))


def _with_response(case, y, link, mean):
    def after(first, then):
        return then[0] * first[0], then[0] * first[1] + then[1]

    link, mean = after(case.link, link), after(case.mean, mean)
    return replace(case, data=case.data.assign(y=y), link=link, mean=mean)


def covariate_units(case, rng):
    needs(case.study.has_covariate)
    multiple = rng.choice([-1, 1]) * 10 ** rng.uniform(-5, 5)
    return replace(case, data=case.data.assign(x=case.data["x"] * multiple), x=(multiple, 0.0))


def covariate_origin(case, rng):
    # Independent slopes are independent at zero, so for them another origin is another model.
    needs(case.study.has_covariate and "||" not in case.formula)
    x = case.data["x"]
    shift = x.std() * rng.choice([3, 600]) - x.mean()
    return replace(case, data=case.data.assign(x=x + shift), x=(case.x[0], shift))


def units_of_weights(case, rng):
    needs("weights" in case.options)
    multiple = 10 ** (rng.choice([-1, 1]) * rng.uniform(1, 4))
    return replace(case, data=case.data.assign(w=case.data["w"] * multiple), weight=multiple)


def units_of_time_and_place(case, rng):
    needs("sp_exp" in case.formula)
    columns = case.data.columns.intersection(["day", "row", "column"])
    return replace(case, data=case.data.assign(**{c: 5e4 - 24 * case.data[c] for c in columns}))


def frequencies(case, rng):
    columns = [c for c in case.data if re.search(rf"\b{c}\b", f"{case.formula} {case.options}")]
    counts = case.data.assign(copies=1).groupby(columns)["copies"].transform("sum")
    needs(counts.max() > 1)
    data = case.data.assign(copies=counts).drop_duplicates(columns)
    return replace(case, data=data, options=case.options | {"frequencies": "copies"})


def column_names(case, rng):
    return replace(
        case,
        data=case.data.rename(columns=_COLUMNS),
        response=translated(case.response, _COLUMNS),
        terms=translated(case.terms, _COLUMNS),
        options={name: translated(value, _COLUMNS) for name, value in case.options.items()},
        names=case.names | _COLUMNS,
    )


# In the order in which they are made, each with the share of studies that get it. A new origin
# moves the intercept and the CV, so some studies must keep theirs.
CHANGES = {
    row_order: 0.8,
    labels: 0.8,
    response_units: 0.6,
    response_direction: 0.4,
    covariate_units: 0.6,
    covariate_origin: 0.6,
    units_of_weights: 0.7,
    units_of_time_and_place: 0.7,
    frequencies: 0.8,
    term_order: 0.8,
    column_names: 0.8,
}
