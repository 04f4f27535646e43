"""Taking every remedy of a call, and going on from the first until nothing more is offered."""

import re
import warnings
from functools import partial
from typing import NamedTuple

import bayesanova as ba
from bayesanova.notes import Note
from tests.audit.remedies.calls import call_in
from tests.audit.remedies.phrases import remedies

REFUSAL = "an error"
_MOST_STEPS = 5
_BRIEF = 300
# What a remedy for each note may change. Any other option stays if the analysis can still take it.
_CHANGES = {
    "family": ("check-", "overdispersion"),
    "sigma_by": ("check-spread", "unequal-"),
    "zero_inflation": ("check-zeros",),
    "priors": ("check-prior",),
}
# A remedy is sampled in the default way, which suits any model.
_SAMPLING = ("draws", "chains", "sampler")


class Step(NamedTuple):
    """A note that was met. `cleared` is None if it led to no call."""

    code: str
    text: str
    call: str
    cleared: bool | None = None
    fault: str | None = None


class Answer(NamedTuple):
    result: object
    notes: tuple


def _answer(call, is_brief):
    """The result with all that its fit and its check() say, or the error as a note."""
    call = call.given(draws=_BRIEF) if is_brief and call.takes("draws") else call
    with warnings.catch_warnings(action="ignore", category=ba.AnovaWarning):
        try:
            result = call.run()
        except ba.AnovaError as error:
            return Answer(None, (Note(REFUSAL, str(error), serious=True),))
        notes = (*result.notes, *result.check())
    return Answer(
        result,
        tuple(n for n in notes if not (is_brief and "converg" in n.code and call.takes("draws"))),
    )


def follow(call):
    """The steps taken. Chains are brief, and not judged, unless the call sets their length."""
    answer = partial(_answer, is_brief="draws" not in call.options)
    answers, path, steps = {str(call): answer(call)}, [], []
    while call is not None:
        path.append(str(call))
        before, onward = answers[str(call)], []
        for note in before.notes:
            taken = remedies(note, call)
            # Those that say what else could be looked at are taken only from the user's own call.
            taken = taken if note.serious or len(path) == 1 else []
            steps += [] if taken else [Step(note.code, note, str(call))]
            for mended in taken:
                if str(mended) not in answers:
                    answers[str(mended)] = answer(mended)
                after = answers[str(mended)]
                fault = _fault(note, call, before, mended, after, path)
                fault = fault and f"{fault}: {call} -> {mended}"
                same = [n for n in after.notes if _subject(n, before) == _subject(note, before)]
                # A note in words may rightly stay, once it no longer asks for anything.
                cleared = not any(call_in(note) or remedies(other, mended) for other in same)
                steps.append(Step(note.code, note, str(call), cleared, fault))
                onward += [mended] if note.serious and not fault else []
        if onward and len(path) > _MOST_STEPS:
            steps.append(Step("", "", path[0], fault=f"remedies without end: {' -> '.join(path)}"))
            break
        call = next(iter(onward), None)
    return steps


def _subject(note, before):
    """Its code, and the columns and terms that its opening names."""
    if before.result is None:
        return note.code, note[:30]
    design, opening = before.result.design, re.split(r"\. |: (?=the (SD|res|mea))", note)[0]
    names = {*design.source.columns, *design.row_names}
    return note.code, frozenset(name for name in names if f"'{name}'" in opening)


def _fault(note, call, before, mended, after, path):
    if str(mended) in path:
        return "a remedy leads round in a circle" if note.serious else None
    if after.result is None:
        # Only a fit can tell that a likelihood has no maximum, and its error has a way on.
        is_unforeseeable = "by likelihood" in after.notes[0] or before.result is None
        return None if is_unforeseeable else f"a remedy is refused ({after.notes[0]})"
    if before.result is None or not call_in(note):
        return None
    lost = _options_lost(note, call, mended, after.result.design)
    lost += _terms_lost(note, before.result.design, after.result.design)
    return f"a remedy loses {', '.join(lost)}" if lost else None


def _options_lost(note, call, mended, design):
    is_same_response = call.formula.split(" ~ ")[0] == mended.formula.split(" ~ ")[0]
    families = {one.options.get("family", "gaussian") for one in (call, mended)}
    has_meaning = {
        "sigma_by": design.response_type.has_residual,
        "zero_inflation": not design.response_type.is_continuous,
        "df": design.response_type.is_gaussian,
        # They are in the units of the response, and some rows give way to a covariance term.
        "priors": is_same_response
        and (len(families) == 1 or note.code != "check-range")
        and not (design.repeated and note.code == "unequal-differences"),
    }
    return [
        f"{option}="
        for option, value in call.options.items()
        if mended.takes(option) and option not in _SAMPLING and has_meaning.get(option, True)
        if not note.code.startswith(_CHANGES.get(option, ()))
        if _plain(mended.value_of(option)) != _plain(value)
    ]


def _plain(value):
    return {row: str(prior) for row, prior in value.items()} if isinstance(value, dict) else value


def _terms_lost(note, old, new):
    """Random terms may give way to a covariance that includes them."""

    def identity(term):
        return frozenset(term.name.split(":")), term.random or term.df

    kept = set(map(identity, new.terms))
    terms = old.fixed_terms if note.code == "unequal-differences" else old.terms
    # Where its conditions have residual SDs of their own, a bar's intercepts have no row.
    bars = {term.bar for term in terms if term.varying and identity(term) in kept and new.sigma_by}
    lost = [t.name for t in terms if identity(t) not in kept and t.bar not in bars]
    is_same_response = old.observed.name == new.observed.name
    lost += ["the offset"] if old.offset_sum and is_same_response and not new.offset_sum else []
    lost += ["the covariance term"] if old.repeated and not new.repeated else []
    return lost + (["its rows"] if old.n != new.n else [])
