"""Dates, times of day and durations as labels: how they are spelt, and when each one is."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np
import pandas as pd

from bayesanova.arrays import Floats

# As a spreadsheet, Python and pandas spell them: -1:30, "-1 day, 22:30:00", "-1 days +22:30:00".
_DURATION = re.compile(
    r"(?:(-?\d+) days?,? \+?|(-))?(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?(?:\s?([ap])m)?", re.IGNORECASE
)
_TIME = r"(?:(?:T|,? )\d\d?:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_TIME}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_BY_NAME = re.compile(
    rf"(?:\d\d?[- ]?{_MONTH}[- ]?(?:\d\d)?\d\d|{_MONTH}[- ](?:\d\d?,? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
# Plots and samples have codes such as 1-2-10 and 1.2.10, so those are not dates.
_YEAR_LAST = re.compile(
    rf"(?=.*\d{{4}}|\d+/|\d\d\.\d\d\.)(\d\d?)([-/.])(\d\d?)\2(?:\d\d)?\d\d{_TIME}"
)


def spell_duration(span: timedelta) -> str:
    """Hours, minutes and seconds, as a time of day is spelt, but going on past 24 hours.

    >>> spell_duration(timedelta(days=2, seconds=1.5)), spell_duration(timedelta(minutes=-90))
    ('48:00:01.500000', '-01:30:00')
    """
    hours, rest = divmod(abs(span), timedelta(hours=1))
    return f"{'-' if span.days < 0 else ''}{hours:02}{str(rest).removeprefix('0')}"


def in_seconds(labels: Sequence[str]) -> list[Floats]:
    """The labels as seconds from an arbitrary start, once for each way to read them all as times.

    That is no way for most labels, and two where either the day or the month could come first.

    >>> [np.diff(way) / 86400 for way in in_seconds(["01/03/2024", "02/03/2024"])]
    [array([1.]), array([31.])]
    """
    if not labels:
        return []
    if all(map(_DURATION.fullmatch, labels)):
        return [np.array([_length(label) for label in labels])]
    ways: list[Floats] = []
    for day_first in _day_first(labels):
        dates = pd.to_datetime(
            list(labels), format="mixed", dayfirst=day_first, errors="coerce", utc=True
        )
        if not dates.hasnans:
            seconds = np.asarray((dates - dates[0]).total_seconds())
            if not any(np.array_equal(seconds, way) for way in ways):
                ways.append(seconds)
    return ways


def _length(duration: str) -> float:
    days, minus, hours, minutes, seconds, half = _DURATION.findall(duration)[0]
    hours = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    within_day = 3600 * hours + 60 * int(minutes) + float(seconds or 0)
    return float(86400 * int(days or 0) + (-within_day if minus else within_day))


def _day_first(labels: Sequence[str]) -> Iterator[bool]:
    """Each setting of pandas' `dayfirst` under which every label could be a date."""
    if all(_YEAR_FIRST.fullmatch(label) or _MONTH_BY_NAME.fullmatch(label) for label in labels):
        yield False
    elif all(map(_YEAR_LAST.fullmatch, labels)):
        # pandas takes `dayfirst` as a hint, which it drops for any one date that contradicts it.
        firsts, marks, seconds = zip(*(_YEAR_LAST.findall(x)[0] for x in labels), strict=True)
        if max(map(int, seconds)) <= 12:
            yield True
        if max(map(int, firsts)) <= 12 and ("." not in marks or max(map(int, seconds)) > 12):
            yield False
