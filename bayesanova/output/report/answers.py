"""What was found, in the sentences that open a report and that make its results paragraph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesanova.checks.findings import Findings
from bayesanova.design.design import Design
from bayesanova.design.terms import RESIDUAL
from bayesanova.model.model import Model
from bayesanova.output.report.page import Answer
from bayesanova.output.report.prose import in_prose
from bayesanova.posterior.draws import Posterior
from bayesanova.tables.numbers import degrees, interval, number, p_statement

UNPOOLED = "Means and differences of fixed terms are unpooled: they are not shrunk."
CLEAR = (
    "Clear means clear at the 5% level, allowing for all the pairs. What is not clear may still be "
    "large: see its interval."
)
_CORRECTED = "Greenhouse-Geisser corrected"
TYPE_III = "Type III"
_MIXED = "some sign of a difference"
_ALPHA = 0.05
_MOST_SOURCES, _MOST_TESTS, _MOST_RESIDUALS = 6, 4, 3


@dataclass(frozen=True)
class Wording:
    """The response on its own scale and on the model's, and what `scale` makes of two means."""

    mean: str
    link: str
    contrast: str
    scale: str

    @property
    def is_ratio(self) -> bool:
        return self.scale.endswith("ratio")


@dataclass(frozen=True)
class Evidence:
    """The figures quoted for a row, the p value of its test, and its share of the variance."""

    figures: tuple[str, ...] = ()
    p: float = math.nan
    size: float = 0.0
    is_corrected: bool = False

    @property
    def is_clear(self) -> bool | None:
        """None without a test."""
        return None if math.isnan(self.p) else self.p < _ALPHA

    @property
    def rank(self) -> tuple[float, float]:
        """Least for the row that most deserves the room."""
        return 1.0 if math.isnan(self.p) else self.p, -self.size

    def of_part(self, part: str) -> "Evidence":
        """The figures of a test that sees only part of a difference, and so gives no verdict."""
        return Evidence((f"{part}, {'; '.join(self.figures)}",) if self.figures else ())

    def __str__(self) -> str:
        return f" ({'; '.join(self.figures)})" if self.figures else ""


def evidence_in(row: pd.Series, residual_df: float) -> Evidence:
    """One row of any table of tests. A table without `den_df` tests against the residual."""
    p = float(row.get("p_gg", row.get("p", math.nan)))
    if math.isnan(p):
        return Evidence()
    df, den_df = row["df"], row.get("den_df", math.inf if "chisq" in row else residual_df)
    chisq = row["chisq"] if "chisq" in row else row["F"] * df
    if math.isfinite(den_df):
        text = f"F({degrees(df)}, {degrees(den_df)}) = {number(row.get('F', chisq / df))}"
    else:
        text = f"χ²({degrees(df)}) = {number(chisq)}"
    corrected = f", {_CORRECTED}" * ("p_gg" in row)
    return Evidence((f"{text}, {p_statement(p)}{corrected}",), p, is_corrected="p_gg" in row)


def estimate(row: pd.Series, column: str = "") -> str:
    names = [column, f"{column}_low", f"{column}_high"] if column else ["estimate", "low", "high"]
    middle, low, high = (row.get(name, math.nan) for name in names)
    return number(middle) if math.isnan(low) else interval(middle, low, high)


def overall(intercept: pd.Series, words: Wording) -> Answer:
    return Answer("The mean", f"The mean of {words.link} was {estimate(intercept)}.")


