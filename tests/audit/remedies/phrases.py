"""What a user would type next, on reading a note or an error."""

import re

from tests.audit.remedies.calls import as_call, call_in


def _with_option(call, found):
    return call.given(**{found[1]: eval(found[2])})


def _added(call, found):
    return call.rewritten("$", f" + {found[1]}")


def _as_random(call, found):
    return call.rewritten(rf"(?<=[~+] ){re.escape(found[2])}(?= \+|$)", found[1])


def _without_last_term(call, found):
    return call.rewritten(r" \+ [^+]+$", "")


def _response(call):
    return next(name for name in call.data if name in ("y", "yield (t/ha)"))


def _above_a_cut(call, found):
    y = call.data[found[1]]
    above = y.mask(y > 0, (y > y[y > 0].mean()) * 1)
    return call.on(call.data.assign(**{found[1]: above}), "as 0/1").given(family="binomial")


def _averaged(call, found):
    """Only where the units are the one random term, and all else is constant within them."""
    unit, y = found[1], _response(call)
    bar = rf" \+ \(1 \| `?{re.escape(unit)}`?\)$"
    if call.formula.count("|") > 1 or "I(" in call.formula or not re.search(bar, call.formula):
        return None
    rows = call.data[call.data[y] != -99].groupby(unit)
    means = rows.first().assign(**{y: rows[y].mean()}).reset_index()
    call = call.rewritten(bar, "").on(means, "averaged").without("weights", "frequencies")
    return (
        call.by("anova" if call.analysis == "anova" else "mixed_model")
        .without("priors")
        .given(sigma_by=found[2])
    )


def _unstructured(call, found):
    """Only where the formula has visits within patients."""
    if call.formula.endswith("b + (1 | id)"):
        return call.by("mixed_model").rewritten(r"\(1 \| id\)", "us(b | id)")
    return None


_COVARIANCE = r"\b(us|csh?|ar1h?|sp_exp)\("
# Remedies that are put in words, each with what a user would do on reading it.
PHRASES = {
    r"(?i)\b(use|from|and) (ba\.compare or )?(ba\.anova|anova\(\))|; anova\(\) shows": (
        lambda call, found: call.by("anova")
    ),
    r"mixed_model\(\)(?! with)|Use ba\.mixed_model": lambda call, found: call.by("mixed_model"),
    r"\b(untreated|missing|ss_type|random)=(\[.*?\]|\".*?\"|\d)": _with_option,
    r"Leave out (zero_inflation)=|Drop (sigma_by)": (
        lambda call, found: call.without(found[1] or found[2])
    ),
    r"Set draws= above ([\d,]+)": (
        lambda call, found: call.given(draws=max(10 * int(found[1].replace(",", "")), 1000))
    ),
    r"Check the prior's units": lambda call, found: call.without("priors"),
    r"Add (.+?) to the formula": _added,
    r"Write \|\|": lambda call, found: call.rewritten(r"(?<!1) \| ", " || "),
    r"Write (\(.+? \| .+?\)), or centre": (
        lambda call, found: call.rewritten(r"\(I\([^|]+\|\| [^)]+\)", found[1])
    ),
    r"write (\(1 \| .+?:(.+?)\)) in place": (
        lambda call, found: call.rewritten(re.escape(f"(1 | {found[2]})"), found[1])
    ),
    r"write (\(1 ?\| ?(.+?)\))(?: to test|\.$)": _as_random,
    r"write (offset\(log\(.+\)\))": (
        lambda call, found: call.rewritten(r"offset\([^()]+\)", found[1])
    ),
    r"(?:Use|use|parameters, such as) (ar1h?|cs|sp_exp)\(\)": (
        lambda call, found: call.rewritten(_COVARIANCE, f"{found[1]}(")
    ),
    r"(?:times use|equal steps) (\w+\(.+? \| .+?\))(?:,|\.$)": (
        lambda call, found: call.rewritten(_COVARIANCE + r"[^)]*\)", found[1])
    ),
    r"such as (\(1 \| .+?\)) instead": (
        lambda call, found: call.rewritten(_COVARIANCE + r"[^)]*\)", found[1])
    ),
    r"Leave a term out|(?i:leave) out the finest|Simplify the random terms\.": _without_last_term,
    r"give it a label such as '(.+?)'": (
        lambda call, found: call.on(call.data.fillna(found[1]), "with the blanks labelled")
    ),
    r"give '(.+?)' as numbers": lambda call, found: call.on(
        call.data.assign(**{found[1]: call.data["visit"]}), "with the times as numbers"
    ),
    r"analyse whether '(.+?)' is above it": _above_a_cut,
    r"Average the rows of each '(.+?)'.*sigma_by=\"(.+)\"": _averaged,
    r"such as us\(time \| id\)": _unstructured,
    r"add (family)=(\".*?\")": _with_option,
    r"use frequencies=(\".*?\")": (
        lambda call, found: call.without("weights").given(frequencies=eval(found[1]))
    ),
}


def remedies(text, call):
    """Each call that the text leads to from this one."""
    if typed := call_in(text):
        return [as_call(typed, call.data)._replace(edits=call.edits)]
    found = ((step, match) for words, step in PHRASES.items() for match in re.finditer(words, text))
    return [mended for step, match in found if (mended := step(call, match))]
