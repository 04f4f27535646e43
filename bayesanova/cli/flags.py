"""Rewrites the Python in a message as the command line spells it.

Messages are written once, for Python. Here `family="poisson"` becomes `--family poisson`, `check()`
becomes `--check`, and a whole call becomes a whole command. The flags are looked up in the parser,
so a new option needs no entry here. Quoted text is the user's own, and is left alone.
"""

import ast
import re
import shlex
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from warnings import catch_warnings

import bayesanova as ba

_PUBLIC: list[str] = vars(ba)["__all__"]
# The commands whose functions have other names.
_COMMANDS = {
    "anova": "fit",
    "describe": "design",
    "classical_anova": "table",
    "mixed_model": "reml",
    "anova_many": "many",
    "bayes_factors": "bayes-factors",
}
# Keywords that a flag of another name may stand for.
_OTHER_FLAGS = {"method": "--tests"}
# The options that say how to read DATA, which a whole command must repeat.
_WIDE = ("wide", "factors", "sep", "unit")
_READING = ("sheet", "missing", "decimal", "responses", "responses_file", *_WIDE)
_PIECE = re.compile(
    r"""(?<!\w)(?P<quote>['"`]).*?(?P=quote)(?!\w)
    |(?<![\w.-])(?P<owner>(?:\w+\.)+)?(?P<name>[A-Za-z]\w*)(?P<sign>\(|=(?!=))?""",
    re.VERBOSE,
)
_OWNERS = ("ba.", "fit.", "Fit.", "model.", "result.")
# The keyword arguments of another library's function, which are left as they are.
_KEYWORDS_OF_A_CALL = re.compile(r"[^()]*\w=[^()]*\)")
_LONGEST_CALL = 2000
_VALUE_END = re.compile(r"""['")\]}]|\w(?![\w(]|\.\d)|\.\.\.""")


class _NoFlag(Exception):
    """Only Python can do this."""


@dataclass(frozen=True)
class Flags:
    """The spellings for one run of one of the `commands`."""

    commands: Mapping[str, ArgumentParser]
    arguments: Namespace

    def respell(self, message: str) -> str:
        formula = vars(self.arguments).get("formula") or ""
        functions = {f"{name}(" for name in re.findall(r"(\w+)\s*\(", formula)}
        columns = set(re.findall(r"\b\w+\b(?!\s*\()", formula))
        parts, done = [], 0
        while piece := _PIECE.search(message, done):
            end, text = piece.end(), piece[0]
            name, sign = piece["name"], piece["sign"]
            if text in functions:  # the formula's at() is not the option --at
                pass
            elif sign == "(" and (piece["owner"] in _OWNERS or self._is_function(piece[0][:-1])):
                end, text = self._call(message, piece)
            elif sign == "(" and (rest := _KEYWORDS_OF_A_CALL.match(message, end)):
                end, text = rest.end(), text + rest[0]
            elif sign == "=" and name not in columns:
                end, text = self._keyword(message, piece)
            elif piece["owner"] == "ba.":
                text = self._program(name) if self._command(name) else f"Python's {text}"
            elif name and "_" in name and not piece["owner"] and name not in columns:
                text = self._bare(name) or text
            parts += [message[done : piece.start()], text]
            done = end
        return "".join(parts) + message[done:]

    def _call(self, message: str, piece: re.Match[str]) -> tuple[int, str]:
        end, call = _expression(message, piece.start())
        # A bare word in brackets is prose or a formula, as in "plot(s)".
        if not isinstance(call, ast.Call) or re.fullmatch(r"\w+\(\w+\)", ast.unparse(call)):
            return piece.end(), piece[0]
        try:
            return end, self._spell_call(call)
        except _NoFlag:
            return end, f"{message[piece.start() : end]} in Python"

    def _spell_call(self, call: ast.Call) -> str:
        """A function with any methods that are called on its result, or such methods alone."""
        chain = [call]
        while isinstance(f := chain[0].func, ast.Attribute) and isinstance(f.value, ast.Call):
            chain.insert(0, f.value)
        names = [ast.unparse(link.func).rpartition(".")[2] for link in chain]
        command = self._command(names[0])
        words = []
        for name, link in zip(names, chain, strict=True):
            if command and link is chain[0]:
                words += self._opening(command, link)
            elif name == "layout":
                pairs = (f"{k.arg}={_plain(k.value)}" for k in link.keywords)
                return " ".join(["--layout", *map(_for_shell, pairs)])
            else:
                words.append(self._flag(name, link.args[0] if link.args else None, command))
            words += [self._flag(str(k.arg), k.value, command) for k in link.keywords]
        return " ".join(filter(None, words))

    def _opening(self, command: str, call: ast.Call) -> list[str]:
        """The program, and the data and the formula if the call gives them."""
        given = vars(self.arguments)
        words = [self._program(command)]
        if not call.args or _plain(call.args[0]) == "...":
            return words
        if command != "power":
            words.append(_for_shell(given.get("data") or "DATA"))
        words.append(_for_shell(_plain(call.args[0])))
        for name in _READING:
            if given.get(name) and all(keyword.arg != name for keyword in call.keywords):
                with suppress(_NoFlag):
                    value = ast.parse(repr(given[name]), mode="eval").body
                    words.append(self._flag(name, value, command))
        return words

    def _keyword(self, message: str, piece: re.Match[str]) -> tuple[int, str]:
        end, value = _expression(message, piece.end())
        try:
            return end, self._flag(piece["name"], value)
        except _NoFlag:
            # With a number or a bare word it may be a cell of the design, as in "dose=2".
            written = message[piece.start() : end]
            if value is None:
                return piece.end(), f"Python's {piece[0]}"
            is_python = re.search(r"""=(True|False|['"\[({])""", written)
            return end, f"{written} in Python" if is_python else written

    def _bare(self, name: str) -> str | None:
        if self._command(name):
            return self._program(name)
        with suppress(_NoFlag):
            return self._flag(name, None)
        return None

    def _flag(self, name: str, value: ast.expr | None, command: str | None = None) -> str:
        """The option for a keyword or a method, in `command` or else preferably in this run's."""
        here = command or vars(self.arguments).get("command")
        wanted = [f"--{name.replace('_', '-')}", _OTHER_FLAGS.get(name)]
        # The demo comes last, because it takes no data of the user's.
        others = [] if command else sorted(self.commands, key=lambda other: other == "demo")
        for owner in filter(None, [here, *others]):
            for action in self.commands[owner]._actions:
                if set(wanted) & set(action.option_strings) and _admits(action, value):
                    text = _option(action, value)
                    return text if owner == here else f"{text} (with bayesanova {owner})"
        raise _NoFlag

    def _command(self, function: str) -> str | None:
        command = _COMMANDS.get(function, function)
        return command if function in _PUBLIC and command in self.commands else None

    def _program(self, name: str) -> str:
        return f"bayesanova {_COMMANDS.get(name, name)}"

    def _is_function(self, name: str) -> bool:
        """Whether it is one of ours, and so neither a prior nor a part of a formula."""
        if name in _PUBLIC:
            return name.islower()
        flag = f"--{name.replace('_', '-')}"
        actions = (action for parser in self.commands.values() for action in parser._actions)
        return name.startswith("plot_") or any(flag in a.option_strings for a in actions)


