"""What a report asks of the fixed terms: their means, differences and slopes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesanova.api.drawing import mean_axis
from bayesanova.api.drawing_means import MeansPlot, draw_means, pooling_note
from bayesanova.api.pictures import Pictures
from bayesanova.design.terms import Term
from bayesanova.errors import AnovaError
from bayesanova.estimates.grid import column_mean, reference_grid
from bayesanova.estimates.scales import to_ratio, to_response, untransform
from bayesanova.estimates.zeros import compared_scale
from bayesanova.notes import Note
from bayesanova.output.plots.canvas import MOST_NAMED
from bayesanova.output.report import answers
from bayesanova.output.report.answers import Evidence, Wording
from bayesanova.output.report.page import Answer, Folded, Image, Item, or_reason
from bayesanova.output.report.prose import in_prose
from bayesanova.tables.numbers import number
from bayesanova.tables.sections import Section

_MOST_FACTORS, _MOST_INTERACTIONS, _MOST_COVARIATES = 6, 3, 4
# Rows of a table that stands open, and of one that is given at all.
_MOST_OPEN, _MOST_ROWS = 24, 1000
_MOST_PAIRS = 300
# The report gives the interactions themselves, and its headings name what is compared.
_UNSAID = ("averaged-interaction", "slopes-compared")
_SAID_OF_MEANS = ("back-transformed", "contrast-scale", "population-means")
_OF_POPULATION = (
    "Means are the population's, averaged over any other factors, random effects and the study's "
    "own covariates."
)


class Treatments:
    """The chapter on the fixed terms, which leaves an answer for each as it is written.

    `tested` gave the `evidence`. Where it corrected a test, its means and pairs are quoted too,
    since only they have the separate errors that the correction calls for.
    """

    def __init__(
        self, result: Pictures, evidence: Mapping[str, Evidence], tested: Pictures | None
    ) -> None:
        self.result, self.design, self.evidence = result, result.design, evidence
        self.terms, self._tested = self.design.fixed_terms, tested or result
        self.corrected = [term for term in self.terms if evidence[term.name].is_corrected]
        self.answers: list[Answer] = []
        model, is_ordinal = result.model, bool(self.design.observed.categories)
        self.plot = MeansPlot("score" if is_ordinal else "response")
        try:
            to_ratio(model)
        except AnovaError:
            scale, contrast = "link", "difference"
        else:
            scale, contrast = "ratio", (model.family.link.ratios or "ratios").removesuffix("s")
        mean = mean_axis(model, "response")
        if not (model.family.has_trials or is_ordinal):
            mean = f"{'back-transformed ' * bool(untransform(model))}mean {mean}"
        mean += ", at an offset of zero," * (self.design.offset_sum is not None)
        link = mean_axis(model, "link")
        is_apart = scale == "link" and to_response(model) is not None
        self.wording = Wording(mean, link, contrast + f" in {link}" * is_apart, scale)

    def items(self) -> Iterator[Item]:
        """A clear interaction comes first, since it qualifies the means of its factors."""
        effects = [term for term in self.terms if not term.covariates]
        factors = self._strongest([t for t in effects if len(t.factors) == 1], _MOST_FACTORS)
        crossed = self._strongest([t for t in effects if len(t.factors) > 1], _MOST_INTERACTIONS)
        sloped = [term for term in self.terms if term.covariates]
        sloped = sorted(sloped, key=lambda term: self.evidence[term.name].rank)
        columns = list(dict.fromkeys(c for term in sloped for c in _columns(term)))
        parts: list[tuple[int, Callable[[], Iterator[Item]]]] = [
            *((1 if self._is_clear(t) else 2, partial(self._factor, t)) for t in factors),
            *((0 if self._is_clear(t) else 3, partial(self._cells, t)) for t in crossed),
        ]
        for column in columns[:_MOST_COVARIATES]:
            own = [term for term in self.terms if column in _columns(term)]
            differ = any(term.factors and self._is_clear(term) for term in own)
            parts.append((0 if differ else 4, partial(self._covariate, column, own)))
        for _, part in sorted(parts, key=lambda pair: pair[0]):
            yield from or_reason(part)
        left_out = [term for term in effects if term not in (*factors, *crossed)]
        left_out += [t for t in sloped if set(_columns(t)).isdisjoint(columns[:_MOST_COVARIATES])]
        if left_out:
            names = in_prose(term.name for term in left_out)
            yield Section(text=[f"Left out, as the least clear: {names}."])
        if clear := {t.name: self.evidence[t.name] for t in left_out if self._is_clear(t)}:
            self.answers.append(answers.others(clear))
        if self.design.covariate_terms or not self.design.terms:
            table = self.result.coefficients()
            yield Folded("The intercept and slopes", [self._section(table, ())])
            if not self.design.terms:
                self.answers.append(answers.overall(table.iloc[0], self.wording))

    def key(self) -> str:
        """What the answers' means are means of."""
        design, model = self.design, self.result.model
        if not self.terms:
            return ""
        has_means = any(not term.covariates for term in self.terms)
        is_held = has_means and model.family.has_residual and bool(design.covariates)
        is_averaged = has_means and not model.family.has_residual and len(design.terms) > 1
        sentences = [
            "Means hold the covariates at their averages." * is_held,
            _OF_POPULATION * is_averaged,
            f"{self.wording.contrast.capitalize()}s compare units that are otherwise alike."
            * (is_averaged and self.wording.is_ratio),
            "Means include the extra zeros; s, slopes and tests are of the other counts."
            * (design.options.zero_inflation is not None),
            self.borrowed(),
            answers.CLEAR,
        ]
        return " ".join(filter(None, sentences))

    def borrowed(self) -> str:
        """Which estimates are not the result's own."""
        if not self.corrected or self._tested is self.result:
            return ""
        return (
            f"For {in_prose(term.name for term in self.corrected)}, where the data show "
            "non-sphericity, means and differences are the classical ones with their confidence "
            "intervals, since those give each pair its own error."
        )

    def _source(self, names: Sequence[str]) -> Pictures:
        """The result that gives the means of these factors or covariates."""
        is_corrected = any({*t.factor_names, *_columns(t)} <= set(names) for t in self.corrected)
        return self._tested if is_corrected else self.result

    def _wording(self, name: str, by: list[str]) -> Wording:
        """Ratios are of the count part, unless the means differ in their extra zeros."""
        nesting = self.result.estimates.nesting
        if compared_scale(nesting, reference_grid(nesting, name, by)) != "link":
            return replace(self.wording, scale="whole_ratio")
        return self.wording

    def _strongest(self, terms: list[Term], most: int) -> list[Term]:
        chosen = sorted(terms, key=lambda term: self.evidence[term.name].rank)[:most]
        return [term for term in terms if term in chosen]

    def _is_clear(self, term: Term) -> bool:
        return bool(self.evidence[term.name].is_clear)

    def _factor(self, term: Term) -> Iterator[Item]:
        (name,) = term.factor_names
        yield Section(f"Means of {term.name}")
        table, pairs = self._means(name, []), self._pairs(name, [], term.levels, 1)
        evidence, words = self.evidence[term.name], self._wording(name, [])
        if words.scale == "whole_ratio":
            evidence = evidence.of_part("apart from the extra zeros")
        if any(f.made_from for row in term.within for f in self.design.term(row).factors):
            evidence = evidence.of_part("apart from control against treated")
        self.answers.append(
            answers.factor(
                term.name,
                table,
                pairs,
                evidence,
                self._qualifier(term),
                words,
                self.design.is_balanced,
                "" if term.factors[0].made_from else term.name,
            )
        )
        yield Image.of(self._picture(table, name, []), f"The means of {name}, over the raw means")
        if self.design.observed.categories and len(table) <= _MOST_OPEN:
            yield Image.of(self.result.plot_means(name), "The probability of each category")
            chances = Section(table=self.result.means(name))
            yield Folded(f"The probability of each category, by {name}", [chances])
        yield self._sized(self._section(table, [name]), f"The {len(table):,} means")
        yield from self._differences(pairs, f"between the levels of {name}", words)

    def _qualifier(self, term: Term) -> str:
        """Where a factor's means stand on the variables with which it clearly interacts."""
        wider = [t for t in self.terms if term.factors[0] in t.factors and self._is_clear(t)]
        over = {
            name: None for t in wider for name in t.factor_names if name != term.factors[0].name
        }
        held = {c: None for t in wider for c in _columns(t) if c not in self.design.factors}
        if not self.result.model.family.has_residual:
            over, held = over | held, {}
        at = [f"{column} = {number(column_mean(self.design, column))}" for column in held]
        parts = [f"averaged over {in_prose(over)}" * bool(over), f"at {in_prose(at)}" * bool(at)]
        return " and ".join(filter(None, parts))

    def _cells(self, term: Term) -> Iterator[Item]:
        """One factor's levels are compared within each level of the others."""
        parents = self.result.estimates.nesting.parents
        nested = [f for f in term.factors if set(parents[f.name]) & set(term.factor_names)]
        ordered = sorted(term.factors, key=lambda factor: factor.levels)
        inner = nested[-1] if nested else ordered[0]
        by = [factor.name for factor in ordered if factor is not inner]
        within = f"{inner.name} within {in_prose(by)}"
        yield Section(f"Means of {within}" if nested else f"Interaction {term.name}")
        table = self._means(inner.name, by)
        families = table.groupby(level=by).ngroups
        pairs = self._pairs(inner.name, by, -(-len(table) // families), families)
        evidence, words = self.evidence[term.name], self._wording(inner.name, by)
        self.answers.append(
            answers.cells(term.name, inner.name, by, pairs, evidence, bool(nested), words)
        )
        if nested:
            figure = self._picture(table, inner.name, by)
        else:
            # Times and doses run across the picture.
            *lines, across = sorted(
                [*by[:-1], inner.name, by[-1]], key=lambda name: name in self.design.readings
            )
            source = self._source(term.factor_names)
            figure = source.plot_interaction(across, lines, log=self._spans_decades(table))
        yield Image.of(figure, f"The means of {within}")
        is_open = evidence.is_clear is not False
        yield self._sized(self._section(table, term.factor_names), f"Means of {within}", is_open)
        yield from self._differences(pairs, f"between the levels of {within}", words, is_open)

    def _covariate(self, column: str, terms: Sequence[Term]) -> Iterator[Item]:
        batches = [term for term in terms if term.factors]
        batch = min(batches, key=lambda term: self.evidence[term.name].rank, default=None)
        by = [name for name in batch.factor_names if name != column] if batch else []
        result, factors = self._source([column, *by]), self.design.factors
        each = f" for each {in_prose(by)}" * bool(by)
        yield Section(f"Slope on {column}{each}")
        evidence = {term.name: self.evidence[term.name] for term in terms}
        common = {term.name: evidence[term.name] for term in terms if not term.factors}
        table, pairs = result.slopes(column, by), None
        if batch and by:
            if len(by) == 1:
                pairs = self._pairs(by[0], [], factors[by[0]].levels, 1, slope=column)
            self.answers.append(
                answers.slopes(batch.name, column, table, pairs, evidence[batch.name], self.wording)
            )
        if common:
            overall = result.slopes(column) if by else table
            is_curved = any(note.code == "slope-at-mean" for note in overall.attrs["notes"])
            at = column_mean(self.design, column) if is_curved else None
            self.answers.append(
                answers.slope(column, overall.iloc[0], at, by, common, self.wording)
            )
        figure = result.plot_interaction(column, by)
        yield Image.of(figure, f"The fitted means across {column}{each}, with the data")
        yield self._sized(self._section(table, by), f"The {len(table):,} slopes")
        if by:
            yield from self._differences(pairs, "between the slopes", None)

    def _means(self, name: str, by: list[str]) -> pd.DataFrame:
        """Letters among more means than a picture can name would be slow, and too long to read."""
        lettered = self.design.factors[name].levels <= MOST_NAMED
        return replace(self.plot, letters=lettered).table(self._source([name, *by]), name, by, {})

    def _picture(self, table: pd.DataFrame, name: str, by: list[str]) -> Figure:
        letters = len(table) <= MOST_NAMED
        plot = replace(self.plot, letters=letters, log=self._spans_decades(table))
        return draw_means(self._source([name, *by]), name, by, {}, plot, table)

    def _spans_decades(self, table: pd.DataFrame) -> bool:
        """Whether means that are compared by ratios need a log axis to be seen."""
        low, high = table["low"].min(), table["estimate"].max()
        is_wide = low > 1e-4 * high and high > 10 * table["estimate"].min()
        return self.wording.contrast == "ratio" and bool(is_wide)

    def _pairs(
        self, name: str, by: list[str], levels: int, families: int, slope: str | None = None
    ) -> pd.DataFrame | None:
        if not 0 < families * levels * (levels - 1) // 2 <= _MOST_PAIRS:
            return None
        source = self._source([name, *by, slope or name])
        scale = "link" if slope else self._wording(name, by).scale
        return source.contrasts(name, by, slope=slope, scale=scale)

    def _differences(
        self, pairs: pd.DataFrame | None, what: str, words: Wording | None, is_open: bool = True
    ) -> Iterator[Item]:
        """Without `words`, the pairs are of slopes."""
        if pairs is None:
            yield Section(text=["There are too many pairs to list here; contrasts() gives them."])
            return
        scale = words and words.scale
        is_ratio = words is not None and words.is_ratio
        kind = f"{self.wording.contrast.capitalize()}s" if is_ratio else "Differences"
        # The warning against picking a pair after a weak test matters only if one stands out.
        is_moot = not answers.clear_pairs(pairs, is_ratio).any()
        unsaid = (*_UNSAID, *_SAID_OF_MEANS, *["pairs-after-f"] * is_moot)
        kind += f" in {self.wording.link}" * (scale == "link")
        section = replace(self._section(pairs, (), unsaid), title=f"{kind} {what}")
        yield self._sized(section, f"{kind} {what}", is_open)

    def _section(
        self, table: pd.DataFrame, factors: Sequence[str], unsaid: Sequence[str] = _UNSAID
    ) -> Section:
        """A table of estimates with its notes run together, first whether they are pooled."""
        notes = [pooling_note(self.design, table, factors), *table.attrs["notes"]]
        notes = [note for note in dict.fromkeys(notes) if note.code not in unsaid]
        sentences: list[str] = [note for note in notes if not note.serious]
        if "letters" in table and not table["letters"].any():
            table = table.drop(columns="letters")
        elif "letters" in table and table.index.nlevels > 1:
            sentences.append(f"Letters compare within each {in_prose(table.index.names[:-1])}.")
        if "df" in table and not np.isfinite(table["df"]).any():
            table = table.drop(columns="df")
        caption = Note(notes[0].code, " ".join(sentences))
        return Section(table=table, notes=[caption, *(note for note in notes if note.serious)])

    def _sized(self, section: Section, summary: str, is_open: bool = True) -> Item:
        """A long table is folded, and a very long one keeps only its two ends."""
        table = section.table
        assert table is not None
        if len(table) <= _MOST_OPEN and is_open:
            return section
        if len(table) > _MOST_ROWS:
            ranked, end = table.dropna(subset="estimate").sort_values("estimate"), _MOST_OPEN // 2
            ends = pd.concat([ranked.head(end), ranked.iloc[end:].tail(end)])
            text = f"The {end} lowest and the {end} highest of {len(table):,}."
            section = replace(section, table=ends, text=[text], breaks=[end])
        return Folded(summary, [replace(section, title=None)])


def _columns(term: Term) -> list[str]:
    return [column for covariate in term.covariates for column in covariate.expression.columns]
