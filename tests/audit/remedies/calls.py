"""A user's call, and the whole call that a note gives as its remedy."""

import inspect
import re
from typing import NamedTuple

import bayesanova as ba

_WHOLE = re.compile(r"(ba\.\w+\(\".*?\", data.*?)\)(?:\.$|, (?:under )?wh)")


class Call(NamedTuple):
    """`analysis` is the name of a public function. `edits` say what was done to the data."""

    analysis: str
    formula: str
    data: object
    options: dict
    edits: tuple = ()

    def __str__(self):
        options = "".join(f", {name}={value!r}" for name, value in sorted(self.options.items()))
        return f"ba.{self.analysis}({self.formula!r}, data{options}){''.join(self.edits)}"

    def run(self):
        seed = {"seed": 1} if self.takes("seed") else {}
        return getattr(ba, self.analysis)(self.formula, self.data, **self.options | seed)

    @property
    def _parameters(self):
        return inspect.signature(getattr(ba, self.analysis)).parameters

    def takes(self, option):
        return option in self._parameters

    def value_of(self, option):
        return self.options.get(option, self._parameters[option].default)

    def on(self, data, edit):
        return self._replace(data=data, edits=(*self.edits, f", {edit}"))

    def given(self, **options):
        return self._replace(options=self.options | options)

    def without(self, *names):
        return self._replace(options={k: v for k, v in self.options.items() if k not in names})

    def by(self, analysis):
        moved = self._replace(analysis=analysis)
        return moved.without(*(name for name in self.options if not moved.takes(name)))

    def rewritten(self, pattern, text):
        formula, count = re.subn(pattern, lambda _: text, self.formula, count=1)
        assert count, f"{self.formula} has nothing like {pattern}"
        return self._replace(formula=formula)


def call_in(note):
    """The whole call in a note's text, or None."""
    found = _WHOLE.search(note)
    return found and f"{found[1]})"


def as_call(typed, data, **names):
    def record(formula, data, responses=None, **options):
        listed = {} if responses is None else {"responses": responses}
        return Call(analysis, formula, data, listed | options)

    analysis, _, arguments = typed.removeprefix("ba.").partition("(")
    return eval(f"record({arguments}", {"ba": ba, "data": data, "record": record, **names})


def remedied(note, data, **names):
    """The result of that call."""
    assert call_in(note), note
    return as_call(call_in(note), data, **names).run()
