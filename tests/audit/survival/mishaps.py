"""What goes wrong with people's own data and formulas, as changes to a generated study."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tests.audit.generator import study
from tests.audit.generator.study import Unsuited, codes, needs, stream

_COUNTS = ("poisson", "negative_binomial")
# How many mishaps are tried on a study. About half of them suit it.
TRIED = (0, 2, 4, 6)


@dataclass
class Case:
    """A study as a user brings it. `factors` are its columns of labels, used or not.

    `analyses` are those that have a meaning for it.
    """

    name: object
    rng: np.random.Generator
    data: pd.DataFrame
    response: str
    terms: list
    options: dict
    factors: list
    analyses: tuple
    mishaps: list = field(default_factory=list)

    def __str__(self):
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        mishaps = "".join(f", {name}" for name in self.mishaps)
        return f"{self.name}: {self.formula}{options}; {len(self.data)} rows{mishaps}"

    @property
    def right_side(self):
        return f"~ {' + '.join(self.terms) or '1'}"

    @property
    def formula(self):
        return f"{self.response} {self.right_side}"

    @property
    def family(self):
        return self.options.get("family", "gaussian")

    @property
    def used(self):
        return [name for name in self.factors if name in re.findall(r"\w+", self.right_side)]

    @property
    def groups(self):
        """The factors that have plain random intercepts."""
        return [name for name in self.factors if f"(1 | {name})" in self.terms]

    @property
    def is_complete(self):
        """Which rows have every value, and some weight."""
        has_weight = (self.data.filter(["w", "copies"]) != 0).all(axis=1)
        return (self.data.notna().all(axis=1) & has_weight).to_numpy()

    @property
    def is_constant(self):
        return self.data["y"][self.is_complete].nunique() < 2

    def pick(self, choices):
        needs(len(choices))
        return choices[self.rng.integers(len(choices))]

    def chosen_rows(self, chance):
        return self.rng.random(len(self.data)) < chance

    def one_level(self):
        """The rows of some level of some factor."""
        level = codes(self.data, self.pick(self.used))
        return level == self.pick(level)


def case(name, mishaps=None, **traits):
    """The generated study of that name, after the mishaps listed, or a random number of them."""
    made = study(name, **traits)
    data = made.simulate().data.reset_index(drop=True)
    factors = list(data.select_dtypes(exclude="number"))
    terms, rng = [*made.fixed, *made.others], stream(name, "mishaps")
    brought = Case(name, rng, data, made.response, terms, {**made.options}, factors, made.analyses)
    if mishaps is None:
        # Each draws its own waiting time, so a new mishap changes only the cases that it befalls.
        waits = {m: stream(name, m).exponential() / weight for m, (weight, _) in MISHAPS.items()}
        mishaps = sorted(waits, key=waits.get)[: rng.choice(TRIED)]
    for mishap in sorted(mishaps, key=list(MISHAPS).index):
        try:
            MISHAPS[mishap][1](brought)
        except Unsuited:
            continue
        brought.mishaps.append(mishap)
    return brought


def _more_factors(case):
    """Each is crossed with the rest, or nested in one of them."""
    for name in ("d", "e")[: case.pick([1, 2])]:
        labels = pd.Series(case.rng.integers(case.pick([2, 3]), size=len(case.data))).astype(str)
        outer = case.data[case.pick(case.factors)] if case.rng.random() < 0.3 else ""
        case.data[name] = outer + name + labels
        case.factors.append(name)
        case.terms.append(name)


def _formula_at_random(case):
    names = [str(name) for name in case.rng.permutation(case.factors)]
    groups = [names.pop() for _ in range(case.rng.integers(min(len(names), 2) + 1))]
    needs("random" not in case.options and case.options.get("zero_inflation", "1") == "1")
    case.terms = [term for term in case.terms if term.startswith(("I(", "offset"))]
    if names := names[:3]:
        joined = [operator.join(names) for operator in (" + ", " * ", " * ", " / ", ":")]
        case.terms.append(case.pick([*joined, f"({joined[0]})^2"] if names[1:] else names))
    for name in groups:
        other = case.pick(case.factors)
        forms = [name, name, f"{name} / {other}", f"{name}:{other}"]
        case.terms.append(f"(1 | {name if other == name else case.pick(forms)})")


def _bare_terms(case):
    needs(case.groups)
    case.terms = [re.sub(r"^\(1 \| ([\w:]+)\)$", r"\1", term) for term in case.terms]


def _random_by_option(case):
    needs(case.used)
    case.options["random"] = [name for name in case.used if case.rng.random() < 0.4]


def _without_a_term(case):
    needs("random" not in case.options)
    case.terms.remove(case.pick(case.terms))


def _no_terms(case):
    needs(not case.options.keys() & {"random", "sigma_by"})
    case.terms = []


def _other_spellings(case):
    before = list(case.terms)
    if len(case.groups) == 1:
        case.terms[case.terms.index(f"(1 | {case.groups[0]})")] = f"Error({case.groups[0]})"
    if "I(x^2)" in case.terms and "I(x)" in case.terms:
        case.terms = [*(t for t in case.terms if not t.startswith("I(x")), "poly(x, 2)"]
    if {"a", "b", "a:b"} <= set(case.terms):
        case.terms = ["b * a", *(t for t in case.terms if t not in ("a", "b", "a:b"))]
    if "a" in case.terms and "random" not in case.options:
        case.terms.insert(0, "0")
    if case.response.startswith("cbind"):
        case.data["trials"], case.response = 15, "y | trials(trials)"
    needs(case.terms != before or "trials" in case.data)


def _more_slopes(case):
    group = case.pick(case.used)
    forms = ["I(x^2)", f"{group}:I(x)", f"(x | {group})", f"(x || {group})", f"(0 + x | {group})"]
    if "x" not in case.data:
        case.data["x"] = case.rng.normal(size=len(case.data))
    term = case.pick(forms)
    if term.startswith("(x") and group in case.groups:
        case.terms.remove(f"(1 | {group})")
    case.terms += [term] if "I(x)" in case.terms else ["I(x)", term]


def _factor_slopes(case):
    group = case.pick(case.groups)
    factor = case.pick([name for name in ("a", "b") if name in case.terms])
    case.terms[case.terms.index(f"(1 | {group})")] = f"({factor} | {group})"


def _row_effects(case):
    needs("(1 | .row)" not in case.terms and not case.right_side.count("sp_exp(row"))
    case.terms.append("(1 | .row)")


def _transformed(case):
    needs(case.family == "gaussian" and case.response == "y" and case.data["y"].min() > 0)
    case.response = case.pick(["sqrt(y)", "log10(y)", "log1p(y)", "I(1 / y)", "scale(y)"])


def _sd_for_each_level(case):
    needs(case.family in ("gaussian", "student_t"))
    case.options["sigma_by"] = case.pick([n for n in case.used if case.data[n].nunique() <= 6])


def _twin_factor(case):
    case.data["twin"] = "t" + case.data[case.pick(case.used)]
    case.factors.append("twin")
    case.terms.append(case.pick(["twin", "(1 | twin)"]))


def _covariate(values):
    def replace(case):
        needs("x" in case.data)
        case.data["x"] = np.asarray(values(case, case.data["x"].to_numpy()), float)

    return replace


def _by_level(case, x):
    level = codes(case.data, case.pick(case.factors))
    return case.rng.normal(size=level.max() + 1)[level]


def _one_far_out(case, values):
    return values + 1000 * np.ptp(values) * (
        np.arange(len(values)) == case.pick(range(len(values)))
    )


def _ties(case):
    needs((y := case.data["y"]).nunique() > 6)
    bins = (y.rank(method="min", pct=True) * case.pick([2, 3, 5])).astype(int)
    case.data["y"] = y.groupby(bins).transform("min")


def _constant_group(case):
    rows = case.one_level()
    case.data.loc[rows, "y"] = case.data["y"][rows].iloc[0]


def _copied_within_levels(case):
    case.data["y"] = case.data.groupby(case.pick(case.used))["y"].transform("first")


def _almost_no_noise(case):
    needs(case.family in ("gaussian", "student_t", "gamma", "beta") and case.used)
    means = case.data.groupby(case.used)["y"].transform("mean")
    case.data["y"] = means + (case.data["y"] - means) * 1e-4


def _at_an_end(rows):
    """Some rows have no events, or the lowest rating, or else the most that there can be."""

    def move(case):
        needs(case.family in (*_COUNTS, "binomial", "ordinal"))
        ends = [int(case.family == "ordinal")] * 2 + [case.data["y"].max()]
        case.data.loc[rows(case), "y"] = case.pick(ends[:2] if case.family in _COUNTS else ends)

    return move


def _wild_outlier(case):
    needs(case.family in (*_COUNTS, "gaussian", "student_t", "gamma"))
    case.data["y"] = _one_far_out(case, case.data["y"].to_numpy())


def _huge_counts(case):
    needs(case.family in _COUNTS)
    case.data["y"] = case.rng.poisson(case.data["y"] * case.pick([1e2, 1e5]))


def _odd_weights(case):
    needs(case.family in ("gaussian", "student_t", "gamma", "beta"))
    case.data["w"] = case.rng.choice([0, 0.01, 1, 1, 1, 300], len(case.data))
    case.options["weights"] = "w"


def _frequencies(case):
    needs(len(case.data) <= 100)
    case.data["copies"] = case.rng.choice([0, 1, 1, 2, 3], len(case.data))
    case.options["frequencies"] = "copies"


def _keep(rows):
    def cut(case):
        kept = case.data[rows(case)]
        needs(len(kept) >= 2)
        case.data = kept.reset_index(drop=True)

    return cut


def _outside_holes(case):
    needs(len(case.used) > 1)
    cell = codes(case.data, *case.used[: case.pick([2, len(case.used)])])
    return (case.rng.random(cell.max() + 1) < case.rng.uniform(0.55, 0.95))[cell]


def _two_levels(case):
    return codes(case.data, case.pick(case.used)) < 2


def _lone_row(case):
    rows = case.one_level()
    return ~rows | (np.cumsum(rows) == 1)


def _few_rows(case):
    """They are scattered, or the first."""
    order = case.pick([case.rng.permutation, np.arange])(len(case.data))
    return order < case.rng.integers(2, 13)


def _relabelled(labels):
    def relabel(case):
        name = case.pick(case.used)
        levels = sorted(set(case.data[name]))
        new = labels(levels)
        needs(len(new) >= len(levels))
        case.data[name] = case.data[name].map(dict(zip(levels, new, strict=False)))

    return relabel


_ODD_LABELS = ["$5_$", "a:b", "<b> & 5%", "µg/L", "_low", "x - y", "a label that goes on " * 4]


def _unused_category(case):
    name = case.pick(case.used)
    case.data[name] = pd.Categorical(case.data[name], ["unused", *case.data[name].unique()])


def _blank(rows, columns):
    def blank(case):
        for name in columns(case):
            case.data[name] = case.data[name].mask(rows(case))

    return blank


def _shuffled(case):
    """The index has repeats, as after `pd.concat`."""
    case.data = case.data.set_axis(np.arange(len(case.data)) // 2).sample(
        frac=1, random_state=case.rng
    )


# Each has its weight. They happen in this order.
MISHAPS = {
    "more factors": (1, _more_factors),
    "a formula at random": (3, _formula_at_random),
    "a term left out": (1, _without_a_term),
    "no terms": (0.2, _no_terms),
    "more slopes": (2, _more_slopes),
    "a factor left of a bar": (1, _factor_slopes),
    "bare terms": (2, _bare_terms),
    "random=": (1, _random_by_option),
    "other spellings": (1, _other_spellings),
    "an effect for each row": (0.5, _row_effects),
    "an SD for each level": (1, _sd_for_each_level),
    "a twin factor": (0.5, _twin_factor),
    "a covariate with few values": (2, _covariate(lambda c, x: c.rng.integers(0, 3, len(x)))),
    "a covariate of the levels": (2, _covariate(_by_level)),
    "a wild covariate": (1, _covariate(_one_far_out)),
    "ties": (1.5, _ties),
    "a constant group": (1, _constant_group),
    "values copied within levels": (0.5, _copied_within_levels),
    "almost no noise": (0.5, _almost_no_noise),
    "a level with no events": (3, _at_an_end(Case.one_level)),
    "hardly any events": (1.5, _at_an_end(lambda case: case.chosen_rows(0.95))),
    "no events": (0.5, _at_an_end(lambda case: case.chosen_rows(1))),
    "a wild outlier": (1, _wild_outlier),
    "huge counts": (1.5, _huge_counts),
    "a transformed response": (1, _transformed),
    "odd weights": (0.5, _odd_weights),
    "frequencies": (0.5, _frequencies),
    "holes": (2, _keep(_outside_holes)),
    "a factor with one level": (1, _keep(Case.one_level)),
    "a factor with two levels": (1, _keep(_two_levels)),
    "a level with one row": (1, _keep(_lone_row)),
    "2 to 12 rows": (2.5, _keep(_few_rows)),
    "odd labels": (1, _relabelled(lambda levels: _ODD_LABELS)),
    "doses": (1, _relabelled(lambda levels: [0, 0.1, 1, 10, 100])),
    "an unused category": (0.5, _unused_category),
    "a level with no responses": (0.5, _blank(Case.one_level, lambda case: ["y"])),
    "missing values": (1, _blank(lambda case: case.chosen_rows(0.05), lambda case: case.data)),
    "shuffled rows": (1, _shuffled),
}
