"""Compact letters: two means share a letter exactly when they do not differ."""

import string

import numpy as np

from bayesanova.arrays import Bools

_ALPHABET = string.ascii_lowercase + string.ascii_uppercase


def compact_letters(alike: Bools) -> list[str]:
    """Letters for means in rising order, from the symmetric table of which pairs do not differ.

    Each letter is a largest set of alike means, grown from a pair that shares none yet. Sets are
    held as the bits of integers.
    """
    count = len(alike)
    others = [_bits(row) & ~(1 << i) for i, row in enumerate(alike)]
    unshared = list(others)
    groups: list[list[int]] = []
    for i in range(count):
        if not others[i]:
            groups.append([i])
        while unshared[i]:
            members, held, candidates = [i], 1 << i, others[i]
            while candidates:
                choice = candidates & unshared[i] or candidates
                lowest = choice & -choice
                members.append(lowest.bit_length() - 1)
                held |= lowest
                candidates &= others[members[-1]]
            for member in members:
                unshared[member] &= ~held
            groups.append(sorted(members))
    letters: list[list[str]] = [[] for _ in range(count)]
    for k, members in enumerate(sorted(groups)):
        lap, place = divmod(k, len(_ALPHABET))
        name = _ALPHABET[place] + (str(lap + 1) if lap else "")
        for member in members:
            letters[member].append(name)
    return [("" if len(groups) <= len(_ALPHABET) else " ").join(own) for own in letters]


def _bits(row: Bools) -> int:
    return int.from_bytes(np.packbits(row, bitorder="little").tobytes(), "little")
