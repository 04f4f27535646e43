"""Slips in a layout, a table or a call, and data too thin for their model.

They are like the `FLAWS`, but bring a note on the design or the fit, or an error.
"""

import numpy as np
import pandas as pd

import bayesanova as ba
from tests.audit.generator.study import codes, place
from tests.audit.remedies.flaws import flaw

_BAYESIAN, _LIKELIHOOD, _CLASSICAL = ("Bayesian",), ("Likelihood",), ("Classical",)


def _slip(recorded=None, analyses=None, fixed=None, others=None, **options):
    """Each argument that is given replaces or adds to what the user has."""

    def add(study):
        study.recorded = recorded or study.recorded
        study.analyses = analyses or study.analyses
        study.others = study.others if others is None else others
        if fixed is not None:
            study.fixed, study.others = [], [*fixed, *study.others]
        study.options |= options

    return add


def _with_control(data):
    """The first level of `a` has only the first of `b`."""
    return data[(place(data, "a") > 0) | (place(data, "b") == 0)]


def _numbered_afresh(data):
    block = codes(data, "block") - pd.Series(codes(data, "block"), data.index).groupby(
        data["rep"]
    ).transform("min")
    return data.assign(block=block.map("block{}".format))


def _one_mislabelled(data):
    return data.assign(a=data["a"].mask(data.index == data.index[0], data["a"].iloc[-1]))


def _not_available(data):
    return data.assign(a=data["a"].mask(data.index.isin(data.index[::9]), "n/a"))


def _far_intercept(study):
    far = float(f"{study.level + 1e3 * study.unit:.6g}")
    study.options["priors"] = {"Intercept": ba.Normal(far, study.unit)}
    study.analyses = _BAYESIAN


def _no_events(data):
    return data.assign(y=data["y"].mask(place(data, "a") == 0, 0))


def _all_or_nothing(data):
    return data.assign(y=codes(data, "id") % 2)


def _flat_level(data):
    return data.assign(y=data["y"].mask(place(data, "a") == 0, data["y"].iloc[0]))


def _random_walk(data):
    """One long series, which never comes back to its start."""
    steps = (data["y"] - data["y"].mean()) / data["y"].std()
    return data.assign(y=(steps + 1).cumsum(), day=np.arange(len(data)))


def _steady_level(data):
    """One level repeats its block's mean but for a trace of noise."""
    means = data["y"].groupby(data["block"]).transform("mean")
    return data.assign(y=data["y"].mask(place(data, "a") == 0, means + 1e-3 * (data["y"] - means)))


def _two_levels(data):
    return data[place(data, "block") < 2]


def _blank_control(data):
    return data.assign(b=data["b"].mask(place(data, "a") == 0))


def _named_visits(data):
    """Their names do not sort in the order of time."""
    names = np.array(["start", "early", "middle", "late", "end"])
    return data.assign(b=names[place(data, "b")], visit=place(data, "b"))


def _saturated(data):
    """Four rows, for an intercept, two effects and a slope."""
    cells = data[(place(data, "a") < 2) & (place(data, "b") < 2)].drop_duplicates(["a", "b"])
    return cells.assign(x=[0.1, 0.7, 0.4, 2.3])


def _chained(data):
    """Each row links a level of `u` to one of `v`, so that their effects can fit every row."""
    row = np.arange(len(data))
    u, v = row // 2, (row + 1) // 2
    return data.assign(u=u, v=v, y=np.sin(u * u) + np.cos(v * v))


def _all_interaction(data):
    """What is left within the cells is large, and subjects and items differ by next to nothing."""
    y = data["y"]
    for names in (["a", "subject"], ["item"]):
        y = y - 0.9 * (y - y.mean()).groupby([data[name] for name in names]).transform("mean")
    return data.assign(y=y)


def _far_apart(data):
    return data.assign(y=data["y"] + 1.5e6 * data["y"].std() * np.sin(codes(data, "block") ** 2))


_PLAIN = {"family": "gaussian", "covariance": "independent", "option": "none"}
_BALANCED = {**_PLAIN, "allocation": "balanced"}
_ONE = {**_BALANCED, "fixed": "one factor"}
_VISITS = {"layout": "visits", "fixed": "interaction", "option": "none", "allocation": "balanced"}
_DECAYING = {"family": "gaussian", "covariance": "ar1", **_VISITS}
_SLOPES = {**_PLAIN, "layout": "correlated slopes", "fixed": "covariate"}
_TWO = {**_BALANCED, "layout": "blocks", "fixed": "interaction"}
_CROSSED = ["(1 | subject)", "(1 | item)", "(1 | a:subject)"]

