"""The user's call with one thing changed, written out whole so that it can be pasted and run."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from bayesanova.design.design import Design, Options
from bayesanova.design.refusals import require_residual_variation
from bayesanova.design.terms import INTERCEPT, RESIDUAL, Covariate, Factor
from bayesanova.design.variables import spelt
from bayesanova.errors import AnovaError
from bayesanova.formula.expansion import Variable, WrittenTerm, read_formula
from bayesanova.formula.syntax import Expression
from bayesanova.io.table import in_formula
from bayesanova.model.model import Model, read_model
from bayesanova.model.priors import AnyPrior, Prior, Priors

# A name, with the bracket that makes it a function's; or any other character.
_PIECE = re.compile(r"`[^`]+`|[\w.]+(?:\s*\()?|.", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Call:
    """A call of `analysis`. Each method returns another, and keeps the rest as it was typed.

    priors:    those that the user chose.
    arguments: the others that only this analysis takes. How it was sampled is not among them, since
               the default suits any model.

    >>> import bayesanova as ba
    >>> design = ba.describe("reaction ~ days + (1 | subject)", ba.datasets.load("sleep"))
    >>> days, subject = design.factors["days"], design.factors["subject"]
    >>> print(Call.of(Model(design), "anova").with_slope(Expression("column", "days"), [subject]))
    ba.anova("reaction ~ C(days) + (I(days) | subject)", data)
    """

    model: Model
    analysis: str
    response: str
    summands: tuple[str, ...]
    options: Options
    priors: Priors
    arguments: Mapping[str, object]

    @classmethod
    def of(cls, model: Model, analysis: str, **arguments: object) -> Self:
        """An argument that is None was left at its default."""
        design = model.design
        *left, right = _split(design.formula, "~")
        response, summands = "".join(left), tuple(_split(right, "+"))
        given = {name: value for name, value in arguments.items() if value is not None}
        return cls(model, analysis, response, summands, design.options, _chosen(model), given)

    @property
    def design(self) -> Design:
        return self.model.design

    @property
    def formula(self) -> str:
        return f"{self.response} ~ {' + '.join(self.summands)}".strip()

    def read(self) -> Model:
        """The model that it would fit, on the columns that the design has read."""
        return read_model(self.formula, self.design.source, self.options)

    def runs(self) -> bool:
        """Whether the analyses would accept its formula and options."""
        try:
            require_residual_variation(self.read().design)
        except AnovaError:
            return False
        return True

    def __str__(self) -> str:
        is_many = self.analysis == "anova_many"
        formula = replace(self, response="").formula if is_many else self.formula
        usual = asdict(Options())
        given = {k: v for k, v in asdict(self.options).items() if v != usual[k]} | {
            **self.arguments
        }
        named = [f"{name}={quoted(value)}" for name, value in given.items()]
        arguments = [quoted(formula), "data", *["responses"] * is_many, *named]
        return f"ba.{self.analysis}({', '.join([*arguments, *self._typed_priors()])})"

    def _typed_priors(self) -> list[str]:
        """The priors of the rows that are still in the model."""
        if not isinstance(self.priors, Mapping):
            return [] if self.priors is None else [f"priors={_typed(self.priors)}"]
        kept = dict(self.priors)
        with suppress(AnovaError):
            design = self.read().design if kept else self.design
            kept = {row: prior for row, prior in kept.items() if _has_row(design, row)}
        entries = ", ".join(f"{quoted(row)}: {_typed(prior)}" for row, prior in kept.items())
        return [f"priors={{{entries}}}"] if kept else []

    def with_options(self, **options: Any) -> Self:
        # Only a Gaussian response has a choice of df.
        kept = {k: v for k, v in self.arguments.items() if k != "df" or "family" not in options}
        return replace(self, options=replace(self.options, **options), arguments=kept)

    def _by(self, analysis: str) -> Self:
        return self if analysis == self.analysis else replace(self, analysis=analysis, arguments={})

    def bayesian(self, **options: Any) -> Self:
        """With options that only the Bayesian fit has."""
        analysis = self.analysis if self.analysis == "anova_many" else "anova"
        return self._by(analysis).with_options(**options)

    def by_likelihood(self, **options: Any) -> Self:
        """With something that the classical table and Bayes factors lack."""
        lacks = self.analysis in ("classical_anova", "bayes_factors")
        return self._by("mixed_model" if lacks else self.analysis).with_options(**options)

    def with_response(self, response: str) -> Self:
        """With another response, in whose units the priors would mean something else."""
        return replace(self, response=response, priors=None)

    def without_offset(self) -> Self:
        kept = [text for text in self.summands if not re.match(r"offset\s*\(", text)]
        return replace(self, summands=tuple(kept) or ("1",))

    def with_term(self, text: str) -> Self:
        return replace(self, summands=(*self.summands, text))

    def with_interaction(self, factors: Sequence[Factor], slope: Expression | None = None) -> Self:
        """With a fixed interaction. Numbers are marked as labels, whatever else reads them."""
        call, slopes = self._with_numbers([slope] if slope else [])
        return call.with_term(":".join([*map(self._as_factor, factors), *slopes]))

    def _with_numbers(self, parts: Sequence[Expression]) -> tuple[Self, list[str]]:
        """The call, made safe for some covariates to join it, and how those must be spelt."""
        columns = {column for part in parts for column in part.columns}
        factors = columns.intersection(self.design.factors)
        # Bare, numbers under a statistics file's value labels would be a factor.
        has_labels = any(self.design.source.columns[name].kind == "labels" for name in columns)
        summands = tuple(_marked_as_factors(summand, factors) for summand in self.summands)
        spellings = [_as_covariate(part, has_labels or bool(factors)) for part in parts]
        return replace(self, summands=summands), spellings

    def with_inflation(self, factor: Factor) -> Self:
        """With a chance of an extra zero that also depends on a factor."""
        terms = [text for text in [(self.options.zero_inflation or "1").strip(" ~")] if text != "1"]
        return self.with_options(zero_inflation=" + ".join([*terms, self._as_factor(factor)]))

    def _as_factor(self, factor: Factor) -> str:
        name = in_formula(factor.column)
        return name if self.design.source.columns[factor.column].kind == "labels" else f"C({name})"

    def with_batch(self, factors: Sequence[Factor]) -> Self:
        return self.with_term(f"(1 | {_grouping(factors)})")

    def with_slope(self, slope: Expression | Sequence[Covariate], group: Sequence[Factor]) -> Self:
        """With a random slope, correlated with the group's intercepts if the formula's are."""
        parts = [slope] if isinstance(slope, Expression) else [c.expression for c in slope]
        call, slopes = self._with_numbers(parts)
        text, names = ":".join(slopes), {factor.name for factor in group}
        if extended := call._left_of_bar([text], names):
            return extended
        # The intercepts belong to a bare term, which keeps its row.
        has_intercepts = any(set(t.factor_names) == names for t in self.design.batches)
        return call.with_term(f"({'0 + ' * has_intercepts}{text} | {_grouping(group)})")

    def with_conditions(self, factors: Sequence[Factor], group: Sequence[Factor]) -> Self:
        """With factors left of the group's bar, in place of their batches within the group."""
        names = {factor.name for factor in group}
        call = self._without_batches([names | {factor.name} for factor in factors])
        texts = [self._as_factor(factor) for factor in factors]
        return call._left_of_bar(texts, names) or call.with_term(
            f"({' + '.join(texts)} | {_grouping(group)})"
        )

    def with_unstructured(self, time: Factor, group: Sequence[Factor]) -> Self:
        """With any covariance of a group's residuals, which takes in the group's intercepts."""
        names = {factor.name for factor in group}
        call = self._without_batches([names, names | {time.name}]).with_options(sigma_by=None)
        return call.with_term(f"us({in_formula(time.column)} | {_grouping(group)})")

    def _without_batches(self, groups: list[set[str]]) -> Self:
        summands = []
        for summand in self.summands:
            bars = _bars(summand)
            kept = [bar for bar in bars if bar[-1].left or _group_of(bar) not in groups]
            summands += [summand] if kept == bars else [self._spelt_bar(bar, []) for bar in kept]
        return replace(self, summands=tuple(summands))

    def _left_of_bar(self, more: list[str], group: set[str]) -> Self | None:
        """With more terms left of the group's bar, if it has one."""
        for k, summand in enumerate(self.summands):
            bars = _bars(summand)
            if own := next((bar for bar in bars if _group_of(bar) == group), None):
                spelt_out = [self._spelt_bar(bar, more if bar is own else []) for bar in bars]
                return replace(
                    self, summands=(*self.summands[:k], *spelt_out, *self.summands[k + 1 :])
                )
        return None

    def _spelt_bar(self, bar: list[WrittenTerm], more: list[str]) -> str:
        order = read_formula(self.formula).order

        def spelt_out(variables: Iterable[Variable]) -> str:
            ordered = sorted(variables, key=lambda variable: order.index(variable.expression))
            return ":".join(
                f"C({spelt(v.expression)})"
                if v.use == "factor" and any(v in term.left for term in bar)
                else _as_covariate(v.expression, v.use == "covariate")
                for v in ordered
            )

        columns = [spelt_out(term.left) for term in bar]
        left = [*["0"] * all(columns), *filter(None, columns), *more] or ["1"]
        group = spelt_out(bar[0].variables - bar[0].left)
        is_independent = len(bar) > 1 and not bar[0].correlated
        return f"({' + '.join(left)} {'||' if is_independent else '|'} {group})"


