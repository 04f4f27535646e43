"""The notes in the package's source that tell the user to do something."""

import ast
import re
from functools import cache
from pathlib import Path

import bayesanova

_PACKAGE = Path(bayesanova.__file__).parent
_ADVICE = re.compile(
    r"(^f?.|[.,;:] |\b(so|or) )"
    r"(use|add|write|set|give|make|leave|prefer|simplify|analyse|refit|report|reverse|ask|go by|"
    r"say so|delete|change|choose|look|confirm)\b"
    r"|\b(anova|mixed_model)\b|\{\w*(remedy|advice)",
    re.IGNORECASE | re.MULTILINE,
)
# Advice that the audit does not take, by the reason.
_NOT_TAKEN = {
    "it is on what to report, or on another question to put to the same result": (
        "averaged-interaction boundary-estimate fixed-left-out imbalance not-estimable not-nested "
        "score slope-at-mean slopes-compared sparse-levels sphericity types-disagree "
        "bayes-factor-error"
    ),
    "it is on a file, which the tests of reading cover": (
        "file-categories file-rows file-sheet label-dates"
    ),
    "it needs the user's knowledge of the study": (
        "confounded few-digits items-disagree no-variation"
    ),
    "no quick fit brings it about reliably": "check-divergences likelihood-not-converged",
}
NOT_TAKEN = {code for codes in _NOT_TAKEN.values() for code in codes.split()}
_MAKERS = {"Note": "", "finding": "check-"}


@cache
def advising_notes():
    """For the code of each, where it is made."""
    found = {}
    for path in sorted(_PACKAGE.rglob("*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            for code, text in _notes_in(function):
                if _ADVICE.search(text):
                    found[code] = f"{path.relative_to(_PACKAGE)}, {function.name}"
    return found


def _notes_in(function):
    """Each note's code, and its text with whatever the function assigned to the names in it."""
    nodes = list(ast.walk(function))
    assigned = [node for node in nodes if isinstance(node, ast.Assign | ast.AugAssign)]
    last = 0
    for call in sorted(filter(_makes_note, nodes), key=lambda node: node.lineno):
        code, text = call.args[:2]
        names = {node.id for node in ast.walk(text) if isinstance(node, ast.Name)}
        parts = [
            node.value
            for node in assigned
            if last < node.lineno < call.lineno and ast.unparse(node).split()[0] in names
        ]
        last = call.lineno
        texts = (ast.unparse(n) for part in (text, *parts) for n in ast.walk(part) if _is_text(n))
        yield _MAKERS[call.func.id] + code.value, "\n".join(texts)


def _makes_note(node):
    is_maker = isinstance(node, ast.Call) and getattr(node.func, "id", None) in _MAKERS
    return is_maker and isinstance(node.args[0], ast.Constant)


def _is_text(node):
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)