def factor(
    name: str,
    means: pd.DataFrame,
    pairs: pd.DataFrame | None,
    evidence: Evidence,
    where: str,
    words: Wording,
    is_balanced: bool,
    prefix: str,
) -> Answer:
    """A factor's extreme means and their difference, and how many pairs differ.

    `prefix` goes before each label.
    """
    known = means.dropna(subset="estimate")
    if len(known) < 2:
        return Answer(
            f"{name}: no comparison", f"The means of {name} cannot be estimated{evidence}."
        )
    low, high = _ends(known)
    opening = f"{where[0].upper()}{where[1:]}, the" if where else "The"
    text = f"{opening} {words.mean} {_range(known, high, low, [prefix])}"
    if (gap := _difference(pairs, high, low, words.is_ratio)) is not None:
        text += f": {'an' if words.contrast[0] == 'o' else 'a'} {words.contrast} of {estimate(gap)}"
    clear = clear_pairs(pairs, words.is_ratio)
    if len(clear) > 1:
        text += f". Of the {len(clear)} pairs, {_differed(clear)}"
    elif pairs is None:
        text += f", among {len(means):,} levels"
        if "lsd" in means.attrs and words.contrast == "difference":
            text += f" with an LSD of about {number(means.attrs['lsd'])}"
    text, verdict = f"{text}{evidence}.", _verdict(clear, evidence)
    if missing := list(means.index.difference(known.index, sort=False)):
        text += f" The mean for {in_prose(missing, 4)} cannot be estimated."
    if where and verdict == _MIXED and not is_balanced and TYPE_III not in str(evidence):
        text += " The means average evenly, while the test weights the data by their precision."
    return Answer(f"{name}: {verdict}", text)


def cells(
    name: str,
    inner: str,
    by: Sequence[str],
    pairs: pd.DataFrame | None,
    evidence: Evidence,
    is_nested: bool,
    words: Wording,
) -> Answer:
    """An interaction, shown by the difference that changes most from one level to another."""
    outer, clear = in_prose(by), clear_pairs(pairs, words.is_ratio)
    if is_nested:
        text = f"The levels of {inner} were compared within {outer}"
        text += f", and of the {len(clear)} pairs {_differed(clear)}" * bool(len(clear))
        return Answer(f"{name}: {_verdict(clear, evidence)}", f"{text}{evidence}.")
    # With three factors, it is an interaction of two that depends on the third.
    what = f"differences between the levels of {inner}"
    if len(by) > 1:
        what, outer = f"interaction of {in_prose([inner, *by[:-1]])}", by[-1]
    if evidence.is_clear is False:
        text = f"The {what} did not clearly depend on {outer}{evidence}."
        return Answer(f"{name}: no clear interaction", text)
    text = f"The {what} {'depended' if evidence.is_clear else 'could depend'} on {outer}{evidence}."
    if pairs is not None and len(known := pairs.dropna(subset="estimate")) > 1:
        sizes = np.log(known["estimate"]) if words.is_ratio else known["estimate"]
        pair = sizes.groupby(level=-1, sort=False).agg(np.ptp).idxmax()
        own = known.xs(pair, level=-1)
        low, high = _ends(own)
        text += f" The {words.contrast} {pair} {_range(own, high, low, by)}."
        if evidence.is_clear and not clear.any():
            text += f" No one {words.contrast} is clear by itself, but their change is."
    return Answer(f"{name}: {'a clear ' * bool(evidence.is_clear)}interaction", text)


def slope(
    column: str,
    row: pd.Series,
    at: float | None,
    over: Sequence[str],
    evidence: Mapping[str, Evidence],
    words: Wording,
) -> Answer:
    """A covariate's slope, which for a curve is given `at` one value, and its rows' tests."""
    tested = {name: own for name, own in evidence.items() if own.figures}
    if list(evidence) != [column]:
        tests = [f"{name}: {own.figures[-1]}" for name, own in tested.items()]
        tested = {column: Evidence(tuple(tests[:_MOST_TESTS]))}
    figures = tested.get(column, Evidence())
    if math.isnan(row["estimate"]):
        return Answer(f"{column}: no slope", f"The slope on {column} cannot be estimated{figures}.")
    where = f", averaged over {in_prose(over)}," * bool(over)
    text = f"The slope of {words.link}{where} was {estimate(row)} per unit of {column}"
    verdict = "a clear rise" if row["low"] > 0 else "a clear fall" if row["high"] < 0 else ""
    if figures.is_clear is not None and figures.is_clear != bool(verdict):
        verdict = "some sign of a slope"
    if at is not None:
        text, verdict = f"{text} at {column} = {number(at)}", "a fitted curve"
    return Answer(f"{column}: {verdict or 'no clear slope'}", f"{text}{figures}.")