def _chosen(model: Model) -> Priors:
    """The priors that the user named, in the shortest way to write them."""
    if model.settled is None or not model.settled.named:
        return None
    design, prior = model.design, model.settled
    slopes = zip((term.name for term in design.covariate_terms), prior.slopes, strict=True)
    every = {INTERCEPT: prior.intercept, **prior.sds, **dict(slopes)}
    chosen = {row: one for row, one in every.items() if row in prior.named}

    def is_shared(rows: Sequence[str]) -> bool:
        return (
            len(rows) > 1 and chosen.keys() >= {*rows} and len({str(chosen[r]) for r in rows}) == 1
        )

    batches, residuals = [term.name for term in design.batches], design.residual_names
    if is_shared(batches) and len(chosen) == len(batches):
        return chosen[batches[0]]
    if is_shared(residuals):
        return {RESIDUAL if row in residuals else row: one for row, one in chosen.items()}
    return chosen


def _has_row(design: Design, row: str) -> bool:
    if row in (INTERCEPT, *design.residual_names) or (row == RESIDUAL and design.residual_names):
        return True
    try:
        design.term(row)
    except AnovaError:
        return False
    return True


def _typed(prior: AnyPrior) -> str:
    """A PyMC distribution cannot be written back, so it is left for the user to fill in."""
    return f"ba.{prior}" if isinstance(prior, Prior) else "..."


