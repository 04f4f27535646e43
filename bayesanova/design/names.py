"""What a column's name suggests, where the layout cannot tell two kinds of study apart.

Names decide what is advised and what is put first, and never a number.
"""

import re

# "rep" and "cut" are parts of too many other words to count inside one.
_FIELD = re.compile(r"blo(c|ck|que|co|k)|blk|plot|(?<![a-z])rep(licate|lication)?s?(?![a-z])")
_TIME = re.compile("time|date|day|week|month|year|hour|minute|visit|period|phase|session|wave")
_IN_ORDER = re.compile(
    r"harvest|season|stage|depth|layer|horizon|sampling|occasion|(?<![a-z])(cut|age|da[pst])s?(?![a-z])"
)
_RATER = re.compile(
    "rater|judge|observer|coder|assessor|examiner|reader|grader|scorer|reviewer|annotator|panell?ist"
)


def is_rater(name: str) -> bool:
    return bool(_RATER.search(name.casefold()))


_BLOCK = re.compile(
    r"(blo(c|ck|que|co|k)|blk|rep(licate|lication)?|row|col(umn)?|sub(j|ject)|participant|patient"
    r"|person|id|animal|cow|litter|pair|batch|plate|period|sequence|square|cent(re|er))"
    r"s?[ _.]?(id|no|num|number|\d+)?",
    re.IGNORECASE,
)


def is_block(name: str) -> bool:
    """In `y ~ block + variety` nothing but the name tells the block from the treatment."""
    return bool(_BLOCK.fullmatch(name))


def is_field_unit(name: str) -> bool:
    """Whether it is that of a trial's blocks or plots, and not of subjects."""
    return bool(_FIELD.search(name.casefold()))


def is_time(name: str) -> bool:
    return bool(_TIME.search(name.casefold()))


def comes_in_order(name: str) -> bool:
    """Whether its levels cannot be assigned at random, as times and depths cannot."""
    return is_time(name) or bool(_IN_ORDER.search(name.casefold()))
