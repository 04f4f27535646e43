"""The dense matrices that the package never forms, to check it against."""

import numpy as np


def dense(*blocks):
    return np.hstack([np.eye(b.levels)[b.codes] * b.multipliers[:, None] for b in blocks])


def indicators(term):
    return dense(term.block)
