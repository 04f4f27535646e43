"""Reading the response, and checking that it suits its family."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesanova.arrays import Bools, Floats
from bayesanova.design.categories import read_categories
from bayesanova.design.terms import Response
from bayesanova.design.variables import Variables, spelt
from bayesanova.errors import AnovaError, listed
from bayesanova.formula.expansion import Formula
from bayesanova.formula.syntax import Expression
from bayesanova.io.cells import FEW_LEVELS
from bayesanova.io.table import Table
from bayesanova.notes import Note

_EVENTS = ("yes", "true", "1")
_NON_EVENTS = ("no", "false", "0")


class Reader(NamedTuple):
    """The ways to read a response on the kept rows, among which its family chooses."""

    written: Expression
    variables: Variables
    weights: Floats | None
    event: str | None
    levels: tuple[str, ...] | None = None

    def numbers(self, valid: Callable[[Floats], Bools] | None = None, rule: str = "") -> Response:
        """Any numbers, or only `valid` ones, which `rule` describes: "must be above zero"."""
        written, variables = self.written, self.variables
        self._refuse_binomial_spellings()
        if written.kind == "column":
            _refuse_words(written.head, variables)
        expression, values = variables.evaluate(written)
        if valid is not None:
            variables.require(valid(values), written, rule)
        return Response(str(written), values, expression)

    def counts(self, rule: str) -> Response:
        response = self.numbers(_is_count, rule)
        return Response(response.name, np.rint(response.values), response.expression)

    def proportions(self) -> Response:
        """Shares of a whole, none of them exactly 0 or 1."""
        response = self.numbers()
        y, name = response.values, spelt(self.written)
        name = f"({name})" if self.written.kind == "operator" else name
        advice = ""
        if y.min() >= 0 and 1 < y.max() <= 100:
            advice = f"If it is a percentage, write {name} / 100 on the left of '~'."
        elif y.min() >= 0 and y.max() <= 1:
            advice = (
                "For successes among trials, write cbind(successes, failures) with "
                'family="binomial". If the ends stand for amounts too small to measure, move them '
                f"inside by writing ({name} * {len(y) - 1} + 0.5) / {len(y)} on the left of '~'. "
                "If they are outcomes of their own, analyse those as a 0/1 response and the other "
                "rows apart."
            )
        rule = "must lie strictly between 0 and 1 for the beta family"
        for valid in (y <= 1, (y > 0) & (y < 1)):
            self.variables.require(valid, self.written, rule, advice)
        return response

    def successes(self) -> Response:
        """Successes among trials. Any `weights` are the trials behind each proportion."""
        return _binomial(self.written, self.variables, self.weights, self.event)

    def categories(self) -> Response:
        """Ordered ratings."""
        self._refuse_binomial_spellings()
        return read_categories(self.written, self.variables, self.levels)

    def _refuse_binomial_spellings(self) -> None:
        remedy = 'add family="binomial".'
        if self.written.kind == "call" and self.written.head == "cbind":
            raise AnovaError(
                f"cbind() or trials() makes a binomial response: {remedy} For several responses "
                "use ba.anova_many."
            )
        if self.event is not None:
            raise AnovaError(f"event= names the success of a binomial response: {remedy}")


def _refuse_words(name: str, variables: Variables) -> None:
    """A response of a few labels needs another family, and not a cell corrected."""
    column = variables.table.columns[name]
    if column.kind != "labels" or not (words := column.not_numbers()).any():
        return
    labels = variables.factor(name).labels
    cell = column.cell(int(words.argmax()))
    found = f"'{name}' holds the labels {listed(labels)}, not numbers, as with {cell}."
    if not words[~column.missing].all():
        found += " If that marks a missing value, list it in the option 'missing'."
    if len(labels) == 2:
        raise AnovaError(f'{found} For a response with two outcomes add family="binomial".')
    if 2 < len(labels) <= FEW_LEVELS:
        raise AnovaError(
            f'{found} Ordered ratings need family="ordinal". To analyse them as scores, give '
            "each label a number."
        )


def _binomial(
    written: Expression, variables: Variables, weights: Floats | None, event: str | None
) -> Response:
    if written.kind == "call" and written.head == "cbind":
        if weights is not None or event is not None:
            raise AnovaError("cbind() or trials() gives the trials, so drop weights= and event=.")
        counts = [variables.evaluate(part)[1] for part in written.arguments]
        for part, values in zip(written.arguments, counts, strict=True):
            variables.require(
                _is_count(values), part, "must be a count (0, 1, 2 ...) in cbind() or trials()"
            )
        successes, failures = np.rint(counts)
        return Response(str(written), successes, written, successes + failures)

    is_labelled = written.kind == "column" and (
        event is not None or variables.table.columns[written.head].kind == "labels"
    )
    if is_labelled:
        share, event = _from_labels(written.head, variables, event)
    else:
        share = variables.evaluate(written)[1]
    trials = np.ones(len(share)) if weights is None else weights
    if (trials != 1).any() and np.array_equal(np.unique(share), [0, 1]):
        raise AnovaError(
            f"'{written}' is a single outcome in each row, and weights= would make it that many "
            "trials. If the weights count identical rows, name them in frequencies= instead. "
            "Survey weights count no rows, and would make every interval far too narrow: leave "
            "them out, and put the columns that they were made from in the formula."
        )
    rule = "must be 0 or 1 (for counts write cbind(successes, failures); for two labels set event=)"
    if weights is not None:
        rule = "must be a proportion of a whole number of trials, which the weights give"
    valid = _is_count(share * trials) & _is_count(trials) & (share <= 1)
    variables.require(valid, written, rule)
    return Response(str(written), np.rint(share * trials), written, np.rint(trials), event)


def _from_labels(name: str, variables: Variables, event: str | None) -> tuple[Floats, str]:
    factor = variables.factor(name)
    folded = [label.casefold() for label in factor.labels]
    if len(set(folded)) > 2:
        raise AnovaError(
            f"A binomial response has two labels, but '{name}' has {listed(factor.labels)}. "
            'Ordered ratings need family="ordinal".'
        )
    events = [label for label in factor.labels if label.casefold() in _EVENTS]
    if event is not None:
        if event.casefold() not in folded:
            event = factor.labels[factor.code_of(event)]
    elif len({label.casefold() for label in events}) == 1:
        event = events[0]
    elif len(set(folded)) == 1 and folded[0] in _NON_EVENTS:
        event = _EVENTS[_NON_EVENTS.index(folded[0])]
    elif (ones := _coded_as_one(name, variables)) is not None:
        event = factor.labels[factor.codes[ones.argmax()]]
    else:
        raise AnovaError(
            f"'{name}' has the labels {listed(factor.labels)}. Say which is the success, as in "
            f'event="{factor.labels[-1]}".'
        )
    is_event = np.array([label == event.casefold() for label in folded], dtype=np.float64)
    return is_event[factor.codes], event


def _coded_as_one(name: str, variables: Variables) -> Bools | None:
    """The successes, where labels such as "alive" and "dead" stand for the values 0 and 1."""
    column = variables.table.columns[name]
    if column.not_numbers().any():
        return None
    values = column.numbers()[variables.kept]
    return values == 1 if set(np.unique(values)) == {0, 1} else None


def _is_count(values: Floats) -> Bools:
    return (values >= 0) & (np.abs(values - np.rint(values)) < 1e-6)


# Losing this share of the rows could change a conclusion.
_SERIOUS_LOSS = 0.2


def usable_rows(
    table: Table, formula: Formula, weights: str | None, frequencies: str | None = None
) -> tuple[Bools, list[Note]]:
    """The rows with nothing missing and some weight, and notes on the others."""
    kept = np.ones(len(table), dtype=np.bool_)
    if frequencies is not None:  # an empty cell of a table of counts is no loss
        kept = table.columns[frequencies].numbers() != 0
    missing = {name: column.missing & kept for name, column in table.columns.items()}
    rows = int(kept.sum())
    for blank in missing.values():
        kept &= ~blank
    counts = ", ".join(f"{int(m.sum()):,} in '{name}'" for name, m in missing.items() if m.any())
    if kept.sum() < 2:
        cause = f" Missing values: {counts}." if counts else ""
        raise AnovaError(f"An analysis needs at least two complete rows, not {kept.sum()}.{cause}")
    notes = []
    if lost := rows - int(kept.sum()):
        text = f"{_left_out(lost, rows)} for missing values: {counts}."
        is_serious = lost > _SERIOUS_LOSS * rows
        text += is_serious * (
            " Report that: the results are biased if values went missing because they were high "
            "or low, beyond what the other values foretold."
        )
        notes.append(Note("missing-values", text, serious=is_serious))

    empty = np.zeros(len(kept), dtype=np.bool_)
    if weights is not None:
        empty |= table.columns[weights].numbers() == 0
    if (response := formula.response) and (response.kind, response.head) == ("call", "cbind"):
        columns = {name: table.columns[name].numbers() for name in response.columns}
        successes, failures = (part.evaluate(columns) for part in response.arguments)
        empty |= (successes == 0) & (failures == 0)
    if lost := int((empty & kept).sum()):
        kept &= ~empty
        if kept.sum() < 2:
            raise AnovaError("An analysis needs at least two rows with some weight or some trials.")
        text = f"{_left_out(lost, rows)} for having zero weight or no trials."
        notes.append(Note("empty-rows", text))
    return kept, notes


def _left_out(lost: int, rows: int) -> str:
    return f"{lost:,} of {rows:,} rows {'was' if lost == 1 else 'were'} left out"