def slopes(
    name: str,
    column: str,
    table: pd.DataFrame,
    pairs: pd.DataFrame | None,
    evidence: Evidence,
    words: Wording,
) -> Answer:
    """How a covariate's slope differs between levels."""
    known = table.dropna(subset="estimate")
    if len(known) < 2:
        return Answer(f"{name}: no comparison", f"The slopes of {name} cannot be estimated.")
    low, high = _ends(known)
    levels = _range(known, high, low, table.index.names)
    text = f"The slope of {words.link} on {column} {levels}"
    if (gap := _difference(pairs, high, low, False)) is not None:
        text += f": a difference of {estimate(gap)}"
    verdict = _verdict(clear_pairs(pairs, False), evidence)
    return Answer(f"{name}: {verdict} in slope", f"{text}{evidence}.")


def _ends(table: pd.DataFrame) -> tuple[Any, Any]:
    order = table["estimate"].sort_values(kind="stable").index
    return order[0], order[-1]


def _range(table: pd.DataFrame, high: Any, low: Any, names: Sequence[str]) -> str:
    def spelt(level: Any) -> str:
        labels = level if isinstance(level, tuple) else (level,)
        return in_prose(
            f"{name} {label}".lstrip() for name, label in zip(names, labels, strict=True)
        )

    top, bottom = estimate(table.loc[high]), estimate(table.loc[low])
    if len(table) == 2:
        return f"was {top} for {spelt(high)} and {bottom} for {spelt(low)}"
    return f"was highest for {spelt(high)}, at {top}, and lowest for {spelt(low)}, at {bottom}"


def _difference(
    pairs: pd.DataFrame | None, high: Any, low: Any, is_ratio: bool
) -> pd.Series | None:
    """The higher level against the lower, whichever way round the table has them."""
    sign = "/" if is_ratio else "-"
    high, low = (f"({label})" if f" {sign} " in str(label) else label for label in (high, low))
    if pairs is not None and (name := f"{high} {sign} {low}") in pairs.index:
        return pairs.loc[name]
    if pairs is not None and (name := f"{low} {sign} {high}") in pairs.index:
        row = pairs.loc[name, ["estimate", "high", "low"]].set_axis(["estimate", "low", "high"])
        return 1 / row if is_ratio else -row
    return None


def clear_pairs(pairs: pd.DataFrame | None, is_ratio: bool) -> np.ndarray:
    if pairs is None:
        return np.zeros(0, dtype=bool)
    none, known = 1 if is_ratio else 0, pairs.dropna(subset="estimate")
    return np.asarray((known["low"] > none) | (known["high"] < none))


def _differed(clear: np.ndarray) -> str:
    return f"{'all' if clear.all() else clear.sum() or 'none'} differed clearly"


def _verdict(clear: np.ndarray, evidence: Evidence) -> str:
    """Where the pairs and the overall test disagree, neither is overruled."""
    signs = [bool(clear.any())] * bool(len(clear))
    signs += [] if evidence.is_clear is None else [evidence.is_clear]
    if not signs:
        return "the range"
    if all(signs):
        return "a clear difference" if len(clear) == 1 else "clear differences"
    return _MIXED if any(signs) else "no clear difference"


