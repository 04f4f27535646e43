"""Covariance terms, and the options that say more about single rows."""

import numpy as np

from tests.audit.generator.study import Batch, codes, needs, place


def _independent(study):
    needs(study.traits["layout"] != "field")


def _over_visits(term, by_gap, growth=0.0, keeps_intercepts=False, **parameters):
    """`by_gap` gives the correlation at each gap in time, and the SD grows by `growth` a visit."""

    def add(study):
        needs(study.traits["layout"] == "visits" and study.family.name == "gaussian")
        visit = place(study.table, "b")
        needs(visit.max() >= 2)
        study.table["day"] = 30.0 * visit + study.rng.uniform(0, 25, len(visit))
        if not keeps_intercepts:
            study.batches, study.others = [], []

        def correlations(table):
            time = table["day"].to_numpy() / 30 if "day" in term else place(table, "b")
            gaps, unit = np.abs(time[:, None] - time), codes(table, "id")
            return np.where(gaps == 0, 1, by_gap(gaps)) * (unit[:, None] == unit)

        study.correlations, study.residual_parameters = correlations, parameters
        study.noise = lambda table: 1 + growth * place(table, "b")
        if growth:
            study.sigmas = {f"Residual[b{k:02}]": 1 + growth * k for k in np.unique(visit)}
        study.others.append(term)
        study.leave_out("Classical")

    return add


def _in_a_field(has_nugget):
    def add(study):
        needs(study.traits["layout"] == "field")

        def correlations(table):
            places = table[["row", "column"]].to_numpy(float)
            return np.exp(-np.linalg.norm(places[:, None] - places, axis=2) / 2)

        study.correlations, study.residual_parameters = correlations, {"range": 2}
        study.others += ["sp_exp(row, column)", *["(1 | .row)"] * has_nugget]
        study.batches += [Batch(".row", ("row", "column"))] * has_nugget
        study.leave_out("Classical")

    return add


def _close_times(study):
    """The rows are independent, and one is recorded a second after another."""
    _over_visits("sp_exp(day | id)", np.zeros_like)(study)
    study.table.loc[1, "day"] = study.table.loc[0, "day"] + 1 / 86_400


def _six_steady_patients(study):
    needs(study.traits["layout"] == "visits" and not study.factors)
    needs(study.table["b"].nunique() == 4)
    study.table = study.table[codes(study.table, "id") < 6].copy()
    _over_visits("ar1h(b | id)", lambda gaps: 0.95**gaps, 0.25)(study)
    study.fixed, study.factors = ["b"], {"b": 4}


def _no_sphericity(study):
    """The first visit is erratic, which the classical analysis must allow for unasked."""
    needs(study.traits["layout"] == "visits" and study.factors.get("b", 0) > 2)
    study.noise = lambda table: np.where(place(table, "b") == 0, 4, 1)
    study.analyses = ("Classical",)


def _decaying(gaps):
    return 0.6**gaps


COVARIANCES = {
    "independent": (1, _independent),
    "us": (1.5, _over_visits("us(b | id)", lambda gaps: 0.25 + 0.75 * 0.6**gaps, 0.25)),
    "cs": (1, _over_visits("cs(b | id)", lambda gaps: 0.5, correlation=0.5)),
    "csh": (1, _over_visits("csh(b | id)", lambda gaps: 0.6, 0.25, correlation=0.6)),
    "ar1": (1.5, _over_visits("ar1(b | id)", _decaying, correlation=0.6)),
    "ar1 beside intercepts": (
        1.5,
        _over_visits("ar1(b | id)", _decaying, keeps_intercepts=True, correlation=0.6),
    ),
    "ar1h": (1.5, _over_visits("ar1h(b | id)", _decaying, 0.25, correlation=0.6)),
    "sp_exp": (3, _over_visits("sp_exp(day | id)", _decaying, range=-30 / np.log(0.6))),
    "field": (2, _in_a_field(has_nugget=False)),
    "field with a nugget": (1, _in_a_field(has_nugget=True)),
    "close times": (0, _close_times),
    "ar1h on six steady patients": (0, _six_steady_patients),
    "no sphericity": (0, _no_sphericity),
}


def _weights(study):
    needs(study.family.name in ("gaussian", "student_t", "gamma", "beta"))
    study.table["w"] = study.rng.choice([0.5, 1, 2, 6], len(study.table))
    noise, study.options["weights"] = study.noise, "w"
    study.noise = lambda table: noise(table) / np.sqrt(table["w"].to_numpy())


def _sigma_by(study):
    needs(study.family.link is None and study.factors.get("a", 9) <= 4 and not study.sigmas)
    needs(study.table["a"].value_counts().min() >= 4)
    sds = np.append(3.0, np.ones(study.factors["a"] - 1))
    study.noise = lambda table: sds[place(table, "a")]
    study.sigmas = {f"Residual[a{k:02}]": sd for k, sd in enumerate(sds)}
    study.options["sigma_by"] = "a"
    study.leave_out("Classical")


def _exposure(study):
    needs(study.family.link == "log")
    study.table["hours"] = np.exp(study.rng.uniform(-1, 1, len(study.table)))
    study.offset = lambda table: np.log(table["hours"].to_numpy())
    study.others.append("offset(log(hours))")


def _extra_zeros(terms, chance):
    def add(study):
        needs(study.family.name in ("poisson", "negative_binomial") and len(study.table) >= 40)
        needs(terms == "1" or study.factors.get(terms, 9) <= 3)
        study.options["zero_inflation"], study.extra_zeros = terms, chance

    return add


def _random_by_option(study):
    needs(study.others == ["(1 | block)"])
    study.others, study.options["random"] = ["block"], ["block"]


OPTIONS = {
    "none": (5, lambda study: None),
    "weights": (1, _weights),
    "sigma_by": (1.5, _sigma_by),
    "offset": (2, _exposure),
    "extra zeros": (6, _extra_zeros("1", lambda table: 0.3)),
    "extra zeros by treatment": (
        9,
        _extra_zeros("a", lambda table: np.where(place(table, "a") == 0, 0.15, 0.5)),
    ),
    "random=": (1, _random_by_option),
}