def _expression(text: str, start: int) -> tuple[int, ast.expr | None]:
    """The Python value or chain of calls at `start`, and its end. It is parsed, and never run."""
    if re.match(r"""[\w'"\[({-]|\.\.\.""", text[start:]):
        for end in _VALUE_END.finditer(text, start, start + _LONGEST_CALL):
            if not re.match(r"\.\w+\(", text[end.end() :]):
                with (
                    suppress(SyntaxError, ValueError, RecursionError),
                    catch_warnings(action="ignore"),
                ):
                    return end.end(), ast.parse(text[start : end.end()], mode="eval").body
    return start, None


def _admits(action: Action, value: ast.expr | None) -> bool:
    choices = map(str, action.choices or ())
    return value is None or not action.choices or _plain(value) in (*choices, "...")


def _option(action: Action, value: ast.expr | None) -> str:
    flag = action.option_strings[0]
    if value is None:
        return flag
    if action.nargs == 0:
        negations = [other for other in action.option_strings if other.startswith("--no-")]
        return flag if _plain(value) != "False" else next(iter(negations), f"no {flag}")
    if isinstance(value, ast.Dict):
        texts = [f"{_plain(k)}={_plain(v)}" for k, v in zip(value.keys, value.values, strict=True)]
    else:
        texts = [_plain(value)]
    # After a space, a value that starts with a hyphen would be taken for a flag.
    return " ".join(f"{flag}{'=' if t[:1] == '-' else ' '}{_for_shell(t)}" for t in texts)


def _plain(value: ast.expr | None) -> str:
    """A Python value as an option takes it."""
    match value:
        case ast.Constant(value=constant):
            return "..." if constant is ... else str(constant)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return ",".join(map(_plain, items)) or "[]"
        case ast.Dict(keys=keys, values=values):
            return ",".join(f"{_plain(k)}={_plain(v)}" for k, v in zip(keys, values, strict=True))
    return ast.unparse(value).removeprefix("ba.") if value else "..."


def _for_shell(word: str) -> str:
    """Double quotes serve in every shell, unless the word holds what they would expand."""
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    return shlex.quote(word) if re.search(r'[$`"\\!]', word) else f'"{word}"'