def _as_covariate(expression: Expression, explicit: bool) -> str:
    needs_wrapper = expression.kind == "operator" or (explicit and expression.kind == "column")
    return f"I({spelt(expression)})" if needs_wrapper else spelt(expression)


def _grouping(factors: Sequence[Factor]) -> str:
    return ":".join(dict.fromkeys(in_formula(factor.column) for factor in factors))


def quoted(value: object) -> str:
    """A name, or a list of names, as Python reads it."""
    return json.dumps(value, ensure_ascii=False, default=int)


def _split(text: str, separator: str) -> list[str]:
    """The parts between the separators that stand outside every bracket."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += piece.endswith("(") - (piece == ")")
        if piece == separator and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [" ".join(map(str.strip, part.splitlines())).strip() for part in parts]


def _bars(summand: str) -> list[list[WrittenTerm]]:
    """The terms of each `( | )` that a summand stands for, if it is random terms alone."""
    if not re.fullmatch(r"(Error\s*)?\(.*\)", summand) or len(_split(summand, "-")) > 1:
        return []
    bars: dict[int | None, list[WrittenTerm]] = {}
    for term in read_formula(summand).terms:
        bars.setdefault(term.bar, []).append(term)
    return [] if None in bars else list(bars.values())


def _group_of(bar: list[WrittenTerm]) -> set[str]:
    return {v.expression.head for v in bar[0].variables - bar[0].left}


def _marked_as_factors(summand: str, columns: set[str]) -> str:
    """With C() around those columns where they are bare, as a slope would make them numbers."""
    if _bars(summand):
        return summand
    pieces, brackets = [], list[str]()
    for piece in _PIECE.findall(summand):
        if piece.endswith("("):
            brackets.append(piece)
        elif piece == ")":
            brackets.pop()
        is_bare = piece.strip("`") in columns and set(brackets) <= {"("}
        pieces.append(f"C({piece})" if is_bare else piece)
    return "".join(pieces)