SLIPS = {
    "a factorial with a control": flaw(_slip(_with_control), **_TWO),
    "blocks numbered afresh": flaw(
        _slip(_numbered_afresh, others=["(1 | rep)", "(1 | block)"]),
        **_BALANCED,
        layout="incomplete blocks",
    ),
    "a missing margin": flaw(
        _slip(fixed=["a", "b"], others=["(1 | a:block)", "(1 | b:block)"]), **_TWO
    ),
    "pens as a bare term": flaw(_slip(others=["pen"]), **_ONE, layout="pens"),
    "a mislabelled row": flaw(_slip(_one_mislabelled, others=["pen"]), **_ONE, layout="pens"),
    "'n/a' as a label": flaw(_slip(_not_available), **_ONE, layout="blocks"),
    "independent slopes on years": flaw(
        _slip(others=["(I(x) || g)"]), **_SLOPES, units="calendar years"
    ),
    "correlations in the classical table": flaw(
        _slip(analyses=_CLASSICAL), **_PLAIN, layout="factor slopes"
    ),
    "slopes in the classical table": flaw(
        _slip(analyses=_CLASSICAL), **_SLOPES, allocation="rows lost"
    ),
    "slopes that hardly vary": flaw(_slip(analyses=_LIKELIHOOD), **_SLOPES, spread="none"),
    "blocks that do not vary": flaw(_slip(), **_ONE, layout="blocks", spread="none"),
    "two blocks": flaw(_slip(_two_levels, _LIKELIHOOD + _CLASSICAL), **_TWO),
    "a quasi-F of noise": flaw(
        _slip(analyses=_CLASSICAL, others=_CROSSED),
        **_ONE,
        layout="subjects by items",
        spread="none",
        size="tiny",
    ),
    "Type III at year zero": flaw(
        _slip(analyses=_CLASSICAL, ss_type=3),
        **_PLAIN,
        fixed="separate slopes",
        units="calendar years",
    ),
    "Type III with an empty cell": flaw(
        _slip(analyses=_CLASSICAL, ss_type=3),
        **_PLAIN,
        fixed="interaction",
        allocation="empty cell",
    ),
    "a prior in other units": flaw(_far_intercept, **_ONE),
    "a level with no events": flaw(
        _slip(_no_events, _LIKELIHOOD), family="poisson", fixed="one factor", option="none"
    ),
    "patients who never change": flaw(
        _slip(_all_or_nothing, _LIKELIHOOD), family="0/1", size="tiny", **_VISITS
    ),
    "a random walk": flaw(
        _slip(_random_walk, _LIKELIHOOD, [], ["sp_exp(day)"]), **_ONE, layout="blocks"
    ),
    "a level with no noise": flaw(
        _slip(_steady_level, _LIKELIHOOD, sigma_by="a"), **_ONE, layout="blocks"
    ),
    "a level with no spread": flaw(
        _slip(_flat_level, _BAYESIAN + _LIKELIHOOD, sigma_by="a"), **_ONE, layout="blocks"
    ),
    "a covariance term in the classical table": flaw(_slip(analyses=_CLASSICAL), **_DECAYING),
    "a covariance term for counts": flaw(
        _slip(others=["ar1(b | id)"]), family="poisson", **_VISITS
    ),
    "steps of uneven days": flaw(_slip(others=["ar1(day | id)"]), **_DECAYING),
    "two models of the spread": flaw(_slip(others=["us(b | id)"], sigma_by="a"), **_DECAYING),
    "extra zeros with no zeros": flaw(
        _slip(lambda data: data.assign(y=data["y"] + 1)), option="extra zeros"
    ),
    "weights on counts": flaw(
        _slip(lambda data: data.assign(n=np.arange(len(data)) % 2 + 1), weights="n"),
        family="poisson",
        option="none",
    ),
    "a control's blank cells": flaw(
        _slip(_blank_control), **_BALANCED, layout="blocks", fixed="three factors"
    ),
    "visits named in words": flaw(_slip(_named_visits), **_DECAYING),
    "a visit missed": flaw(
        _slip(lambda data: data[1:], _CLASSICAL), **_BALANCED, layout="visits", fixed="two factors"
    ),
    "as many terms as rows": flaw(_slip(_saturated, _BAYESIAN, ["a", "b", "I(x)"], []), **_TWO),
    "batches that fit every row": flaw(
        _slip(_chained, _LIKELIHOOD, [], ["(1 | u)", "(1 | v)"]), **_ONE, layout="blocks"
    ),
    "a slope that is the same within each unit": flaw(
        _slip(
            lambda data: data.assign(x=place(data, "a") % 2 + 1),
            _LIKELIHOOD,
            ["a"],
            ["(I(x) | pen)"],
        ),
        **_ONE,
        layout="pens",
    ),
    "an error term below zero": flaw(
        _slip(_all_interaction, _CLASSICAL, others=_CROSSED),
        **_ONE,
        layout="subjects by items",
        spread="none",
    ),
    "blocks a million SDs apart": flaw(
        _slip(_far_apart, _LIKELIHOOD), **_PLAIN, allocation="rows lost", layout="blocks"
    ),
    "Student's t by likelihood": flaw(_slip(analyses=_LIKELIHOOD), family="student t"),
}
