"""What a column's name suggests. That may prompt a note, and never chooses a number."""

import re

_TIME = re.compile("time|date|day|week|month|year|hour|minute|visit|period|phase|session|wave")


def is_time(name: str) -> bool:
    return bool(_TIME.search(name.casefold()))
