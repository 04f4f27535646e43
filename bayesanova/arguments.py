"""Checks on the plain arguments that several public functions share."""

import secrets
from collections.abc import Sequence
from numbers import Integral, Real

from bayesanova import limits
from bayesanova.errors import AnovaError, LimitError, unknown


def option(kind: str, value: object, choices: Sequence[str]) -> str:
    """One of `choices`, in any case."""
    if str(value).casefold() not in choices:
        raise unknown(kind, value, choices)
    return str(value).casefold()


def tail_of(prob: float) -> float:
    """The probability on each side of a central interval."""
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise AnovaError(f"prob must lie between 0 and 1, such as 0.95; it is {prob!r}.")
    return (1 - prob) / 2


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise AnovaError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def settle_seed(seed: object) -> int:
    """The user's seed, or a fresh one that is short enough to copy from a printed table."""
    return secrets.randbelow(10**9) if seed is None else whole_number("seed", seed, 0)


def check_run_size(draws: object, chains: object, rows: int) -> None:
    """Refuse a run whose draws of s and sigma alone would pass the limit on memory."""
    count = whole_number("chains", chains, 1)
    if count > limits.CHAINS:
        raise LimitError(f"The limit is {limits.CHAINS} chains. Ask for more draws instead.")
    if draws is not None and whole_number("draws", draws, 4) > (most := limits.draws(count, rows)):
        raise LimitError(
            f"With {count} chains the limit is {most:,} draws each, which keeps s and sigma within "
            f"{limits.DRAW_BYTES // 2**20:,} MB. Ask for fewer, or leave draws unset."
        )
