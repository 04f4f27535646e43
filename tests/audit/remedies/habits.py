"""What else a user's call may have, which a remedy must carry along."""

import re

import numpy as np
import pandas as pd

import bayesanova as ba
from tests.audit.generator.study import place

_AWKWARD = {
    "y": "yield (t/ha)",
    "a": "the diet",
    "b": "visit-no",
    "x": "2nd weight",
    "w": "n+1",
    "block": 'block "B"',
    "id": "é~id",
    "g": "g*h",
    "pen": "pen #",
    "hours": "log",
}
_COLUMN = re.compile(rf"(?<![\w.])({'|'.join(_AWKWARD)})\b(?!\()")


def _awkward_names(call, study):
    def in_formula(text):
        return _COLUMN.sub(lambda found: f"`{_AWKWARD[found[0]]}`", text)

    def renamed(option, value):
        if option == "priors":
            return {_COLUMN.sub(lambda found: _AWKWARD[found[0]], k): v for k, v in value.items()}
        if option == "random":
            return [_AWKWARD.get(name, name) for name in value]
        is_column = option in ("weights", "sigma_by")
        return (
            in_formula(value)
            if option == "zero_inflation"
            else _AWKWARD[value]
            if is_column
            else value
        )

    return call._replace(
        formula=in_formula(call.formula),
        data=call.data.rename(columns=_AWKWARD),
        options={option: renamed(option, value) for option, value in call.options.items()},
    )


def _numbered_levels(call, study):
    """Left of a bar, or in a model of the zeros, numbers would be a slope."""
    slopes = [*re.findall(r"(?<!\w)\((\w+) \|", call.formula), call.options.get("zero_inflation")]
    names = [n for n in ("a", "b", "block", "id", "g") if n in call.data and n not in slopes]
    names = [
        name for name in names if call.data[name].astype(str).str.fullmatch(rf"{name}\d+").all()
    ]
    return call._replace(data=call.data.assign(**{name: place(call.data, name) for name in names}))


def _shorthand(call, study):
    formula = call.formula.replace("a + b + a:b", "a * b").replace("a + I(x) + a:I(x)", "a * I(x)")
    formula = formula.replace("(1 | block) + (1 | a:block)", "Error(block / a)")
    return call._replace(formula=formula.replace("(1 | farm) + (1 | pen)", "(1 | farm / pen)"))


def _frequencies(call, study):
    used = [name for name in call.data if name != "rep" or "rep" in call.formula]
    counted = call.data.groupby(used, sort=False, dropna=False).size().rename("count").reset_index()
    return call._replace(data=counted).given(frequencies="count")


def _code_for_missing(call, study):
    """A remedy that forgot `missing=` would take -99 for a reading."""
    data = pd.concat([call.data, call.data[:1].assign(y=-99)], ignore_index=True)
    return call._replace(data=data).given(missing=["-99", *call.options.get("missing", [])])


def _arguments_of_the_analysis(call, study):
    if call.analysis == "classical_anova":
        return call.given(**{"ss_type": 3, "repeated": []} | call.options)
    if call.analysis == "mixed_model":
        own = {"df": "satterthwaite"} if study.family.name == "gaussian" else {}
        return call.given(method="ml", **own)
    rows = [batch.row for batch in study.batches if f"(1 | {batch.row})" in call.formula]
    scale = float(f"{np.ptp(call.data['y']) if study.family.is_linear else 3:.2g}")
    priors = {"priors": {rows[0]: ba.HalfCauchy(scale)}} if rows else {}
    return call.given(**priors | call.options)


# Each has its chance. They are applied in this order.
HABITS = {
    _frequencies: 0.15,
    _numbered_levels: 0.3,
    _arguments_of_the_analysis: 0.35,
    _code_for_missing: 0.15,
    _shorthand: 0.5,
    _awkward_names: 0.35,
}


def with_habits(call, study, rng):
    for habit, chance in HABITS.items():
        call = habit(call, study) if rng.random() < chance else call
    return call