def variation(
    design: Design, figures: Mapping[str, str], sds: pd.Series, shares: pd.Series | None, link: str
) -> Answer:
    """The blocks, the random rows and the residual. `link` names a scale that needs naming."""
    per = {term.name: term.slope_of for term in design.batches}
    names = list(figures) if shares is None else sorted(figures, key=lambda name: -shares[name])
    whole = "variance" if design.residual_names else "modelled variance"
    at_weight = " at weight 1" * (design.weights is not None)
    spelt = {name: name for name in names} | {RESIDUAL: "the residual"}
    if (by := design.sigma_by) is not None:
        residuals = (f"the residual for {by.name} {label}" for label in by.labels)
        spelt |= zip(design.residual_names, residuals, strict=True)

    def described(name: str) -> str:
        text = figures[name] + f" per unit of {per.get(name)}" * bool(per.get(name))
        text += at_weight * (name not in per)
        if shares is not None:
            text += f"; {'under 1%' if shares[name] < 0.005 else f'{shares[name]:.0%}'}"
            text += f" of the {whole}" * (name == names[0])
        return f"{spelt[name]} ({text})"

    sources = [described(name) for name in names]
    own = [name for name in design.residual_names if name in figures]
    if shares is None and by is not None and len(own) > _MOST_RESIDUALS:
        # The two ends say more than the first few of a long list.
        least, *_, most = sorted(own, key=sds.__getitem__)
        label = dict(zip(design.residual_names, by.labels, strict=True))
        ends = [f"{figures[name]} for {by.name} {label[name]}" for name in (least, most)]
        sources = [described(name) for name in names if name not in own]
        sources.append(f"the residual (from {ends[0]} to {ends[1]}{at_weight})")
    scale = f" in {link}" * bool(link)
    if names == [RESIDUAL] and RESIDUAL not in per:
        return Answer(
            "Residual", f"The residual variation{scale} had {figures[RESIDUAL]}{at_weight}."
        )
    if shares is None or len(names) == 1:
        also = "also " * any(term.name not in figures for term in design.terms)
        text = f"Variation{scale} {also}came from {in_prose(sources, _MOST_SOURCES)}."
        return Answer("Other variation" if also else "Variation", text)
    text = f"The most variation{scale} came from {sources[0]}, followed by "
    return Answer(
        f"Variation: most from {spelt[names[0]]}", f"{text}{in_prose(sources[1:], _MOST_SOURCES)}."
    )


def others(evidence: Mapping[str, Evidence]) -> Answer:
    """Clear terms for which the report has no room."""
    terms = in_prose(f"{name} ({own.figures[-1]})" for name, own in evidence.items())
    return Answer("Other clear effects", f"The tests were also clear for {terms}.")


def total(row: pd.Series) -> Answer:
    """The last row of `precision`."""
    cv = f", a CV of {estimate(row, 'cv')} percent" if "cv" in row else ""
    return Answer("Total", f"The SD of one new observation was {estimate(row)}{cv}.")


def reliability(unit: str, single: pd.DataFrame, whole: pd.DataFrame) -> Answer:
    """The `reliability` of a single observation, and of the mean of this study's."""

    def both(table: pd.DataFrame) -> str:
        return " and ".join(f"{estimate(row)} for {name}" for name, row in table.iterrows())

    return Answer(
        "Reliability",
        f"The intraclass correlation of one observation for each {unit} was {both(single)}. "
        f"That of the mean was {both(whole)}.",
    )


def parameters(model: Model, posterior: Posterior) -> Iterator[str]:
    """The correlations, and the family's own parameters."""
    points = (0.5, 0.025, 0.975)
    # More than one is for the tables.
    for k, (a, b) in model.shown_pairs.items() if len(model.shown_pairs) == 1 else ():
        median, low, high = np.quantile(posterior.extras["correlation"][..., k], points)
        value = f"{median:z.2f} [{low:z.2f}, {high:z.2f}]"
        yield f"The correlation of {a.name} and {b.name} was {value}."
    titles = [title for block in model.family.blocks for title in block.titles]
    if len(titles) <= 2:
        for title, draws in zip(titles, posterior.stacked(model.family.blocks).T, strict=True):
            value = interval(*np.quantile(draws, points))
            yield f"The distribution's parameter {title} was {value}."


def checks(findings: Findings | None) -> str:
    if findings is None or (not findings and findings.p.empty):
        return ""
    if not findings:
        return "Simulations from the fit showed no discrepancy between the model and the data."
    count = "one point" if len(findings) == 1 else f"{len(findings)} points"
    return f"Checks of the fit raised {count}, set out in this report."
